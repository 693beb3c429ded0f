"""Who is told what the agent sees, as it happens."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller

import click

from cloudpulse.export.label import Label
from cloudpulse.export.listener import Listener, Say
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Event
from cloudpulse.model.report import Incident
from cloudpulse.model.signals import RATE, STEP
from cloudpulse.model.status import Status
from cloudpulse.model.text import printable_lines

# Not at the first alert: that may be about the very mount that holds this code.
from cloudpulse.report import terminal, wording
from cloudpulse.report.budget import worth

# The first status line soon shows that it works; later ones only that it still does.
FIRST_STATUS_S = 5.0
STATUS_EVERY_S = 60.0


class Audience(Listener):
    """Tells each listener. One that raises costs its own news, and never the recording."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._failed: set[int] = set()
        self._unit = "it"

    def started(self, label: Label) -> None:
        self._tell(lambda listener: listener.started(label))

    def ended(self) -> None:
        self._tell(lambda listener: listener.ended())

    def sampled(self, time: float, values: Mapping[str, float], unit: str) -> None:
        self._unit = unit
        self._tell(lambda listener: listener.sampled(time, values, unit))

    def judged(self, status: Status) -> None:
        for news in status.told:
            self._tell(methodcaller("told", *news, self._unit))
        self._tell(lambda listener: listener.judged(status))

    def lost_its_loss(self, note: str) -> None:
        self._tell(lambda listener: listener.lost_its_loss(note))

    def job_ended(self, ending: Ending) -> None:
        self._tell(lambda listener: listener.job_ended(ending))

    def noticed(self, message: str) -> None:
        self._tell(lambda listener: listener.noticed(message))

    def _tell(self, news: Callable[[Listener], None]) -> None:
        for place, listener in enumerate(self._listeners):
            try:
                news(listener)
            except Exception as error:  # noqa: BLE001
                if place not in self._failed:
                    self._failed.add(place)
                    self.noticed(f"{type(listener).__name__} failed, and recording goes on: {error!r}")


class Notices(Listener):
    def __init__(self, say: Say) -> None:
        self._say = say

    def noticed(self, message: str) -> None:
        self._say(printable_lines(message))

    def judged(self, status: Status) -> None:
        for cause in status.findings:
            told = (f"Finding: {cause.summary}.", cause.fix.text, cause.fix.command, worth(cause))
            self.noticed("\n".join(filter(None, told)))


class IncidentText(Listener):
    def __init__(self, say: Say, screen: terminal.Screen | None = None) -> None:
        """The screen is that of stdout, unless it is given."""
        self._say = say
        self._screen = screen

    def told(self, event: Event, incident: Incident, unit: str) -> None:
        screen = self._screen or terminal.Screen.of(sys.stdout)
        if event is Event.RECOVERED:
            lines = screen.title(wording.recovery(incident), "green")
        else:
            lines = terminal.incident_lines(incident, unit, screen)
        self._say("\n".join(lines))

    def lost_its_loss(self, note: str) -> None:
        self._say(f"cloudpulse: {note}")


class StatusLines(Listener):
    """The step and the rate, now and then."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._due: float | None = None
        self._step: float | None = None
        self._unit = "it"

    def sampled(self, time: float, values: Mapping[str, float], unit: str) -> None:
        self._step, self._unit = values[STEP] if RATE in values else None, unit

    def judged(self, status: Status) -> None:
        if self._step is None or status.rate is None:
            return
        if self._due is None:
            self._due = status.time + FIRST_STATUS_S
        elif status.time >= self._due:
            self._due = status.time + STATUS_EVERY_S
            rate = wording.rate(status.rate, self._unit)
            self._say(click.style(f"{wording.clock(status.time)}  step {self._step:,.0f}  {rate}", dim=True))
