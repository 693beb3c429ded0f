"""How many loader workers, beside how many threads, make the shortest step. Times are shares of the step now."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.cpu.demand import POOL_CORES, usable_cores
from cloudpulse.diagnose.gain import NewStep, gpu_work
from cloudpulse.diagnose.workers import workers_a_rank
from cloudpulse.model import signals

# Workers cost some time to feed, so a smaller speed-up on paper is often none in practice.
WORTH_A_RESTART = 1.15
# Each holds batches in memory, so advice goes up to this many, or to twice as many as there are.
MOST_WORKERS = 8
# Plans within this factor of the best are as good, and the one that changes least is taken.
AS_GOOD = 1.05
# What it costs the training process to take a batch from a worker, and the worker to hand it over.
HAND_OVER_SECONDS = 0.001
# What a worker takes from a model that computes at the same time, through shared caches and hyperthreads.
CROWDING = 0.1
# A pool waits for its slowest thread, so workers may take no more of its cores than this.
SPARE_CORES = 0.35
# With n times fewer threads, a model takes n to these powers as long: usually, and at worst.
USUAL_SCALING, BEST_SCALING = 0.55, 0.9
# Below this, other threads only feed queues and draw bars.
HOUSEKEEPING_CORES = 0.1


class LoaderPlan(NamedTuple):
    workers: int
    # None where the model keeps those that it has.
    threads: int | None
    step: float


def best_plan(change: Change, waiting: float) -> LoaderPlan | None:
    """For a job that spends `waiting` of its time on data. None if no number of workers is sure to help."""
    cores = cores_a_rank(change)
    if cores is None or change.has_no_steps:
        return None
    plans = list(_plans(change, waiting, cores))
    least = min((plan.step for plan in plans), default=1.0)
    if least * WORTH_A_RESTART > 1:
        return None
    return next(plan for plan in plans if plan.step <= min(AS_GOOD * least, 1 / WORTH_A_RESTART))


def cores_a_rank(change: Change) -> float | None:
    cores, peers = usable_cores(change), change.peers
    return cores and cores / (peers.local_size or len(peers.gpus) or peers.count)


def _plans(change: Change, waiting: float, cores: float) -> Iterator[LoaderPlan]:
    """Those that keep the most threads first, and of those the one with the fewest workers."""
    has, rest = workers_a_rank(change), max(1 - waiting, 0.01)
    main, siblings = change.level(signals.MAIN_CPU, rest), change.level(signals.SIBLING_CPU)
    pool = _pool_size(change, rest, cores)
    if has:
        # Workers that the job waits for are never idle, so each takes as many steps over a batch as there are.
        batch, hand_over = float(has), 0.0
        loading = min(change.level(signals.WORKER_CPU) / _ranks_measured(change), batch)
    else:
        batch, hand_over = waiting, HAND_OVER_SECONDS * (change.rate_during or 0.0)
        loading = min(max(main - rest, 0.0), waiting)
    computing = main if has else main - loading
    for threads in range(pool, 0, -1):
        model = (
            rest * (pool / threads) ** USUAL_SCALING
            + hand_over
            + (0.0 if has else CROWDING * min(loading, rest))
        )
        if rest * (pool / threads) ** BEST_SCALING + hand_over > 1:
            return
        cpu = loading + 2 * hand_over + (threads * model if pool > 1 else computing + siblings)
        for workers in range(has + (threads == pool), max(MOST_WORKERS, 2 * has) + 1):
            if threads > 1 and threads + workers * loading / batch > cores + SPARE_CORES:
                break
            if workers:
                step = NewStep(model, batch / workers + hand_over, cpu / cores, gpu_work(change))
                yield LoaderPlan(workers, threads if threads < pool else None, step.share)


def _ranks_measured(change: Change) -> float:
    """How many ranks' workers the signals cover."""
    return max(change.during.signals[signals.WORKERS].high // workers_a_rank(change), 1)


def _pool_size(change: Change, rest: float, cores: float) -> int:
    """The threads that share the model's work, and spin between its parts."""
    siblings = change.get(signals.SIBLING_CPU)
    if siblings is None or gpu_work(change) > 0:
        return 1
    beside_main = max(siblings.during / rest, siblings.before or 0.0)
    if max(siblings.during, siblings.before or 0.0) < HOUSEKEEPING_CORES or beside_main < POOL_CORES:
        return 1
    # A pool has a thread for each core unless it is told otherwise, but seldom keeps all of them at work.
    most = max(change.job.count("OMP_NUM_THREADS") or math.ceil(cores), 2)
    return min(most, 1 + math.ceil(2 * beside_main))
