"""Files and datagrams that the test writes itself, at times that it chooses."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from pytest import approx

from cloudpulse.attach.files import tail
from cloudpulse.attach.files.job_files import JobFiles
from cloudpulse.attach.files.metrics_files import MetricsFiles
from cloudpulse.attach.files.metrics_tail import MetricsTail
from cloudpulse.attach.follower import Follower
from cloudpulse.attach.memory import loop_variable
from cloudpulse.attach.memory import printed as memory
from cloudpulse.attach.output import TextOutput
from cloudpulse.attach.relay_format import AFTER_LOSS, HEADER
from cloudpulse.attach.stack import MainStack
from cloudpulse.attach.unlabelled import MOST_ASKINGS
from cloudpulse.host.job import Job
from cloudpulse.host.pyspy import DumpedFrame
from cloudpulse.host.root import HostRoot
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Reading
from tests.steps.draws import rates

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")


class IdleJob:
    """A real process that holds two files open, while the test does the printing."""

    def __init__(self, folder):
        self.out, self.err = folder / "out.log", folder / "err.log"
        self.files = {1: self.out.open("ab", buffering=0), 2: self.err.open("ab", buffering=0)}
        self.process = subprocess.Popen(["sleep", "60"], stdout=self.files[1], stderr=self.files[2])
        self.job = Job.attach(self.process.pid, HostRoot())
        self.zero = float(int(time.time()))

    def write(self, text, at, stream=1):
        self.files[stream].write(text.encode())
        os.utime(self.files[stream].fileno(), (self.zero + at, self.zero + at))

    def poll(self, follower, at):
        return [r._replace(time=r.time - self.zero) for r in follower.poll(self.zero + at)]

    def count(self, follower, seconds, stream=1, skew=0):
        readings = []
        for second in seconds:
            self.write(f"step {second * 10}\n", second + skew, stream)
            readings += self.poll(follower, second + 0.5)
        return readings


@pytest.fixture
def idle(tmp_path):
    idle = IdleJob(tmp_path)
    yield idle
    idle.process.kill()
    idle.process.wait()
    for file in idle.files.values():
        file.close()


def test_a_source_is_accepted_once_its_counter_advances_and_timed_by_mtime(idle):
    follower = Follower(idle.job)
    idle.write("a warning\n", 0, stream=2)
    assert idle.count(follower, [1]) == []
    assert follower.source is None
    assert "--pattern" in follower.why_none()
    assert idle.count(follower, [2]) == [Reading(1, 10), Reading(2, 20)]
    assert (follower.source.description, follower.source.pid) == (str(idle.out), idle.process.pid)
    assert follower.would_see_first_step(young_seconds=120)


@pytest.mark.parametrize("mishap", [os.remove, lambda p: os.truncate(p, 0), lambda p: os.rename(p, f"{p}.1")])
def test_a_log_is_followed_when_deleted_truncated_or_renamed(idle, mishap):
    follower = Follower(idle.job)
    idle.count(follower, [1, 2, 3])
    mishap(idle.out)
    assert idle.count(follower, [4, 5]) == [Reading(4, 40), Reading(5, 50)]


@pytest.mark.parametrize("skew", [3600, -1.5])
def test_an_mtime_from_another_clock_gives_way_to_ours(idle, skew):
    readings = idle.count(Follower(idle.job), range(2, 8), skew=skew)
    assert readings[-1] == Reading(7.5, 70)
    assert set(rates(readings)) == {10}


def test_a_job_that_hung_before_the_attach_is_not_starting_up(idle):
    idle.write("".join(f"step {step}/400 loss 0.5\n" for step in range(1, 200)), 0)
    follower = Follower(idle.job)
    assert idle.poll(follower, 1) == idle.poll(follower, 2) == []
    assert not follower.would_see_first_step(young_seconds=120)


def test_a_step_printed_during_the_poll_waits_for_the_next(idle):
    follower = Follower(idle.job)
    idle.count(follower, [1, 2])
    idle.write("step 30\n", 3.125)
    assert idle.poll(follower, 3) == []
    assert idle.poll(follower, 4) == [Reading(3.125, 30)]


def test_only_the_end_of_a_huge_backlog_is_read(idle):
    os.truncate(idle.out, 250 * tail.MAX_BACKLOG_BYTES)
    idle.write("\n", 0)
    follower = Follower(idle.job)
    assert idle.count(follower, [1, 2]) == [Reading(1, 10), Reading(2, 20)]
    assert not follower.would_see_first_step(young_seconds=120)


def test_an_earlier_run_in_the_same_log_is_no_source(idle):
    idle.write("\r10it [00:10, 1it/s]\r90it [01:30, 1it/s]\n", -500)
    follower = Follower(idle.job)
    assert idle.poll(follower, 1) == []
    assert follower.source is None


def test_an_earlier_run_is_no_source_though_later_text_makes_the_log_recent(idle):
    draws = "".join(
        f"\r{second * 3}it [{second // 60:02}:{second % 60:02}, 3it/s]" for second in range(1, 98)
    )
    idle.write(f"{draws}\nStarting the next job\n", 8, stream=2)
    follower = Follower(idle.job)
    assert idle.poll(follower, 8.5) == []
    assert set(rates(idle.count(follower, [9, 10, 11]))) == {10}


@pytest.fixture
def beside(idle):
    """Starts a process outside the job, which prints each line that it is given to the job's log."""
    with ExitStack() as stack:

        def start(inherits):
            log = idle.files[1] if inherits else stack.enter_context(idle.out.open("ab"))
            code = "import os\nwhile line := os.read(0, 99): os.write(1, line); os.write(2, b'.')"
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
            other = subprocess.Popen([sys.executable, "-c", code], stdout=log, bufsize=0, **pipes)
            stack.enter_context(other)

            def say(*lines):
                for line in lines:
                    other.stdin.write(f"{line}\n".encode())
                    other.stderr.read(1)

            return other.pid, say

        yield start


@pytest.mark.parametrize("inherits", [False, True], ids=["nohup.out", "a batch script's output"])
@pytest.mark.parametrize("seconds_alone", [0, 3])
def test_a_log_that_another_job_prints_steps_to_is_not_read(idle, beside, inherits, seconds_alone):
    follower = Follower(idle.job)
    idle.count(follower, range(1, 1 + seconds_alone))
    pid, say = beside(inherits)
    say(*(f"step {step}" for step in range(5000, 5012)))
    assert idle.count(follower, range(5, 9)) == []
    assert f"Process {pid} also prints steps to {idle.out}" in follower.why_none()
    assert follower.evaluation_advanced() == bool(seconds_alone)


def test_a_log_is_shared_though_the_other_job_prints_seldom(idle, beside):
    beside(False)[1]("step 5000", "step 6000")
    assert idle.count(Follower(idle.job), range(1, 5)) == []


@pytest.mark.parametrize(("inherits", "lines"), [(False, 1), (False, 20), (True, 3)])
def test_a_server_that_shares_the_log_does_not_cost_the_job_its_rate(idle, beside, inherits, lines):
    beside(inherits)[1](*["Serving on port 6006"] * lines)
    assert set(rates(idle.count(Follower(idle.job), range(1, 6)))) == {10}


def test_an_evaluation_on_the_other_stream_is_a_break(idle):
    follower = Follower(idle.job)
    idle.count(follower, [1, 2, 3])
    idle.write("\rValidation: 10%|| 1/10 [00:01<", 4, stream=2)
    idle.poll(follower, 4.5)
    assert follower.evaluating
    assert idle.count(follower, [9]) == [Reading(9, 90, after_break=True)]
    assert not follower.evaluating


def test_a_named_log_is_picked_up_again_after_rotation(idle):
    follower = Follower(idle.job, log=str(idle.out))
    before = idle.count(follower, [1, 2, 3])
    os.replace(idle.err, idle.out)
    after = idle.count(follower, range(4, 16), stream=2)
    assert after[-1].time == 15
    assert set(rates(before + after)) == {10}


@pytest.mark.parametrize(("make", "cause"), [(str, "No such file"), (os.mkfifo, "not a regular file")])
def test_a_log_that_cannot_be_followed_is_refused(idle, tmp_path, make, cause):
    make(tmp_path / "log")
    with pytest.raises(CloudPulseError, match=cause):
        Follower(idle.job, log=str(tmp_path / "log"))


def test_a_bad_pattern_is_refused_at_once(idle):
    with pytest.raises(CloudPulseError, match="--pattern"):
        Follower(idle.job, pattern="(")


def test_a_pipe_keeps_its_bytes_and_the_user_is_told_why_there_is_no_rate():
    command = ["sh", "-c", "echo step 1; echo step 2; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes) as process:
        follower = Follower(Job.attach(process.pid, HostRoot()))
        assert follower.poll(time.time()) == []
        assert "goes to a pipe" in follower.why_none()
        assert process.communicate()[0] == b"step 1\nstep 2\n"


def test_relayed_output_keeps_its_own_times_and_survives_a_dropped_datagram(idle):
    ours, relays = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, relays:
        ours.setblocking(False)
        follower = Follower(idle.job, output_fd=ours.fileno())
        for second in (1, 2, 4):
            relays.send(
                HEADER.pack(idle.zero + second, 2) + b"\r%dit [00:0%d, 9it/s]" % (second * 22, second)
            )
            relays.send(HEADER.pack(idle.zero + second, 1) + b"chatter")
        assert idle.poll(follower, 5) == [Reading(1, 22), Reading(2, 44), Reading(4, 88)]
        assert follower.source.description == "the job's stderr"


def test_closing_leaves_no_file_open(idle):
    before = len(os.listdir("/proc/self/fd"))
    follower = Follower(idle.job)
    idle.count(follower, [1, 2])
    follower.close()
    assert len(os.listdir("/proc/self/fd")) == before


class Resort(TextOutput):
    """A stand-in for a last resort and its finder, which counts as the job's log does."""

    def __init__(self, idle):
        super().__init__("a last resort", None)
        self.zero, self.searches = idle.zero, 0

    def find(self):
        self.searches += 1
        return [self] if self.searches == 1 else []

    def poll(self, now):
        return [Reading(now, (now - self.zero) * 10)]

    def close(self):
        pass


def resort_in_place_of(name, idle, monkeypatch):
    resort = Resort(idle)
    monkeypatch.setattr(memory if name == "PrintedInMemory" else loop_variable, name, lambda *_: resort)
    return resort


@pytest.mark.parametrize("name", ["PrintedInMemory", "LoopVariable"])
def test_a_last_resort_is_not_searched_while_a_log_gives_steps(idle, monkeypatch, name):
    resort = resort_in_place_of(name, idle, monkeypatch)
    idle.count(Follower(idle.job), range(1, 70))
    assert resort.searches == 0


@pytest.mark.parametrize("name", ["PrintedInMemory", "LoopVariable"])
def test_a_last_resort_gives_way_when_a_log_begins(idle, monkeypatch, name):
    resort_in_place_of(name, idle, monkeypatch)
    follower = Follower(idle.job)
    readings = [reading for second in range(1, 10) for reading in idle.poll(follower, second)]
    assert follower.source.description == "a last resort"
    readings += idle.count(follower, range(10, 20))
    assert follower.source.description == str(idle.out)
    assert set(rates(readings)) == {10}


@pytest.mark.parametrize("was_start_up", [True, False])
def test_a_variables_steps_are_forgotten_if_its_loop_is_over_when_a_log_begins(
    idle, monkeypatch, was_start_up
):
    resort, follower = resort_in_place_of("LoopVariable", idle, monkeypatch), Follower(idle.job)
    for second in range(1, 10):
        idle.poll(follower, second)
    idle.count(follower, range(10, 16))
    resort.looked, resort.was_start_up = idle.zero + 16, was_start_up
    idle.count(follower, range(16, 20))
    assert (follower.source.counts_from is not None) == was_start_up


@pytest.mark.parametrize(("name", "stays"), [("PrintedInMemory", True), ("LoopVariable", False)])
def test_a_log_that_comes_in_rare_pieces_beats_a_variable_but_not_memory(idle, monkeypatch, name, stays):
    resort_in_place_of(name, idle, monkeypatch)
    follower = Follower(idle.job)
    for second in range(1, 120):
        if second % 17 == 0:
            idle.write(f"step {second * 10}\n", second)
        idle.poll(follower, second + 0.5)
    assert follower.source.description == ("a last resort" if stays else str(idle.out))


def test_text_that_the_relay_left_out_is_no_stall_and_tears_no_number(idle):
    ours, relays = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, relays:
        ours.setblocking(False)
        follower = Follower(idle.job, output_fd=ours.fileno())
        for second, text in enumerate([b"step 10\n", b"step 20\n", b"step 30\nstep 4"], 1):
            relays.send(HEADER.pack(idle.zero + second, 1) + text)
        assert idle.poll(follower, 3)[-1] == Reading(3, 30)
        relays.send(HEADER.pack(idle.zero + 4, 1 | AFTER_LOSS) + b"\nxxxx")
        assert idle.poll(follower, 4) == []
        assert follower.evaluation_advanced()
        relays.send(HEADER.pack(idle.zero + 5, 1 | AFTER_LOSS) + b"\nstep 50\n")
        assert idle.poll(follower, 5) == [Reading(5, 50)]
        assert not follower.evaluation_advanced()


class Evaluating(Resort):
    evaluating = True
    aside_marks = 0

    def poll(self, now):
        self.aside_marks += 1
        return []


def test_an_overdue_metrics_file_is_no_stall_while_the_job_is_seen_to_evaluate(idle, monkeypatch):
    resort = Evaluating(idle)
    monkeypatch.setattr(memory, "PrintedInMemory", lambda *_: resort)
    metrics = MetricsTail(os.open(idle.out, os.O_RDONLY), "metrics.csv")
    found = [[metrics]]
    monkeypatch.setattr(MetricsFiles, "find", lambda _: found.pop() if found else [])
    monkeypatch.setattr(JobFiles, "find", lambda _: [])
    follower = Follower(idle.job)
    idle.write("step,loss\n0,1\n", 0)
    for second in range(1, 6):
        idle.write(f"{second * 10},1\n", second)
        idle.poll(follower, second + 0.5)
    assert resort.searches == 0
    for second in range(6, 12):
        idle.poll(follower, second + 0.5)
    assert follower.evaluation_advanced()
    idle.write("60,1\n", 12)
    assert idle.poll(follower, 12.5) == [Reading(12, 60, after_break=True)]
    assert not follower.evaluation_advanced()


def test_an_evaluations_count_in_memory_does_not_take_over_from_the_log_that_shows_it(idle, monkeypatch):
    resort_in_place_of("PrintedInMemory", idle, monkeypatch)
    follower = Follower(idle.job)
    for second in range(1, 10):
        idle.poll(follower, second)
    idle.count(follower, range(10, 20))
    for second in range(20, 45):
        idle.write(f"Evaluating:  9%|#| {second}/90 [00:{second}<00:09, 1.00it/s]\n", second)
        assert idle.poll(follower, second + 0.5) == []
    assert follower.source.description == str(idle.out)


@pytest.mark.parametrize(("function", "stays"), [("evaluate", True), ("train", False)])
def test_a_log_does_not_take_over_by_an_evaluations_bar(idle, monkeypatch, function, stays):
    resort_in_place_of("PrintedInMemory", idle, monkeypatch)
    monkeypatch.setattr(MainStack, "ask", lambda *_, **__: None)
    monkeypatch.setattr(MainStack, "frames", lambda *_, **__: (DumpedFrame(function, "train.py", 1, {}),))
    follower = Follower(idle.job)
    for second in range(1, 10):
        idle.poll(follower, second)
    for second in range(10, 40):
        idle.write(f"\r  9%|#| {second}/90 [00:{second}<00:09, 1.00it/s]", second)
        idle.poll(follower, second + 0.5)
    assert follower.source.description == ("a last resort" if stays else str(idle.out))


def test_a_log_waits_while_the_variable_is_seen_to_evaluate(idle, monkeypatch):
    resort, follower = resort_in_place_of("LoopVariable", idle, monkeypatch), Follower(idle.job)
    for second in range(1, 10):
        idle.poll(follower, second)
    resort.poll, resort.evaluating = lambda now: [], True
    idle.count(follower, range(25, 35))
    assert follower.source.description == "a last resort"
    resort.evaluating = False
    idle.count(follower, range(35, 40))
    assert follower.source.description == str(idle.out)


def test_an_evaluations_steps_are_forgotten_when_another_source_has_the_trainings(idle, monkeypatch):
    resort, follower = resort_in_place_of("PrintedInMemory", idle, monkeypatch), Follower(idle.job)
    resort.counts_evaluation = True
    for second in range(1, 10):
        idle.poll(follower, second)
    idle.count(follower, range(10, 20))
    assert follower.source.counts_from - idle.zero == approx(12, abs=2)


@pytest.mark.parametrize(("calls", "most"), [(["train"], 1), (["evaluate"], 2), ([], MOST_ASKINGS)])
def test_the_stack_is_not_asked_about_a_bar_for_ever(idle, monkeypatch, calls, most):
    asked, frames = [], tuple(DumpedFrame(name, "train.py", 1, {}) for name in calls)
    monkeypatch.setattr(MainStack, "ask", lambda self, now, waited=0.0: asked.append(now))
    monkeypatch.setattr(MainStack, "frames", lambda *_, **__: frames)
    follower = Follower(idle.job)
    for second in range(1, 60):
        idle.write(f"\r  9%|#| {second}/900 [00:{second:02}<00:09, 1.00it/s]", second)
        idle.poll(follower, second + 0.5)
    assert len(asked) == most


def test_a_log_of_epochs_does_not_displace_a_count_of_steps(idle, monkeypatch):
    resort_in_place_of("LoopVariable", idle, monkeypatch)
    follower = Follower(idle.job)
    for second in range(1, 60):
        if second % 10 == 0:
            idle.write(f"{{'loss': '1.4', 'epoch': '{second // 10}'}}\n", second)
        idle.poll(follower, second + 0.5)
    assert (follower.source.description, follower.source.unit) == ("a last resort", "it")


def test_the_last_resorts_do_not_wait_a_sample_more_for_one_that_came_early(idle, monkeypatch):
    resort, follower = resort_in_place_of("PrintedInMemory", idle, monkeypatch), Follower(idle.job)
    for second in (1, 2, 2.999):
        idle.poll(follower, second)
    assert resort.searches == 1


def test_the_first_lines_from_memory_give_a_rate_at_one_poll(monkeypatch):
    monkeypatch.setattr(memory.LastLine, "_run", lambda *_: None)
    output = memory.LastLine(None, 1, None)
    output._unread += [(100.0, b"56/9000\n"), (100.25, b"59/9000\n"), (101.0, b"70/9000\n")]
    assert [reading[:2] for reading in output.poll(101.5)] == [(100.0, 56), (101.0, 70)]
