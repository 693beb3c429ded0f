"""Takes one sample from all the probes, whatever any one of them does."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from cloudpulse.host.job import Job
from cloudpulse.host.poller import retry_delay
from cloudpulse.host.root import HostRoot
from cloudpulse.model import signals, steady_clock
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.records import Notice, Record
from cloudpulse.model.rest import MOST_RESTING_ROWS
from cloudpulse.model.run import Sample
from cloudpulse.model.status import ProbeState
from cloudpulse.probes.probe import Draft, JobProbe, Probe, why_it_failed
from cloudpulse.probes.table import LINUX, Table, elsewhere
from cloudpulse.probes.worker import Worker

# A failing probe is tried again at the next sample, and then after pauses that double between these.
RETRY_SECONDS = (2, 60)
# With more of its memory in use a job may be killed at any moment, and its last rows have to say why.
ROOMY = 0.75


@dataclass(eq=False)
class _Source:
    name: str
    probe: Probe
    health: ProbeState = ProbeState.OFF
    has_offered: bool = False
    reading: bool = False
    failures: int = 0
    retry_at: float = float("-inf")

    def answered(self, has_values: bool, records: list[Record]) -> None:
        """An empty answer is everyday: between two readings, or on a machine without the device."""
        self.failures = 0
        complains = any(isinstance(record, Notice) and record.source == self.name for record in records)
        if has_values or not all(isinstance(record, Notice) for record in records):
            self.has_offered = True
        if complains and not has_values:
            self.health = ProbeState.FAILING if self.has_offered else ProbeState.OFF
        else:
            self.health = ProbeState.UP if self.has_offered else ProbeState.OFF

    def back_off(self, clock: float) -> None:
        self.retry_at = clock + (self.failures and retry_delay(self.failures, *RETRY_SECONDS))
        self.failures += 1


class Sampler:
    """Samples a job and its machine, or with no job the machine at `root` alone."""

    def __init__(
        self,
        job: Job | None,
        root: HostRoot | None = None,
        *,
        table: Table | None = None,
        without: Collection[type[Probe]] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        root = root or (job.root if job else HostRoot())
        self._job = job
        self._clock = clock
        self._worker = Worker()
        self._records: deque[Record] = deque()
        self._noticed: set[str] = set()
        self._draft: Draft | None = None
        self._rests_left = 0
        self._sources: list[_Source] = []
        self._left_out: list[tuple[str, ProbeState]] = []
        for name, kind in table or (LINUX if root.is_linux else elsewhere()):
            if (job or not issubclass(kind, JobProbe)) and kind not in without:
                try:
                    self._sources.append(_Source(name, kind(root, job)))
                except Exception as error:  # noqa: BLE001 - one source must not stop the others
                    self._records.append(Notice(steady_clock.now(), name, why_it_failed(name, error)))
                    self._left_out.append((name, _health_after(error, has_offered=False)))
        self._sources = _in_order(self._sources)
        columns = {column: None for source in self._sources for column in source.probe.columns}
        self.columns = sorted(columns, key=_place_in_catalog)

    def sample(self, urgent: bool = False, stack_rate: int = 0, may_rest: bool = False) -> Sample:
        """The first sample has levels only, since a rate needs two readings.

        `urgent` says that the job seems slow: its stacks are then sampled at once, and often.
        `may_rest` says that it is well: most probes are then read only at every few samples.
        """
        draft = self._draft = Draft(steady_clock.now(), self._clock(), self._records, urgent, stack_rate)
        draft.is_resting = was_resting = may_rest and self._rests_left > 0
        due = []
        for source in self._sources:
            if source.reading:
                source.health = ProbeState.FAILING
                draft.notice(
                    source.name, f"Reading the {source.name} source hangs. It is left out until it answers."
                )
            elif draft.clock >= source.retry_at:
                due.append(partial(self._read, source, draft))
        self._worker.run(due)
        self._draft = None
        if draft.is_resting:
            self._rests_left -= 1
        else:
            # The reading that cuts a rest short mixes two states, so the next one is to hold in its place.
            self._rests_left = 0 if was_resting or not self._is_settled(draft.values) else MOST_RESTING_ROWS
        return Sample(dict(draft.values), tuple(self._new_records()), draft.is_resting)

    def health(self) -> dict[str, ProbeState]:
        """Each source as of the last sample. Any thread may ask."""
        found = [*self._left_out, *((source.name, source.health) for source in self._sources)]
        return {name: health for state in ProbeState for name, health in found if health is state}

    def close(self) -> None:
        self._worker.close()
        for source in self._sources:
            # A hung probe is still using its files.
            if not source.reading:
                source.probe.close()
        self._sources = []

    def _is_settled(self, row: Mapping[str, float]) -> bool:
        """Short-lived workers would go unseen in a rest."""
        if not self._job or row.get(signals.WORKER_STARTS) != 0:
            return False
        has_room = row.get(signals.MEM_AVAILABLE, 0.0) > (1 - ROOMY) * row.get(signals.MEM_TOTAL, 0.0)
        return has_room and row.get(signals.CGROUP_ANON, 0.0) < ROOMY * row.get(
            signals.MEMORY_LIMIT, math.inf
        )

    def _read(self, source: _Source, draft: Draft) -> None:
        if draft.is_resting and source.probe.rests:
            return
        source.reading = True
        try:
            draft.clock = self._clock()
            records_before = len(self._records)
            values = source.probe.read(draft)
            source.probe.files.close_unused()
        except Exception as error:  # noqa: BLE001 - one source must not stop the others
            source.back_off(self._clock())
            # The files of a job that has ended go with it, which is no news.
            if self._job is None or self._job.alive():
                source.health = _health_after(error, source.has_offered)
                draft.notice(source.name, why_it_failed(source.name, error))
        else:
            if draft is self._draft:
                measured = {column: value for column, value in values.items() if value is not None}
                draft.values.update(measured)
                source.answered(bool(measured), list(self._records)[records_before:])
            else:
                source.health = ProbeState.FAILING
                # Too late for its sample, though its records go with the next one.
                draft.notice(source.name, f"The {source.name} source is slow to answer, so it has gaps.")
                source.back_off(self._clock())
        finally:
            source.reading = False

    def _new_records(self) -> Iterator[Record]:
        while self._records:
            record = self._records.popleft()
            if isinstance(record, Notice):
                if record.source in self._noticed:
                    continue
                self._noticed.add(record.source)
            yield record


def _health_after(error: Exception, has_offered: bool) -> ProbeState:
    """A source that has worked, and then has nothing to offer, is failing."""
    return ProbeState.OFF if isinstance(error, Unavailable) and not has_offered else ProbeState.FAILING


def _in_order(sources: list[_Source]) -> list[_Source]:
    """As given, except that each comes after all those that provide what it needs."""
    ordered: list[_Source] = []

    def place(source: _Source) -> None:
        if source not in ordered:
            for other in sources:
                if {*other.probe.columns, *other.probe.leaves} & set(source.probe.needs):
                    place(other)
            ordered.append(source)

    for source in sources:
        place(source)
    return ordered


def _place_in_catalog(column: str) -> int:
    for place, name in enumerate(signals.CATALOG):
        if name == column or (column not in signals.CATALOG and signals.device_of(name, column)):
            return place
    return len(signals.CATALOG)
