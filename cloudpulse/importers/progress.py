"""The training that was found in a file, as a run's arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cloudpulse.model.run import Progress
from cloudpulse.steps.finished import Training
from cloudpulse.steps.sightings import RowGap


def progress_of(training: Training) -> Progress:
    times, steps, after_break = np.array([each[:3] for each in training.readings], dtype=np.float64).T
    after_break[0] = False
    times += training.start or 0.0
    progress = Progress(times, steps, after_break.astype(np.bool_), training.unit, training.has_counter)
    if not training.has_counter:
        return progress
    series = training.counter.series
    restarts = np.array(series.steps)[np.array(series.gaps) >= RowGap.NEW_RUN]
    return replace(progress, restarts=tuple(restarts.tolist()), steps_left=training.steps_left)
