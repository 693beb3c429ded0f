"""How a job ended, by its last output: the first sign of death that it did not outlive."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from cloudpulse.endings.first_cause import GRACE_SECONDS, OWN_FAULTS, first_cause
from cloudpulse.endings.lines import Line, unlabelled
from cloudpulse.endings.signs import Sign, signs_in
from cloudpulse.endings.table import FINISHED, SAID_TO_BE_OVER, SIGNAL_WORDS, Voice, ending
from cloudpulse.endings.tracebacks import chains_in
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.steps.dates import Stamps
from cloudpulse.steps.mark import UNCOUNTED, Mark, Purpose
from cloudpulse.steps.text.lines import LineSplitter
from cloudpulse.steps.text.marks import MarkReader
from cloudpulse.steps.text.own_lines import OwnLines

# Room for the tracebacks of about a hundred ranks.
TAIL_BYTES = 1 << 19
# Longer lines are data. Both ends are kept, since a death may follow a bar's draw.
LONGEST_LINE = 3000
# A bar is drawn once more as it closes, and another rank may finish its step. A second count shows life.
COUNTS_OF_LIFE = 2
# A job may print this many more after its scheduler's word, or from a buffer after its error.
COUNTS_OF_GRACE = 30
# More lines than this after an error that may have been caught show that it was.
LAST_WORDS = 10
# At each end of a cascade. Its middle only repeats them.
MOST_SIGNS = 200
# A scheduler may add a page of accounts to a dead job's output, and no more.
LONGEST_EPILOGUE = 300
# What Python holds of a stdout that is no terminal.
BUFFER_BYTES = 8192

_STARTS_AGAIN = re.compile(
    r"(?i)^(?!wandb: |\s).{0,100}?(?:\b(?:restarting|relaunching|resum(?:ing|ed)\b.{0,30}(?:from|at))\b"
    r"|will restart worker group|starting attempt|\battempt #?\d+(?:/| of )\d+\W*$)"
)
_GOES_ON = re.compile(
    r"(?i)\b(?:skip(?:ping|ped)|retry(?:ing)?|ignor(?:ing|ed)|continuing|halving|reducing|fall(?:ing)? ?back)\b"
)
_LOGGED_ERROR = re.compile(r"\b(?:ERROR|WARNING)\b")
_DIGITS = re.compile(r"\d+")
# Not a rule, a bar or a count, which come again within one attempt.
_OWN_WORDS = re.compile(r"(?i)(?!.*(?:%\||step|iter|epoch|loss|date|time)).*[a-z]{3} .*[a-z]{3}")
_AFTERMATH = re.compile(r"\s|wandb: |srun: |frame #|.*(?:Warning|\.cpp|torch/distributed)")
# A heading for what a model wrote, or the start of a block of code.
_SAMPLE = re.compile(
    r"(?i)\W*(?:[\w/]+\W+){0,4}(?:samples?|generated|generations?|completions?|prompt|response|model output)\b"
    r"[^:.]{0,30}(?::|[-=*#\]>])\W*(?:Traceback \(.*)?$|```\w*$"
)
# What a shell or a child's own heading puts after a death.
_NO_LIFE = re.compile(r"$|\S*\s?\S+@\S+.*[$#]|[$#] ?$|Process \S+:$")


def ending_in(
    output: bytes, has_failed: bool = False, stamps: Stamps | None = None, opening: bytes = b""
) -> Ending | None:
    """None where it only stops. With `has_failed`, the job's status has shown that something ended it.

    It has a time only where `stamps` are given, to read one with. `opening` is how the log began.
    """
    for size in (TAIL_BYTES // 32, TAIL_BYTES // 8, TAIL_BYTES):
        lines = _lines_of(output[-size:])
        chains, used = chains_in(lines)
        life = _Life(lines, used, stamps or Stamps())
        if life.is_long or size >= len(output):
            break
    signs = life.not_outlived(signs_in(lines, chains, used), has_failed, _lines_of(opening)[:1])
    # One that may have been caught counts only where no other tells the cause.
    is_sure = any(sign.voice not in (Voice.WITNESS, Voice.DOUBTFUL) and _is_own(sign) for sign in signs)
    signs = [sign for sign in signs if not (is_sure and sign.voice is Voice.DOUBTFUL)]
    if not (death := first_cause(sign.ending for sign in signs)):
        return ending(EndingId.COMPLETED) if life.has_finished and not has_failed else None
    times = (life.time_of(sign) for sign in signs if sign.ending.summary == death.summary)
    time = next(times, None) if stamps else None
    if has_failed or not all(map(life.may_have_caught, signs)):
        return replace(death, time=time)
    if life.has_finished and all(sign.voice is Voice.DOUBTFUL for sign in signs):
        return ending(EndingId.COMPLETED, details=f", and then {death.what}{death.details}", time=time)
    return replace(death, time=time, details=f"{death.details}. It may have caught that and gone on").worded()


def _is_own(sign: Sign) -> bool:
    """A timeout or a launcher's SIGTERM may be what a logged error led to."""
    return sign.ending.id is not EndingId.COLLECTIVE_TIMEOUT and not (
        sign.ending.signal == "SIGTERM" and sign.ending.rank is not None
    )


def _lines_of(output: bytes) -> list[Line]:
    own, half = OwnLines(), LONGEST_LINE // 2
    texts = (text for text in LineSplitter().split(output + b"\n") if not own.has(text))
    return [
        unlabelled(text if len(text) <= LONGEST_LINE else f"{text[:half]} {text[-half:]}") for text in texts
    ]


class _Life:
    """What shows that the job was still at work, found from the end backwards."""

    def __init__(self, lines: Sequence[Line], in_tracebacks: set[int], stamps: Stamps) -> None:
        self._lines, self._stamps = lines, stamps
        self._plain = [place for place in reversed(range(len(lines))) if place not in in_tracebacks]
        # The places from which on there are one count, two counts and so on, of any one counter.
        self._counts: list[tuple[int, Mark]] = []
        values: dict[tuple[str, float | None], set[float]] = defaultdict(set)
        asides: set[float] = set()
        marks = MarkReader()
        # From here on there are counts of other work, such as an evaluation.
        self._other_work = -1
        for place in self._plain:
            mark = marks.read(lines[place].text)
            if mark and mark.role is Purpose.ASIDE and len(asides) < COUNTS_OF_LIFE:
                asides.add(mark.value)
                self._other_work = place if len(asides) == COUNTS_OF_LIFE else -1
            if mark and mark.name != UNCOUNTED and mark.role is not Purpose.ASIDE:
                (seen := values[mark.name, mark.total]).add(mark.value)
                if len(seen) > len(self._counts):
                    self._counts.append((place, mark))
                if len(seen) == COUNTS_OF_GRACE:
                    break
        self._restart = self._last(_STARTS_AGAIN)
        self._finish = self._last(FINISHED)
        self._over = max(self._finish, self._last(SAID_TO_BE_OVER))

    @property
    def is_long(self) -> bool:
        """Nothing before so many steps can have ended it."""
        return len(self._counts) >= COUNTS_OF_GRACE

    @property
    def has_finished(self) -> bool:
        # What follows the closing words, such as an evaluation, may have a count of its own.
        is_at_total = any(mark.is_bar and mark.value == mark.total for _, mark in self._counts[:1])
        return self._over > max(-1 if is_at_total else self._stepped(COUNTS_OF_LIFE), self._restart)

    def not_outlived(self, signs: Sequence[Sign], has_failed: bool, opening: Sequence[Line]) -> list[Sign]:
        signs = [sign for sign in signs if sign.end >= self._restart]
        signs = signs if len(signs) <= 2 * MOST_SIGNS else [*signs[:MOST_SIGNS], *signs[-MOST_SIGNS:]]
        attempt = self._last_attempt(signs, opening)
        left = [sign for sign in signs if sign.end >= attempt and not self._outlived(sign)]
        if not (has_failed or left) or any(sign.voice is not Voice.WITNESS for sign in left):
            return left
        # It failed, and nothing since its last steps says why: another process wrote those after the error.
        earlier = [sign for sign in signs if sign.voice is not Voice.WITNESS]
        recent = [sign for sign in earlier if sign.end > self._stepped(COUNTS_OF_LIFE)]
        return [*(recent or [sign for sign in earlier[-1:] if self._may_be_early(sign)]), *left]

    def may_have_caught(self, sign: Sign) -> bool:
        """At a script's top level, an error that was logged looks like one that was raised after a logged line."""
        heads = self._lines[max(sign.start - 1, 0) : sign.start + 1] if sign.end > sign.start else ()
        return sign.voice is Voice.DOUBTFUL or any(_LOGGED_ERROR.search(line.whole) for line in heads)

    def time_of(self, sign: Sign) -> float | None:
        return self._stamps.split(sign.time or self._lines[sign.start].whole)[0]

    def _last_attempt(self, signs: Sequence[Sign], opening: Sequence[Line]) -> int:
        """Where it starts, if nothing says so: the first line comes again, or one process dies a second time."""
        if not signs:
            return -1
        first = {_DIGITS.sub("", line.text) for line in opening if _OWN_WORDS.match(line.text)}
        ordinary = self._ordinary_after(signs[0].end)
        starts = [place for place in ordinary if _DIGITS.sub("", self._lines[place].text) in first]
        sure = [sign for sign in signs if sign.voice not in (Voice.WITNESS, Voice.DOUBTFUL)]
        for one, then in pairwise(sure):
            between = bisect(ordinary, then.start) - bisect(ordinary, one.end)
            is_same = self._lines[one.start].writer == self._lines[then.start].writer
            if is_same and between > LAST_WORDS and then.ending.where and then.ending.id in OWN_FAULTS:
                starts.append(then.start)
        if len(ordinary) - bisect(ordinary, signs[-1].end) > LONGEST_EPILOGUE:
            starts.append(len(self._lines))
        return max(starts, default=-1)

    @cached_property
    def _ordinary(self) -> list[int]:
        return [at for at in reversed(self._plain) if not _AFTERMATH.match(self._lines[at].text)]

    def _ordinary_after(self, place: int) -> list[int]:
        return self._ordinary[bisect(self._ordinary, place) :]

    def _is_no_death(self, sign: Sign) -> bool:
        """Text that a model wrote can look like one, and a child's error need not end its parent."""
        goes_on = any(not _NO_LIFE.match(self._lines[at].text) for at in self._ordinary_after(sign.end))
        was_over = self._stepped(1) < self._over < sign.start
        is_at_total = any(mark.value == mark.total for _, mark in self._counts[:1])
        if sign.is_of_a_child:
            return was_over or is_at_total or goes_on
        is_a_word = self._lines[sign.start].text in SIGNAL_WORDS
        if is_a_word and ((was_over and goes_on) or (is_at_total and self._over > sign.end)):
            return True
        if not (is_a_word or sign.ending.id in OWN_FAULTS) or sign.voice is not Voice.JOB:
            return False
        # A real traceback may well follow a sample, so only one right under the heading is taken for it.
        since = max(sign.start - (LAST_WORDS if is_a_word else 1), self._stepped(1), 0)
        headings = [at for at in range(since, sign.start + 1) if _SAMPLE.match(self._lines[at].text)]
        is_headed = bool(headings) and headings[-1] >= sign.start - 1
        return (bool(headings) and goes_on) or (is_headed and (is_a_word or was_over))

    def _outlived(self, sign: Sign) -> bool:
        if self._is_no_death(sign):
            return True
        if sign.voice is Voice.SCHEDULER:
            return sign.end < self._stepped(COUNTS_OF_LIFE) and not self._may_be_early(sign)
        if sign.voice is Voice.MODULE and self._is_buffer_after(sign):
            return False
        if sign.voice is not Voice.DOUBTFUL:
            return sign.end < max(self._stepped(COUNTS_OF_LIFE), self._finish)
        # A bar is drawn again after each message.
        after = [place for place, mark in self._counts[:COUNTS_OF_LIFE] if not mark.is_bar]
        if sign.end < max(self._stepped(COUNTS_OF_LIFE), self._over, self._other_work, *after):
            return True
        before = self._lines[max(sign.start - 1, 0) : sign.start + 1]
        near = (*before, *self._lines[sign.end + 1 : sign.end + 3])
        is_handled = any(_GOES_ON.search(line.text) and not line.text.startswith(" ") for line in near)
        is_handled = is_handled or (
            sign.end > sign.start and any(" WARNING" in line.whole for line in before)
        )
        return is_handled or len(self._ordinary_after(sign.end)) > LAST_WORDS

    def _is_buffer_after(self, sign: Sign) -> bool:
        """Another attempt would take long to start, by its stamps, or count again what has been counted."""
        after = [self._lines[place] for place in self._ordinary_after(sign.end)]
        if sum(len(line.whole) for line in after) > BUFFER_BYTES:
            return False
        marks = MarkReader()
        seen = (
            marks.read(line.whole) for line in (*self._lines[max(sign.start - 20, 0) : sign.start], *after)
        )
        counts = [mark for mark in seen if mark and mark.name != UNCOUNTED and mark.role is not Purpose.ASIDE]
        return not any(
            one.is_bar or (one.name == then.name and then.value < one.value and then.epoch == one.epoch)
            for one, then in pairwise(counts)
        ) and all(
            (then.stamp or 0) - (one.stamp or math.inf) < GRACE_SECONDS for one, then in pairwise(counts)
        )

    def _may_be_early(self, sign: Sign) -> bool:
        """Whether the steps after it can be the job's last few, and not another attempt's."""
        if sign.voice is Voice.DOUBTFUL or sign.end < max(self._stepped(COUNTS_OF_GRACE), self._finish):
            return False
        last = self._stamps.split(self._lines[self._stepped(1)].whole)[0]
        then = self.time_of(sign)
        return not (last and then) or last - then < GRACE_SECONDS

    def _stepped(self, counts: int) -> int:
        return self._counts[counts - 1][0] if len(self._counts) >= counts else -1

    def _last(self, words: re.Pattern[str]) -> int:
        since = self._stepped(COUNTS_OF_GRACE)
        return next((at for at in self._plain if at > since and words.search(self._lines[at].text)), -1)
