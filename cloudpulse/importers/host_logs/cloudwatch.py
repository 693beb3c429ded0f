"""CloudWatch's metrics: as the console's CSV, and from `aws cloudwatch` as JSON or text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cloudpulse.importers.arrays import total
from cloudpulse.importers.host_logs.documents import documents, expecting
from cloudpulse.importers.host_logs.rows import MOST_TITLE_LINES, first_lines, lines
from cloudpulse.importers.host_logs.sheet import host_run, number, plain_name
from cloudpulse.importers.merge import merge_signals
from cloudpulse.importers.signal_columns import corrected
from cloudpulse.importers.signal_names import CPU_IDLE, UNUSED, SignalName, signal_named, unit_of
from cloudpulse.importers.source import Source
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import ColumnReading, Run
from cloudpulse.model.text import printable, quoted
from cloudpulse.steps.tables.layout import split_row
from cloudpulse.steps.units import UNITS, Dimension, words_of

STATISTICS = ("Average", "Minimum", "Maximum", "Sum", "SampleCount")
# Of basic monitoring, and of credits always. Taken where one point cannot show the period.
DEFAULT_PERIOD = 300.0
CONSOLE_LABELS = re.compile(r'([,;\t])"?Label"?(?=\1|\s*$)|^"?Label"?([,;\t])', re.IGNORECASE)
TEXT_ROW = re.compile(r"(DATAPOINTS|METRICDATARESULTS)\s")
# What a label has beside the metric: dimensions, as in InstanceId:i-0abc, and a name in brackets.
BESIDE_THE_METRIC = re.compile(r"\S+:\S+|\(.*?\)")


class _Series(NamedTuple):
    label: str
    # What else names it: the query's id, or the console's full label.
    key: str
    # None where the file does not say.
    statistic: str | None
    points: list[tuple[Any, Any]]


def read_cloudwatch(source: Source, corrections: Mapping[str, str]) -> Run | None:
    if (listed := _listed(source)) is None:
        return None
    pages: list[tuple[_Series, dict[float, float]]] = []
    with expecting(source, "aws cloudwatch"):
        for series in listed:
            points = {
                _time(source, stamp): float(value) for stamp, value in series.points if value is not None
            }
            known = next((known for other, known in pages if other[:2] == series[:2]), None)
            # Other values at the same times are no further page, but the same metric of another volume.
            if known is None or any(known.get(time, value) != value for time, value in points.items()):
                pages.append((series, points))
            else:
                known.update(points)
    if not any(points for _, points in pages):
        raise CloudPulseError(
            f"{source.name} holds no datapoints. Check the region, the dimensions and the times (in UTC) "
            "that you asked CloudWatch for."
        )
    names = " ".join(f"{series.label} {series.key}" for series, points in pages if points)
    if len(set(re.findall(r"\bi-[0-9a-f]+", names))) > 1:
        raise CloudPulseError(f"{source.name} mixes several instances. Export only the one that ran the job.")
    warnings = [
        f"{source.name} has no datapoints for {quoted(each.label)}." for each, points in pages if not points
    ]
    runs = [_run(source, series, points, corrections, warnings) for series, points in pages if points]
    run = host_run(source, "CloudWatch", *merge_signals(_add_up_volumes(runs)), warnings=warnings)
    return replace(run, columns_read=tuple(each for run in runs for each in run.columns_read))


def _listed(source: Source) -> Iterator[_Series] | None:
    head, top = source.head_text.lstrip(), first_lines(source)[:MOST_TITLE_LINES]
    if re.match(r'\[\s*\{[^{}]*"Timestamp"', head) and re.match(r'\[\s*\{[^{}]*"Unit"', head):
        raise CloudPulseError(
            f"{source.name} holds CloudWatch datapoints but not their metric's name. Export them again without --query."
        )
    if head.startswith("{") and re.search(r'"(Datapoints|MetricDataResults)"\s*:', head):
        return _from_json(source)
    if any(map(TEXT_ROW.match, top)):
        return _from_text(source)
    # Anybody's table may have a column of labels, but not with times in it.
    for header, below in pairwise(top):
        if labels := CONSOLE_LABELS.search(header):
            delimiter = labels[1] or labels[2]
            place = len(split_row(f"{header[: labels.start()]}{labels[1] or ''}.", delimiter)) - 1
            if re.match(r"\d+[-/.]\d+[-/.]\d+[ T]+\d+:\d", "".join(split_row(below, delimiter)[place:][:1])):
                return _from_console(source, delimiter, place)
    return None


def _from_json(source: Source) -> Iterator[_Series]:
    for document in documents(source):
        if "Datapoints" in document:
            label = str(document["Label"])
            points = [point | point.get("ExtendedStatistics", {}) for point in document["Datapoints"]]
            offered = {
                key for point in points for key, value in point.items() if isinstance(value, int | float)
            }
            wanted = (*("Sum",) * _is_amount(_metric(label)), *STATISTICS, *sorted(offered - {"Timestamp"}))
            statistic = next((name for name in wanted if name in offered), "")
            yield _Series(
                label, "", statistic, [(point["Timestamp"], point.get(statistic)) for point in points]
            )
        for result in document.get("MetricDataResults", ()):
            key, pairs = str(result.get("Id", "")), zip(result["Timestamps"], result["Values"], strict=True)
            yield _labelled(str(result.get("Label") or key), key, list(pairs))


def _from_text(source: Source) -> Iterator[_Series]:
    """A row has its values in the alphabet's order of their keys: the Average first, and the Sum last."""
    series: list[_Series] = []
    stamps: list[str] = []
    for line in lines(source):
        kind, *cells = line.split("\t" if "\t" in line else None)
        if kind == "DATAPOINTS":
            series = series or [_labelled("", "", [])]
            place = next((place for place, cell in enumerate(cells) if ":" in cell), 0)
            if place:
                series[-1].points.append(
                    (cells[place], cells[place - 1 if _is_amount(_metric(series[-1].label)) else 0])
                )
        elif kind == "METRICDATARESULTS":
            series.append(_labelled(cells[1], cells[0], []))
            stamps = []
        elif kind == "TIMESTAMPS":
            stamps.append(cells[0])
        elif kind == "VALUES":
            series[-1].points.append((stamps[len(series[-1].points)], cells[0]))
        elif not (cells and kind.isupper()):
            series.append(_labelled(line, "", []))
    yield from series


def _from_console(source: Source, delimiter: str, first: int) -> Iterator[_Series]:
    """Rows named Id, StatusCode, Messages, Full label and Label, then a time and each metric's value."""
    rows = (row for line in lines(source) if len(row := split_row(line, delimiter)) > first)
    # The column of times is the `first`, wherever a spreadsheet has put it.
    table = [[row[first], *row[:first], *row[first + 1 :]] for row in rows]
    named = {row[0].lower(): row for row in table[:MOST_TITLE_LINES]}
    labels = named["label"]
    timed = [row for row in table[table.index(labels) :] if source.stamps.parse(row[0]) is not None]
    for place, label in enumerate(labels[1:], 1):
        full = "".join(named.get("full label", [])[place : place + 1])
        points = [(row[0], number(row[place])) for row in timed if place < len(row) and row[place]]
        yield _labelled(label or full, full, points)


def _labelled(label: str, key: str, points: list[tuple[Any, Any]]) -> _Series:
    words = re.findall(r"\w+", f"{key} {label}".lower())
    return _Series(label, key, next((name for name in STATISTICS if name.lower() in words), None), points)


def _time(source: Source, stamp: object) -> float:
    if (time := source.stamps.parse(str(stamp))) is None:
        raise ValueError(stamp)
    return time


def _metric(label: str) -> SignalName | None:
    """The whole label, or else a metric's name in it. The instance store's Disk metrics are not those of EBS."""
    text = BESIDE_THE_METRIC.sub(" ", label)
    names = [word for word in reversed(text.split()) if len(words_of(word)) > 1]
    if any(re.fullmatch("Disk(Read|Write)(Ops|Bytes)", name) for name in names):
        return SignalName(UNUSED)
    found = next(filter(None, map(signal_named, (*names, text))), None)
    # The network's metrics leave their unit out.
    return found._replace(unit=UNITS["bytes"]) if found and "net" in found.ideas and not found.unit else found


def _is_amount(metric: SignalName | None) -> bool:
    return metric is not None and metric.is_amount


def _run(
    source: Source,
    series: _Series,
    points: dict[float, float],
    corrections: Mapping[str, str],
    warnings: list[str],
) -> Run:
    starts, values = np.array(sorted(points.items())).T
    period = float(np.diff(starts).min()) if len(starts) > 1 else DEFAULT_PERIOD
    known = corrected(series.label, corrections) or _metric(series.key) or _metric(series.label)
    metric = known if known and known.signal not in (UNUSED, CPU_IDLE) else None
    name, signal, how = plain_name("_".join(words_of(series.label))), None, ""
    wanted = "Sum" if _is_amount(metric) else "Average"
    if metric and series.statistic and (series.statistic in ("Sum", "SampleCount")) != (wanted == "Sum"):
        name = f"{name}_{plain_name(series.statistic)}"
        warnings.append(
            f"{source.name}: {quoted(series.label)} counts towards a cause only with `--statistics {wanted}`."
        )
    elif metric and metric.is_amount:
        signal, values = metric.signal, values * (metric.unit.size if metric.unit else 1) / period
        how = f"as the Sum of each {period:g} s"
    elif metric:
        # Sizes come in bytes.
        unit = unit_of(metric.signal)
        given = metric.unit or (UNITS["bytes"] if unit and unit.measure is Dimension.SIZE else unit)
        if not (unit and given) or given.measure is unit.measure:
            signal, values = metric.signal, values * (given.size / unit.size if unit and given else 1)
    reading = ColumnReading(
        source.name, printable(series.label), signal, how, is_understood=known is not None
    )
    columns = {signal or name: np.where(np.isfinite(values), values, np.nan)}
    # CloudWatch dates a period by its start.
    return Run(f"{series.key} {series.label}", None, starts + period, columns, columns_read=(reading,))


def _add_up_volumes(runs: list[Run]) -> list[Run]:
    volumes, merged = defaultdict(list), []
    for run in runs:
        if re.search("Volume(Read|Write)", run.name, re.IGNORECASE):
            volumes[next(iter(run.columns))].append(run)
        else:
            merged.append(run)
    for name, each in volumes.items():
        times, apart = merge_signals(
            [replace(run, columns={str(n): run.columns[name]}) for n, run in enumerate(each)]
        )
        merged.append(Run(name, None, times, {name: total(list(apart.values()))}))
    return merged
