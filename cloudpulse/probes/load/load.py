"""What a load is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cloudpulse.diagnose.checks.health import Machine
from cloudpulse.model.cause import CauseId


@dataclass(frozen=True)
class LoadPlan:
    """What the user asked for, and the machine as it was before any load."""

    machine: Machine
    data: str | None = None
    python: str | None = None
    force: bool = False


@dataclass(frozen=True)
class Load:
    name: str
    # Asked before any load runs. It raises Unavailable to be skipped, or CloudPulseError to refuse them all.
    command: Callable[[LoadPlan], list[str]]
    # By default. `--duration` is shared out in proportion.
    seconds: float
    # The checks and rules that are judged under this load, and can explain a poor figure of it.
    causes: tuple[CauseId, ...]
    # To start up and to finish, on a starved machine.
    grace: float = 10.0


def program(name: str) -> str:
    return str(Path(__file__).with_name("programs") / f"{name}.py")
