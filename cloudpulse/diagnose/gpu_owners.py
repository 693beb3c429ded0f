"""Which of a machine's GPUs are the job's, judged once from the whole run.

Where no list of processes says so, a GPU is the job's if its memory comes or goes with the job, or its use moves
with the steps. The ranks of one job load their GPUs alike, so one such GPU tells of the others.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from cloudpulse.diagnose.balances import Floats
from cloudpulse.diagnose.job_gpus import CONTEXT_MB, IDLE_PCT, gpus_in
from cloudpulse.diagnose.stretch import ENOUGH_ROWS, LOADING_S
from cloudpulse.model import signals
from cloudpulse.model.median import median
from cloudpulse.model.run import JobGpus, Span

# Its memory has settled this long into training, and after at least this many readings.
SETTLING_S, SETTLING_READINGS = 120.0, 3
# Of its memory in training. A caching allocator gives back and takes again about a tenth.
COMES_OR_GOES, PLAINLY = 0.15, 0.25
# Of the job's own coming or going: a GPU that shows less of it took no part.
NO_PART = 0.25
# Of its memory: less is the driver's own bookkeeping.
MOVED = 0.005
# The driver keeps up to this much of an empty GPU's memory, and a poll of it shows as this much use.
EMPTY_PCT, STIR_PCT = 2.0, 1.0
# Correlations. Two jobs on one host reach 0.7 by chance, so less than the first only adds to other signs.
IN_STEP, SWAYS = 0.8, 0.5
FEWEST_READINGS = 10
# Ranks' mean use and memory are at least this share of each other's.
ALIKE = 0.7

Readings = dict[float, float]
RateOver = Callable[[Span], float | None]


@dataclass(frozen=True, eq=False)
class _GpuTrack:
    """One GPU while the job trained. `memory` is in MB or percent, the same for all of a machine's."""

    index: str
    use: Readings
    # 1 at each reading by which its memory had moved, and else 0.
    allocates: Readings
    mean_use: float
    memory: float
    is_empty: bool
    # The shares of its memory that came as the job began, and went as it ended.
    came: float
    went: float
    # It works, but did not while the job settled.
    starts_late: bool

    @property
    def works(self) -> bool:
        return self.mean_use >= STIR_PCT

    def beside(self, other: _GpuTrack) -> float:
        """How closely they keep time. The GPUs of a model that is spread over several take turns."""
        return max(abs(_together(self.use, other.use)), _together(self.allocates, other.allocates))


def whose_gpus(
    times: Floats, columns: Mapping[str, Floats], training: Span, rate_over: RateOver | None = None
) -> JobGpus:
    """`training` is from the job's first step to its last."""
    indexes = gpus_in(columns)
    listed = {gpu: _readings(times, columns, signals.GPU_HAS_JOB, gpu, training).values() for gpu in indexes}
    named = [gpu for gpu in indexes if any(listed[gpu])]
    seen = [_see(times, columns, gpu, training) for gpu in indexes]
    in_use = [gpu for gpu in seen if gpu.works or not gpu.is_empty or gpu.index in named]
    if any(0 in each for each in listed.values()):
        # Only a full list of processes says of a GPU that the job is not on it.
        return JobGpus(tuple(named), tuple(gpu.index for gpu in in_use if gpu.index not in named))
    working = [gpu for gpu in in_use if gpu.works] or in_use
    known = (
        [gpu for gpu in in_use if gpu.index in named]
        or _most_timely(working)
        or [gpu for gpu in working if rate_over and _moves_with_steps(gpu, rate_over)]
        or (working if _are_one_job(working, len(seen)) else [])
    )
    known = _with_those_in_step(known, working)
    answers = {gpu.index: _goes_with(gpu, known) for gpu in in_use}
    # Runs of one sweep look as alike as ranks do, so beside a GPU that is named, likeness is not enough.
    guessed = [] if named else [gpu.index for gpu in working if _resembles(gpu, known)]
    own = [gpu for gpu, answer in answers.items() if answer or (answer is None and gpu in guessed)]
    return JobGpus(
        tuple(own),
        tuple(gpu for gpu in answers if gpu not in own),
        tuple(gpu for gpu, answer in answers.items() if answer is None),
    )


def less_others(columns: Mapping[str, Floats], gpus: JobGpus) -> list[str]:
    """The columns to judge the job by. A mark on only some of its GPUs would hide the rest."""
    hidden = tuple(f"gpu{gpu}_" for gpu in gpus.others)
    marks = {signals.for_device(signals.GPU_HAS_JOB, gpu) for gpu in gpus.own}
    is_partial = not marks <= columns.keys()
    return [name for name in columns if not name.startswith(hidden) and not (is_partial and name in marks)]


def _most_timely(gpus: Sequence[_GpuTrack]) -> list[_GpuTrack]:
    timely = [gpu for gpu in gpus if max(gpu.came, gpu.went) >= COMES_OR_GOES and not gpu.starts_late]
    return sorted(timely, key=lambda gpu: gpu.came + gpu.went)[-1:]


def _are_one_job(gpus: Sequence[_GpuTrack], present: int) -> bool:
    """A machine whose GPUs all work alike is most often one job's."""
    fill_it = len(gpus) == present and all(_alike(gpu, gpus[0]) for gpu in gpus)
    return fill_it or len(_with_those_in_step(gpus[:1], gpus, SWAYS)) == len(gpus)


def _with_those_in_step(
    known: Sequence[_GpuTrack], gpus: Sequence[_GpuTrack], least: float = IN_STEP
) -> list[_GpuTrack]:
    found = list(known)
    for each in found:
        found += [gpu for gpu in gpus if gpu not in found and gpu.beside(each) >= least]
    return found


def _goes_with(gpu: _GpuTrack, known: Sequence[_GpuTrack]) -> bool | None:
    """Whether it is of the same job as these. None where that is unclear."""
    if gpu in known or not known:
        return bool(known) or None
    if gpu.starts_late and not any(each.starts_late for each in known):
        return False
    edges = ((max(each.came for each in known), gpu.came), (max(each.went for each in known), gpu.went))
    took_part = [own >= NO_PART * jobs for jobs, own in edges if jobs >= COMES_OR_GOES]
    sways = max(map(gpu.beside, known)) >= SWAYS
    if took_part and not any(took_part):
        # A neighbour on one of the job's own GPUs can hide a small coming or going.
        return None if sways and all(jobs < PLAINLY for jobs, _ in edges) else False
    if any(_alike(gpu, each) for each in known):
        return True if took_part or sways else None
    return True if took_part and all(took_part) else None


def _resembles(gpu: _GpuTrack, known: Sequence[_GpuTrack]) -> bool:
    return not known or any(_alike(gpu, each) or gpu.beside(each) >= SWAYS for each in known)


def _alike(one: _GpuTrack, other: _GpuTrack) -> bool:
    pairs = ((one.mean_use, other.mean_use), (one.memory, other.memory))
    return all(min(pair) >= ALIKE * max(pair) for pair in pairs)


def _moves_with_steps(gpu: _GpuTrack, rate_over: RateOver) -> bool:
    rates = {span[1]: rate for span in pairwise(gpu.use) if (rate := rate_over(span)) is not None}
    return _together(gpu.use, rates) >= IN_STEP


def _together(one: Readings, other: Readings) -> float:
    """Their correlation, or 0 where there is too little to tell."""
    both = [time for time in one if time in other]
    xs, ys = [one[time] for time in both], [other[time] for time in both]
    if len(both) < FEWEST_READINGS or len(set(xs)) == 1 or len(set(ys)) == 1:
        return 0.0
    xs, ys = (
        [value - middle for value in each]
        for each, middle in ((xs, sum(xs) / len(xs)), (ys, sum(ys) / len(ys)))
    )
    return sum(x * y for x, y in zip(xs, ys, strict=True)) / (math.hypot(*xs) * math.hypot(*ys))


def _see(times: Floats, columns: Mapping[str, Floats], gpu: str, training: Span) -> _GpuTrack:
    first, last = training
    has_share = signals.for_device(signals.GPU_MEM_FULL, gpu) in columns
    template = signals.GPU_MEM_FULL if has_share else signals.GPU_MEM_USED

    def held(start: float, end: float) -> list[float]:
        return list(_readings(times, columns, template, gpu, (start, end)).values())

    use, kept = (_readings(times, columns, each, gpu, training) for each in (signals.GPU_UTIL, template))
    during = list(kept.values())
    size = max(_readings(times, columns, signals.GPU_MEM_TOTAL, gpu, training).values(), default=0.0)
    empty = EMPTY_PCT if has_share else max(CONTEXT_MB, size * EMPTY_PCT / 100)
    memory = median(during or [0.0])
    early = max(held(first, first + SETTLING_S), during[: 1 + SETTLING_READINGS], key=len)
    late = max(held(last - SETTLING_S, last), during[-SETTLING_READINGS:], key=len)
    mean_use = sum(use.values()) / max(len(use), 1)
    opening = [
        value
        for n, (time, value) in enumerate(use.items())
        if time < first + SETTLING_S or n <= SETTLING_READINGS
    ]
    return _GpuTrack(
        gpu,
        use,
        {time: abs(kept[time] - kept[then]) > MOVED * memory for then, time in pairwise(kept)},
        mean_use,
        memory,
        memory < empty,
        # The first reading may come only after the first step, and is then a mean over the loading too.
        _share_missing([*held(first - LOADING_S, first), *during[:1]], early[1:], empty),
        _share_missing(held(last, last + LOADING_S), late, empty),
        mean_use >= IDLE_PCT and max(opening) < STIR_PCT,
    )


def _share_missing(outside: Sequence[float], inside: Sequence[float], empty: float) -> float:
    level = median(inside or [0.0])
    return max(1 - min(outside) / level, 0.0) if outside and level > empty else 0.0


def _readings(times: Floats, columns: Mapping[str, Floats], template: str, gpu: str, span: Span) -> Readings:
    column = columns.get(signals.for_device(template, gpu))
    if column is None:
        return {}
    rows = range(bisect_right(times, span[0]), bisect_right(times, span[1]))
    for stride in (max(1, len(rows) // ENOUGH_ROWS), 1):
        found = {
            float(times[row]): float(column[row]) for row in rows[::stride] if math.isfinite(column[row])
        }
        # Striding could step over all the readings, where other signals have rows between them.
        if len(found) >= ENOUGH_ROWS // 10 or stride == 1:
            break
    return found
