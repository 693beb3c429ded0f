"""How a finished log ends, and whether its loss was lost before that."""

from __future__ import annotations

import copy
import re
from dataclasses import replace

import numpy as np

from cloudpulse.endings.nan_loss import LossWatch, is_lost_in
from cloudpulse.endings.output import TAIL_BYTES, ending_in
from cloudpulse.endings.table import ending
from cloudpulse.importers.source import Source
from cloudpulse.model.ending import EndingId
from cloudpulse.model.run import Run
from cloudpulse.steps.dates import EARLIEST_DATED
from cloudpulse.steps.finished import Training
from cloudpulse.steps.mark import EPOCH, UNCOUNTED, Purpose
from cloudpulse.steps.text.lines import LineSplitter, plain
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.text.start_up import LONGEST_SILENCE

# Of the lines before the first nan, to find the count that it belongs to.
LINES_BEFORE = 200
MOST_LINES_AFTER = 20_000
_NO_ROW = re.compile(rb"Traceback|slurm|srun|Killed|Terminated|core dumped|Watchdog|exit ?code")


def with_ending(run: Run, source: Source, training: Training | None) -> Run:
    """It is dated by its own stamp, or else at the last that is known of the job."""
    tail = source.tail(TAIL_BYTES)
    # The launcher's stamps are no evidence of how the job's own are to be read.
    found = ending_in(tail, stamps=copy.deepcopy(source.stamps), opening=source.head_text[:1000].encode())
    if not (progress := run.progress):
        return replace(run, ending=found and replace(found, time=_dated(found.time)))
    if not found and training and training.is_finished and not progress.job_ended:
        found = ending(EndingId.COMPLETED)
    if found:
        stamp = training and training.counter.mark.stamp
        later = found.time - stamp if found.time and stamp else 0.0
        time = progress.watched_until or float(progress.times[-1])
        time = float(progress.times[-1]) + later if 0 < later < LONGEST_SILENCE else time
        found = replace(found, time=time if run.has_clock else _dated(found.time), step=progress.last_step)
    note = _lost_loss(source) if training and _last_finite(LineSplitter().split_raw(tail))[1] else None
    return replace(run, ending=found, notes=(note,) if note else run.notes)


def death_alone(source: Source) -> Run | None:
    """Of a job that died before its first step, or printed its steps elsewhere."""
    run = with_ending(Run(source.name, None, np.empty(0), {}, has_clock=False), source, None)
    return run if run.ending and run.ending.id is not EndingId.COMPLETED else None


def with_any_death(run: Run, source: Source) -> Run:
    """A job may print its steps as a table or as JSON, and its error below them."""
    may_have_died = run.progress and _NO_ROW.search(source.tail(TAIL_BYTES))
    return with_ending(run, source, None) if may_have_died else run


def _dated(time: float | None) -> float | None:
    return time if time and time > EARLIEST_DATED else None


def _last_finite(lines: list[bytes]) -> tuple[int, bool]:
    """The place of the last finite loss, or -1, and whether one that is not finite follows."""
    is_followed = False
    for place in reversed(range(len(lines))):
        if b"oss" in lines[place] or b"OSS" in lines[place]:
            if (is_lost := is_lost_in(plain(lines[place]))) is False:
                return place, is_followed
            is_followed = is_followed or bool(is_lost)
    return -1, is_followed


def _lost_loss(source: Source) -> str | None:
    """A second reading of the file, for the few whose last loss is not finite."""
    splitter = LineSplitter()
    around: list[bytes] = []
    for chunk in source.chunks():
        lines = splitter.split_raw(chunk)
        if (last := _last_finite(lines)[0]) >= 0:
            around = lines[max(last - LINES_BEFORE, 0) :]
        elif len(around) < MOST_LINES_AFTER:
            around += lines
    marks, watch, step, epoch = MarkReader(), LossWatch(), None, None
    for place, line in enumerate((*map(plain, around), splitter.unfinished)):
        source.check_time()
        if (mark := marks.read(line)) and mark.name != UNCOUNTED and mark.role is not Purpose.ASIDE:
            is_epoch = mark.name == EPOCH
            step, epoch = (
                (None, mark.value) if is_epoch else (mark.value, epoch if mark.epoch is None else mark.epoch)
            )
        watch.see(line, step, epoch)
        if watch.note and place > LINES_BEFORE:
            break
    return watch.note
