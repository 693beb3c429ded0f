"""The report as one page that needs no network. The template, style and script are in `templates/`.

Outside text reaches the page only through the template's escaping, and the script sets only text. Should
that ever fail, the page's policy runs no script but its own two, and lets nothing be fetched.
"""

from __future__ import annotations

import base64
import hashlib
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib import resources

import click
import jinja2
from markupsafe import Markup, escape

from cloudpulse.model import signals
from cloudpulse.model.budget import Budget, Phase
from cloudpulse.model.cause import Part
from cloudpulse.model.comparison import Comparison
from cloudpulse.model.options import options_text
from cloudpulse.model.report import Incident, Report
from cloudpulse.model.run import Span
from cloudpulse.model.run_list import RunList
from cloudpulse.model.series import Gap, Series
from cloudpulse.model.text import count, duration, number, printable, printable_lines
from cloudpulse.model.version import __version__
from cloudpulse.report import answer, budget, contrast, measures, ranks, run_list, wording
from cloudpulse.report.as_json import Json
from cloudpulse.report.comparison import LABELS
from cloudpulse.report.gpus import gpu_line
from cloudpulse.report.html.charts import Charts, chart_json, charts_of
from cloudpulse.report.terminal import Screen, report_lines

# More incidents than this are shaded and counted, but not told one by one.
MOST_TOLD = 50
# A part of a step below this share, both before and during, is left out of the legend.
MINOR_PART = 0.01


@dataclass(frozen=True)
class PageClock:
    """One fixed offset for the words and the charts, so that they agree wherever the page is opened."""

    offset: int

    def __call__(self, seconds: float, form: str = "%H:%M:%S") -> str:
        return time.strftime(form, time.gmtime(round(seconds) + self.offset))

    @property
    def zone(self) -> str:
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        return f"UTC{'-' if self.offset < 0 else '+'}{hours:02}:{minutes:02}" if self.offset else "UTC"


def html_page(result: Report | Comparison, series: Series) -> str:
    charts = charts_of(series)
    zero, seconds = series.sources[0].zero, float(series.edges[-1])
    clock = PageClock(time.localtime(zero).tm_gmtoff if series.has_clock else 0)
    data = _data(result, series, charts, clock)
    licence = f"/*\n{_asset('uplot/LICENSE')}*/\n"
    scripts = [licence + _asset("uplot/uPlot.iife.min.js"), _asset("charts.js")]
    template = "comparison.html" if isinstance(result, Comparison) else "report.html"
    return (
        _environment()
        .get_template(template)
        .render(
            result=result,
            series=series,
            charts=charts,
            clock=clock,
            zero=zero,
            seconds=seconds,
            unit=result.unit,
            data=data,
            style=Markup(_asset("uplot/uPlot.min.css") + _asset("style.css")),
            scripts=[Markup(script) for script in scripts],
            script_hashes=Markup(" ".join(map(_hash, scripts))),
        )
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        prose=_prose, lines=_lines, duration=duration, count=count, signal=measures.described
    )
    environment.globals.update(
        version=__version__,
        options_text=options_text,
        wording=wording,
        answer=answer,
        measures=measures,
        contrast=contrast,
        budgets=budget,
        ranks=ranks,
        gpu_line=gpu_line,
        all_phases=list(Phase),
        step_lengths=_step_lengths,
        step_parts=_step_parts,
        aspects=LABELS,
        most_told=MOST_TOLD,
        rate_signal=signals.RATE,
    )
    return environment


def _asset(name: str) -> str:
    return resources.files("cloudpulse.report.html").joinpath(f"templates/{name}").read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _prose(text: str) -> Markup:
    """A sentence of the terminal's, with real arrows and with `code` set as code."""
    pieces = re.split(r"`([^`]+)`", printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(piece)
        if place % 2
        else re.sub(r"(?<=\d)x(?=\)| slower| faster)", "×", piece.replace(" -> ", " → "))
        for place, piece in enumerate(pieces)
    )


def _lines(text: str) -> Markup:
    """A command keeps its line breaks, which any other text loses."""
    return escape(printable_lines(text))


def _step_parts(incident: Incident) -> list[tuple[Part, float | None, float]]:
    """The parts of a step worth naming, with their seconds before and during."""
    split = incident.time_split
    before = sum(seconds.before or 0.0 for seconds in split.values())
    during = sum(seconds.during for seconds in split.values())
    return [
        (part, seconds.before, seconds.during)
        for part, seconds in split.items()
        if seconds.during > MINOR_PART * during or (seconds.before or 0.0) > 5 * MINOR_PART * before
    ]


def _step_lengths(pair: Sequence[Budget | None]) -> list[float]:
    """For bars on one scale. Where a step's time is not known of both, they show shares alone."""
    seconds = [each.step_seconds or 0.0 if each else 0.0 for each in pair]
    return [each / max(seconds) for each in seconds] if all(seconds) else [1.0] * len(pair)


def _data(result: Report | Comparison, series: Series, charts: Charts, clock: PageClock) -> Json:
    if isinstance(result, Comparison):
        reports, steps, healthy = [result.a.report, result.b.report], None, None
        levels = [result.a.rate, result.b.rate]
    else:
        reports, steps = [result], series.steps
        healthy = next((each.rate_before for each in result.worst_first), None)
        levels = [result.progress.rate] if result.progress else []
    zero, unit = series.sources[0].zero, printable(result.unit)
    # One unit for the axis, the captions and the cursor: that of the verdict.
    inverted = 0 < (healthy or max(levels, default=0)) < wording.SLOW_RATE
    rate_unit = f"s/{unit}" if inverted else f"{unit}/s"
    unusual = [] if isinstance(result, Comparison) else result.anomalies
    return {
        "edges": series.edges.round(4).tolist(),
        "steps": None if steps is None else [None if math.isnan(each) else round(each) for each in steps],
        "clock": zero + clock.offset if series.has_clock else None,
        "inverted": inverted,
        "rateUnit": rate_unit,
        "rates": [f"{number(1 / each if inverted else each)} {rate_unit}" if each else "" for each in levels],
        "healthy": healthy,
        "featured": [place for place, source in enumerate(series.sources) if source.featured],
        "shaded": [_shaded(report, place, series) for place, report in enumerate(reports)],
        "gaps": [{**asdict(gap), "text": _gap_text(gap)} for gap in series.gaps],
        "budgets": [
            _over_time(report.budget, source.zero)
            for report, source in zip(reports, series.sources, strict=False)
        ],
        "charts": [
            {
                **chart_json(chart, series),
                "unusual": [
                    [moment - zero for moment in each.span]
                    for each in unusual
                    if each.signal == chart.signal.name and each.span
                ],
            }
            for chart in (*charts.leading, *charts.others)
        ],
    }


def _shaded(report: Report, place: int, series: Series) -> list[Span]:
    zero = series.sources[place].zero
    # An ongoing incident ends at its last step, but the signals go on.
    until = float(series.edges[-1]) if len(series.sources) == 1 else None
    return [
        (each.span[0] - zero, until if each.ongoing and until else each.span[1] - zero)
        for each in report.incidents
        if each.span
    ]


def _gap_text(gap: Gap) -> str:
    seconds = duration(gap.end - gap.start)
    if gap.steps is None:
        return f"no rate for {seconds}: a restart, an evaluation or no watcher"
    return f"pause: {seconds} until the next count" if gap.steps else f"no step for the last {seconds}"


def _over_time(whole: Budget | None, zero: float) -> Json | None:
    def shares(phases: Mapping[Phase, float]) -> list[tuple[str, float]]:
        return [(phase.value, round(phases[phase], 3)) for phase in Phase if phases.get(phase)]

    if whole is None or not whole.over_time:
        return None
    slices = [
        {
            "start": round(each.start - zero, 3),
            "end": round(each.end - zero, 3),
            "phases": shares(each.phases),
        }
        for each in whole.over_time
        if each.phases
    ]
    return {"slices": slices}


def list_page(runs: RunList) -> str:
    """It has no script. A row unfolds into its run's report, as the terminal has it."""
    clock, screen = PageClock(time.localtime().tm_gmtoff), Screen(width=110, height=100)
    rows = [
        (run.report, row, click.unstyle("\n".join(report_lines(run.report, screen))))
        for run, row in zip(runs.runs, run_list.rows(runs, clock.offset), strict=True)
    ]
    template = _environment().get_template("list.html")
    return template.render(
        runs=runs, rows=rows, listing=run_list, clock=clock, style=Markup(_asset("style.css"))
    )
