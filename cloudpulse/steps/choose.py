"""Which counter is the training's: the one that covers the most time, or a finer one that counts the same work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from cloudpulse.steps.counter import Counter, speed_of
from cloudpulse.steps.intervals import TimeSource
from cloudpulse.steps.mark import AXIS, EPOCH, WHOLE_PASS, Measure, Purpose

# Training takes at least this share of the time that the longest counter covers.
MIN_TIME_SHARE = 0.3
# Counters whose steps differ by less than this factor count the same steps.
SAME_STEPS = 1.6
# Fewer readings than this show a rate, and no change in it.
FEW_READINGS = 5
# An evaluation comes after more than this many rows of training, where an outer bar has one for each pass.
ROWS_BETWEEN_EVALUATIONS = 2
# An evaluation may go over two sets of one size. A third pass with no step between is no evaluation.
MAX_ASIDE_PASSES = 2
# Of two counters of the same steps, one that is being followed stays until the other has this many times its rows.
INCUMBENCY = 2


class Contender(NamedTuple):
    """A counter, how many seconds of it have been timed, at what usual rate, and by what."""

    counter: Counter
    seconds: float
    rate: float
    evidence: TimeSource

    @property
    def counts_samples(self) -> bool:
        """Its rate is one of samples or tokens, and not of its own steps."""
        speed = None if self.counter.is_counted else speed_of(self.counter.first)
        return self.evidence is TimeSource.THROUGHPUT or bool(
            speed and speed[0].measure is Measure.THROUGHPUT
        )


# The weightiest comes first. Each rules counters out, unless that would leave none.
_WANTED: tuple[Callable[[Contender], bool], ...] = (
    lambda each: not each.counter.is_aside,
    lambda each: each.counter.rows > 2,
    lambda each: each.evidence is not TimeSource.PARTS,
    lambda each: not each.counts_samples,
    lambda each: each.counter.is_counted,
    lambda each: each.counter.rows >= FEW_READINGS,
)


def training_among(candidates: Sequence[Contender], followed: Counter | None = None) -> Contender:
    for is_wanted in _WANTED:
        candidates = list(filter(is_wanted, candidates)) or candidates
    for serves in (_prepares, counts_items, partial(_interrupts, followed=followed)):
        candidates = [a for a in candidates if not any(serves(a.counter, b.counter) for b in candidates)]
    candidates = [a for a in candidates if not any(_evaluates_after(a, b) for b in candidates)]
    longest = max(candidates, key=lambda each: (each.seconds, each.counter.rows))
    rivals = [
        each
        for each in candidates
        if each.seconds >= MIN_TIME_SHARE * longest.seconds
        and _counts_same_work(each.counter, longest.counter)
    ]
    labelled = [
        each for each in rivals if each.counter.first.role is Purpose.TRAINING and each.counter.passes > 1
    ]
    rivals = labelled or rivals
    # An estimate of the time left is too rough to show that one counter is finer than another.
    measured = [each for each in rivals if each.evidence is not TimeSource.REMAINING]
    finest = max(measured or rivals, key=lambda each: each.rate)
    same = [each for each in rivals if each.rate >= finest.rate / SAME_STEPS or _is_copy(each, finest)]
    return min(same, key=lambda each: _preference(each, followed))


def _prepares(counter: Counter, later: Counter) -> bool:
    """A bar with no label that ran once, before what is plainly training, however long it took."""
    is_plain = counter.first.is_bar and counter.first.role is Purpose.UNKNOWN and counter.passes == 1
    is_named = later.first.role is Purpose.TRAINING or later.first.name == EPOCH
    is_training = (
        is_named or later.passes > MAX_ASIDE_PASSES or (counter.is_at_end and not later.first.is_bar)
    )
    return is_plain and is_training and later.first_place > counter.last_place


def counts_items(counter: Counter, other: Counter) -> bool:
    """An axis that rises faster than one beside it, and is logged no more often, counts samples or tokens."""
    is_beside = counter.first_place < other.last_place and other.first_place < counter.last_place
    is_faster = counter.stride > SAME_STEPS * other.stride and counter.rows < SAME_STEPS * other.rows
    return counter.first.name == other.first.name == AXIS and is_beside and is_faster


def _interrupts(counter: Counter, other: Counter, followed: Counter | None) -> bool:
    """A bar with no label, now and then within one that counts several steps between: an evaluation."""
    if not (counter.first.is_bar and counter.first.role is Purpose.UNKNOWN and other.is_counted):
        return False
    if other.is_outer or other.is_aside or other.first_place >= counter.first_place:
        return False
    if counter.first_place < other.last_place:
        return other.passes == 1 and other.rows > ROWS_BETWEEN_EVALUATIONS * (counter.passes + 1)
    # Live, a bar that is short of its total is expected to go on.
    is_expected = other is followed and other.first.is_bar and not other.is_at_end
    return is_expected and counter.passes <= MAX_ASIDE_PASSES


def _evaluates_after(one: Contender, other: Contender) -> bool:
    """Of two bars with no label that take turns, the later and smaller is the evaluation, even if it is slower."""
    own, others = one.counter, other.counter
    if not all(each.first.is_bar and each.first.role is Purpose.UNKNOWN for each in (own, others)):
        return False
    takes_turns = others.first_place < own.first_place < others.last_place and others.passes >= max(
        own.passes, 2
    )
    is_smaller = 0 < (own.mark.total or 0) < (others.mark.total or 0)
    return takes_turns and is_smaller and other.seconds >= MIN_TIME_SHARE * one.seconds


def _counts_same_work(counter: Counter, longest: Counter) -> bool:
    if counter is longest:
        return True
    if counter.first_place > longest.last_place and not longest.is_outer:
        return False
    if counter.last_place < longest.first_place:
        return False
    if not (counter.first.is_bar and longest.first.is_bar):
        return True
    if WHOLE_PASS in (counter.first.name, longest.first.name):
        return counter.first.total == longest.first.total
    # Two bars take turns, as training and evaluation do, unless one is the loop inside the other.
    is_inner = longest.rows <= 2 * counter.passes + 2 and 2 * longest.passes < counter.passes
    return is_inner or counter.first.role > longest.first.role


def _is_copy(one: Contender, other: Contender) -> bool:
    """Two handlers may print each line, one with a clock. The other's durations may leave out much."""
    a, b = one.counter, other.counter
    return a.is_counted and b.is_counted and (a.rows, a.steps) == (b.rows, b.steps)


def _preference(candidate: Contender, followed: Counter | None) -> tuple[TimeSource, int]:
    counter = candidate.counter
    # The time of a whole pass may include its validation, so its steps' own times are better.
    best = TimeSource.DURATION if counter.first.name == WHOLE_PASS else TimeSource.ELAPSED
    return max(candidate.evidence, best), -counter.rows * (INCUMBENCY if counter is followed else 1)
