"""Which labels name a figure of the steps' work: the one vocabulary for lines, columns and tags."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from cloudpulse.steps.labels import Sense, meaning_of
from cloudpulse.steps.mark import FigureKind
from cloudpulse.steps.units import UNITS, Dimension, Unit, words_of

Key = TypeVar("Key")


class Named(NamedTuple):
    figure: FigureKind
    # From the printed value to seconds, a share of one, or single items.
    factor: float = 1.0
    # Of two names for one figure, the lower is the better.
    rank: int = 0


def _ending(words: str) -> re.Pattern[str]:
    """The longest run of these words that ends a name. What stands before it may be any line's prefix."""
    return re.compile(f"(?:(?:^|_)(?:{words}))+$")


_TIME = "time|times|timing|cost|t|duration|latency|m?s|msec|secs?|seconds"
_SHARE = "pct|percent|frac|fraction|ratio|share"
_MEAN = "avg|average|mean|smoothed|running|overall"
_WAITS = "wait|waiting|stall|stalls|load|loading|loader|fetch|fetching|read|reading"
_SOURCE = r"data(?:load[a-z]*|time|wait)?|dloading|loader|reader|io|load(?:ing|time)?|fetch|input"
_DATA = _ending(
    f"{_SOURCE}|{_WAITS}|{_TIME}|{_SHARE}|{_MEAN}|batch_generator|(?:get|next)_batch|for|per|step|iter|batch|in"
)
_OF_DATA = re.compile(f"(?:^|_)(?:{_SOURCE}|batch_generator|(?:get|next)_batch)(?:_|$)")
# What else is loaded, or loads beside the steps without holding them up.
_OF_OTHERS = re.compile(
    "(?:model|weights?|workers?|video|total|cum[a-z]*|last|first|cpu|gpu|sys|system|meta)$"
)
_TOKEN = "k?(?:tok|token|word)s?"
_ITEM = f"(?P<item>{_TOKEN}|k?(?:im|img|image|frame|sample|smpl|ex|example|seq|sequence|instance)s?)"
_ITEM_RATE = re.compile(
    f"(?:^|_|curr|avg){_ITEM}(?:_(?:per_)?(?:gpu|device))?(?:_per_?|per|_)(?P<time>s|sec|secs|second|min|minute)"
    f"(?P<each>_(?:per_)?(?:gpu|device|chip|rank|node))?(?:_(?:{_MEAN}))?$|(?:^|_)(?P<short>[twisf])ps$"
)
_SO_FAR = "consumed|seen|total|processed|trained|cumulative|so_far"
_COUNT = re.compile(f"(?:^|_)(?P<before>(?:{_SO_FAR})_(?:train_)?)?n?{_ITEM}(?P<after>_(?:{_SO_FAR}))?$")
_TOKENS_A_STEP = re.compile(f"(?:^|_)(?:wpb|{_TOKEN}_(?:per_)?(?:step|batch|iter))$")
_BATCH = re.compile("(?:^|_)(?<!micro_)(?:batch_?size|bsz?|(?P<whole>global_batch_size|gbs))$")


@lru_cache(maxsize=4096)
def figure_named(label: str, unit: Unit | None = None, among_times: bool = False) -> Named | None:
    """`unit` is the value's own. Only `among_times` is a bare `data` a time: it also names a part of a loss."""
    # A Weights & Biases export puts the run's name first.
    name, meaning = "_".join(words_of(label.rpartition(" - ")[2])), meaning_of(label)
    if _TOKENS_A_STEP.search(name):
        return Named(FigureKind.TOKENS_A_STEP) if meaning.role is not Sense.UNRELATED else None
    if meaning.role in (Sense.UNRELATED, Sense.METRIC, Sense.REMAINING):
        return None
    is_mean = bool(re.search(_MEAN, name))
    if (found := _DATA.search(name)) and _OF_DATA.search(found[0]):
        is_own = not _OF_OTHERS.search(name[: found.start()])
        return _data(found[0].strip("_"), unit, among_times, is_mean) if is_own else None
    if (found := _ITEM_RATE.search(name)) and "data" not in name and "load" not in name:
        item = found["item"] or found["short"]
        figure = FigureKind.TOKEN_RATE if item.lstrip("k")[0] in "tw" else FigureKind.SAMPLE_RATE
        factor = (1000 if item[0] == "k" else 1) / UNITS[found["time"] or "s"].size
        return Named(figure, factor, 2 * is_mean + bool(found["each"]))
    if meaning.role is Sense.STEP_TIME and not is_mean:
        unit = unit or meaning.unit
        return Named(FigureKind.STEP_TIME, unit.size if unit else 1.0)
    if unit is None and (found := _BATCH.search(name)):
        return Named(FigureKind.SAMPLES_A_STEP, rank=not found["whole"])
    if unit is None and (found := _COUNT.search(name)) and found["item"][0] != "k" and "_vs_" not in name:
        figure = FigureKind.TOKENS if found["item"][0] in "tw" else FigureKind.SAMPLES
        return Named(figure, rank=not (found["before"] or found["after"]))
    return None


def _data(name: str, unit: Unit | None, among_times: bool, is_mean: bool) -> Named | None:
    words = name.split("_")
    unit = unit or next((UNITS[word] for word in words if word in UNITS), None)
    says_time = any(re.fullmatch(_TIME, word) or word.endswith("time") for word in words)
    says_wait = bool(re.search("wait|stall|data_?load|loader|dloading", name))
    # A worker's time to load may be printed beside the loop's wait for it.
    rank = 2 * ("wait" not in name) + ("data" not in name) + 4 * is_mean
    if re.search(_SHARE, name) or (unit and unit.measure is Dimension.SHARE):
        # "data 35%" may be how much of it has been seen.
        return Named(FigureKind.DATA_SHARE, 0.01 if unit else 1.0, rank) if says_wait or says_time else None
    if unit:
        is_time = unit.measure in (Dimension.TIME, Dimension.STEP_TIME)
        return Named(FigureKind.DATA_TIME, unit.size, rank) if is_time else None
    if name == "batch_generator":  # Megatron's timers are in ms, which only their heading says.
        return Named(FigureKind.DATA_TIME, 1e-3, rank)
    is_time = says_time or says_wait or (among_times and "data" in words)
    return Named(FigureKind.DATA_TIME, rank=rank) if is_time else None


def best_of(named: Iterable[tuple[Key, Named | None]]) -> dict[Key, Named]:
    """One for each figure. A step's time matters only beside another."""
    best: dict[FigureKind, tuple[Key, Named]] = {}
    for key, each in named:
        if each and (each.figure not in best or each.rank < best[each.figure][1].rank):
            best[each.figure] = key, each
    return {} if best.keys() == {FigureKind.STEP_TIME} else dict(best.values())
