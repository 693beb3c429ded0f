"""A job's series and its notes, from either store, as one Run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cloudpulse.importers.grouping import separate_runs
from cloudpulse.importers.spans import overlap, shorter, span_of
from cloudpulse.importers.stores.window import Window
from cloudpulse.model.records import JobEnded, Record, Records, RunName
from cloudpulse.model.run import Run
from cloudpulse.model.text import count, printable
from cloudpulse.model.told import Told
from cloudpulse.recording.packed import unpack


def stored_runs(parts: Sequence[Run]) -> list[list[Run]]:
    """The parts of each run, the oldest run first. As with files, but that two names are never one run."""
    named: dict[str | None, list[Run]] = defaultdict(list)
    for run in parts:
        named[next((each.name for each in run.records.all(RunName)), None)].append(run)
    groups = ([runs[n] for n in places] for runs in named.values() for places in separate_runs(runs))
    return sorted(groups, key=lambda group: min(map(span_of, group)))


def with_notes(run: Run, name: str, series: Iterable[Mapping[str, str]], window: Window) -> Run:
    """`series` has the labels of each of the job's notes."""
    unpacked = [unpack(labels) for labels in series]
    replaced_until = max((note.time for note in unpacked if note and note.final), default=0.0)
    notes = sorted((n for n in unpacked if n and n.time >= replaced_until), key=lambda note: note.time)
    records: list[Record] = [*run.records]
    records.append(RunName(records[0].time, name))
    records += [each for note in notes if note.job for each in (note.job, *note.ranks)]
    for note in notes:
        if note.unit and run.progress:
            run = replace(run, progress=replace(run.progress, unit=note.unit))
        if note.ending and (note.ending.time or 0.0) <= window.end:
            records.append(JobEnded(max(note.time, records[0].time), note.ending))
    records += [note for note in _latest(notes) if _is_within(note, window)]
    if unread := unpacked.count(None):
        lack = f"{count(unread, 'note')} of {run.name} cannot be read, so incidents may be missing."
        run = replace(run, warnings=(f"{lack} The store cut its labels, or a newer CloudPulse sent it.",))
    return replace(run, name=f"{printable(name)}/{run.name}", records=Records(records))


def _latest(notes: Iterable[Told]) -> list[Told]:
    """The last word on each thing."""
    kept: list[Told] = []
    for note in notes:
        kept = [*(each for each in kept if note.final or not _are_on_one_thing(each, note)), note]
    return [note for note in kept if not note.withdrawn]


def _are_on_one_thing(one: Told, other: Told) -> bool:
    """An incident's number begins again with each watcher, and its start may be dated anew."""
    if one.finding and other.finding:
        return one.finding.key == other.finding.key
    if not (one.incident and one.incident.span and other.incident and other.incident.span):
        return False
    spans = one.incident.span, other.incident.span
    return overlap(*spans) >= (one.incident.id != other.incident.id) * shorter(*spans) / 2


def _is_within(note: Told, window: Window) -> bool:
    if not (note.incident and note.incident.span):
        return True
    start, end = note.incident.span
    return start < window.end and (end > window.start or note.incident.ongoing)
