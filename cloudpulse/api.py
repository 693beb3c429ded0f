"""The Python API. `cloudpulse` offers these names, and loads this module when one is first used."""

from __future__ import annotations

import dataclasses
import glob
import html
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeVar, cast

import click

from cloudpulse.detect.scale import SENSITIVITY
from cloudpulse.importers.hints import Hints
from cloudpulse.model import comparison as compared
from cloudpulse.model import report as reported
from cloudpulse.model import run_list as listed
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.savings import priced_comparison
from cloudpulse.model.text import printable
from cloudpulse.report import answer, run_list
from cloudpulse.report.as_json import report_json
from cloudpulse.report.comparison import comparison_json, comparison_lines
from cloudpulse.report.html.file import write_page
from cloudpulse.report.markdown import list_markdown, markdown
from cloudpulse.report.redact import Redactor, redacting_errors
from cloudpulse.report.terminal import Screen, report_lines

File = str | os.PathLike[str]
Result = reported.Report | compared.Comparison | listed.RunList
Shown = TypeVar("Shown", bound="_Formats")

# The verdict, the rate and the first evidence. The rest scrolls.
NOTEBOOK_HEIGHT_PX = 760


class _Formats:
    """The ways to show a result. `redact` leaves out host and user names, paths, addresses and ids."""

    # Where this is a redacted copy: its original, which has the samples for the charts.
    _original: Result | None = None

    def _result(self, redact: bool = False) -> Result:
        result = cast("Result", self)
        return Redactor(result)(result) if redact and not self._original else result

    @property
    def verdict(self) -> str:
        """The answer in one sentence: the report's first line."""
        result = self._result()
        return printable(
            run_list.headline(result) if isinstance(result, listed.RunList) else answer.verdict(result)
        )

    def to_dict(self, *, redact: bool = False) -> dict[str, Any]:
        """What `--json` prints."""
        result = self._result(redact)
        if isinstance(result, listed.RunList):
            return run_list.list_json(result)
        return report_json(result) if isinstance(result, reported.Report) else comparison_json(result)

    def to_markdown(self, *, redact: bool = False) -> str:
        """What `--markdown` prints."""
        result = self._result(redact)
        return list_markdown(result) if isinstance(result, listed.RunList) else markdown(result)

    def to_html(self, path: File | None = None, *, redact: bool = False) -> str:
        """The page of `--html`, which is also written to `path` if there is one."""
        from cloudpulse.analysis.page import page_of

        result, redact = self._original or self._result(), redact or bool(self._original)
        page = page_of(result, Redactor(result) if redact else None)
        if path is not None:
            with redacting_errors([_path(path)], redact):
                write_page(_path(path), page)
        return page

    def __str__(self) -> str:
        result, screen = self._result(), Screen(width=100, height=100)
        if isinstance(result, listed.RunList):
            return click.unstyle("\n".join(run_list.list_lines(result, screen)))
        if isinstance(result, reported.Report):
            return click.unstyle("\n".join(report_lines(result, screen)))
        return click.unstyle("\n".join(comparison_lines(result, screen)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.verdict.removesuffix('.')}>"

    def _repr_html_(self) -> str:
        # With no `allow-same-origin`, the page cannot reach the notebook, nor its styles the page.
        return (
            f'<iframe sandbox="allow-scripts" title="CloudPulse report" srcdoc="{html.escape(self.to_html())}" '
            f'style="width:100%;height:{NOTEBOOK_HEIGHT_PX}px;border:0"></iframe>'
        )


class Report(_Formats, reported.Report):
    """What `analyze` found: `verdict`, `budget`, `findings`, `incidents`, `ranks`, `ending`, `job` and more."""


class Comparison(_Formats, compared.Comparison):
    """What `compare` found: `rate_ratio`, `is_slowdown`, `causes` and `differences`."""


class _ListedReport(Report):
    """A list keeps no samples, so this has no charts."""

    def to_html(self, path: File | None = None, *, redact: bool = False) -> str:
        raise CloudPulseError("A run in a list has no page of its own. Use analyze(run.files).to_html().")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


class RunList(_Formats, listed.RunList):
    """What `analyze` found in separate runs: `runs`, each with its `file` and `report`, and `unread`."""


def analyze(
    path: File | Iterable[File] | EllipsisType = ...,
    *more: File,
    pattern: str | None = None,
    time_column: str | None = None,
    step_column: str | None = None,
    rate_column: str | None = None,
    date_order: str | None = None,
    timezone: str | Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    sensitivity: float = SENSITIVITY,
    instance_id: str | None = None,
    hourly_cost: float | None = None,
    since: str | None = None,
    until: str | None = None,
    one_run: bool = False,
    redact: bool = False,
) -> Report | RunList:
    """Explain the slowdowns in the recordings and logs of one run, or list separate runs or a folder of them.

    The options are those of `cloudpulse analyze`. Raises CloudPulseError for bad input.
    """
    from cloudpulse.analysis.run_list import Inquiry, analyze_paths, window_of

    # An open file and a data frame can be iterated too, by lines and by columns' names.
    is_one = isinstance(path, str | bytes) or hasattr(path, "read") or hasattr(path, "columns")
    given = path if isinstance(path, Iterable) and not is_one else [] if path is ... else [path]
    paths = [file for each in (*given, *more) for file in _matching(_path(each))]
    if not paths and path is not ...:
        raise CloudPulseError("There is no file to analyze. Name a recording or a log.")
    _check_price(hourly_cost)
    columns = {} if columns is None else columns
    if not (
        isinstance(columns, Mapping)
        and all(isinstance(text, str) for pair in columns.items() for text in pair)
    ):
        raise CloudPulseError(
            'columns gives the signal of each column by name, like {"cb": "cpu_credit_balance"}.'
        )
    hints = Hints(pattern, time_column, step_column, rate_column, date_order, _zones(timezone), columns)
    fall = _fall("sensitivity", sensitivity)
    window = window_of(*(None if each is None else str(each) for each in (since, until)))
    with redacting_errors(paths, redact):
        result = analyze_paths(paths, Inquiry(hints, fall, instance_id, hourly_cost, window, one_run))
    return _as(RunList, result, redact) if isinstance(result, listed.RunList) else _as(Report, result, redact)


def compare(
    a: File,
    b: File,
    *,
    pattern: str | None = None,
    time_column: str | None = None,
    step_column: str | None = None,
    rate_column: str | None = None,
    date_order: str | None = None,
    timezone: str | Sequence[str] = (),
    wander: float | None = None,
    hourly_cost: float | None = None,
    redact: bool = False,
) -> Comparison:
    """Explain why run `b` is slower or faster than run `a`.

    The options are those of `cloudpulse compare`. Raises CloudPulseError for bad input.
    """
    from cloudpulse.analysis.compare import compare_files

    hints = Hints(pattern, time_column, step_column, rate_column, date_order, _zones(timezone))
    _check_price(hourly_cost)
    fall = None if wander is None else _fall("wander", wander)
    with redacting_errors([_path(a), _path(b)], redact):
        comparison = compare_files(_path(a), _path(b), hints, fall)
    return _as(Comparison, priced_comparison(comparison, hourly_cost), redact)


def _check_price(hourly_cost: float | None) -> None:
    if hourly_cost is not None and not (isinstance(hourly_cost, int | float) and 0 <= hourly_cost < math.inf):
        raise CloudPulseError(
            f"hourly_cost is {hourly_cost!r}. Give the dollars an hour as a number, like 3.06."
        )


def _zones(timezone: str | Sequence[str]) -> Sequence[str]:
    return [timezone] if isinstance(timezone, str) else timezone


def _path(file: object) -> Path:
    if not isinstance(file, str | os.PathLike):
        advice = " Save it first, with to_csv." if hasattr(file, "to_csv") else ""
        raise CloudPulseError(f"A file is named by a str or a Path, not by a {type(file).__name__}.{advice}")
    # No shell has expanded it.
    return Path(os.path.expanduser(file))


def _matching(path: Path) -> list[Path]:
    """As a shell would expand `node*.csv`, unless that is a file's own name."""
    found = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))
    return [*map(Path, found)] or [path]


def _fall(name: str, value: float) -> float:
    if not (isinstance(value, int | float) and 0 < value < 1):
        raise CloudPulseError(f"{name} is {value!r}. Give a fall between 0 and 1, like 0.1 for 10%.")
    return float(value)


def _as(kind: type[Shown], result: Result, redact: bool) -> Shown:
    source = Redactor(result)(result) if redact else result
    if isinstance(source, listed.RunList):
        rows = (dataclasses.replace(run, report=_as(_ListedReport, run.report, False)) for run in source.runs)
        source = dataclasses.replace(source, runs=tuple(rows))
    shown = kind(**{field.name: getattr(source, field.name) for field in dataclasses.fields(source)})
    object.__setattr__(shown, "_original", result if redact else None)
    return shown
