"""How busy the GPUs are while the job trains: not as it starts, evaluates or saves, nor after its last step."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cloudpulse.diagnose.balances import Floats
from cloudpulse.diagnose.job_gpus import job_gpus, mean
from cloudpulse.diagnose.pauses import Pause, pauses_in
from cloudpulse.diagnose.rhythm import MOST_WORKERS, Rhythm, rhythm_of
from cloudpulse.diagnose.stretch import Stretch, Summary, summarise
from cloudpulse.model import signals
from cloudpulse.model.run import Span

# A GPU that is busy for less runs nothing of the job's.
UNUSED_PCT = 0.5
# More than the driver keeps of any empty GPU.
HELD_MB = 2000.0
# A pause is other work, and no wait for a batch, if it is longer than this or than a batch from each worker takes.
LONGEST_WAIT_S = 30.0
# Unless the steps' rhythm has waits of about that length.
LONGER_THAN_USUAL = 2


@dataclass(frozen=True)
class Steps:
    """Readings of the step counter, and the times of those that came after an evaluation or a restart."""

    times: Sequence[float] = ()
    counts: Sequence[float] = ()
    breaks: frozenset[float] = frozenset()
    # Where they have been found already.
    pauses: Sequence[Pause] | None = None


@dataclass(frozen=True)
class Stepping:
    # Of the stretch's time.
    share: float
    # In percent, by the index of each of the job's GPUs.
    gpu_use: Mapping[str, Summary]
    rhythm: Rhythm | None


def stepping_in(
    stretch: Stretch, times: Floats, columns: Mapping[str, Floats], steps: Steps, gpus: Sequence[str] = ()
) -> Stepping | None:
    """None where no GPU's use was measured in that time. `gpus` are the job's, where a whole run has shown them."""
    names = {gpu: signals.for_device(signals.GPU_UTIL, gpu) for gpu in gpus or held_gpus(stretch)}
    names = {gpu: name for gpu, name in names.items() if name in stretch.signals}
    if not names:
        return None
    rhythm = rhythm_of(_step_seconds(steps, stretch.spans))
    if len(steps.times) < 2:
        # With no steps to go by, the job trains for as long as its GPUs show signs of work.
        own = [columns[name] for name in names.values()]
        worked = [times[row] for row in range(len(times)) if any(use[row] >= UNUSED_PCT for use in own)]
        steps = Steps(worked, range(len(worked)))
    spans = [
        (max(first, start), min(last, end))
        for first, last in _between_pauses(steps, rhythm)
        for start, end in stretch.spans
        if max(first, start) < min(last, end)
    ]
    if not spans:
        return None
    training = summarise(times, {name: columns[name] for name in names.values()}, spans)
    use = {gpu: training.signals[name] for gpu, name in names.items() if name in training.signals}
    return Stepping(training.seconds / stretch.seconds, use, rhythm) if use else None


def held_gpus(stretch: Stretch) -> list[str]:
    """The job's, less those that nothing runs on and nobody holds."""
    signs = {signals.GPU_HAS_JOB: 0.3, signals.GPU_UTIL: UNUSED_PCT, signals.GPU_MEM_USED: HELD_MB}
    return [
        gpu for gpu in job_gpus(stretch) if any(mean(stretch, sign, gpu) >= at for sign, at in signs.items())
    ]


def _step_seconds(steps: Steps, spans: Sequence[Span]) -> dict[int, float]:
    """Of the steps that have a reading to themselves."""
    times, counts = steps.times, steps.counts
    return {
        round(counts[row]): times[row] - times[row - 1]
        for start, end in spans
        for row in range(bisect_left(times, start) + 1, bisect_right(times, end))
        if counts[row] - counts[row - 1] == 1 and times[row] not in steps.breaks
    }


def _between_pauses(steps: Steps, rhythm: Rhythm | None) -> list[Span]:
    times, counts = steps.times, steps.counts
    if len(times) < 2 or counts[-1] <= counts[0]:
        return []
    longest = min(LONGEST_WAIT_S, MOST_WORKERS * (times[-1] - times[0]) / (counts[-1] - counts[0]))
    if rhythm and not rhythm.is_scheduled:
        longest = max(longest, LONGER_THAN_USUAL * rhythm.seconds)
    pauses = pauses_in(times, counts) if steps.pauses is None else steps.pauses
    away = [(pause.start, pause.end) for pause in pauses if pause.seconds > longest]
    rows = (bisect_left(times, end) for end in steps.breaks)
    away += [
        (times[row - 1], times[row]) for row in rows if 0 < row < len(times) and times[row] in steps.breaks
    ]
    spans, since = [], times[0]
    for start, end in sorted(away):
        spans.append((since, start))
        since = max(since, end)
    return [*spans, (since, times[-1])]
