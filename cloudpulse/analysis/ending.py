"""An ending closes the run's story."""

from __future__ import annotations

from dataclasses import replace

from cloudpulse.model.cause import RUN_UNDER_CLOUDPULSE, CloserLook, Fix
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.episode import Kind
from cloudpulse.model.records import Profile
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run import Progress
from cloudpulse.model.text import duration

# A death is dated to about this, and a hang takes longer to be one.
SAME_MOMENT_SECONDS = 5
READINGS_MISSED = 5
READ_ITS_LOG = (
    "Look in the job's log at that step for a new phase, shard or batch size, and ask what else ran then."
)
# A last evaluation and the saving of a large model take up to this long.
WINDING_UP_SECONDS = 1800


def without_winding_up(progress: Progress, ending: Ending | None) -> Progress:
    """The time after the last step is no stall, in a job that had taken all its steps and then exited."""
    completed = ending is not None and ending.id is EndingId.COMPLETED
    finished = completed or (progress.job_ended and progress.steps_left == 0)
    if finished and (progress.watched_until or 0.0) - progress.times[-1] < WINDING_UP_SECONDS:
        return replace(progress, watched_until=None)
    return progress


def ended(report: Report, ending: Ending | None) -> Report:
    """No incident is still going on. The silence after a death is none, though a hang before it is."""
    if ending is None:
        return replace(report, ending=None)
    if ending.id is EndingId.COMPLETED and report.progress and report.progress.steps_left:
        # It stopped early, so a fix has no rest of this run to save time on.
        report = replace(report, progress=replace(report.progress, steps_left=None))
    died = ending.time if ending.is_death else None
    incidents = tuple(
        replace(each, ongoing=False, ended_with_job=True, end=each.end or ending.time)
        if each.ongoing
        else each
        for each in (in_hindsight(incident, report, READ_ITS_LOG) for incident in report.incidents)
        if not (died and each.kind is Kind.STALL and each.start and each.start > died - SAME_MOMENT_SECONDS)
    )
    notes = () if any(each.ended_with_job for each in incidents) else _silence_before(report, died)
    return replace(report, ending=ending, incidents=incidents, notes=(*notes, *report.notes))


def in_hindsight(incident: Incident, report: Report, advice: str) -> Incident:
    """Nobody can look at a job that is gone."""
    fix = Fix(advice)
    if not any(run.records.all(Profile) for run in report.runs):
        fix = Fix(f"{advice} To have the cause named, start its next run as:", RUN_UNDER_CLOUDPULSE)
    causes = (
        replace(each, fix=fix) if isinstance(each.fix, CloserLook) else each for each in incident.causes
    )
    return replace(incident, causes=tuple(causes))


def _silence_before(report: Report, died: float | None) -> tuple[str, ...]:
    """Too short for a stall, and yet often why someone ended the job."""
    stepped = [run.progress.times[-1] for run in report.runs if run.progress and run.progress.watched_until]
    if not (died and stepped and (progress := report.progress)):
        return ()
    silence = died - float(max(stepped))
    if silence < max(2 * SAME_MOMENT_SECONDS, READINGS_MISSED * progress.seconds / progress.readings):
        return ()
    note = f"No step was seen in its last {duration(silence)}."
    return () if note in report.notes else (note,)
