"""Why one run is slower than another: what the rules say, joined to what differs between the two."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from cloudpulse.diagnose import stacks
from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.code.advice import phase_gained
from cloudpulse.diagnose.compare.differences import Side
from cloudpulse.diagnose.compare.options import Sizes, bears_on_speed, with_options
from cloudpulse.diagnose.samples import StackCounts, responsible
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.suspect import HIGH_SHARE, MEDIUM_SHARE, Suspect
from cloudpulse.diagnose.verdict import cause_of, judge
from cloudpulse.model import signals
from cloudpulse.model.budget import Phase
from cloudpulse.model.cause import LARGER_STEPS, Cause, CauseId, CloserLook, Confidence, Fix
from cloudpulse.model.comparison import Aspect, Difference
from cloudpulse.model.frames import WORKHORSES
from cloudpulse.model.records import Frame, Profile
from cloudpulse.model.report import FunctionTime, Incident
from cloudpulse.model.text import duration

# With no function to show, these say only that the machine did not hold the job back.
VAGUE = (CauseId.JOB_CODE, CauseId.UNKNOWN)
HARDWARE = ("instance_type", "gpu", "cpu_model", "cpu_count")
# These say which rank or card a process is, and not how it works.
IDENTITIES = ("RANK", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES")
CPU_CAUSES = (CauseId.THREAD_OVERSUBSCRIPTION, CauseId.CPU_AFFINITY)
MOST_NAMED = 2
CHECK_THE_SAME = "Check that the two runs have the same code, data, batch size and options."
# A name or version that pip would take as nothing else.
PLAIN = re.compile(r"\w[\w.+!-]*")


@dataclass(frozen=True)
class Upgrade:
    """A function that gained time in a distribution whose version changed."""

    distribution: str
    gain: stacks.Gain
    # The way into the package: the callback that the job or its framework calls.
    entry: Frame
    # The share of the lost time in all of the distribution's functions that gained.
    lost: float = 0.0

    def accounts_for(self, share: float) -> bool:
        return self.lost >= share and self.gain.frame.package not in WORKHORSES


def with_files_of(model: Stretch, stretch: Stretch) -> Stretch:
    """The stretch with its functions under the model's paths, since two checkouts are the same code."""

    def key(frame: Frame) -> tuple[str, str, str | None]:
        return frame.name, PurePath(frame.file).name, frame.package

    frames = {frame for record in model.records if isinstance(record, Profile) for frame in record.frames}
    twins = {key(frame): frame for frame in frames}
    records = (
        replace(record, frames=tuple(f if f in frames else twins.get(key(f), f) for f in record.frames))
        if isinstance(record, Profile)
        else record
        for record in stretch.records
    )
    return replace(stretch, records=tuple(records))


def explain_slower(
    change: Change, fast: Side, slow: Side, found: Sequence[Difference], sizes: Sizes
) -> tuple[Incident, tuple[Difference, ...]]:
    """The gap between the runs, and what was `found` to differ with the likeliest explanation first."""
    gap = judge(change)
    first = gap.causes[0]
    gains = [gain for gain in stacks.gains(change) if gain.before is not None]
    changed = {
        each.name: each for each in found if each.kind is Aspect.PACKAGE and each.name in slow.packages
    }
    upgrade = _upgrade(change, gains, slow, set(changed))
    leading: list[Difference] = []
    # Whatever starves a loader, the wait shows inside torch, so a workhorse leads only where nothing else does.
    if upgrade and (first.id in VAGUE or upgrade.accounts_for(MEDIUM_SHARE)):
        gains.sort(key=lambda gain: (gain != upgrade.gain, gain.frame != upgrade.entry))
        first, leading = _upgrade_cause(change, upgrade, fast, slow), [changed[upgrade.distribution]]
    elif first.id is CauseId.UNKNOWN or (first.id is CauseId.JOB_CODE and not gains):
        leading = _suspicious(change, slow, found)
        first = _vague_cause(change, first, leading, fast, slow)
    elif first.id in CPU_CAUSES:
        leading = [each for each in found if each.kind is Aspect.ENV and each.name not in IDENTITIES]
    options = [each for each in found if bears_on_speed(each)]
    first = with_options(change, first, options, sizes, fast.label, slow.label)
    if first.subject == LARGER_STEPS:
        return replace(gap, causes=(first,), functions=(), ruled_out=(), not_measured=()), tuple(found)
    functions = stacks.function_times(change, gains)
    slower = [_function_difference(function, slow) for function in functions]
    cited = [each for item in first.evidence for each in found if each.name == item.signal]
    explaining = (*slower, *cited) if first.id is CauseId.JOB_CODE else (*cited, *slower)
    return replace(gap.led_by(first), functions=functions), tuple(
        dict.fromkeys((*options, *leading, *explaining, *found))
    )


def _function_difference(function: FunctionTime, slow: Side) -> Difference:
    a, b = (function.before, function.during) if slow.label == "B" else (function.during, function.before)
    return Difference(Aspect.FUNCTION, function.name, a, b, function.file, function.package)


def _upgrade(change: Change, gains: Sequence[stacks.Gain], slow: Side, changed: set[str]) -> Upgrade | None:
    most = max((gain.rise for gain in gains), default=0.0)
    gained = {gain.frame: gain for gain in gains}
    owners = {
        frame: name for frame in gained for name in slow.distributions(frame.package or "") if name in changed
    }
    seen: Counter[Upgrade] = Counter()
    for calls, count in change.samples.counts.items():
        # A framework that calls back into the job's own code does not answer for what that code does.
        own = [place for place, frame in enumerate(calls) if frame.package is None]
        if inside := tuple(frame for frame in calls[own[-1] + 1 if own else 0 :] if frame in owners):
            frame = responsible(inside)
            entry = next(each for each in inside if owners[each] == owners[frame])
            seen[Upgrade(owners[frame], gained[frame], entry)] += count
    if not seen or sum(seen.values()) < most / 2 * change.samples.total:
        return None
    first = seen.most_common(1)[0][0]
    its = {frame for frame, name in owners.items() if name == first.distribution}
    before, during = (
        StackCounts.of(stretch).share(lambda calls: not its.isdisjoint(calls))
        for stretch in (change.before, change.during)
    )
    return replace(first, lost=change.share_of_loss(before, during))


def _upgrade_cause(change: Change, upgrade: Upgrade, fast: Side, slow: Side) -> Cause:
    name, frame = upgrade.distribution, upgrade.gain.frame
    good, bad = fast.packages.get(name), slow.packages[name]
    (seconds,) = stacks.function_times(change, [upgrade.gain])
    called = f", called from `{upgrade.entry.name}`," if upgrade.entry != frame else ""
    took = f"took {duration(seconds.before)}" if seconds.before else "was not seen"
    versions = f"{good} in {fast.label}" if good else f"not installed in {fast.label}"
    summary = (
        f"{name} is {bad} in {slow.label} and {versions}. Its `{frame.name}`{called} takes "
        f"{duration(seconds.during)} a step in {slow.label}, and {took} in {fast.label}"
    )
    phase = phase_gained(change, upgrade.gain)
    if phase is Phase.LOGGING or (phase is None and upgrade.gain.is_new):
        first_try = f"Turn off what calls `{frame.name}` ({frame.file})"
    else:
        first_try = "Check that both runs have the same batch size, sequence length and options"
    if good and PLAIN.fullmatch(name) and PLAIN.fullmatch(good):
        # A running job that imports from a half-replaced package dies.
        fix = Fix(
            f"{first_try}, or put {fast.label}'s version in {slow.label}'s environment while no job uses it:",
            f"pip install {shlex.quote(f'{name}=={good}')}",
        )
    else:
        fix = Fix(f"{first_try}.")
    confidence = Confidence.HIGH if upgrade.accounts_for(HIGH_SHARE) else Confidence.MEDIUM
    suspect = Suspect(
        upgrade.lost,
        summary,
        fix,
        change.evidence(signals.MAIN_CPU),
        where=stacks.where(change.during, lambda calls: frame in calls),
    )
    return replace(cause_of(change, CauseId.JOB_CODE, suspect), confidence=confidence)


def _suspicious(change: Change, slow: Side, found: Sequence[Difference]) -> list[Difference]:
    """What could slow every function alike: options, hardware, settings, and a package that holds most of the time."""
    innermost: Counter[str] = Counter()
    for calls, count in change.samples.counts.items():
        if calls and calls[-1].package:
            innermost.update(dict.fromkeys(slow.distributions(calls[-1].package), count))
    busy = {name for name, count in innermost.items() if count >= MEDIUM_SHARE * change.samples.total}
    return [
        *filter(bears_on_speed, found),
        *(each for each in found if each.kind is Aspect.HOST and each.name in HARDWARE),
        *(each for each in found if each.kind is Aspect.ENV and each.name not in IDENTITIES),
        *(each for each in found if each.kind is Aspect.PACKAGE and each.name in {*busy, "python"}),
    ]


def _vague_cause(
    change: Change, first: Cause, suspicious: Sequence[Difference], fast: Side, slow: Side
) -> Cause:
    """The rules speak of one run that changed at some step. Between two runs, the advice is another."""
    if suspicious:
        listed = "; ".join(
            f"{each.name} is {_or_unset(each.a)} in A and {_or_unset(each.b)} in B"
            for each in suspicious[:MOST_NAMED]
        )
        summary = f"No limit or function stands out, but {listed}"
        fix = Fix(f"Run {slow.label} again with {fast.label}'s {suspicious[0].name}, and compare that.")
        return Cause(CauseId.UNKNOWN, Confidence.LOW, summary, fix, first.evidence, first.host)
    if not change.during.shows_the_machine:
        summary = (
            f"{slow.label} has no signals of its machine, which would tell memory, loader and disk apart"
        )
        return replace(
            first,
            summary=summary,
            fix=CloserLook("Record the slow job while it runs:", "cloudpulse watch --pid PID"),
        )
    return replace(first, fix=Fix(CHECK_THE_SAME))


def _or_unset(value: str | float | None) -> str:
    return "not set" if value is None else str(value)
