from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from cloudpulse.cli import options, sharing
from cloudpulse.cli.progress_bar import showing_progress
from cloudpulse.cli.workers import prepare_to_analyze
from cloudpulse.importers.hints import Hints
from cloudpulse.model.savings import priced_comparison


@click.command()
@click.argument("a", type=click.Path(path_type=Path, readable=False))
@click.argument("b", type=click.Path(path_type=Path, readable=False))
@options.hints
@click.option(
    "--wander",
    metavar="FALL",
    type=options.Share(),
    help="How far apart two healthy runs can be on your machines, as 0.05, 5 or 5%. Default: 10 to 18%.",
)
@options.hourly_cost
@sharing.formats
@click.option("--fail-on-slowdown", is_flag=True, help="Exit with 1 if B is slower by more than the noise.")
def compare(
    a: Path,
    b: Path,
    wander: float | None,
    hourly_cost: float | None,
    as_json: bool,
    markdown: bool,
    html: Path | None,
    redact: bool,
    fail_on_slowdown: bool,
    **hints: Any,
) -> None:
    """Explain why run B is slower or faster than run A.

    A and B are recordings, or any logs that analyze reads.
    """
    prepare_to_analyze()
    from cloudpulse.analysis.compare import compare_files

    with sharing.checked((a, b), as_json, markdown, html, redact):
        with showing_progress():
            comparison = compare_files(a, b, Hints(**hints), wander, for_page=html is not None)
        sharing.share(priced_comparison(comparison, hourly_cost), as_json, markdown, html, redact)
    if fail_on_slowdown and comparison.is_slowdown:
        raise SystemExit(1)
