"""Recordings played through the live path into moto and a real Prometheus, and read back with no options."""

import json
import subprocess
import time
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cloudpulse.agent.listeners import Notices
from cloudpulse.agent.watcher import Watcher
from cloudpulse.export.cloudwatch.listener import CloudWatchExport
from cloudpulse.export.cloudwatch.metrics import Selection
from cloudpulse.export.listener import Listener
from cloudpulse.export.prometheus.listener import PrometheusExport
from cloudpulse.host.root import HostRoot
from cloudpulse.importers.files import read_files
from cloudpulse.importers.hints import Hints
from cloudpulse.model.cause import Fix
from cloudpulse.model.ending import Ending, EndingId
from cloudpulse.model.records import HostFacts, JobEnded, JobFacts, Records, moved
from cloudpulse.model.site import Site
from tests.aws.stand_ins import Moto, use_fake_account
from tests.importers.stores.test_fleet_prometheus import is_ready
from tests.infra.servers import free_ports, need, serving, until
from tests.replay import Replay
from tests.simulated import HEALTHY, QUOTA, cloudpulse, report_of, write_recording

LAB = Path(__file__).parents[2] / "lab/recordings"
BEGAN = time.time() - 3000
SCRAPE_S = 15
WAITING = {**HEALTHY, "main_cpu_cores": 0.125, "job_cpu_cores": 0.125, "cpu_busy_pct": 6}
DONE = Ending(EndingId.COMPLETED, "The job finished.", exit_code=0)
RAISED = Ending(EndingId.EXCEPTION, "The job raised ValueError: “patient 17”.", Fix("Mend it."), exit_code=1)
SITE = Site(slurm_job="812", pod="bert-0", namespace="secret-team")
# Each job's name, host, seconds after the first began, ending, variables, and phases or lab recording.
JOBS = [
    ("minutes", "a", 0, DONE, {}, [(240, 20, HEALTHY), (240, 4, QUOTA), (120, 20, HEALTHY)]),
    ("seconds", "a", 0, None, {}, [(100, 20, HEALTHY), (30, 4, QUOTA), (100, 20, HEALTHY)]),
    ("still", "a", 0, None, {}, [(100, 20, HEALTHY), (400, 4, QUOTA)]),
    ("loader", "a", 0, DONE, {}, "loader_heavy_torch"),
    ("turns", "a", 0, DONE, {}, [(130, 20, HEALTHY)]),
    ("turns", "a", 132, RAISED, {}, [(130, 4, HEALTHY)]),
    ("turns", "a", -3000, None, {}, [(70, 9, HEALTHY)]),
    ("sides", "box7", 0, DONE, {}, [(200, 20, HEALTHY)]),
    ("sides", "box7", 5, RAISED, {}, [(100, 20, HEALTHY), (90, 4, QUOTA)]),
    ("fleet", "a", 0, DONE, {"RANK": "0", "WORLD_SIZE": "2"}, [(100, 20, HEALTHY), (90, 4, WAITING)]),
    ("fleet", "b", 1, DONE, {"RANK": "1", "WORLD_SIZE": "2"}, [(100, 20, HEALTHY), (90, 4, QUOTA)]),
]


def recent(path, start):
    (run,) = read_files([path], Hints())
    by, progress = start - run.times[0], run.progress
    progress = replace(
        progress, times=progress.times + by, watched_until=progress.watched_until + by, job_started=None
    )
    records = Records(moved(each, by) for each in run.records if not isinstance(each, JobEnded))
    return replace(run, times=run.times + by, progress=progress, records=records)


class Scraper(Listener):
    """Keeps each page as lines for promtool, on the replay's clock."""

    def __init__(self, export, lines):
        self.export, self.lines, self.due = export, lines, 0

    def judged(self, status):
        if status.time >= self.due:
            self.due = status.time + SCRAPE_S
            self.scrape(status.time)

    def job_ended(self, ending):
        self.scrape(self.due)

    def scrape(self, now):
        for family in text_string_to_metric_families(self.export.page().decode()):
            for name, labels, value, *_ in family.samples:
                pairs = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels.items())
                self.lines[name] += [(now, f"{name}{{{pairs}}} {value} {now:.3f}\n")] if pairs else []


def watch(run, name, ending, lines):
    replay, said = Replay(run), []
    with mock.patch("cloudpulse.export.prometheus.listener.MetricsServer"):
        page = PrometheusExport("1", said.append)
    cloudwatch = CloudWatchExport("CloudPulse", Selection(), False, HostRoot(), said.append)
    replay.alive = lambda: not (ending and replay.now == run.times[-1])
    replay.now = None
    with mock.patch("cloudpulse.agent.watcher.Vigil") as vigil:
        vigil().job_runs = replay.alive
        vigil().ending.return_value = ending and replace(ending, time=float(run.times[-1]))
        listeners = [Notices(said.append), page, cloudwatch, Scraper(page, lines)]
        Watcher(replay, replay, replay, replay, listeners, name=name).run(replay)
    assert not [text for text in said if "failed" in text or "not sent" in text]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("stores"), defaultdict(list)
    with pytest.MonkeyPatch.context() as patch:
        use_fake_account(patch)
        Moto.running = Moto.running or Moto()
        Moto.running.reset()
        patch.setenv("AWS_ENDPOINT_URL", Moto.running.url)
        patch.setenv("no_proxy", "*")
        for pid, (name, host, after, ending, variables, what) in enumerate(JOBS, start=100):
            start, is_real = BEGAN + after, isinstance(what, str)
            path = LAB / what / "log.csv.gz" if is_real else write_recording(folder / f"{pid}.csv", *what)
            run = recent(path, start)
            job = JobFacts(start, pid, "train.py", start, variables, site=SITE if name == "sides" else Site())
            facts = Records([HostFacts(start, host, "Linux"), job])
            watch(run if is_real else replace(run, records=facts), name, ending, lines)
        yield folder, lines


@pytest.fixture(scope="module")
def url(stores):
    need("prometheus", "promtool")
    folder, lines = stores
    history = "".join(line for family in lines.values() for _, line in sorted(family))
    (folder / "history").write_text(history + "# EOF\n", encoding="utf-8")
    (folder / "prometheus.yml").touch()
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with serving(folder, "prometheus", "--storage.tsdb.path=data", f"--web.listen-address={address}"):
        until(lambda: is_ready(address))
        yield address


@pytest.fixture(params=["cloudwatch", "prometheus"])
def source(request, stores):
    if request.param == "cloudwatch":
        return ("--from-cloudwatch",)
    return "--from-prometheus", request.getfixturevalue("url"), "--name"


def after_start(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() - BEGAN


@pytest.mark.parametrize(
    ("name", "start", "seconds", "ending"),
    [("minutes", 240, 240, "completed"), ("seconds", 100, 30, None), ("still", 100, 400, None)],
)
def test_a_drop_of_any_length_comes_back_with_its_cause(source, name, start, seconds, ending):
    report = report_of(*source, name)
    (incident,) = report["incidents"]
    assert (incident["causes"][0]["id"], incident["causes"][0]["confidence"]) == ("cpu_quota", "high")
    assert after_start(incident["start"]) == pytest.approx(start, abs=2)
    assert (incident["rate_before"], incident["rate_during"]) == pytest.approx((20, 4), rel=0.1)
    assert report["progress"]["median_rate"] == pytest.approx(20, rel=0.1)
    assert incident["lost_seconds"] == pytest.approx(0.8 * seconds, rel=0.07)
    assert (incident["ongoing"], report["ending"] and report["ending"]["id"]) == (name == "still", ending)


def test_a_real_slow_loader_comes_back_with_the_files_function(source):
    (stored,), (filed,) = (
        report_of(*where)["incidents"]
        for where in ((*source, "loader"), [LAB / "loader_heavy_torch/log.csv.gz"])
    )
    cause = stored["causes"][0]
    assert (cause["id"], cause["where"]) == ("input_starvation", filed["causes"][0]["where"])
    assert cause["fix"]["text"]
    assert "input_starvation" not in stored["ruled_out"]


def test_two_jobs_in_turn_are_two_runs_with_no_slowdown(source):
    runs = report_of(*source, "turns")["runs"]
    assert [run["progress"]["median_rate"] for run in runs] == pytest.approx([20, 4], rel=0.05)
    assert [(run["incidents"], run["ending"]["id"]) for run in runs] == [([], "completed"), ([], "exception")]
    assert runs[1]["ending"]["summary"] == "The job raised ValueError: “...”."


def test_two_jobs_side_by_side_each_have_their_own_story(source, tmp_path):
    well, slow = report_of(*source, "sides")["runs"]
    assert (well["incidents"], well["progress"]["median_rate"]) == ([], pytest.approx(20, rel=0.05))
    alone = report_of(*source, "sides", "--job", slow["file"], "--html", tmp_path / "page.html")
    (incident,) = alone["incidents"]
    assert (incident["causes"][0]["id"], incident["ongoing"]) == ("cpu_quota", False)
    assert (alone["job"]["pid"], alone["job"]["slurm_job"], alone["ending"]["id"]) == (
        108,
        "812",
        "exception",
    )
    assert "Found no job" in cloudpulse("analyze", *source, "sides", "--job", "1").stderr
    redacted = json.dumps(report_of(*source, "sides", "--redact"))
    assert [name for name in ("box7", "bert-0", "secret-team", '"812"') if name in redacted] == []


def test_a_fleets_ranks_stay_one_run_and_the_host_with_the_cause_is_named(source):
    report = report_of(*source, "fleet")
    (incident,) = report["incidents"]
    assert (incident["causes"][0]["id"], incident["causes"][0]["host"]) == ("cpu_quota", "b")
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]


def test_a_star_lists_the_runs_of_every_name(source):
    assert len(report_of(*source, "*")["runs"]) == len(JOBS) - 2


def test_until_leaves_out_what_came_later(source):
    report = report_of(*source, "minutes", "--until", f"{BEGAN + 200:.0f}")
    assert (report["incidents"], report["ending"]) == ([], None)
