"""The EC2 instance as it was in a slow stretch."""

from __future__ import annotations

from dataclasses import replace

from cloudpulse.diagnose.change import Change
from cloudpulse.model.records import Instance

# For a recording that names none. The id is what a suggested command leaves to be filled in.
UNKNOWN_INSTANCE = Instance(0.0, "INSTANCE_ID", "")


def instance_in(change: Change) -> Instance:
    """AWS describes it some seconds after the attach. What was not yet known comes from the next answer."""
    then = change.record(Instance) or UNKNOWN_INSTANCE
    fuller = next((each for each in change.records.all(Instance) if each.time > then.time), None)
    if fuller is None:
        return then
    described = {volume.id: volume for volume in fuller.volumes}
    volumes = tuple(volume if volume.type else described.get(volume.id, volume) for volume in then.volumes)
    return replace(then.completed_by(fuller), volumes=volumes or fuller.volumes)
