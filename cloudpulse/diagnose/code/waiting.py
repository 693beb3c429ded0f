"""The main thread sleeps: until its loader has a batch, or until another thread lets go."""

from __future__ import annotations

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import SLEEP, Change, NotMeasured
from cloudpulse.diagnose.gpu.device import BUSY_PCT, SPINNING_POWER, Gpu, working_gpus
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.stacks import lost_without_stacks
from cloudpulse.diagnose.suspect import MEDIUM_SHARE, Suspect
from cloudpulse.model import frames, signals
from cloudpulse.model.cause import CauseId, Fix, Part
from cloudpulse.model.records import JobFacts, Notice

WATCH_EACH_RANK = Fix(
    "Watch the launcher, which records each of its ranks. With several hosts, analyze their recordings together:",
    "cloudpulse watch --pid LAUNCHER",
)
# With a thread that wants the GIL, CPython hands it over every 5 ms. An ordinary wait wakes once a step.
GIL_WAKEUPS_PER_S = 25.0
GIL_WAKEUPS_A_STEP = 3.0
# Steps shorter than that cannot each hold several hand-overs, so this many are enough for a new busy thread.
ALL_GIL_WAKEUPS_PER_S = 120.0
GIL_HOLDER_CORES = 0.3
# Below this share of the lost time, sleep is not what the job suffers from.
SLEEP_SHARE = 0.2


def lost_asleep(change: Change) -> float:
    if not change.shares_during:
        raise NotMeasured
    return change.lost_to(*SLEEP)


def asleep_on(change: Change, signal: str) -> float | None:
    """Of the main thread's sleep, the share of this kind."""
    seen, looks = change.during.signals.get(signal), change.during.signals.get(signals.MAIN_IN_IO)
    asleep = max(change.shares_during.get(Part.ASLEEP, 0.0), 0.1)
    # Another user's job shows only the zeros of when it is awake.
    if seen is None or (looks and 1 - seen.count / looks.count > asleep / 2):
        return None
    return min(seen.mean / 100 / asleep, 1.0)


def sleeps_in_poll(change: Change) -> bool:
    """For most of its sleep, as on a pipe or a socket."""
    return (asleep_on(change, signals.MAIN_IN_POLL) or 0.0) >= 0.5


def lost_to_unseen_sleep(change: Change) -> float:
    """The share of the lost time in which the kernel did not show what the main thread slept on."""
    is_seen = asleep_on(change, signals.MAIN_IN_POLL) is not None
    return 0.0 if is_seen else change.lost_to(*SLEEP)


def _maybe_for_a_rank(change: Change) -> float:
    """Ranks may spin or poll while they wait. Another user's job does not even show whether it has any."""
    is_foreign = any(notice.source == "permissions" for notice in change.records.all(Notice))
    return lost_without_stacks(change, Part.RUNNING, *SLEEP) if change.peers or is_foreign else 0.0


@rule(CauseId.STRAGGLER, unseen=_maybe_for_a_rank, often_effect=True)
def straggler(change: Change) -> Suspect | None:
    """One rank of several waits in a collective, which ends only when the slowest has joined it."""
    in_collective = stacks.lost_in(change, frames.in_a_collective) or 0.0
    if change.record(JobFacts) is None and in_collective < SLEEP_SHARE and not change.peers:
        raise NotMeasured
    if change.kind is None:
        return None
    if change.lost_to_peers >= SLEEP_SHARE and (found := _waits_on_its_gpu(change, in_collective)):
        return found
    if in_collective < SLEEP_SHARE and change.peers.world_size <= 1:
        return None
    # A rank that sleeps anywhere else is the one that keeps the others waiting.
    meeting = stacks.lost_in(change, _may_wait_for_a_rank)
    asleep = min(lost_asleep(change), 1.0 if meeting is None or meeting >= MEDIUM_SHARE else meeting)
    if asleep < SLEEP_SHARE or waits_for_the_gil(change) or asleep_on(change, signals.MAIN_IN_LOCK) == 0:
        return None
    return Suspect(
        asleep,
        f"It waits for another rank{stacks.place(change, before=', in ')}",
        WATCH_EACH_RANK,
        change.evidence(signals.MAIN_IN_LOCK, signals.MAIN_CPU, signals.JOB_CPU),
        indirect=in_collective < SLEEP_SHARE,
        function=stacks.hot_function(change),
    )


def _may_wait_for_a_rank(calls: frames.Calls) -> bool:
    """JAX and TensorFlow hide their collectives in the step."""
    in_a_framework = bool(calls) and calls[-1].package in frames.FRAMEWORKS and not frames.in_a_loader(calls)
    return in_a_framework or frames.in_a_collective(calls) or frames.waits_for_the_device(calls)


def _waits_on_its_gpu(change: Change, in_collective: float) -> Suspect | None:
    """More work looks the same, unless another GPU idles, the power fell, or the stacks show a collective."""
    function = None
    lagging = Gpu(change, change.lagging_gpu) if change.lagging_gpu else None
    # Without either, the other GPUs in use may be other jobs'.
    if lagging and (change.peers.world_size > 1 or lagging.get(signals.GPU_HAS_JOB)):
        if lagging.index == change.peers.own_gpu:
            return None
        use = lagging.level(signals.GPU_UTIL)
        summary = f"The ranks wait for the one on GPU {lagging.index}, which is only {use:.0f}% busy"
        evidence = lagging.evidence(signals.GPU_UTIL)
    elif gpu := spinning_gpu(change):
        summary = (
            f"It waits for another rank or the link to it: GPU {gpu.index} reads busy, but its power fell"
        )
        evidence = gpu.evidence(signals.GPU_POWER, signals.GPU_UTIL)
    elif in_collective >= SLEEP_SHARE:
        summary = f"It waits for another rank{stacks.place(change, before=', in ')}"
        evidence, function = change.evidence(signals.MAIN_CPU), stacks.hot_function(change)
    else:
        return None
    return Suspect(change.lost_to_peers, summary, WATCH_EACH_RANK, evidence, indirect=True, function=function)


def spinning_gpu(change: Change) -> Gpu | None:
    """One that stays busy at the same clock on far less power, as in a collective that waits."""
    for gpu in working_gpus(change):
        is_unchanged = not gpu.fell(signals.GPU_UTIL, to=0.9) and not gpu.fell(signals.GPU_CLOCK, to=0.85)
        if (
            is_unchanged
            and gpu.level(signals.GPU_UTIL) >= BUSY_PCT
            and gpu.fell(signals.GPU_POWER, SPINNING_POWER)
        ):
            return gpu
    return None


@rule(CauseId.LOCK_CONTENTION, signals.MAIN_CPU, signals.JOB_CPU, often_effect=True)
def lock_contention(change: Change) -> Suspect | None:
    """The main thread waits for the GIL, a lock, or room in a pipe."""
    asleep = lost_asleep(change)
    if asleep < SLEEP_SHARE:
        return None
    if waits_for_the_gil(change):
        # Taking a ready batch from the workers gives up the GIL often, so much of the wait for it falls there.
        polling = asleep_on(change, signals.MAIN_IN_POLL)
        are_ready = change.has_workers and polling is not None and polling < SLEEP_SHARE
        return Suspect(
            asleep,
            f"Another thread of the job holds the GIL{stacks.place(change, stacks.other_threads, ': ')}",
            Fix("Move that thread's work to a process of its own (multiprocessing), or do it less often."),
            change.evidence(
                signals.SIBLING_CPU, signals.MAIN_WAKEUPS, signals.MAIN_CPU, signals.MAIN_IN_LOCK
            ),
            passes_for=CauseId.INPUT_STARVATION if are_ready else None,
            where=stacks.where(change.during, threads=stacks.other_threads),
        )
    on_lock, on_pipe = asleep_on(change, signals.MAIN_IN_LOCK), asleep_on(change, signals.MAIN_IN_WRITE)
    if on_lock is None or on_pipe is None:
        raise NotMeasured
    if on_pipe >= 0.5:
        return Suspect(
            asleep,
            f"The job is blocked writing to a pipe or terminal that nobody reads{stacks.place(change, before=', in ')}",
            Fix(
                "Get its reader going again (Ctrl-Q in a paused terminal). Next time, send the output to a file."
            ),
            change.evidence(signals.MAIN_IN_WRITE, signals.MAIN_CPU),
            function=stacks.hot_function(change),
        )
    # Many healthy jobs sleep on a lock while their own threads compute.
    if on_lock < 0.5 or change.kind is None or pool_does_the_work(change):
        return None
    text, pid = "See which thread it waits for, and hold the lock for less time.", change.stepper_pid
    has_stacks = bool(change.samples)
    return Suspect(
        asleep if has_stacks or not change.has_workers else min(asleep, MEDIUM_SHARE),
        f"The main thread waits for a lock or another thread{stacks.place(change, before=', in ')}",
        Fix(f"{text} With py-spy installed:", f"py-spy dump --nonblocking --pid {pid}") if pid else Fix(text),
        change.evidence(signals.MAIN_IN_LOCK, signals.MAIN_CPU, signals.SIBLING_CPU),
        indirect=not has_stacks,
        where=stacks.where(change.during),
        function=stacks.hot_function(change),
    )


def waits_for_the_gil(change: Change) -> bool:
    siblings, wakeups = change.get(signals.SIBLING_CPU), change.get(signals.MAIN_WAKEUPS)
    if not siblings or not wakeups or not siblings.rose(GIL_HOLDER_CORES):
        return False
    enough = max(GIL_WAKEUPS_PER_S, GIL_WAKEUPS_A_STEP * (change.rate_during or 0.0))
    if wakeups.during < enough and (wakeups.before is None or not wakeups.rose(ALL_GIL_WAKEUPS_PER_S)):
        return False
    # Only one thread at a time runs Python. A pool of native threads takes more, or queues.
    demand = siblings.during + change.own_queueing
    return demand < 1.6 and asleep_on(change, signals.MAIN_IN_LOCK) != 0


def pool_does_the_work(change: Change) -> bool:
    """As in TensorFlow and JAX, whose main thread sleeps while native threads compute."""
    siblings = change.get(signals.SIBLING_CPU)
    if not siblings or waits_for_the_gil(change):
        return False
    return min(siblings.during, siblings.during if siblings.before is None else siblings.before) >= 0.5
