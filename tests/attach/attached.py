"""Real jobs at a known rate, started by shell lines and followed side by side."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from itertools import pairwise

from cloudpulse.attach.follower import Follower
from cloudpulse.host.job import Job
from cloudpulse.host.root import HostRoot

RATE = 22
SETTLED_SECONDS, MOST_SECONDS = 4, 60
PYTHON = shlex.quote(sys.executable)

# Steps keep to a schedule, so that a busy machine delays single steps and not the rate.
SCRIPT = f"""
import itertools, logging, logging.handlers, os, sys, time
rank = os.environ.get("LOCAL_RANK", "0")
def steps():
    with open(f"pid{{rank}}", "w") as file:
        file.write(os.readlink("host-proc/self"))
    began = time.monotonic()
    for n in range(1, 120 * {RATE}):
        time.sleep(max(began + n / {RATE} - time.monotonic(), 0))
        yield n
style = sys.argv[1] if rank == "0" else "silent"
if style == "bar":
    from tqdm import tqdm
    for _ in tqdm(steps(), total=9000):
        pass
elif style == "logger":
    handler = logging.handlers.RotatingFileHandler("own.log", maxBytes=int(sys.argv[2]), backupCount=1)
    logging.basicConfig(handlers=[handler], level="INFO")
    for n in steps():
        logging.info("step %d loss 0.5", n)
elif style == "table":
    with open("metrics.csv", "w", buffering=1) as table:
        table.write("step,time,loss\\n")
        for n in steps():
            table.write(f"{{n}},{{time.time()}},0.5\\n")
else:
    for n in steps():
        if style in ("lines", "buffered") or (style == "seldom" and n % 31 == 0):
            print(f"step {{n}} loss 0.5", flush=style != "buffered")
"""


class Case:
    """`command` is a shell line in which $JOB runs the script. `attach_to` names a file that holds a pid."""

    def __init__(self, folder, command, attach_to=None, midway=None, user=None):
        self.folder, self.attach_to, self.midway = folder, attach_to, midway
        self.readings, self.follower = [], None
        (folder / "train.py").write_text(SCRIPT)
        (folder / "host-proc").symlink_to("/proc")
        (folder / "screens").mkdir(mode=0o700)
        variables = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "HOME": str(folder),
            "SCREENDIR": str(folder / "screens"),
            "JOB": f"{sys.executable if user is None else '/usr/bin/python3'} train.py",
        }
        if user is not None:
            for path in (folder, folder / "screens"):
                os.chown(path, user, user)
        self.process = subprocess.Popen(
            ["bash", "-c", command],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            user=user,
            group=user,
        )
        self._everything = Job.attach(self.process.pid, HostRoot())

    def pid(self, name="pid0"):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError, ValueError):
                return int((self.folder / name).read_text())
            time.sleep(0.05)
        raise TimeoutError(f"The job in {self.folder} did not start")

    def attach(self):
        self.pid()
        pid = self.pid(self.attach_to) if self.attach_to else self.process.pid
        self.attached = time.time()
        self.follower = Follower(Job.attach(pid, HostRoot()))

    def rate(self, since=0.0):
        """Over all the spans that the follower vouches for."""
        spans = [(a, b) for a, b in pairwise(self.readings) if not b.after_break and a.time >= since]
        return sum(b.step - a.step for a, b in spans) / sum(b.time - a.time for a, b in spans)

    def stop(self):
        if self.follower:
            self.follower.close()
        for pid in reversed(self._everything.pids()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.communicate()


def follow(cases, seconds, is_settled):
    """For that long, and on a busy machine until all has been settled for a while."""
    for case in cases:
        case.pid()
    for case in cases:
        case.attach()
    settled_seconds = 0
    for second in range(MOST_SECONDS):
        settled_seconds = settled_seconds + 1 if is_settled() else 0
        if second >= seconds and settled_seconds >= min(seconds, SETTLED_SECONDS):
            break
        for case in cases:
            if second == seconds // 3 and case.midway:
                case.midway(case.folder)
            case.readings += case.follower.poll(time.time())
        time.sleep(1)
