"""Runs a case for real: under CloudPulse, and alone with and without a fix.

A trial's folder gets log.csv and its sidecar, and truth.json: the job's timers, the lines that are right to
point at, and each fix that was measured.
"""

import ast
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from cloudpulse.probes.gpu.devices import has_library
from tests.lab.job import LAB_CPUS, TIMEOUT_SECONDS, Job, environment, lab_cpus
from tests.lab.trial import CLOUDPULSE

JOBS = Path(__file__).parent / "jobs"
RECORDINGS = Path(__file__).parent / "recordings"
RECORDED_SECONDS = 15
MEASURED_SECONDS = 4
# `check --pid` takes 20 s at most.
CHECKED_SECONDS = 25
ANSWER_SECONDS = 0.015
HAS_MODULES = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"


class Service(BaseHTTPRequestHandler):
    """An object store or a tracking server, as far away as one in the same region."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(ANSWER_SECONDS)
        self.send_response(204)
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def require(case, python):
    if sys.platform != "linux" or len(lab_cpus()) < LAB_CPUS:
        pytest.skip(f"the jobs need Linux and {LAB_CPUS} CPUs")
    if case.needs_a_gpu and not has_library():
        pytest.skip("it needs an NVIDIA GPU")
    if subprocess.run([python, "-c", HAS_MODULES, *case.imports], check=False).returncode:
        pytest.skip(f"it needs {', '.join(case.imports)}")


@contextmanager
def started(case, python, seconds, fix=None, launcher=()):
    require(case, python)
    settings = {**case.settings, **(fix or {})}
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[: settings.pop("cpus", LAB_CPUS)]))
    variables = {name: str(settings.pop(name)) for name in list(settings) if name.isupper()}
    variables |= {"LAB_SECONDS": str(seconds), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    with (
        TemporaryDirectory(prefix="job-") as name,
        service() as url,
        Path(name, "train.log").open("wb") as log,
    ):
        if case.script == "classify.py":
            settings["server"] = url
        options = [f"--{option.replace('_', '-')}={value}" for option, value in settings.items()]
        command = [*launcher, "taskset", "-c", cpus, python, JOBS / case.script, *options]
        with subprocess.Popen(
            command, stdout=log, stderr=log, cwd=name, env=environment() | variables, start_new_session=True
        ) as process:
            try:
                yield Job(process, Path(name))
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, 9)


def timers_of(job):
    """Waits for them."""
    file = job.folder / "timers.json"
    job.wait_until(lambda: file.exists() and file.stat().st_size)
    timers = json.loads(file.read_text())
    seconds = timers["last"] - timers["first"]
    return {
        "rate": round(timers["steps"] / seconds, 3),
        "seconds": round(seconds, 2),
        "startup_seconds": round(timers["first"] - job.started, 2),
        "phases": timers["phases"],
    }


def timed(case, python, fix=None):
    with started(case, python, MEASURED_SECONDS, fix) as job:
        return timers_of(job)


def lines_of(place):
    file, text = place.split(": ", 1)
    source = (JOBS / file).read_text()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and text == f"def {node.name}":
            return [file, node.lineno, node.end_lineno]
    (line,) = [number for number, each in enumerate(source.splitlines(), 1) if text in each]
    return [file, line, line]


def record(case, python, folder, seconds=RECORDED_SECONDS):
    recording = ["-o", folder / "log.csv", "--quiet"]
    launcher = () if case.attached else (*CLOUDPULSE, "run", *recording, "--")
    with started(case, python, seconds, launcher=launcher) as job:
        if case.attached:
            job.wait_until((job.folder / "stepping").exists)
            watch = [*CLOUDPULSE, "watch", "--pid", str(job.process.pid), *recording]
            subprocess.run(watch, env=environment(), capture_output=True, check=True, timeout=TIMEOUT_SECONDS)
        timers = timers_of(job)
        job.process.wait(TIMEOUT_SECONDS)
    truth = {"timers": timers, "places": [lines_of(place) for place in case.places], "fixes": []}
    (folder / "truth.json").write_text(json.dumps(truth) + "\n")


def measure(case, python, folder, fix, afresh=True):
    """Adds a fix's gain to the trial. A machine's speed wanders, so the slow job is timed `afresh` beside it."""
    truth = json.loads((folder / "truth.json").read_text())
    recorded = truth["timers"]
    before = timed(case, python) if afresh and not case.slow_start else recorded
    after = timed(case, python, fix)
    gain = after["rate"] / before["rate"]
    if "batch" in fix:
        gain *= fix["batch"] / case.settings["batch"]
    if case.slow_start:
        gain = (before["startup_seconds"] + before["seconds"]) / (
            after["startup_seconds"] + before["seconds"]
        )
    truth["fixes"].append({"settings": fix, "gain": round(gain, 3)})
    (folder / "truth.json").write_text(json.dumps(truth) + "\n")


def check(case, python):
    """What `check --pid` says of the running job."""
    if case.slow_start:
        pytest.skip("its start is over before `check` looks")
    with started(case, python, CHECKED_SECONDS) as job:
        job.wait_until((job.folder / "stepping").exists)
        command = [*CLOUDPULSE, "check", "--pid", str(job.process.pid), "--json"]
        said = subprocess.run(command, env=environment(), capture_output=True, check=False).stdout
        return json.loads(said)
