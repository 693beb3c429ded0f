"""The sampling loop on a real process and its real log, with a simulated clock and simulated signals."""

import os
import subprocess
import threading
import time
from contextlib import ExitStack

import pandas as pd
import pytest
from pytest import approx

from cloudpulse.agent import exits, output_thread
from cloudpulse.agent.pace import Tick
from cloudpulse.agent.watcher import Watcher
from cloudpulse.attach.files.tail import Tail
from cloudpulse.attach.follower import Follower
from cloudpulse.export.listener import Listener
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.model.cause import CauseId
from cloudpulse.model.episode import Event, Kind
from cloudpulse.model.run import Sample
from cloudpulse.model.signals import ASIDE
from cloudpulse.recording.append_file import AppendFile
from cloudpulse.recording.scribe import Scribe
from cloudpulse.recording.writer import Recorder
from cloudpulse.report.wording import headline
from tests.simulated import HEALTHY, QUOTA, cloudpulse, report_of, write_recording

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs Linux")


def bar(name, step, total, seconds):
    return (
        f"\r{name}:   1%|#         | {step}/{total} [{seconds // 60:02}:{seconds % 60:02}<10:00, 22.00it/s]"
    )


def training(*phases):
    """One text a second. A phase is (seconds, rate), or (seconds, "eval") for an evaluation that advances."""
    step = elapsed = 0
    for seconds, rate in phases:
        for second in range(1, seconds + 1):
            elapsed += bool(step or rate)
            if rate == "eval":
                yield "\n" * (second == 1) + bar("Validation", 5 * second, 5000, second)
            else:
                step += rate
                yield bar("Training", step, 900_000, elapsed) if rate else ""


class Rig(Listener):
    """The watcher's clock, sampler and listener at once."""

    def __init__(self, texts, log, started, attach_at, signals, later):
        self.later = later
        self.texts, self.log, self.started, self.attach_at = texts, log, started, attach_at
        self.signals, self.columns = signals, list(signals)
        self.second, self.urgent, self.news = 0, set(), []

    def ticks(self, alive):
        for second, text in enumerate(self.texts, start=1):
            self.second, now = second, self.started + second
            if text:
                with self.log.open("a") as file:
                    file.write(text)
                os.utime(self.log, (now - 0.01, now - 0.01))
            if self.second >= self.attach_at:
                yield Tick(now, False)

    def sample(self, urgent=False, stack_rate=0, may_rest=False):
        if urgent:
            self.urgent.add(self.second)
        return Sample(self.later.get(self.second, self.signals))

    def health(self):
        return {}

    def close(self):
        pass

    def told(self, event, incident, unit):
        self.news.append((self.second, event, incident))

    @property
    def story(self):
        return [(event, incident.id, incident.kind, incident.provisional) for _, event, incident in self.news]


@pytest.fixture
def watch(tmp_path):
    def watch(texts, attach_at=0, signals=HEALTHY, readable=True, later=None, **options):
        """`later` has other signals for some seconds. `texts` may be a function of the job's start."""
        log = tmp_path / "train.log"
        with ExitStack() as stack:
            output = stack.enter_context(log.open("w")) if readable else subprocess.DEVNULL
            process = stack.enter_context(subprocess.Popen(["sleep", "60"], stdout=output, stderr=output))
            stack.callback(process.kill)
            if readable:
                output.close()
            job = Job.attach(process.pid, HostRoot("/"))
            texts = texts(job.started) if callable(texts) else texts
            rig = Rig(texts, log, job.started, attach_at, signals, later or {})
            recorder = Recorder.create(tmp_path / "log.csv", [ASIDE, *signals])
            Watcher(job, rig, Follower(job), Scribe(recorder), [rig], **options).run(rig)
        rig.report, rig.rows = report_of(recorder.path), pd.read_csv(recorder.path)
        rig.kinds = [incident["kind"] for incident in rig.report["incidents"]]
        return rig

    return watch


def test_slow_start_is_told_while_it_lasts_and_ends_at_the_first_step(watch):
    rig = watch(["Loading\n", *training((149, 0), (30, 22))])
    assert rig.story == [
        (Event.INCIDENT, 1, Kind.SLOW_START, True),
        (Event.RECOVERED, 1, Kind.SLOW_START, False),
    ]
    assert [second for second, _, _ in rig.news] == approx([120, 151], abs=2)
    assert "unreadable" in headline(rig.news[0][2], "it")
    (incident,) = rig.report["incidents"]
    assert (incident["kind"], incident["rate_before"], incident["provisional"]) == ("slow_start", None, False)
    assert incident["lost_seconds"] == approx(150, abs=2)
    assert rig.urgent >= set(range(1, 150))


def test_slow_start_is_reported_though_no_step_ever_came(watch):
    report = watch(["Loading\n", *training((130, 0))]).report
    (incident,) = report["incidents"]
    assert (report["progress"], incident["kind"]) == (None, "slow_start")
    assert incident["ongoing"] and incident["provisional"]


@pytest.mark.parametrize(
    ("phases", "options"),
    [
        ([(100, 0), (30, 22)], {}),
        ([(200, 0), (60, 22)], {"attach_at": 230}),
        ([(200, 0)], {"readable": False}),
        ([(400, 0)], {"attach_at": 300}),
    ],
    ids=["prompt enough", "attached mid-run", "unreadable", "long silent"],
)
def test_no_slow_start(watch, phases, options):
    rig = watch(training(*phases), **options)
    assert (rig.story, rig.kinds) == ([], [])


STALL_STORY = [(Event.INCIDENT, 1, Kind.STALL, True), (Event.UPDATE, 1, Kind.STALL, False)]


def test_hang_is_provisional_at_first_and_recorded_as_zero(watch):
    rig = watch(training((15, 22), (70, 0), (15, 22)))
    assert rig.story == [*STALL_STORY, (Event.RECOVERED, 1, Kind.STALL, False)]
    assert "checkpoint" in headline(rig.news[0][2], "it")
    assert (rig.rows.it_per_s[18:85] == 0).all()
    assert [(each["kind"], each["rate_during"]) for each in rig.report["incidents"]] == [("stall", 0)]
    assert 18 in rig.urgent
    assert not rig.urgent & {*range(4, 16), 100}


@pytest.mark.parametrize("after", [[], [(20, 22)]], ids=["ongoing", "ended"])
def test_hang_in_an_evaluation_is_a_stall(watch, after):
    rig = watch(training((20, 22), (30, "eval"), (80, 0), *after))
    assert rig.story[0] == (Event.INCIDENT, 1, Kind.STALL, False)
    assert len(rig.story) == 1 + len(after)
    assert rig.news[-1][2].kind is Kind.STALL
    (incident,) = rig.report["incidents"]
    assert (incident["kind"], incident["ongoing"]) == ("stall", not after)
    assert incident["lost_seconds"] == approx(80, abs=3)


def test_long_evaluation_is_nothing(watch):
    rig = watch(training((20, 22), (90, "eval"), (20, 0), (20, 22), (90, "eval")))
    assert (rig.story, rig.kinds) == ([], [])


@pytest.mark.parametrize("seconds", [4, 12])
def test_flapping_is_one_incident(watch, seconds):
    rig = watch(training((15, 22), *[(seconds, 1), (seconds, 22)] * 4))
    assert [event for event, *_ in rig.story].count(Event.INCIDENT) == 1
    assert {number for _, number, *_ in rig.story} == {1}
    assert (rig.story[-1][2], rig.kinds) == (Kind.FLAPPING, ["flapping"])


def test_decay_is_one_gradual_incident(watch):
    rig = watch(training((12, 100), *[(1, 100 - 2 * second) for second in range(45)]))
    assert {number for _, number, *_ in rig.story} == {1}
    assert (rig.story[-1][2], rig.kinds) == (Kind.GRADUAL, ["gradual"])


def test_drop_before_the_attach_is_dated_and_explained(watch):
    rig = watch(training((60, 22), (80, 3)), attach_at=120, signals=QUOTA)
    ((second, event, incident),) = rig.news
    assert (event, incident.kind, incident.causes[0].id) == (Event.INCIDENT, Kind.DROP, CauseId.CPU_QUOTA)
    assert second < 135
    assert incident.start - rig.started == approx(60, abs=2)


@pytest.mark.parametrize(("options", "told"), [({}, 0), ({"sensitivity": 0.1}, 1)])
def test_small_loss_is_told_only_on_request(watch, options, told):
    assert len(watch(training((40, 100), (40, 90)), **options).news) == told


def test_history_that_takes_several_samples_to_read_comes_before_them(watch, monkeypatch):
    ticks = Rig.ticks
    # With no time to spare, a sample reads one piece of the backlog.
    monkeypatch.setattr(Rig, "ticks", lambda *given: (t._replace(spare_seconds=0) for t in ticks(*given)))
    rig = watch(training((220, 22)), attach_at=200)
    assert rig.rows.time.is_monotonic_increasing
    assert rig.rows.job_cpu_cores.count() == 21
    assert rig.rows.step[0] < 22 * 20


@pytest.mark.parametrize("typed", ["0.1", "10", "10%"])
def test_sensitivity_is_taken_as_people_type_it(tmp_path, typed):
    path = write_recording(tmp_path / "log.csv", (60, 100, HEALTHY), (60, 90, HEALTHY))
    assert report_of(path)["incidents"] == []
    assert len(report_of(path, "--sensitivity", typed)["incidents"]) == 1


@pytest.mark.parametrize("typed", ["0", "1", "100%", "-5", "nan", "some"])
def test_impossible_sensitivity_is_refused(typed):
    result = cloudpulse("analyze", "log.csv", "--sensitivity", typed)
    assert result.exit_code == 2
    assert "0.1, 10 or 10%" in result.stderr


@pytest.mark.parametrize(("healthy_between", "incidents"), [(0, 1), (25, 2)])
def test_a_second_fault_is_not_blamed_on_the_first(watch, healthy_between, incidents):
    texts = training((40, 22), (30, 3), (healthy_between, 22), (40, 3))
    unlimited = {**HEALTHY, "cgroup_cpu_limit_cores": 2}
    rig = watch(texts, signals=unlimited, later=dict.fromkeys(range(41, 71), QUOTA))
    told = [incident.causes[0] for second, _, incident in rig.news if second > 70 + healthy_between]
    assert rig.news[0][2].causes[0].id is CauseId.CPU_QUOTA
    assert [cause.id for cause in told if cause.confidence == "high"] == [CauseId.JOB_CODE]
    reported = [[cause["id"] for cause in incident["causes"]] for incident in rig.report["incidents"]]
    assert reported == ([["job_code", "cpu_quota"]] if incidents == 1 else [["cpu_quota"], ["job_code"]])


def hanging(texts, seconds, monkeypatch):
    """The log does not answer during those seconds."""
    poll, answers = Tail.poll, threading.Event()

    def slow_poll(tail, now):
        readings = poll(tail, now)
        assert answers.wait(20)
        return readings

    monkeypatch.setattr(Tail, "poll", slow_poll)
    for second, text in enumerate(texts):
        monkeypatch.setattr(output_thread, "LONGEST_WAIT_S", 0.1 if second in seconds else 20)
        answers.clear() if second in seconds else answers.set()
        time.sleep(0.5 * (second == seconds.stop))
        yield text


def test_a_stall_on_a_dead_mount_is_told_though_the_log_is_on_it_too(watch, monkeypatch):
    rig = watch(hanging(training((60, 22), (90, 0), (30, 22)), range(60, 150), monkeypatch))
    (told_at, _, incident), *_, (_, last, _) = rig.news
    assert (incident.kind, last) == (Kind.STALL, Event.RECOVERED)
    assert 70 <= told_at < 90
    assert len(rig.rows) >= 180
    assert "output hangs" in str(rig.report["warnings"])


def test_a_stall_is_told_while_the_recording_hangs_and_no_row_is_lost(watch, monkeypatch):
    write, told, answers, waits = AppendFile.write, Rig.told, threading.Event(), []

    def texts():
        yield from training((60, 22))
        monkeypatch.setattr(
            AppendFile, "write", lambda *given: (waits.append(answers.wait(20)), write(*given))
        )
        yield from [""] * 90

    monkeypatch.setattr(Rig, "told", lambda *news: (told(*news), answers.set()))
    rig = watch(texts())
    assert waits and all(waits)
    assert (rig.story, rig.kinds, rig.rows.job_cpu_cores.count()) == (STALL_STORY, ["stall"], 150)


def test_a_log_that_is_slow_to_answer_is_no_stall_and_costs_no_steps(watch, monkeypatch):
    rig = watch(hanging(training((100, 22)), range(60, 68), monkeypatch))
    assert (rig.story, rig.kinds) == ([], [])
    assert rig.rows["step"].iloc[-1] == 2200


def test_the_jobs_end_is_seen_while_a_look_at_its_processes_hangs(monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(exits.Exits, "_look", lambda *_: answers.wait(20))
    with subprocess.Popen(["sleep", "60"]) as process:
        watching = exits.Exits(Job.attach(process.pid, HostRoot()))
        ran = watching.job_runs()
        process.kill()
    assert (ran, watching.job_runs()) == (True, False)
    answers.set()
    watching.close()
