"""Rates, incidents and causes in words, shared by every way of showing a report."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath

from cloudpulse.model import signals, steady_clock
from cloudpulse.model.budget import FunctionShare, Place
from cloudpulse.model.cause import EC2_CAUSES, GPU_CAUSES, Cause, CauseId, Confidence, Part
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Kind
from cloudpulse.model.report import Incident, LevelShift
from cloudpulse.model.text import count, duration, format_cpu_list, number, percents
from cloudpulse.model.units import DAY

FAMILIES = {"GPU": GPU_CAUSES, "EC2 balances": EC2_CAUSES}

PART_NAMES = {
    Part.RUNNING: "running",
    Part.CPU_WAIT: "queueing for a CPU",
    Part.THROTTLED: "paused by the CPU quota",
    Part.STOLEN: "taken by the hypervisor",
    Part.IO_WAIT: "blocked on I/O",
    Part.GPU_WAIT: "waiting for the GPU",
    Part.ASLEEP: "asleep",
    Part.UNEXPLAINED: "unexplained",
}

KIND_NAMES = {
    Kind.DROP: "Slowdown",
    Kind.FLAPPING: "Slowdown, on and off",
    Kind.GRADUAL: "Gradual slowdown",
    Kind.STALL: "Stall",
    Kind.SLOW_START: "Slow start",
}

# Each as the subject of "holds it back", where its label in a list will not do.
CULPRITS = {
    CauseId.CPU_CREDITS: "its CPU credit limit",
    CauseId.CPU_STEAL: "CPU steal",
    CauseId.CPU_QUOTA: "its CPU quota",
    CauseId.CPU_AFFINITY: "CPU pinning",
    CauseId.CPU_CONTENTION: "CPU contention",
    CauseId.THREAD_OVERSUBSCRIPTION: "an excess of threads",
    CauseId.GPU_FAULT: "a GPU fault",
    CauseId.GPU_THROTTLING: "a slowed GPU",
    CauseId.GPU_CONTENTION: "GPU contention",
    CauseId.CPU_FREQUENCY: "a slowed CPU",
    CauseId.MEMORY_PRESSURE: "a lack of memory",
    CauseId.NETWORK: "the network",
    CauseId.EBS_BURST: "an EBS limit",
    CauseId.DISK_THROTTLING: "the disk",
    CauseId.MEMORY_ALLOCATION: "memory allocation",
    CauseId.INPUT_STARVATION: "data loading",
    CauseId.LOCK_CONTENTION: "a lock",
    CauseId.GPU_UNUSED: "an unused GPU",
}
# A part of a step that moved by less than this share of the whole change is noise.
MINOR_PART = 0.05
# Below this rate people think in seconds a step.
SLOW_RATE = 0.1
# Two rates that are nearer than this are one figure to a reader.
SAME_RATE = 0.05


def clock(seconds: float) -> str:
    """Local time, with the date unless it is recent."""
    seconds = steady_clock.to_wall(seconds)
    recent = 0 <= time.time() + 60 - seconds < DAY / 2
    return time.strftime("%H:%M:%S" if recent else "%Y-%m-%d %H:%M:%S", time.localtime(round(seconds)))


def rate(value: float, unit: str) -> str:
    return f"{number(1 / value)} s/{unit}" if 0 < value < SLOW_RATE else f"{number(value)} {unit}/s"


def factor(ratio: float, decimals: int = 1) -> str:
    return f"{ratio:,.0f}x" if ratio >= 9.95 else f"{ratio:.{decimals}f}x"


def rate_change(before: float, during: float, unit: str) -> str:
    if during <= 0:
        return f"{rate(before, unit)} -> no steps"
    return f"{from_to(before, during, unit)} ({factor(before / during)})"


def from_to(before: float, after: float, unit: str) -> str:
    if max(before, after) < SLOW_RATE:
        return f"{number(1 / before)} -> {number(1 / after)} s/{unit}"
    return f"{number(before)} -> {number(after)} {unit}/s"


def loss(*incidents: Incident) -> str:
    """Their lost time, with its cost where that is known."""
    lost = duration(sum(incident.lost_seconds for incident in incidents))
    costs = [incident.lost_cost for incident in incidents if incident.lost_cost is not None]
    return f"{lost} ({dollars(sum(costs))})" if costs else lost


def dollars(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def what_happened(incident: Incident, unit: str, dated: bool = True, briefly: bool = False) -> str:
    """A report that is kept or passed on cannot count on today's date or zone, and gives the time apart."""
    if incident.kind is Kind.SLOW_START:
        outcome = "without a step so far" if incident.ongoing else "to the first step"
        return f"Slow start: {loss(incident)} {outcome}"
    if incident.kind is Kind.STALL:
        change = f"no step for {duration(incident.lost_seconds)}"
    elif incident.rate_before is None:
        change = rate(incident.rate_during, unit)
    elif briefly and incident.rate_during:
        change = f"{factor(incident.rate_before / incident.rate_during)} slower"
    else:
        change = rate_change(incident.rate_before, incident.rate_during, unit)
    name = (
        f"Possible {KIND_NAMES[incident.kind].lower()}" if incident.provisional else KIND_NAMES[incident.kind]
    )
    return f"{name}: {change}{_when_it_began(incident) * dated}"


def _when_it_began(change: Incident | LevelShift) -> str:
    at = f" at {clock(change.start)}" if change.start is not None else ""
    return at + ("" if change.start_step is None else f"{',' if at else ' at'} step {change.start_step:,}")


def shift(change: LevelShift, unit: str, dated: bool = True) -> str:
    rates = from_to(change.rate_before, change.rate_after, unit)
    way = "Slower" if change.change < 0 else "Faster"
    return f"{way} by {abs(change.change):.0%}: {rates}{_when_it_began(change) * dated}"


def shift_course(change: LevelShift) -> str:
    return f"{f'Began{when}. ' if (when := _when_it_began(change)) else ''}A lasting shift, but no incident."


def headline(incident: Incident, unit: str) -> str:
    if incident.provisional:
        return f"{what_happened(incident, unit)}. {_doubt(incident)}"
    if incident.kind is Kind.SLOW_START:
        return f"{what_happened(incident, unit)}."
    lost = f"{loss(incident)} lost"
    if incident.ongoing:
        return f"{what_happened(incident, unit)}. {lost} so far."
    return f"{what_happened(incident, unit)}. {lost}; {_outcome(incident)}."


def course(incident: Incident) -> str:
    """What the verdict leaves out of the headline."""
    if incident.kind is Kind.SLOW_START:
        return _doubt(incident) if incident.provisional else ""
    began = f"Began{when}; " if (when := _when_it_began(incident)) else ""
    told = f"{began}{_outcome(incident)}. {_doubt(incident) * incident.provisional}".strip()
    return told[0].upper() + told[1:]


def _doubt(incident: Incident) -> str:
    is_start = incident.kind is Kind.SLOW_START
    return f"Provisional: {'its progress may only be unreadable' if is_start else 'it may only be at a checkpoint'}."


def _outcome(incident: Incident) -> str:
    if incident.ongoing:
        return "has not recovered"
    if incident.ended_with_job:
        return "lasted until the job ended"
    return f"{'lasted until its loop ended' if incident.ended_with_loop else 'recovered'}{_when_it_ended(incident)}"


def recovery(incident: Incident) -> str:
    if incident.kind is Kind.SLOW_START:
        return f"First step{_when_it_ended(incident)}, after {duration(incident.lost_seconds)}."
    return f"Recovered{_when_it_ended(incident)}. {loss(incident)} lost."


def _when_it_ended(incident: Incident) -> str:
    if incident.end is not None:
        return f" at {clock(incident.end)}"
    return "" if incident.end_step is None else f" at step {incident.end_step:,}"


def ending_course(ending: Ending) -> str:
    """When, and with what status, as far as neither the verdict nor the summary has said it."""
    step = "" if ending.step is None or ending.is_death else f"step {ending.step:,}"
    status = f"exit status {ending.exit_code}" if ending.exit_code else ""
    signal = ending.signal if ending.signal and ending.signal not in ending.summary else ""
    return ", ".join(filter(None, (step, signal, status)))


def culprit(cause: Cause) -> str:
    what, whose = cause.subject or CULPRITS.get(cause.id, cause.id.label), _whose(cause)
    if not whose:
        return what
    if cause.id is CauseId.STRAGGLER:
        group = cause.subject or ("a slow group" if cause.ranks[1:] else None)
        return f"{group} ({whose})" if group else whose
    if cause.where and cause.where.name.isidentifier() and not (cause.subject or cause.id.is_outside):
        what = f"`{cause.where.name}`"
    return f"{what} on {whose}"


def _whose(cause: Cause) -> str | None:
    if not cause.ranks[1:]:
        return None if cause.rank is None else f"rank {cause.rank}"
    listed = format_cpu_list(frozenset(cause.ranks))
    return f"ranks {listed}" if listed.count(",") < 3 else count(len(cause.ranks), "rank")


def gain(cause: Cause) -> str | None:
    if cause.gain is None or cause.gain < 1 + SAME_RATE:
        return None
    return f"up to {factor(cause.gain)} faster"


def place(where: Place | FunctionShare) -> str:
    if " " in where.name:  # It stands for more than a function, as "importing torch" does.
        return where.name
    return f"`{where.name}` ({where.file}{f':{where.line}' if where.line else ''})"


def short_place(where: Place | FunctionShare) -> str:
    """Without its folder, which only a package's files need."""
    if isinstance(where, FunctionShare) and where.package:
        return place(where)
    return place(replace(where, file=PurePath(where.file).name))


def untold_place(cause: Cause | Ending) -> str | None:
    """Its place in the code, unless its own sentences give the line."""
    where = cause.where
    if where is None:
        return None
    return (
        None if where.spot in cause.summary or (cause.fix and where.spot in cause.fix.text) else place(where)
    )


def time_shares(shares: Mapping[Part, float]) -> str:
    largest_first = sorted(shares.items(), key=lambda pair: -pair[1])
    shown = percents({part: share for part, share in largest_first if share >= MINOR_PART})
    return ", ".join(f"{share}% {PART_NAMES[part]}" for part, share in shown.items())


def step_time(incident: Incident) -> str | None:
    """Where the added time of a step went or, with no "before", where all of it goes."""
    parts = incident.time_split
    if not parts:
        return None
    whole = sum(seconds.during for seconds in parts.values())
    if incident.kind is Kind.STALL and whole:
        # No step ends, so there is no step's time to set against the one before.
        return time_shares({part: seconds.during / whole for part, seconds in parts.items()})
    compared = all(seconds.before is not None for seconds in parts.values())
    added = {part: seconds.during - (seconds.before or 0.0) for part, seconds in parts.items()}
    floor = MINOR_PART * sum(added.values())
    sign = "+" if compared else ""
    shown = [
        f"{sign}{duration(seconds)} {PART_NAMES[part]}"
        for part, seconds in sorted(added.items(), key=lambda item: -item[1])
        if seconds > floor
    ]
    before = f"{duration(whole - sum(added.values()))} -> " if compared else ""
    return f"{before}{duration(whole)}: {', '.join(shown)}"


def also(incident: Incident) -> list[Cause]:
    """The causes after the first that are worth telling."""
    return [cause for cause in incident.causes[1:] if cause.confidence is not Confidence.LOW]


def cause_text(cause: Cause) -> str:
    is_unknown = cause.id is CauseId.UNKNOWN and not _is_stopped(cause)
    return f"Unknown. {cause.summary}" if is_unknown else cause.summary


def rated_cause(cause: Cause) -> str:
    confidence = "" if cause.id is CauseId.UNKNOWN else f" ({cause.confidence} confidence)"
    return cause_text(cause) + confidence


def cause_name(cause: Cause) -> str:
    if _is_stopped(cause):
        return "stopped from outside"
    return culprit(cause) if _whose(cause) else cause.id.label


def _is_stopped(cause: Cause) -> bool:
    """Being stopped has no cause id of its own, and is no mystery."""
    held = (signals.MAIN_STOPPED, signals.FROZEN)
    return cause.id is CauseId.UNKNOWN and any(item.signal in held for item in cause.evidence)


def cause_names(cause_ids: Iterable[CauseId]) -> str:
    """A family that is listed whole gets one name. Most jobs have no other rank to think of."""
    names: dict[CauseId, str] = {
        cause_id: cause_id.label for cause_id in cause_ids if cause_id is not CauseId.STRAGGLER
    }
    for name, family in FAMILIES.items():
        if family <= names.keys():
            names |= dict.fromkeys(family, name)
    return ", ".join(dict.fromkeys(names.values()))
