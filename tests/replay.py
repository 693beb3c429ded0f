"""Any finished run, a recording or a log, played through the live path on its own clock."""

import math
from types import SimpleNamespace
from unittest import mock

import numpy as np

from cloudpulse.agent.pace import Tick
from cloudpulse.agent.watcher import Watcher
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.export.listener import Listener
from cloudpulse.importers.files import read_files
from cloudpulse.importers.hints import Hints
from cloudpulse.model.records import Notice, StepSource
from cloudpulse.model.run import Reading, Sample
from cloudpulse.model.signals import ASIDE, PRINTED

# A log of weeks is sampled less often than each second.
MOST_TICKS = 50_000


class Replay(Listener):
    """The watcher's job, clock, sampler, follower and recording at once. `told_of` is what it told, and when."""

    is_behind = is_held_back = has_lead = has_named_log = is_kept = False
    failure = last_time = last_step = steps_left = source = None
    loops = SimpleNamespace(is_idle=False, news=())
    pid = stride = 1
    outputs = ()

    def __init__(self, run):
        self.run, self.told_of, self.findings = run, [], []
        self.columns = [name for name in run.columns if name not in (ASIDE, *PRINTED)]
        progress = run.progress
        readings = zip(progress.times, progress.steps, progress.after_break, strict=True) if progress else ()
        self.readings = [
            Reading(float(time), float(step), bool(cut), self._printed(time)) for time, step, cut in readings
        ][::-1]
        self.records = [each for each in run.records if not isinstance(each, StepSource | Notice)][::-1]
        self.started = (progress and progress.job_started) or next(self._moments())[0]

    def _printed(self, time):
        row = np.searchsorted(self.run.times, time)
        cells = {name: self.run.columns[name][row : row + 1] for name in PRINTED if name in self.run.columns}
        return {name: float(cell[0]) for name, cell in cells.items() if np.isfinite(cell).any()} or None

    def _moments(self):
        """Each sample's time and row. Rows from before the attach have no signals, and are no samples."""
        if self.columns:
            rows = np.flatnonzero(np.isfinite([self.run.columns[name] for name in self.columns]).any(axis=0))
            return zip(self.run.times[rows].tolist(), rows, strict=True)
        first, last = (
            self.run.progress.times[0],
            self.run.progress.watched_until or self.run.progress.times[-1],
        )
        interval = max(1.0, (last - first) / MOST_TICKS)
        return ((time, None) for time in np.arange(first, last + interval, interval).tolist())

    def ticks(self, alive):
        for self.now, self.row in self._moments():  # noqa: B020
            yield Tick(self.now, after_gap=False)

    def poll(self, now, seconds):
        due = _take_until(self.readings, now)
        if due and not self.source:
            self.source = StepSource(now, self.run.name, self.pid, self.run.progress.unit)
        return due

    def evaluation_advanced(self):
        if ASIDE in self.run.columns:
            return self.run.columns[ASIDE][self.row] == 1
        return bool(self.readings) and self.readings[-1].after_break

    def would_see_first_step(self, young_seconds):
        return bool(self.run.awaited or (self.run.progress and self.run.progress.job_started))

    def sample(self, urgent, stack_rate=None, may_rest=False):
        values = {name: float(self.run.columns[name][self.row]) for name in self.columns}
        measured = {name: value for name, value in values.items() if not math.isnan(value)}
        # A record is made while its sample is taken, and so a moment after the row's time.
        return Sample(measured, _take_until(self.records, self.now + 0.5))

    def told(self, event, incident, unit):
        self.told_of.append((self.now, event, incident))

    def judged(self, status):
        self.findings += status.findings

    def alive(self):
        return True

    def why_none(self):
        return ""

    def health(self):
        return {}

    def _nothing(self, *_):
        return None

    write = note = news = close = _nothing


def _take_until(latest_first, time):
    due = []
    while latest_first and latest_first[-1].time <= time:
        due.append(latest_first.pop())
    return due


def replayed(path, sensitivity=SENSITIVITY):
    """What a watcher would have told, as (time, event, incident)."""
    return replay_of(path, sensitivity).told_of


def replay_of(path, sensitivity=SENSITIVITY):
    (run,) = read_files([path], Hints())
    replay = Replay(run)
    # There is no process here whose end could be seen.
    with mock.patch("cloudpulse.agent.watcher.Vigil"):
        Watcher(replay, replay, replay, replay, [replay], sensitivity).run(replay)
    return replay
