"""A run from a .wandb file: its steps from the history or the console, its signals, and its ending."""

from __future__ import annotations

import signal
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from cloudpulse.detect.scale import ROUND_SHARE, STALL
from cloudpulse.detect.trace import MIN_BURSTS
from cloudpulse.endings.remains import Exit, Remains, Role
from cloudpulse.endings.watched import ending_of
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.merge import merge_signals
from cloudpulse.importers.printed import logged_columns, printed_columns
from cloudpulse.importers.progress import progress_of
from cloudpulse.importers.source import Source
from cloudpulse.importers.tables.columns import MOST_LISTED
from cloudpulse.importers.wandb.console import Console
from cloudpulse.importers.wandb.facts import Facts
from cloudpulse.importers.wandb.history import LoggedCount, LoggedRows
from cloudpulse.importers.wandb.records import LARGEST_RECORD, MAGIC, RecordFile, RecordKind
from cloudpulse.importers.wandb.system import System
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Floats, Progress, Run
from cloudpulse.model.text import quoted
from cloudpulse.recording.steps import saw_first_steps
from cloudpulse.steps.choose import SAME_STEPS
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.finished import Training, training_in
from cloudpulse.steps.intervals import tick_of, typical
from cloudpulse.steps.sightings import RowGap
from cloudpulse.steps.tables.protobuf import NOT_A_MESSAGE, fields

# W&B writes whole blocks, and a quiet job's system readings take about this long to fill one.
HELD_BACK_SECONDS = 900
# The console counts the same training only if it covers this share of the history's time.
SAME_STRETCH = 0.7
# With each of this many steps in the history, a finer count is of the parts of a step.
ENOUGH_STEPS = 30
# So many rows, as close together as the system readings, leave the console nothing to add. A bar may count
# micro-batches or validation too, and the history's count is the one that the user knows from W&B's charts.
ENOUGH_ROWS, CLOSE_SECONDS = 100, 30
# Fewer will do where the console's count is seen to differ, by this share.
FEW_ROWS, OTHER_STEPS = 10, 0.1
# The exit code that W&B gives Ctrl-C.
INTERRUPTED = 255


class _Contents:
    def __init__(self, source: Source, copy: IO[bytes]) -> None:
        self.history, self.console = LoggedRows(), Console(source, copy)
        self.system, self.facts = System(), Facts()
        self.file = RecordFile(source)
        readers = {
            RecordKind.HISTORY: self.history.add,
            RecordKind.OUTPUT: self.console.add,
            RecordKind.RAW_OUTPUT: self.console.add,
            RecordKind.STATS: self.system.add,
            RecordKind.RUN: self.facts.add_run,
            RecordKind.EXIT: self.facts.add_exit,
            RecordKind.ENVIRONMENT: self.facts.add_environment,
        }
        by_number = {kind.value: read for kind, read in readers.items()}
        for record in self.file:
            try:
                for number, message in fields(record):
                    if number in by_number and isinstance(message, bytes):
                        by_number[number](message)
                        break
            except NOT_A_MESSAGE:
                self.file.is_damaged = True

    @property
    def last_time(self) -> float:
        return max(self.history.last_time, self.console.last_time, self.system.last_time)


def read_wandb(source: Source, hints: Hints) -> Run | None:
    """`hints.step_column` names the history's key to follow, and `hints.pattern` the console's lines."""
    if not source.head.startswith(MAGIC):
        return None
    with tempfile.TemporaryFile(prefix="cloudpulse-") as copy:
        read = _Contents(source, copy)
        log = read.console.read(hints.pattern)
    count = None if hints.pattern else read.history.count(hints.step_column)
    pauses = np.sort(np.concatenate([read.history.pauses, log.pauses.times]))
    logged = _training(count.counters(), pauses) if count else None
    printed = _training(log, read.history.pauses)
    is_logged = hints.step_column or (
        count and logged and not (printed and _is_finer(printed, logged, count))
    )
    training = logged if is_logged else printed
    ending = _ending(read)
    run = Run(
        source.name, None, np.empty(0), {}, records=read.facts.records(source, read.last_time), ending=ending
    )
    parts = [read.system.as_run(source.name)]
    warnings = list(_damage(source.name, read, is_running=not ending))
    if training:
        is_finished = bool(printed and printed.is_finished)
        progress = _with_both_ends(
            _with_turns(progress_of(training)), training, read, ending, pauses, is_finished
        )
        parts.append(
            Run("", None, progress.times, logged_columns(progress, read.history.figures(), progress.times))
        )
        parts += [Run("", None, *printed_columns(printed.readings, printed.start))] if printed else []
        ending = ending and replace(ending, step=progress.last_step)
        notes = tuple(read.history.lost_loss(progress))
        run = replace(run, progress=progress, notes=notes, ending=ending)
        warnings += (f"{source.name} {doubt}" for doubt in training.doubts)
        if is_logged and count and count.is_of_calls and not hints.step_column:
            warnings.append(
                f"{source.name} names no steps, so the calls of wandb.log were taken to count them."
            )
    elif hints.step_column or hints.pattern or not (parts[0].columns or (ending and ending.is_death)):
        raise CloudPulseError(" ".join((_no_steps(source.name, read.history, hints), *warnings)))
    else:
        warnings.append(_no_steps(source.name, read.history, hints))
    times, columns = merge_signals(parts)
    return replace(run, times=times, columns=columns, warnings=tuple(warnings), id=read.facts.id or None)


def _training(counters: CounterSet, pauses: Floats) -> Training | None:
    """The history and the console each tell of pauses between the other's steps."""
    for series in (counter.series for counter in counters):
        seconds, tick = np.diff(series.stamps), tick_of(series.stamps)
        # On a clock of whole seconds, only a gap that is longer by a whole tick is known to hold one.
        least = typical(seconds.tolist()) + tick if tick else 0.0
        for row in np.unique(np.searchsorted(series.stamps, pauses, "right")).tolist():
            if 0 < row < len(series) and seconds[row - 1] > least:
                series.gaps[row] |= RowGap.OTHER_WORK
    found = training_in(counters)
    return found if found and found.start is not None else None


def _is_finer(printed: Training, logged: Training, count: LoggedCount) -> bool:
    """Whether the console tells more of the training than the history does."""
    if printed.counter.is_aside or not printed.has_counter:
        return False
    both = progress_of(logged), progress_of(printed)
    (start, end), (its_start, its_end) = (each.times[[0, -1]] for each in both)
    rows, its_rows = logged.counter.rows, printed.counter.rows
    if min(end, its_end) - max(start, its_start) < SAME_STRETCH * (end - start):
        return False
    if count.is_of_calls:
        # A bar is drawn ten times a second at most, so it is its steps that are compared.
        return (printed.readings[-1].step - printed.readings[0].step) * SAME_STEPS > rows
    has_each_step = rows >= ENOUGH_STEPS and np.median(np.diff(count.values)) == 1
    shared = max(start, its_start), min(end, its_end)
    gain, its_gain = (np.ptp(np.interp(shared, each.times, each.steps)) for each in both)
    enough = FEW_ROWS if abs(its_gain - gain) > OTHER_STEPS * gain else ENOUGH_ROWS
    is_dense = rows >= enough and np.median(np.diff(count.times)) <= CLOSE_SECONDS
    if logged.unit == "it" and (has_each_step or is_dense):
        # Unless the job stopped logging long before it stopped.
        return bool(end - start < SAME_STRETCH * (its_end - start))
    return its_rows > SAME_STEPS * rows


def _with_turns(progress: Progress) -> Progress:
    """Turns between short epochs that take much of the time are part of the rate, so whole epochs are timed."""
    ends = np.flatnonzero(progress.after_break)
    seconds, steps, is_timed = np.diff(progress.times), np.diff(progress.steps), ~progress.after_break[1:]
    if len(ends) < MIN_BURSTS or progress.restarts or not steps[is_timed].sum():
        return progress
    epoch = np.median(np.diff(progress.times[ends]))
    turn = np.median(seconds[ends - 1] - steps[ends - 1] * seconds[is_timed].sum() / steps[is_timed].sum())
    # The steps of an unfinished epoch may hold what the job died of.
    is_whole = progress.times[-1] - progress.times[ends[-1]] <= epoch
    if epoch >= STALL.seconds or turn < ROUND_SHARE * epoch or not is_whole:
        return progress
    kept = np.unique(np.r_[ends - 1, len(progress.times) - 1])
    return replace(progress.only(kept), after_break=np.zeros(len(kept), bool))


def _ending(read: _Contents) -> Ending | None:
    """None for a run that may still be going on."""
    code = read.facts.exit_code
    own = Exit(read.last_time, -signal.SIGINT if code == INTERRUPTED else code, Role.MAIN)
    found = ending_of(Remains(own, outputs=[bytes(read.console.tail)]))
    if code is not None or found.is_death:
        return found
    if abs(time.time() - read.last_time) < HELD_BACK_SECONDS:
        return None
    # Its training may have ended, but the job was killed before it could say so.
    return ending_of(Remains(own))


def _with_both_ends(
    progress: Progress,
    training: Training,
    read: _Contents,
    ending: Ending | None,
    pauses: Floats,
    is_finished: bool,
) -> Progress:
    started, last = read.facts.started, float(progress.times[-1])
    if started < progress.times[0] and progress.has_counter and saw_first_steps(progress):
        progress = replace(progress, job_started=started)
    # System readings go on while a job hangs. They also do while it saves or evaluates after its last step.
    is_paused = len(pauses) and pauses[-1] >= last and read.last_time - pauses[-1] < training.longest_pause
    if is_finished or is_paused or (ending and ending.id is EndingId.COMPLETED) or read.last_time <= last:
        return progress
    return replace(progress, watched_until=read.last_time, job_ended=ending is not None)


def _damage(name: str, read: _Contents, is_running: bool) -> Iterator[str]:
    if is_running:
        yield f"{name} has no exit and was written minutes ago, so the job may still be running."
    elif read.file.is_torn:
        yield f"{name} is cut off, and was read as far as it goes."
    if read.file.is_damaged:
        yield f"Skipped a damaged part of {name}."
    if read.file.has_oversized:
        yield f"Skipped a record of {name} that is over the limit of {LARGEST_RECORD >> 20} MiB."


def _no_steps(name: str, history: LoggedRows, hints: Hints) -> str:
    if hints.pattern:
        return f"--pattern finds no progress in the console output of {name}."
    if hints.step_column:
        found = quoted(", ".join(history.names), MOST_LISTED)
        return f"{name} has no key {quoted(hints.step_column)} that counts steps (found: {found})."
    return f"Found no progress in {name}: it takes two steps, in its history or its console output."
