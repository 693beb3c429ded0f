"""Two runs side by side."""

from __future__ import annotations

from dataclasses import dataclass

from cloudpulse.model.cause import Cause
from cloudpulse.model.name import Name
from cloudpulse.model.report import Incident, Report


class Aspect(Name):
    """The kinds of thing in which two runs can differ."""

    OPTION = "option"
    PACKAGE = "package"
    ENV = "env"
    HOST = "host"
    SIGNAL = "signal"
    FUNCTION = "function"


@dataclass(frozen=True)
class Difference:
    """A value is None where the run did not have the thing. A function's values are seconds a step."""

    kind: Aspect
    name: str
    a: str | float | None
    b: str | float | None
    # Only of a function.
    file: str | None = None
    package: str | None = None


@dataclass(frozen=True)
class ComparedRun:
    name: str
    # Its steps over its seconds, after warm-up.
    rate: float
    seconds: float
    report: Report


@dataclass(frozen=True)
class Comparison:
    a: ComparedRun
    b: ComparedRun
    unit: str
    # The fall in the rate, from 0 to 1, that chance could put between two such runs.
    noise: float
    # The slower run, be it A or B, as an incident whose "before" is the faster. None within the noise.
    gap: Incident | None = None
    # The likeliest explanation first.
    differences: tuple[Difference, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The work of B's step over that of A's, where only their options show it and it accounts for the gap.
    size_ratio: float = 1.0

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.gap.causes if self.gap else ()

    @property
    def rate_ratio(self) -> float:
        return self.b.rate / self.a.rate

    @property
    def exceeds_noise(self) -> bool:
        return min(self.rate_ratio, 1 / self.rate_ratio) < 1 - self.noise

    @property
    def is_slowdown(self) -> bool:
        """An option can excuse fewer steps a second, but is too weak a sign to make more of them a slowdown."""
        return self.rate_ratio * max(self.size_ratio, 1.0) < 1 - self.noise
