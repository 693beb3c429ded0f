"""Simulated hosts, backfilled into a real Prometheus server on loopback and read back."""

import base64
import shutil
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from cloudpulse.importers.stores import prometheus as fleet_prometheus
from cloudpulse.importers.stores.prometheus import read_prometheus
from cloudpulse.importers.stores.window import Window
from cloudpulse.model.prometheus_names import series_for
from tests.aws.stand_ins import LoopbackServer
from tests.simulated import HEALTHY, QUOTA, cloudpulse, report_of

NOW = int(time.time())
ODD_NAME = 'a "b" \\ é'
WAITING = {**HEALTHY, "main_cpu_cores": 0.125, "job_cpu_cores": 0.125, "cpu_busy_pct": 6}
GPUS = {"gpu0_mem_used_mb": 512, "gpu1_mem_used_mb": 1024}
# The run, the host, the scraped port, its start, the seconds between scrapes, and its phases.
AGENTS = [
    ("bert", "gone", 1, NOW - 20_000, 15, [(600, 90, HEALTHY)]),
    ("bert", "a", 1, NOW - 4000, 15, [(900, 22, HEALTHY), (600, 2.75, WAITING)]),
    ("bert", "b", 1, NOW - 3993, 15, [(900, 22, HEALTHY), (600, 2.75, WAITING)]),
    ("bert", "b", 2, NOW - 3996, 15, [(900, 22, HEALTHY), (600, 2.75, QUOTA)]),
    (ODD_NAME, "a", 1, NOW - 2000, 5, [(300, 8, GPUS), (240, None, {}), (300, 8, GPUS)]),
    ("long", "a", 1, NOW - 13_000, 1, [(12_000, 3, {"cpu_busy_pct": 50})]),
]


def open_metrics():
    lines = defaultdict(list)
    for run, host, port, now, every, phases in AGENTS:
        escaped = run.replace("\\", "\\\\").replace('"', '\\"')
        labels, step = f'run="{escaped}",host="{host}",instance="{host}:{port}"', 0
        for seconds, rate, values in phases:
            for _ in range(seconds // every):
                now, step = now + every, step + every * (rate or 8)
                for column, value in {"step": int(step), **values}.items() if rate else ():
                    series = series_for(column)
                    device = f',{series.device_label}="{series.device}"' if series.device else ""
                    lines[series.name].append(
                        f"{series.name}{{{labels}{device}}} {value * series.scale} {now}\n"
                    )
    return "".join(line for family in lines.values() for line in family) + "# EOF\n"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with backfilled(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


@contextmanager
def backfilled(folder):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("prometheus and promtool are not installed")
    (folder / "history").write_text(open_metrics(), encoding="utf-8")
    (folder / "prometheus.yml").touch()
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_ready(address):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


def is_ready(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://{address}/-/ready"):
        return True
    return False


def error_of(*arguments):
    result = cloudpulse("analyze", "--from-prometheus", *arguments)
    assert result.exit_code == 2
    return result.stderr


def test_the_agent_with_the_cause_is_named_in_the_latest_run_of_that_name(url):
    report = report_of("--from-prometheus", url, "--name", "bert")
    (incident,) = report["incidents"]
    cause = incident["causes"][0]
    assert (cause["id"], cause["confidence"], cause["host"]) == ("cpu_quota", "high", "b")
    assert cause["summary"].startswith("On b (b:2): ")
    assert (incident["rate_before"], incident["rate_during"]) == pytest.approx((22, 2.75), rel=0.02)
    assert report["notes"][0].startswith("3 ranks")


def test_nothing_is_made_up_in_a_gap_or_after_the_end(url):
    (run,) = read_prometheus(url, ODD_NAME, Window.of())
    assert (run.times[-1], run.progress.watched_until) == (NOW - 1160, NOW - 1160)
    assert not ((run.times > NOW - 1700) & (run.times <= NOW - 1460)).any()
    assert {name: set(values) for name, values in run.columns.items()} == {n: {v} for n, v in GPUS.items()}
    assert report_of("--from-prometheus", url, "--name", ODD_NAME)["incidents"] == []


def test_a_run_of_over_11000_scrapes_keeps_each_step_across_pages(url, monkeypatch):
    monkeypatch.setattr(fleet_prometheus, "PAGE_AGENT_HOURS", 1)
    (run,) = read_prometheus(url, "long", Window.of("400d"))
    assert np.array_equal(run.progress.steps, 3 * np.arange(1, 12_001))
    assert set(run.columns["cpu_busy_pct"]) == {50}


def test_since_and_until_cut_the_run_and_the_only_run_needs_no_name(url):
    pasted = url.removeprefix("http://") + "/graph?g0.expr=up"
    (run,) = read_prometheus(pasted, None, Window.of(str(NOW - 9000), str(NOW - 8000)))
    assert (run.progress.times[0], run.progress.times[-1]) == (NOW - 9000, NOW - 8000)


def test_the_runs_are_listed_where_the_name_is_missing_or_wrong(url):
    assert f"several runs: “{ODD_NAME}”, “bert”, “long”. Choose one with --name" in error_of(url)
    assert f"It has: “{ODD_NAME}”, “bert”, “long”." in error_of(url, "--name", "bart")
    assert "has no CloudPulse series" in error_of(url, "--until", "2d")


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, "<html>Grafana</html>", "does not answer like a Prometheus server"),
        (200, "[]", "does not answer like a Prometheus server"),
        (404, "not found", "does not answer like a Prometheus server"),
        (401, "", "denied access"),
        (503, "Service Unavailable", "not ready"),
        (422, '{"status": "error", "error": "too many \\u001b samples"}', "too many ? samples"),
    ],
)
def test_other_answers_get_one_clear_error_without_the_password(status, body, message):
    logins = []
    with LoopbackServer() as server:
        server.answer = lambda method, path, headers, _: (
            logins.append(headers["Authorization"]) or (status, body)
        )
        error = error_of(server.url.replace("//", "//me:s%40cret@"))
    assert message in error
    assert "cret" not in error
    assert logins == ["Basic " + base64.b64encode(b"me:s@cret").decode()]


def test_a_server_that_is_down_or_no_url_is_one_clear_error():
    with LoopbackServer() as server:
        closed = server.url
    assert f"Cannot reach {closed}" in error_of(closed)
    assert "needs the server's URL" in error_of("http://127.0.0.1:port")
