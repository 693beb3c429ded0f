"""What is not as CloudPulse records it. These readers take longer to import than an hour's recording to read."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from cloudpulse.importers.dated import read_dated
from cloudpulse.importers.ending import death_alone, with_any_death
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.host_logs import read_host_log
from cloudpulse.importers.no_rate import refuse_if_no_rate_is_left
from cloudpulse.importers.notebook import is_notebook, read_notebook
from cloudpulse.importers.source import Source
from cloudpulse.importers.tables.csv_file import read_table
from cloudpulse.importers.tables.json_file import read_json
from cloudpulse.importers.tables.run import Untimed
from cloudpulse.importers.tensorboard import read_event_folder, read_events
from cloudpulse.importers.text_log import read_quoted_log, read_text_log
from cloudpulse.importers.wandb.run import read_wandb
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Records
from cloudpulse.model.run import Run
from cloudpulse.recording.lines import MAX_COLUMNS
from cloudpulse.recording.sidecar_reader import read_sidecar
from cloudpulse.steps.tables.json_rows import MOST_DEPTH
from cloudpulse.steps.text.lines import MAX_LINE_BYTES

# Each returns None for a file that is not its kind. The least particular comes last.
TEXT_READERS: Sequence[Callable[[Source, Hints], Run | None]] = (
    read_host_log,
    read_json,
    read_table,
    read_text_log,
)
# Text has no more than the odd byte below a space, besides those that terminals use.
CONTROL_CHARACTERS = frozenset(map(chr, range(1, 32))) - frozenset("\a\b\t\n\f\r\x1b")
BINARY_SHARE = 0.02
# No logger nests so deep, and a few brackets that a log leaves open do not reach it.
DEEP_JSON = 100
# Both are full of numbers that would pass for steps and times.
SIDECAR_START = re.compile(r'\{"kind": ?"format"')
JSON_START = re.compile(r'\s*[\[{]\s*["\[{]')
# What people write may quote a few lines of a log, and then only its name tells it from one.
WRITTEN_BY_HAND = re.compile(
    r"\.(pyi?|pyx|[ch]|cc|[ch]pp|cuh?|rs|go|java|[jt]s|lua|jl|sh|sbatch|md|rst|tex|ya?ml|toml|ini|cfg|conf|lock)$"
    r"|^(readme|changelog|licen[cs]e|metadata|pkg-info|makefile|dockerfile)(\.txt)?$",
    re.IGNORECASE,
)
PAGE_START = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)


def read_other_kind(source: Source, hints: Hints, path: Path) -> Run:
    run = read_events(source, hints) or read_wandb(source, hints)
    return run or read_dated(source, hints, lambda: _read_text(source, hints, path))


def read_tensorboard_folder(path: Path, hints: Hints) -> Run:
    if run := read_event_folder(path, hints):
        return run
    example = f", as in {shlex.quote(str(path))}/*.csv" if any(path.glob("*.csv")) else ""
    raise CloudPulseError(
        f"{path} is a folder with no TensorBoard event files and no .wandb file. Name a log or a recording{example}."
    )


def _read_text(source: Source, hints: Hints, path: Path) -> Run:
    if not source.head_text.strip() and source.size <= len(source.head):
        raise CloudPulseError(f"{source.name} is empty.")
    # A log that was truncated under its writer begins with NULs.
    text = source.head_text.lstrip("\0")
    if sum(map(text.count, CONTROL_CHARACTERS)) > BINARY_SHARE * len(text):
        raise CloudPulseError(f"{source.name} is a binary file, not a log, a table or a recording.")
    if SIDECAR_START.match(text):
        raise CloudPulseError(f"{source.name} is a recording's sidecar. Name the .csv file beside it.")
    if PAGE_START.match(text):
        raise CloudPulseError(
            f"{source.name} is a web page, not a log. Name the recording or the log itself."
        )
    if WRITTEN_BY_HAND.search(path.name) and not hints.pattern:
        return read_quoted_log(source) or _table_in_document(source, hints)
    # A recording that a spreadsheet saved again still has its sidecar, which may say that it is too new.
    records, lost = read_sidecar(path) if path.suffix.lower() == ".csv" else ([], [])
    # The commas of a progress bar would pass for a table's.
    is_text = hints.pattern or "%|" in text.partition("\n")[0]
    readers = (read_text_log,) if is_text else TEXT_READERS
    for read in (read_notebook,) if is_notebook(source) else readers:
        if run := _read_with(read, source, hints):
            if run.progress and len(run.progress.steps) <= 2 and not (run.ending and run.ending.is_death):
                # A bar's last state alone would be reported as a run with no slowdown.
                refuse_if_no_rate_is_left(source)
            return (
                run
                if any(run.records)
                else replace(run, records=Records(records), warnings=(*run.warnings, *lost))
            )
    if not hints.pattern:
        refuse_if_no_rate_is_left(source)
    _refuse_if_a_limit_hid_it(source)
    if hints.pattern:
        raise CloudPulseError(
            f"--pattern finds no progress in {source.name}: no step with a time, and no rate."
        )
    raise CloudPulseError(
        f"Found no progress in {source.name}. It needs a step counter with a clock, a duration or a rate. "
        "If it has one, describe its lines with --pattern, or name its column with --rate-column. "
        "Steps that are printed with no time can be timed as they come, by `cloudpulse watch` or `run`."
    )


def _table_in_document(source: Source, hints: Hints) -> Run:
    with suppress(CloudPulseError):
        if (run := read_table(source, hints)) and run.progress:
            return run
    raise CloudPulseError(
        f"{source.name} does not look like the record of a run: its name is that of code, settings or a "
        "document.\nGive the job's log. If this is it, give it a name that ends in .log."
    )


def _read_with(read: Callable[[Source, Hints], Run | None], source: Source, hints: Hints) -> Run | None:
    if read in (read_text_log, read_notebook):
        return read(source, hints)
    try:
        return (run := read(source, hints)) and with_any_death(run, source)
    except Untimed:
        # The commas of a traceback, or of the settings before it, may pass for a table's.
        if run := (read is read_json and read_quoted_log(source)) or death_alone(source):
            return run
        raise


def _refuse_if_a_limit_hid_it(source: Source) -> None:
    lines = source.head_text.splitlines() or [""]
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", source.head_text))
    is_json = JSON_START.match(source.head_text)
    if is_json and max(depths) > DEEP_JSON:
        raise CloudPulseError(
            f"{source.name} is JSON nested over {DEEP_JSON} deep, and the limit for a key is {MOST_DEPTH} levels."
        )
    if is_json:
        source.check_fits_in_memory("JSON", row_starts=b"{")
        return
    if max(map(lines[0].count, ",;\t")) >= MAX_COLUMNS:
        raise CloudPulseError(f"{source.name} is too wide: the limit for a table is {MAX_COLUMNS:,} columns.")
    # One long line of settings hides nothing.
    long = sum(len(line) for line in lines if len(line) > MAX_LINE_BYTES)
    if 2 * long > len(source.head_text) or 2 * source.shape.longest_line > max(
        source.size, 2 * MAX_LINE_BYTES
    ):
        raise CloudPulseError(
            f"Found no progress in {source.name}, whose lines are longer than the limit of {MAX_LINE_BYTES:,} "
            "bytes. Only the two ends of each are read: cut away what surrounds the step."
        )
