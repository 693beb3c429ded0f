"""The ways in which analyze and compare pass a report on: a page, Markdown, and either without names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from cloudpulse.cli import options, output
from cloudpulse.model.comparison import Comparison
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.report import Report
from cloudpulse.model.run_list import RunList
from cloudpulse.model.text import printable
from cloudpulse.report.comparison import comparison_json, comparison_lines
from cloudpulse.report.run_list import list_json, list_lines

formats = options.together(
    options.as_json,
    click.option("--markdown", is_flag=True, help="Print Markdown, to paste into a bug report."),
    options.html,
    click.option(
        "--redact", is_flag=True, help="Leave out host and user names, paths, addresses, ids and quoted text."
    ),
)


@contextmanager
def checked(
    inputs: Sequence[Path], as_json: bool, markdown: bool, html: Path | None, redact: bool
) -> Iterator[None]:
    """Checks the options before the analysis, which may be long, and redacts any error of either."""
    from cloudpulse.report.redact import redacting_errors

    if as_json and markdown:
        raise CloudPulseError("--json and --markdown both print the report. Choose one.")
    with redacting_errors([*inputs, html] if html else inputs, redact):
        if html is not None:
            from cloudpulse.report.html.file import check_target

            check_target(html, inputs)
        yield


def share(
    result: Report | Comparison | RunList, as_json: bool, markdown: bool, html: Path | None, redact: bool
) -> None:
    from cloudpulse.report.markdown import list_markdown
    from cloudpulse.report.markdown import markdown as as_markdown
    from cloudpulse.report.redact import Redactor

    redactor = Redactor(result) if redact else None
    shown = redactor(result) if redactor else result
    if markdown:
        output.say(list_markdown(shown) if isinstance(shown, RunList) else as_markdown(shown))
    elif isinstance(shown, RunList):
        output.show_by(list_json, list_lines, shown, as_json)
    elif isinstance(shown, Comparison):
        output.show_by(comparison_json, comparison_lines, shown, as_json)
    else:
        output.show(shown, as_json)
    if html is not None:
        from cloudpulse.analysis.page import page_of
        from cloudpulse.report.html.file import write_page

        write_page(html, page_of(result, redactor))
        output.remark("Wrote the page." if redact else f"Wrote {printable(str(html))}")
