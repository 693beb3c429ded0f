"""An instance as it was during a past run. The EC2 API only says how it is today."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cloudpulse.aws import describe
from cloudpulse.aws.clients import AwsFailure, Trouble
from cloudpulse.aws.metrics import VOLUME_BALANCE, Metric, Point
from cloudpulse.aws.status import permission_advice
from cloudpulse.diagnose.balances import EMPTY_CREDITS
from cloudpulse.model.burstable import is_burstable, may_burst
from cloudpulse.model.records import Instance, Volume


def described_today(ec2: Any, instance: Instance, warnings: list[str]) -> Instance:
    """What cannot be had is left out: a terminated instance's metrics outlive its description."""
    denied = []
    for action, call in (
        (describe.INSTANCES, describe.with_type),
        (describe.CREDIT_MODE, describe.with_credit_mode),
        (describe.VOLUMES, describe.with_volumes),
        (describe.TYPES, describe.with_ebs_baseline),
    ):
        try:
            instance = call(ec2, instance)
        except AwsFailure as failure:
            if failure.trouble is Trouble.DENIED:
                denied.append(action)
            elif failure.code.startswith("InvalidInstanceID"):
                warnings.append(f"EC2 no longer lists {instance.id}, so its type and volumes are unknown.")
                break
            elif failure.trouble is Trouble.REJECTED:
                warnings.append(str(failure))
            else:
                raise
    warnings += filter(None, [permission_advice(denied)])
    # Which disk a volume was is known only on the machine, so its id names its columns.
    return replace(instance, volumes=tuple(replace(volume, device=volume.id) for volume in instance.volumes))


def as_it_was(
    today: Instance, recorded: Instance | None, points: Mapping[Metric, list[Point]], warnings: list[str]
) -> Instance:
    """People often apply the fix first and ask why afterwards, so the run's own evidence comes first."""
    balance, surplus = (
        [point.value for point in points.get(Metric(name, today.id), ())]
        for name in ("CPUCreditBalance", "CPUSurplusCreditBalance")
    )
    then = today
    if today.type and (recorded.type != today.type if recorded else balance and not is_burstable(today.type)):
        warnings.append(f"{today.id} is a {today.type} now, but had another type during the run.")
        then = Instance(today.time, today.id, "", today.region, volumes=today.volumes)
    mode = then.credit_mode
    if any(surplus):
        mode = "unlimited"
    elif surplus and sum(value <= EMPTY_CREDITS for value in balance) > 2 and balance[0] > EMPTY_CREDITS:
        # In unlimited mode the spending would have gone on, as surplus.
        mode = "standard"
    if then.credit_mode and mode != then.credit_mode:
        warnings.append(
            f"{today.id} is in {then.credit_mode} mode now, but its metrics show {mode} mode then."
        )
    volumes = {
        volume.id: volume
        if may_burst(volume) or Metric(VOLUME_BALANCE, volume.id) not in points
        else Volume(volume.id, volume.device)
        for volume in then.volumes
    }
    then = replace(then, credit_mode=mode, volumes=tuple(volumes.values()))
    if recorded is None:
        return then
    for volume in recorded.volumes:
        fuller = volume if volume.type else volumes.get(volume.id, volume)
        volumes[volume.id] = replace(fuller, device=volume.device or volume.id)
    return replace(recorded.completed_by(then), volumes=tuple(volumes.values()))
