"""The general reader: any line with a counter, a duration or a rate, however it is laid out."""

from __future__ import annotations

import math
import re
from collections import deque
from functools import lru_cache

from cloudpulse.steps.labels import Sense, meaning_of
from cloudpulse.steps.mark import EPOCH, PERCENT, UNCOUNTED, Mark, Measure, Purpose, Shown, Timed
from cloudpulse.steps.numbers import GROUP_MARKS, decimal_mark_in, read_number
from cloudpulse.steps.text.figures import FigureAt, figures_of
from cloudpulse.steps.text.shape import CountAt, Field, LineShape, counter_named, has_unit, shape_of


def _number(decimals: str) -> re.Pattern[str]:
    return re.compile(
        r"(\d(?<![a-z\d]\d)\d{0,14}"
        rf"(?:(?::[0-5]\d){{1,2}}(?![\d:])|(?:[{GROUP_MARKS[1:]}]\d{{3}}){{1,4}}(?!\d))?{decimals}"
        r"(?:e[-+]?\d{1,2}(?!\d)|kk?(?![a-z_]))?|(?<=\d[hms])\d{1,3}(?:[.,]\d+)?|(?<=step|iter|poch)\d{1,15})"
    )


_NUMBER = {
    ".": _number(r"(?:(?:(?:,\d{3}){1,4}|(?:,\d\d){1,3},\d{3})(?!\d))?(?:\.\d{1,20})?"),
    ",": _number(r"(?:(?:\.\d{3}){1,4}(?!\d))?(?:,\d{1,20})?"),
}
# One that is no part of a list, an address or a version.
_MARKED_NUMBER = re.compile(r"(?<![\w.,\[])\d+(?:[.,]\d+)+(?![.,]?\d)")
_DIGITS_AROUND_COMMA = re.compile(r",(?<=\d,)\d")
_IN_SECONDS = re.compile(r",\d{3} ?(?:s|sec|seconds)\b|(?:loss|acc|time)\W{1,3}\d+,\d{3}(?! ?ms)")
_IN_THOUSANDS = re.compile(r"(?:step|iter[a-z]*|(?:elapsed|total)(?:.time)?)\W{0,3}\d+,\d{3}")
_DIGITS_AROUND_SPACE = re.compile(r" (?<=\d )\d{3}(?!\d)")
_SPACED = re.compile(r"(?<![\w.,])(?<!\d:)[1-9]\d{0,2}(?: \d{3}){1,4}(?![\d%:])")
# Case alone tells millions from minutes, so they become thousands of thousands.
_MILLIONS = re.compile(r"M(?<=\dM)(?![A-Za-z_])")
_DOTTED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_RUNS = re.compile(r"(?<= ) +|(?<=[━█▇╸╺=.─])[━█▇╸╺=.─]{2,}|-(?<=[:=]-)")
# Most lines of a log tell nothing of progress, and this search is many times faster than finding that out.
_HINT = re.compile(
    r"step|it|batch|ep|upd|round|time|sec|took|elaps|/|\d ?m?s\b|ps\b|\[ *\d|\d:\d\d|put|%| per |token|sample"
)
_LETTER = re.compile("[a-z]")
_SPANS = (Measure.DURATION, Measure.INTERVAL)
# A job prints a few kinds of line with a count.
REMEMBERED_COUNTERS = 16


class StepLines:
    """Reads the lines of one log. How it spells its numbers may show on some lines only."""

    def __init__(self) -> None:
        # Counters that were printed with no point, so that their 1.000 is a thousand.
        self._whole: deque[tuple[str, str]] = deque(maxlen=REMEMBERED_COUNTERS)
        # A comma was taken for the decimal mark, and whether any line has proved that it is.
        self.guessed_comma = self.proved_comma = False

    def __call__(self, line: str, ended: bool) -> Mark | None:
        line = _MILLIONS.sub("kk", line).lower()
        if not _HINT.search(line):
            return None
        line = line.replace("#", " ").replace("@", " ")
        if _DIGITS_AROUND_SPACE.search(line):
            line = _SPACED.sub(_joined, line)
        decimal = self._decimal_mark(line) if _DIGITS_AROUND_COMMA.search(line) else "."
        pieces = _NUMBER[decimal].split(line)
        numbers = pieces[1::2]
        pieces[1::2] = ["@" if ":" in number else "#" for number in numbers]
        shape, places = _shape_of_padded("".join(pieces)) if numbers else (None, ())
        # Only a bar waits long for its line end, and its count is whole once words follow.
        if not (ended or (shape and _is_settled(shape, pieces))):
            return None
        try:
            figures = tuple([_shown(place, numbers, decimal) for place in places]) if ended and places else ()
            if shape is None:
                return Mark(UNCOUNTED, 0.0, figures=figures) if figures else None
            timings = tuple(_timed(field, numbers, decimal) for field in shape.fields) if ended else ()
            return self._mark(shape, numbers, decimal, timings, figures)
        except ValueError:
            return None

    def _mark(
        self,
        shape: LineShape,
        numbers: list[str],
        decimal: str,
        timings: tuple[Timed, ...],
        figures: tuple[Shown, ...],
    ) -> Mark | None:
        role = Purpose.ASIDE if shape.role is Purpose.ASIDE else Purpose.UNKNOWN
        for count in shape.counts:
            mark = "," if self._has_grouping_point(shape, count, numbers[count.at]) else decimal
            value, grain = read_number(numbers[count.at], mark)
            total = _total(count, numbers, mark)
            is_epoch, is_share = count.name == EPOCH, count.name == PERCENT
            # A part of an epoch is a count only beside its time: many lines just mention one.
            is_count = (
                value.is_integer() or is_share or (is_epoch and any(t[0].measure in _SPANS for t in timings))
            )
            if not is_count or (count.name == "count" and (grain > 1 or value > (total or value))):
                continue
            at = None if is_epoch else shape.epoch_at
            epochs_at = None if at is None else shape.epochs_at
            return Mark(
                count.name,
                value,
                total or None,
                role,
                unit=count.name if is_epoch or is_share else None,
                is_bar=shape.is_bar and not is_epoch,
                epoch=None if at is None else float(math.floor(read_number(numbers[at], decimal)[0])),
                timings=timings,
                label=shape.label,
                epochs=None if epochs_at is None else read_number(numbers[epochs_at], decimal)[0],
                grain=grain if is_share else max(grain, 1.0),
                figures=figures,
            )
        if not (timings or figures):
            return None
        return Mark(UNCOUNTED, 0.0, role=role, timings=timings, label=shape.label, figures=figures)

    def _decimal_mark(self, line: str) -> str:
        """Where no number proves it, a comma is decimal in a loss or in seconds, which seldom reach a thousand."""
        proven = {decimal_mark_in(number) for number in _MARKED_NUMBER.findall(line)}
        if "." in proven:
            return "."
        if "," in proven:
            self.proved_comma = True
            return ","
        has_points = re.search(r"\d\.\d", line) and not (self.guessed_comma or self.proved_comma)
        if has_points or not _IN_SECONDS.search(line) or (_IN_THOUSANDS.search(line) and "loss" not in line):
            return "."
        self.guessed_comma = True
        return ","

    def _has_grouping_point(self, shape: LineShape, count: CountAt, text: str) -> bool:
        """Steps are whole, so "step 1.200" is 1,200. But some loggers give every number three decimals."""
        if len(text) < 3 or count.name in (EPOCH, PERCENT) or text[-1] == "k":
            return False
        counter = shape.label, count.name
        if "." not in text:
            if counter not in self._whole:
                self._whole.append(counter)
            return False
        if not _DOTTED.fullmatch(text) or counter in self._whole:
            return counter in self._whole
        # fairseq's "update" is a share of an epoch, and "batch 1.200" a time.
        if text.endswith(".000") or not re.search("step|it", count.name):
            return False
        self._whole.append(counter)
        return True


def read_step_line(line: str, ended: bool) -> Mark | None:
    """One line, with nothing known of the others."""
    return StepLines()(line, ended)


@lru_cache(maxsize=256)
def _shape_of_padded(shape: str) -> tuple[LineShape | None, tuple[FigureAt, ...]]:
    """Padding, signs and a bar's filling mean nothing."""
    return _shape_with_figures(_RUNS.sub("", shape))


@lru_cache(maxsize=256)
def _shape_with_figures(shape: str) -> tuple[LineShape | None, tuple[FigureAt, ...]]:
    line = shape_of(shape)
    return line, figures_of(shape, line)


def _joined(found: re.Match[str]) -> str:
    """There is one number in "step 5 100" or "12 345 tok/s", and two in "step 5 100 ms" or "epoch 3 100/500"."""
    before, after = found.string[: found.start()][-80:], found.string[found.end() :]
    joined = found[0].replace(" ", "")
    if named := counter_named(before):
        total = re.match(r" ?/ ?(\d{1,15}(?: \d{3}){0,4})", after)
        is_one = named[1].role is Sense.STEP and not (has_unit(after) or re.match(r"[.,]\d", after))
        is_one &= not total or int(total[1].replace(" ", "")) >= int(joined)
    elif before.rstrip().endswith("/"):
        is_one = not (has_unit(after) or re.match(r"[.,/]\d", after))
    else:
        label = re.split(r"[\d,;|(]", before)[-1]
        meaning = meaning_of(label)
        is_one = meaning.says_time or meaning.role in (Sense.RATE, Sense.THROUGHPUT)
        is_one |= label != before and not label.strip() and has_unit(after.lstrip(".,0123456789"))
    return joined if is_one else found[0]


def _is_settled(shape: LineShape, pieces: list[str]) -> bool:
    if not shape.counts or shape.counts[0].name == EPOCH:
        return False
    count = shape.counts[0]
    return bool(_LETTER.search("".join(pieces[2 * (count.total_at or count.at) + 2 :]), len(" of")))


def _total(count: CountAt, numbers: list[str], decimal: str) -> float | None:
    if count.total_at is None:
        return 100.0 if count.name == PERCENT else None
    text = numbers[count.total_at]
    return read_number(text, "," if _DOTTED.fullmatch(text) else decimal)[0]


def _timed(field: Field, numbers: list[str], decimal: str) -> Timed:
    value = 0.0
    for at, factor in field.parts:
        amount, grain = read_number(numbers[at], decimal)
        value += amount * factor
    return field.timing, value, factor * grain


def _shown(place: FigureAt, numbers: list[str], decimal: str) -> Shown:
    value, digit = read_number(numbers[place.at], decimal)
    return place.figure, value * place.factor, digit * place.factor
