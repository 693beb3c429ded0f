"""The GPU is left idle, which is usually the effect of another cause."""

from __future__ import annotations

import math
from dataclasses import replace

from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.gpu.device import BUSY_PCT, HOT_C, IDLE_PSTATE, Gpu, present_gpus
from cloudpulse.diagnose.gpu.idle_reasons import Idling, reason_for
from cloudpulse.diagnose.job_gpus import CONTEXT_MB, IDLE_PCT, job_gpus, named
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.stepping import UNUSED_PCT, Stepping
from cloudpulse.diagnose.suspect import HIGH_SHARE, LEAST_SHARE, MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, CloserLook, Evidence, Fix, Part
from cloudpulse.model.median import mean
from cloudpulse.model.text import count, number

# Fewer readings may all have fallen between its kernels.
FEWEST_READINGS = 5


def _maybe_idling(change: Change) -> float:
    """A GPU that is often idle is not ruled out, though it was little busier before."""
    return 1 - min(change.gpu_use.values(), default=1.0)


@rule(CauseId.GPU_UNUSED, signals.GPU_UTIL, unseen=_maybe_idling, often_effect=True)
def gpu_unused(change: Change) -> Suspect | list[Suspect] | None:
    """The GPU sits idle while the work runs elsewhere, or for a reason that was not measured."""
    if (found := _went_idle(change)) or not change.stepping:
        return found
    return list(filter(None, (_mostly_idle(change, change.stepping), _held_unused(change, change.stepping))))


def idle_share(stepping: Stepping | None) -> float | None:
    """Of the time in training, where the GPUs that the job works on are idle for most of it."""
    uses = [stepping.gpu_use[gpu] for gpu in _working(stepping)] if stepping else []
    if not uses or min(use.count for use in uses) < FEWEST_READINGS:
        return None
    use, error = (
        mean(each.mean for each in uses),
        mean(each.deviation / math.sqrt(each.count) for each in uses),
    )
    return 1 - use / 100 if use + error < BUSY_PCT else None


def _working(stepping: Stepping) -> list[str]:
    return [gpu for gpu, use in stepping.gpu_use.items() if use.mean >= UNUSED_PCT]


def _mostly_idle(change: Change, stepping: Stepping) -> Suspect | None:
    if (idle := idle_share(stepping)) is None:
        return None
    gpus = _working(stepping)
    idle_throughout = 1 - mean(Gpu(change, gpu).level(signals.GPU_UTIL) for gpu in gpus) / 100
    why, fix = reason_for(Idling(change, stepping, len(gpus), idle, idle_throughout))
    summary = f"{named(gpus)} {'are' if gpus[1:] else 'is'} idle {idle:.0%} of the time while the job trains"
    shown = tuple(
        Evidence(signals.for_device(signals.GPU_UTIL, gpu), None, stepping.gpu_use[gpu].mean) for gpu in gpus
    )
    # Its evaluations may keep the GPU busy, and would then take as long as before.
    return Suspect(min(idle, idle_throughout), summary + why, fix, shown, indirect=True)


def _held_unused(change: Change, stepping: Stepping) -> Suspect | None:
    working = _working(stepping)
    unused = [
        gpu for gpu, use in stepping.gpu_use.items() if gpu not in working and use.count >= FEWEST_READINGS
    ]
    if not unused or not change.rate_during:
        return None
    share, them = len(unused) / len(stepping.gpu_use), "them" if unused[1:] else "it"
    spread = Fix(
        f"Train on each GPU, as with torchrun and DDP. Or leave {them} to others:",
        f"export CUDA_VISIBLE_DEVICES={','.join(working)}",
    )
    return Suspect(
        # Each is paid for, however many others work.
        max(share, MEDIUM_SHARE),
        f"The job holds {named(unused)} and does not use {them}",
        spread if working else Fix("Check that the model and its batches are moved to the GPU."),
        tuple(
            each
            for gpu in unused
            for each in Gpu(change, gpu).evidence(signals.GPU_UTIL, signals.GPU_MEM_USED)
        ),
        indirect=True,
        subject=f"leaving {count(len(unused), 'GPU')} unused",
        removable=share * stepping.share,
        has_gain=bool(working),
    )


def _went_idle(change: Change) -> Suspect | None:
    present = present_gpus(change)
    if not any(gpu.get(signals.GPU_UTIL) for gpu in present):
        raise NotMeasured
    own = [gpu for gpu in present if gpu.index in job_gpus(change.during, change.before)]
    computing = change.shares_during.get(Part.RUNNING, 0.0)
    if not own:
        idle = [gpu for gpu in present if gpu.level(signals.GPU_UTIL) < IDLE_PCT]
        return _on_the_cpu(change, idle[0], computing) if idle and change.kind is None else None
    gpu = max(own, key=lambda gpu: gpu.level(signals.GPU_UTIL))
    if change.kind and change.lagging_gpu:
        gpu = Gpu(change, change.lagging_gpu)
    use = gpu.get(signals.GPU_UTIL)
    if use is None or not (use.during < IDLE_PCT if use.before is None else use.fell(to=0.6)):
        return None
    if change.kind is None:
        return _on_the_cpu(change, gpu, computing) if use.during < UNUSED_PCT else None
    if (use.before or IDLE_PCT) < IDLE_PCT:
        return None
    # Steps that still used the GPU would keep it at least this busy.
    expected = (use.before or 100.0) * (change.speed_left or 0.0)
    # Work that moves to the CPU often has to queue there.
    wants_cpu = computing + change.shares_during.get(Part.CPU_WAIT, 0.0)
    moved_off = wants_cpu >= HIGH_SHARE and use.during < expected / 4
    fix: Fix = CloserLook("See what the job waits for, while it is slow:", "cloudpulse watch --pid PID")
    if moved_off:
        fix = Fix("Check that the model and its data are still on the GPU, as after loading a checkpoint.")
    # An idle GPU does not say why, so any other cause that shows comes before it.
    share = 1.0 if moved_off else LEAST_SHARE if change.shares_during else MEDIUM_SHARE
    shown = gpu.evidence(signals.GPU_UTIL, signals.GPU_MEM_USED, signals.GPU_TEMP, signals.GPU_PSTATE)
    suspect = Suspect(share, describe_idle(gpu), fix, shown, indirect=not moved_off, has_gain=moved_off)
    if change.shares_during or not change.speed_left:
        return suspect
    # No other cause can show, and whichever it is, the job has been seen without it.
    return replace(suspect, has_gain=True, removable=1 - change.speed_left)


def _on_the_cpu(change: Change, gpu: Gpu, computing: float) -> Suspect | None:
    if computing < HIGH_SHARE:
        return None
    visible = change.job.environment.get("CUDA_VISIBLE_DEVICES")
    setting = "" if visible is None else f" (it is {visible!r})"
    return Suspect(
        computing,
        f"The job computes on the CPU while GPU {gpu.index} stands idle",
        Fix(
            f"If it should use the GPU, check its device, its build for CUDA, and CUDA_VISIBLE_DEVICES{setting}."
        ),
        (*gpu.evidence(signals.GPU_UTIL, signals.GPU_HAS_JOB), *change.evidence(signals.JOB_CPU)),
        indirect=True,
        has_gain=False,
    )


def describe_idle(gpu: Gpu) -> str:
    use, state, memory = (
        gpu.level(name) for name in (signals.GPU_UTIL, signals.GPU_PSTATE, signals.GPU_MEM_USED)
    )
    facts = [f"{use:.0f}% use", *[f"P{state:.0f}"] * (state >= IDLE_PSTATE)]
    facts += [f"{number(memory / 1024)} GB held"] * (memory >= CONTEXT_MB)
    heat = gpu.get(signals.GPU_TEMP)
    cool = f" and not hot ({heat.during:.0f} C)" if heat and heat.during < HOT_C else ""
    idle = "idle" if use < IDLE_PCT else "mostly idle" if use < BUSY_PCT else "often idle"
    return f"GPU {gpu.index} was {idle} ({', '.join(facts)}){cool}"
