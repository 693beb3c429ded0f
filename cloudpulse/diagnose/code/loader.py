"""The main thread waits for its next batch, or spends the time making it."""

from __future__ import annotations

import math
from functools import partial

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.budget import PhaseOf, phases_in, wait_for_pinned_batches
from cloudpulse.diagnose.change import SLEEP, Change, NotMeasured
from cloudpulse.diagnose.code.loader_advice import advise
from cloudpulse.diagnose.code.waiting import (
    SLEEP_SHARE,
    asleep_on,
    lost_asleep,
    pool_does_the_work,
    sleeps_in_poll,
    waits_for_the_gil,
)
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.stacks import lost_without_stacks
from cloudpulse.diagnose.suspect import LEAST_SHARE, Suspect
from cloudpulse.diagnose.workers import workers_a_rank, workers_are_idle
from cloudpulse.model import frames, signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import CauseId, Fix, Part
from cloudpulse.model.text import duration

SHOWN = (signals.DATA_WAIT, signals.MAIN_CPU, signals.WORKER_CPU, signals.MAIN_IN_POLL, signals.JOB_CPU)
# Of the time in a wait for a batch, the GPU is idle for at least this. It first finishes what was queued.
IDLE_IN_A_WAIT = 0.7


def _maybe_loading(change: Change) -> float:
    """A job with no workers loads its data itself, and only stacks tell that from its other work."""
    if change.has_workers:
        return lost_without_stacks(change, *SLEEP)
    return lost_without_stacks(change, Part.RUNNING, Part.IO_WAIT, *SLEEP)


@rule(CauseId.INPUT_STARVATION, signals.MAIN_CPU, signals.JOB_CPU, unseen=_maybe_loading, often_effect=True)
def input_starvation(change: Change) -> Suspect | None:
    """Stacks say it best, then the job's own log, then what its main thread sleeps on, or the steps' rhythm."""
    loading = _is_loading if change.kind else partial(_loads_for_a_step, phases_in(change.during))
    in_loader, printed = stacks.lost_in(change, loading), change.get(signals.DATA_WAIT)
    samples, indirect = 0, False
    if change.kind is None and (stacks.lost_in(change, frames.in_a_pool_map) or 0.0) >= SLEEP_SHARE:
        # A pool that takes each step's work is how the job computes.
        return None
    is_unseen = in_loader is None and not printed and change.level(signals.MAIN_IN_POLL) < 100 * LEAST_SHARE
    if is_unseen and (by_rhythm := _in_the_workers_rhythm(change)):
        return by_rhythm
    if in_loader and _with_other_ranks(change, in_loader) >= (SLEEP_SHARE if change.kind else LEAST_SHARE):
        share, samples = _with_other_ranks(change, in_loader), change.samples.total
    elif printed and printed.rose(100 * LEAST_SHARE) and (change.kind or _has_data_phase(change)):
        # The budget also counts the time between steps, of which the log's figure says nothing.
        during = (
            change.budget.share(Phase.DATA) if change.budget and not change.kind else printed.during / 100
        )
        share = change.share_of_loss(printed.before and printed.before / 100, during)
    elif (share := _with_other_ranks(change, lost_asleep(change))) < SLEEP_SHARE:
        return None
    elif (stacks.lost_in(change, frames.in_an_event_loop) or 0.0) >= SLEEP_SHARE and not change.has_workers:
        return _awaited_input(change, share)
    elif not _sleeps_for_its_workers(change, in_loader):
        return None
    else:
        indirect = not sleeps_in_poll(change)
    advice = advise(change, share * (1 - (change.speed_left or 0.0)), loading)
    return Suspect(
        share,
        advice.summary,
        advice.fix,
        change.evidence(*SHOWN),
        indirect,
        function=None if workers_a_rank(change) else stacks.hot_function(change, loading),
        where=advice.where,
        removable=advice.removable,
        samples=samples,
    )


def _sleeps_for_its_workers(change: Change, in_loader: float | None) -> bool:
    """Of a job that sleeps, where neither stacks nor its log show a loader."""
    if not change.get(signals.WORKERS) and in_loader is None:
        raise NotMeasured
    if not change.has_workers or (in_loader is not None and not _reads_from_workers(change)):
        return False
    if sleeps_in_poll(change):
        return True
    # With pinned memory a thread of the job reads the workers' pipes, and the main thread waits on a lock.
    if waits_for_the_gil(change) or asleep_on(change, signals.MAIN_IN_LOCK) == 0:
        return False
    return bool(change.kind) or (
        not workers_are_idle(change) and wait_for_pinned_batches(change.during) >= SLEEP_SHARE
    )


def _in_the_workers_rhythm(change: Change) -> Suspect | None:
    """A long step in which the GPU works is no wait."""
    stepping = change.stepping
    if not stepping or not (rhythm := stepping.rhythm):
        return None
    if rhythm.is_scheduled and (rhythm.is_on_the_count or rhythm.period != _workers_told(change)):
        return None
    idle = 1 - max(use.mean for use in stepping.gpu_use.values()) / 100
    if idle < IDLE_IN_A_WAIT * rhythm.share or (
        change.get(signals.WORKERS) and workers_a_rank(change) != rhythm.period
    ):
        return None
    return Suspect(
        min(rhythm.share, idle) * stepping.share,
        f"The job waits about {duration(rhythm.seconds)} once in {rhythm.period} steps, with its GPU idle: "
        f"the rhythm of a loader whose {rhythm.period} workers cannot keep up",
        Fix(
            f"Raise num_workers from {rhythm.period} to {math.ceil(rhythm.period / (1 - rhythm.share))} if there are "
            "cores for them. Or make each sample cheaper: preprocess once, and keep the data on a local disk."
        ),
        change.evidence(*(signals.for_device(signals.GPU_UTIL, gpu) for gpu in stepping.gpu_use)),
        indirect=True,
    )


def _workers_told(change: Change) -> int:
    """As measured, or else by an option such as --num_workers or --dataloader-num-workers."""
    given = (value for name, value in (change.job.options or {}).items() if name.endswith("workers"))
    return workers_a_rank(change) or next((int(each) for each in given if each and each.isdecimal()), 0)


def _has_data_phase(change: Change) -> bool:
    """A timer around the loader may also hold a wait for the GPU, which stacks give to the model."""
    return change.budget is not None and change.budget.share(Phase.DATA) >= LEAST_SHARE


def _with_other_ranks(change: Change, share: float) -> float:
    """Where no rank stands out they starve in turn, and each also waits through the others' turns."""
    others = 0 if change.lagging_gpu else change.peers.count - 1
    return min(share + min(share * others, change.lost_to_peers), 1.0)


def _awaited_input(change: Change, asleep: float) -> Suspect | None:
    """A suspended coroutine is on no stack, so what it awaits is inferred."""
    if change.kind is None or change.has_no_steps or pool_does_the_work(change):
        return None
    return Suspect(
        asleep,
        "The job's event loop is idle for longer each step, most likely while it awaits its data",
        Fix("Time what the step awaits. If that is its input, fetch more of it at once, or further ahead."),
        change.evidence(signals.MAIN_WAKEUPS, signals.JOB_CPU),
        indirect=True,
    )


def _is_loading(calls: frames.Calls) -> bool:
    return frames.in_a_loader(calls) or frames.on_a_queue(calls)


def _loads_for_a_step(phase_of: PhaseOf, calls: frames.Calls) -> bool:
    """An evaluation loads batches too, and a logger has queues."""
    phase = phase_of(calls)
    return phase is Phase.DATA or (phase is Phase.OTHER and frames.on_a_queue(calls))


def _reads_from_workers(change: Change) -> bool:
    """A home-made loader on a bare pipe: stacks show only the job's own function."""
    elsewhere = stacks.lost_in(change, frames.talks_to_other_programs)
    if change.kind is None and (stacks.lost_in(change, _is_loading) or 0.0) >= LEAST_SHARE:
        # The loader that it waits for is its evaluation's.
        return False
    return sleeps_in_poll(change) and (elsewhere or 0.0) < SLEEP_SHARE
