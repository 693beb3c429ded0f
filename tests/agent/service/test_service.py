import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cloudpulse.agent.service.child import JobRow
from cloudpulse.cli.jobs_view import table_lines
from cloudpulse.recording.reader import read_recording
from cloudpulse.report.terminal import Screen
from tests.export.alerts.test_alert_delivery import hook  # noqa: F401
from tests.export.prometheus.test_prometheus import free_port, get
from tests.export.waiting import wait_until

WATCH = [sys.executable, "-m", "cloudpulse", "watch"]
JOB = """
import os, time
if os.fork() == 0:
    time.sleep(100)
    os._exit(0)
start = time.monotonic()
for step in range(1, 2000):
    time.sleep(max(0, start + step / 20 - time.monotonic()))
    print("step", step, flush=True)
"""
PACED = """
import sys, time
rate, seconds, start = int(sys.argv[1]), int(sys.argv[2]), time.monotonic()
for step in range(1, rate * seconds + 1):
    time.sleep(max(0, start + step / rate - time.monotonic()))
    print("step", step, flush=True)
"""
FATED = """
import itertools, os, sys, time
due = time.monotonic()
for step in itertools.count(1):
    fate = sys.argv[0] if os.path.exists("fate") else None
    assert fate != "finetune.py"
    due += 0.25 if fate == "slows.py" else 0.05
    time.sleep(max(0, due - time.monotonic()))
    print("step", step, flush=True)
"""
# Or `--all` would watch whatever else trains on this machine.
ALONE = ["unshare", "--pid", "--fork", "--mount-proc"]


@pytest.fixture
def script(tmp_path):
    """A job with one worker, under a name that no other process has."""
    path = tmp_path / f"train_{uuid.uuid4().hex}.py"
    path.write_text(JOB)
    return path


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command):
        log = tmp_path / f"{len(started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(list(map(str, command)), stdout=file, start_new_session=True)
        process.lines = lambda: log.read_text().splitlines()
        started.append(process)
        return process

    yield start
    for process in started:
        try:
            os.killpg(process.pid, signal.SIGKILL)
        except ProcessLookupError:
            continue
        finally:
            process.wait()


def test_it_watches_one_job_after_another_stays_light_and_ends_on_sigterm(script, start, tmp_path):
    folder = tmp_path / "recordings"
    service = start(*WATCH, "--match", script.stem, "-o", folder, "--interval", 0.2, "--json")

    def start_and_await_rows():
        job = start(sys.executable, script)
        wait_until(lambda: any(p.read_text().count("\n") > 12 for p in folder.glob(f"*pid{job.pid}.csv")))
        wait_until(lambda: len(job.lines()) > 100)
        return job

    # Its worker lives on, and must not be taken for the next job.
    start_and_await_rows().kill()
    start_and_await_rows()
    with open(f"/proc/{service.pid}/maps") as maps:
        assert "numpy" not in maps.read()
    service.terminate()
    assert service.wait(60) == 0
    reports = [event["report"] for event in map(json.loads, service.lines()) if event["event"] == "report"]
    assert [report["progress"]["median_rate"] for report in reports] == pytest.approx([20, 20], rel=0.2)
    assert len(list(folder.glob("*.csv"))) == 2


def events_of(service):
    return [json.loads(line) for line in service.lines() if line.endswith("}")]


def test_of_three_jobs_the_slow_and_the_dead_are_told_whatever_befalls_the_watcher_of_the_third(
    start,
    tmp_path,
    hook,  # noqa: F811
):
    if not shutil.which(ALONE[0]) or subprocess.run([*ALONE, "true"], check=False).returncode:
        pytest.skip("needs the right to make a PID namespace")
    lines = []
    for name in ("main", "finetune", "slows"):
        (tmp_path / f"{name}.py").write_text(FATED)
        lines.append(f"{sys.executable} {name}.py >{name}.log 2>&1 &")
    port = free_port()
    watch = [*WATCH, "--all", "-o", "runs", "--json", "--prometheus", str(port), "--webhook", hook.url]
    service = start(*ALONE, "sh", "-c", f"cd {tmp_path}; {' '.join(lines)} exec {shlex.join(watch)}")

    def runs(series="cloudpulse_iterations_per_second"):
        families = text_string_to_metric_families(get(port))
        return {
            each.labels["run"]: each.value
            for family in families
            for each in family.samples
            if each.name == series
        }

    def watchers_of_main():
        writes = (each for each in parent.children() if "cloudpulse" in each.cmdline())
        return [each for each in writes if any(file.path.endswith("pid2.csv") for file in each.open_files())]

    wait_until(lambda: len(runs("cloudpulse_healthy_iterations_per_second")) == 3)
    (parent,) = psutil.Process(service.pid).children()
    (hung,) = watchers_of_main()
    hung.suspend()
    (tmp_path / "fate").touch()
    wait_until(lambda: runs().get("slows.py", 20) < 8 and "finetune.py" not in runs())
    assert runs()["main.py"] == pytest.approx(20, rel=0.3)
    hung.kill()
    wait_until(lambda: len(hook.posts) == 2 and len(list(tmp_path.glob("runs/*pid2.csv"))) == 2)
    # The alert comes before the drop has lasted the 10 s that a report asks for.
    wait_until(lambda: time.time() - (tmp_path / "fate").stat().st_mtime > 15)
    parent.terminate()
    assert service.wait(60) == 0
    assert {(post["run"], post["event"]) for post in hook.posts} == {
        ("slows.py", "incident"),
        ("finetune.py", "ended"),
    }
    reports = {
        each["job"]["script"]: each["report"] for each in events_of(service) if each["event"] == "report"
    }
    assert {name: len(report["incidents"]) for name, report in reports.items()} == {
        "main.py": 0,
        "finetune.py": 0,
        "slows.py": 1,
    }
    assert reports["finetune.py"]["ending"]["id"] == "exception"
    assert reports["main.py"]["progress"]["median_rate"] == pytest.approx(20, rel=0.3)


def test_jobs_in_turn_on_one_log_are_no_drop_to_a_watcher_of_the_script_or_of_each(script, start, tmp_path):
    script.write_text(PACED)
    (tmp_path / "all.sh").write_text(f"{sys.executable} {script} 40 5; {sys.executable} {script} 8 8; true")
    start(*WATCH, "--match", script.stem, "-o", tmp_path / "runs")
    whole = start(*WATCH, "--pid", start("sh", tmp_path / "all.sh").pid, "-o", tmp_path / "a.csv", "--json")
    assert whole.wait(60) == 0
    *told, last = events_of(whole)
    assert ([each["event"] for each in told], last["report"]["incidents"]) == (["ended"], [])
    assert last["report"]["progress"]["readings"] > 6
    assert 40 < read_recording(max(tmp_path.glob("runs/*.csv"))).progress.steps[-1] <= 64


def test_the_table_keeps_the_jobs_in_trouble_where_room_is_short():
    rows = {pid: JobRow("train.py", "1,200", "20 it/s", "20 it/s", "ok") for pid in range(10, 15)}
    rows[15] = JobRow("main.py", "90", "4 it/s", "20 it/s", "Slowdown: data loading", is_troubled=True)
    assert table_lines(rows, Screen(height=6)) == [
        "JOB       PID  STEP   RATE     USUAL    STATE",
        "train.py  10   1,200  20 it/s  20 it/s  ok",
        "main.py   15   90     4 it/s   20 it/s  Slowdown: data loading",
        "4 more. q or Ctrl-C for the reports.",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--match", "("], "not a regular expression"),
        (["--match", " "], "is empty"),
        (["--match", "x", "--pid", "1"], "not both"),
        (["--all", "--pid", "1"], "--pid or --all"),
        (["--match", "x", "--append"], "Leave out --append"),
        (["--match", "x", "-o", "file"], "give -o a folder"),
        (["--match", "x", "--max-size", "lots"], "not a size"),
        (["--max-size", "5MB"], "only with --match"),
        (["--high-resolution"], "only with --cloudwatch"),
    ],
)
def test_bad_options_are_refused_before_waiting(arguments, message, tmp_path):
    (tmp_path / "file").touch()
    result = subprocess.run([*WATCH, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, message in result.stderr) == (2, True)
