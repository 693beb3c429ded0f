"""How a watched job ended: its processes' exits, its last output and its host's history, weighed together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cloudpulse.diagnose.gpu.fault import APPLICATION_XIDS, REPORT_THE_GPU
from cloudpulse.diagnose.remedies import IN_SLURM, placed, remedy
from cloudpulse.endings.first_cause import SENDERS, first_cause
from cloudpulse.endings.memory import out_of_memory, peak_before
from cloudpulse.endings.output import ending_in
from cloudpulse.endings.remains import Exit, Remains, Role
from cloudpulse.endings.table import BY_SIGNAL, MORE_SHARED_MEMORY, by_signal, ending
from cloudpulse.model.cause import Fix, Need
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.records import GpuError, Limits, Notice

Id = EndingId
STOPS = (Id.INTERRUPTED, Id.TIME_LIMIT, Id.PREEMPTED)
# Steps go on for a moment after a worker's death, on batches that were ready.
STEPS_GO_ON_S = 5.0
# Processes that end this close together, in the same way, were ended together.
TOGETHER_S = 2.0
# A job that is told to stop may save first. Slurm's warning comes up to two minutes before the limit.
WINDING_DOWN_S = 120.0
# A job may be gone before the signal that it got with us is noted.
JUST_AFTER_S = 0.1
SPOT_NOTICE_S = 300.0
ANOTHERS_KILL = ". The kernel killed a process for memory just then, but others held most of it"


def ending_of(remains: Remains) -> Ending:
    first = _first_to_fail(remains)
    has_failed = bool(first.status)
    said = remains.scheduled or first_cause(ending_in(output, has_failed) for output in remains.outputs)
    found = _by_status(first, said, remains)
    found = _out_of_memory(found, first, remains) or _by_the_host(found, first.time, remains)
    # A worker's status is not the job's, and a launcher's is not that of the rank that died.
    status = remains.own.status if first.role is Role.WORKER else first.status
    code = found.exit_code if status is None else status if status >= 0 else None
    fix = placed(found.fix, remains.records.site())
    return replace(found, fix=fix, time=first.time, step=remains.step, exit_code=code, is_echo=False)


def ending_in_slurm(state: Mapping[str, str], restarts: int) -> Ending | None:
    """By the controller's fields, for an attempt that got a signal. None if Slurm is not ending it."""
    if state.get("Reason") == "TimeLimit":
        return _out_of_time("SIGTERM")
    if state.get("PreemptTime", "None") != "None":
        return ending(Id.PREEMPTED, signal="SIGTERM")
    if (count := state.get("Restarts", "")).isdecimal() and int(count) > restarts:
        return ending(Id.PREEMPTED, "was requeued in Slurm", signal="SIGTERM")
    return by_signal("SIGTERM") if state.get("JobState") in ("COMPLETING", "CANCELLED") else None


def _first_to_fail(remains: Remains) -> Exit:
    own = remains.own
    since = max((remains.stepped_at or 0.0) - STEPS_GO_ON_S, 0.0)
    failed = [each for each in remains.failed if each.time >= since]
    mains = (
        each
        for each in failed
        if each.role is Role.MAIN
        and not (own.signal and own.signal == each.signal and own.time - each.time < TOGETHER_S)
        # A script's status is its last command's, as of `tee`. A launcher's speaks for its ranks.
        and (own.status != 0 or (each.rank is None and own.time - each.time < WINDING_DOWN_S))
    )
    first = next(mains, own)
    # Workers are ended with SIGTERM in the usual course, and a signal to the whole job ends them too.
    before = first.time - (TOGETHER_S if first.signal or first.status is None else 0.0)
    workers = (
        each
        for each in failed
        if each.role is Role.WORKER and each.signal in BY_SIGNAL and each.time <= before
    )
    return first if first.status == 0 else next(workers, first)


def _by_status(first: Exit, said: Ending | None, remains: Remains) -> Ending:
    signal, rank = first.signal, first.rank
    if first.status is None:
        return said or ending(Id.UNKNOWN)
    if first.status == 0:
        return said if said and said.id in STOPS else _as_told(first, remains) or ending(Id.COMPLETED)
    # A scheduler says why it sent the signal. A MemoryError that the job caught does not.
    if signal and said and said.id in SENDERS and (said.id in STOPS or said.signal):
        return said
    if first.role is Role.WORKER:
        fix = MORE_SHARED_MEMORY if signal == "SIGBUS" else None
        return ending(Id.WORKER_DIED, f"lost a loader worker to {signal}", fix, signal=signal, rank=rank)
    if signal:
        # A launcher passes a signal to stop on to all its ranks.
        found = by_signal(signal, rank=rank if signal in BY_SIGNAL else None)
        if said is None or not said.is_death or said.is_echo:
            return found
        # An uncaught error in native code ends in an abort, and a launcher stops the rest after any error.
        if signal == "SIGABRT" or (signal == "SIGTERM" and first is not remains.own):
            return said
        is_same = said.id is found.id and found.rank in (None, said.rank) and said.signal in (None, signal)
        return replace(said, signal=signal) if is_same else found
    if said and said.is_death and not said.is_echo:
        return _of_rank(said, rank)
    if told := _as_told(first, remains):
        return told
    if said and said.is_death and rank in (None, said.rank):
        return said
    unread = "its output shows no error" if any(remains.outputs) else "none of its output was seen"
    fix = Fix("Read its last lines. `cloudpulse run` sees all that a job prints, and so does a log file.")
    return ending(Id.EXCEPTION, f"exited with status {first.status}", fix, f", and {unread}", rank=rank)


def _as_told(first: Exit, remains: Remains) -> Ending | None:
    """A job that stepped on for long after the signal did not heed it."""
    if remains.told_to_stop is None:
        return None
    signal, time = remains.told_to_stop
    went_on = (remains.stepped_at or time) - time > STEPS_GO_ON_S
    return by_signal(signal) if -JUST_AFTER_S < first.time - time < WINDING_DOWN_S and not went_on else None


def _out_of_time(signal: str | None) -> Ending:
    return ending(
        Id.TIME_LIMIT, "reached its time limit in Slurm", remedy(Need.TIME, IN_SLURM), signal=signal
    )


def _of_rank(said: Ending, rank: int | None) -> Ending:
    """A rank's traceback need not say whose it is."""
    if rank is None or said.rank is not None or said.id in (*STOPS, Id.COLLECTIVE_TIMEOUT):
        return said
    return replace(said, rank=rank).worded()


def _out_of_memory(found: Ending, first: Exit, remains: Remains) -> Ending | None:
    memory = peak_before(remains.memory, first.time)
    # In v1 a process seems to be in the root cgroup as it dies, with no limit.
    limits = next((each for each in reversed(remains.records.all(Limits)) if each.memory_file), None)
    # Outside its own cgroup, a kill may be anybody's.
    kills = first.own_oom_kills
    if kills is None:
        kills = first.wider_oom_kills if memory and memory.is_nearly_full else 0
    was_killed = found.signal == "SIGKILL" or (found.id in (Id.UNKNOWN, Id.WORKER_DIED) and not found.signal)
    if kills and was_killed:
        # The count does not say whom the kernel killed. It picks the largest process.
        if found.id is Id.UNKNOWN and memory and memory.is_mostly_others:
            return ending(Id.UNKNOWN, "is gone", details=ANOTHERS_KILL)
        what = None if memory and memory.is_mostly_the_jobs else "probably ran out of memory"
        details = f", and the kernel killed {'a loader worker' if found.id is Id.WORKER_DIED else 'it'}"
        found = ending(Id.OUT_OF_MEMORY, what, details=details, signal="SIGKILL", rank=found.rank)
    if found.id is not Id.OUT_OF_MEMORY:
        return None
    return out_of_memory(found, memory, remains.neighbour, limits, remains.records.site())


def _by_the_host(found: Ending, time: float, remains: Remains) -> Ending:
    records, limit = remains.records, remains.time_limit_at
    if found.id in (Id.INTERRUPTED, Id.KILLED, Id.UNKNOWN) and found.signal != "SIGINT":
        notices = (each for each in records.all(Notice) if each.source == "ec2 spot")
        if any(time - each.time < SPOT_NOTICE_S for each in notices):
            return ending(Id.PREEMPTED, "was ended by a spot interruption", signal=found.signal)
        if limit is not None and abs(time - limit) < WINDING_DOWN_S:
            return _out_of_time(found.signal)
    if found.id in (Id.EXCEPTION, Id.CRASHED, Id.COLLECTIVE_TIMEOUT):
        for error in records.all(GpuError):
            is_since_work = error.time > min(remains.stepped_at or time, time) - WINDING_DOWN_S
            if is_since_work and error.xid not in APPLICATION_XIDS:
                summary = f"{found.summary} GPU {error.gpu} had reported Xid {error.xid}, a fault of its own."
                return replace(found, summary=summary, fix=REPORT_THE_GPU)
    return found
