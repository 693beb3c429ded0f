"""The sampling loop of `watch`, `run` and `check`: read the steps, measure the machine, and judge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cloudpulse.agent.judge import Judge, StepNews
from cloudpulse.agent.pace import Tick
from cloudpulse.agent.step_feed import StepFeed
from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.model import rest
from cloudpulse.model.run import Sample
from cloudpulse.model.status import Status
from cloudpulse.probes.sampler import Sampler
from cloudpulse.probes.stacks.schedule import CLOSE_RATE, Opening


class Observation(NamedTuple):
    steps: StepNews
    sample: Sample
    status: Status
    # Of the sample's values, those that were measured now. The others hold from before a rest.
    measured: Mapping[str, float]


def observe(
    ticks: Iterable[Tick],
    sampler: Sampler,
    feed: StepFeed | None,
    sensitivity: float = SENSITIVITY,
    closely: bool = False,
) -> Iterator[Observation]:
    """One at each tick. With no feed there are no steps. `closely` is for a look of a few seconds."""
    judge = Judge(sampler.columns, sensitivity, sampler.health)
    opening, is_well = Opening(), False
    held: dict[str, float] = {}
    for tick in ticks:
        steps = feed.read(tick) if feed else StepNews(tick.time)
        suspicious = judge.follow(steps)
        if feed and judge.remark:
            feed.remarks.append(judge.remark)
        is_starting = bool(feed and feed.is_starting)
        stack_rate = CLOSE_RATE if closely else opening.rate(tick.time, is_starting)
        urgent = closely or suspicious or is_starting
        measured = sampler.sample(
            urgent, stack_rate, tick.may_rest and is_well and not (urgent or stack_rate)
        )
        values = {**measured.values, **steps.printed}
        if not measured.is_resting:
            held = {name: value for name, value in values.items() if rest.holds(name)}
        records = [*(feed.records if feed else ()), *measured.records]
        sample = Sample(held | values, records, measured.is_resting)
        status = judge.status(sample)
        is_well = bool(status.rate) and not status.incident
        yield Observation(steps, sample, status, values)
