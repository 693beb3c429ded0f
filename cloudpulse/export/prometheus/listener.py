"""`--prometheus`: the sampling loop leaves its latest here, and a page is made only when one is asked for."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from cloudpulse.export.label import Label
from cloudpulse.export.listener import Listener, Say
from cloudpulse.export.prometheus.server import MetricsServer
from cloudpulse.export.prometheus.signal_series import SignalSeries
from cloudpulse.export.story import Story
from cloudpulse.model import signals, steady_clock
from cloudpulse.model.cause import Cause
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Event
from cloudpulse.model.prometheus_names import (
    HOST_LABEL,
    JOB_LABEL,
    LAST_SAMPLE,
    NOTES,
    PREFIX,
    RATE,
    RUN_LABEL,
    SERIES,
)
from cloudpulse.model.report import Incident
from cloudpulse.model.status import ProbeState, Status
from cloudpulse.model.text import printable

WATCHING = f"{PREFIX}watching"
TELLS_END = f"{PREFIX}tells_its_end"
HEALTHY_RATE = f"{PREFIX}healthy_iterations_per_second"
INCIDENT_OPEN = f"{PREFIX}incident_open"
INCIDENT = f"{PREFIX}incident"
INCIDENTS = f"{PREFIX}incidents_total"
LOST = f"{PREFIX}lost_seconds_total"
DIED = f"{PREFIX}died"
PHASE = f"{PREFIX}phase_ratio"
FINDING = f"{PREFIX}finding"
FINDING_GAIN = f"{PREFIX}finding_gain_ratio"
PROBE_UP = f"{PREFIX}probe_up"
PROBE_FAILING = f"{PREFIX}probe_failing"
# An ending is shown to one more scrape, if that is due this soon. The page then takes a moment to go out.
LAST_SCRAPE_S, SCRAPE_SLACK_S, SENDING_S = 20.0, 2.0, 0.2
# Nobody waits for a service's watcher, so it can wait out Prometheus's default interval.
SERVICES_LAST_SCRAPE_S = 65.0


def _help(signal: signals.Signal) -> str:
    """The catalog's meanings speak of a row and its units, so the series points to its column."""
    label = " ".join(signal.label.format("" if signal.name.startswith("gpu") else "one disk's").split())
    return f"{label[0].upper()}{label[1:]}. Column {signal.name.format('N')} of the recording."


HELP = {series.name: _help(signals.CATALOG[name]) for name, series in SERIES.items()} | {
    **{name: f"1, with the watcher's note on the {topic} in its labels." for topic, name in NOTES.items()},
    TELLS_END: "1 if scrapes are close enough for one to see how the job ends, else 0.",
    WATCHING: "1 while a job is watched, else 0.",
    LAST_SAMPLE: "When the last sample was taken.",
    RATE: "Steps a second over the last few seconds or steps. 0 while a step is overdue.",
    HEALTHY_RATE: "The job's rate when it is well.",
    INCIDENT_OPEN: "1 while the job is slow or stalled, else 0.",
    INCIDENT: "1 for the open incident, with its kind and its likeliest cause.",
    INCIDENTS: "Incidents so far. A relapse is not a new one.",
    LOST: "Time lost to incidents, the open one included.",
    DIED: "1 once the job has died, with how. A job that finishes has none.",
    PHASE: "The share of recent wall time that the job spent in this phase.",
    FINDING: "1 for each thing that holds the job back, or is about to.",
    FINDING_GAIN: "The most that the finding's fix could multiply the rate by.",
    PROBE_UP: "1 if the source works, else 0.",
    PROBE_FAILING: "1 if the source fails or hangs. One with nothing to offer here is neither up nor failing.",
}


_Labels = tuple[tuple[str, str], ...]


@lru_cache(maxsize=1024)
def _text_of(name: str, labels: _Labels) -> tuple[str, str]:
    """The family's head, and the series' line up to its value. The library's writing of those would double our cost."""
    family = Metric(
        name.removesuffix("_total"), HELP[name], "counter" if name.endswith("_total") else "gauge"
    )
    family.add_sample(name, dict(labels), 0)
    text = generate_latest(SimpleNamespace(collect=lambda: [family])).decode()
    head, _, line = text.removesuffix("0.0\n").rpartition("\n")
    return f"{head}\n", line


class PrometheusExport(Listener):
    def __init__(self, address: str, say: Say) -> None:
        self.server: MetricsServer = MetricsServer(address, self.page)
        self._say = say
        self._status: Status | None = None
        self._ending: Ending | None = None
        self._patience = LAST_SCRAPE_S
        self._scrapes: deque[float] = deque(maxlen=2)
        self._end_was_scraped = threading.Event()

    def started(self, label: Label) -> None:
        self._story = Story(label)
        self._patience = SERVICES_LAST_SCRAPE_S if self.server.is_parents else LAST_SCRAPE_S
        self._scrapes.clear()
        self._label = label
        self._lock = threading.Lock()
        self._signals = SignalSeries()
        self._lost: dict[int, float] = {}
        self._findings: dict[object, Cause] = {}
        self.server.serve()
        self._say(f"Serving metrics at {self.server.url}.")

    def sampled(self, time: float, values: Mapping[str, float], unit: str) -> None:
        with self._lock:
            self._signals.add(time, values)

    def told(self, event: Event, incident: Incident, unit: str) -> None:
        self._count(incident)

    def judged(self, status: Status) -> None:
        if status.incident:
            self._count(status.incident)
        with self._lock:
            self._findings |= {cause.key: cause for cause in status.findings}
        self._story.judged(status)
        self._status = status

    def job_ended(self, ending: Ending) -> None:
        self._story.close(ending)
        self._ending, self._status = ending, None

    def ended(self) -> None:
        """The job's series end with it, or its last rate would seem to go on."""
        self._status, ending, scrapes = None, self._ending, list(self._scrapes)
        # Whoever pressed Ctrl-C knows, and is waiting for the prompt. One look at the page is no scraper yet.
        is_scraped = len(scrapes) > 1 or (
            scrapes and (self.server.is_parents or (ending and ending.is_death))
        )
        if ending and ending.signal != "SIGINT" and is_scraped:
            interval = scrapes[-1] - scrapes[0] or LAST_SCRAPE_S - SCRAPE_SLACK_S
            due = scrapes[-1] + interval + SCRAPE_SLACK_S - time.monotonic()
            if due <= self._patience and self._end_was_scraped.wait(due):
                time.sleep(SENDING_S)

    def page(self) -> bytes:
        status, ending = self._status, self._ending
        run: _Labels = ()
        families: dict[str, str] = {}

        def add(name: str, value: float | None, **labels: str) -> None:
            if value is not None:
                head, series = _text_of(name, (*run, *labels.items()))
                number = floatToGoString(value)  # type: ignore[no-untyped-call]
                families[name] = f"{families.get(name, head)}{series}{number}\n"

        add(WATCHING, status is not None)
        self._scrapes.append(time.monotonic())
        if status:
            add(TELLS_END, 0 < self._scrapes[-1] - self._scrapes[0] <= self._patience - SCRAPE_SLACK_S)
        if status or ending:
            run = tuple(self._run_labels().items())
            for note in self._story.notes:
                add(NOTES[note.topic], 1, **dict(note.labels))
        if ending:
            if ending.is_death:
                add(DIED, 1, ending=ending.id.value, rank="" if ending.rank is None else str(ending.rank))
            self._end_was_scraped.set()
        elif status:
            self._measure(status, add)
        return "".join(families.values()).encode()

    def _measure(self, status: Status, add: Callable[..., None]) -> None:
        with self._lock:
            lost, measured = list(self._lost.values()), list(self._signals.values())
            findings = [cause for key, cause in self._findings.items() if key not in status.gone]
        add(LAST_SAMPLE, steady_clock.to_wall(status.time))
        add(RATE, status.rate)
        add(HEALTHY_RATE, status.healthy_rate)
        add(INCIDENTS, len(lost))
        add(LOST, sum(lost))
        add(INCIDENT_OPEN, status.incident is not None)
        if incident := status.incident:
            cause = incident.causes[0]
            labels = {
                "kind": incident.kind.value,
                "cause": cause.id.value,
                "confidence": cause.confidence.value,
            }
            add(INCIDENT, 1, **labels, provisional=str(incident.provisional).lower())
        if budget := status.current_budget:
            for phase, share in budget.phases.items():
                add(PHASE, share, phase=phase.value)
        for finding in findings:
            which = {
                "cause": finding.id.value,
                "function": printable(finding.where.name) if finding.where else "",
            }
            add(FINDING, 1, **which, confidence=finding.confidence.value)
            add(FINDING_GAIN, finding.gain, **which)
        for series, value in measured:
            device = {series.device_label: series.device} if series.device_label and series.device else {}
            add(series.name, value, **device)
        for name, health in sorted(status.probes().items()):
            probe = name.replace(" ", "_")
            add(PROBE_UP, health is ProbeState.UP, probe=probe)
            add(PROBE_FAILING, health is ProbeState.FAILING, probe=probe)

    def _run_labels(self) -> dict[str, str]:
        labels = {RUN_LABEL: self._label.name, HOST_LABEL: self._label.host, JOB_LABEL: self._label.job_id}
        return {key: printable(value) for key, value in labels.items() if value}

    def _count(self, incident: Incident) -> None:
        # An estimate that is revised downwards would read as a restart of the counter.
        with self._lock:
            self._lost[incident.id] = max(self._lost.get(incident.id, 0.0), incident.lost_seconds)
