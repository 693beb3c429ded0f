"""From the figures that a job prints beside one counter, to signals on that counter's readings.

Figures wait here until a reading times their steps. Live that is the next poll, and for a file its end.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cloudpulse.model.run import Reading
from cloudpulse.model.signals import DATA_WAIT, SAMPLE_RATE, STEP_SIZE, TOKEN_RATE
from cloudpulse.steps.mark import FigureKind, Shown

# With n workers only every nth step waits, so a signal's value covers this many steps, or else this long.
POOLED_STEPS, POOLED_SECONDS = 16, 4.0
# Of more lines that wait for a reading, only a part is kept.
MOST_WAITING = 10_000
# A difference of rounded numbers is taken once it is this many times their doubt.
CLEAR_OF_ROUNDING = 20
# A wait this many times the step's time is no one step's.
TOO_LONG = 1.3
_GOLDEN = (math.sqrt(5) - 1) / 2
# Each signal's rate, running count and size. Tokens come last, and so give the size.
_ITEMS = (
    (SAMPLE_RATE, FigureKind.SAMPLE_RATE, FigureKind.SAMPLES, FigureKind.SAMPLES_A_STEP),
    (TOKEN_RATE, FigureKind.TOKEN_RATE, FigureKind.TOKENS, FigureKind.TOKENS_A_STEP),
)


class _Printing(NamedTuple):
    steps: float
    # Within the pass, which is what a meter averages over.
    done: float
    # The seconds of stepping so far.
    clock: float
    value: float


class _Sum:
    """Of a figure's values, each for the steps since the one before."""

    def __init__(self) -> None:
        self.total = self.steps = self.seconds = self.over_time = 0.0
        self.lines = 0

    def add(self, value: float, steps: float, seconds: float) -> None:
        self.total += value * steps
        self.over_time += value * seconds
        self.steps += steps
        self.lines += 1
        self.seconds += seconds

    @property
    def a_step(self) -> float:
        return self.total / self.steps

    @property
    def pace(self) -> float:
        return self.seconds / self.steps


class Printed:
    def __init__(self, counts_steps: bool, most_waiting: int = MOST_WAITING) -> None:
        """Unless the counter `counts_steps`, its pace is no measure for the figures of one step."""
        self._counts_steps, self._most_waiting = counts_steps, min(most_waiting, MOST_WAITING)
        self._waiting: deque[tuple[float, float, Iterable[Shown]]] = deque()
        self._offered, self._kept_share = 0, 1.0
        self._reading: Reading | None = None
        self._clock = self._pace = 0.0
        self._pool_began = 0.0, 0.0
        self._last: dict[FigureKind, _Printing] = {}
        self._sums: dict[FigureKind, _Sum] = defaultdict(_Sum)
        # Those that have shown that they are no running average or running count.
        self._not_running: set[FigureKind] = set()
        # Over the whole run.
        self._waits, self._step_times = _Sum(), _Sum()
        # For each throughput, its last new value and the size of a step then.
        self._sized: dict[str, tuple[float, float]] = {}

    def see(self, steps: float, count: float, figures: Iterable[Shown]) -> None:
        # Every second line might be just those that wait, or just those that do not.
        self._offered += 1
        if self._offered * _GOLDEN % 1 < self._kept_share:
            self._waiting.append((steps, count, figures))
        if len(self._waiting) > self._most_waiting:
            self._waiting = deque(each for at, each in enumerate(self._waiting) if at * _GOLDEN % 1 < 0.5)
            self._kept_share /= 2

    def onto(self, readings: list[Reading], is_last: bool = False) -> list[Reading]:
        """The same readings, some of them with the signals of the steps since the last that had any."""
        if not self._offered:
            self._reading = readings[-1] if readings else self._reading
            return readings
        self._kept_share = 1.0
        return [self._onto(reading, is_last and reading is readings[-1]) for reading in readings]

    def _onto(self, reading: Reading, is_last: bool) -> Reading:
        before, self._reading = self._reading or reading, reading
        if before is reading:
            self._pool_began = reading.step, self._clock
        gain = reading.step - before.step
        if gain > 0 and reading.time > before.time and not reading.after_break:
            self._pace = (reading.time - before.time) / gain
        elif reading.after_break:
            # The job may have resumed, with other counts.
            self._last.pop(FigureKind.TOKENS, None)
            self._last.pop(FigureKind.SAMPLES, None)
        self._clock += self._pace * gain
        while self._waiting and self._waiting[0][0] <= reading.step:
            steps, count, figures = self._waiting.popleft()
            clock = self._clock - self._pace * (reading.step - steps)
            for figure, value, digit in figures:
                self._add(figure, _Printing(steps, count, clock, value), digit)
        steps, clock = self._pool_began
        is_due = is_last or reading.step - steps >= POOLED_STEPS or self._clock - clock >= POOLED_SECONDS
        if not (is_due and self._sums) or (self._is_all_wait() and not is_last):
            return reading
        signals = dict(self._signals())
        self._sums.clear()
        self._pool_began = reading.step, self._clock
        return reading._replace(printed=signals or None)

    def _prints_other_steps(self) -> bool:
        """Its times are of several steps, or only of those that waited, or its count is of epochs."""
        return not self._counts_steps or self._step_times.total > TOO_LONG * self._step_times.seconds

    def _is_all_wait(self) -> bool:
        """Of steps that were picked from many, the first few may all be ones that waited."""
        wait = self._sums.get(FigureKind.DATA_TIME) if not self._prints_other_steps() else None
        return bool(wait and wait.total > wait.seconds and wait.lines < POOLED_STEPS / 2)

    def _add(self, figure: FigureKind, now: _Printing, digit: float) -> None:
        last = self._last.get(figure)
        if not 0 <= now.value < math.inf or (last and now.steps <= last.steps):
            return
        if last is None or now.clock <= last.clock:
            self._last[figure] = now
            # A lone time may be of anything, but a trainer may well give its throughput only at the end.
            if figure in (FigureKind.TOKEN_RATE, FigureKind.SAMPLE_RATE) and now.value:
                self._sums[figure].add(now.value, 0.0, 1e-9)
            return
        steps, seconds = now.steps - last.steps, now.clock - last.clock
        value: float | None = now.value
        if figure is FigureKind.DATA_AVERAGE:
            if now.done > last.done and digit * now.done * CLEAR_OF_ROUNDING / 2 > seconds:
                return
            # The wait for a pass's first batch lies in the break before it.
            value = None if now.done < last.done else self._since(last, now, seconds)
        elif figure in (FigureKind.TOKENS, FigureKind.SAMPLES):
            if 0 <= now.value - last.value < CLEAR_OF_ROUNDING * digit:
                return
            value = self._rise(figure, last, now)
        elif figure is FigureKind.DATA_TIME and FigureKind.STEP_TIME not in self._last and self._counts_steps:
            # Waits that are on the whole too long for one step are those of all since the line before.
            self._waits.add(now.value, steps, seconds)
            value = now.value / steps if self._waits.total > TOO_LONG * self._waits.seconds else now.value
        elif figure is FigureKind.STEP_TIME:
            self._step_times.add(now.value, steps, seconds)
        self._last[figure] = now
        if value is not None:
            self._sums[figure].add(value, steps, seconds)

    def _since(self, last: _Printing, now: _Printing, seconds: float) -> float:
        """The wait of the steps between two values of their average."""
        if now.done == last.done or FigureKind.DATA_AVERAGE in self._not_running:
            return now.value
        waited = now.value * (now.done + 1) - last.value * (last.done + 1)
        if not -seconds / 4 < waited < TOO_LONG * seconds:
            # It is not over the steps that the counter shows.
            self._not_running.add(FigureKind.DATA_AVERAGE)
            return now.value
        return max(waited, 0.0) / (now.done - last.done)

    def _rise(self, figure: FigureKind, last: _Printing, now: _Printing) -> float | None:
        """The items a step, if this is a running count. One step's own count rises by far less than it is."""
        each = (now.value - last.value) / (now.steps - last.steps)
        if each < 0 and now.done > last.done:
            self._not_running.add(figure)
        is_running = now.steps > 2 and each * now.steps > now.value / 2 and figure not in self._not_running
        return each if is_running else None

    def _signals(self) -> Iterator[tuple[str, float]]:
        sums = {figure: each for figure, each in self._sums.items() if each.steps}
        step = sums[FigureKind.STEP_TIME].a_step if FigureKind.STEP_TIME in sums else 0.0
        if share := sums.get(FigureKind.DATA_SHARE):
            if share.over_time <= share.seconds:
                yield DATA_WAIT, 100 * share.over_time / share.seconds
        elif FigureKind.DATA_AVERAGE in self._last and self._counts_steps:
            # The steps that are printed may be just those that wait, or just those that do not.
            if wait := sums.get(FigureKind.DATA_AVERAGE):
                yield DATA_WAIT, 100 * min(wait.a_step / wait.pace, 1.0)
        elif wait := sums.get(FigureKind.DATA_TIME):
            whole = step if step and self._prints_other_steps() else wait.pace
            if wait.a_step < TOO_LONG * whole:
                yield DATA_WAIT, 100 * min(wait.a_step / whole, 1.0)
        for signal, rate_figure, count_figure, size_figure in _ITEMS:
            rate, counted = self._sums.get(rate_figure), sums.get(count_figure)
            if rate:
                yield signal, rate.over_time / rate.seconds
            elif counted and rate_figure not in self._last:
                yield signal, counted.total / counted.seconds
            if size := counted or sums.get(size_figure):
                yield STEP_SIZE, size.a_step
            elif rate and rate.steps and size_figure not in self._last:
                yield STEP_SIZE, self._size_by(signal, rate.over_time / rate.seconds, step or rate.pace)

    def _size_by(self, signal: str, rate: float, step_seconds: float) -> float:
        """A rate that is the same to its last digit is an old one, and says nothing of these steps."""
        if signal not in self._sized or not math.isclose(rate, self._sized[signal][0]):
            self._sized[signal] = rate, rate * step_seconds
        return self._sized[signal][1]


def rates_alone(readings: list[Reading]) -> list[Reading]:
    """Where the times are made up from a throughput, nothing holds that was measured against them."""
    rates = (TOKEN_RATE, SAMPLE_RATE)
    return [
        each._replace(printed={name: value for name, value in (each.printed or {}).items() if name in rates})
        for each in readings
    ]
