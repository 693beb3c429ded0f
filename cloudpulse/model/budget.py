"""Where the wall time of a stretch went, by what the job was doing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from cloudpulse.model.name import Name


class Phase(Name):
    DATA = "data"
    # Forward, backward and optimizer, or waiting for the GPU.
    MODEL = "model"
    COMMUNICATION = "communication"
    # With the other callbacks and hooks that only look on.
    LOGGING = "logging"
    CHECKPOINT = "checkpoint"
    EVALUATION = "evaluation"
    OTHER = "other"


@dataclass(frozen=True)
class Place:
    """The nearest line that the user can change. A recording of format 1 has no line numbers."""

    name: str
    file: str
    line: int | None = None

    @property
    def spot(self) -> str:
        """Such as "train.py:41"."""
        return PurePath(self.file).name + (f":{self.line}" if self.line else "")

    @property
    def in_words(self) -> str:
        return f"`{self.name}` ({self.spot})"


@dataclass(frozen=True)
class FunctionShare:
    """A function's share of the wall time, with the libraries that it calls."""

    name: str
    file: str
    line: int | None
    package: str | None
    phase: Phase
    share: float


@dataclass(frozen=True)
class Slice:
    """The phases of a part of a run, in the run's own times."""

    start: float
    end: float
    phases: Mapping[Phase, float]


@dataclass(frozen=True)
class Budget:
    # Shares that add up to 1. A phase that was not seen is absent.
    phases: Mapping[Phase, float]
    # None for a job with no steps.
    step_seconds: float | None = None
    # From the job's start to its first step. It is no part of the phases.
    startup_seconds: float | None = None
    # The stacks that it rests on. With none, it comes from the job's log or from the kernel.
    samples: int = 0
    # The costliest first.
    functions: tuple[FunctionShare, ...] = ()
    # Their shares are of the start-up.
    startup_functions: tuple[FunctionShare, ...] = ()
    # Only of a whole run, with gaps where nothing was measured.
    over_time: tuple[Slice, ...] = ()

    def share(self, phase: Phase) -> float:
        return self.phases.get(phase, 0.0)
