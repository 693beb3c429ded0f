"""What the job passed to `wandb.log`: a row for each call, or for each step where the job names it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cloudpulse.endings.nan_loss import LossWatch, is_training_loss
from cloudpulse.importers.tables.rows import direction
from cloudpulse.importers.wandb.curve import KeyValues
from cloudpulse.importers.wandb.records import EARLIEST, LATEST, items, name_of, number_of
from cloudpulse.model.limits import LARGEST_VALUE
from cloudpulse.model.run import Floats, Progress
from cloudpulse.recording.clock_steps import undo_clock_steps
from cloudpulse.steps.choose import SAME_STEPS
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.figures import Named, best_of, figure_named
from cloudpulse.steps.labels import Sense, candidates, meaning_of
from cloudpulse.steps.tables.roles import EPOCHS, STEPS, is_of_a_pause

OWN_STEP, CLOCK = "_step", "_timestamp"
# Within a validation, Lightning logs the count of its batches under this name.
LIGHTNING_STEP = "trainer/global_step"
# Of the keys that count steps, or name a figure or a loss.
MOST_CURVES = 64
# A job may log this many times in a step. A counter that moves more seldom than that is too coarse.
CALLS_A_STEP = 8
# A figure with fewer values sums up the run, as the Trainer's last row does.
FEW_VALUES = 3
_ITEMS = 1


class _Key(NamedTuple):
    name: str
    is_kept: bool = False
    is_of_a_pause: bool = False
    is_of_training: bool = False


class LoggedCount(NamedTuple):
    name: str
    times: Floats
    values: Floats
    # It counts the calls of `wandb.log`, which need not be one a step.
    is_of_calls: bool = False

    def counters(self) -> CounterSet:
        counters = CounterSet(has_runs=False)
        kind = EPOCHS if meaning_of(self.name).role is Sense.EPOCH else STEPS
        counters.see_column(kind, range(len(self.times)), self.values.tolist(), self.times.tolist())
        return counters


@lru_cache(maxsize=1 << 15)
def _key_of(encoded: bytes) -> _Key:
    name = name_of(encoded)
    if name in (OWN_STEP, CLOCK) or meaning_of(name).role in (Sense.STEP, Sense.EPOCH):
        return _Key(name, is_kept=True)
    if is_of_a_pause(name):
        return _Key(name, is_of_a_pause=True)
    is_kept = is_training_loss(name) or figure_named(name, None, True) is not None
    return _Key(name, is_kept, is_of_training=name != "_runtime")


class LoggedRows:
    def __init__(self) -> None:
        self._curves: dict[str, KeyValues] = defaultdict(KeyValues)
        # The rows that tell of an evaluation or a checkpoint: of that alone, and beside the training.
        self._asides, self._mixed = KeyValues(), KeyValues()
        self._rows = 0
        self._first_step: float | None = None
        self._counts_calls = True
        self.last_time = 0.0

    def add(self, message: bytes) -> None:
        row, has_pause, has_training = {}, False, False
        for key, text in items(message, _ITEMS):
            name, is_kept, of_a_pause, of_training = _key_of(key)
            has_pause, has_training = has_pause or of_a_pause, has_training or of_training
            if is_kept and (value := number_of(text)) is not None:
                row[name] = value
        if not EARLIEST < (time := row.pop(CLOCK, 0.0)) < LATEST:
            return
        self._first_step = row.get(OWN_STEP) if self._first_step is None else self._first_step
        self._counts_calls &= row.get(OWN_STEP) == (self._first_step or 0) + self._rows
        self._rows, self.last_time = self._rows + 1, time
        if has_pause:
            (self._mixed if has_training else self._asides).add(time, 0.0)
        for name, value in row.items() if has_training or not has_pause else ():
            if name in self._curves or name == OWN_STEP or len(self._curves) < MOST_CURVES:
                self._curves[name].add(time, value)

    @property
    def names(self) -> list[str]:
        return list(self._curves)

    @property
    def pauses(self) -> Floats:
        """A pause may be before the step's row that tells of it, or after. What most rows say tells of none."""
        mixed = self._mixed.times if 2 * self._mixed.count <= self._rows else np.empty(0)
        return np.concatenate([self._asides.times, np.nextafter(mixed, 0), mixed])

    def count(self, named: str | None) -> LoggedCount | None:
        """The best-named key that moves as a counter does, and about as often as any."""
        if named:
            return next((self._count(name) for name in self._curves if name.lower() == named.lower()), None)
        names, own = [name for name in self._curves if name != OWN_STEP], self._own_count()
        for sense, coarser in ((Sense.STEP, CALLS_A_STEP), (Sense.EPOCH, SAME_STEPS)):
            counts = list(filter(None, map(self._count, candidates(names, sense))))
            most = max((len(each.times) for each in (*counts, own) if each), default=0)
            if found := next((each for each in counts if len(each.times) * coarser > most), None):
                return found
        return own

    def figures(self) -> dict[Named, tuple[Floats, Floats]]:
        curves = {name: curve for name, curve in self._curves.items() if curve.count >= FEW_VALUES}
        named = best_of((name, figure_named(name, None, True)) for name in curves)
        return {each: (curves[name].times, _sane(curves[name].values)) for name, each in named.items()}

    def lost_loss(self, progress: Progress) -> Iterator[str]:
        if loss := self._loss():
            watch, steps = LossWatch(), np.interp(loss.times, progress.times, progress.steps)
            for is_finite, step in zip(np.isfinite(loss.values).tolist(), steps.tolist(), strict=True):
                watch.count(not is_finite, step if progress.unit == "it" else None)
            yield from filter(None, [watch.note])

    def _loss(self) -> KeyValues | None:
        losses = (curve for name, curve in self._curves.items() if is_training_loss(name))
        return max(losses, key=lambda curve: curve.count, default=None)

    def _own_count(self) -> LoggedCount | None:
        """Where `_step` counts several calls for each step, those with the loss are counted."""
        if OWN_STEP not in self._curves or not (own := self._count(OWN_STEP)):
            return None
        calls, loss = self._curves[OWN_STEP].count, self._loss()
        if self._counts_calls and loss and calls / CALLS_A_STEP < loss.count < calls - 1:
            own = LoggedCount(
                OWN_STEP,
                loss.times,
                (np.arange(len(loss.times)) * float(loss.every)).clip(max=loss.count - 1),
            )
        return own._replace(is_of_calls=self._counts_calls)

    def _count(self, name: str) -> LoggedCount | None:
        times, values = self._curves[name].times, _sane(self._curves[name].values)
        kept = values >= (np.fmax.accumulate(values) if name == LIGHTNING_STEP else 0)
        times, values = times[kept], values[kept]
        moves = np.diff(values, prepend=np.nan)
        if (values % 1).any() or direction(values) <= 0:
            return None
        return LoggedCount(name, undo_clock_steps(times[moves != 0])[0], values[moves != 0])


def _sane(values: Floats) -> Floats:
    return np.where(np.abs(values) < LARGEST_VALUE, values, np.nan)
