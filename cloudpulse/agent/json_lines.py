"""What `watch --json` prints as it happens."""

from __future__ import annotations

from cloudpulse.export.listener import Listener, Say
from cloudpulse.model.ending import Ending
from cloudpulse.model.episode import Event
from cloudpulse.model.report import Incident
from cloudpulse.report.as_json import dumps, ending_json, incident_json


class IncidentJson(Listener):
    def __init__(self, say: Say) -> None:
        self._say = say

    def told(self, event: Event, incident: Incident, unit: str) -> None:
        self._say(dumps({"event": event.value, "incident": incident_json(incident)}))

    def lost_its_loss(self, note: str) -> None:
        self._say(dumps({"event": "nan_loss", "note": note}))

    def job_ended(self, ending: Ending) -> None:
        self._say(dumps({"event": "ended", "ending": ending_json(ending)}))
