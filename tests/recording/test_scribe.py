"""Storage that hangs holds up nothing but the recording."""

import os
import re
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from cloudpulse.agent import session
from cloudpulse.agent.alert_log import AlertLog
from cloudpulse.agent.session import Settings, open_recording
from cloudpulse.cli import output
from cloudpulse.cli.live import closing_report
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import JobFacts, RunName
from cloudpulse.recording import scribe
from cloudpulse.recording.append_file import AppendFile
from cloudpulse.recording.reader import read_recording
from cloudpulse.recording.scribe import Scribe
from cloudpulse.recording.writer import Recorder
from cloudpulse.report.terminal import Screen

START = 1.8e9
PATIENCE_S = 60


class Mount:
    """While it is dead, the methods that `serves` names hang for each file in its folder."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        self.answers, self.is_awaited = threading.Event(), threading.Event()
        self.answers.set()
        folder.mkdir()

    def wait(self):
        if not self.answers.is_set():
            self.is_awaited.set()
            assert self.answers.wait(PATIENCE_S)

    def serves(self, method):
        real = getattr(AppendFile, method)

        def call(file, *arguments):
            if self.folder in file.path.parents:
                self.wait()
            return real(file, *arguments)

        self._monkeypatch.setattr(AppendFile, method, call)


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    mount = Mount(tmp_path / "nfs", monkeypatch)
    yield mount
    mount.answers.set()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(scribe, "time", clock)
    return clock


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def write(recorder, steps):
    for step in steps:
        recorder.write(START + step, {"step": step, "job_cpu_cores": 1.0})


def hung_after_five_rows(mount, method="write"):
    mount.serves(method)
    recorder = Scribe(Recorder.create(mount.folder / "log.csv", ["job_cpu_cores"]))
    recorder.note(JobFacts(START, 7, "train.py"))
    write(recorder, range(5))
    until(lambda: recorder.path.read_text().count("\n") == 6)
    mount.answers.clear()
    write(recorder, range(5, 100))
    assert mount.is_awaited.wait(PATIENCE_S)
    return recorder


def steps_in(path):
    return [round(moment - START) for moment in read_recording(path).times]


@pytest.mark.parametrize("method", ["write", "is_in_place"])
def test_rows_wait_for_the_storage_and_the_hang_is_told_once(mount, clock, method):
    recorder = hung_after_five_rows(mount, method)
    assert recorder.news() is None
    clock.now += scribe.HUNG_S
    assert ("log.csv hangs" in recorder.news(), recorder.news()) == (True, None)
    mount.answers.set()
    assert until(recorder.news) == f"Recording to {recorder.path} again."
    recorder.close()
    assert (steps_in(*recorder.parts()), recorder.has_lost_rows) == ([*range(100)], False)


def test_past_the_limit_the_onset_and_the_latest_facts_are_kept(mount, clock, monkeypatch):
    monkeypatch.setattr(scribe, "MOST_WAITING_BYTES", 200 * (scribe.ROW_BYTES + 16))
    recorder = hung_after_five_rows(mount)
    write(recorder, range(100, 1000))
    for name in ("first", "second"):
        recorder.note(RunName(START, name))
    mount.answers.set()
    recorder.close()
    assert (steps_in(recorder.path), recorder.has_lost_rows) == ([*range(205)], True)
    assert [each.name for each in read_recording(recorder.path).records.all(RunName)] == ["second"]


def test_a_watch_that_ends_meanwhile_saves_the_rows_elsewhere_and_still_reports(mount, clock):
    recorder = hung_after_five_rows(mount)
    clock.now += scribe.HUNG_S
    recorder.close()
    saved = Path(re.search(r"since then are in (.+)\.$", recorder.news())[1])
    assert steps_in(saved) == [*range(5, 100)]
    assert read_recording(saved).records.latest(JobFacts).name == "train.py"
    assert "has the live alerts" in closing_report(recorder, AlertLog(), Settings()).warnings[0]


def test_a_dead_mount_is_refused_if_it_was_named_and_else_avoided(mount, monkeypatch):
    monkeypatch.setattr(session, "HUNG_S", 0.1)
    monkeypatch.setenv("XDG_STATE_HOME", str(mount.folder))
    mount.serves("_open")
    mount.answers.clear()
    job = Job.attach(os.getpid(), HostRoot())
    with pytest.raises(CloudPulseError, match=r"log\.csv hangs.*local disk"):
        open_recording(Settings(mount.folder / "log.csv"), job, [])
    recorder = open_recording(Settings(), job, [])
    recorder.close()
    assert recorder.path.parent.parent == mount.folder.parent != recorder.path.parent


def test_printing_to_a_file_that_hangs_holds_up_nothing_and_loses_nothing(mount, monkeypatch, capfd):
    stream, real = output.QueuedStream("stdout"), output.QueuedStream._write
    monkeypatch.setattr(stream, "_write", lambda *given: mount.wait() or real(stream, *given))
    stream.send(wait=False)
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: mount.wait(), raising=False)
    mount.answers.clear()
    Screen.of(sys.stdout)
    stream.say("one")
    stream.say("two")
    with monkeypatch.context() as patch, pytest.raises(CloudPulseError, match="stdout hangs"):
        patch.setattr(output, "HUNG_S", 0.0)
        stream.say("three", wait=True)
    monkeypatch.setattr(output, "HUNG_S", PATIENCE_S)
    mount.answers.set()
    stream.send(wait=True)
    assert capfd.readouterr().out == "one\ntwo\nthree\n"
