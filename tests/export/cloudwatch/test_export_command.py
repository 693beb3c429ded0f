import gzip
import json
import socket
import subprocess
import sys
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from unittest import mock

import pytest
from click.testing import CliRunner

from cloudpulse.analysis import analyze
from cloudpulse.cli import main
from cloudpulse.importers import files
from cloudpulse.model.budget import Slice
from cloudpulse.model.records import HostFacts, Instance, JobFacts
from cloudpulse.model.text import iso_time
from cloudpulse.recording.writer import Recorder
from tests.export.cloudwatch.strict_cloudwatch import NO_NETWORK
from tests.export.incidents import BUDGET
from tests.export.rows import minutes_ago, simulated_rows
from tests.simulated import report_of

IT = "IterationsPerSecond"
JOB = """
import time
start = time.monotonic()
for step in range(1, 121):
    time.sleep(max(0, start + step / 20 - time.monotonic()))
    print("step", step, flush=True)
raise SystemExit(7)
"""


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


def record(path, start, *phases, records=()):
    recorder = Recorder.create(path, ["cpu_steal_pct", "job_rss_mb"])
    for moment, values in simulated_rows(start, *phases, cpu_steal_pct=3.0, job_rss_mb=100.0):
        recorder.write(moment, values)
    for each in (HostFacts(start, "trainer-7", "Linux"), JobFacts(start, 1, "train.py"), *records):
        recorder.note(each)
    recorder.close()
    return path


def test_a_recording_arrives_under_its_own_host_with_its_drop(cloudwatch, metadata, tmp_path):
    start = minutes_ago(100)
    done = json.loads(export(record(tmp_path / "a.csv", start, (4200, 20), (600, 2)), "--json").stdout)
    assert cloudwatch.dimensions() == done["dimensions"] == {"Run": "train.py", "Host": "trainer-7"}
    assert done["metrics"] == ["CpuStealPercent", IT, f"Job{IT}", "Slowdown"]
    assert (done["rows"], done["data_points"]) == (4801, len(cloudwatch.data))
    assert cloudwatch.statistics(IT)["sum"] == pytest.approx(85_200)
    assert cloudwatch.statistics(IT, start + 4200)["average"] == pytest.approx(2)
    assert cloudwatch.statistics("Slowdown", until=start + 4140)["most"] == 0
    assert cloudwatch.statistics("Slowdown", start + 4260)["least"] == 1


def test_options_choose_the_name_more_metrics_and_the_resolution(cloudwatch, tmp_path):
    path = record(tmp_path / "a.csv", minutes_ago(9), (20, 5), records=[Instance(0, "i-0abc", "t3.large")])
    result = export(path, "--name", "bert", "--metric", "job_rss*", "--high-resolution")
    assert cloudwatch.dimensions() == {"Run": "bert", "Host": "i-0abc"}
    assert len([datum for datum in cloudwatch.data if datum["MetricName"] == "JobRssMB"]) == 21
    assert "5 metrics, about $1.50" in result.stdout


def test_the_budget_over_time_is_sent_on_request_with_its_gaps(cloudwatch, tmp_path, monkeypatch):
    start, of_runs = minutes_ago(9), analyze.analyze_runs
    budget = replace(BUDGET, over_time=(Slice(start + 60, start + 90, BUDGET.phases),))
    monkeypatch.setattr(analyze, "analyze_runs", lambda runs, *_, **__: replace(of_runs(runs), budget=budget))
    path = record(tmp_path / "a.csv", start, (180, 5))
    assert "Phase" not in export(path).stdout
    assert "PhaseDataPercent, PhaseModelPercent" in export(path, "--metric", "phases").stdout
    data = cloudwatch.statistics("PhaseDataPercent")
    assert (data["samples"], data["average"]) == pytest.approx((30, 60))


def test_rows_out_of_cloudwatchs_reach_are_counted_and_the_rest_are_sent(cloudwatch, tmp_path):
    ages = [20 * 1440, 10, -600]
    rows = [f"{iso_time(minutes_ago(age) + second)},8,1" for age in ages for second in range(30)]
    path = tmp_path / "log.csv"
    path.write_text("\ufefftime,it_per_s,cpu_steal_pct\r\n" + "\r\n".join(rows))
    done = json.loads(export(path, "--json").stdout)
    assert (done["rows"], done["rows_too_old"], done["rows_in_future"]) == (30, 30, 30)
    assert cloudwatch.statistics(IT)["average"] == pytest.approx(8)
    assert done["dimensions"] == {"Run": "log", "Host": "unknown"}
    assert "Left out 30 rows, too old" in export(path).stdout


def test_a_recording_that_is_all_too_old_sends_nothing(cloudwatch, tmp_path):
    result = export(record(tmp_path / "a.csv", minutes_ago(30 * 1440), (20, 5)))
    assert "Left out 21 rows, too old" in result.stdout
    assert cloudwatch.calls == 0


def test_a_table_with_steps_alone_gives_their_rate(cloudwatch, tmp_path):
    rows = [f"{iso_time(minutes_ago(9) + second)},{second // 4},1" for second in range(41)]
    (tmp_path / "log.csv").write_text("\n".join(["time,step,cpu_steal_pct", *rows]))
    export(tmp_path / "log.csv")
    assert cloudwatch.statistics(IT)["least"] == pytest.approx(0.25)


def test_throttling_is_waited_out(cloudwatch, tmp_path):
    cloudwatch.failure = lambda _: "Throttling" if cloudwatch.calls <= 5 else None
    assert export(record(tmp_path / "a.csv", minutes_ago(9), (20, 5))).exit_code == 0
    assert cloudwatch.statistics(IT)["sum"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("failure", "arguments", "message"),
    [
        (NO_NETWORK, [], "Cannot reach AWS"),
        ("AccessDenied", [], "AWS denied cloudwatch:PutMetricData"),
        ("Throttling", [], "AWS is throttling"),
        ("InvalidParameterValue", [], "AWS rejected"),
        (None, ["--namespace", "AWS/EC2"], "kept for AWS"),
        (None, ["--namespace", "Übung"], "does not take the namespace"),
        (None, ["--namespace", ""], "does not take the namespace"),
        (None, ["--metric", "cpu_stael"], "matches no column"),
    ],
)
def test_a_failure_is_one_clear_message(cloudwatch, tmp_path, failure, arguments, message):
    cloudwatch.failure = lambda _: failure
    result = export(record(tmp_path / "a.csv", minutes_ago(9), (20, 5)), *arguments)
    assert (result.exit_code, cloudwatch.data) == (2, [])
    assert message in result.stderr


def test_a_real_jobs_rate_arrives_in_moto_live_and_by_export(moto, tmp_path):
    (tmp_path / "fit.py").write_text(JOB)
    options = ["--cloudwatch", "--name", "my run", "--interval", "0.5", "-o", "log.csv"]
    command = [sys.executable, "-m", "cloudpulse", "run", *options, "--", sys.executable, "fit.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 7
    assert export(tmp_path / "log.csv", "--namespace", "Later").exit_code == 0

    now = datetime.now(timezone.utc)
    for namespace in ("CloudPulse", "Later"):
        (point,) = moto.client("cloudwatch").get_metric_statistics(
            Namespace=namespace,
            MetricName=IT,
            Dimensions=[{"Name": "Run", "Value": "my run"}, {"Name": "Host", "Value": socket.gethostname()}],
            StartTime=now - timedelta(minutes=10),
            EndTime=now + timedelta(minutes=10),
            Period=1200,
            Statistics=["Average", "Sum"],
        )["Datapoints"]
        assert point["Average"] == pytest.approx(20, rel=0.15), ran.stderr
        assert 20 <= point["Sum"] <= 121


@pytest.mark.parametrize(
    ("hours", "delays"), [(1, []), (5, ["up to 2 hours"]), (30, ["48 hours"]), (400, [])]
)
def test_old_rows_are_said_to_show_late(cloudwatch, tmp_path, hours, delays):
    said = export(record(tmp_path / "a.csv", minutes_ago(60 * hours), (20, 5))).stdout
    assert [delay for delay in ("up to 2 hours", "48 hours") if delay in said] == delays


def test_whatever_analyze_takes_is_sent_and_read_back(moto, tmp_path):
    start = minutes_ago(60)
    path = record(tmp_path / "a.csv", start, (200, 20), (30, 4), (100, 20))
    for file in (path, tmp_path / "a.meta.jsonl"):
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    rows = (f"{iso_time(start + 400 + second)};{8 * second};0.5" for second in range(200))
    (tmp_path / "own.csv").write_text("\n".join(["When;Global Step;Loss", *rows]))
    lines = [f"{iso_time(start + 700 + second)} step {3 * second} loss 0.5" for second in range(200)]
    crash = ["Traceback (most recent call last):", '  File "fit.py", line 3, in fit', "ValueError: no"]
    (tmp_path / "fit.log").write_text("\n".join([*lines, *crash, ""]))
    (tmp_path / "undated.csv").write_text("\n".join(["step,it_per_s", *(f"{n},5" for n in range(50))]))

    done = json.loads(export(tmp_path, "--name", "bert", "--json").stdout)
    assert [run["dimensions"]["Host"] for run in done["runs"]] == ["trainer-7", "unknown", "unknown"]
    assert "undated.csv, which has no dates" in done["warnings"][0]
    dropped, own, log = runs = report_of("--from-cloudwatch", "bert")["runs"]
    assert [run["progress"]["median_rate"] for run in runs] == pytest.approx([20, 8, 3], rel=0.02)
    filed = report_of(tmp_path / "a.csv.gz")
    assert len(dropped["incidents"]) == 1
    assert [key for key in ("verdict", "incidents", "progress", "shifts") if dropped[key] != filed[key]] == []
    assert (own["incidents"], own["ending"], log["ending"]["id"]) == ([], None, "exception")


def test_each_of_a_few_files_is_read_once(cloudwatch, tmp_path):
    paths = [record(tmp_path / f"{ago}.csv", minutes_ago(ago), (100, 20)) for ago in (60, 30)]
    with mock.patch.object(files, "read_file", wraps=files.read_file) as read:
        assert len(json.loads(export(*paths, "--json").stdout)["runs"]) == 2
    assert [call.args[0] for call in read.call_args_list] == paths


def test_a_stall_is_sent_as_zero(cloudwatch, tmp_path):
    start = minutes_ago(30)
    seconds = [*range(300), *range(600, 900)]
    lines = (f"{iso_time(start + second)} step {5 * n}" for n, second in enumerate(seconds))
    (tmp_path / "fit.log").write_text("\n".join(lines))
    export(tmp_path / "fit.log")
    assert cloudwatch.statistics(IT, start + 360, start + 540)["most"] == 0
    assert cloudwatch.statistics("Slowdown", start + 360, start + 540)["least"] == 1
    assert cloudwatch.statistics(IT)["sum"] == pytest.approx(5 * 599, abs=6)
