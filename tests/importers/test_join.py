from datetime import datetime, timezone

import numpy as np
import pytest

from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.diagnose.stretch import summarise
from cloudpulse.importers.files import read_file
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.join import join
from cloudpulse.model.records import Notice, Records
from cloudpulse.model.run import Progress, Run

NOON = datetime(2026, 3, 14, 12, tzinfo=timezone.utc).timestamp()
HOUR = 3600

pytestmark = pytest.mark.usefixtures("zone")


def training(name="train.log", start=NOON, every=1, first_step=0, **more):
    seconds = np.arange(0.0, 1201, every)
    progress = Progress(start + seconds, first_step + 10 * seconds, np.zeros(len(seconds), bool))
    return Run(name, progress, progress.times, {}, **more)


def host(name="gpu.csv", start=NOON, every=1, column="gpu0_util_pct", values=None, **more):
    times = start + np.arange(every, 1201.0, every)
    return Run(name, None, times, {column: np.array(values or [90] * len(times), float)}, **more)


def test_a_five_minute_series_is_seen_in_an_incident_between_its_points():
    credits = host("credits.json", every=300, column="cpu_credit_balance", values=[9, 4, 0, 2])
    run = join([host(), credits, training()])
    during = summarise(run.times, run.columns, [(NOON + 700, NOON + 730)]).signals
    assert (during["cpu_credit_balance"].high, during["gpu0_util_pct"].mean) == (0, 90)
    assert (run.name, run.warnings) == ("train.log", ())


@pytest.mark.parametrize(("speed", "is_advised"), [(1, False), (3, True)])
def test_a_later_run_at_another_rate_is_referred_to_compare(speed, is_advised):
    later = training("later.log", start=NOON + HOUR)
    later.progress.steps[:] *= speed
    (warning,) = join([training(), later]).warnings
    assert ("cloudpulse compare" in warning) == is_advised


def test_a_gap_in_one_file_stays_unmeasured():
    sparse = Run("sar", None, NOON + np.array([60.0, 120, 180, 1200]), {"cpu_steal_pct": np.ones(4)})
    run = join([host(), sparse])
    assert np.count_nonzero(~np.isnan(run.columns["cpu_steal_pct"])) == 240


def test_the_emptiest_volume_counts_and_otherwise_the_finer_file():
    def mean(column):
        coarse = host(every=600, column=column, values=[5, 5])
        return join([coarse, host(column=column)]).columns[column].mean()

    assert (mean("ebs_burst_balance_pct"), mean("cpu_busy_pct")) == (5, 90)


def test_the_finest_progress_is_taken_and_records_and_warnings_are_kept():
    notice = Notice(NOON, "gpu", "off")
    run = join([training("epochs.csv", every=300, records=Records([notice]), warnings=("old",)), training()])
    assert len(run.progress.times) == 1201
    assert (list(run.records), run.warnings[0]) == ([notice], "old")


@pytest.mark.parametrize(("first_step", "last_step"), [(0, 24_001), (12_500, 24_500)])
def test_a_resumed_run_is_chained_with_a_break(first_step, last_step):
    progress = join([training("b.log", NOON + HOUR, first_step=first_step), training("a.log")]).progress
    assert np.flatnonzero(progress.after_break).tolist() == [1201]
    assert (np.diff(progress.steps) > 0).all()
    assert progress.steps[-1] == last_step


@pytest.mark.parametrize(("hours", "zone"), [(2, "UTC+02:00"), (-8, "UTC-08:00"), (5.5, "UTC+05:30")])
def test_another_time_zone_is_named_and_never_shifted(hours, zone):
    gpu = host(start=NOON + hours * HOUR, has_zone=False)
    run = join([training(), gpu])
    assert run.times.tolist() == gpu.times.tolist()
    (warning,) = run.warnings
    assert "train.log runs from 2026-03-14T12:00:00Z to 2026-03-14T12:20:00Z" in warning
    assert f"--timezone gpu.csv={zone}" in warning
    assert (
        f"train.log={zone}" in join([training(start=NOON + hours * HOUR, has_zone=False), host()]).warnings[0]
    )


@pytest.mark.parametrize("other", [host(start=NOON + 2 * HOUR), host(start=NOON + 72 * HOUR, has_zone=False)])
def test_time_zones_are_not_blamed_where_they_cannot_be_the_cause(other):
    (warning,) = join([training(), other]).warnings
    assert "do not overlap" in warning
    assert "zone" not in warning


@pytest.mark.parametrize("has_zone", [True, False])
def test_a_host_log_that_may_be_in_another_zone_rules_nothing_out(has_zone):
    times = NOON + np.arange(1200.0)
    steps = np.cumsum(np.where(times < NOON + 600, 20.0, 4.0))
    log = Run("train.log", Progress(times, steps, np.zeros(1200, dtype=bool)), np.empty(0), {})
    day = NOON + np.arange(-6 * HOUR, 6 * HOUR, 10.0)
    sar = Run("sar.txt", None, day, {"cpu_steal_pct": np.zeros(len(day))}, has_zone=has_zone)
    (incident,) = analyze_run(join([log, sar])).incidents
    assert bool(incident.ruled_out) is has_zone


def test_a_host_log_without_times_is_left_out_with_how_to_record_them():
    run = join([host(start=0, has_clock=False), training()])
    assert not run.columns
    assert "dmon -o DT" in run.warnings[0]


def test_elapsed_times_cannot_be_joined_to_a_clock():
    run = join([training(start=0, has_clock=False), host(column="cpu_steal_pct")])
    assert (run.has_clock, dict(run.columns), len(run.progress.times)) == (False, {}, 1201)
    assert "train.log has elapsed times only" in run.warnings[0]


def test_times_of_day_are_placed_on_the_day_that_overlaps(tmp_path):
    clock = [f"23:59:{n:02}" for n in range(30, 60)] + [f"00:00:{n:02}" for n in range(30)]
    files = {
        "train.log": "".join(f"{at} step {10 * n} loss 0.5\n" for n, at in enumerate(clock)),
        "dmon.txt": "#Time gpu sm\n" + "".join(f"{at} 0 90\n" for at in clock[35:]),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    steal = host("sar.txt", NOON + 11.9 * HOUR, column="cpu_steal_pct")
    run = join([*(read_file(tmp_path / name, Hints()) for name in files), steal])
    assert run.progress.times[-1] == pytest.approx(NOON + 12 * HOUR + 29, abs=1)
    assert run.times[np.isfinite(run.columns["gpu0_util_pct"])][0] == NOON + 12 * HOUR + 5
    assert ["2026-03-14" in warning for warning in run.warnings] == [True, False]


@pytest.mark.parametrize(
    ("header", "hour", "is_joined"), [("time", 12, True), ("elapsed", 12, False), ("time", 0, False)]
)
def test_a_table_with_times_of_day_is_joined_unless_they_are_a_stopwatchs(tmp_path, header, hour, is_joined):
    rows = "".join(f"{hour:02}:{minute:02}:00,{600 * minute}\n" for minute in range(20))
    (tmp_path / "steps.csv").write_text(f"{header},step\n{rows}")
    run = join([read_file(tmp_path / "steps.csv", Hints()), host()])
    assert (run.has_clock, "gpu0_util_pct" in run.columns) == (is_joined, is_joined)
    assert run.progress.times[-1] == (NOON if is_joined else hour * HOUR) + 19 * 60
    assert len(run.warnings) == 1
