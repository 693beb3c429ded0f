"""One report for the ranks or hosts of one run. Their clocks are taken to agree within a few seconds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from cloudpulse.analysis.budget import gpu_use, run_budget, whole_of
from cloudpulse.analysis.findings import findings_in, usual_of, with_forecasts
from cloudpulse.analysis.gpus import with_job_gpus
from cloudpulse.analysis.incidents import change_of, incident_of
from cloudpulse.analysis.one_run import detect, first_step_awaited, report_on, shifts_of
from cloudpulse.analysis.summary import rate_in
from cloudpulse.detect.episodes import Detection
from cloudpulse.diagnose.ranks.standing import findings_across
from cloudpulse.diagnose.ranks.straggler import blame
from cloudpulse.diagnose.ranks.table import table_of
from cloudpulse.diagnose.ranks.view import Rank, RankView, named
from cloudpulse.importers.grouping import IN_STEP, SKEW_S
from cloudpulse.model.cause import Cause
from cloudpulse.model.episode import Episode, Kind
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import JobFacts
from cloudpulse.model.report import Incident, LevelShift, RankSummary, Report
from cloudpulse.model.run import Progress, Run, Span
from cloudpulse.model.text import count, number, printable

# Each episode, with the place of the run that had it.
Group = list[tuple[Episode, int]]


def analyze_ranks(runs: Sequence[Run], sensitivity: float) -> Report:
    runs = [with_job_gpus(run) for run in runs]
    ranks = ranks_of(runs)
    detections = _detections(runs, sensitivity)
    groups = _overlapping([(e, n) for n, found in enumerate(detections) if found for e in found.episodes])
    # The rank that lost the most time stands for the run's rate.
    lost = [
        sum(episode.lost_seconds for episode in found.episodes) if found else -1.0 for found in detections
    ]
    lead = lost.index(max(lost))
    report = report_on(runs[lead], detections[lead])
    episodes = [
        replace(_fullest(group), start=group[0][0].start, end=max(episode.end for episode, _ in group))
        for group in groups
    ]
    if not groups and runs[lead].progress is None and (wait := first_step_awaited(runs[lead])):
        groups = [[(wait, lead)]]
    views = [_views(number, group, runs, ranks) for number, group in enumerate(groups, start=1)]
    incidents = [_incident(seen, group, runs) for seen, group in zip(views, groups, strict=True)]
    # Ranks keep in step, so one that prints none has the others' steps.
    stepping = [run if run.progress else replace(run, progress=runs[lead].progress) for run in runs]
    findings = _findings(stepping, ranks, episodes, report.progress.median_rate if report.progress else None)
    wholes = [
        RankView(rank, whole_of(run)) for run, rank in zip(stepping, ranks, strict=True) if len(run.times)
    ]
    worst = max(zip(incidents, views, strict=True), key=lambda pair: pair[0].lost_seconds, default=None)
    table = table_of(wholes, findings, *worst or ())
    # The others' budgets show only that they wait.
    slowest = next(
        (n for n, rank in enumerate(ranks) for row in table if row.blamed and _is(row, rank)), lead
    )
    budget = report.budget if slowest == lead else run_budget(stepping[slowest], episodes)
    whose = f" The rate is that of {ranks[lead].file}." if report.progress and ranks[lead].file else ""
    if budget:
        whose += f" The budget is that of {named([ranks[slowest]])}."
    # The ranks on one host see the same GPUs.
    gpus = {
        (rank.host, gpu.index): gpu for run, rank in zip(stepping, ranks, strict=True) for gpu in gpu_use(run)
    }
    rates = [found.median_rate for found in detections if found and found.median_rate]
    own = (text for run in runs for text in run.warnings)
    warnings = (*_unrelated(runs, rates), *report.warnings, *own, *_missing(runs))
    return replace(
        report,
        signals=tuple(dict.fromkeys(name for run in runs for name in run.columns)),
        incidents=tuple(incidents),
        budget=budget,
        ranks=table,
        gpus=tuple(gpus.values()),
        shifts=_shifts(runs, detections, episodes),
        findings=findings,
        notes=(
            # A short report shows only the first.
            *report.notes,
            f"{len(runs)} ranks{' or hosts' * any(rank.number is None for rank in ranks)}.{whose}",
        ),
        runs=(runs[lead], *runs[:lead], *runs[lead + 1 :]),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _detections(runs: Sequence[Run], sensitivity: float) -> list[Detection | None]:
    """The ranks of one recording share its steps, which are searched once."""
    firsts = {id(run.progress): run for run in reversed(runs)}
    by_steps = {steps: detect(run, sensitivity) for steps, run in firsts.items()}
    return [by_steps[id(run.progress)] for run in runs]


def _is(row: RankSummary, rank: Rank) -> bool:
    return (row.rank, row.host) == (rank.number, rank.host)


def _shifts(
    runs: Sequence[Run], detections: Sequence[Detection | None], episodes: Sequence[Episode]
) -> tuple[LevelShift, ...]:
    """Ranks keep in step, so the one that shows the most speaks for all. Another may have told one as an incident."""

    def own(run: Run, found: Detection) -> tuple[LevelShift, ...]:
        outside = (
            shift
            for shift in found.shifts
            if not any(each.start - SKEW_S <= (shift.start or 0.0) < each.end - SKEW_S for each in episodes)
        )
        return shifts_of(run, outside)

    return max(
        (own(run, found) for run, found in zip(runs, detections, strict=True) if found), key=len, default=()
    )


def _unrelated(runs: Sequence[Run], rates: Sequence[float]) -> list[str]:
    """Ranks run one script, in step. Files that only overlap in time may be anything."""
    scripts = sorted({job.name for run in runs if (job := run.records.latest(JobFacts))})
    if len(scripts) > 1:
        doubt = f"their scripts differ ({', '.join(scripts[:3])})"
    elif rates and max(rates) > IN_STEP * min(rates):
        doubt = f"their rates differ ({number(min(rates))} to {number(max(rates))} a second)"
    else:
        return []
    return [
        f"These were read as ranks of one run, but {doubt}. For two separate runs, use `cloudpulse compare`."
    ]


def runs_on(instance_id: str, runs: Sequence[Run]) -> list[int]:
    """The places of those that ran on it. One instance's metrics must not be laid on every host."""
    hosts = [rank.host for rank in ranks_of(runs)]
    if len(set(hosts)) == 1:
        return list(range(len(runs)))
    if places := [place for place, host in enumerate(hosts) if host == instance_id.strip().lower()]:
        return places
    raise CloudPulseError(
        f"None of these {len(runs)} hosts is known to be {printable(instance_id)}. "
        "Analyze that host's file alone, or leave out --instance-id."
    )


def _overlapping(episodes: Group) -> list[Group]:
    groups: list[Group] = []
    for episode, place in sorted(episodes, key=lambda pair: pair[0].start):
        if groups and any(
            episode.start < other.end + SKEW_S * (place != its_place) for other, its_place in groups[-1]
        ):
            groups[-1].append((episode, place))
        else:
            groups.append([(episode, place)])
    return groups


def _fullest(group: Group) -> Episode:
    return max((episode for episode, _ in group), key=lambda episode: episode.lost_seconds)


def _views(number: int, group: Group, runs: Sequence[Run], ranks: Sequence[Rank]) -> list[RankView]:
    episode, told_by = _fullest(group), {place for _, place in group}
    views = []
    for place, run in enumerate(runs):
        if place in told_by or _was_recorded(run, episode.slow):
            slowed, change = place in told_by or _slowed(run.progress, episode), change_of(run, episode)
            views.append(
                RankView(ranks[place], change, partial(incident_of, run, number, episode, change), slowed)
            )
    return views


def _incident(views: Sequence[RankView], group: Group, runs: Sequence[Run]) -> Incident:
    # The rank that has the cause may print no steps, or count them otherwise.
    episode = _fullest(group)
    teller = next(runs[place] for told, place in group if told is episode)
    has_counter = teller.progress is not None and teller.progress.has_counter
    steps = (round(episode.start_step), round(episode.end_step)) if has_counter else (None, None)
    incident = replace(blame(views), start_step=steps[0], end_step=steps[1])
    if incident.kind is Kind.DROP and incident.ongoing and not incident.rate_during:
        # Too short a silence for a stall. It was told as a possible one while it was watched.
        return replace(incident, kind=Kind.STALL, provisional=True)
    return incident


def _was_recorded(run: Run, spans: Sequence[Span]) -> bool:
    return len(run.times) > 0 and any(run.times[0] < end and start < run.times[-1] for start, end in spans)


def _slowed(progress: Progress | None, episode: Episode) -> bool | None:
    """For a rank that shows no episode of its own: it may be noisier, or watched only since the drop."""
    if progress is None or not episode.rate_before:
        return None
    during = rate_in(progress, episode.slow, progress.watched_until)
    if during is None:
        return None
    before = rate_in(progress, episode.healthy, progress.watched_until) or episode.rate_before
    return during / before < (1 + episode.rate_during / episode.rate_before) / 2


def ranks_of(runs: Sequence[Run]) -> list[Rank]:
    """A file goes by its name, or by its path where several have that name."""
    names = Counter(PurePath(path).name for path in {run.name for run in runs})
    ranks = []
    for run in runs:
        file = printable(name if names[name := PurePath(run.name).name] == 1 else run.name)
        host, job = run.records.host_name() or file, run.records.latest(JobFacts)
        rank = Rank.of(job, host)
        ranks.append(replace(rank, file=file) if names.total() > 1 or rank.number is None else rank)
    return ranks


def _missing(runs: Sequence[Run]) -> Iterator[str]:
    jobs = filter(None, (run.records.latest(JobFacts) for run in runs))
    if (unseen := max((job.count("WORLD_SIZE") or 0 for job in jobs), default=0) - len(runs)) > 0:
        yield f"The job has {count(unseen, 'more rank')} than these, where a cause would not show."


def _findings(
    runs: Sequence[Run], ranks: Sequence[Rank], episodes: Sequence[Episode], rate: float | None
) -> tuple[Cause, ...]:
    usuals = ((run, rank, usual_of(run, episodes, rate)) for run, rank in zip(runs, ranks, strict=True))
    found = findings_across(
        {RankView(rank, usual): findings_in(run, usual, rate) for run, rank, usual in usuals if usual}
    )
    for whole in {id(run.whole): run.whole for run in runs if run.whole}.values():
        found = with_forecasts(found, whole)
    return found
