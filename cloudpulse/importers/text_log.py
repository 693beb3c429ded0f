"""A training log, as text in any format, to a run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cloudpulse.importers.arrays import keeps_pace
from cloudpulse.importers.ending import death_alone, with_ending
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.printed import printed_columns
from cloudpulse.importers.progress import progress_of
from cloudpulse.importers.source import Source, check_line_lengths
from cloudpulse.model.run import Run
from cloudpulse.steps.choose import FEW_READINGS
from cloudpulse.steps.finished import Training, lone_count_in, training_in
from cloudpulse.steps.mark import UNCOUNTED, Mark, Measure
from cloudpulse.steps.text.lines import LineSplitter
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.text.skim import Skimmer
from cloudpulse.steps.text.unnamed import UnnamedCounter, find_counter
from cloudpulse.steps.whole_log import WholeLog

# A shorter log takes a second or two to read line by line.
SKIM_FROM_BYTES = 2 << 20
# A job that has only begun, or that soon ended, prints fewer lines than this after its last step.
MOST_LINES_AFTER = 30


def read_text_log(source: Source, hints: Hints) -> Run | None:
    """None where the text holds no progress that can be timed, and no death."""
    # A pattern may tell lines apart by their digits, which skimming does not.
    marks = MarkReader(hints.pattern, source.stamps)
    log = read_lines(source, marks, WholeLog(), may_skim=not hints.pattern)
    found, lone = training_in(log), None if hints.pattern else lone_count_in(log)
    if not hints.pattern:
        found, lone = (None if each and _is_a_mention(source, log, each) else each for each in (found, lone))
    # Times with no counter, such as those in each rank's error message, do not outweigh a bar's last draw.
    if found and (found.counter.is_counted or not (lone and lone.counter.first.is_bar)):
        return _run(source, log, found, *marks.doubts)
    # JSON names its numbers. One with no name is part of some text, such as a sample's file name.
    is_free_text = not (hints.pattern or source.head_text.startswith('{"'))
    if is_free_text and (place := find_counter(source.head_text.splitlines(), source.stamps)):
        unnamed = read_lines(source, UnnamedCounter(place, source.stamps), WholeLog(), may_skim=True)
        if found := training_in(counter for counter in unnamed if counter.is_counted):
            return _run(source, unnamed, found, f"names no steps, so {place.name} was taken to count them.")
    return _run(source, log, lone) if lone else None if hints.pattern else death_alone(source)


def read_quoted_log(source: Source) -> Run | None:
    """In a document or in JSON, where a few steps would be an example or a setting."""
    marks = MarkReader(None, source.stamps)
    log = read_lines(source, marks, WholeLog(), may_skim=True)
    if found := training_in(counter for counter in log if counter.is_counted):
        progress = progress_of(found)
        if keeps_pace(np.diff(progress.times) / np.diff(progress.steps).clip(min=1)):
            return _run(source, log, found, *marks.doubts)
    return None


def _is_a_mention(source: Source, log: WholeLog, training: Training) -> bool:
    """Any text may have a time or a speed here and there."""
    counter = training.counter
    has_rate = any(timing.measure is Measure.RATE for timing, *_ in counter.mark.timings)
    if counter.mark.stamp is not None or (counter.is_counted and has_rate):
        return False
    is_slight = counter.rows < (2 if counter.is_counted else FEW_READINGS)
    return is_slight and log.place - counter.last_place > MOST_LINES_AFTER and not death_alone(source)


def _run(source: Source, log: WholeLog, training: Training, *notes: str) -> Run:
    progress = progress_of(training)
    silence = log.silent_seconds(training)
    started, first_step = log.job_started(training)
    progress = replace(
        progress,
        job_started=started,
        first_step=first_step,
        watched_until=float(progress.times[-1]) + silence if silence else None,
        job_ended=bool(silence),
    )
    warnings = (*source.warnings, *(f"{source.name} {doubt}" for doubt in (*notes, *training.doubts)))
    times, columns = printed_columns(training.readings, training.start)
    run = Run(source.name, progress, times, columns, training.start is not None, warnings=warnings)
    counter = training.counter
    # Where most lines are of a pass of their own, the readings do not show what lay between passes.
    ends_in_bar = counter.mark.elapsed is not None and counter.seen_place == log.place
    if source.modified and ends_in_bar and counter.rows > 2 * counter.passes:
        run = replace(run, last_drawn=source.modified - counter.idle_seconds)
    return with_ending(run, source, training)


def read_lines(source: Source, marks: MarkReader, log: WholeLog, may_skim: bool) -> WholeLog:
    splitter = LineSplitter()

    def read(line: str) -> Mark | None:
        source.check_time()
        return marks.read(line)

    is_skimmed = may_skim and source.size >= SKIM_FROM_BYTES
    skimmer, lines, size = Skimmer(read, log), 0, 0
    for chunk in source.chunks():
        if is_skimmed:
            block = splitter.split_raw(chunk)
            # Backspaces and NULs end a line here too.
            check_line_lengths(source.name, lines := lines + len(block), size := size + len(chunk))
            for line, mark, after_leap in skimmer.skim(block, len(chunk) / source.size):
                log.see(line, mark, after_leap)
        else:
            for line in splitter.split(chunk):
                log.see(line, read(line))
    # The last line may be torn within a number, but not within the stamp that opens it.
    if (line := splitter.unfinished) and (mark := marks.read(line, ended=False)) and mark.timings:
        log.see(line, mark)
    elif line and (mark := marks.read(line)) and mark.name == UNCOUNTED:
        log.see(line, mark._replace(timings=()))
    for counter in log:
        counter.series.span = log.span_of(counter)
    return log
