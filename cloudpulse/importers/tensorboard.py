"""A run from TensorBoard's event files: each logged value has a step and the time when it was logged."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloudpulse.endings.nan_loss import LossWatch
from cloudpulse.importers.hints import Hints
from cloudpulse.importers.printed import logged_columns
from cloudpulse.importers.progress import progress_of
from cloudpulse.importers.source import CHUNK_BYTES, Source, open_source
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Floats, Run
from cloudpulse.model.text import quoted
from cloudpulse.recording.clock_steps import set_back_warnings, undo_clock_steps
from cloudpulse.steps.counters import CounterSet
from cloudpulse.steps.figures import best_of, figure_named
from cloudpulse.steps.finished import training_in
from cloudpulse.steps.mark import Mark, Purpose
from cloudpulse.steps.tables.tags import Axes, kind_of, unit_of
from cloudpulse.steps.tables.tensorboard import EventStream, Logged, is_event_file
from cloudpulse.steps.words import names_evaluation

MOST_NAMED = 8
# A tag whose values come this many times closer together than the training's is a plot, logged in one go.
PLOTTED = 100


class _Curve(NamedTuple):
    kind: Mark
    times: Floats
    steps: Floats

    def follows(self, earlier: _Curve) -> bool:
        """The same loop under another tag, as `finetune/loss` after `pretrain/loss`."""
        (stride, pace), (its_stride, its_pace) = (
            np.median(np.diff([each.steps, each.times]), axis=1) for each in (self, earlier)
        )
        return bool(self.times[0] > earlier.times[-1] and stride == its_stride and pace * PLOTTED > its_pace)


@dataclass
class _Logged:
    """Times and steps in turn, for each kind of tag."""

    by_kind: dict[Mark, array[float]] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    # Times and values in turn, for each tag that names a figure.
    figures: dict[str, array[float]] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    # The times of evaluations, and those at which a file began.
    pauses: list[float] = field(default_factory=list)
    tags: dict[str, None] = field(default_factory=dict)
    losses: dict[str, LossWatch] = field(default_factory=lambda: defaultdict(LossWatch))
    warnings: list[str] = field(default_factory=list)

    def add(self, source: Source, named: str | None, is_evaluation: bool = False) -> None:
        axes, began = Axes(), None
        for time, step, tags, values, losses in self._events(source):
            for tag, value in () if is_evaluation else losses:
                self.losses[tag].see_value(tag, value, step)
            for tag, value in () if is_evaluation else values:
                self.figures[tag].extend((time, value))
            began = began or time
            for tag in tags:
                kind, self.tags[tag] = kind_of(tag), None
                if tag == named and not is_evaluation:
                    self.by_kind[kind._replace(role=Purpose.UNKNOWN)].extend((time, step))
                elif is_evaluation or kind.role is Purpose.ASIDE:
                    self.pauses.append(time)
                    if not (named or is_evaluation):
                        self.by_kind[kind].extend((time, step))
                elif not named and axes.is_new(step, kind):
                    self.by_kind[kind].extend((time, step))
        self.pauses += [np.nextafter(began, 0)] if began else []

    def _events(self, source: Source) -> Iterator[Logged]:
        stream, size = EventStream(), source.size
        with source.open() as file:
            while stream.offset < size:
                file.seek(stream.offset)
                if not (piece := file.read(CHUNK_BYTES)):
                    break
                yield from stream.feed(piece)
        if stream.is_damaged:
            self.warnings.append(f"Skipped a damaged part of {source.name}.")


def read_events(source: Source, hints: Hints) -> Run | None:
    """`hints.step_column` names the tag to follow."""
    if not is_event_file(source.head):
        return None
    logged = _Logged()
    logged.add(source, hints.step_column)
    return _run(source.name, logged, hints, is_one_file=True)


def read_event_folder(folder: Path, hints: Hints) -> Run | None:
    """A resumed run has several files, and Keras and `add_scalars` write to several folders."""
    files = sorted(path for path in folder.rglob("*tfevents*") if path.is_file())
    if not files:
        return None
    folders = {path.parent for path in files}
    training = {path for path in folders if path == folder or not names_evaluation(path.name)} or folders
    runs = {path for path in training if training.isdisjoint(path.parents)}
    if len(runs) > 1:
        names = ", ".join(quoted(str(path), len(str(path))) for path in sorted(runs)[:MOST_NAMED])
        raise CloudPulseError(f"{folder} holds {len(runs)} TensorBoard runs. Name one of them: {names}")
    logged, read = _Logged(), 0
    for path in sorted(files, key=lambda path: len(path.parts)):
        # The folders below a run's own hold extras, unless it has no steps itself.
        if path.parent in training - runs and any(len(pairs) > 4 for pairs in logged.by_kind.values()):
            continue
        with open_source(path) as source:
            logged.add(source, hints.step_column, is_evaluation=path.parent not in training)
        read += path.parent in training
    return _run(str(folder), logged, hints, is_one_file=read == 1)


def _run(name: str, logged: _Logged, hints: Hints, is_one_file: bool) -> Run:
    axes = []
    for kind, pairs in logged.by_kind.items():
        written, steps = np.array(pairs).reshape(-1, 2).T
        if is_one_file:
            times, _ = undo_clock_steps(written)
            logged.warnings += set_back_warnings(name, written, times)
        else:
            # Each rank may write a file of its own.
            order = np.argsort(written, kind="stable")
            times, steps = written[order], steps[order]
        if (np.diff(steps) > 0).any():
            axes.append(_Curve(kind, times, steps))
    if not axes:
        found = ", ".join(map(quoted, list(logged.tags)[:MOST_NAMED])) or "none"
        subject = f"no tag {quoted(hints.step_column)}" if hints.step_column else "no tag"
        raise CloudPulseError(
            f"{name} has {subject} whose step rises (tags: {found}). "
            "Give the event file that the training's loss was logged to."
        )
    of_training = [axis for axis in axes if axis.kind.role is not Purpose.ASIDE]
    pauses = logged.pauses if of_training else []
    axes = of_training or [axis._replace(kind=axis.kind._replace(role=Purpose.UNKNOWN)) for axis in axes]
    # The files have no common order but that of time.
    moments = np.unique(np.concatenate([pauses, *(axis.times for axis in axes)]))
    counters = CounterSet(has_runs=False)
    paused = np.searchsorted(moments, np.unique(pauses)).tolist()
    for kind, times, steps in _chained(axes):
        places = np.searchsorted(moments, times).tolist()
        counters.see_column(kind, places, steps.tolist(), times.tolist(), pauses=paused)
    if (training := training_in(counters)) is None:
        raise CloudPulseError(f"All steps in {name} have the same time, so it holds no rate.")
    progress = replace(progress_of(training), unit=unit_of(training.counter.first, training.counter.stride))
    warnings = (*dict.fromkeys(logged.warnings), *(f"{name} {doubt}" for doubt in training.doubts))
    named = best_of((tag, figure_named(tag)) for tag in logged.figures)
    pairs_of = {each: np.array(logged.figures[tag]) for tag, each in named.items()}
    figures = {each: (pairs[::2], pairs[1::2]) for each, pairs in pairs_of.items()}
    columns = logged_columns(progress, figures, progress.times)
    notes = tuple(filter(None, (watch.note for watch in logged.losses.values())))[:1]
    return Run(name, progress, progress.times, columns, warnings=warnings, notes=notes)


def _chained(axes: Sequence[_Curve]) -> list[_Curve]:
    chains: list[_Curve] = []
    for axis in sorted(axes, key=lambda axis: axis.times[0]):
        for place, chain in enumerate(chains):
            if chain.kind.unit == axis.kind.unit and axis.follows(chain):
                chains[place] = _Curve(
                    chain.kind, np.r_[chain.times, axis.times], np.r_[chain.steps, axis.steps]
                )
                break
        else:
            chains.append(axis)
    return chains
