"""How many loader workers a rank has, and how busy they are."""

from __future__ import annotations

import math

from cloudpulse.diagnose.change import Change
from cloudpulse.model import frames, signals

# A worker that is runnable this much of the time computes; it does not wait.
BUSY_WORKER = 0.6


def workers_a_rank(change: Change) -> int:
    """At their most, since they are gone for a moment between epochs. Other ranks are not workers."""
    seen = change.during.signals.get(signals.WORKERS)
    if seen is None or seen.mean < 0.5:
        return 0
    peers, is_one_rank = change.peers, change.job.pid == change.stepper_pid
    ranks = max(len(peers.gpus), 1 if is_one_rank else peers.local_size, 1)
    # A second set that is there at times is another loader's, or not yet known to be spare.
    most = seen.median if seen.high == 2 * seen.median and seen.mean >= seen.median else seen.high
    # One process may also drive several GPUs.
    ranks = ranks if most >= ranks - 1 else 1
    return (math.ceil(most) - (ranks - 1)) // ranks


def workers_are_idle(change: Change) -> bool:
    wanted = change.total(signals.WORKER_CPU, signals.WORKER_WAIT)
    return wanted is None or wanted.during < BUSY_WORKER * change.level(signals.WORKERS)


def is_making_a_batch(calls: frames.Calls) -> bool:
    """Of a worker's stack."""
    if frames.in_a_torch_loader(calls):
        return frames.fetches_samples(calls)
    return frames.in_a_loader(calls) and not frames.on_a_queue(calls)


def busy_share(change: Change) -> float:
    """The share of the time in which a worker makes a batch: the loader's time for one, over its workers."""
    if not workers_a_rank(change):
        return 0.0
    count, seen = change.during.signals[signals.WORKERS], change.worker_samples
    # Programs that come and go are no loader, and other ranks' work is no loading.
    is_a_loader = seen.share(frames.in_a_loader) > 0 if seen else count.median == count.high
    computing = change.level(signals.WORKER_CPU) / count.high if is_a_loader and not change.peers else 0.0
    # CPU time is exact. Only stacks show a worker that sleeps over its batch, and there are few of them.
    making = seen.share(is_making_a_batch) if seen else 0.0
    error = math.sqrt(max(making * (1 - making), 0.0) / max(seen.total, 1))
    return min(max(computing, making - error), 1.0)
