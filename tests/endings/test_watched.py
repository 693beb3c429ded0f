"""The facts of a watched job's end, weighed together. They are made up here; tests/lab has real ones."""

import pytest

from cloudpulse.endings.live_loss import LiveLoss
from cloudpulse.endings.memory import MemoryUse
from cloudpulse.endings.remains import Exit, Remains, Role
from cloudpulse.endings.watched import ending_in_slurm, ending_of
from cloudpulse.host.slurm import state_of
from cloudpulse.model.records import GpuError, Notice, Records

END = 1000.0
ERROR = (
    b'Traceback (most recent call last):\n  File "train.py", line 9, in step\n    f()\nValueError: no shard\n'
)
ECHO = ERROR.replace(b"ValueError: no shard", b"RuntimeError: Connection closed by peer")
SPOT = Records([Notice(END - 110, "ec2 spot", "AWS will terminate this spot instance")])


def own(status, **kills):
    return Exit(END, status, Role.OTHER, **kills)


def rank(number, status, before=1.0, **kills):
    return Exit(END - before, status, Role.MAIN, number, **kills)


def worker(status, before=1.0, **kills):
    return Exit(END - before, status, Role.WORKER, **kills)


def memory(used, main, workers=0, is_limit=True, foreseen_at=None):
    return [MemoryUse(END - 2, used, 1000, is_limit, 8000, main, workers, 4, (END - 602, 200), foreseen_at)]


@pytest.mark.parametrize(
    ("remains", "expected"),
    [
        (Remains(own(None)), ("unknown", None)),
        (Remains(own(None), outputs=[ERROR]), ("exception", None)),
        (Remains(own(0), outputs=[ERROR]), ("completed", None)),
        (Remains(own(0), told_to_stop=("SIGTERM", END - 20), stepped_at=END - 19), ("interrupted", None)),
        (Remains(own(0), told_to_stop=("SIGTERM", END - 20), stepped_at=END - 1), ("completed", None)),
        (Remains(own(0), [rank(1, -9, before=60)]), ("completed", None)),
        (Remains(own(3)), ("exception", None)),
        (Remains(own(137)), ("killed", None)),
        (Remains(own(139)), ("crashed", None)),
        (Remains(own(-9), outputs=[ERROR]), ("killed", None)),
        (Remains(own(-9, own_oom_kills=1)), ("out_of_memory", None)),
        (Remains(own(-15, own_oom_kills=1)), ("interrupted", None)),
        (Remains(own(-9, own_oom_kills=0, wider_oom_kills=1), memory=memory(990, 900)), ("killed", None)),
        (Remains(own(-9, wider_oom_kills=1), memory=memory(300, 200)), ("killed", None)),
        (Remains(own(-9, wider_oom_kills=1), memory=memory(990, 900)), ("out_of_memory", None)),
        (Remains(own(1), [rank(1, -9), rank(0, 1, 0.5)], [ECHO]), ("killed", 1)),
        (Remains(own(1), [rank(1, -9, own_oom_kills=1), rank(0, -15, 0.5)]), ("out_of_memory", 1)),
        (Remains(own(1), [rank(1, 1), rank(0, 1, 0.5)], [ECHO, ERROR]), ("exception", 1)),
        (Remains(own(1), [rank(0, -15), rank(1, -15)]), ("interrupted", None)),
        (Remains(own(-9), [rank(1, -9, 0.01), worker(-9, 0.02)]), ("killed", None)),
        (Remains(own(1), [worker(-11)]), ("worker_died", None)),
        (Remains(own(1), [worker(-9, own_oom_kills=1)]), ("out_of_memory", None)),
        (Remains(own(1), [worker(-15)], [ERROR]), ("exception", None)),
        (Remains(own(1), [worker(-9, before=60)], [ERROR], stepped_at=END - 1), ("exception", None)),
        (Remains(own(-15), records=SPOT), ("preempted", None)),
        (Remains(own(1), outputs=[ERROR], records=SPOT), ("exception", None)),
        (Remains(own(-15), time_limit_at=END - 10), ("time_limit", None)),
        (Remains(own(-15), time_limit_at=END + 3600), ("interrupted", None)),
    ],
)
def test_the_first_cause_wins(remains, expected):
    found = ending_of(remains)
    assert (found.id, found.rank) == expected


def test_a_gpus_own_fault_is_told_and_one_that_the_job_caused_is_not():
    def summary(xid):
        return ending_of(
            Remains(own(1), outputs=[ERROR], records=Records([GpuError(END - 3, 2, xid)]))
        ).summary

    assert "GPU 2 had reported Xid 79" in summary(79)
    assert "Xid" not in summary(31)


def test_memory_has_its_growth_its_holder_and_its_forecast():
    killed = own(-9, own_oom_kills=1)
    found = ending_of(Remains(killed, memory=memory(990, 200, 2000, foreseen_at=END - 302)))
    assert (
        "from 200 to 990 MB in 10 min, of a limit of 1,000 MB: 790 MB by its 4 workers, 200" in found.summary
    )
    assert "first saw it coming 5 min before" in found.summary
    assert "fewer workers" in found.fix.text

    found = ending_of(Remains(killed, memory=memory(990, 200), neighbour=("index.py, pid 7", 780)))
    assert "790 MB by others (most of it index.py, pid 7)" in found.summary
    assert "smaller part" in found.fix.text


@pytest.mark.parametrize(
    ("status", "output", "held", "expected"),
    [
        (0, b"", memory(990, 900), "The job finished."),
        (1, ERROR, memory(990, 900), "The job raised ValueError"),
        (None, b"Training complete\n", memory(990, 900), "The job finished."),
        (None, b"", memory(990, 900), "The job ran out of memory, and the kernel killed it."),
        (None, b"", memory(990, 200), "The job is gone. The kernel killed a process"),
        (None, b"", memory(250, 200), "The job probably ran out of memory"),
        (-9, b"", memory(990, 200), "The job probably ran out of memory"),
        (-9, b"", [], "The job probably ran out of memory"),
    ],
)
def test_a_kill_in_its_cgroup_is_the_jobs_only_as_far_as_its_end_and_its_memory_agree(
    status, output, held, expected
):
    found = ending_of(Remains(own(status, own_oom_kills=1), outputs=[output], memory=held))
    assert found.summary.startswith(expected)


def test_a_sample_taken_as_the_job_died_does_not_blame_others():
    readings = [*memory(900, 890), *memory(999, 0)]
    summary = ending_of(Remains(own(-9, own_oom_kills=1), memory=readings)).summary
    assert summary.endswith("890 MB by the training process.")


def test_a_loss_is_read_across_pieces_and_may_recover():
    loss = LiveLoss(None)
    text = b"".join(b"step %d loss %s\n" % (n, b"nan" if n >= 7 else b"0.5") for n in range(12))
    for start in range(0, len(text), 5):
        loss.absorb(text[start : start + 5], None)
    assert "at step 7 " in loss.watch.note
    loss.absorb(b"step 12 loss 0.4\n", None)
    assert loss.watch.note is None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("JobState=COMPLETING Reason=TimeLimit Restarts=1", "time_limit"),
        ("JobState=RUNNING Restarts=1 PreemptTime=2026-01-05T14:00:00", "preempted"),
        ("JobState=COMPLETING Restarts=2 PreemptTime=None", "preempted"),
        ("JobState=COMPLETING Reason=None Restarts=1 Comment=x Reason=TimeLimit", "interrupted"),
        ("JobState=RUNNING Reason=None Restarts=1", None),
        ("", None),
    ],
)
def test_slurm_says_why_it_ends_the_second_attempt_of_an_arrays_last_task(
    fields, expected, tmp_path, monkeypatch
):
    script = tmp_path / "scontrol"
    script.write_text(f"#!/bin/sh\necho JobId=81 Reason=TimeLimit\necho JobId=8 {fields}\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = ending_in_slurm(state_of("8"), restarts=1)
    assert (found and found.id) == expected
    # It outranks what the signal led to.
    assert ending_of(Remains(own(1), outputs=[ERROR], scheduled=found)).id == (expected or "exception")
