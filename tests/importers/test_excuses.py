"""What a pause, a sign of life or a count that begins again can and cannot explain. All logs are simulated."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from pytest import approx

from cloudpulse.analysis.analyze import analyze_files
from cloudpulse.detect.episodes import find_episodes
from cloudpulse.recording.steps import progress_from_columns
from cloudpulse.steps.reader import StepReader

SAVE = "saving checkpoint"


def steps(first, last, seconds=2.0, form="step {}/5000"):
    return [(seconds, form.format(step)) for step in range(first, last + 1, 10)]


def stamped(lines, form="%F %T"):
    now, text = datetime(2025, 3, 14, 11, 55), ""
    for seconds, line in lines:
        now += timedelta(seconds=seconds)
        text += f"{now:{form}} {line}\n"
    return text


def with_pauses(pauses, every=500, first=10):
    """The steps between them, and after the last."""
    lines = steps(first, first + every - 10)
    for turn, seconds in enumerate(pauses, 1):
        start = first + turn * every
        lines += [(0, SAVE), *steps(start, start, 2 + seconds), *steps(start + 10, start + every - 10)]
    return lines


@pytest.fixture
def analyze(tmp_path):
    def analyze(text, name="train.log"):
        (tmp_path / name).write_text(text if isinstance(text, str) else stamped(text), encoding="utf-8")
        return analyze_files([tmp_path / name])

    return analyze


def lost(report):
    return [incident.lost_seconds for incident in report.incidents]


@pytest.mark.parametrize(
    ("pauses", "stalls"),
    [
        ([9, 9, 5000, 9], [5000]),
        ([9, 900, 9, 9], [900]),
        ([9, 9, 200, 9], []),
        ([900], []),
        ([5000], [5000]),
        ([4000, 4200, 3900], []),
    ],
)
def test_a_save_is_excused_while_its_length_is_plausible(analyze, pauses, stalls):
    assert lost(analyze(with_pauses(pauses))) == approx(stalls, rel=0.02)


@pytest.mark.parametrize(
    "between",
    [[(100, f"eval step {n}/50") for n in range(1, 51)], [(5000, "Resuming from checkpoint last.pt")]],
)
def test_an_evaluation_that_advances_or_a_resume_may_take_any_time(analyze, between):
    assert not analyze(steps(10, 1000) + between + steps(1010, 2000)).incidents


@pytest.mark.parametrize(
    ("ending", "stalls"),
    [
        ([(0, SAVE), *[(600, "mount is away")] * 9], [5400]),
        ([(0, SAVE), (600, "mount is away")], []),
        ([(0, SAVE), (9, "Stopping early"), (5400, "bye")], []),
        ([(30, "heartbeat rss=2.5G")] * 90, [2700]),
        ([(30, f"poll {n} timed out") for n in range(90)], [2700]),
    ],
)
def test_a_hang_at_the_end_lasts_to_the_last_sign_of_life(analyze, ending, stalls):
    assert lost(analyze(steps(10, 1000) + ending)) == approx(stalls, rel=0.02)


def test_a_tables_checkpoint_excuses_no_hang(analyze):
    rows = [f"{1741950000 + 2 * n + 5000 * (n > 99)},{10 * n},{SAVE * (n % 50 == 49)}" for n in range(1, 300)]
    assert lost(analyze("\n".join(["timestamp,step,event", *rows, ""]), "log.csv")) == approx(
        [5000], rel=0.02
    )


def test_saves_that_come_to_take_most_of_the_time_are_a_slowdown(analyze):
    (incident,) = analyze(steps(10, 1000) + with_pauses([24] * 12, 30, first=1010)[:-2]).incidents
    assert (incident.rate_before, incident.rate_during) == approx((5, 1), rel=0.15)
    assert not analyze(with_pauses([24] * 12, 30)).incidents


def test_they_are_a_slowdown_in_a_recording_too():
    seconds = np.array([1.0] * 60 + [9.0, 1.0] * 8 + [9.0])
    times, rates = np.cumsum(seconds), np.where(seconds > 1, np.nan, 5.0)
    progress = progress_from_columns(times, 5.0 * np.arange(len(times)), rates, np.zeros(len(times)))
    (episode,) = find_episodes(progress).episodes
    assert episode.lost_seconds == approx(72, rel=0.1)


TWO_JOBS = steps(10, 2000, form="step {}") + steps(10, 300, 8, "step {}")


def test_the_next_job_in_a_batch_file_is_no_slowdown(analyze):
    report = analyze(TWO_JOBS)
    assert not report.incidents
    assert "another speed" in report.warnings[0]


def test_a_watch_counts_only_the_last_jobs_steps():
    readings = StepReader().feed(stamped(TWO_JOBS).encode(), 5000.0)
    assert (readings[0].step, readings[-1].step) == (10, 300)


def test_a_slower_epoch_is_a_slowdown_where_earlier_ones_were_alike(analyze):
    assert analyze(steps(10, 900, form="step {}") * 2 + steps(10, 900, 8, "step {}")).incidents


def test_a_count_that_collapses_is_doubted(analyze):
    counts = [*range(1000, 100_000, 1000), *range(1, 40)]
    report = analyze([(2, f"epoch 1 step {count}") for count in counts])
    assert any("misread" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"step {n // 100},{n % 100:02},000 loss 0.3" if n >= 100 else f"step {n},000 loss 0.3",
        lambda n: f"passo {n}.000 perda 0,43",
    ],
)
def test_counts_in_indian_and_continental_groups_are_whole(analyze, line):
    report = analyze([(2, line(n)) for n in range(1, 300)])
    assert (report.progress.median_rate, report.incidents) == (approx(500), ())


@pytest.mark.parametrize("form", ["[%d/%b/%Y:%T]", "%Y. %m. %d. %p %I:%M:%S"])
def test_apache_and_korean_stamps_keep_the_time_of_day(analyze, form):
    text = stamped(steps(10, 3000), form).replace("AM", "오전").replace("PM", "오후")
    times = analyze(text).runs[0].progress.times
    assert times[-1] == approx(datetime(2025, 3, 14, 12, 5).timestamp(), abs=1)


def test_stable_baselines_counts_the_steps_of_its_environment(analyze):
    rows = [f"{4 * n},{n},{1000 * n},{10 * n}" for n in range(1, 40)]
    header = "time/time_elapsed,time/iterations,time/total_timesteps,train/n_updates"
    assert analyze("\n".join([header, *rows, ""]), "progress.csv").progress.median_rate == approx(250)


def test_both_sides_of_one_evaluation_and_a_pause_soon_after_are_no_crowd():
    seconds = [*[1.0] * 20, 1.2, 9.0, 1.0, 4.0, *[1.0] * 20]
    gains = [*[10] * 21, 1, 10, 1, *[10] * 20]
    rates = np.divide(gains, seconds)
    rates[[20, 21, 23]] = np.nan
    progress = progress_from_columns(np.cumsum(seconds), np.cumsum(gains, dtype=float), rates, np.zeros(44))
    assert np.flatnonzero(progress.after_break).tolist() == [20, 21, 23]
