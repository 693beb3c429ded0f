"""When a run started up, and when it trained."""

from __future__ import annotations

import numpy as np

from cloudpulse.analysis.summary import is_down, overall_rate
from cloudpulse.diagnose.samples import StackCounts, import_in
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.model.budget import Phase
from cloudpulse.model.frames import is_importing, phase_of
from cloudpulse.model.records import OfRank, Profile
from cloudpulse.model.run import Progress, Run, Span

LONGEST_BURST_SECONDS = 7
# A round of stacks with more than this share of imports is of the start-up.
IMPORTING = 0.3


def training_spans(run: Run) -> list[Span]:
    if run.progress is None or len(run.progress.times) < 2:
        return [(working_since(run), float(run.times[-1]))]
    times, down = run.progress.times, np.flatnonzero(is_down(run, run.progress))
    firsts, lasts = times[np.r_[0, down + 1]].tolist(), times[np.r_[down, len(times) - 1]].tolist()
    return list(zip([stepping_since(run, run.progress), *firsts[1:]], lasts, strict=True))


def working_since(run: Run) -> float:
    """Of a job with no steps. One that never got past its imports has nothing else to show."""
    imported = imported_by(run)
    has_more = any(profile.main and profile.time > imported for profile in run.records.all(Profile))
    return imported if has_more and imported < run.times[-1] else float(run.times[0])


def imported_by(run: Run) -> float:
    """When the imports that it began with were last seen, on any rank."""
    last = float(run.times[0])
    for record in run.records:
        profile = record.record if isinstance(record, OfRank) else record
        if isinstance(profile, Profile) and profile.main:
            seen = _stacks_in(profile)
            if seen.share(lambda calls: import_in(calls) is not None) > IMPORTING:
                last = max(last, profile.time)
            elif seen.share(lambda calls: phase_of(calls) is Phase.MODEL):
                break
    return last


def _stacks_in(profile: Profile) -> StackCounts:
    return StackCounts.of(Stretch(((profile.time - profile.seconds, profile.time),), {}, 0, (profile,)))


def stepping_since(run: Run, progress: Progress) -> float:
    """A silent job's counter takes some seconds to find, and the stacks from then are of steps too."""
    since = float(progress.times[0])
    rate = overall_rate(run, progress)
    earliest = since - float(progress.steps[0] - progress.first_step) / rate if rate else since
    for profile in reversed(run.records.between(earliest, since + LONGEST_BURST_SECONDS)):
        if (
            isinstance(profile, Profile)
            and profile.main
            and (began := profile.time - profile.seconds) < since
        ):
            seen = _stacks_in(profile)
            if (
                began < earliest
                or seen.share(is_importing)
                or not seen.share(lambda calls: phase_of(calls) is Phase.MODEL)
            ):
                break
            since = began
    return since


def start_up_of(run: Run, rate: float | None) -> Span | None:
    progress = run.progress
    if progress is None or progress.job_started is None:
        return None
    first = min(int(progress.steps[0] <= progress.first_step), len(progress.times) - 1)
    # The first reading may come many steps in.
    later_steps = float(progress.steps[first]) - progress.first_step - 1
    stepped = float(progress.times[first]) - (max(later_steps, 0.0) / rate if rate else 0.0)
    return (progress.job_started, stepped) if stepped > progress.job_started else None
