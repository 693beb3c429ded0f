"""Adds to a run what CloudWatch kept of its instance: for a run that nobody watched."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cloudpulse.aws.clients import AwsFailure, client
from cloudpulse.aws.identity import INSTANCE_ID
from cloudpulse.aws.metrics import (
    CREDIT_METRICS,
    INSTANCE_EBS_BALANCES,
    RETENTION,
    VOLUME_BALANCE,
    VOLUME_CHECKS,
    Metric,
    Point,
    kept_by_aws,
    period_kept,
    read_metrics,
)
from cloudpulse.diagnose.balances import is_balance
from cloudpulse.host.root import HostRoot
from cloudpulse.importers.arrays import measured, ratio, total
from cloudpulse.importers.merge import merge_signals
from cloudpulse.importers.stores.past_instance import as_it_was, described_today
from cloudpulse.model import signals
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.records import Instance, Record, Records
from cloudpulse.model.run import Floats, Run, Span
from cloudpulse.model.text import iso_time, printable
from cloudpulse.model.units import DAY, MB

# Of credits and of basic monitoring, whatever period is asked for.
SLOWEST_PERIOD = 300
# A few readings before the run show where a balance came from.
MARGIN_PERIODS = 6

INSTANCE_LEVELS = {
    **CREDIT_METRICS,
    **dict.fromkeys(INSTANCE_EBS_BALANCES, signals.EBS_INSTANCE_BALANCE),
    "CPUUtilization": signals.CPU_BUSY,
}
# 1 for a minute in which the limit was passed, and else 0.
INSTANCE_CHECKS = ("InstanceEBSIOPSExceededCheck", "InstanceEBSThroughputExceededCheck")
OPERATIONS = ("VolumeReadOps", "VolumeWriteOps")
BYTES = ("VolumeReadBytes", "VolumeWriteBytes")
SECONDS = ("VolumeTotalReadTime", "VolumeTotalWriteTime")


def with_instance_metrics(run: Run, instance_id: str) -> Run:
    """Where the run measured a signal itself, its own values stay."""
    instance_id = instance_id.strip().lower()
    recorded = run.records.latest(Instance)
    _check(run, instance_id, recorded)
    start, end = _span(run)
    period = _period_for(run, start)
    margin = MARGIN_PERIODS * max(period, SLOWEST_PERIOD)
    warnings: list[str] = []
    try:
        cloudwatch = client("cloudwatch", HostRoot(), recorded.region if recorded else None)
        region = cloudwatch.meta.region_name
        bare = Instance(start, instance_id, "", region)
        today = described_today(client("ec2", HostRoot(), region), bare, warnings)
        volumes = dict.fromkeys(volume.id for each in (today, recorded or bare) for volume in each.volumes)
        metrics = _metrics(instance_id, list(volumes))
        points = read_metrics(
            cloudwatch, metrics, start - margin, end + SLOWEST_PERIOD, period, kept_by_aws(instance_id)
        )
    except AwsFailure as failure:
        raise CloudPulseError(f"Cannot fetch the metrics of {instance_id}. {failure}") from None

    when = f"from {iso_time(round(start))} to {iso_time(round(end))}"
    if not points and not today.type:
        raise CloudPulseError(
            f"Found no instance {instance_id} in {region}, and no metrics of it {when}. "
            "Check the id, the account and AWS_REGION."
        )
    if not points:
        warnings.append(f"CloudWatch has no metrics of {instance_id} {when}.")
    if not run.has_zone:
        warnings.append(
            f"{run.name} names no time zone, so it was read as running {when}. If that is wrong, give "
            "the zone of the machine that wrote it (on EC2, usually --timezone UTC)."
        )
    instance = as_it_was(today, recorded, points, warnings)
    # A recording's earlier descriptions stay: they may show the mode before a fix.
    records: list[Record] = [record for record in run.records if record is not recorded]
    fetched = _as_run(points, instance, period)
    times, columns = merge_signals([run, _without_measured(fetched, run)])
    return replace(
        run,
        times=times,
        columns=columns,
        records=Records([*records, instance]),
        warnings=(*run.warnings, *warnings),
    )


def _check(run: Run, instance_id: str, recorded: Instance | None) -> None:
    if not INSTANCE_ID.fullmatch(instance_id):
        raise CloudPulseError(
            f"'{printable(instance_id)}' is not an instance id, such as i-0123456789abcdef0."
        )
    if recorded and recorded.id != instance_id:
        raise CloudPulseError(f"{run.name} was recorded on {printable(recorded.id)}, not on {instance_id}.")
    if not run.has_clock or (run.progress is None and not len(run.times)):
        raise CloudPulseError(
            f"{run.name} has no dates and times, so there is no period to ask CloudWatch about. "
            "Give a log with timestamps, or leave out --instance-id."
        )


def _span(run: Run) -> Span:
    times = np.concatenate([run.times, run.progress.times]) if run.progress else run.times
    return float(times.min()), float(times.max())


def _period_for(run: Run, start: float) -> int:
    # A day to spare covers the margin before the run.
    if period := period_kept((time.time() - start) / DAY + 1):
        return period
    raise CloudPulseError(
        f"{run.name} began at {iso_time(round(start))}, and CloudWatch keeps metrics for "
        f"{RETENTION[-1][1]} days. Leave out --instance-id."
    )


def _metrics(instance_id: str, volume_ids: Sequence[str]) -> list[Metric]:
    return [
        *(Metric(name, instance_id) for name in (*INSTANCE_LEVELS, *INSTANCE_CHECKS)),
        *(Metric(name, volume) for volume in volume_ids for name in (VOLUME_BALANCE, *VOLUME_CHECKS)),
        *(Metric(name, volume, "Sum") for volume in volume_ids for name in (*OPERATIONS, *BYTES, *SECONDS)),
    ]


def _as_run(points: Mapping[Metric, list[Point]], instance: Instance, period: int) -> Run:
    """First each metric in a column of its own, on shared rows, and then the signals made of them."""
    times, each = merge_signals([_one_metric(metric, found, period) for metric, found in points.items()])

    def of(names: Sequence[str], *owners: str) -> list[Floats]:
        """With one that was never measured, so that there is always something to combine."""
        keys = (f"{name} {owner}" for name in names for owner in owners)
        return [np.full(len(times), np.nan), *(each[key] for key in keys if key in each)]

    def await_ms(*owners: str) -> Floats:
        return ratio(1000 * total(of(SECONDS, *owners)), total(of(OPERATIONS, *owners)))

    volumes = [volume.id for volume in instance.volumes]
    columns: dict[str, Floats] = {}
    for name, column in INSTANCE_LEVELS.items():
        columns[column] = np.fmin(columns.get(column, np.nan), total(of([name], instance.id)))
    columns |= {
        signals.EBS_BURST_BALANCE: np.fmin.reduce(of([VOLUME_BALANCE], *volumes)),
        signals.EBS_VOLUME_OVER: 100 * np.fmax.reduce(of(VOLUME_CHECKS, *volumes)),
        signals.EBS_INSTANCE_OVER: 100 * np.fmax.reduce(of(INSTANCE_CHECKS, instance.id)),
        signals.DISK_READ_IOPS: total(of(OPERATIONS[:1], *volumes)),
        signals.DISK_WRITE_IOPS: total(of(OPERATIONS[1:], *volumes)),
        signals.DISK_READ: total(of(BYTES[:1], *volumes)) / MB,
        signals.DISK_WRITE: total(of(BYTES[1:], *volumes)) / MB,
        signals.DISK_AWAIT: await_ms(*volumes),
    }
    for volume in instance.volumes:
        own = {
            signals.EACH_DISK_BURST_BALANCE: total(of([VOLUME_BALANCE], volume.id)),
            signals.EACH_DISK_IOPS: total(of(OPERATIONS, volume.id)),
            signals.EACH_DISK_THROUGHPUT: total(of(BYTES, volume.id)) / MB,
            signals.EACH_DISK_AWAIT: await_ms(volume.id),
        }
        columns |= {signals.for_device(name, volume.device or volume.id): v for name, v in own.items()}
    return Run("CloudWatch", None, times, measured(columns))


def _one_metric(metric: Metric, points: Sequence[Point], asked: int) -> Run:
    """A sum becomes a rate. A row describes the interval before its time, and a point the one after."""
    starts, values = np.array(points).T
    slowest = max(asked, SLOWEST_PERIOD)
    period = min(float(np.diff(starts).min()), slowest) if len(starts) > 1 else slowest
    values = values / period if metric.statistic == "Sum" else values
    return Run(metric.name, None, starts + period, {f"{metric.name} {metric.owner}": values})


def _without_measured(fetched: Run, run: Run) -> Run:
    """Minute means must not mix with what was measured each second. Balances only fill each other's gaps."""
    own = measured(run.columns)
    columns = {name: v for name, v in fetched.columns.items() if name not in own or is_balance(name)}
    return replace(fetched, columns=columns)
