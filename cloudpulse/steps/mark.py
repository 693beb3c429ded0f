"""What one line says of progress, whatever its format."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from cloudpulse.steps.words import work_named


class Purpose(IntEnum):
    """What a counter's label says that it counts. A higher one is likelier to be the training."""

    ASIDE = 0  # An evaluation, a download or other work between the steps.
    UNKNOWN = 1
    TRAINING = 2


class Measure(Enum):
    """What a label says that a number measures."""

    ELAPSED = auto()  # Seconds since this pass of the counter began.
    DURATION = auto()  # Seconds of one step, of the steps since the last line, or of all: the data tells.
    INTERVAL = auto()  # Seconds since the last line, or since the start.
    STEP = auto()  # Seconds a step.
    AVERAGE = auto()  # Seconds a step, probably since this pass began.
    PART = auto()  # Seconds of a part of a step, such as the wait for data.
    RATE = auto()  # Steps a second.
    THROUGHPUT = auto()  # Samples or tokens a second.
    REMAINING = auto()  # Seconds to go.
    NEARBY_CLOCK = auto()  # The wall clock on a line before.


class Timing(NamedTuple):
    """A field that tells of speed."""

    measure: Measure
    label: str


# A field, its value, and the size of the last digit that was printed.
Timed = tuple[Timing, float, float]


class FigureKind(IntEnum):
    """What else a line may say of the steps' work."""

    # Seconds a step, and their average since this pass began.
    DATA_TIME = auto()
    DATA_AVERAGE = auto()
    DATA_SHARE = auto()
    STEP_TIME = auto()
    TOKEN_RATE = auto()
    SAMPLE_RATE = auto()
    # Running counts.
    TOKENS = auto()
    SAMPLES = auto()
    TOKENS_A_STEP = auto()
    SAMPLES_A_STEP = auto()


# A figure, its value, and the size of the last digit that was printed.
Shown = tuple[FigureKind, float, float]


class Mark(NamedTuple):
    """One sight of one counter. A counter is known by its name, its total and whether it is an aside."""

    name: str
    value: float
    total: float | None = None
    role: Purpose = Purpose.UNKNOWN
    # Whole seconds since this pass of the counter began.
    elapsed: int | None = None
    unit: str | None = None
    is_bar: bool = False
    # The value is a speed, in steps a second, and not a count.
    is_rate: bool = False
    epoch: float | None = None
    stamp: float | None = None
    timings: tuple[Timed, ...] = ()
    # The words before the counter, which tell one kind of line from another.
    label: str = ""
    # How many epochs there are, where the line says so.
    epochs: float | None = None
    # The size of the last digit of the value: 1000 for "step:5K", and 100 for "1.2k".
    grain: float = 1.0
    figures: tuple[Shown, ...] = ()


# The name of a mark that has timings or a stamp, and no counter.
UNCOUNTED = ""
EPOCH = "epoch"
# The name of a count that is only the share done.
PERCENT = "percent"
# The name of the count that a TensorBoard tag is plotted against.
AXIS = "axis"
# The name of a line that sums up a pass, and so always shows the same count.
WHOLE_PASS = "pass"
# Its label, where the time that it gives includes a validation.
VALIDATED = "validated"

# Takes a line and whether it has ended. Of one that has not, it reads only what more text cannot change.
Format = Callable[[str, bool], Mark | None]

# Such as "val_loss" or "test acc", which training bars show too.
_METRIC = re.compile(r"[a-z]+[_ /-]?(?:loss|acc|err|auc|f1|ppl|score|top|iou|mse|mae)[a-z]*")
# A time step is a sampler's, as in diffusion.
_TRAINING = re.compile(
    r"train|tun(?:e|ing)|(?<![a-z])(?<!time )(?:epoch|ep|step|iter|iteration|batch|fit)(?:e?s)?(?![a-z])"
)
_DIGITS = re.compile(r"\d+")


@lru_cache(maxsize=64)
def role_of(label: str) -> Purpose:
    return _role_of_words(_DIGITS.sub("1", label))


@lru_cache(maxsize=64)
def _role_of_words(label: str) -> Purpose:
    words = _METRIC.sub("", label.lower())
    if work_named(words):
        return Purpose.ASIDE
    return Purpose.TRAINING if _TRAINING.search(words) else Purpose.UNKNOWN
