"""What in a folder may be a run. Data sets, checkpoints and source are passed over by name, or by a glance."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from cloudpulse.importers.wandb.folder import run_file
from cloudpulse.recording.sidecar import sidecar_path
from cloudpulse.steps.words import names_evaluation

# Enough for outputs/DATE/TIME/wandb/RUN.
MOST_DEPTH = 5
# A folder below the named one whose first entries hold nothing of ours is a data set.
GLANCED_ENTRIES, GLANCED_BYTES = 200, 1 << 16
LOG = re.compile(r"\.(log|out|err)(\.\d+)?$")
OF_RUNS = re.compile(r"tfevents|\.(csv|log|out|wandb)(\.gz)?$")
OUR_OWN = re.compile(r"(^reports|\.report)\.txt$|\.meta\.jsonl$")
# How a table's header, and the start of any other text, show that it counts steps or has a clock.
HEADER = re.compile(rb"(step|iter|epoch|time|date|rate|per_s|it/s)", re.IGNORECASE)
TABLE = re.compile(rb"[ -~]*[,;\t]")
# A title or a row of units may stand above the first row of numbers.
HEADER_LINES, NUMBER = 10, re.compile(rb"(^|[,;\t])\"?-?[\d.]+\"?([,;\t]|$)")
COUNTS = re.compile(rb"(step|iter|epoch)\w*\W{1,3}\d|\d ?(it/s|s/it)", re.IGNORECASE)


class FoundRun(NamedTuple):
    path: Path
    # Its name or its sidecar says that it is a run, so that a failure to read it is worth a row.
    is_sure: bool


def is_one_run(folder: Path, found: Sequence[FoundRun]) -> bool:
    """A run's folder of W&B, or a folder whose only sure run is TensorBoard's."""
    sure = [each.path for each in found if each.is_sure]
    if len(sure) != 1:
        return False
    if sure[0].is_dir():
        return sure[0] == folder or not run_file(sure[0])
    return sure[0] == run_file(folder)


def runs_in(folder: Path, depth: int = 0) -> Iterator[FoundRun]:
    entries = _entries(folder, depth)
    names = {entry.name for entry in entries}
    files = [Path(entry) for entry in entries if entry.is_file()]
    below = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    # A link may lead anywhere, so only one to a run is followed. Last, so that `latest-run` is the one seen twice.
    links = (Path(entry) for entry in entries if entry.is_symlink() and entry.is_dir())
    below += [link for link in links if run_file(link) or _has(link, "*tfevents*")]
    if "pyvenv.cfg" in names or "conda-meta" in names:
        return
    recordings = {file for file in files if _is_recording(file, names)}
    tracked = [file for file in files if file.suffix == ".wandb"]
    has_events = any("tfevents" in file.name for file in files)
    # Keras writes one run to train/ and validation/.
    halves = (each.name for each in below if each.name.startswith("train") and _has(each, "*tfevents*"))
    if any(names_evaluation(each.name) and _has(each, "*tfevents*") for each in below):
        has_events |= len([*halves]) == 1
    name = folder.resolve().name
    # W&B names a run's folder after the run. A copy under another name still has its files/.
    is_tracked = len(tracked) == 1 and (
        "files" in names or name.endswith(tracked[0].stem.removeprefix("run"))
    )
    if has_events or is_tracked:
        yield from (FoundRun(each, True) for each in (folder, *sorted(recordings)))
        return
    for file in files:
        if file in recordings or file in tracked:
            yield FoundRun(file, True)
        elif name != "wandb" and _may_be_a_log(file, depth):
            yield FoundRun(file, False)
    for each in below if depth < MOST_DEPTH else ():
        yield from runs_in(each, depth + 1)


def _entries(folder: Path, depth: int) -> list[os.DirEntry[str]]:
    entries, is_ours = [], not depth
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                is_ours = is_ours or entry.is_dir() or bool(OF_RUNS.search(entry.name))
                entries += [] if entry.name.startswith(".") else [entry]
                if len(entries) > GLANCED_ENTRIES and not is_ours:
                    return []
    except OSError:
        if not depth:
            raise
    return sorted(entries, key=lambda entry: entry.name)


def _has(folder: Path, pattern: str) -> bool:
    return any(folder.glob(pattern))


def _is_recording(file: Path, names: set[str]) -> bool:
    sidecar = sidecar_path(Path(file.name.removesuffix(".gz"))).name
    return ".csv" in file.suffixes and not names.isdisjoint((sidecar, f"{sidecar}.gz"))


def _may_be_a_log(file: Path, depth: int) -> bool:
    name = file.name.lower().removesuffix(".gz")
    if LOG.search(name):
        return True
    is_table = name.endswith((".csv", ".tsv"))
    # Each checkpoint has a copy of trainer_state.json.
    is_text = name.endswith((".txt", ".jsonl")) or (name.endswith(".json") and not depth)
    if OUR_OWN.search(name) or not (is_table or is_text):
        return False
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as opened:
            head = opened.read(GLANCED_BYTES).replace(b"\0", b"")
    except (OSError, EOFError, zlib.error):
        return True  # Its reader says why it cannot be read.
    if not is_table:
        return bool(COUNTS.search(head))
    first, *rest = head.splitlines()[:HEADER_LINES] or [b""]
    header = (first, *takewhile(lambda line: not NUMBER.search(line), rest))
    # A recording that is damaged is better named than missed.
    return any(map(HEADER.search, header)) or not TABLE.match(head)
