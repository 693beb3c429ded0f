"""What can still be said when no rule explains a slowdown."""

from __future__ import annotations

from collections.abc import Collection

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.code.waiting import WATCH_EACH_RANK, lost_to_unseen_sleep
from cloudpulse.diagnose.companions import moved_with
from cloudpulse.diagnose.io.memory import memory_strain
from cloudpulse.diagnose.remedies import remedy
from cloudpulse.diagnose.stacks import hot_function, place
from cloudpulse.diagnose.suspect import HIGH_SHARE, Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import CauseId, CloserLook, Fix, Need, Part

# Of the samples. A job that is held for less has had another problem too.
MOSTLY_HELD_PCT = 50


def held_from_outside(change: Change) -> Suspect | None:
    """Someone has suspended the job, so what its threads seem to wait for means nothing."""
    if (share := change.level(signals.FROZEN)) >= MOSTLY_HELD_PCT:
        return Suspect(
            0.0,
            f"The job's cgroup was frozen in {share:.0f}% of the samples: someone paused it",
            remedy(Need.THAW, change.job.site),
            change.evidence(signals.FROZEN, signals.MAIN_CPU),
        )
    if (share := change.level(signals.MAIN_STOPPED)) >= MOSTLY_HELD_PCT:
        pid = change.stepper_pid
        return Suspect(
            0.0,
            f"The job was stopped in {share:.0f}% of the samples: by Ctrl-Z, a signal or a debugger",
            Fix(
                "Find who stops it, such as cpulimit or a scheduler. If it is stopped still:",
                f"kill -CONT {pid}" if pid else None,
            ),
            change.evidence(signals.MAIN_STOPPED, signals.MAIN_CPU),
        )
    return None


def unexplained(change: Change, ruled_out: Collection[CauseId]) -> Suspect:
    evidence, function = (*change.evidence(*memory_strain(change)), *moved_with(change)), None
    if change.lost_to_peers >= HIGH_SHARE:
        summary = (
            "The GPU is busy for longer each step: it has more work, or waits for another rank or the network"
        )
        fix = Fix(
            "See whether batches or sequences grew at that step. If not, watch the launcher, to record each rank:",
            WATCH_EACH_RANK.command,
        )
    elif change.lost_to(Part.GPU_WAIT) >= HIGH_SHARE:
        is_well = CauseId.GPU_THROTTLING in ruled_out and CauseId.GPU_CONTENTION in ruled_out
        summary = f"The GPU is busy for longer each step{', and is neither slowed nor shared' * is_well}"
        fix = Fix("See whether batches or sequences grew at that step, or it waits for another rank.")
    elif lost_to_unseen_sleep(change) >= HIGH_SHARE:
        evidence = (*change.evidence(signals.JOB_CPU, signals.JOB_WAIT), *evidence)
        function = hot_function(change)
        where = place(change, before=", in ") or ", such as its loader, a lock or the network"
        summary = f"The job waits for something that was not measured{where}"
        fix = CloserLook(
            "To see which, record it while it is slow, as its own user:", "cloudpulse watch --pid PID"
        )
    elif change.during.shows_the_machine:
        function = hot_function(change)
        summary = f"Nothing that was measured explains it{place(change, before='. The time goes to ')}"
        fix = CloserLook(
            "None is known. Look in the job's log at that step for a new phase, shard or batch size. "
            "If it is slow still, take a closer look:",
            f"cloudpulse check --pid {change.stepper_pid or 'PID'}",
        )
    else:
        summary = "No signals of the machine were recorded for this time"
        fix = CloserLook("While the job is slow, record its machine:", "cloudpulse watch --pid PID")
    return Suspect(0.0, summary, fix, evidence, function=function)
