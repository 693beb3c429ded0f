"""The wall clock of a table, however its times are spelt."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cloudpulse.importers.tables.columns import Table
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Floats
from cloudpulse.model.text import printable, quoted
from cloudpulse.model.units import DAY, HOUR
from cloudpulse.steps.dates import EARLIEST_DATED, Turns, read_stamp, unix_scale
from cloudpulse.steps.intervals import tick_of
from cloudpulse.steps.labels import Sense, candidates, meaning_of
from cloudpulse.steps.tables.cells import BLANKS

# A spreadsheet counts days from 1899-12-30. These are 1970, 2010 and 2060.
SERIAL_UNIX_ZERO, SERIAL_DAYS = 25_569, (40_179, 58_440)
# As seconds, rows would be under 50 ms apart; as days, they are up to 72 minutes apart.
LONGEST_SERIAL_INTERVAL = 0.05
# Times that begin this soon after 0:00:00, or within a few rows of it, are those of a stopwatch.
STOPWATCH_START_S, STOPWATCH_START_ROWS = 600, 3
# More rows than this with the time of the row before show a clock too coarse for them.
COARSE_SHARE = 0.25
_PLAIN_ISO = re.compile(r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-]\d\d:\d\d|)")


class Clock(NamedTuple):
    columns: tuple[str, ...]
    times: Floats
    # The times are spelt as those of day are, but count from the run's start.
    is_elapsed: bool = False


def find_clock(table: Table, named: str | None) -> Clock | None:
    """The first column that holds advancing dates, Unix times or times of day."""
    likely = [named] if named else candidates(table.cells, Sense.TIME)
    others = [] if named else [name for name in table.cells if name not in likely]
    for name in likely + others:
        clock = _from_text(table, name, name in likely) or _from_numbers(table, name, name in likely)
        if clock and np.isnan(clock.times).all():
            continue
        if clock and np.nanmax(clock.times) > np.nanmin(clock.times):
            return clock
        if clock and np.nanmax(clock.times) >= EARLIEST_DATED and name in likely[-1:] and len(table) > 1:
            raise CloudPulseError(
                f"Every row of {table.source.name} has the same {printable(name)}. A spreadsheet may have "
                "rounded it: give the original file, or name another column with --time-column."
            )
    for name in likely:
        if (sample := table.sample(name)) and not named and table.numbers(name) is None:
            table.warnings.append(
                f"{table.where(sample[0])}: {quoted(sample[0])} in column {printable(name)} does not "
                "time the rows, so no clock was read. Write times as in 2026-01-05 14:02:11."
            )
    return None


def spread_within_ticks(times: Floats) -> Floats:
    """Rows that share a second or a minute, spaced evenly over it, so that each sample of a signal has a time."""
    moments, first, sizes = np.unique(times, return_index=True, return_counts=True)
    if not 1 < len(moments) <= (1 - COARSE_SHARE) * len(times):
        return times
    # The first and last ticks were seen only in part, so they take their neighbours' spacing.
    slots, late = sizes.copy(), np.zeros(len(sizes))
    slots[0], slots[-1] = sizes[:2].max(), sizes[-2:].max()
    late[0] = slots[0] - sizes[0]
    places = np.arange(len(times)) - np.repeat(first - late, sizes)
    spread: Floats = times + tick_of(moments.tolist()) * places / np.repeat(slots, sizes)
    return spread


def _from_text(table: Table, name: str, is_likely: bool) -> Clock | None:
    cells, sample = table.cells[name], table.sample(name)
    if isinstance(cells, np.ndarray) or not sample:
        return None
    stamps = [stamp for cell in sample if (stamp := read_stamp(cell)) and stamp.date]
    if len(stamps) * 2 > len(sample):
        is_day_only = not any(stamp.time_of_day for stamp in stamps)
        hours = next((other for other in table.cells if _holds_times_of_day(table, other)), None)
        if is_day_only and hours:
            joined = [f"{day} {hour}" for day, hour in zip(cells, table.cells[hours], strict=True)]
            return _from_stamps(table, (name, hours), joined, cells)
        is_too_coarse = is_day_only and len(set(sample)) < len(sample)
        return None if is_too_coarse else _from_stamps(table, (name,), cells, cells)
    if not is_likely or not _holds_times_of_day(table, name):
        return None
    days = (other for other in table.cells if other != name and meaning_of(other).stem in ("date", "day"))
    if (day := next(days, None)) and (dated := _from_text(table, day, is_likely=False)):
        return dated
    return _from_times_of_day(table, name, cells, sample)


def _holds_times_of_day(table: Table, name: str) -> bool:
    sample = table.sample(name) if meaning_of(name).role is Sense.TIME else []
    return sum(bool(stamp and not stamp.date) for stamp in map(read_stamp, sample)) * 2 > len(sample)


def _from_times_of_day(table: Table, name: str, cells: Sequence[str], sample: list[str]) -> Clock | None:
    """None for durations, such as 00:12 an epoch, which look alike but do not move one way."""
    has_seconds = any(cell.count(":") > 1 for cell in sample)
    if not has_seconds and (
        meaning_of(name).rank > 1 or min(sample[0], sample[-1]).startswith(("00:", "0:"))
    ):
        return None
    stamps = [stamp if stamp and not stamp.date else None for stamp in map(read_stamp, cells)]
    times = np.array([stamp and stamp.time_of_day for stamp in stamps], dtype=float)
    known = ~np.isnan(times)
    if any(cell.strip() and ":" in cell for cell, read in zip(cells, known, strict=True) if not read):
        return None
    changes = np.diff(times[known])
    if not len(changes):
        return None
    soon = max(STOPWATCH_START_S, STOPWATCH_START_ROWS * float(np.median(np.abs(changes))))
    passes_midnight = np.abs(changes).max() > DAY / 2
    is_elapsed = meaning_of(name).rank > 1 or bool(np.nanmin(times) <= soon and not passes_midnight)
    if is_elapsed and changes.min() < 0 < changes.max() and np.abs(changes).max() < DAY - soon:
        return None  # A stopwatch that began again with a resume is a running total, and no way to sort rows.
    if not is_elapsed:
        times = np.array([stamp and table.source.stamps.time_of(stamp) for stamp in stamps], dtype=float)
    times = _counted_on(times)
    moves = np.sign(np.diff(times[known]))
    if abs(moves.sum()) < 0.9 * np.abs(moves).sum() or np.abs(moves).sum() < min(3, len(moves)):
        return None
    return Clock((name,), times, is_elapsed)


def _from_stamps(table: Table, names: tuple[str, ...], texts: Sequence[str], shown: Sequence[str]) -> Clock:
    times = _times(table, texts)
    times[times < EARLIEST_DATED] = np.nan  # Among dates, a time alone is of a row that lost its beginning.
    unread = [shown[row] for row in np.flatnonzero(np.isnan(times)).tolist()]
    table.skipped(names[0], [cell for cell in unread if cell.strip().lower() not in BLANKS], "a time")
    return Clock(names, _counted_on(times) if table.source.stamps.is_local else times)


def _times(table: Table, texts: Sequence[str]) -> Floats:
    """numpy reads plain ISO 8601 ten times as fast as `Stamps` does."""
    first = _PLAIN_ISO.fullmatch(texts[0])
    if first and all(len(text) == len(texts[0]) and text.endswith(first[1]) for text in texts):
        with suppress(ValueError):  # A damaged one, which the slow way leaves out.
            faces = np.array([text[: first.start(1)] for text in texts], dtype="datetime64[us]")
            return _from_faces(table, faces.astype(np.int64) / 1e6, first[1])
    stamps, zone = table.source.stamps, _zone(table)
    return np.array([stamps.parse(text, zone) for text in texts], dtype=float)


def _from_faces(table: Table, faces: Floats, zone: str) -> Floats:
    """From seconds since 1970 on the writer's clock. Each hour of them is looked up once."""
    hours, first_rows, index = np.unique(faces // HOUR * HOUR, return_index=True, return_inverse=True)
    starts = np.empty(len(hours))
    for place in np.argsort(first_rows):
        text = f"{np.datetime64(int(hours[place]), 's')}{zone}"
        starts[place] = table.source.stamps.parse(text, _zone(table))
    times: Floats = faces + (starts - hours)[index]
    return times


def _zone(table: Table) -> str | None:
    """A recording is in UTC, even if a spreadsheet has dropped the Z."""
    return "UTC" if signals.STEP_AGE in table.cells else None


def _counted_on(times: Floats) -> Floats:
    """Past midnight and the like. Only rows that are oldest or newest first show such a turn."""
    changes = np.diff(times[~np.isnan(times)])
    falls, rises = np.count_nonzero(changes < 0), np.count_nonzero(changes > 0)
    if falls > rises:
        return _counted_on(times[::-1])[::-1]
    has_leaps = falls or changes.max(initial=0) > DAY
    is_shuffled = falls > 1 + rises / 3
    return np.array([*map(Turns().count_on, times.tolist())]) if has_leaps and not is_shuffled else times


def _from_numbers(table: Table, name: str, is_likely: bool) -> Clock | None:
    role = meaning_of(name).role
    # `epoch` and `epoch_ms` are also names for Unix time.
    may_be_time = is_likely or role in (Sense.EPOCH, Sense.EPOCH_TIME)
    if not may_be_time and (role or name != next(iter(table.cells))):
        return None
    if not (numbers := table.numbers(name)):
        return None
    values, middle = numbers.values, float(np.median(numbers.known))
    if scale := unix_scale(middle):
        # A number that was cut off is no time.
        return Clock((name,), np.where(np.abs(values / middle - 1) < 0.5, values / scale, np.nan))
    intervals = np.diff(np.unique(numbers.known))
    is_serial = SERIAL_DAYS[0] < numbers.known.min() <= numbers.known.max() < SERIAL_DAYS[1]
    if is_likely and is_serial and len(intervals) and np.median(intervals) < LONGEST_SERIAL_INTERVAL:
        times, known = np.round((values - SERIAL_UNIX_ZERO) * DAY, 3), ~np.isnan(values)
        times[known] = _from_faces(table, times[known], "")
        return Clock((name,), _counted_on(times))
    return None
