"""Each place that a running job's output may go to, with a real job and no flag."""

import importlib.util
import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

import cloudpulse
from cloudpulse.attach.follower import Follower
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from tests.attach import dockerd
from tests.attach.attached import PYTHON, RATE, Case, follow
from tests.steps.draws import rates

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")

NOBODY = 65534
CONTAINER = "ab12" * 16
Route = namedtuple("Route", "command source needs attach_to midway user", defaults=[(), None, None, None])


def copy_and_truncate(folder):
    shutil.copy(folder / "log", folder / "log.1")
    os.truncate(folder / "log", 0)


def rename_and_create(folder):
    os.rename(folder / "log", folder / "log.1")
    (folder / "log").touch()


def in_tmux(command, columns=100):
    """The server stays in the foreground, so that it ends with the test."""
    return (
        "tmux -S sock -D & until [ -S sock ]; do sleep 0.1; done; "
        f"tmux -S sock new -d 'seq -f \"step %g\" 9; sleep 100'; tmux -S sock new -d -x {columns} '{command}'; wait"
    )


def in_screen(command):
    return f"screen -U -DmS training sh -c '{command}'; true"


# Its own pids, and a log that only its own mounts show.
UNSHARED = (
    "mkdir inside outer; mount --rbind /proc outer; ln -sfn outer host-proc; "
    "unshare -mpf --kill-child --mount-proc sh -c '{}'"
)
IN_CONTAINER = 'unshare -m bash -c "{}"'


def contained(command):
    return IN_CONTAINER.format(UNSHARED.format(command))


def in_docker(style):
    own = f"containers/{CONTAINER}"
    container = contained(f"mount --bind {own}/hostname name; exec $JOB {style}")
    logger = f"{PYTHON} {shlex.quote(dockerd.__file__)} > {own}/{CONTAINER}-json.log"
    # As with Docker, what reads the pipe does not have it as its stdin.
    return f"mkdir -p {own}; touch name {own}/hostname; {container} 2>&1 | {logger} 3<&0 0</dev/null"


TORCHRUN = f"{PYTHON} -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 0"
TWO_RANKS = "LOCAL_RANK=0 $JOB lines > log0 & LOCAL_RANK=1 $JOB lines > log1 & wait"

ROUTES = {
    "renamed": Route("$JOB bar 2> log", "/log$", midway=rename_and_create),
    "copytruncate": Route("$JOB bar 2>> log", "/log$", midway=copy_and_truncate),
    "truncated": Route("$JOB lines > log", "/log$", midway=lambda folder: os.truncate(folder / "log", 0)),
    "deleted": Route("$JOB bar 2> log", "/log$", midway=lambda folder: os.remove(folder / "log")),
    "own logger": Route("$JOB logger 0", "/own.log$"),
    "own rotating logger": Route("$JOB logger 900", "/own.log$"),
    "only a table": Route("$JOB table", "/metrics.csv$"),
    "tee": Route("$JOB bar 2>&1 | tee log", r"/log \(through tee\)", attach_to="pid0"),
    "tee under a shell": Route("$JOB bar 2>&1 | cat | tee -a log", "/log"),
    "ts and tee": Route("$JOB lines | ts | tee log", r"through ts \| tee", ["ts"], "pid0"),
    "substitution": Route("$JOB bar 2> >(tee log >&2)", "through tee", attach_to="pid0"),
    "filter that buffers": Route("$JOB lines | grep step | tee log", "memory", ["root"], "pid0"),
    "print that buffers": Route("$JOB buffered > log", "memory", ["root"], "pid0"),
    "pipe that keeps nothing": Route("$JOB bar 2>&1 | cat", "memory", ["root"]),
    "tmux": Route(in_tmux("$JOB bar"), "tmux pane %1", ["tmux"], "pid0"),
    "tmux lines": Route(in_tmux("$JOB lines; true"), "tmux pane %1", ["tmux"], "pid0"),
    "tmux seldom": Route(in_tmux("$JOB seldom"), "tmux pane %1", ["tmux"], "pid0"),
    "narrow tmux": Route(in_tmux("$JOB bar", columns=30), "tmux pane %1", ["tmux"], "pid0"),
    "tee misses stderr": Route(in_tmux("$JOB bar | tee log"), "tmux pane %1", ["tmux"], "pid0"),
    "script in tmux": Route(in_tmux('script -qc "$JOB bar" /dev/null'), "tmux", ["tmux", "script"], "pid0"),
    "another user's tmux": Route(in_tmux("$JOB lines"), "tmux", ["tmux", "root"], "pid0", user=NOBODY),
    "screen": Route(in_screen("$JOB bar"), r"window 0 of screen session \d+.training", ["screen"], "pid0"),
    "another user's screen": Route(
        in_screen("$JOB lines"), "screen", ["screen", "root"], "pid0", user=NOBODY
    ),
    "torchrun": Route(f"exec {TORCHRUN} train.py bar > log 2>&1", "/log$", ["torch"]),
    "torchrun with --tee": Route(
        f"exec {TORCHRUN} --tee 3 --log-dir . train.py lines > log 2>&1", "log", ["torch"]
    ),
    "quiet rank": Route(TWO_RANKS, "/log0$", attach_to="pid1"),
    "container": Route(
        contained("mount -t tmpfs none inside; $JOB bar 2> inside/log"),
        "inside/log in the job's container",
        ["unshare"],
    ),
    "docker": Route(in_docker("lines"), "Docker's log of container ab12ab12ab12", ["unshare"], "pid0"),
}


def has(need):
    if need == "root":
        return os.geteuid() == 0 and os.path.exists("/usr/bin/python3")
    if need == "torch":
        return importlib.util.find_spec("torch") is not None
    if need == "unshare" and shutil.which(need):
        return (
            subprocess.run(["unshare", "-mpf", "--mount-proc", "true"], capture_output=True).returncode == 0
        )
    return shutil.which(need) is not None


@pytest.fixture(scope="module")
def start():
    """Not under pytest's folder, which other users cannot enter and whose path is long for a socket."""
    cases = []
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        os.chmod(top, 0o755)

        def start(command, *options, **named):
            folder = Path(top, str(len(cases)))
            folder.mkdir()
            cases.append(Case(folder, command, *options, **named))
            return cases[-1]

        yield start
        for case in cases:
            case.stop()


@pytest.fixture(scope="module")
def followed(start):
    cases = {
        name: start(route.command, route.attach_to, route.midway, route.user)
        for name, route in ROUTES.items()
        if all(map(has, route.needs))
    }
    follow(cases.values(), seconds=14, is_settled=lambda: all(map(has_its_source, cases, cases.values())))
    return cases


def has_its_source(name, case):
    return case.follower.source and re.search(ROUTES[name].source, case.follower.source.description)


def case_of(followed, name):
    if name not in followed:
        pytest.skip(f"needs {' and '.join(ROUTES[name].needs)}")
    return followed[name]


@pytest.mark.parametrize("name", ROUTES)
def test_the_true_rate_is_found_and_the_source_is_named(followed, name):
    case = case_of(followed, name)
    assert case.follower.source, case.follower.why_none()
    assert has_its_source(name, case), case.follower.source
    assert case.rate() == approx(RATE, rel=0.1)
    assert case.rate(since=case.attached + 5) == approx(RATE, rel=0.1)


@pytest.mark.parametrize("name", ROUTES)
def test_the_stepper_is_the_rank_and_not_its_shell_launcher_or_filter(followed, name):
    case = case_of(followed, name)
    assert case.follower.source.pid == case.pid(ROUTES[name].attach_to or "pid0")


def test_a_rotating_logger_is_one_unbroken_source(followed):
    assert not any(reading.after_break for reading in followed["own rotating logger"].readings)


def test_a_line_in_a_pane_is_dated_by_its_write_and_not_by_our_poll(followed):
    assert statistics.median(rates(case_of(followed, "tmux seldom").readings)) == approx(RATE, rel=0.1)


def test_dockers_times_give_a_history_to_lines_without_a_clock(followed):
    assert case_of(followed, "docker").readings[0].step < RATE


@pytest.mark.parametrize(("name", "log"), [("only a table", "metrics.csv"), ("container", "inside/log")])
def test_a_named_log_may_be_a_table_or_a_path_in_the_container(followed, name, log):
    case = case_of(followed, name)
    with closing(Follower(Job.attach(case.pid(), HostRoot()), log=str(case.folder / log))) as follower:
        first, *_, last = follower.poll(time.time())
    assert (last.step - first.step) / (last.time - first.time) == approx(RATE, rel=0.1)


def test_a_pane_is_read_as_its_user_with_the_systems_tmux(followed, tmp_path, monkeypatch):
    case = case_of(followed, "another user's tmux")
    (tmp_path / "tmux").touch(mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    started, popen = [], subprocess.Popen

    def noting(command, **options):
        if threading.current_thread() is threading.main_thread():  # The other cases' panes have threads.
            folder = os.path.dirname(command[0])
            started.append((folder, options["user"], options["extra_groups"], [*options["env"]]))
        return popen(command, **options)

    monkeypatch.setattr(subprocess, "Popen", noting)
    case.follower.close()
    case.attach()
    case.follower.poll(time.time())
    assert started == [
        (os.path.dirname(shutil.which("tmux", path="/usr/local/bin:/usr/bin")), NOBODY, [], ["PATH"])
    ]


WATCHER = """
import sys, time
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot
from cloudpulse.attach.follower import Follower
follower, readings = Follower(Job.attach(int(sys.argv[-1]), HostRoot())), []
for _ in range(6):
    readings += follower.poll(time.time())
    time.sleep(1)
first, last = readings[0] if readings else None, readings[-1] if readings else None
print((last.step - first.step) / (last.time - first.time) if readings else follower.why_none())
follower.close()
"""


@pytest.mark.skipif(not has("root"), reason="needs root, to become an ordinary user")
def test_an_ordinary_user_reads_their_own_jobs_and_is_given_the_command_for_anothers(start, followed):
    jobs = [start("$JOB lines | tee log", user=NOBODY), followed["tee"]]
    jobs += [followed[name] for name in ("another user's tmux", "another user's screen") if name in followed]
    installed = jobs[0].folder / "my env"
    shutil.copytree(Path(cloudpulse.__file__).parent, installed / "cloudpulse")
    script = jobs[0].folder / "cloudpulse"
    script.write_text(f"#!/usr/bin/python3{WATCHER}")
    script.chmod(0o755)
    watchers = [
        subprocess.Popen(
            [script, "watch", "--pid", str(job.pid())],
            env={"PYTHONPATH": str(installed)},
            cwd="/",
            user=NOBODY,
            group=NOBODY,
            stdout=subprocess.PIPE,
            text=True,
        )
        for job in jobs
    ]
    own, refused, *panes = [watcher.communicate()[0] for watcher in watchers]
    assert [float(rate) for rate in (own, *panes)] == approx([RATE] * (len(jobs) - 1), rel=0.1)
    command = f"sudo env 'PYTHONPATH={installed}' {script} watch --pid {jobs[1].pid()}"
    assert command in refused.splitlines()
