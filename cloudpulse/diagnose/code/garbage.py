"""Python's automatic garbage collection. Stacks put its time down to the lines that happen to start it."""

from __future__ import annotations

from cloudpulse.diagnose.change import Change
from cloudpulse.diagnose.chores import chore_of
from cloudpulse.diagnose.samples import where
from cloudpulse.diagnose.suspect import Suspect
from cloudpulse.model import signals
from cloudpulse.model.cause import Fix
from cloudpulse.model.frames import FRAMEWORKS, Calls, is_asleep
from cloudpulse.model.records import Call, Profile
from cloudpulse.model.text import duration

# Young objects are still looked at once.
REMOVABLE = 0.9
FIX = (
    "Once the data are loaded, call gc.freeze() and gc.set_threshold(1_000_000), so that Python no longer looks "
    "through them and collects less often. Objects that refer to each other, tensors among them, are then freed later."
)


def automatic_collection(change: Change) -> Suspect | None:
    samples = change.samples
    looks = [(each.collecting, seconds) for each, seconds in change.during.overlapping(Profile) if each.main]
    in_all = sum(share * seconds for share, seconds in looks) / max(
        sum(seconds for _, seconds in looks), 1e-9
    )
    asked_for = samples.share(_asks_for_it)
    # The two are sampled apart, so what the job asks for leaves a remainder by chance.
    if not samples or in_all <= 2 * asked_for:
        return None
    share = in_all - asked_for
    summary = f"Python's automatic garbage collection takes {share:.0%} of the time"
    if seconds := change.step_seconds_during:
        summary += f" ({duration(share * seconds)} a step)"
    # No stack says which of them were collecting, but a line that is to blame must have that much time.
    place = (
        where(change.during, _makes_objects) if samples.share(_makes_objects) >= REMOVABLE * share else None
    )
    return Suspect(
        share,
        f"{summary}, most likely for the objects that `{place.name}` makes" if place else summary,
        Fix(FIX),
        change.evidence(signals.MAIN_CPU),
        where=place,
        subject="garbage collection",
        removable=REMOVABLE * share,
        samples=samples.total,
    )


def _asks_for_it(calls: Calls) -> bool:
    return bool(calls) and (chore := chore_of(calls)) is not None and Call.COLLECT in chore.calls


def _makes_objects(calls: Calls) -> bool:
    return bool(calls) and calls[-1].package not in FRAMEWORKS and not is_asleep(calls)
