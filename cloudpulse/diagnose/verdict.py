"""Ask every rule about an episode, and rank the answers."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from cloudpulse.diagnose.absent import absent_causes
from cloudpulse.diagnose.change import Change, NotMeasured
from cloudpulse.diagnose.coarse import may_be_chance, supported
from cloudpulse.diagnose.companions import moved_with
from cloudpulse.diagnose.gain import explained, gain_of, new_step
from cloudpulse.diagnose.job_gpus import all_gpus
from cloudpulse.diagnose.rules import RULES
from cloudpulse.diagnose.split import with_io_wait
from cloudpulse.diagnose.stacks import function_times, gains
from cloudpulse.diagnose.storage_wait import lost_to_io
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.suspect import Suspect
from cloudpulse.diagnose.unknown import held_from_outside, unexplained
from cloudpulse.model.cause import GPU_CAUSES, Cause, CauseId
from cloudpulse.model.episode import Episode
from cloudpulse.model.records import Records
from cloudpulse.model.report import Incident

# A cause that accounts for less of the lost time is listed, but behind "unknown".
EXPLAINS_LITTLE = 0.2
# Shares that differ by less are a tie, which the order of the rules settles.
TIE = 0.1
CROWDED = "Its own time is worth {:.1f}x. The gain may be far more, since the job's threads also queue for the cores."
LOADER_IS_NEXT = "The loader's workers would then set the pace, so to gain more, speed them up too."
WAITS_FOR_STORAGE = (CauseId.EBS_BURST, CauseId.DISK_THROTTLING, CauseId.MEMORY_PRESSURE)


def explain(
    number: int, episode: Episode, before: Stretch | None, during: Stretch, records: Records
) -> Incident:
    """The incident for an episode, given the signals of its healthy and its slow stretch."""
    change = change_in(episode, before, during, records)
    return replace(
        judge(change),
        id=number,
        start=episode.start,
        end=episode.end,
        ongoing=episode.ongoing,
        start_step=round(episode.start_step),
        end_step=round(episode.end_step),
        lost_seconds=episode.lost_seconds,
        also_moved=moved_with(change),
    )


def change_in(episode: Episode, before: Stretch | None, during: Stretch, records: Records) -> Change:
    recorded_before = before if before and before.signals else None
    return Change(recorded_before, during, episode.rate_before, episode.rate_during, episode.kind, records)


def ask(change: Change, causes: Iterable[CauseId]) -> tuple[dict[CauseId, list[Suspect]], list[CauseId]]:
    """The suspects in the order of the rules, and the causes whose rule found nothing."""
    answers: dict[CauseId, list[Suspect]] = {}
    for cause_id in causes:
        with suppress(NotMeasured):
            answer = RULES[cause_id].find(change)
            answers[cause_id] = [answer] if isinstance(answer, Suspect) else list(answer or ())
    mimicked = {suspect.passes_for for found in answers.values() for suspect in found}
    suspects = {cause_id: found for cause_id, found in answers.items() if found and cause_id not in mimicked}
    return suspects, [cause_id for cause_id in answers if cause_id not in suspects]


def _sharing_the_loss(answers: dict[CauseId, list[Suspect]]) -> dict[CauseId, Suspect]:
    """One suspect a cause. What may be an effect keeps only the time that earlier causes leave."""
    suspects: dict[CauseId, Suspect] = {}
    for cause_id, (suspect, *_) in answers.items():
        taken = max((earlier.share for earlier in suspects.values()), default=0.0)
        is_effect = RULES[cause_id].often_effect
        suspects[cause_id] = replace(suspect, share=min(suspect.share, 1 - taken)) if is_effect else suspect
    # The loader is code too. At one line they are one cause, however the stacks happened to share it out.
    loader, code = suspects.get(CauseId.INPUT_STARVATION), suspects.get(CauseId.JOB_CODE)
    if loader and code and loader.where and loader.where == code.where:
        del suspects[CauseId.JOB_CODE]
        taken = max((other.share for other in suspects.values() if other is not loader), default=0.0)
        share = max(loader.share, min(loader.share + code.share, 1 - taken))
        suspects[CauseId.INPUT_STARVATION] = replace(loader, share=share)
    return suspects


def judge(change: Change) -> Incident:
    """What the signals say of a slowdown. When it was, and what it cost, are the caller's to add."""
    assert change.kind and change.rate_during is not None, "A whole run has findings, and no verdict."
    incident = Incident(
        id=1,
        kind=change.kind,
        start=None,
        end=None,
        ongoing=False,
        start_step=None,
        end_step=None,
        rate_before=change.rate_before,
        rate_during=change.rate_during,
        lost_seconds=0.0,
        causes=(),
        absent=absent_causes(change.records) - (GPU_CAUSES if all_gpus([change.during]) else set()),
        functions=function_times(change, gains(change)),
        budget_before=change.budget_before,
        budget_during=change.budget,
    )
    if held := held_from_outside(change):
        return replace(incident, causes=(cause_of(change, CauseId.UNKNOWN, held),))
    answers, not_found = ask(change, RULES)
    answers = {cause: found for cause, found in answers.items() if not may_be_chance(change, found[0])}
    suspects = _sharing_the_loss(answers)
    straggler = suspects.get(CauseId.STRAGGLER)
    for_peers = max(change.lost_to_peers, straggler.share if straggler else 0.0)
    ruled_out = tuple(each for each in not_found if RULES[each].rules_out(change, for_peers))
    not_measured = tuple(each for each in RULES if each not in (*answers, *ruled_out))
    causes = [cause_of(change, cause_id, suspects[cause_id]) for cause_id in _ranked(suspects)]
    if all(suspect.share < EXPLAINS_LITTLE for suspect in suspects.values()):
        causes.insert(0, cause_of(change, CauseId.UNKNOWN, unexplained(change, ruled_out)))
    # The lost time can be spent only once.
    causes[1:] = [cause.in_doubt() for cause in causes[1:]]
    split = change.time_split()
    if causes[0].id in WAITS_FOR_STORAGE and lost_to_io(change):
        split = with_io_wait(split)
    return replace(
        incident, causes=tuple(causes), time_split=split, ruled_out=ruled_out, not_measured=not_measured
    )


def _ranked(suspects: dict[CauseId, Suspect]) -> list[CauseId]:
    left, ranked = dict(suspects), []
    while left:
        most = max(suspect.share for suspect in left.values())
        tied = [cause_id for cause_id, suspect in left.items() if suspect.share >= most - TIE]
        ranked.append(min(tied, key=lambda cause_id: left[cause_id].indirect))
        del left[ranked[-1]]
    return ranked


def cause_of(change: Change, cause_id: CauseId, suspect: Suspect) -> Cause:
    step, seconds, fix = new_step(change, cause_id, suspect), change.step_seconds_during, suspect.fix
    share = explained(change, suspect) if suspect.has_gain and cause_id is not CauseId.UNKNOWN else None
    if step and step.is_held_by_the_loader and not fix.command:
        fix = replace(fix, text=f"{fix.text} {LOADER_IS_NEXT}")
    gain = gain_of(change, cause_id, step)
    if step and gain is None and not fix.command:
        fix = replace(fix, text=f"{fix.text} {CROWDED.format(step.gain)}")
    return Cause(
        cause_id,
        supported(change, suspect),
        suspect.summary,
        fix,
        suspect.evidence,
        change.host_name,
        function=suspect.function,
        where=suspect.where,
        subject=suspect.subject,
        step_seconds=share * seconds if share is not None and seconds else None,
        gain=gain,
        share=share,
    )
