"""A run that Prometheus scraped, read back: one Run for each job on each agent.

Every query names a range. A plain selector would repeat a job's last sample for five minutes after it ended.
"""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cloudpulse.importers.arrays import all_times, interval, on_rows
from cloudpulse.importers.stores.notes import with_notes
from cloudpulse.importers.stores.prometheus_api import Samples, Server
from cloudpulse.importers.stores.window import EVERY_NAME, Window, listing
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.prometheus_names import (
    HOST_LABEL,
    JOB_LABEL,
    LAST_SAMPLE,
    NOTES,
    RUN_LABEL,
    SERIES,
    column_for,
)
from cloudpulse.model.records import HostFacts, Records
from cloudpulse.model.run import Floats, Progress, Run, Span
from cloudpulse.model.text import printable, quoted
from cloudpulse.model.units import HOUR
from cloudpulse.recording.steps import find_holes, progress_from_columns

# Prometheus refuses a query of over 11,000 points a series.
MAX_POINTS = 10_000
SEARCH_STEP_S = 300
# Each agent has one of these, whether or not it finds steps.
SIGNS_OF_LIFE = (signals.STEP, signals.RATE, signals.CPU_BUSY)
PROGRESS = (signals.STEP, signals.RATE, signals.STEP_AGE, signals.ASIDE)
# Raw samples are read in pages of this many agent-hours: under a million samples at a scrape a second.
PAGE_AGENT_HOURS = 64
# Beyond this many rows over all agents, signals are averaged over longer periods. Steps never are.
MAX_ROWS = 100_000


class Agent(NamedTuple):
    """A job's name and host may improve in its first seconds, so they count only where it has no id."""

    run: str
    host: str
    instance: str
    job: str = ""

    @classmethod
    def named(cls, samples: Samples) -> Agent:
        instance = samples.labels.get("instance", "")
        return cls(
            samples.labels.get(RUN_LABEL, ""),
            samples.labels.get(HOST_LABEL) or instance or "unknown",
            instance,
        )

    @classmethod
    def of(cls, samples: Samples) -> Agent:
        job, agent = samples.labels.get(JOB_LABEL), cls.named(samples)
        return cls("", "", agent.instance, job) if job else agent


def read_prometheus(url: str, name: str | None, window: Window) -> list[Run]:
    server = Server(url)
    name, span, agent_count = _find(server, name, window)
    of_run = (
        f'{RUN_LABEL}!=""' if name == EVERY_NAME else f"{RUN_LABEL}={json.dumps(name, ensure_ascii=False)}"
    )
    scraped = _raw_samples(server, of_run, span, agent_count)
    if not scraped:
        raise CloudPulseError(f"The run {quoted(name)} has no data {window}. Change --since and --until.")
    scrapes = {agent: all_times(each.times for each in found) for agent, found in scraped.items()}
    start, end = min(times[0] for times in scrapes.values()), max(times[-1] for times in scrapes.values())
    rows = min(MAX_POINTS, MAX_ROWS / len(scrapes))
    step = max(1, round(max(map(interval, scrapes.values()))), math.ceil((end - start) / rows))
    averaged = _averages(server, of_run, (start, end), step)

    notes = _notes(server, of_run, (span[0], min(span[1] + SEARCH_STEP_S, window.end)))
    on_host = Counter(agent.host for agent in scrapes)
    runs = []
    for agent in sorted(scrapes):
        its_name, host, *_ = Agent.named(max(scraped[agent], key=lambda samples: samples.times[-1]))
        label = f"{host}@{agent.job}" if agent.job else host if on_host[host] == 1 else agent.instance
        progress = _progress(*_columns(scraped[agent]))
        facts = HostFacts(float(scrapes[agent][0]), printable(host), "")
        times, columns = _columns(averaged[agent])
        run = Run(printable(label), progress, times, columns, records=Records([facts]))
        runs.append(with_notes(run, its_name, notes[agent], window))
    return runs


def _notes(server: Server, of_run: str, span: Span) -> dict[Agent, list[dict[str, str]]]:
    selector = f'{{__name__=~"{"|".join(NOTES.values())}",{of_run}}}[{math.ceil(span[1] - span[0])}s]'
    found = defaultdict(list)
    for samples in server.over(f"last_over_time({selector})", span[1], span[1], 1):
        found[Agent.of(samples)].append(samples.labels)
    return found


def _find(server: Server, name: str | None, window: Window) -> tuple[str, Span, int]:
    """The run's name, its time, and the most agents that it had at once."""
    step = max(SEARCH_STEP_S, math.ceil((window.end - window.start) / MAX_POINTS))
    alive = " or ".join(f"count_over_time({SERIES[column].name}[{step}s])" for column in SIGNS_OF_LIFE)
    first = window.end - step * (math.ceil((window.end - window.start) / step) - 1)
    answer = server.over(f"count by ({RUN_LABEL}) ({alive})", first, window.end + 1, step)
    runs = {each.labels.get(RUN_LABEL, ""): each for each in answer}
    if name is None and len(runs) > 1:
        raise CloudPulseError(
            f"{server.address} has several runs: {listing(runs)}. Choose one with --name, or all with --name '*'."
        )
    if name == EVERY_NAME and runs:
        runs[name] = server.over(f"count({alive})", first, window.end + 1, step)[0]
    chosen = next(iter(runs), "") if name is None else name if name in runs else name.strip()
    if chosen in runs and (span := window.wanted((runs[chosen].times - step).tolist(), step)):
        return chosen, span, int(runs[chosen].values.max())
    what = "no CloudPulse series" if name is None else f"no run {quoted(name)}"
    advice = "Check that it scrapes `cloudpulse watch --prometheus`, or look further back with --since."
    raise CloudPulseError(
        f"{server.address} has {what} {window}. {f'It has: {listing(runs)}.' if runs else advice}"
    )


def _raw_samples(server: Server, of_run: str, span: Span, agent_count: int) -> dict[Agent, list[Samples]]:
    names = "|".join(sorted({LAST_SAMPLE, *(SERIES[column].name for column in (*PROGRESS, *SIGNS_OF_LIFE))}))
    found = defaultdict(list)
    edges = [*np.arange(*span, PAGE_AGENT_HOURS * HOUR / agent_count), span[1]]
    for start, end in pairwise(edges):
        query = f'{{__name__=~"{names}",{of_run}}}[{math.ceil(1000 * (end - start)) + 1}ms]'
        for samples in server.at(query, end):
            found[Agent.of(samples)].append(samples)
    return found


def _averages(server: Server, of_run: str, span: Span, step: int) -> dict[Agent, list[Samples]]:
    """A query for each name, since a function drops the name and two series may differ in nothing else."""
    start, end = span
    found = defaultdict(list)
    for column, series in SERIES.items():
        if column in PROGRESS:
            continue
        # Before version 3, a range includes both its ends.
        selector = f"{series.name}{{{of_run}}}[{1000 * step - 1}ms]"
        function = "max_over_time" if series.is_summed else "avg_over_time"
        for samples in server.over(f"{function}({selector})", start, end + step - 0.001, step):
            values = samples.values / series.scale
            if series.is_summed:
                values = np.diff(values, prepend=values[0]).clip(min=0)
            labels = {**samples.labels, "__name__": series.name}
            found[Agent.of(samples)].append(Samples(labels, np.minimum(samples.times, end), values))
    return found


def _columns(found: Sequence[Samples]) -> tuple[Floats, dict[str, Floats]]:
    def name_of(samples: Samples) -> str | None:
        series = samples.labels.get("__name__", "")
        return series if series == LAST_SAMPLE else column_for(series, samples.labels)

    times = all_times(each.times for each in found)
    return times, on_rows(
        times, ((name, each.times, each.values) for each in found if (name := name_of(each)))
    )


def _progress(times: Floats, columns: Mapping[str, Floats]) -> Progress | None:
    """The counter misses nothing between two scrapes, as the rate does."""
    steps = columns.get(signals.STEP)
    holes = find_holes(times, np.ones(len(times), dtype=bool))
    if signals.ASIDE in columns:
        holes = np.where(columns[signals.ASIDE] > 0, np.diff(times, prepend=times[0]), holes)
    if steps is None:
        progress = progress_from_columns(times, rates=columns.get(signals.RATE), holes=holes)
    else:
        progress = progress_from_columns(times, steps, ages=_ages(times, columns), holes=holes)
    return progress if progress and len(progress.times) > 1 else None


def _ages(times: Floats, columns: Mapping[str, Floats]) -> Floats:
    """How long before each scrape its count was reached. A scrape gets the last sample, however old."""
    lags = times - columns.get(LAST_SAMPLE, times)
    # The freshest sample shows how far apart the agent's clock and the server's are.
    return np.nan_to_num(lags - np.nanmin(lags)) + np.nan_to_num(columns.get(signals.STEP_AGE, 0.0))
