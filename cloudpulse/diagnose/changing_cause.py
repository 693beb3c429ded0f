"""A slow time whose cause changes. Judged as a whole, it would be blamed on what is long gone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cloudpulse.diagnose.gpu_owners import RateOver
from cloudpulse.diagnose.stretch import Stretch
from cloudpulse.diagnose.verdict import explain
from cloudpulse.model.cause import Cause, Confidence
from cloudpulse.model.episode import Episode, Kind
from cloudpulse.model.records import Records
from cloudpulse.model.report import Incident
from cloudpulse.model.run import Span

# The latest phase is this share of the last dip, within these seconds.
LATEST_SHARE, SHORTEST_PHASE_S, LONGEST_PHASE_S = 0.1, 12.0, 120.0
# A relapse is told within seconds, and must not be blamed on the first dip's cause unseen.
FEWEST_ROWS = 2


def explain_as_it_stands(
    number: int,
    episode: Episode,
    before: Stretch | None,
    during: Stretch,
    records: Records,
    summarise_since: Callable[[float], Stretch],
    rate_over: RateOver,
) -> Incident:
    """The incident for an episode. While it goes on, its latest phase is judged apart as well."""
    whole = replace(explain(number, episode, before, during, records), provisional=episode.provisional)
    span = _latest_phase(episode)
    if span is None or (lately := summarise_since(span[0])).rows < FEWEST_ROWS:
        return whole
    phase = replace(episode, rate_during=rate_over(span) or episode.rate_during)
    return _with_latest_cause(whole, explain(number, phase, before, lately, records))


def _latest_phase(episode: Episode) -> Span | None:
    """The end of the slow time, where enough came before it to have had another cause."""
    if not episode.ongoing or episode.kind in (Kind.STALL, Kind.SLOW_START) or not episode.rate_during:
        return None
    start, end = episode.slow[-1]
    seconds = min(max(LATEST_SHARE * (end - start), SHORTEST_PHASE_S), LONGEST_PHASE_S)
    return (max(start, end - seconds), end) if end - episode.slow[0][0] > 1.5 * seconds else None


def _with_latest_cause(whole: Incident, latest: Incident) -> Incident:
    """What holds the job back now comes first, if it is certain and an earlier cause has ended."""
    ended = [cause for cause in _weighty(whole) if cause.id in latest.ruled_out]
    if not ended:
        return whole
    if latest.causes[0].confidence is not Confidence.HIGH:
        # It seems to be over, but what took its place is not certain yet.
        doubted = (
            replace(each, confidence=Confidence.MEDIUM) if each in ended else each for each in whole.causes
        )
        return replace(whole, causes=tuple(doubted))
    earlier = (
        replace(cause, confidence=Confidence.MEDIUM, summary=f"Earlier, and over now: {cause.summary}")
        for cause in ended
    )
    return replace(
        whole,
        causes=(latest.causes[0], *earlier, *latest.causes[1:]),
        time_split=latest.time_split,
        functions=latest.functions,
        ruled_out=tuple(cause_id for cause_id in whole.ruled_out if cause_id in latest.ruled_out),
    )


def are_unrelated(one: Incident, other: Incident) -> bool:
    """Whether each has a certain cause, which played no part to speak of in the other."""
    return all(
        own.causes[0].confidence is Confidence.HIGH
        and own.causes[0].id not in (cause.id for cause in _weighty(rest))
        and own.causes[0].id not in rest.not_measured
        for own, rest in ((one, other), (other, one))
    )


def _weighty(incident: Incident) -> list[Cause]:
    return [cause for cause in incident.causes if cause.confidence is not Confidence.LOW]
