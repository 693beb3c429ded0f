"""What each command, output and reader costs on simulated inputs, and how that stands against the targets.

python -m tests.benchmarks.analysis [--only WORDS]... [--repeats 3] [--scale 1] [--keep FOLDER]

A command's time is its CPU time and its children's, as the kernel counts them, so other load matters little.
The page's load, a scrape, `demo`, `check --pid` and `check --load` are timed by the clock.
Of several tries the least is shown.
"""

import argparse
import compileall
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import cloudpulse
from cloudpulse.model import signals
from cloudpulse.model.prometheus_names import SERIES
from tests.aws.stand_ins import Moto, use_fake_account
from tests.benchmarks.long_runs import write_recording, written
from tests.export.prometheus.test_prometheus import Served, get
from tests.fuzz.samples import HOST_LOGS
from tests.importers.stores.test_fleet_prometheus import backfilled
from tests.report.html.conftest import FLAGS

HOUR, DAY, WEEK = 3600, 86_400, 604_800
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1])"
API = "import sys, cloudpulse; cloudpulse.analyze(sys.argv[1])"
# Linux counts a parent's peak memory in that of the children it starts, so a small process stands between.
METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print("\\n", *resource.getrusage(resource.RUSAGE_CHILDREN)[:3], file=sys.stderr)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    mib: float | None = None
    found: str = ""


def python(*arguments):
    command = [sys.executable, "-c", METER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    # `check` answers with 1 where it finds fault with the machine.
    if done.returncode and not (done.returncode == 1 and done.stdout):
        raise SystemExit(f"{arguments} failed:\n{done.stderr}")
    user, system, kib = map(float, done.stderr.split()[-3:])
    return Cost(user + system, kib / 1024, done.stdout)


def command(*arguments):
    return python("-m", "cloudpulse", *arguments)._replace(found="")


def analyze(*source, slowdowns=3):
    """With what it found, so that a quick wrong answer shows."""
    cost = python("-m", "cloudpulse", "analyze", "--json", *source)
    report = json.loads(cost.found)
    if progress := report["progress"]:
        return cost._replace(
            found=f"{progress['median_rate']:.1f} it/s, {len(report['incidents'])} of {slowdowns} incidents"
        )
    return cost._replace(found=", ".join(report["signals"][:2]))


def html(path):
    return command("analyze", path, "--html", path.with_suffix(".html"))


def page_load(path):
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    html(path)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)

        def load():
            page, began = browser.new_page(offline=True), time.perf_counter()
            page.goto(path.with_suffix(".html").as_uri())
            page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
            return time.perf_counter() - began

        seconds = min(load() for _ in range(3))
    return Cost(seconds, found=f"a page of {path.with_suffix('.html').stat().st_size / 1e6:.1f} MB")


def scrape(gpus):
    served = Served()
    served.add(0, {signals.for_device(name, gpu): 1.0 for name in SERIES for gpu in range(gpus)})
    series = sum(not line.startswith("#") for line in get(served.port).splitlines())
    seconds = min(timeit.repeat(lambda: get(served.port), number=1, repeat=20))
    return Cost(seconds, found=f"{series} series")


@contextmanager
def stand_in_for_aws():
    with pytest.MonkeyPatch.context() as patch:
        use_fake_account(patch)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        Moto.running = Moto.running or Moto()
        patch.setenv("AWS_ENDPOINT_URL", Moto.running.url)
        yield Moto.running


@contextmanager
def recent_recording(rows):
    """CloudWatch takes only the last two weeks."""
    with stand_in_for_aws() as moto, tempfile.TemporaryDirectory() as folder:
        moto.reset()
        write_recording("agent", rows, path := Path(folder, "log.csv"), int(time.time()) - rows)
        yield path


def export(rows):
    with recent_recording(rows) as path:
        return command("export", path)


def from_cloudwatch():
    with recent_recording(HOUR) as path:
        command("export", path, "--name", "bert")
        return analyze("--from-cloudwatch", "bert")


def from_prometheus():
    with (
        tempfile.TemporaryDirectory() as folder,
        backfilled(Path(folder)) as url,
        mock.patch.dict(os.environ, no_proxy="*"),
    ):
        return analyze("--from-prometheus", url, "--name", "bert", slowdowns=1)


def alert():
    with stand_in_for_aws() as moto:
        return command(
            "test-alert", "--sns-topic", moto.client("sns").create_topic(Name="alerts")["TopicArn"]
        )


def recorded(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        return command(arguments[0], "--quiet", "-o", Path(folder, "log.csv"), *arguments[1:])


def watch():
    with subprocess.Popen(["sleep", "3"]) as job:
        return recorded("watch", "--pid", job.pid, "--duration", 1)


def check_job():
    job_command = [sys.executable, "-m", "tests.benchmarks.jobs", "plain"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(job_command, stdout=log) as job:
        try:
            return by_the_clock("check", "--pid", job.pid)
        finally:
            job.kill()


def by_the_clock(*arguments):
    """For a command that takes its time, or whose children are meant to use the cores."""
    began, cost = time.perf_counter(), command(*arguments)
    return Cost(time.perf_counter() - began, cost.mib, f"{cost.seconds:.1f} s of CPU")


# A title, a kind of file, its large size, and what is timed. With no kind, that is given the size itself.
SIZED = (
    ("Recording with its sidecar", "agent.csv", WEEK, analyze),
    ("Recording with no sidecar", "bare.csv", WEEK, analyze),
    ("Recording of 76 columns", "wide.csv", 10 * HOUR, analyze),
    ("Log with timestamps", "stamped.log", 1_000_000, analyze),
    ("Log of tqdm bars", "tqdm.log", 1_000_000, analyze),
    ("Log with no clock", "timed.log", 1_000_000, analyze),
    ("Log of mostly other text", "chatty.log", 1_000_000, analyze),
    ("Log, gzipped", "stamped.log.gz", 100_000, analyze),
    ("Notebook", "notebook.ipynb", 100_000, analyze),
    ("CSV table", "table.csv", 100_000, analyze),
    ("JSON lines", "metrics.jsonl", 100_000, analyze),
    ("TensorBoard", "events.out.tfevents", 100_000, analyze),
    ("W&B", "run-a.wandb", 100_000, analyze),
    *((f"Host log: {Path(kind).stem}", kind, DAY, analyze) for kind in HOST_LOGS),
    ("Host log: CloudWatch's JSON", "cloudwatch.json", 20_000, analyze),
    ("Output: terminal", "agent.csv", WEEK, partial(command, "analyze")),
    ("Output: Markdown", "agent.csv", WEEK, partial(command, "analyze", "--markdown")),
    ("Output: HTML", "agent.csv", WEEK, html),
    ("The page's load in Chromium", "agent.csv", WEEK, page_load),
    ("Python API", "agent.csv", WEEK, partial(python, "-c", API)),
    ("`compare`", "agent.csv", WEEK, lambda path: command("compare", path, path)),
    ("List of runs, by runs", "runs", 100, partial(command, "analyze")),
    ("`export` to moto", None, DAY, export),
    ("Scrape, by GPUs", None, 10, scrape),
)
UNSIZED = (
    ("`--help`", partial(command, "--help")),
    ("`check`", partial(command, "check")),
    ("`check --pid`", check_job),
    ("`check --load`", partial(by_the_clock, "check", "--load")),
    ("`demo`", partial(by_the_clock, "demo")),
    ("`run` of `true`", partial(recorded, "run", "--", "true")),
    ("`watch` for 1 s, with its report", watch),
    ("`test-alert` to moto", alert),
    ("Store: an hour from CloudWatch in moto", from_cloudwatch),
    ("Store: three hosts from Prometheus", from_prometheus),
)
# A title, the input, its peer's, and the most that it may take over the peer, and in MiB.
AN_HOUR = ("wide.csv", HOUR, analyze)
TARGETS = (
    (
        "A week's recording with its sidecar, over pandas' import and read of the CSV",
        ("agent.csv", WEEK, analyze),
        ("agent.csv", WEEK, partial(python, "-c", PANDAS)),
        1.25,
        400,
    ),
    ("A log of 100,000 lines, over an hour's recording", ("stamped.log", 100_000, analyze), AN_HOUR, 2, None),
    (
        "100,000 lines with no clock, over an hour's recording",
        ("timed.log", 100_000, analyze),
        AN_HOUR,
        2,
        None,
    ),
    ("100,000 tqdm bars, over an hour's recording", ("tqdm.log", 100_000, analyze), AN_HOUR, 2, None),
)
TENFOLD, MOST_TENFOLD = "Ten times the input, for each reader and for the page", 12


def least_costs(folder, repeats, *cases):
    """The cases take turns, so that a busy minute weighs on all alike."""
    calls = [partial(timed, written(kind, size, folder) if kind else size) for kind, size, timed in cases]
    return [min(costs) for costs in zip(*([call() for call in calls] for _ in range(repeats)), strict=True)]


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def show_header(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


@contextmanager
def skipping(title):
    try:
        yield
    except pytest.skip.Exception as skipped:
        show(title, *[""] * 5, f"Skipped: {skipped}")


def show_costs(folder, options, chosen):
    """Returns each title with what ten times its input takes."""
    show_header("Simulated input", "Rows", "Seconds", "Seconds for a tenth", "Ratio", "Peak MiB", "Found")
    ratios = {}
    for title, kind, size, timed in chosen(SIZED):
        size = max(round(size * options.scale), 10)
        with skipping(title):
            small, large = least_costs(folder, 1, (kind, size // 10, timed), (kind, size, timed))
            ratios[title], mib = large.seconds / small.seconds, f"{large.mib:.0f}" if large.mib else ""
            times = (f"{cost.seconds:.3g}" for cost in (large, small))
            show(title, f"{size:,}", *times, f"{ratios[title]:.1f}", mib, large.found)
    for title, timed in chosen(UNSIZED):
        with skipping(title):
            cost = timed()
            show(title, "", f"{cost.seconds:.3g}", "", "", f"{cost.mib:.0f}", cost.found)
    return ratios


def show_targets(folder, options, chosen, ratios):
    show_header("Beside its peer, in the same run", "Measured", "Target", "Met")
    for title, case, peers_case, most, most_mib in chosen(TARGETS):
        ours, peer = least_costs(folder, options.repeats, case, peers_case)
        ratio = ours.seconds / peer.seconds
        figure = f"{ratio:.2f} ({ours.seconds:.2f} s over {peer.seconds:.2f}), in {ours.mib:.0f} MiB"
        target = f"{most}, in under {most_mib} MiB" if most_mib else str(most)
        show(title, figure, target, "yes" if ratio <= most and ours.mib < (most_mib or 1e9) else "no")
    if worst := max(ratios, key=ratios.get, default=None):
        figure = f"{ratios[worst]:.1f} at worst, of {len(ratios)} ({worst})"
        show(TENFOLD, figure, str(MOST_TENFOLD), "yes" if ratios[worst] <= MOST_TENFOLD else "no")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", metavar="WORDS", help="the rows with these in their title")
    parser.add_argument("--repeats", type=int, default=3, help="tries of each target")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes, but not the targets'")
    parser.add_argument("--keep", type=Path, help="write the files here, and use those already there")
    options = parser.parse_args()

    def chosen(rows):
        return [row for row in rows if any(words.lower() in row[0].lower() for words in options.only or [""])]

    # As pip does on install, and has done for the peers.
    compileall.compile_dir(Path(cloudpulse.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        show_targets(folder, options, chosen, show_costs(folder, options, chosen))


if __name__ == "__main__":
    main()
