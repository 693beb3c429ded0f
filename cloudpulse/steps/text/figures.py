"""Which numbers of a line are figures of the steps' work. As in `shape`, each shape is judged once."""

from __future__ import annotations

import re
from typing import NamedTuple

from cloudpulse.steps.figures import Named, best_of, figure_named
from cloudpulse.steps.labels import Sense, meaning_of
from cloudpulse.steps.mark import FigureKind, Measure
from cloudpulse.steps.text.shape import LineShape, label_at
from cloudpulse.steps.units import UNITS
from cloudpulse.steps.words import announces_pause

# Few lines have any figure, and this search is far faster than finding that out.
MAY_HAVE_FIGURES = re.compile(
    r"data|load|reader|fetch|input|\bio|batch|tok|sampl|smpl|im[ag/]|exampl|seq|/s|ps\b|\bbs|wpb|gbs|per.sec"
)
_UNIT = re.compile(r" ?(%|(?:[mu]s|msec|s|secs?|seconds|[kmg]i?b)(?![a-z_:=]))")
_RATE_AFTER = re.compile(r" ?\(?((?:[a-z]+ ?)?(?:/ ?| per )[a-z]+(?:/[a-z]+)?|[a-z]ps)(?![a-z_/]| ?[:=])")
_SCALE = re.compile(r" ?(b|g|t)\b")
_SCALES = {"b": 1e9, "g": 1e9, "t": 1e12}
_AVERAGE_OPENS = re.compile(r" ?(?:m?s)? ?\( ?(?:avg\W*)?")
_ONLY_BESIDE_OTHERS = {FigureKind.STEP_TIME, FigureKind.SAMPLES_A_STEP}


class FigureAt(NamedTuple):
    figure: FigureKind
    at: int
    factor: float


def figures_of(shape: str, line: LineShape | None) -> tuple[FigureAt, ...]:
    """`line` is what the same shape says of counts and times."""
    is_counted = bool(line and line.counts)
    if not MAY_HAVE_FIGURES.search(shape) or (not is_counted and announces_pause(shape)):
        return ()
    texts, kinds = re.split("[#@]", shape), re.findall("[#@]", shape)
    named = [(at, _named(texts, at)) for at, kind in enumerate(kinds) if kind == "#"]
    for (measure, _), ((at, factor), *smaller) in line.fields if line else ():
        if measure is Measure.STEP and not smaller:
            named.append((at, Named(FigureKind.STEP_TIME, factor, 1)))
    found = [FigureAt(each.figure, at, each.factor) for at, each in best_of(named).items()]
    for figure, at, factor in list(found):
        has_bracket = at + 2 < len(texts) and _AVERAGE_OPENS.fullmatch(texts[at + 1])
        if figure is FigureKind.DATA_TIME and has_bracket and re.match(r" ?m?s?\)", texts[at + 2]):
            found.append(FigureAt(FigureKind.DATA_AVERAGE, at + 1, factor))
    return tuple(found) if is_counted or {each.figure for each in found} - _ONLY_BESIDE_OTHERS else ()


def _named(texts: list[str], at: int) -> Named | None:
    label, after = label_at(texts, at), texts[at + 1]
    if at and "time (data)" in texts[at - 1] and _AVERAGE_OPENS.fullmatch(texts[at]):
        return Named(FigureKind.DATA_TIME)
    # In "loss 0.3 tok/s 1200", the words belong to the next number.
    leads_on = at + 2 < len(texts) and not _has_unit(texts[at + 2])
    rate = _RATE_AFTER.match(after)
    if rate and not (leads_on and after[0] == " " and not after[rate.end() :].strip()):
        if meaning_of(label).role is Sense.UNRELATED or re.search("data|load", label):
            return None
        words = re.findall("[a-z]+", label)
        # timm prints a bare "1550/s" after the step's time.
        item = "" if rate[1][0] != "/" else words[-1] if words else "samples"
        found = figure_named(item + rate[1])
        if found and found.figure in (FigureKind.TOKEN_RATE, FigureKind.SAMPLE_RATE):
            return found._replace(rank=found.rank + 2 * meaning_of(label).is_average)
        return None
    unit = _UNIT.match(after)
    among_times = any(meaning_of(text).says_time for text in texts[: at + 2])
    among_times |= meaning_of(after).stem == "batch"
    found = figure_named(label, UNITS.get(unit[1].replace("%", "pct")) if unit else None, among_times)
    if found and found.figure in (FigureKind.TOKENS, FigureKind.SAMPLES) and (scale := _SCALE.match(after)):
        return found._replace(factor=_SCALES[scale[1]])
    return found


def _has_unit(after: str) -> bool:
    return bool(_UNIT.match(after) or _RATE_AFTER.match(after))
