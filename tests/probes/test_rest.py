"""Probes rest while a job is well, and their readings hold meanwhile."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from cloudpulse.agent.loop import observe
from cloudpulse.agent.pace import Pace, Tick
from cloudpulse.model import signals as s
from cloudpulse.model.rest import holds
from cloudpulse.model.run import Sample
from cloudpulse.probes.files import OpenFiles
from cloudpulse.recording.reader import read_recording
from cloudpulse.recording.writer import Recorder
from tests.host.machine import JOB
from tests.probes.test_rank_finding import start, torch

RESTING = {s.MAIN_STOPPED: 0.0, s.MAIN_CPU: 1.0}
FULL = {**RESTING, s.CPU_COUNT: 2.0, s.MEM_TOTAL: 1000.0}
ROWS = [
    {**FULL, s.DISK_READ: 10.0, s.OOM_KILLS: 1.0},
    *[RESTING] * 4,
    {**FULL, s.DISK_READ: 20.0},
    {**FULL, s.DISK_READ: 30.0},
]


def watch(machine, cores, available_kb=800, may_rest=True):
    """The rows of a job that uses that much CPU in each second."""
    machine.write("proc/meminfo", f"MemTotal: 1000 kB\nMemAvailable: {available_kb} kB")
    machine.start()
    rows = []
    for used in np.cumsum(cores):
        machine.process(JOB, cpu=float(used))
        rows.append(machine.sample(may_rest=may_rest).values)
    return rows


def full(rows):
    return "".join("#" if s.JOB_CPU in row else "." for row in rows)


def test_a_reading_after_a_rest_is_the_mean_over_it_and_the_main_thread_never_rests(machine):
    rows = watch(machine, [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.75])
    assert full(rows) == "#....#."
    assert rows[5][s.JOB_CPU] == approx(0.65)
    assert [row[s.MAIN_CPU] for row in rows[1:5]] == approx([0.55, 0.6, 0.65, 0.7])


def test_a_change_in_the_main_thread_ends_the_rest_in_the_same_sample(machine):
    assert full(watch(machine, [0.9, 0.9, 0.3, 0.3, 0.3])) == "#.##."


@pytest.mark.parametrize(
    ("last_rank", "whole"),
    [([0.5] * 7, "#....#."), ([0.5, 0.5, 0.9, 0.9, 0.9], "#.##."), ([0.5, 0.5, 0.0, 0.0, 0.0], "#.##.")],
    ids=["well", "straggles", "hangs"],
)
def test_ranks_rest_too_until_any_one_of_them_changes(machine, last_rank, whole):
    machine.write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB")
    start(machine, JOB, 1, "torchrun")
    for rank in (0, 1):
        start(machine, 200 + rank, JOB, **torch(rank))
    machine.start()
    rows = []
    for second, used in enumerate(np.cumsum([0.5, 0.5, *last_rank]), start=1):
        machine.process(200, JOB, birth=200, cpu=0.5 * second)
        machine.process(201, JOB, birth=201, cpu=float(used))
        rows.append(machine.sample(may_rest=second > 3).values)
    assert full(rows[2:]) == whole
    assert [row["rank1_main_cpu_cores"] for row in rows[2:]] == approx(last_rank)
    assert all(("rank1_job_cpu_cores" in row) == (s.JOB_CPU in row) for row in rows)
    assert (holds("rank1_job_cpu_cores"), holds("rank1_main_cpu_cores")) == (True, False)


@pytest.mark.parametrize("why", [{"available_kb": 200}, {"may_rest": False}])
def test_no_rest_when_memory_is_short_or_the_job_is_not_well(machine, why):
    assert full(watch(machine, [0.5] * 4, **why)) == "####"


def test_no_rest_at_a_chosen_interval():
    assert [next(Pace(seconds).ticks(lambda: True)).may_rest for seconds in (0.5, 1, 2)] == [
        False,
        True,
        False,
    ]


def test_a_recording_keeps_resting_cells_empty_and_its_reader_gives_each_second_its_weight(tmp_path):
    recorder = Recorder.create(tmp_path / "log.csv", [*FULL, s.DISK_READ, s.OOM_KILLS])
    for second, row in enumerate([*ROWS, RESTING]):
        recorder.write(1.8e9 + second, row)
    recorder.close()
    assert recorder.path.read_text().splitlines()[2].endswith(",0,1,,,,")
    columns = read_recording(recorder.path).columns
    assert columns[s.DISK_READ] == approx([10] * 5 + [20, 30, 30])
    assert np.nansum(columns[s.OOM_KILLS]) == 1


def test_the_loop_holds_a_reading_through_a_rest_and_tells_it_from_what_was_measured():
    samples = (Sample(row, (), is_resting=row is RESTING) for row in ROWS)
    sampler = SimpleNamespace(columns=[*FULL], health=dict, sample=lambda *_: next(samples))
    seen = list(observe((Tick(second, False) for second in range(len(ROWS))), sampler, None))
    assert [each.measured for each in seen] == ROWS
    assert [each.sample.values[s.DISK_READ] for each in seen] == [10] * 5 + [20, 30]
    assert sum(each.sample.values.get(s.OOM_KILLS, 0) for each in seen) == 1


def test_a_resting_sample_goes_on_without_a_read_that_hangs(machine, monkeypatch):
    """A thread's `syscall` and `stat` wait for as long as its process is within an exec."""
    watch(machine, [0.5])
    read, answers, waited = OpenFiles.read, threading.Event(), []

    def hang_once(files, path):
        monkeypatch.undo()
        waited.append(answers.wait(10))
        return read(files, path)

    monkeypatch.setattr(OpenFiles, "read", hang_once)
    machine.clock += 1
    sample = machine.sampler.sample(may_rest=True)
    assert not waited
    answers.set()
    assert s.MAIN_CPU not in sample.values
    assert s.MEM_TOTAL in sample.values
