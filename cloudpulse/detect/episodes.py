"""Finding the slowdowns in a finished run.

readings -> cells (trace) -> less regular silences -> steady segments (ruptures)
         -> dips below the healthy level -> less regular dips, and blips (counting) -> episodes (grouping)
What is left is searched again, more coarsely, for shifts.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

import numpy as np

from cloudpulse.detect.counting import without_blips
from cloudpulse.detect.dips import Dip, find_dips
from cloudpulse.detect.grouping import SAME_DEPTH, grouped, is_stall, parted
from cloudpulse.detect.pauses import (
    COUNTED_TURNS,
    MANY_TURNS,
    Halt,
    Pauses,
    on_the_count,
    regular,
    silences,
    summarise,
)
from cloudpulse.detect.ramp import Totals, ramp_start, shortest_ramp
from cloudpulse.detect.rounds import with_rounds_joined
from cloudpulse.detect.scale import (
    HEALTHY_SPAN,
    LONGEST_CRAWL,
    MIN_BLIPS,
    MOSTLY,
    SENSITIVITY,
    SLOW_START,
    STALL,
    with_margin,
)
from cloudpulse.detect.segments import Segment, find_segments, level_of_each_cell
from cloudpulse.detect.shifts import find_shifts
from cloudpulse.detect.start import wait_for_first_step
from cloudpulse.detect.trace import Trace, build_trace, median_rate
from cloudpulse.model.episode import Episode, Kind
from cloudpulse.model.report import LevelShift
from cloudpulse.model.run import Progress

# Given episodes, the starts of those of their `slow` spans that have a cause of their own.
Parting = Callable[[Sequence[Episode]], Sequence[float]]


@dataclass(frozen=True)
class Detection:
    episodes: tuple[Episode, ...]
    # Half of the steps were taken faster than this. Zero where no speed could be measured.
    median_rate: float
    pauses: Pauses | None = None
    shifts: tuple[LevelShift, ...] = ()
    # Of what looked like an episode, and was none.
    notes: tuple[str, ...] = ()


def find_episodes(
    progress: Progress, sensitivity: float = SENSITIVITY, parting: Parting | None = None
) -> Detection:
    """The run's slowdowns, in order. `sensitivity` is the smallest fall that counts, from 0 to 1."""
    slow_start, progress = _split_off_start(progress)
    opening = (slow_start,) if slow_start else ()
    whole = build_trace(progress)
    if whole is None:
        return Detection(opening, 0.0)
    asked, sensitivity = sensitivity, with_margin(sensitivity)
    stops = regular(whole, silences(whole), silent=True)
    taken = whole.covered_by((stop.first, stop.last) for stop in stops)
    stops += [stop for stop in on_the_count(whole) if not taken[stop.first : stop.last].any()]
    trace = whole.without((stop.first, stop.last) for stop in stops)
    segments = find_segments(trace)
    dips = find_dips(trace, segments, sensitivity)
    crawls = _regular_crawls(trace, dips)
    excused = {each.first for each in crawls} | {each.first for each in _pass_openings(trace, dips)}
    steady = trace.without((dip.first, dip.last) for dip in dips)
    counted = without_blips(trace, [dip for dip in dips if dip.first not in excused], steady, sensitivity)
    del steady  # Of a week, each trace is 30 MB.
    groups = grouped(trace, counted, sensitivity)
    episodes = _episodes(trace, segments, dips, groups, sensitivity)
    if parting and (moments := parting(episodes)):
        groups = [part for group in groups for part in parted(trace, group, moments)]
        episodes = _episodes(trace, segments, dips, groups, sensitivity)
    if episodes and (stall := _last_silence_alone(progress, episodes[-1], trace.pace)):
        stepping = find_episodes(replace(progress, watched_until=None), asked, parting)
        over = (replace(each, ongoing=False) for each in stepping.episodes)
        return replace(stepping, episodes=(*opening, *over, stall))
    slow = np.searchsorted(trace.starts, [(episode.start, episode.end) for episode in episodes]).tolist()
    # A shallow dip that does not count is part of its level: without it, a fall would look smaller.
    slow += [(dip.first, dip.last) for dip in dips if dip.deep or dip.first in excused] + [
        (group[0].first, group[-1].last) for group in groups
    ]
    shifts = find_shifts(trace.without(slow))
    return Detection(
        (*opening, *episodes), median_rate(trace), summarise(whole, [*stops, *crawls]), tuple(shifts)
    )


def _last_silence_alone(progress: Progress, episode: Episode, pace: float) -> Episode | None:
    """Where it would swallow a long slowdown that came before it, which has a rate and a cause of its own."""
    start, end = float(progress.times[-1]), episode.end
    if episode.kind is not Kind.STALL or min(start - episode.start, end - start) < STALL.at(pace):
        return None
    return replace(
        episode, start=start, start_step=episode.end_step, lost_seconds=end - start, slow=((start, end),)
    )


def _pass_openings(trace: Trace, dips: list[Dip]) -> list[Dip]:
    """A job that is slow as nearly every epoch begins, while its loader's workers start, has not slowed down."""
    firsts = set((np.flatnonzero(trace.starts[1:] > trace.ends[:-1]) + 1).tolist())
    opening = [dip for dip in dips if dip.first in firsts and len(trace.spans(dip.first, dip.last)) == 1]
    return opening if len(opening) >= max(MANY_TURNS, COUNTED_TURNS * len(firsts)) else []


def _regular_crawls(trace: Trace, dips: list[Dip]) -> list[Halt]:
    brief = [dip for dip in dips if dip.seconds <= LONGEST_CRAWL.at(trace.pace) or dip.last - dip.first <= 2]

    def whole(dip: Dip) -> Halt:
        """A checkpoint that falls in an evaluation was cut out of it, and would make it look too short."""
        first, last = dip.first - 1, min(dip.last + 1, len(trace))
        cut_out = float(trace.ends[last - 1] - trace.starts[first]) - trace.seconds(first, last)
        return Halt(dip.first, dip.last, dip.lost_seconds + min(cut_out, dip.lost_seconds))

    found = {halt.first for halt in regular(trace, [whole(dip) for dip in brief], silent=False)}
    crawls = [dip for dip in brief if dip.first in found]
    # The shorter swings of a flapping job may keep time by chance.
    rate = median(dip.rate for dip in crawls) if crawls else 0.0
    if sum(rate / SAME_DEPTH < dip.rate < rate * SAME_DEPTH for dip in set(dips) - set(brief)) > len(crawls):
        return []
    return [Halt(dip.first, dip.last, dip.lost_seconds) for dip in crawls]


def _split_off_start(progress: Progress) -> tuple[Episode | None, Progress]:
    """The slow start, if there was one, and the readings that follow it."""
    times, steps = progress.times, progress.steps
    first = int(np.searchsorted(steps, 0, side="right"))
    if first == len(times):
        return None, progress
    # A count of zero shows that the job had started, and had not yet taken a step.
    started = float(times[0]) if progress.job_started is None and first else progress.job_started
    if started is None or times[first] - started < SLOW_START.seconds:
        return None, progress
    rest = progress.only(slice(first, None))
    trace = build_trace(rest)
    if trace is None:
        return None, progress
    # The first count may come many steps in. One that the job had no time for is that of a resumed run.
    stepping = max(float(steps[first]) - progress.first_step - 1, 0) / median_rate(trace)
    resumed = stepping > 2 * (times[first] - started)
    until = float(times[first]) - (0.0 if resumed else stepping)
    first_step = float(steps[first]) if resumed else progress.first_step
    episode = wait_for_first_step(started, until, trace.pace, ongoing=False, first_step=first_step)
    return episode, rest if episode else progress


def _episodes(
    trace: Trace, segments: list[Segment], dips: list[Dip], groups: list[list[Dip]], sensitivity: float
) -> list[Episode]:
    if not groups:
        return []
    # Pauses and blips would hide a decay.
    interruptions = {dip for dip in dips if dip.deep}.difference(*groups)
    counts = ~trace.covered_by((dip.first, dip.last) for dip in interruptions)
    sums = (np.r_[0, np.cumsum(np.diff(total) * counts)] for total in (trace.clock, trace.work))
    totals = Totals(*(array("d", each.tobytes()) for each in (trace.clock, *sums)))
    # A cell that touches a dip may be part slow.
    slow = [(dip.first, dip.last) for dip in dips] + [(group[0].first, group[-1].last) for group in groups]
    healthy = np.flatnonzero(~trace.covered_by((first - 1, last + 1) for first, last in slow))
    healthy_clock = np.r_[0, np.cumsum(np.diff(trace.clock)[healthy])]
    levels = level_of_each_cell(segments)

    def healthy_before(onset: float, dip: Dip) -> Trace:
        """The nearest healthy time, less the segments of a warm-up or of an older, slower level."""
        edge = min(trace.cell_at(onset), dip.first - 1)
        last = np.searchsorted(healthy, edge)
        first = np.searchsorted(healthy_clock[1:], healthy_clock[last] - HEALTHY_SPAN.at(trace.pace))
        near = healthy[first:last]
        near = near[levels[near] >= (1 - sensitivity) * dip.level]
        return trace.only(near if len(near) else slice(max(edge, 1)))

    episodes, earliest = [], 0.0
    for group in (with_rounds_joined(trace, group) for group in groups):
        shortest = shortest_ramp(trace.pace, group[0].level)
        slide = (
            None
            if is_stall(trace, group)
            else ramp_start(totals, earliest, group[0].start, group[-1].end, shortest)
        )
        before = healthy_before(group[0].start if slide is None else slide, group[0])
        episodes.append(_episode(trace, group, before, slide, sensitivity))
        earliest = group[-1].end
    return episodes


def _episode(
    trace: Trace, dips: list[Dip], healthy: Trace, slide: float | None, sensitivity: float
) -> Episode:
    """`slide` is when a gradual decay into the dips began, if there was one."""
    onset = dips[0].start if slide is None else slide
    before = healthy.rate(0, len(healthy))
    during = float(
        np.average([dip.rate for dip in dips], weights=[trace.seconds(*dip.clean) for dip in dips])
    )
    if before <= during:
        # No clean healthy time could be found, so the level that the dip was judged by stands in.
        before = max(dip.level for dip in dips)
    lost = sum(dip.seconds * max(1 - dip.rate / before, 0) for dip in dips)
    if slide is not None:
        way_down = trace.cell_at(slide), dips[0].first
        lost += max(trace.seconds(*way_down) - trace.steps(*way_down) / before, 0)
    start, start_step = trace.locate(onset, closing=False)
    end, end_step = trace.locate(dips[-1].end, closing=True)
    # Within the cell of the onset, the steps up to it came at the healthy rate.
    cell = trace.cell_at(onset)
    reached = trace.start_steps[cell] + (onset - trace.clock[cell]) * before
    kind = _kind(trace, dips, sensitivity, slide is not None)
    return Episode(
        kind=kind,
        start=start,
        end=end,
        ongoing=dips[-1].last == len(trace),
        start_step=float(min(max(reached, start_step), trace.end_steps[cell], end_step)),
        end_step=end_step,
        rate_before=before,
        # The steps that end a silence were taken after it.
        rate_during=0.0 if kind is Kind.STALL else during,
        lost_seconds=min(lost, end - start),
        slow=tuple(span for dip in dips for span in trace.spans(*dip.clean)),
        healthy=tuple(healthy.spans(0, len(healthy))),
    )


def _kind(trace: Trace, dips: list[Dip], sensitivity: float, slid: bool) -> Kind:
    seconds = sum(dip.seconds for dip in dips)
    if is_stall(trace, dips):
        return Kind.STALL
    if slid:
        return Kind.GRADUAL
    if len(dips) < MIN_BLIPS and max(dip.seconds for dip in dips) > MOSTLY * seconds:
        return Kind.DROP
    # A rate that hovers about the threshold is one drop. Flapping swings right across it.
    swings = any(
        one.rate < (1 - sensitivity) * trace.rate(one.last, next_.first) for one, next_ in pairwise(dips)
    )
    return Kind.FLAPPING if swings else Kind.DROP
