"""Which kind of loader holds the job back, where, and what to change."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.code.loader_plan import LoaderPlan, best_plan, cores_a_rank
from cloudpulse.diagnose.workers import (
    BUSY_WORKER,
    busy_share,
    is_making_a_batch,
    workers_a_rank,
    workers_are_idle,
)
from cloudpulse.model import frames, signals
from cloudpulse.model.budget import Place
from cloudpulse.model.cause import Fix
from cloudpulse.model.episode import Kind
from cloudpulse.model.records import STANDARD_LIBRARY
from cloudpulse.model.text import count

Among = Callable[[frames.Calls], bool]

# Of the wait: what accounts for this much of it says which kind it is.
MOST_OF_IT = 0.6
# Of a cost that a fix only shrinks.
MOSTLY_GOES = 0.9
# Every DataLoader spends some of a fast step on indexing and stacking samples.
ORDINARY_OVERHEAD = 0.3
# Workers that the job waits for all through an epoch are busier than this.
SATURATED = 0.8
# Fewer of a worker's stacks cannot tell how busy it is.
ENOUGH_OF_A_WORKER = 15


class Advice(NamedTuple):
    summary: str
    fix: Fix
    where: Place | None = None
    # Of the wall time. None where the whole wait would go.
    removable: float | None = None


def advise(change: Change, waiting: float, loading: Among) -> Advice:
    """For a job that spends `waiting` of its time on data, in such stacks of its main thread."""
    if not workers_a_rank(change):
        return _in_its_own_process(change, waiting, loading)
    in_workers = stacks.where(change.during, is_making_a_batch, stacks.workers)
    where, place = (
        in_workers or stacks.where(change.during, loading),
        stacks.place(change, stacks.workers, among=_is_at_work),
    )
    if change.kind is Kind.SLOW_START:
        return Advice(
            f"Before its first step, the job waits for {count(workers_a_rank(change), 'worker process')}{place}",
            Fix("Prepare the data once and cache the result, or prepare each sample when it is needed."),
            where,
        )
    workers = f"its {count(workers_a_rank(change), 'loader worker')}"
    if _bypasses_its_workers(change, waiting, loading):
        return Advice(
            f"Data loading is slow in the training process, outside {workers}"
            + stacks.place(change, before=", in ", among=loading),
            Fix(
                "Move that work into the dataset or its collate_fn, where the workers do it ahead of the step."
            ),
            stacks.where(change.during, loading),
        )
    restarting = _lost_to_restarts(change, waiting, loading)
    if restarting >= MOST_OF_IT * waiting:
        # Workers that no stack saw may also sleep over each batch.
        is_seen = change.worker_samples or not workers_are_idle(change)
        plan = None if is_seen else best_plan(change, waiting)
        more = {"num_workers": plan.workers} if plan and not plan.threads else {}
        return Advice(
            "The job starts its loader workers anew for each epoch, and waits "
            + (
                "for them to start or to load"
                if more
                else f"while they get ready{stacks.place(change, stacks.workers, among=_gets_ready)}"
            ),
            Fix(f"Keep them between epochs: {_arguments(change, **more, persistent_workers=True)}."),
            stacks.where(change.during, loading),
            restarting,
        )
    taking = min(_share(change, loading, _unpacks), change.level(signals.MAIN_CPU))
    if taking >= MOST_OF_IT * waiting and busy_share(change) < BUSY_WORKER:
        return Advice(
            f"The job spends its time unpacking batches from {workers}, which have time to spare",
            Fix(
                "More workers would not help. Have collate_fn return a few large tensors, not many small objects."
            ),
            stacks.where(change.during, loading),
            MOSTLY_GOES * taking,
        )
    if workers_are_idle(change):
        summary = f"The job waits for {workers}, mostly idle and waiting{place or ' for something'}"
        other = "see what the workers wait for, such as remote storage, and keep the data on a local disk"
    else:
        summary = f"The job waits for {workers}, busy computing{place}"
        other = "make each sample cheaper: preprocess once, or move augmentation to the GPU"
    return _with_workers(change, waiting, Advice(summary, Fix(other), where), keep=restarting > 0)


def _in_its_own_process(change: Change, waiting: float, loading: Among) -> Advice:
    if not change.get(signals.WORKERS) and not change.samples:
        return Advice(
            "Data loading is slow, by the data time that the job prints",
            Fix(
                "Raise num_workers if there are idle cores, keep the data on a local disk, or preprocess it once. "
                "To see which, while it runs:",
                "cloudpulse check --pid PID",
            ),
        )
    if _share(change, loading, frames.on_a_queue) >= waiting / 2:
        return Advice(
            f"The job waits on a queue for its data{stacks.place(change, stacks.other_threads, ', made in ')}",
            Fix("See what holds up the thread that fills the queue. Several threads can hide its waits."),
            stacks.where(change.during, threads=stacks.other_threads) or stacks.where(change.during, loading),
        )
    overhead = _share(change, loading, _is_the_loaders_own)
    if overhead >= MOST_OF_IT * waiting and change.kind is None:
        return Advice(
            "The DataLoader fetches and stacks the samples one by one, in the training process",
            Fix("Fetch each batch at once: slice the tensors yourself, or give the dataset a __getitems__."),
            stacks.where(change.during, loading),
            MOSTLY_GOES * overhead if waiting >= ORDINARY_OVERHEAD else 0.0,
        )
    place = stacks.place(change, before=", in ", among=loading)
    where = stacks.where(change.during, lambda calls: loading(calls) and not _is_the_loaders_own(calls))
    if where and where.line and place == f", in `{where.name}` in `{PurePath(where.file).name}`":
        place = f": {where.in_words}"
    cheaper = Advice(
        f"Data loading is slow, and runs in the training process{place}",
        Fix("make each sample cheaper to load: preprocess once, and keep the data on a local disk"),
        where,
        waiting - overhead if change.kind is None else None,
    )
    return _with_workers(change, waiting, cheaper, keep=False)


def _with_workers(change: Change, waiting: float, otherwise: Advice, keep: bool) -> Advice:
    """More workers first, where they help. The other advice's fix is a clause."""
    plan, clause, cores = best_plan(change, waiting), otherwise.fix.text, cores_a_rank(change)
    if plan:
        return otherwise._replace(
            fix=Fix(f"{_told(change, plan, keep)} Or {clause}."), removable=1 - plan.step
        )
    why = (
        f" More workers would gain little on its {count(round(cores, 1), 'core')}."
        if cores and not change.has_no_steps
        else ""
    )
    return otherwise._replace(fix=Fix(f"{clause[0].upper()}{clause[1:]}.{why}"))


def _told(change: Change, plan: LoaderPlan, keep: bool) -> str:
    if _has_a_dataloader(change):
        kept = {"persistent_workers": True} if keep else {}
        text = f"Use {_arguments(change, num_workers=plan.workers, **kept)}"
        if not (keep or workers_a_rank(change)):
            # Nothing shows how long its epochs are.
            text += f", with {'dataloader_' * _by_the_trainer(change)}persistent_workers=True if its epochs are short"
    else:
        text = f"Load batches ahead in {count(plan.workers, 'worker process')}"
    if plan.threads:
        text += (
            f", and leave them their cores with OMP_NUM_THREADS={plan.threads} "
            f"(torch.set_num_threads({plan.threads}) where the code sets a count)"
        )
    if change.samples.share(_iterates_a_dataset) > 0:
        text += ". Split the IterableDataset by get_worker_info(), or each worker repeats every sample"
    if _by_the_trainer(change):
        # It asks for all of a step's batches at once, and each hand-over then waits for the busy worker's GIL.
        text += (
            ". With gradient accumulation, also set dataloader_prefetch_factor to twice its steps, and call "
            'torch.multiprocessing.set_sharing_strategy("file_system")'
        )
    return f"{text}."


def _by_the_trainer(change: Change) -> bool:
    return change.samples.share(frames.in_the_trainer) > 0


def _arguments(change: Change, **values: int) -> str:
    call, prefix = ("TrainingArguments", "dataloader_") if _by_the_trainer(change) else ("DataLoader", "")
    return f"{call}({', '.join(f'{prefix}{name}={value}' for name, value in values.items())})"


def _bypasses_its_workers(change: Change, waiting: float, loading: Among) -> bool:
    """A DataLoader's workers are waited for only within it."""
    outside = _share(
        change, loading, lambda calls: not (frames.in_a_torch_loader(calls) or frames.on_a_queue(calls))
    )
    seen = change.worker_samples
    are_torchs = seen.share(frames.in_a_torch_loader) > 0 or _has_a_dataloader(change)
    return outside >= MOST_OF_IT * waiting > 0 and are_torchs and seen.share(is_making_a_batch) < BUSY_WORKER


def _lost_to_restarts(change: Change, waiting: float, loading: Among) -> float:
    """The share of the wall time. The wait for an epoch's first batch looks like that for any other."""
    starting = _share(change, loading, frames.starts_or_ends_workers)
    if change.has_no_steps or not (starting or (_has_a_dataloader(change) and _has_new_workers(change))):
        return 0.0
    seen = change.worker_samples
    making, idle = seen.share(is_making_a_batch), seen.share(frames.on_a_queue)
    if seen.total * (making + idle) >= ENOUGH_OF_A_WORKER:
        keep_up = making < SATURATED * (making + idle)
    else:
        # Workers that sleep over each batch use no CPU either, so only ones that compute can tell.
        busy = change.level(signals.WORKER_CPU) / workers_a_rank(change)
        keep_up = (
            busy < waiting + BUSY_WORKER * (1 - waiting) and bool(seen or starting) and making < SATURATED
        )
    getting_ready = (waiting - starting) * (1 - making - idle if seen else 0.0)
    return waiting if keep_up else min(max(starting + getting_ready, 0.001), waiting)


def _has_new_workers(change: Change) -> bool:
    """More than the first ones."""
    return change.level(signals.WORKER_STARTS) * change.during.seconds > 1.5 * workers_a_rank(change)


def _share(change: Change, loading: Among, also: Among) -> float:
    return change.samples.share(lambda calls: loading(calls) and also(calls))


def _unpacks(calls: frames.Calls) -> bool:
    """Unpickling has no frame of its own beneath the queue's."""
    return frames.takes_a_batch_over(calls) or (
        calls[-1].name == "get" and calls[-1].file.endswith("queues.py")
    )


def _gets_ready(calls: frames.Calls) -> bool:
    """In a function of the job's own, such as its worker_init_fn."""
    return calls[-1].package is None and not is_making_a_batch(calls)


def _is_at_work(calls: frames.Calls) -> bool:
    return not frames.on_a_queue(calls)


def _beneath_the_loader(calls: frames.Calls) -> frames.Calls:
    first = next(
        (place for place, frame in enumerate(calls) if frames.in_a_torch_loader((frame,))), len(calls)
    )
    return calls[first:]


def _is_the_loaders_own(calls: frames.Calls) -> bool:
    beneath = _beneath_the_loader(calls)
    return bool(beneath) and all(frame.package in ("torch", STANDARD_LIBRARY) for frame in beneath)


def _iterates_a_dataset(calls: frames.Calls) -> bool:
    beneath = _beneath_the_loader(calls)
    return [frame.name for frame in beneath if frame.package is None][:1] == ["__iter__"] and any(
        frame.name == "fetch" for frame in beneath
    )


def _has_a_dataloader(change: Change) -> bool:
    if main := change.samples:
        return main.share(frames.in_a_torch_loader) > 0
    return workers_a_rank(change) > 0 and "torch" in change.job.packages
