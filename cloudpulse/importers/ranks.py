"""Tell the recordings of several ranks or hosts from the several files of one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from cloudpulse.importers.grouping import RunPart, is_named_after
from cloudpulse.importers.join import join
from cloudpulse.importers.spans import are_side_by_side
from cloudpulse.model import signals
from cloudpulse.model.ranks import RankSplitter, split_column, split_values
from cloudpulse.model.records import JobFacts, OfRank, Records
from cloudpulse.model.run import Run
from cloudpulse.model.text import quoted

# Of the columns in either. A table of the user's own may share a few with the recording of its job.
ALIKE = 0.5


def by_rank(runs: Sequence[Run]) -> list[Run]:
    """One run for each rank, whatever the order of the files, and though one was named twice."""
    return [rank for run in _by_watch(runs) for rank in ranks_in(run)]


def ranks_in(run: Run) -> list[Run]:
    """Each rank of a recording that has several, as if it had been watched alone. Any other run stays as it is."""
    columns, own = split_values(run.columns)
    if not own:
        return [run]
    records = RankSplitter().records(list(run.records))
    whole = replace(
        run, columns=columns, records=Records(r for r in run.records if not isinstance(r, OfRank))
    )
    # As in RankSplitter, the first stands for the job while no rank runs.
    none_ran = np.ones(len(run.times), dtype=bool)
    for name in run.columns.keys() - columns.keys():
        none_ran &= np.isnan(run.columns[name])
    first = own[min(own)]
    for name in first.keys() & columns.keys():
        if first[name] is not columns[name]:
            first[name] = np.where(none_ran, columns[name], first[name])
    for rank in own.keys() - records.keys():  # Its sidecar is lost.
        facts = JobFacts(float(run.times[0]), 0, "", environment={"RANK": str(rank)})
        records[rank] = [*whole.records, facts]
    return [
        replace(run, columns=own[rank], records=Records(records[rank]), whole=whole) for rank in sorted(own)
    ]


def _by_watch(runs: Sequence[Run]) -> list[Run]:
    """One run for each rank or host that was watched by itself."""
    unique = list({_fingerprint(run): run for run in runs}.values())
    ranks = [run for run in unique if any(_are_peers(run, other) for other in unique if other is not run)]
    # Each host may have several kinds of file. Those that know the job stand for it.
    ranks = [run for run in ranks if run.progress or signals.JOB_CPU in run.columns] or ranks
    if not ranks:
        return [unique[0] if len(unique) == 1 else join(unique)]
    groups: list[list[Run]] = []
    for run in sorted(ranks, key=_natural_order):
        if earlier := next((group for group in groups if _resumes(run, group)), None):
            earlier.append(run)
        else:
            groups.append([run])
    for run in sorted(unique, key=_natural_order):
        if all(run is not rank for rank in ranks):
            _place(run, groups)
    return [group[0] if len(group) == 1 else replace(join(group), name=group[0].name) for group in groups]


def _fingerprint(run: Run) -> tuple[bytes, bytes, bytes]:
    """Not the name alone: two pipes can share one."""
    numbers = b"".join(values[-8:].tobytes() for values in (run.times, *run.columns.values()))
    path = os.path.realpath(run.name.encode(errors="surrogateescape"))
    return path, numbers, run.progress.times[-8:].tobytes() if run.progress else b""


def _natural_order(run: Run) -> list[tuple[int, str]]:
    """node2 before node10."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", run.name)]


def _are_peers(one: Run, other: Run) -> bool:
    """Whether both measured the same things at the same time, which one machine's files do not."""
    if not _side_by_side(one, other):
        return False
    own, its = ({split_column(name)[1] for name in run.columns} - {*signals.PRINTED} for run in (one, other))
    shared, either = own & its, own | its
    are_alike, both_step = len(shared) >= ALIKE * len(either), bool(one.progress and other.progress)
    if signals.JOB_CPU in shared:
        # pidstat's few columns are of the same job as the recording beside them.
        return are_alike or both_step or (any(one.records) and any(other.records))
    if both_step:
        return are_alike
    # The same tool's log of two machines.
    return shared == either and (signals.CPU_STEAL in shared or signals.CPU_BUSY in shared)


def _side_by_side(one: Run, other: Run) -> bool:
    if not (one.has_clock and other.has_clock and _has_samples(one) and _has_samples(other)):
        return False
    return are_side_by_side(*((float(run.times[0]), float(run.times[-1])) for run in (one, other)))


def _has_samples(run: Run) -> bool:
    """A text log has rows only for what it prints, and is as likely another file's copy as another rank's."""
    is_text = run.progress and len(run.times) and run.times[0] > run.progress.times[0]
    return bool(len(run.times)) and not (is_text and run.columns.keys() <= set(signals.PRINTED))


def _resumes(run: Run, group: Sequence[Run]) -> bool:
    return RunPart(run).has_place_of(RunPart(group[0])) and not any(
        _side_by_side(run, other) for other in group
    )


def _place(run: Run, groups: Sequence[list[Run]]) -> None:
    """A further file goes with the one rank that it resumes, is named after, or shares a folder with."""
    candidates = (
        [group for group in groups if _resumes(run, group)],
        [group for group in groups if is_named_after(run, group[0])],
        [group for group in groups if PurePath(group[0].name).parent == PurePath(run.name).parent],
    )
    owner = next((found[0] for found in candidates if len(found) == 1), None)
    hosts = {group[0].records.host_name() for group in groups}
    if owner is None and run.columns and not run.progress and (None in hosts or len(hosts) > 1):
        first = groups[0][0].name
        example = quoted(f"{PurePath(groups[-1][0].name).stem}-{PurePath(run.name).name}")
        doubt = (
            f"{run.name} was taken to be from the same host as {first}. If it is not, put the name of its "
            f"host's recording in its own, like {example}."
        )
        run = replace(run, warnings=(*run.warnings, doubt))
    (owner or groups[0]).append(run)
