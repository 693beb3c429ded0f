"""The child process of `status.fetch_status`: a StatusRequest on stdin, ever fuller Statuses on stdout."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from cloudpulse.aws import describe
from cloudpulse.aws.clients import AwsFailure, Trouble, client_in, configured_region, new_session
from cloudpulse.aws.metrics import (
    CREDIT_METRICS,
    INSTANCE_EBS_BALANCES,
    READ_METRICS,
    VOLUME_BALANCE,
    Metric,
    Point,
    kept_by_aws,
    read_metrics,
)
from cloudpulse.aws.status import InstanceStatus, StatusRequest
from cloudpulse.model import signals
from cloudpulse.model.burstable import is_burstable, may_burst
from cloudpulse.model.records import Instance

# Readings are five minutes apart and come up to ten late. An older one says little about now.
LOOK_BACK_S = 1800
PERIOD_S = 60
# The next call would fail in the same way, and perhaps as slowly.
_HOPELESS = (Trouble.CREDENTIALS, Trouble.NO_REGION, Trouble.SETTINGS)

Step = Callable[[InstanceStatus], InstanceStatus]


def main() -> None:
    # boto3 loads large models that all stay in use, so looking for garbage only costs time.
    gc.disable()
    request = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for status in statuses(request):
        sys.stdout.buffer.write(pickle.dumps(status))
        sys.stdout.buffer.flush()
    os._exit(0)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def statuses(request: StatusRequest) -> Iterator[InstanceStatus]:
    """One after each call. All but the last say that time ran out, which is so if no other follows."""
    status = InstanceStatus(request.instance)
    steps = _steps(request)
    for place, (action, step) in enumerate(steps):
        try:
            status = step(status)
        except AwsFailure as failure:
            if failure.trouble is Trouble.DENIED:
                status = replace(status, denied=_with(status.denied, [action]))
            else:
                status = replace(status, trouble=status.trouble or str(failure))
            if failure.trouble is Trouble.CREDENTIALS:
                status = replace(status, denied=_with(status.denied, [action for action, _ in steps[place:]]))
            if failure.trouble in _HOPELESS:
                break
        yield replace(status, trouble=status.trouble or "AWS did not answer in time.")
    yield status


def _with(denied: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*denied, *more)))


def _steps(request: StatusRequest) -> list[tuple[str, Step]]:
    """The most telling first: `check` may not wait for them all."""
    session = cache(lambda: new_session(request.use_metadata))
    asked: set[Metric] = set()
    points: dict[Metric, list[Point]] = {}

    @cache
    def client(service: str) -> Any:
        return client_in(session(), service, request.instance.region or configured_region(session()))

    def describing(call: Callable[..., Instance], *more: Any) -> Step:
        return lambda status: replace(status, instance=call(client("ec2"), status.instance, *more))

    def balances(status: InstanceStatus) -> InstanceStatus:
        metrics = [metric for metric in _balance_metrics(status.instance) if metric not in asked]
        if metrics and READ_METRICS not in status.denied:
            asked.update(metrics)
            now = time.time()
            points.update(
                read_metrics(
                    client("cloudwatch"),
                    metrics,
                    now - LOOK_BACK_S,
                    now + PERIOD_S,
                    PERIOD_S,
                    kept_by_aws(request.instance.id),
                )
            )
        return replace(status, readings=_by_column(points, status.instance))

    steps: list[tuple[str, Step]] = [(READ_METRICS, balances)]
    if is_burstable(request.instance.type):
        steps.append((describe.CREDIT_MODE, describing(describe.with_credit_mode)))
    return [
        *steps,
        (describe.VOLUMES, describing(describe.with_volumes, request.xen_disks)),
        # Again, for the volumes that only the API could name.
        (READ_METRICS, balances),
        (describe.TYPES, describing(describe.with_ebs_baseline)),
    ]


def _balance_metrics(instance: Instance) -> list[Metric]:
    names = (*(CREDIT_METRICS if is_burstable(instance.type) else ()), *INSTANCE_EBS_BALANCES)
    bursting = [volume for volume in instance.volumes if may_burst(volume)]
    return [*(Metric(name, instance.id) for name in names), *(Metric(VOLUME_BALANCE, v.id) for v in bursting)]


def _by_column(points: Mapping[Metric, list[Point]], instance: Instance) -> dict[str, list[Point]]:
    sources = {column: [Metric(name, instance.id)] for name, column in CREDIT_METRICS.items()}
    sources[signals.EBS_INSTANCE_BALANCE] = [Metric(name, instance.id) for name in INSTANCE_EBS_BALANCES]
    # A volume that was changed to gp3 leaves its last, empty reading behind.
    for volume in filter(may_burst, instance.volumes):
        metric = Metric(VOLUME_BALANCE, volume.id)
        sources.setdefault(signals.EBS_BURST_BALANCE, []).append(metric)
        if volume.device:
            sources[signals.for_device(signals.EACH_DISK_BURST_BALANCE, volume.device)] = [metric]
    found = {column: [points[m] for m in metrics if m in points] for column, metrics in sources.items()}
    return {column: _lowest(series) for column, series in found.items() if series}


def _lowest(series: Sequence[list[Point]]) -> list[Point]:
    """At each time, of the latest readings: they do not all come at once."""
    latest: dict[int, float] = {}
    lowest = {}
    for point, place in sorted((point, place) for place, each in enumerate(series) for point in each):
        latest[place] = point.value
        lowest[point.time] = min(latest.values())
    return [Point(*pair) for pair in lowest.items()]
