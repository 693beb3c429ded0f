"""A process whose memory is locked for good. In a simulated /proc, opening a FIFO hangs as its files would."""

import os
import time
from contextlib import contextmanager

import pytest

from cloudpulse.agent.service.finder import JobFinder
from cloudpulse.agent.session import naming_of
from cloudpulse.host import candidates, memory_lock
from cloudpulse.host.blocking import is_blocked
from cloudpulse.host.candidates import find_candidates
from cloudpulse.host.command import command_line, environment
from cloudpulse.host.memory_lock import is_stuck
from cloudpulse.model.records import JobFacts, Notice
from tests.host.machine import JOB, Machine
from tests.host.test_candidates import start

LOCKED = ("cmdline", "environ", "maps")


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    start(machine, JOB, "python train.py")
    machine.write(f"proc/{JOB}/environ", "OMP_NUM_THREADS=2\0")
    return machine


@contextmanager
def stuck(machine, pid=JOB):
    paths = [machine.directory / f"proc/{pid}/{name}" for name in LOCKED]
    for path in paths:
        path.rename(path.with_suffix(".real"))
        os.mkfifo(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_lock, "PATIENCE_S", 0.05)
        command_line(machine.root, pid)
    # Only that one read is to time out, however slow the disk is.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_lock, "PATIENCE_S", 60)
        patch.setattr(memory_lock, "PATIENCE_FOR_MORE_S", 60)
        yield
    while is_stuck(machine.root, pid):
        os.close(os.open(paths[0], os.O_RDWR))
        time.sleep(0.01)
    for path in paths:
        path.with_suffix(".real").replace(path)


def test_attaching_goes_on_without_it_and_it_is_read_again_once_it_moves(machine):
    with stuck(machine):
        assert (command_line(machine.root, JOB), naming_of(machine.root, JOB, ()).script) == ([], "")
    assert environment(machine.root, JOB)["OMP_NUM_THREADS"] == "2"


def test_the_sampler_says_where_it_is_stuck_and_learns_the_facts_afterwards(machine):
    machine.write(f"proc/{JOB}/comm", "python")
    machine.write(f"proc/{JOB}/task/{JOB}/stat", f"{JOB} (python) D {'0 ' * 49}")
    machine.write(f"proc/{JOB}/task/{JOB}/wchan", "rpc_wait_bit_killable")
    with stuck(machine):
        records = [*machine.start().records, *machine.sample().records]
    records += machine.sample().records
    (said,) = (each.message for each in records if isinstance(each, Notice) and each.source == "stuck")
    assert said.startswith(f"Process {JOB} is stuck in the kernel (in `rpc_wait_bit_killable`)")
    assert [(each.name, each.environment) for each in records if isinstance(each, JobFacts)] == [
        ("python", {}),
        ("train.py", {"OMP_NUM_THREADS": "2"}),
    ]


def test_it_is_offered_as_a_job(machine):
    with stuck(machine):
        (job,) = find_candidates(machine.root)
    assert (job.pid, job.reasons) == (JOB, ("Python", "stuck in the kernel"))


def test_the_service_names_it_once_finds_other_jobs_and_finds_it_once_it_moves(machine):
    said = []
    finder = JobFinder(r"train\.py", machine.root, said.append)
    start(machine, 7, "python train.py --other")

    def found():
        return {job.pid for _ in range(12) for job in finder.look({})}

    with stuck(machine):
        assert found() == {7}
    assert said == [f"Pid {JOB} (python) is stuck in the kernel, and its command line cannot be read."]
    assert found() == {7, JOB}


def test_a_log_on_a_dead_mount_does_not_stop_the_search(machine, monkeypatch):
    os.mkfifo(log := machine.directory / "log")
    monkeypatch.setattr(candidates, "OUTPUT_PATIENCE_S", 0.05)
    monkeypatch.setattr(candidates, "_prints_progress", lambda *_: log.read_text())
    assert [job.pid for job in find_candidates(machine.root)] == [JOB]
    while is_blocked((machine.root.directory, JOB, "output")):
        os.close(os.open(log, os.O_RDWR))
        time.sleep(0.01)
