import csv
import json
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import HostFacts, JobFacts, Neighbour, Neighbours, StepSource
from cloudpulse.recording.reader import is_recording, read_recording
from cloudpulse.recording.writer import Recorder

SAMPLE = Path(__file__).parent / "samples" / "v1" / "log.csv"
T0 = 1_767_621_731.0  # 2026-01-05T14:02:11Z
CLEAN = "time,step,cpu_steal_pct\n2026-01-05T14:02:11Z,10,\n2026-01-05T14:02:12Z,32,80.5\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def record(path, rows, records=()):
    """Each row is seconds after T0, the step, and whether it is a sample rather than history."""
    with closing(Recorder.create(path, ["job_cpu_cores", "never_measured"])) as recorder:
        for item in records:
            recorder.note(item)
        for seconds, step, sampled in rows:
            signals = {"job_cpu_cores": 1} if sampled else {}
            recorder.write(T0 + seconds, {"step": step, "it_per_s": 22, "step_age_s": 0, **signals})
    return read_recording(path)


def steady(seconds, first_step=22):
    return [(second, first_step + 22 * index, True) for index, second in enumerate(seconds)]


def breaks(run):
    return (run.progress.times[run.progress.after_break] - T0).tolist()


def test_a_version_1_recording_opens_whole():
    with SAMPLE.open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["time"])
    run = read_recording(SAMPLE)
    times = [datetime.fromisoformat(row["time"].replace("Z", "+00:00")).timestamp() for row in rows]
    measured = {name for row in rows for name, cell in row.items() if cell}
    assert is_recording(SAMPLE.read_bytes()[:4096])
    assert run.warnings == ()
    assert run.times.tolist() == pytest.approx(times, abs=1e-4)
    assert set(run.columns) == measured - {"time", "step", "it_per_s", "step_age_s", "evaluating"}
    for name, values in run.columns.items():
        np.testing.assert_array_equal(values, [float(row[name] or "nan") for row in rows])
    assert run.progress.steps.tolist() == sorted({float(row["step"]) for row in rows if row["step"]})
    notes = [json.loads(line) for line in SAMPLE.with_name("log.meta.jsonl").read_text().splitlines()]
    assert notes[0] == {"kind": "format", "version": 1}
    assert sorted(item.kind for item in run.records) == sorted(note["kind"] for note in notes[1:])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ", ").replace("time", "Time").replace("\n", "\n\n"),
        CLEAN.replace("T14", " 14").replace("Z", ""),
        CLEAN.replace("T14", "T19").replace(":02:", ":32:").replace("Z", ".0+0530"),
        '"time","step","cpu_steal_pct",note\n1767621731,"10",n/a,"a, b"\n1767621732,"32","80.5",c\n',
        "time,step,cpu_steal_pct\n2026-01-05T14:02:12Z,32,80.5\n2026-01-05T14:02:11Z,10\n",
        CLEAN + "2026-01-05T14:02:13Z,5",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(path, text):
    path.write_bytes(text.encode())
    run = read_recording(path)
    assert is_recording(text.encode())
    assert (run.progress.times.tolist(), run.progress.steps.tolist()) == ([T0, T0 + 1], [10, 32])
    np.testing.assert_equal(dict(run.columns), {"cpu_steal_pct": [np.nan, 80.5]})
    assert run.warnings == ()


@pytest.mark.parametrize(
    "head", [b"", b"\x89PNG\0", b"step,time\n", b"time,loss\n", b"time,step\n0.04,1\n", b"time to train\n"]
)
def test_other_files_are_not_taken_for_recordings(head):
    assert not is_recording(head)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"time,step\n", "no samples"),
        (b"time,step\nnoon,1\n", "No row"),
        (b"\x89PNG\0\xff", "not a recording"),
        (b"time" + b",x" * 5000, "too wide"),
    ],
    ids=["empty", "header", "times", "binary", "wide"],
)
def test_an_unusable_file_gets_a_message(path, content, message):
    path.write_bytes(content)
    with pytest.raises(CloudPulseError, match=message):
        read_recording(path)


def test_a_row_that_is_still_being_written_is_ignored(path):
    record(path, steady(range(3)))
    path.write_bytes(path.read_bytes()[:-1])
    assert read_recording(path).progress.steps.tolist() == [22, 44]


def test_unknown_columns_are_kept_and_damage_costs_only_its_rows(path):
    path.write_bytes(
        b"time,step,Loss\n2026-01-05T14:02:11Z,1,0.5\n\xff\xfe,\n\0\0002026-01-05T14:02:12Z,2,0.25\n"
    )
    run = read_recording(path)
    assert run.columns["Loss"].tolist() == [0.5, 0.25]
    assert run.warnings == (f"Skipped 1 damaged row of {path}.",)


def test_history_has_no_gaps_but_a_hole_between_samples_is_a_break(path):
    history = [(-900, 1, False), (-899, 2, False), (-300, 3, False)]
    assert breaks(record(path, history + steady([*range(10), *range(70, 80)]))) == [70]


def test_a_longer_interval_is_no_hole(path):
    assert breaks(record(path, steady([*range(50), *range(60, 200, 10)]))) == []


def test_a_clock_that_is_set_back_is_a_break(path):
    run = record(path, steady([*range(3600, 3610), *range(10, 20)]))
    assert (run.times - T0).tolist() == list(range(20))
    assert breaks(run) == [10]
    assert "set back" in run.warnings[0]


def test_records_move_with_the_rows_of_a_clock_that_is_set_back(path):
    noted = [
        JobFacts(T0 + 3600, 7, "train.py", T0 + 3590),
        Neighbours(T0 + 3605, 1.0, ()),
        Neighbours(T0 + 15, 1.0, ()),
    ]
    run = record(path, steady([*range(3600, 3610), *range(10, 20)]), noted)
    assert [each.time - T0 for each in run.records] == [0, 5, 15]
    assert run.records.latest(JobFacts).started == T0 - 10


def test_times_may_leave_out_a_fraction_of_zero(path):
    path.write_text("time,step\n2026-01-05T14:02:11.5Z,1\n2026-01-05T14:02:12Z,2\n2026-01-05T14:02:13.5Z,3\n")
    assert (read_recording(path).times - T0).tolist() == [0.5, 1, 2.5]


def test_records_come_back_as_they_were_noted(path):
    records = [
        JobFacts(T0, 7, "train.py", T0 - 5, {"OMP_NUM_THREADS": "4"}),
        StepSource(T0, "train.log", unit="batch"),
        Neighbours(T0 + 1, 1.0, (Neighbour(9, "é\n\udcff", 1.5),)),
    ]
    run = record(path, steady(range(5)), records)
    assert list(run.records) == records
    assert (run.progress.unit, run.progress.job_started) == ("batch", T0 - 5)
    assert (list(run.columns), run.progress.watched_until) == (["job_cpu_cores"], T0 + 4)


def test_the_start_is_unknown_if_the_first_steps_were_missed(path):
    run = record(path, steady(range(5), first_step=5000), [JobFacts(T0, 7, "train.py", T0 - 250)])
    assert run.progress.job_started is None


def test_a_sidecar_costs_only_what_it_held(path):
    path.write_text(CLEAN)
    assert read_recording(path).warnings == ()
    path.with_name("log.meta.jsonl").write_text(
        'garbage\n{"kind": "host", "time": "noon", "name": "a", "system": "b"}\n{"kind": "from_later"}\n'
        '{"kind": "host", "time": 1, "name": "a", "system": "b", "from_later": 1}\n{"kind": "ho'
    )
    run = read_recording(path)
    assert list(run.records) == [HostFacts(1, "a", "b")]
    assert "2 damaged lines" in run.warnings[0]


@pytest.mark.parametrize("number", ["1e19", "-2E+300", "1" + "0" * 19, "NaN", "Infinity"])
def test_a_number_too_large_costs_its_line_and_an_odd_name_does_not(path, number):
    path.write_text(CLEAN)
    line = '{"kind": "host", "time": %s, "name": "%s", "system": "b"}\n'
    lines = line % (number, "a"), line % ("1e0", "a\\udc80"), line % (2, "1" * 30)
    path.with_name("log.meta.jsonl").write_text("".join(lines))
    run = read_recording(path)
    assert list(run.records) == [HostFacts(1, "a\udc80", "b"), HostFacts(2, "1" * 30, "b")]
    assert "1 damaged line" in run.warnings[0]


def test_rows_that_get_shorter_are_all_kept(path, monkeypatch):
    monkeypatch.setattr("cloudpulse.recording.table._BLOCK_BYTES", 200)
    rows = (f"{T0 + n},{n}{'.' + '0' * 80 if n < 10 else ''}\n" for n in range(500))
    path.write_text("time,cpu_steal_pct\n" + "".join(rows))
    assert read_recording(path).columns["cpu_steal_pct"].tolist() == list(range(500))


def test_a_newer_format_says_so(path):
    path.write_text("anything")
    path.with_name("log.meta.jsonl").write_text('{"kind": "format", "version": 2}\n')
    with pytest.raises(CloudPulseError, match=r"format 2, which is newer.*Upgrade"):
        read_recording(path)


CELLS = st.sampled_from(
    ["", "0", "1", "7", "-3", "2.5", "1e9", "1e308", "inf", "x", '"', "2026-01-05T14:02:11Z"]
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=200)
@given(
    st.permutations(["step", "it_per_s", "step_age_s", "x"]),
    st.lists(st.lists(CELLS, min_size=3, max_size=4)),
)
def test_any_cells_give_rising_readings_or_a_message(tmp_path_factory, names, rows):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(",".join(row) + "\n" for row in [["time", *names[:3]], *rows]))
    with suppress(CloudPulseError):
        run = read_recording(path)
        assert (np.diff(run.times) >= 0).all()
        if run.progress:
            assert (np.diff(run.progress.times) > 0).all()
            assert (np.diff(run.progress.steps) > 0).all()


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "2026-13-45T14:02:11.000Z,1,,,,\n",
        "2026-01-05T14:02:11.000Z,1,2,3,4,5,6\n",
        "2026-01\n",
        "0.5,1,\n",
    ],
)
def test_damage_in_a_file_of_many_blocks_costs_only_its_row(path, monkeypatch, damage):
    monkeypatch.setattr("cloudpulse.recording.table._BLOCK_BYTES", 200)
    record(path, steady(range(30)))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:12], damage, *lines[12:]]))
    run = read_recording(path)
    assert (run.times - T0).tolist() == list(range(30))
    assert run.progress.steps.tolist() == list(range(22, 661, 22))
    assert {name: set(values) for name, values in run.columns.items()} == {"job_cpu_cores": {1}}
    assert len(run.warnings) == bool(damage)
