"""Which of the machine's processes look like training jobs, for a user who has not given a pid."""

from __future__ import annotations

import os
import pwd
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cloudpulse.host import slurm
from cloudpulse.host.blocking import Blocked, unless_blocked
from cloudpulse.host.command import (
    LAUNCHER,
    PYTHON,
    SERVICE,
    SPAWNED,
    WORKER_NAME,
    command_line,
    environment,
    lineage,
    open_files,
    owner,
    script_name,
    script_options,
    write_calls,
)
from cloudpulse.host.files import read_regular
from cloudpulse.host.memory_lock import is_stuck, locked_text
from cloudpulse.host.pod_log import pod_log
from cloudpulse.host.rights import own_command
from cloudpulse.host.root import HostRoot
from cloudpulse.host.site import site_of
from cloudpulse.host.stat import KTHREADD, Stat, stat_of
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.options import options_text
from cloudpulse.model.text import printable

LOOK_SECONDS = 0.3
BUSY_CORES = 0.2
MAX_LISTED = 10
# The end of a log, and how long ago it may have been written to count as going on.
TAIL_BYTES = 2048
FRESH_SECONDS = 300
# It may lie on a dead mount.
OUTPUT_PATIENCE_S = 1.0
# A notebook left open has torch loaded and the GPU open too, so that counts only where nothing shows more.
OBVIOUS_SCORE = 3
LIKELY_SCORE = 2

_LIBRARY = re.compile(
    r"/(?:lib)?(torch|tensorflow|jaxlib|xgboost|_?lightgbm|catboost|sklearn|mxnet|paddle)[/_.]"
)
_GPU = re.compile(r"/dev/(nvidia\d+|kfd|neuron\d+|accel.*)$")
_PROGRESS = re.compile(rb"\d ?(it/s|s/it|s/step)|\d%\||\b(step|iter(ation)?|epoch|batch)\W{1,4}\d", re.I)
_TRAINING_NAME = re.compile(r"(?<!s)train|fine_?tun|(?<![a-z])(fit|sft|dpo|grpo)(?![a-z])|^run_[cm]lm", re.I)
# Named after a job, as `training_dashboard.py` is.
_ABOUT_A_JOB = re.compile("dashboard|plot|monitor|viewer|server", re.I)
# Commands that train, and may start the process that does.
_TRAINER = re.compile(
    r"(axolotl|llamafactory-cli|lmf|yolo)( \w+)? train|tune run|trl (sft|dpo|grpo|kto|rloo|reward)"
)
# Python programs that show a job, and so may well have its name among their arguments.
VIEWERS = re.compile(
    r"(jupyter.*|tensorboard(\.main)?|wandb.*|mlflow|aim|streamlit|gradio|nvitop|gpustat|glances|pylsp)$"
)
# Others that are around a job, and are not one. What they start is judged by itself.
_TOOLS = re.compile(
    r"(cloudpulse(\..*)?|relay\.py|pip[\d.]*|conda|poetry|pipenv|supervisord|gunicorn|uvicorn"
    r"|(vllm|sglang|VLLM)\b.*)$"
)
NOTEBOOK = re.compile("ipykernel|colab_kernel|ipython")


@dataclass(frozen=True)
class Candidate:
    """One job: its first process, with the CPU use and the signs of all its descendants."""

    pid: int
    name: str
    user: str
    cpu_cores: float
    reasons: tuple[str, ...]
    score: int
    # Its signs are those of training, and not only of a program at work.
    is_sure: bool


class ProcessLook(NamedTuple):
    stat: Stat
    command: str
    name: str
    is_python: bool
    is_trainer: bool
    clock: float
    writes: int
    # Since the look before.
    cpu_cores: float = 0.0
    has_written: bool = False
    # It does more than wait for its children.
    is_working: bool = False

    @property
    def may_be_job(self) -> bool:
        return (self.is_python or self.is_launcher) and not is_tool(self.name)

    @property
    def is_launcher(self) -> bool:
        return bool(LAUNCHER.match(self.name)) or self.is_trainer

    @property
    def is_helper(self) -> bool:
        """A library started it, for the process above it."""
        return self.stat.name == WORKER_NAME or bool(
            SPAWNED.search(self.command) or SERVICE.search(self.command)
        )


def is_tool(name: str) -> bool:
    return bool(_TOOLS.match(name) or VIEWERS.match(name))


def find_candidates(root: HostRoot) -> list[Candidate]:
    """The likeliest first. Our own process, and those that started it, are none."""
    pids = {*root.ids()} - {*lineage(root, root.own_pid() or 0)}
    before = {pid: found for pid in pids if (found := look_at(root, pid))}
    time.sleep(LOOK_SECONDS)
    processes = {pid: found for pid in before if (found := look_at(root, pid, before[pid]))}
    jobs = (judge(root, head, members, processes) for head, members in trees_of(root, processes).items())
    return sorted((job for job in jobs if job.score), key=lambda job: (-job.score, -job.cpu_cores, job.pid))


def pick_job(root: HostRoot) -> int:
    """The pid of the one obvious training job."""
    candidates = find_candidates(root)
    obvious = [job for job in candidates if job.score >= OBVIOUS_SCORE]
    obvious = obvious or [job for job in candidates if job.score >= LIKELY_SCORE]
    if len(obvious) == 1:
        return obvious[0].pid
    if not candidates:
        raise CloudPulseError(
            "No running process looks like a training job. Find its pid with: pgrep -af python\n"
            f"Then run: {own_command('--pid', 'PID')}"
        )
    lines = [
        f"{len(obvious)} processes look like training jobs." if obvious else "No job is obviously training."
    ]
    lines[0] += " Choose one:"
    options = {job: script_options(command_line(root, job.pid)) for job in candidates[:MAX_LISTED]}
    for job, own in options.items():
        peers = [theirs for other, theirs in options.items() if other.name == job.name and other is not job]
        what = f"{job.name} {options_text(own, peers)}".rstrip()
        whose = ", ".join(filter(None, (job.user, f"{job.cpu_cores:.1f} cores", str(site_of(root, job.pid)))))
        lines += [
            f"  {what} ({printable(whose)}): {', '.join(job.reasons)}",
            f"    {own_command('--pid', str(job.pid))}",
        ]
    if len(candidates) > MAX_LISTED:
        lines.append(f"  and {len(candidates) - MAX_LISTED} less likely")
    raise CloudPulseError("\n".join(lines))


def look_at(root: HostRoot, pid: int, before: ProcessLook | None = None) -> ProcessLook | None:
    """None if it has ended, or is one of the kernel's threads."""
    if not (now := stat_of(root, pid)) or (KTHREADD in (pid, now.parent) and not now.resident_pages):
        return None
    command = command_line(root, pid)
    if not (command or is_stuck(root, pid)):
        return None
    command = command or (before.command.split() if before else [now.name])
    # A job that sets its own title is still Python.
    programs = command[0], root.link(f"proc/{pid}/exe")
    is_python = any(PYTHON.match(os.path.basename(path)) for path in programs)
    writes = write_calls(root, f"proc/{pid}/task/{pid}") if is_python else 0
    name = script_name(command)
    is_trainer = is_python and bool(_TRAINER.match(" ".join([name, *command[2:4]])))
    process = ProcessLook(now, " ".join(command), name, is_python, is_trainer, time.monotonic(), writes)
    if before is None:
        return process
    used = now.user + now.system - before.stat.user - before.stat.system
    cores, has_written = max(used / (process.clock - before.clock), 0.0), writes > before.writes
    is_working = has_written or cores >= BUSY_CORES
    return process._replace(cpu_cores=cores, has_written=has_written, is_working=is_working)


def trees_of(root: HostRoot, processes: Mapping[int, ProcessLook]) -> dict[int, list[int]]:
    """The processes of each possible job, by its first."""
    trees: dict[int, list[int]] = {}
    for pid, process in processes.items():
        if process.may_be_job or (process.cpu_cores >= BUSY_CORES and _has_gpu_open(root, pid)):
            trees.setdefault(_head(root, pid, processes), []).append(pid)
    _gather_tasks(root, trees, processes)
    return {head: members for head, members in trees.items() if not processes[head].is_helper}


def _head(root: HostRoot, pid: int, processes: Mapping[int, ProcessLook]) -> int:
    """The topmost of an unbroken line of Python parents, or a launcher further up.

    A Python program with a shell between it and the job, such as a terminal or a scheduler, is not the job.
    Nor is a script that only waits for the jobs that it starts.
    """
    head, is_unbroken, seen = pid, True, {pid}
    while (parent := processes[pid].stat.parent) in processes and parent not in seen:
        seen.add(parent)
        child, above = processes[pid], processes[parent]
        is_unbroken = (
            is_unbroken
            and above.may_be_job
            and (above.is_working or child.is_helper or child.command == above.command or _is_rank(root, pid))
        )
        if is_unbroken or above.is_launcher:
            head = parent
        pid = parent
    return head


def _is_rank(root: HostRoot, pid: int) -> bool:
    return not {"RANK", "LOCAL_RANK"}.isdisjoint(environment(root, pid))


def _gather_tasks(root: HostRoot, trees: dict[int, list[int]], processes: Mapping[int, ProcessLook]) -> None:
    """Slurm's tasks are one job: their srun's, or where that is on another host, their daemon's."""
    tasks: dict[int, dict[int, int]] = {}
    for head in trees:
        for task, daemon in pairwise(lineage(root, head)):
            if daemon in processes and processes[daemon].stat.name == slurm.DAEMON:
                tasks.setdefault(daemon, {})[head] = task
                break
    sruns = [pid for members in trees.values() for pid in members if processes[pid].name == slurm.SRUN]
    for daemon, heads in tasks.items():
        srun = next((pid for pid in sruns if slurm.tasks_of(root, pid, heads.values())), None)
        if srun or len({*heads.values()}) > 1:
            members = [pid for head in heads for pid in trees.pop(head, ())]
            trees.setdefault(_head(root, srun, processes) if srun else daemon, []).extend(members)


def judge(root: HostRoot, head: int, members: list[int], processes: Mapping[int, ProcessLook]) -> Candidate:
    name = processes[head].name
    cores = sum(processes[pid].cpu_cores for pid in members)
    maps = (locked_text(root, pid, "maps") for pid in members)
    library = next((found[1].lstrip("_") for text in maps if (found := _LIBRARY.search(text))), None)
    has_gpu = any(_has_gpu_open(root, pid) for pid in members)
    # A pod's log is all its processes', so it speaks only for those at work.
    logs = filter(None, (pod_log(root, pid) for pid in members if processes[pid].cpu_cores))
    try:
        prints_progress = unless_blocked(
            (root.directory, head, "output"),
            lambda: any(_prints_progress(root, pid) for pid in members) or any(map(_shows_progress, logs)),
            OUTPUT_PATIENCE_S,
        )
    except Blocked:
        prints_progress = False
    keeps_printing = any(processes[pid].has_written and _is_watched(root, pid) for pid in members)
    is_named = any(_is_named_for_training(processes[pid]) for pid in members)
    signs = [
        (3, "prints progress", prints_progress),
        (2, "keeps printing", keeps_printing),
        (3, "a launcher of ranks", bool(LAUNCHER.match(name))),
        (2, "named for training", is_named),
        (2, "stuck in the kernel", any(is_stuck(root, pid) for pid in members)),
        (1, f"{library} loaded", library is not None),
        (1, "GPU open", has_gpu),
        (2 if library or has_gpu else 1, "busy", cores >= BUSY_CORES),
    ]
    reasons = ["Python"] * processes[head].is_python + [reason for _, reason, holds in signs if holds]
    score = sum(weight for weight, _, holds in signs if holds)
    # Progress alone may be quoted from a job, or be in a file that is shared with one.
    computes = (library is not None or has_gpu) and (prints_progress or keeps_printing or cores >= BUSY_CORES)
    is_sure = (
        any(processes[pid].is_python for pid in members)
        and not NOTEBOOK.match(name)
        and (is_named or computes or processes[head].is_launcher)
    )
    return Candidate(head, name, _user(root, head), cores, tuple(reasons), score, is_sure)


def _is_named_for_training(process: ProcessLook) -> bool:
    return process.is_trainer or bool(
        _TRAINING_NAME.search(process.name) and not _ABOUT_A_JOB.search(process.name)
    )


def _has_gpu_open(root: HostRoot, pid: int) -> bool:
    return any(map(_GPU.match, open_files(root, pid)))


def _is_watched(root: HostRoot, pid: int) -> bool:
    """Whether its stderr is a terminal or a pipe, whose text cannot be looked at. A service's is a socket."""
    return root.link(f"proc/{pid}/fd/2").startswith(("/dev/pts/", "pipe:"))


def _prints_progress(root: HostRoot, pid: int) -> bool:
    return any(_shows_progress(root.path(f"proc/{pid}/fd/{stream}")) for stream in (2, 1))


def _shows_progress(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False  # Another user's, or closed.
    if time.time() - status.st_mtime >= FRESH_SECONDS:
        return False
    return len(_PROGRESS.findall(read_regular(path, TAIL_BYTES, max(status.st_size - TAIL_BYTES, 0)))) > 1


def _user(root: HostRoot, pid: int) -> str:
    ids = owner(root, pid)
    try:
        return printable(pwd.getpwuid(ids[0]).pw_name) if ids else "?"
    except KeyError:
        return f"uid {ids and ids[0]}"
