"""Real py-spy on real processes."""

import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from cloudpulse.host import pyspy
from cloudpulse.host.job import Job
from cloudpulse.host.root import Forbidden, HostRoot
from cloudpulse.model.records import JobFacts, Notice, Profile
from cloudpulse.probes.facts import Command
from cloudpulse.probes.job.main_thread import MainThread
from cloudpulse.probes.job.tree import JobTree
from cloudpulse.probes.job.workers import loader_workers
from cloudpulse.probes.sampler import Sampler
from cloudpulse.probes.stacks.sampling import Stacks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stacks are sampled on Linux")

TABLE = (("main thread", MainThread), ("job", JobTree), ("stacks", Stacks))
JOB = """
import multiprocessing, threading, time

def load():
    time.sleep(60)

def hog():
    while True:
        pass

def wait_for_batch():
    time.sleep(60)

if __name__ == "__main__":
    worker = multiprocessing.get_context("{start}").Process(target=load)
    worker.start()
    threading.Thread(target={thread}, daemon=True).start()
    threading.Thread(target=load, daemon=True).start()
    print(worker.pid, flush=True)
    wait_for_batch()
"""
AGENT = """
import sys, time
from cloudpulse.host.root import HostRoot
from cloudpulse.probes.stacks.burst import Burst, record
record(int(sys.argv[1]), HostRoot(), Burst(5, 600), lambda: False)
"""


@pytest.fixture
def start():
    started = []

    def start(*command):
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.communicate()


@pytest.fixture
def job(start, tmp_path):
    def job(method="fork", thread="load", prefix=()):
        (tmp_path / "train.py").write_text(JOB.format(start=method, thread=thread))
        process = start(*prefix, sys.executable, str(tmp_path / "train.py"))
        worker = int(process.stdout.readline())
        try:
            pyspy.dump(psutil.Process(worker).ppid(), HostRoot())
        except Forbidden:
            pytest.skip("needs ptrace rights")
        return process.pid, worker

    return job


def collect(pid, enough, seconds=30):
    records, deadline = [], time.monotonic() + seconds
    with closing(Sampler(Job.attach(pid, HostRoot()), table=TABLE)) as sampler:
        while not enough(records) and time.monotonic() < deadline:
            records += sampler.sample(urgent=True).records
            time.sleep(0.1)
    return records


def innermost(records, role):
    profiles = [record for record in records if isinstance(record, Profile)]
    return {each.frames[stack.frames[-1]].name for each in profiles for stack in getattr(each, role)}


def until(found):
    deadline = time.monotonic() + 10
    while not found() and time.monotonic() < deadline:
        time.sleep(0.05)
    return found()


def test_sample_has_its_line_and_what_that_line_calls(job):
    pid, _ = job()
    profiles = [
        each for each in collect(pid, lambda records: innermost(records, "main")) if isinstance(each, Profile)
    ]
    found = {(frame.name, frame.line, frame.call) for profile in profiles for frame in profile.frames}
    assert found >= {("wait_for_batch", 12, "sleep"), ("<module>", 20, None)}


def test_sleeping_main_thread_busy_thread_and_worker_are_each_found(job):
    pid, _ = job(thread="hog")
    records = collect(pid, lambda records: innermost(records, "workers") and innermost(records, "threads"))
    assert innermost(records, "main") == {"wait_for_batch"}
    assert innermost(records, "threads") == {"hog"}
    assert innermost(records, "workers") == {"load"}


def test_python_under_a_shell_script_is_sampled(job):
    pid, _ = job(prefix=("sh", "-c", '"$@"; true', "sh"))
    assert innermost(collect(pid, lambda records: innermost(records, "main")), "main") == {"wait_for_batch"}


def test_a_launchers_only_rank_is_sampled_and_still_names_the_job_after_its_end(job, tmp_path):
    (tmp_path / "torchrun").write_text(
        "import subprocess, sys, time\nsubprocess.run(sys.argv[1:])\ntime.sleep(60)"
    )
    pid, worker = job(prefix=(sys.executable, str(tmp_path / "torchrun")))
    assert innermost(collect(pid, lambda records: innermost(records, "main")), "main") == {"wait_for_batch"}

    watched, rank = Job.attach(pid, HostRoot()), psutil.Process(worker).parent()
    watched.stepper = rank.pid
    with closing(Sampler(watched, table=(("command", Command),))) as sampler:
        records = [*sampler.sample(urgent=True).records]
        for process in (psutil.Process(worker), rank):
            process.kill()
        assert until(lambda: watched.pids() == [pid])
        records += sampler.sample(urgent=True).records
    assert {each.name for each in records if isinstance(each, JobFacts)} == {"train.py"}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_trackers_and_fork_servers_are_not_workers(job, method):
    pid, worker = job(method)
    assert loader_workers(HostRoot(), pid, Job.attach(pid, HostRoot()).pids()) == [worker]


def test_job_that_is_not_python_gets_no_profile_and_no_notice(start):
    records = collect(start("sleep", "60").pid, lambda records: False, seconds=1)
    assert [record for record in records if isinstance(record, Profile) or record.source == "stacks"] == []


def test_without_ptrace_rights_one_notice_gives_the_sudo_command(start, tmp_path, monkeypatch):
    refusing = tmp_path / "py-spy"
    refusing.write_text("#!/bin/sh\necho 'Permission Denied: Try running again with sudo' >&2\nexit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setattr(pyspy, "binary", lambda: str(refusing))
    process = start(sys.executable, "-c", "import time; print(flush=True); time.sleep(60)")
    process.stdout.readline()
    records = collect(process.pid, lambda records: False, seconds=2)
    (notice,) = [record for record in records if isinstance(record, Notice) and record.source == "stacks"]
    assert "run:\nsudo " in notice.message


def test_py_spy_dies_with_an_agent_that_is_killed(job, start):
    agent = start(sys.executable, "-c", AGENT, str(job()[0]))
    (spy,) = until(psutil.Process(agent.pid).children)
    # With its own threads it is past its first line of output, so a closed pipe would not end it.
    assert until(lambda: spy.num_threads() > 2)
    time.sleep(0.3)
    agent.kill()

    def has_ended():
        try:
            return spy.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert until(has_ended)
