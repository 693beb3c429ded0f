"""A run from JSON: one object a line, an array of them, or Hugging Face's `trainer_state.json`."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path
from typing import TypeGuard

import numpy as np

from cloudpulse.importers.hints import Hints
from cloudpulse.importers.source import Source, TooLarge
from cloudpulse.importers.tables.columns import Cells, Table
from cloudpulse.importers.tables.run import Untimed, run_from_table
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.limits import LARGEST_VALUE, MOST_WHOLE_BYTES, WHOLE_ROWS, WHOLE_VALUES
from cloudpulse.model.run import Progress, Run
from cloudpulse.model.text import count
from cloudpulse.steps.labels import Sense, candidates
from cloudpulse.steps.tables.json_rows import JsonRow, flatten, parse_row
from cloudpulse.steps.words import announces_pause

# Keys beyond these are not metrics, and each would cost a column as long as the file.
MOST_KEYS = 512
# An evaluation's keys are on few rows. Where keys keep changing, nearly all cells would be empty.
MOST_CELLS_A_VALUE = 8
# With more lines of JSON than this share, a text is a JSON log and no other reader will do better.
JSON_LOG_SHARE = 0.8
# How loggers name a record's text. The steps may be in there, in words.
MESSAGE_KEYS = ("message", "msg", "log", "MESSAGE", "text", "textPayload", "line", "data")


def read_json(source: Source, hints: Hints) -> Run | None:
    lines = [line for line in io.StringIO(source.head_text, newline="") if line.strip()]
    document, is_all = _document(source, lines)
    if document is not None:
        # One row of a log is a whole document too.
        is_all &= not (len(lines) == 1 and isinstance(document, dict) and _run_keys(document, hints))
        return _from_document(source, hints, document, is_all)
    if not any(parse_row(line) for line in lines):
        return None
    try:
        source.check_fits_in_memory("JSON lines", row_starts=b"{")
    except TooLarge:
        return None  # The text reader streams, and finds the steps in a line of JSON too.
    rows, warnings = _rows_of_lines(source)
    if not rows:
        return None
    rows = _counted(rows, hints) or rows
    is_json_log = sum(line.lstrip().startswith("{") for line in lines) >= JSON_LOG_SHARE * len(lines)
    is_json_log &= not any(key in rows[-1] for key in MESSAGE_KEYS)
    try:
        run = run_from_table(replace(_table(source, rows), warnings=warnings), hints)
    except CloudPulseError:
        if is_json_log:
            raise
        return None
    # A line's own prefix may have the clock that its object lacks, and the text reader takes that.
    is_prefixed = not any(line.lstrip().startswith("{") for line in lines)
    return run if is_json_log or (run.progress and (run.has_clock or not is_prefixed)) else None


def _rows_of_lines(source: Source) -> tuple[list[JsonRow], list[str]]:
    rows, broken = [], []
    for number, line in enumerate(source.lines(), start=1):
        if row := parse_row(line):
            rows.append(row)
        elif row is None and line.startswith('{"') and line.endswith("\n"):
            broken.append(number)
    if not broken:
        return rows, []
    return rows, [
        f"{source.name}, line {broken[0]} is not valid JSON. Left out {count(len(broken), 'such line')}."
    ]


def _document(source: Source, lines: list[str]) -> tuple[object | None, bool]:
    """The file's one value, if it is not a value a line, and whether that is all of the file."""
    first = lines[0].strip() if lines else ""
    is_array = first == "[" or first.replace(" ", "").startswith("[{")
    if not is_array and not (first.startswith("{") and (len(lines) == 1 or parse_row(first) is None)):
        return None, False
    if source.size > MOST_WHOLE_BYTES and not is_array and first != "{" and len(lines) > 1:
        return None, False
    text = source.whole_json()
    try:
        return json.loads(text), True
    except (ValueError, RecursionError):
        is_state = '"log_history"' in text
        start = text.find("[", text.find('"log_history"')) if is_state else 0
        # Cut off, or objects that were printed one after another.
        items = list(_objects(text, start)) if is_array or is_state or first == "{" else []
        return ({"log_history": items} if is_state else items) if items else None, False


def _objects(text: str, place: int) -> Iterator[object]:
    decoder = json.JSONDecoder()
    while (place := text.find("{", place)) >= 0:
        try:
            value, place = decoder.raw_decode(text, place)
        except (ValueError, RecursionError):
            return
        yield value


def _from_document(source: Source, hints: Hints, document: object, is_all: bool) -> Run | None:
    rows = _rows_in(source, document)
    is_trainer_state = isinstance(document, dict) and "log_history" in document
    if not is_trainer_state and not (rows and any(_run_keys(row, hints) for row in rows[:100])):
        # As text, any setting or note in it would pass for a line of a log.
        if is_all and not _holds_lines(document, rows):
            raise Untimed(
                f"{source.name} does not look like the record of a run: it is JSON with no list of steps.\n"
                "Give the job's log. If this is it, name a key with --step-column or --rate-column."
            )
        return None
    try:
        return run_from_table(_table(source, _counted(rows, hints) or rows), hints)
    except Untimed:
        if not is_trainer_state:
            raise
    return _from_trainer_summary(source, rows)


def _holds_lines(document: object, rows: list[JsonRow]) -> bool:
    """As a log service hands them out: a list of texts, or of records with one."""
    if isinstance(document, list) and not rows:
        return True
    return any(isinstance(row.get(key), str) for row in rows for key in MESSAGE_KEYS)


def _rows_in(source: Source, document: object) -> list[JsonRow]:
    """An array's objects, those of an object's longest array, or an object of equally long arrays."""
    if isinstance(document, list):
        return [flatten(item) for item in document if isinstance(item, dict)]
    if not isinstance(document, dict):
        return []
    arrays = {key: value for key, value in document.items() if isinstance(value, list)}
    length = max(map(len, arrays.values()), default=0)
    columns = {key: value for key, value in arrays.items() if len(value) == length}
    if len(columns) < 2 or "log_history" in arrays:
        return max((_rows_in(source, array) for array in arrays.values()), key=len, default=[])
    source.check(length, WHOLE_ROWS, "a JSON document")
    return [flatten(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _run_keys(keys: Iterable[str], hints: Hints) -> list[str]:
    """The keys that count or time steps."""
    named = {name.lower() for name in (hints.step_column, hints.rate_column, hints.time_column) if name}
    roles = (Sense.STEP, Sense.EPOCH, Sense.RATE, Sense.STEP_TIME, Sense.THROUGHPUT)
    return [key for key in keys if key.lower() in named] + candidates(keys, *roles)


def _counted(rows: list[JsonRow], hints: Hints) -> list[JsonRow]:
    """The rows of steps and pauses, unless rows of host signals may stand between them."""
    keys = set(_run_keys(dict.fromkeys(chain.from_iterable(rows)), hints))
    if sum(not keys.isdisjoint(row) for row in rows) * 2 <= len(rows):
        return []
    since_first = dropwhile(keys.isdisjoint, rows)
    return [row for row in since_first if not keys.isdisjoint(row) or announces_pause(str(row))]


def _table(source: Source, rows: list[JsonRow]) -> Table:
    cells: dict[str, Cells] = {}
    most_cells = max(WHOLE_VALUES.of(source.packed_bytes), MOST_CELLS_A_VALUE * sum(map(len, rows)))
    for key in list(dict.fromkeys(chain.from_iterable(rows)))[
        : min(MOST_KEYS, most_cells // max(len(rows), 1))
    ]:
        values = [row.get(key, math.nan) for row in rows]
        if str in set(map(type, values)):
            cells[key] = ["" if value is math.nan else str(value) for value in values]
        else:
            cells[key] = np.array(values, dtype=float)
    return Table(source, cells)


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, float) and 1 / LARGEST_VALUE < value < LARGEST_VALUE


def _from_trainer_summary(source: Source, rows: list[JsonRow]) -> Run:
    """The Trainer times nothing but the whole run, once it has ended."""
    summary = next((row for row in reversed(rows) if "train_runtime" in row), {})
    seconds, steps, rate = (summary.get(key) for key in ("train_runtime", "step", "train_steps_per_second"))
    if not (_is_amount(seconds) and _is_amount(steps)):
        raise CloudPulseError(
            f"{source.name} has steps but no times: the Trainer adds its run time only when training ends.\n"
            "Give the job's console log, or its TensorBoard events (runs/ in the output folder)."
        )
    # The stated rate has three decimals, which is too few for a slow job.
    if _is_amount(rate) and abs(rate - steps / seconds) > 0.001:
        steps = rate * seconds
    times = np.array([0.0, seconds])
    warning = (
        f"{source.name} has only the whole run's average rate, so no slowdown can show. "
        "For that, give the job's console log or its TensorBoard events."
    )
    progress = Progress(times, np.array([0.0, steps]), np.zeros(2, dtype=bool))
    return Run(Path(source.name).name, progress, times, {}, has_clock=False, warnings=(warning,))
