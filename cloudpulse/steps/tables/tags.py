"""TensorBoard's tags as counters. A job logs hundreds of tags, against a few axes: steps, epochs, samples."""

from __future__ import annotations

import re
from collections import deque
from functools import lru_cache

from cloudpulse.steps.labels import counted_in
from cloudpulse.steps.mark import AXIS, EPOCH, Mark, Purpose
from cloudpulse.steps.words import names_evaluation

# Tags that are logged together take turns among no more axes than this.
MOST_AXES = 3
_AGAINST_ITEMS = re.compile(r"(?<![a-z])(?:vs|by|over)[ _.-]+(?:sample|token|image|frame|example)s?$")
# Not as in `epoch_3/loss`, which is one epoch's.
_OF_EPOCHS = re.compile(r"epoch(?![ _/-]?#)")
_DIGITS = re.compile(r"\d+")


class Axes:
    """Of the tags that are logged at one step, the first stands for all."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, str]] = deque(maxlen=MOST_AXES)

    def is_new(self, step: int, kind: Mark) -> bool:
        if any(step == seen and kind.label != label for seen, label in self._recent):
            return False
        self._recent.append((step, kind.label))
        return True


@lru_cache(maxsize=4096)
def kind_of(tag: str) -> Mark:
    """Tags that differ only in a number, as one for each epoch does, are of one counter."""
    label = _DIGITS.sub("#", tag.lower())
    items = _AGAINST_ITEMS.search(label)
    role = Purpose.ASIDE if names_evaluation(tag) else Purpose.UNKNOWN
    return Mark(AXIS, 0.0, role=role, unit=counted_in(items[0]) if items else None, label=label)


def unit_of(kind: Mark, stride: float) -> str:
    """Keras logs `epoch_loss` by epoch. Lightning logs `loss_epoch` by step, so that rises by many."""
    if kind.name == AXIS and stride == 1 and kind.label != EPOCH and _OF_EPOCHS.search(kind.label):
        return EPOCH
    return kind.unit or "it"
