from contextlib import closing
from types import SimpleNamespace

import pytest

from cloudpulse.agent.alert_log import AlertLog
from cloudpulse.agent.service.capped_folder import CappedFolder, PartsRecorder
from cloudpulse.agent.session import Settings
from cloudpulse.cli.live import closing_report
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import JobFacts
from cloudpulse.recording.reader import read_recording
from cloudpulse.recording.writer import Recorder
from tests.export.rows import simulated_rows

START = 1.7e9


def begin(folder, pid, started=START):
    recorder = PartsRecorder(folder, SimpleNamespace(pid=pid, started=started), ["cpu_busy_pct"])
    recorder.note(JobFacts(started, pid, "train.py", started))
    return recorder


def play(folder, recorders, *levels, incident_at=None, rows=slice(None)):
    for moment, values in list(simulated_rows(START, *levels, cpu_busy_pct=50.0))[rows]:
        for recorder in recorders.values():
            recorder.write(moment, values)
            if moment - START == incident_at:
                recorder.keep_longest()
        if (moment - START) % 3 == 0:
            folder.make_room(recorders)
            assert sum(path.stat().st_size for path in folder.path.glob("job-*pid*")) <= folder.cap_bytes


def report_of(recorder):
    recorder.close()
    return closing_report(recorder, AlertLog(), Settings())


def test_endless_jobs_stay_under_the_cap_together_in_parts_that_open_alone(tmp_path):
    folder = CappedFolder(tmp_path, 40_000)
    recorders = {pid: begin(folder, pid) for pid in range(1, 6)}
    play(folder, recorders, (500, 5))
    for pid, recorder in recorders.items():
        recorder.close()
        runs = [read_recording(part.path) for part in folder.parts(pid)]
        assert {run.records.latest(JobFacts).name for run in runs} == {"train.py"}
        times = sorted(moment - START for run in runs for moment in run.times)
        assert times == list(range(501 - len(times), 501)) and 50 < len(times) < 400


def test_the_onset_of_an_incident_outlasts_the_parts_after_it(tmp_path):
    folder = CappedFolder(tmp_path, 20_000)
    recorder = begin(folder, 7)
    play(folder, {7: recorder}, (300, 20), (700, 4), incident_at=305)
    (incident,) = report_of(recorder).incidents
    assert (incident.rate_before, incident.rate_during) == pytest.approx((20, 4), rel=0.05)
    assert incident.start - START == pytest.approx(300, abs=2)
    assert not recorder._first.exists()


def test_the_report_covers_an_earlier_watchers_part_and_not_an_earlier_owner_of_the_pid(tmp_path):
    folder = CappedFolder(tmp_path, 10**6)
    for name, started, rows in (("1", START - 900, slice(5)), ("2", START, slice(60))):
        with closing(begin(folder, 7, started)) as earlier:
            play(folder, {7: earlier}, (70, 20), (70, 4), rows=rows)
        for path in tmp_path.glob(f"{earlier.path.stem}.*"):
            path.rename(tmp_path / f"job-20231114-00000{name}-pid7.{path.name.partition('.')[2]}")
    recorder = begin(folder, 7)
    play(folder, {7: recorder}, (70, 20), (70, 4), rows=slice(80, None))
    assert [path.name for path in recorder.parts()] == ["job-20231114-000002-pid7.csv", recorder.path.name]
    (incident,) = report_of(recorder).incidents
    assert (incident.rate_before, incident.rate_during) == pytest.approx((20, 4), rel=0.05)


def test_rows_wait_while_no_file_can_be_made(tmp_path, monkeypatch):
    def full(*_):
        raise CloudPulseError("No space left on device")

    folder = CappedFolder(tmp_path, 10**6)
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "create", full)
        recorder = begin(folder, 7)
        play(folder, {7: recorder}, (40, 5), rows=slice(12))
    assert "Recording begins when it can" in recorder.news()
    play(folder, {7: recorder}, (40, 5), rows=slice(12, None))
    recorder.close()
    run = read_recording(recorder.path)
    assert len(run.times) == len(list(simulated_rows(START, (40, 5))))
    assert (run.records.latest(JobFacts).name, recorder.has_lost_rows) == ("train.py", False)


def test_only_its_own_oldest_closed_recordings_are_removed(tmp_path):
    folder = CappedFolder(tmp_path, 20_000)
    with closing(begin(folder, 1)) as still_open:
        play(folder, {1: still_open}, (50, 5))
        rows = still_open.path.read_text()
        theirs = {"cloudpulse-20240101-000000.csv": rows, "job-20240101-000000-pid9.csv": "a,b\n"}
        for name, text in theirs.items():
            (tmp_path / name).write_text(text)
        paths = []
        for pid in range(2, 12):
            with closing(begin(folder, pid)) as recorder:
                play(folder, {pid: recorder}, (70, 5))
                paths.append(recorder.path)
        assert still_open.path.exists()
    kept = [path.exists() for path in paths]
    assert kept == sorted(kept) and 3 <= sum(kept) < 10
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
