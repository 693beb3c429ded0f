"""What each number of a line means, judged from where it stands among the words.

The judgement rests on the line's shape alone: its text in lower case, with `#` for each number and `@` for
each time such as 1:02:03. A log has few shapes, so each is judged once.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from cloudpulse.steps.labels import LOOSE_RANK, Meaning, Sense, is_wait, meaning_of
from cloudpulse.steps.mark import EPOCH, PERCENT, Measure, Purpose, Timing, role_of
from cloudpulse.steps.units import SECONDS, STEP_WORDS, Dimension

# Each time of a line is kept for the whole log, and some trainers print dozens of stages.
MOST_PARTS = 6


class Field(NamedTuple):
    timing: Timing
    # Which numbers make it up, each with its factor: "2m 3s" has two.
    parts: tuple[tuple[int, float], ...]


class CountAt(NamedTuple):
    name: str
    at: int
    total_at: int | None
    # The lowest is the likeliest to be the steps.
    rank: int


class LineShape(NamedTuple):
    counts: tuple[CountAt, ...]
    epoch_at: int | None
    fields: tuple[Field, ...]
    role: Purpose
    label: str
    is_bar: bool
    epochs_at: int | None = None


_BAR_RANK, _STEP_RANK, _BATCH_RANK, _NAMED_AFTER_RANK, _UNNAMED_RANK, _PERCENT_RANK, _EPOCH_RANK = range(7)
_STEPS = f"(?:{'|'.join(STEP_WORDS.split())})"
# The last name before a number, past what may lie between: "step=", "'step': ", "Iter(train) [".
_NAME = re.compile(
    r"(?<![a-z_-])(?<![a-z]/)(?<!per )(?<!max )(?<!best )(?<!warmup )"
    r"-*((?:[a-z][a-z_/-]{0,40}?)??[a-z](?: (?:num|no|id|idx))?)"
    r"(?:\([a-z]+\)|/max_steps)?[\"'.]? ?(?:[:=]|is|->)? ?[\"'\[(]? ?$"
)
_SHORT_NAMES = {"e": "epoch", "up": "update"}
_STEPS_AFTER = re.compile(rf" ({_STEPS})(?![a-z/_]| ?[:=]| size| per )|(batch|iter|step)\b")
# Such a number is a setting, not a count: "every 100 steps".
_SPAN_BEFORE = re.compile(r"\b(?:for|last|per|every|of|over) $")
_FRACTION = re.compile(r" ?/ ?| of | out of ")
_BAR_BEFORE = re.compile(r"[━█▇╸╺─|=>\]] ?$")
_BAR = re.compile(r"[━█▇╸╺]|=>")
_SHARE_DONE = re.compile(
    r"(?:progress\W*(?:at )?|(?:done|completed?)\W*)#%|\bat #% of|# ?% (?:done|complete|finished)"
)

_UNIT = "|".join(sorted(SECONDS, key=len, reverse=True))
_UNIT_AFTER = re.compile(rf" ?\(?({_UNIT})(?![a-z_])")
_JOINS_UNITS = re.compile(rf" ?(?:{_UNIT})[,:]? ?(?:and )?")
_SPEED_AFTER = re.compile(
    r" ?\(?((?:[a-zµ]+\)?(?: ?/ ?| per | an? (?=second|minute|hour))|/)[a-z]+|[a-z]ps|it_s)"
    r"(?![a-z_]|[\"']? ?[:=] ?[\"']?$)"
)
# What may lie between a label and its number.
_UP_TO_NUMBER = re.compile(r"(?: \([a-z]+\))? ?[:=]? ?")
_LAST_UNIT = re.compile(
    rf" ?(?:[a-z]*/[a-z]+|{_UNIT}|[kmgt]i?b|%)(?= [a-z(]| : [a-z])|[a-z]+/[a-z]+ $|(?:{_UNIT})(?![a-z_/])"
)
# As in BasicSR's "time (data): 0.31 (0.002)", where the bracket is no average.
_TIME_THEN_DATA = "time (data)"
_DATA = re.compile(r"(?<![a-z])data(?:[_ ]?time)?\W*$")
_BRACKET = re.compile(r"(?:/?m?s)? ?\( ?(?:avg\W*)?")
# What was timed, and not the time: "time for epoch 3", "time for 100 steps".
_TIMED_COUNT = re.compile(
    rf"\b(?:for|of|at|in|after|per|last) (?:(?<!per )(?:{_STEPS}|epoch) #|# (?:{_STEPS}|epoch))"
)
# What ends a label that has no number: "loss: nan", "model: small".
_SEPARATOR = re.compile(r"[,;|\t]| - |\b(?:nan|inf|none)\b|[a-z][:=] ?[a-z]+ (?=[a-z_]+[:=])")
# From here on a line is an error's message, whose times and counts are not the training's.
_TROUBLE = re.compile(
    r"(?:[a-z]error|exception|[a-z]warning): [^#]|watchdog|tim(?:ed|ing) out|\btimeout\b(?![\"']?[:=] ?#)|heartbeat"
    r"|\bretry(?:ing)?\b(?![:=])|failed (?:to|after|with)|deadline|out of memory|no progress|\b(?:stuck|hung)\b"
)
_WORD = re.compile(r"[a-z_]+")


@lru_cache(maxsize=256)
def shape_of(shape: str) -> LineShape | None:
    if trouble := _TROUBLE.search(shape):
        before = shape_of(shape[: trouble.start()])
        return before if before and before.counts and before.role is Purpose.TRAINING else None
    texts = re.split("[#@]", shape)
    kinds = re.findall("[#@]", shape)
    fields = _fields(texts, kinds)
    taken = {at for field in fields for at, _ in field.parts}
    counts = [
        c for at, kind in enumerate(kinds) if kind == "#" and at not in taken if (c := _count(texts, at))
    ]
    totals = {count.total_at for count in counts}
    # A share is the last resort: a rate in steps says more.
    if any(field.timing.measure in (Measure.RATE, Measure.STEP) for field in fields):
        counts = [count for count in counts if count.name != PERCENT]
    counts = sorted((count for count in counts if count.at not in totals), key=lambda count: count.rank)
    wholes = [field for field in fields if field.timing.measure is not Measure.PART]
    counts = counts or _bare_count(texts, kinds, wholes)
    if not counts and not wholes:
        return LineShape((), None, tuple(fields), Purpose.UNKNOWN, "", False) if fields else None
    epoch_at, epochs_at = next(((c.at, c.total_at) for c in counts if c.name == EPOCH), (None, None))
    at = counts[0].at if counts else fields[0].parts[0][0]
    # A logger's prefix often names a file, such as test_run.py.
    words = [word for word in " ".join(texts[: at + 1]).split() if ".py" not in word and _WORD.search(word)]
    label = " ".join(_WORD.findall(" ".join(words[-4:])))
    following = texts[(counts[0].total_at or at) + 1] if counts else ""
    role = role_of(f"{label} {'' if 'train' in label + following else following}")
    if not counts and "epoch" in shape:
        label = EPOCH
    return LineShape(tuple(counts), epoch_at, tuple(fields), role, label, bool(_BAR.search(shape)), epochs_at)


def counter_named(before: str) -> tuple[str, Meaning] | None:
    """The name that ends a text, if it is that of steps or epochs."""
    named = _NAME.search(before[-80:])
    meaning = meaning_of(_SHORT_NAMES.get(named[1], named[1])) if named else None
    if named and meaning and meaning.role and meaning.rank < LOOSE_RANK.get(meaning.role, 0):
        return named[1], meaning
    return None


def has_unit(after: str) -> bool:
    return bool(_UNIT_AFTER.match(after) or _SPEED_AFTER.match(after))


def _count(texts: list[str], at: int) -> CountAt | None:
    before, after = texts[at], texts[at + 1]
    total_at = at + 1 if at + 2 < len(texts) and _FRACTION.fullmatch(after) else None
    if after.lstrip().startswith("%"):
        return CountAt(PERCENT, at, None, _PERCENT_RANK) if _SHARE_DONE.search(f"{before}#{after}") else None
    if re.match("(?!batch|iter|step|epoch)[^\\W\\d]", after):
        return None
    if total_at and _BAR_BEFORE.search(before) and _BAR.search(before):
        return CountAt("bar", at, total_at, _BAR_RANK)
    name, meaning = counter_named(before) or ("", None)
    if meaning and meaning.role is Sense.STEP:
        rank = _BATCH_RANK if "batch" in name and not total_at else _STEP_RANK
        return CountAt(name, at, total_at, rank)
    if meaning or re.match(r" ?epochs?\b(?! ?[:=]? ?$)", after):
        return CountAt(EPOCH, at, total_at, _EPOCH_RANK + (meaning.rank if meaning else 0))
    if (named := _STEPS_AFTER.match(texts[(total_at or at) + 1])) and not _SPAN_BEFORE.search(before):
        return CountAt(named[1] or named[2], at, total_at, _NAMED_AFTER_RANK)
    return _unnamed_count(texts, at, total_at)


def _unnamed_count(texts: list[str], at: int, total_at: int | None) -> CountAt | None:
    """Such as [12/500], [3][12/500] or [3, 2000]. Of two, the later is the finer."""
    before, after = texts[at], texts[at + 1]
    is_bracketed = before.rstrip().endswith(("[", "("))
    is_bare = not re.search(r"[a-z.][:=]? ?$|[/-]$", before) or re.search(
        r"(?:train\w*|progress):? ?$", before
    )
    if re.search(r"(?:rank|gpu|worker|fold|attempt|acc\w*|correct)\W*$", before):
        return None
    # Such as "acc 91% (910/1000)".
    if before.rstrip().endswith("(") and re.search("acc|loss|=[(]", "".join(texts[: at + 1])):
        return None
    if total_at and (is_bracketed or is_bare):
        is_outer = (
            at + 3 < len(texts) and re.fullmatch(r"\W+", texts[at + 2]) and texts[at + 3].strip() == "/"
        )
        return (
            CountAt(EPOCH, at, total_at, _EPOCH_RANK)
            if is_outer
            else CountAt("count", at, total_at, _UNNAMED_RANK)
        )
    follows_epoch = at and re.fullmatch(r"\] ?\[ ?|, ?", before) and re.search(r"\[ ?$", texts[at - 1])
    if follows_epoch and after.startswith("]") and (at == 1 or not texts[at - 1].endswith("][")):
        return CountAt("count", at, None, _UNNAMED_RANK)
    opens_pair = (
        not at and re.fullmatch(r"\W*(?:train:? )?", before) and re.fullmatch(r"\]? ?\[ ?|, ?", after)
    )
    if opens_pair and not has_unit("".join(texts[2:3])):
        return CountAt(EPOCH, at, None, _EPOCH_RANK)
    return None


def _bare_count(texts: list[str], kinds: list[str], fields: list[Field]) -> list[CountAt]:
    """A timed line's lone number: "120: loss ...", "[120] loss ...", "(120 5%)"."""
    for at in range(len(kinds) if fields else 0):
        opens_line = not at and not texts[0].strip(" []") and re.match(r"[:\]\t]| [|:]", texts[1])
        has_share = texts[at].endswith("(") and texts[at + 1] == " " and "%)" in "".join(texts[at + 2 :][:1])
        if kinds[at] == "#" and (opens_line or has_share):
            return [CountAt("count", at, None, _UNNAMED_RANK)]
    return []


def _fields(texts: list[str], kinds: list[str]) -> list[Field]:
    fields: list[Field] = []
    at = 0
    while at < len(kinds):
        last = at
        while last + 1 < len(kinds) and _continues(texts, kinds, last):
            last += 1
        previous = fields[-1] if fields and fields[-1].parts[-1][0] >= at - 2 else None
        if previous and previous.timing.measure is Measure.PART and _BRACKET.fullmatch(texts[at]):
            field = None  # The part's average.
        else:
            field = (_average(texts, at, fields) if previous else None) or _field(texts, kinds, at, last)
        if field and not field.timing.label:
            field = field._replace(timing=field.timing._replace(label=f"time {len(fields) + 1}"))
        if field and all(field.timing != other.timing for other in fields):
            fields.append(field)
        at = last + 1
    parts = [field for field in fields if field.timing.measure is Measure.PART]
    wholes = [field for field in fields if field not in parts]
    # Beside the time for data, a plain time is that of one step.
    if any(map(_DATA.search, texts)):
        wholes = [_as_step(field) if field.timing.measure is Measure.DURATION else field for field in wholes]
    # A line's first timing stands for it.
    return wholes + (parts if len(parts) <= MOST_PARTS else _fewer(parts, wholes))


def _as_step(field: Field) -> Field:
    return field._replace(timing=Timing(Measure.STEP, field.timing.label))


def _fewer(parts: list[Field], wholes: list[Field]) -> list[Field]:
    """The stages as one. Some may lie within others, so the step's own time is the better where there is one."""
    waits = [part for part in parts if is_wait(part.timing.label)][:MOST_PARTS]
    stages = [part for part in parts if part not in waits]
    if not stages or any(whole.timing.measure is Measure.STEP for whole in wholes):
        return waits
    numbers = tuple(number for stage in stages for number in stage.parts)
    return [*waits, Field(Timing(Measure.PART, f"{len(stages)} stages"), numbers)]


def _continues(texts: list[str], kinds: list[str], at: int) -> bool:
    """Whether the next number is a smaller unit of the same time, as in "2m 3s" or "1 day, 2:03:04"."""
    if not _JOINS_UNITS.fullmatch(texts[at + 1]):
        return False
    unit, smaller = _UNIT_AFTER.match(texts[at + 1]), _UNIT_AFTER.match(texts[at + 2])
    if not unit or not (smaller or kinds[at + 1] == "@"):
        return False
    return SECONDS[unit[1]] > (SECONDS[smaller[1]] if smaller else 3600)


def _average(texts: list[str], at: int, fields: list[Field]) -> Field | None:
    """The bracketed average in "Time 0.67 (0.68)" and "Time: 0.67s, 1525/s (0.68s, 1512/s)"."""
    if not (_BRACKET.fullmatch(texts[at]) and re.match(r" ?m?s?[),]", texts[at + 1])):
        return None
    for field in () if _TIME_THEN_DATA in texts[at - 1] else fields[-2:]:
        if field.timing.measure in (Measure.DURATION, Measure.STEP) and at - field.parts[0][0] <= 2:
            fields[fields.index(field)] = _as_step(field)
            return Field(Timing(Measure.AVERAGE, field.timing.label), ((at, field.parts[0][1]),))
    return None


def _field(texts: list[str], kinds: list[str], at: int, last: int) -> Field | None:
    """The numbers from `at` to `last`, if they are a speed or a time."""
    label, after = label_at(texts, at), texts[last + 1]
    meaning = meaning_of(label)
    if meaning.role is Sense.UNRELATED or after.startswith("%"):
        return None
    speed = _SPEED_AFTER.match(after)
    unit = speed or _UNIT_AFTER.match(after)
    # In "loss 0.3 ms/batch 12", the words belong to the next number.
    leads_on = (
        unit and after[0] == " " and last + 1 < len(kinds) and _UP_TO_NUMBER.fullmatch(after, unit.end())
    )
    if leads_on and meaning.role in (Sense.METRIC, Sense.STEP, Sense.EPOCH) and not has_unit(texts[last + 2]):
        return None
    if speed and (field := _speed(speed[1], label, at)):
        return field
    if speed and meaning_of(speed[1]).role is Sense.UNRELATED:
        return None
    if meaning.role in (Sense.RATE, Sense.THROUGHPUT) and not unit:
        # A bare "rate" may be a learning rate.
        is_plain = meaning.unit or meaning.stem.rpartition("_")[2] not in ("rate", "speed")
        return _speed(label, label, at) if is_plain else None
    if meaning.role is None and meaning_of(word := "".join(label.split()[-1:])).role is Sense.THROUGHPUT:
        return _speed(word, label, at)
    return _time(texts, kinds, at, last, label)


def _speed(unit: str, label: str, at: int) -> Field | None:
    """`unit` is what follows the number, or else its label."""
    meaning = meaning_of(re.sub(" an? ", " per ", f"item{unit}" if unit.startswith("/") else unit))
    size = meaning.unit.size if meaning.unit else 1.0
    name = " ".join(re.findall("[a-zµ_/]+", unit)[-3:])
    if meaning_of(f"{label} s").role is Sense.PART_TIME:
        is_time = meaning.role is Sense.STEP_TIME
        return Field(Timing(Measure.PART, _name(label)), ((at, size),)) if is_time else None
    if meaning.role is Sense.STEP_TIME:
        measure = Measure.AVERAGE if meaning_of(label).is_average else Measure.STEP
    elif meaning.role is Sense.RATE:
        measure = Measure.RATE
    # After a number, whatever is counted by the second is a throughput, bytes and arithmetic aside.
    elif meaning.role is Sense.THROUGHPUT or (
        meaning.role is None and meaning.unit and meaning.unit.measure is Dimension.FREQUENCY
    ):
        measure = Measure.THROUGHPUT
    else:
        return None
    return Field(Timing(measure, name), ((at, size),))


def _time(texts: list[str], kinds: list[str], at: int, last: int, label: str) -> Field | None:
    meaning, after = meaning_of(label), texts[last + 1]
    unit = _UNIT_AFTER.match(after)
    is_long = kinds[at] == "@" or last > at
    # A bare "12M" is likelier megabytes or millions than minutes.
    is_spelt = is_long or bool(unit and unit[1] not in ("m", "d", "h"))
    # A meter's "Batch 0.67 (0.68)", and its "Data 0.01" after a time.
    is_spelt |= (
        meaning.stem == "batch" and after.strip() == "(" and "".join(texts[at + 2 : at + 3])[:1] == ")"
    )
    is_spelt |= bool(_DATA.search(label)) and any(meaning_of(text).says_time for text in texts[:at])
    is_named = meaning.says_time or meaning.role in (Sense.STEP_TIME, Sense.PART_TIME, Sense.REMAINING)
    if not is_spelt and (
        not is_named or meaning.role is Sense.METRIC or _TIMED_COUNT.search(f"{label}#{after}")
    ):
        return None
    is_timed = meaning.unit and meaning.unit.measure in (Dimension.TIME, Dimension.STEP_TIME)
    factor = SECONDS[unit[1]] if unit else meaning.unit.size if meaning.unit and is_timed else 1.0
    if is_long:
        units = [_UNIT_AFTER.match(texts[i + 1]) if kinds[i] == "#" else None for i in range(at, last + 1)]
        parts = tuple((i, SECONDS[u[1]] if u else 1.0) for i, u in enumerate(units, at))
    else:
        parts = ((at, factor),)
    return Field(Timing(_time_measure(label, after, factor, is_long), _name(label)), parts)


def _time_measure(label: str, after: str, factor: float, is_long: bool) -> Measure:
    meaning = meaning_of(label)
    is_left = re.search(r"(?:[<•]|\(-) ?$", label) or re.match(
        r" ?[a-z]* (?:left|remaining)(?! ?[:=])", after
    )
    if meaning.role is Sense.REMAINING or is_left:
        return Measure.REMAINING
    if Sense.PART_TIME in (meaning.role, meaning_of(f"{label} s").role):
        return Measure.PART
    if (meaning.role is Sense.STEP_TIME or meaning.stem == "dt") and not is_long:
        return Measure.AVERAGE if meaning.is_average else Measure.STEP
    if is_long or meaning.is_span or re.match(r" ?[a-z]+ elapsed(?! ?[:=])", after):
        return Measure.INTERVAL
    return Measure.STEP if factor < 1 or meaning.is_average else Measure.DURATION


def _name(label: str) -> str:
    return " ".join(_WORD.findall(label)[-4:])


def label_at(texts: list[str], at: int) -> str:
    """The words that lead up to a number, less the unit of the number before."""
    text = texts[at].replace(_TIME_THEN_DATA, "time")
    if at and (unit := _LAST_UNIT.match(text)):
        text = text[unit.end() :]
    # "Time for epoch 3 is 12.5", "time per 100 steps: 12.5"
    if at and re.search(r"time\w* ?(?:taken )?(?:(?:for|of|per|in)\b|[/(])[a-z ]*$", texts[at - 1][-60:]):
        return f"time taken {text[-60:]}"
    return _SEPARATOR.split(text)[-1][-60:]
