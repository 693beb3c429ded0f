"""The GPU's clock is held down."""

from __future__ import annotations

import math

from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.gpu.device import HOT_C, Gpu, on_each_gpu, working_gpus
from cloudpulse.diagnose.rule import rule
from cloudpulse.diagnose.suspect import HIGH_SHARE, MEDIUM_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, Fix
from cloudpulse.model.text import number

# Boost clocks move by about a tenth with the load, also at the power cap.
CLOCK_FELL_TO = 0.85
# Of the top clock: a busy GPU below this is held down by something.
HELD_DOWN = 0.55
# But some cards have so little power for their size that their base clock is under 40% of the top one: those
# that live on the slot's 75 W (T4, L4), and large ones at their default cap (L40S, RTX 6000 Ada).
BELOW_ANY_BASE_CLOCK = 0.33
SLOT_POWER_W = 80.0
# A power cap within this share of another is the same one, and a draw within it is at the cap.
SAME_POWER = 0.95
# A GPU that is slowed stays as busy as it was. One whose use fell this far is short of work.
USE_FELL_TO = 0.75
FLAGGED_PCT = 30.0


def lowered_clock(gpu: Gpu) -> Suspect | None:
    """A busy GPU's clock fell. Being at the power cap is how a healthy one runs."""
    clock, top = gpu.get(signals.GPU_CLOCK), gpu.level(signals.GPU_MAX_CLOCK)
    heat, brake = (
        gpu.rose(flag, FLAGGED_PCT) for flag in (signals.GPU_HEAT_SLOWDOWN, signals.GPU_HARDWARE_SLOWDOWN)
    )
    if not gpu.is_busy or (gpu.level(signals.GPU_PSTATE) >= 8 and not (heat or brake)):
        return None
    hot = heat or gpu.level(signals.GPU_TEMP) >= HOT_C
    if clock is None and not gpu.get(signals.GPU_HEAT_SLOWDOWN) and not brake:
        raise NotMeasured
    if not (heat or brake) and _follows_its_load(gpu):
        return None
    if not (fall := _fall(gpu, heat or brake, hot)):
        return None
    share, what = fall
    why, fix = _why_throttled(gpu, hot, brake)
    shown = (
        (signals.GPU_TEMP, signals.GPU_HEAT_SLOWDOWN) if hot else (signals.GPU_POWER_CAP, signals.GPU_POWER)
    )
    evidence = gpu.evidence(signals.GPU_CLOCK, *shown, signals.GPU_UTIL)
    return Suspect(
        min(share, max(gpu.awaited, MEDIUM_SHARE)),
        f"GPU {gpu.index}'s clock {what}{why}",
        fix,
        evidence,
        removable=gpu.awaited * (1 - clock.during / top) if clock and top else None,
    )


def _fall(gpu: Gpu, is_flagged: bool, hot: bool) -> tuple[float, str] | None:
    """The share of the lost time that the clock explains, and what it did: by its earlier level, or else its top."""
    clock, top = gpu.get(signals.GPU_CLOCK), gpu.level(signals.GPU_MAX_CLOCK)
    if clock is None:
        return (HIGH_SHARE, "is slowed") if is_flagged else None
    if clock.before is not None:
        share = max(gpu.change.explained_by(clock.before / max(clock.during, 1.0)), HIGH_SHARE * is_flagged)
        what = f"fell from {number(clock.before)} to {number(clock.during)} MHz"
        return (share, what) if clock.fell(to=CLOCK_FELL_TO) else None
    if not top:
        return (MEDIUM_SHARE, f"is held at {number(clock.during)} MHz") if is_flagged else None
    left = clock.during / top
    if left >= (CLOCK_FELL_TO if hot or is_flagged else _lowest_healthy_clock(gpu)):
        return None
    share = gpu.change.explained_by(1 / max(left, 0.01)) if left else 0.0
    return max(share, MEDIUM_SHARE), f"is held at {number(clock.during)} of {number(top)} MHz"


def _follows_its_load(gpu: Gpu) -> bool:
    """A GPU lowers its clock when it runs short of work, and when heavier work meets the same power cap."""
    if gpu.fell(signals.GPU_POWER_CAP, to=SAME_POWER):
        return False
    at_cap = _is_at_its_cap(gpu)
    if not gpu.get(signals.GPU_UTIL):
        # As under MIG: the reasons are all that tells an idle GPU from a slowed one.
        if gpu.get(signals.GPU_POWER_SLOWDOWN) and not at_cap:
            return True
    elif gpu.fell(signals.GPU_UTIL, to=USE_FELL_TO):
        return True
    clock, power = gpu.get(signals.GPU_CLOCK), gpu.get(signals.GPU_POWER)
    if clock is None or clock.before is None:
        return False
    if gpu.change.during.signals[clock.signal].median > CLOCK_FELL_TO * clock.before:
        # Only the readings that caught it idle pull the mean down.
        return True
    if power is None or power.fell(to=0.9):
        return False
    # The same work at a lower clock takes less power. With no reasons to go by, as much power means more work.
    lowest = _lowest_healthy_clock(gpu) * gpu.level(signals.GPU_MAX_CLOCK, clock.before)
    return (at_cap or not gpu.get(signals.GPU_POWER_SLOWDOWN)) and clock.during >= lowest


def _why_throttled(gpu: Gpu, hot: bool, brake: bool) -> tuple[str, Fix]:
    if hot:
        return ", for heat", Fix(
            "Improve its cooling (fans, dust, airflow). In a cloud, move to another machine."
        )
    if brake:
        return ", by a hardware brake", Fix(
            "Check its power supply and cables. In a cloud, move to another machine."
        )
    cap = gpu.get(signals.GPU_POWER_CAP)
    if cap and cap.before and cap.fell(to=SAME_POWER):
        restore = f"sudo nvidia-smi -i {gpu.index} -pl {round(cap.before)}"
        return f", as its power cap was cut to {number(cap.during)} W", Fix("Restore the cap:", restore)
    if cap and cap_is_lowered(gpu):
        default = round(gpu.level(signals.GPU_DEFAULT_POWER_CAP))
        return f", as its power cap is {number(cap.during)} W, not the default {default} W", Fix(
            "If its power supply and cooling allow, restore the default:",
            f"sudo nvidia-smi -i {gpu.index} -pl {default}",
        )
    why = ", at its power cap" if gpu.level(signals.GPU_POWER_SLOWDOWN) >= FLAGGED_PCT else ""
    return why, Fix(
        "Look for a power cap or locked clocks:", f"nvidia-smi -i {gpu.index} -q -d PERFORMANCE,POWER"
    )


def _lowest_healthy_clock(gpu: Gpu) -> float:
    """As a share of the top clock, under a load that takes all the power that it may have."""
    watts = gpu.level(signals.GPU_POWER_CAP) or gpu.level(signals.GPU_POWER)
    by_design = not cap_is_lowered(gpu) and (0 < watts <= SLOT_POWER_W or _is_at_its_cap(gpu))
    return BELOW_ANY_BASE_CLOCK if by_design else HELD_DOWN


def _is_at_its_cap(gpu: Gpu) -> bool:
    draws_it = gpu.level(signals.GPU_POWER) >= SAME_POWER * gpu.level(signals.GPU_POWER_CAP, math.inf)
    return draws_it or gpu.level(signals.GPU_POWER_SLOWDOWN) >= FLAGGED_PCT


def cap_is_lowered(gpu: Gpu) -> bool:
    return gpu.level(signals.GPU_POWER_CAP, math.inf) < SAME_POWER * gpu.level(signals.GPU_DEFAULT_POWER_CAP)


def _maybe_clocked_down(change: Change) -> float:
    """A busy GPU's clock says nothing without an earlier or a top one to compare it with."""
    for gpu in working_gpus(change):
        clock = gpu.get(signals.GPU_CLOCK)
        if gpu.is_busy and clock and clock.before is None and not gpu.get(signals.GPU_MAX_CLOCK):
            return gpu.awaited
    return 0.0


@rule(CauseId.GPU_THROTTLING, signals.GPU_CLOCK, unseen=_maybe_clocked_down, machine_wide=True)
def gpu_throttling(change: Change) -> Suspect | None:
    return on_each_gpu(change, lowered_clock)
