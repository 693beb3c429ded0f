"""JSON objects as the rows of a table."""

from __future__ import annotations

import json
from collections.abc import Mapping

JsonRow = dict[str, float | str]

# Metrics are nested two or three deep. What is deeper is configuration.
MOST_DEPTH = 4


def parse_row(line: str) -> JsonRow | None:
    """The object that ends a line. A logger's prefix may come before it."""
    start = line.find("{")
    if start < 0:
        return None
    try:
        value = json.loads(line[start:].rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    return flatten(value)


def flatten(value: Mapping[str, object], prefix: str = "", depth: int = 1) -> JsonRow:
    """Nested keys are joined by a slash. Lists, truth values and nulls are left out."""
    row: JsonRow = {}
    for key, item in value.items():
        if isinstance(item, float | str):
            row[prefix + key] = item
        elif isinstance(item, dict):
            if depth < MOST_DEPTH:
                row |= flatten(item, f"{prefix}{key}/", depth + 1)
        elif type(item) is int and item.bit_length() < 128:
            row[prefix + key] = float(item)
    return row
