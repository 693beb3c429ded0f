"""Real jobs end in each way that Linux can make, under `watch` and under `run`."""

import ctypes
import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from cloudpulse.recording.reader import read_recording
from tests.export.waiting import wait_until
from tests.lab.cgroups import limit_file
from tests.simulated import report_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

CLOUDPULSE = [sys.executable, "-m", "cloudpulse"]
OPTIONS = ["--interval", "0.1", "-o", "log.csv"]
JOB = [sys.executable, str(Path(__file__).parent / "jobs" / "mortal.py")]
PTRACE_SEIZE, PTRACE_DETACH, PTRACE_O_TRACEEXIT = 0x4206, 17, 0x40
both = pytest.mark.parametrize("command", ["watch", "run"])


@pytest.fixture(autouse=True)
def alerts(tmp_path, monkeypatch):
    """What a webhook was sent."""
    monkeypatch.chdir(tmp_path)
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("CLOUDPULSE_WEBHOOK", f"http://127.0.0.1:{server.server_port}")
        yield posts
        server.shutdown()


@contextmanager
def watched(command, job=JOB):
    """Yields once steps are read, and then waits for the watcher. The steps and stderr go to different places."""
    with ExitStack() as stack:
        out, err, said = (stack.enter_context(open(name, "w")) for name in ("out", "err", "said"))
        if command == "run":
            words = ["run", *OPTIONS, "--", *job]
            watcher = first = subprocess.Popen([*CLOUDPULSE, *words], stdout=subprocess.DEVNULL, stderr=err)
        else:
            first = subprocess.Popen(job, stdout=out, stderr=err)
            words = ["watch", "--json", "--pid", str(first.pid), *OPTIONS]
            watcher = subprocess.Popen([*CLOUDPULSE, *words], stdout=said, stderr=subprocess.PIPE)
        for process in (first, watcher):
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: '"source"' in notes())
        rows_pass(4)
        top = psutil.Process(first.pid)
        tree = [each for each in (top, *top.children(recursive=True)) if runs_the_job(each)]
        stack.callback(Path("end").write_text, "finish")
        yield SimpleNamespace(watcher=watcher, first=first, processes=lambda: tree)
        watcher.wait(30)


def runs_the_job(process):
    with suppress(psutil.Error):  # The watcher's own helpers come and go.
        return JOB[1] in process.cmdline()[:2]
    return False


def notes():
    return path.read_text() if (path := Path("log.meta.jsonl")).exists() else ""


def rows_pass(rows):
    before = Path("log.csv").read_text().count("\n")
    wait_until(lambda: Path("log.csv").read_text().count("\n") >= before + rows)


def end(how):
    Path("end").write_text(how)


def recorded():
    return read_recording(Path("log.csv")).records.ending()


@both
@pytest.mark.parametrize(
    ("how", "ending", "signal", "status"),
    [
        ("finish", "completed", None, 0),
        ("exception", "exception", None, 1),
        ("segfault", "crashed", "SIGSEGV", -11),
        ("SIGINT", "interrupted", "SIGINT", -2),
        ("SIGTERM", "interrupted", "SIGTERM", -15),
        ("SIGKILL", "killed", "SIGKILL", -9),
        ("worker", "worker_died", "SIGKILL", 1),
        ("rank", "killed", "SIGKILL", 1),
    ],
)
def test_an_ending_is_reported_recorded_and_sent(command, how, ending, signal, status, alerts):
    if how in ("worker", "rank"):
        needs_reaped_statuses()
    with watched(command, [*JOB, "--ranks"] if how == "rank" else JOB) as scene:
        end(how)
        scene.watcher.wait(30)
        assert scene.first.wait() == status
    told = report_of(Path("log.csv"))["ending"]
    rank = 1 if how == "rank" else None
    assert (told["id"], told["signal"], told["rank"]) == (ending, signal, rank)
    assert told["step"] > 1
    if how == "exception":
        assert "ValueError" in told["summary"]
        assert told["where"]["name"] == "read_batch"
    sent = [(each["event"], each["ending"]["id"], each["rank"], each["recording"]) for each in alerts]
    assert sent == [("ended", ending, rank, str(Path("log.csv").absolute()))] * (how != "finish")
    if command == "watch":
        *_, ended, report = map(json.loads, Path("said").read_text().splitlines())
        assert (ended["event"], ended["ending"]["summary"]) == ("ended", told["summary"])
        assert report["report"]["ending"] == told


def needs_reaped_statuses():
    major, minor = Path("/proc/sys/kernel/osrelease").read_text().split(".")[:2]
    if (int(major), int(minor.partition("-")[0])) < (6, 15):
        pytest.skip("before Linux 6.15, a status goes when the parent reaps it")


@contextmanager
def limited(job, megabytes):
    with limit_file(job, "memory", "memory.limit_in_bytes", "memory.max") as limit:
        limit.write_text(f"{megabytes}M")
        for name, value in (("memory.swappiness", "0"), ("memory.swap.max", "0")):
            if (file := limit.with_name(name)).exists():
                file.write_text(value)
        yield limit


@both
def test_a_cgroups_kill_for_memory_comes_with_the_growth_and_its_holder(command):
    with watched(command) as scene, limited(scene, 100) as limit:
        rows_pass(2)
        end("leak")
        scene.watcher.wait(30)
    told = recorded()
    assert (told.id, told.signal) == ("out_of_memory", "SIGKILL")
    for words in ("grew from", "limit of 100 MB", "by the training process"):
        assert words in told.summary
    assert str(limit) in told.fix.command


def test_a_kill_for_memory_is_seen_however_long_the_job_takes_to_die():
    with watched("run") as scene, limited(scene, 100):
        # Until its tracer lets it go, as if its memory were slow to free, it is not seen to end.
        job, _ = scene.processes()
        libc = ctypes.CDLL(None)
        if libc.ptrace(PTRACE_SEIZE, job.pid, None, ctypes.c_void_p(PTRACE_O_TRACEEXIT)):
            pytest.skip("needs ptrace rights")
        end("leak")
        os.waitpid(job.pid, 0)
        rows_pass(12)
        libc.ptrace(PTRACE_DETACH, job.pid, None, None)
        scene.watcher.wait(30)
    assert recorded().id == "out_of_memory"


def test_a_neighbours_kill_for_memory_in_the_same_cgroup_is_not_the_jobs():
    with watched("run") as scene, limited(scene, 100) as limit:
        hog = f'echo $$ > {limit.with_name("cgroup.procs")}; exec "$0" -c "b\'x\' * (300 << 20)"'
        assert subprocess.run(["sh", "-c", hog, sys.executable]).returncode == -9
        rows_pass(8)
        end("SIGKILL")
        scene.watcher.wait(30)
    assert recorded().id == "killed"


@pytest.mark.parametrize("to_a_file", [False, True])
def test_a_job_that_dies_at_once_is_told_of(to_a_file, alerts):
    command = [*CLOUDPULSE, "run", *OPTIONS, "--", sys.executable, "-S", "-c", "import no_such_package"]
    with open("err", "w") as err:
        done = subprocess.run(command, stderr=err if to_a_file else subprocess.PIPE)
    assert done.returncode == 1
    assert "ModuleNotFoundError" in recorded().summary
    assert "ModuleNotFoundError" in alerts[0]["text"]


def test_an_earlier_attempts_words_in_the_same_file_are_not_this_ones():
    Path("err").write_text(
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-05T14:00:00 DUE TO PREEMPTION ***\n"
    )
    with open("err", "a") as err:
        subprocess.run([*CLOUDPULSE, "run", *OPTIONS, "--", "sh", "-c", "sleep 1; kill -9 $$"], stderr=err)
    assert recorded().id == "killed"


def test_a_traceback_is_found_within_a_burst_that_the_relay_cuts():
    job = "import atexit, sys; atexit.register(sys.stderr.write, 'wandb: syncing\\n' * 2000); 1 / 0"
    subprocess.run([*CLOUDPULSE, "run", *OPTIONS, "--", sys.executable, "-c", job], capture_output=True)
    assert "ZeroDivisionError" in recorded().summary


def test_a_pipeline_that_hides_the_status_does_not_hide_the_death():
    needs_reaped_statuses()
    with watched("run", ["sh", "-c", '"$@" | cat', "sh", *JOB]) as scene:
        end("segfault")
    assert scene.first.returncode == 0
    assert recorded().id == "crashed"


def test_stopping_the_watcher_is_no_ending_and_annuls_an_earlier_attempts(alerts):
    end("SIGKILL")
    subprocess.run([*CLOUDPULSE, "run", *OPTIONS, "--", *JOB], capture_output=True)
    assert recorded().is_death
    end("")
    with subprocess.Popen(JOB, stdout=subprocess.DEVNULL) as job:
        again = ["watch", "--pid", str(job.pid), *OPTIONS, "--append", "--duration", "0.3"]
        subprocess.run([*CLOUDPULSE, *again], capture_output=True, check=True)
        end("finish")
    assert report_of(Path("log.csv"))["ending"] is None
    assert len(alerts) == 1


def test_a_loss_that_turns_to_nan_is_an_alert_and_a_note(alerts):
    with watched("watch"):
        end("nan")
        wait_until(lambda: alerts)
        end("finish")
    step = next(line.split()[1] for line in Path("out").read_text().splitlines() if "nan" in line)
    assert [each["event"] for each in alerts] == ["nan_loss"]
    assert f"at step {step} " in alerts[0]["text"]
    assert any(f"at step {step} " in note for note in report_of(Path("log.csv"))["notes"])
