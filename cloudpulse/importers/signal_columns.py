"""Columns that somebody else named, as the catalog's signals: in its units, and only where the values agree."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudpulse.importers.arrays import interval, per_second, rises_and_falls, total
from cloudpulse.importers.merge import LOWEST_COUNTS
from cloudpulse.importers.signal_names import (
    CPU_IDLE,
    FAHRENHEIT,
    FRACTION,
    TICKS,
    UNUSED,
    SignalName,
    signal_named,
    unit_of,
)
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import ColumnReading, Floats, Run
from cloudpulse.model.text import count, printable, quoted
from cloudpulse.steps.labels import Sense, meaning_of
from cloudpulse.steps.units import UNITS, Dimension, Unit

TRAINING_METRIC = re.compile(
    r"loss|(?<![a-z])(lr|learning.?rate|acc|accuracy|ppl|reward)(?![a-z])", re.IGNORECASE
)
BALANCES = (signals.CREDIT_BALANCE, *LOWEST_COUNTS)
# Shares of the time of all CPUs, which the kernel keeps as running totals.
CPU_TIMES = (signals.CPU_STEAL, signals.CPU_IOWAIT, signals.CPU_BUSY, CPU_IDLE)
# No machine has none of these, so a script that always writes 0 could not read them.
NEVER_ZERO = (
    signals.CPU_COUNT,
    signals.CPU_CLOCK,
    signals.JOB_THREADS,
    signals.MEM_AVAILABLE,
    signals.CPU_LIMIT,
)
# A share that is healthy near zero, so that small values do not show it to be a fraction.
OFTEN_TINY = re.compile("steal|iowait|pressure|throttled")
# A measured level does not rise this often without once falling, but for a reboot among this many rises.
RISES_OF_A_TOTAL = 8
RISES_FOR_A_RESET = 20
# A balance drains and refills gradually. It does not go from above this to 0 and back.
WELL_ABOVE_EMPTY = 10.0
# With no credits, a busy instance loses at least this much from the start.
STEAL_OF_NO_CREDITS_PCT = 12.0
# Of its peak: what is left of a balance that has run out.
DREGS = 0.02
MOST_GPUS = 8
# Rounding takes a share a little over 100.
MOST_PCT = 105.0
# With no unit named: no machine has this many MB, KB, or MB a second.
MOST_MB, MOST_KB, MOST_MB_PER_S = 2.2e6, 1e8, 1e5


@dataclass
class _NamedColumn:
    column: str
    name: SignalName
    values: Floats
    how: str = ""
    # The user said so.
    is_given: bool = False

    @property
    def says_only_burst(self) -> bool:
        return not self.is_given and {"burst"} <= self.name.ideas <= {"burst", "balance", "credit"}

    @property
    def known(self) -> Floats:
        return self.values[~np.isnan(self.values)]


class _Misfit(Exception):
    """The values cannot be those of the signal. The message says why."""


def corrected(column: str, corrections: Mapping[str, str]) -> SignalName | None:
    """What `--column` says of a column. Its signal is read as any name is, so it may have a unit."""
    said = next((to for name, to in corrections.items() if name.strip().lower() == column.lower()), None)
    if said is None:
        return None
    if name := SignalName(UNUSED) if said.strip().lower() == "none" else signal_named(said):
        return name
    raise CloudPulseError(
        f"--column: {quoted(said)} is no signal. Give one such as cpu_steal_pct, cpu_credit_balance or "
        "disk_read_iops (docs/signals.md has all), or none."
    )


def with_signals(run: Run, corrections: Mapping[str, str], cell_units: Mapping[str, Unit]) -> Run:
    """`run` has columns under the file's own names. Those that are no signal keep them."""
    candidates = {}
    for column, values in run.columns.items():
        given = corrected(column, corrections)
        if name := given or signal_named(column):
            name = name._replace(unit=cell_units.get(column, name.unit))
            candidates[column] = _NamedColumn(column, name, values, is_given=bool(given))
    reader = _SignalReader(run, list(candidates.values()))
    columns: dict[str, Floats] = {}
    taken: dict[str, _NamedColumn] = {}
    readings = {}
    # A burst balance may be the CPU's or a volume's. These come last, when steal has been read.
    vague = {name for name in run.columns if not (each := candidates.get(name)) or each.says_only_burst}
    for column in sorted(run.columns, key=lambda name: (not corrected(name, corrections), name in vague)):
        values, each = run.columns[column], candidates.get(column)
        if (
            column in vague
            and signals.CREDIT_BALANCE not in columns
            and _runs_out_as_steal_begins(values, columns)
        ):
            each = _NamedColumn(
                column, SignalName(signals.CREDIT_BALANCE), values, "as it ran out when steal began"
            )
        signal, how = None, ""
        is_understood = bool(each) or _is_of_the_training(column)
        if each and each.name.signal != UNUSED:
            try:
                reader.read(each)
                signal, values, how = each.name.signal, each.values, each.how
            except _Misfit as misfit:
                how, is_understood = str(misfit), False
        if each and signal and not len(each.known):
            signal, how = None, "holds no readings, only a stand-in for none"
        elif each and signal and signal not in columns:
            columns[signal], taken[signal] = values, each
        elif each and signal and (both := _together(taken[signal], each, columns[signal])) is not None:
            columns[signal] = both
        else:
            # Under a name from the catalog, the rules would read it after all.
            own = f"{column} (as given)" if signals.describe(column).meaning else column
            columns[printable(own)], signal = values, None
        readings[column] = ColumnReading(run.name, printable(column), signal, how, is_understood)
    if (idle := columns.pop(CPU_IDLE, None)) is not None:
        lost = sum(np.nan_to_num(columns.get(name, 0.0)) for name in (signals.CPU_STEAL, signals.CPU_IOWAIT))
        columns.setdefault(signals.CPU_BUSY, np.maximum(100 - idle - lost, 0))
    told = tuple(readings[column] for column in run.columns)
    return replace(run, columns=columns, columns_read=told, warnings=(*run.warnings, *reader.doubts))


def _is_of_the_training(column: str) -> bool:
    meaning = meaning_of(column)
    # What remains may be anything, unless it is time.
    is_other = meaning.role is Sense.REMAINING and "_" in meaning.stem and not meaning.says_time
    return bool(TRAINING_METRIC.search(column)) or not (is_other or meaning.role in (None, Sense.UNRELATED))


def _runs_out_as_steal_begins(values: Floats, columns: Mapping[str, Floats]) -> bool:
    """Whatever its name, that is the credit balance. A level that merely fell with the rate did not drain."""
    steal = columns.get(signals.CPU_STEAL, values * np.nan)
    left, is_stolen = (
        each[(values >= 0) & (steal >= 0)] for each in (values, steal >= STEAL_OF_NO_CREDITS_PCT)
    )
    if (peak := left.max(initial=0)) <= WELL_ABOVE_EMPTY:
        return False
    full = int(left.argmax())
    empty = full + int((left[full:] <= DREGS * peak).argmax())
    # Readings lag, and AWS lowers the CPU a little ahead.
    near = max((empty - full) // 8, 1)
    before, after = slice(empty - 2 * near, empty - near), slice(empty + near, empty + 2 * near)
    if empty - full < RISES_OF_A_TOTAL or after.start >= len(left):
        return False
    drains = left[after].max() <= 2 * DREGS * peak < left[before].min() and left[before].max() < peak / 2
    return bool(
        drains
        and left[before][0] > left[empty - 1] * 2
        and is_stolen[before].mean() < 0.5 < is_stolen[after].mean()
    )


def _together(first: _NamedColumn, other: _NamedColumn, so_far: Floats) -> Floats | None:
    """Two columns of one signal may be of two volumes. Else the first stands."""
    signal = other.name.signal
    if signal in LOWEST_COUNTS:
        return np.fmin(so_far, other.values)
    adds_up = signal.startswith("disk_") and signals.describe(signal).unit.endswith("/s")
    has_device = re.search(r"\d|(sd|vd)[a-z]|vol-", other.column)
    return total([so_far, other.values]) if adds_up and has_device and first.name == other.name else None


class _SignalReader:
    """Reads a table's candidates, each in the light of the others."""

    def __init__(self, run: Run, candidates: list[_NamedColumn]) -> None:
        self._run = run
        self._raw = {each.name.signal: replace(each) for each in reversed(candidates)}
        self._modes = [
            replace(each) for each in candidates if "mode" in each.name.ideas or each.name.signal in CPU_TIMES
        ]
        self.doubts: list[str] = []

    def read(self, each: _NamedColumn) -> None:
        each.values = np.where(each.values >= 0, each.values, np.nan)
        self._drop_stand_ins(each)
        if not len(each.known):
            return
        if each.name.signal == signals.CPU_BUSY and each.known.max() > MOST_PCT and not _is_total(each):
            # top and psutil count a process's use in percent of one CPU.
            each.name, each.how = each.name._replace(signal=signals.JOB_CPU), "in percent of one CPU"
        if each.name.ideas == {"gpu"} and not each.name.unit and set(each.known) <= set(range(MOST_GPUS)):
            raise _Misfit("a GPU's number")
        if _is_total(each):
            self._from_total(each)
        elif each.name.is_amount:
            # A period's amount may be written again on each row until the next comes.
            changes = self._run.times[np.flatnonzero(np.abs(np.diff(each.values)) > 0)]
            period = (interval(changes) if len(changes) > 2 else interval(self._run.times)) or math.nan
            each.values = each.values * (each.name.unit.size if each.name.unit else 1) / period
            each.how = f"as the amount in each {period:g} s"
        else:
            self._from_level(each)

    def _drop_stand_ins(self, each: _NamedColumn) -> None:
        """Scripts write 0 where they could read nothing."""
        known, signal = each.known, each.name.signal
        if signal in (*BALANCES, *NEVER_ZERO) and not known.any():
            if not (each.is_given or (signal == signals.CREDIT_BALANCE and self._shows_no_credits(each))):
                each.values = each.values * np.nan
        elif signal in BALANCES:
            filled = np.flatnonzero(each.values > 0)
            is_full = each.values[filled] > WELL_ABOVE_EMPTY
            zeros = np.flatnonzero(each.values == 0)
            after = np.searchsorted(filled, zeros)
            is_among_full = is_full[np.maximum(after - 1, 0)] & is_full[np.minimum(after, len(filled) - 1)]
            # Zeros at the end are real, unless the same has happened before and the balance came straight back.
            if len(np.unique(after[is_among_full & (after > 0)])) <= 2:
                is_among_full &= after == 0
            each.values[zeros[is_among_full]] = np.nan

    def _shows_no_credits(self, balance: _NamedColumn) -> bool:
        steal, surplus = self._raw.get(signals.CPU_STEAL), self._raw.get(signals.SURPLUS_CREDITS)
        if surplus and (surplus.known > 0).any():
            return True
        if not steal or not len(steal.known) or _is_total(steal):
            return False
        # Whoever uses the catalog's name is likely to leave out what was not measured, so later steal will do.
        is_ours = balance.column == signals.CREDIT_BALANCE
        level = np.quantile(steal.known, 0.9) if is_ours else np.median(steal.known[:RISES_OF_A_TOTAL])
        return bool(level >= STEAL_OF_NO_CREDITS_PCT)

    def _from_total(self, each: _NamedColumn) -> None:
        signal, unit, wanted = each.name.signal, each.name.unit, unit_of(each.name.signal)
        rates, each.how = per_second(each.values, self._run.times), "as a running total"
        if signal in (*CPU_TIMES, signals.JOB_CPU):
            # /proc/stat has whole ticks, and psutil seconds.
            unit = unit or (UNITS["s"] if (each.known % 1).any() else TICKS)
            rates *= unit.size
            each.how += " of ticks" if unit == TICKS else " of time"
            if signal in CPU_TIMES:
                cpus = self._cpus(each, rates, unit)
                rates, each.how = 100 * rates / cpus, f"{each.how} on {count(cpus, 'CPU')}"
        elif wanted and wanted.measure is Dimension.FLOW:
            if not unit and each.known.max() < MOST_KB:
                raise _Misfit("a running total, but of operations or of bytes is not said")
            rates *= (unit or UNITS["bytes"]).size
        each.values = rates

    def _cpus(self, each: _NamedColumn, cores: Floats, unit: Unit) -> int:
        if (said := self._raw.get(signals.CPU_COUNT)) and (said.known >= 1).any():
            return int(said.known.max())
        if np.isnan(cores).all():
            return 1
        if CPU_IDLE in self._raw and any("mode" in mode.name.ideas for mode in self._modes):
            # The time in all modes, idle among them, adds up to the number of CPUs.
            together = total([per_second(mode.values, self._run.times) for mode in self._modes]) * unit.size
            return max(round(float(np.nanmedian(together))), 1)
        # Rounded times make single rows too high.
        least, most = np.nanquantile(cores, [0.1, 0.9])
        if 100 * least >= STEAL_OF_NO_CREDITS_PCT and most < 2 * least:
            raise _Misfit("a steady running total, which is no share without a column `cpu_count`")
        fewest: int = max(math.ceil(most * 100 / MOST_PCT), 1)
        self.doubts.append(
            f"{self._run.name}: {quoted(each.column)} is a running total over all CPUs, whose number is not in the "
            f"file. It was taken to be {fewest}, the fewest that fit; with more, the share is lower. "
            "A column `cpu_count` settles it."
        )
        return fewest

    def _from_level(self, each: _NamedColumn) -> None:
        unit, wanted = each.name.unit, unit_of(each.name.signal)
        if (
            each.name.signal == signals.JOB_CPU
            and "cpus" not in each.name.ideas
            and each.column != signals.JOB_CPU
        ):
            each.values = each.values / 100
        elif wanted is None:
            if unit and each.name.signal != signals.CREDIT_BALANCE:
                raise _Misfit("not in that signal's unit")
        else:
            # A `steal_rate` is a share too.
            is_unsaid = wanted.measure is Dimension.SHARE and unit == UNITS["per_s"]
            unit = unit if unit and not is_unsaid else self._unit_by_values(each, wanted)
            # `reads_mb_s` and `iops_sec` leave out the "per".
            if unit.measure is not wanted.measure and (unit, wanted) != (UNITS["s"], UNITS["per_s"]):
                raise _Misfit("not in that signal's unit")
            each.values = (each.values - 32 * (unit == FAHRENHEIT)) * (unit.size / wanted.size)
            if wanted.measure is Dimension.SHARE and np.quantile(each.known, 0.9) > MOST_PCT:
                raise _Misfit("too large for a percentage")

    def _unit_by_values(self, each: _NamedColumn, wanted: Unit) -> Unit:
        most = each.known.max()
        if wanted.measure is Dimension.SHARE and most <= 1 and (each.known % 1).any():
            others = (self._raw.get(name) for name in (signals.CPU_BUSY, *LOWEST_COUNTS))
            if not OFTEN_TINY.search(each.name.signal) or any(
                other and not other.name.unit and 0 < other.known.max(initial=0) <= 1 for other in others
            ):
                each.how = "as a fraction of 1"
                return FRACTION
            low, high = np.quantile(each.known, [0.1, 0.9])
            if 100 * high > 2 * STEAL_OF_NO_CREDITS_PCT and high > 10 * low > 0:
                self.doubts.append(
                    f"{self._run.name}: {quoted(each.column)} stays below 1, and was read in percent. If it is a "
                    f"fraction, say so with --column NAME={each.name.signal.removesuffix('_pct')}_fraction."
                )
        if wanted.measure is Dimension.SIZE and 0 < most <= MOST_PCT:
            raise _Misfit("too small for MB, and percent or GB is not said")
        for measure, least, name in (
            (Dimension.SIZE, MOST_KB, "bytes"),
            (Dimension.SIZE, MOST_MB, "kb"),
            (Dimension.FLOW, MOST_MB_PER_S, "bytes_per_s"),
        ):
            if wanted.measure is measure and most > least:
                each.how = f"in {name.replace('_per_s', ' a second').replace('kb', 'KB')}"
                return UNITS[name]
        return wanted


def _is_total(each: _NamedColumn) -> bool:
    """Whether it only ever grows, as a counter since boot does. A name that says "%" or "a second" is believed."""
    signal, unit = each.name.signal, each.name.unit
    is_time = signal in (*CPU_TIMES, signals.JOB_CPU)
    if not (is_time or signals.describe(signal).unit.endswith("/s")) or each.column == signal:
        return False
    if unit and unit.measure is not (Dimension.TIME if is_time else Dimension.SIZE):
        return False
    known = each.known[each.known >= 0]
    rises, falls = rises_and_falls(known)
    if falls * RISES_FOR_A_RESET > rises or not len(known):
        return False
    if is_time and (
        unit or (signal != signals.JOB_CPU and signal != signals.CPU_BUSY and known[-1] > MOST_PCT)
    ):
        return True
    # A share may climb smoothly, but not in whole numbers with never a step back.
    return rises >= RISES_OF_A_TOTAL and not (is_time and known[-1] <= MOST_PCT and (known % 1).any())
