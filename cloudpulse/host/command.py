"""What a process runs, as whom, and with which variables."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cloudpulse.host.memory_lock import locked_text
from cloudpulse.host.root import HostRoot
from cloudpulse.host.stat import stat_of
from cloudpulse.model.options import options_in
from cloudpulse.model.text import printable

PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?$", re.IGNORECASE)
SHELL = re.compile(r"(ba|da|z)?sh$")
# Scripts and modules that start one process a rank, and take no steps themselves.
LAUNCHER = re.compile(
    r"(torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\.launch)?"
    r"|deepspeed(\.launcher\.launch)?|horovodrun|mpirun(_rsh)?|mpiexec(\.hydra)?|orterun|prterun|srun)$"
)
# These start the job or pass its output on.
_BYSTANDERS = re.compile(
    "(?:ba|da|z|fi|k|c|tc)?sh|sudo|su|env|time|timeout|nohup|stdbuf|script|uv|conda|unshare|tini|docker-init"
    "|tee|cat|ts|grep|sed|[gm]?awk|tail|sleep|nvidia-smi|hydra_pmi_proxy|orted|prted|slurmstepd|pt_data_worker|wandb-core"
)
# How PyTorch names its loader workers.
WORKER_NAME = "pt_data_worker"
FORK_SERVER = "multiprocessing.forkserver"
# What libraries start for themselves, by its command line.
SERVICE = re.compile(
    r"\.(resource|semaphore)_tracker\b|torch_shm_manager|_inductor/compile_worker"
    r"|wandb[-_](core|service)|\bwandb service\b|/wandb/bin/"
)
MAX_NAME_LENGTH = 64
# Deeper than any real tree, so that pids reused during the walk cannot make it endless.
MAX_ANCESTORS = 64

SPAWNED = re.compile(r" -c from multiprocessing\.(spawn|forkserver) ")
_WRITES = re.compile(r"^syscw: (\d+)", re.M)


class PythonArguments(NamedTuple):
    flags: set[str]
    script: str = ""
    module: str = ""
    rest: tuple[str, ...] = ()


def process_name(root: HostRoot, pid: int) -> str:
    """The kernel's short name for it, or nothing if it has ended."""
    return root.text(f"proc/{pid}/comm").strip()


def command_line(root: HostRoot, pid: int) -> list[str]:
    return [word for word in locked_text(root, pid, "cmdline").split("\0") if word]


def is_named_python(root: HostRoot, pid: int) -> bool:
    return any(PYTHON.match(os.path.basename(program)) for program in command_line(root, pid)[:1])


def environment(root: HostRoot, pid: int) -> dict[str, str]:
    """As it was at the process's start. It holds secrets: take what is needed and keep no more."""
    return variables_in(locked_text(root, pid, "environ"))


def variables_in(environ: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in environ.split("\0"))
    return {key: value for key, _, value in pairs}


def owner(root: HostRoot, pid: int) -> tuple[int, int] | None:
    """The real uid and gid."""
    found = re.search(r"^Uid:\s*(\d+).*\nGid:\s*(\d+)", root.text(f"proc/{pid}/status"), re.M)
    return (int(found[1]), int(found[2])) if found else None


def inner_id(root: HostRoot, pid: int, folder: str = "proc") -> int:
    """What a process or thread knows itself by, which in a container is not our id for it."""
    found = re.search(r"^NSpid:.*\s(\d+)$", root.text(f"{folder}/{pid}/status"), re.M)
    return int(found[1]) if found else pid


def write_calls(root: HostRoot, folder: str) -> int:
    """How many writes the process or thread with that folder in /proc has made, or 0 if that is hidden."""
    found = _WRITES.search(root.text(f"{folder}/io"))
    return int(found[1]) if found else 0


def open_files(root: HostRoot, pid: int) -> Iterator[str]:
    return (root.link(f"proc/{pid}/fd/{descriptor}") for descriptor in root.ids(f"proc/{pid}/fd"))


def nanoseconds_run(root: HostRoot, pid: int) -> int:
    """By its main thread. Anyone may read that."""
    return int(root.text(f"proc/{pid}/task/{pid}/schedstat").partition(" ")[0] or 0)


def bytes_written(root: HostRoot, pid: int) -> float:
    """NaN where that is hidden, which is never found to be too little."""
    found = re.search(r"wchar: (\d+)", root.text(f"proc/{pid}/io"))
    return float(found[1]) if found else math.nan if root.exists(f"proc/{pid}") else 0.0


def lineage(root: HostRoot, pid: int) -> Iterator[int]:
    """The process, its parent, and so on up."""
    for _ in range(MAX_ANCESTORS):
        if not (stat := stat_of(root, pid)):
            return
        yield pid
        pid = stat.parent


def script_name(command: Sequence[str]) -> str:
    """The script or module that a command line runs, and never one of its arguments."""
    words = [word for word in command if word]
    # A process that sets its own title puts the whole line in one word.
    if len(words) == 1:
        words = words[0].split()
    if not words:
        return ""
    name = os.path.basename(words[0])
    if PYTHON.match(name):
        _, script, module, _ = python_arguments(words)
        name = os.path.basename(script.rstrip("/")) or module or name
    elif SHELL.match(name) and len(words) > 1 and not words[1].startswith("-"):
        name = os.path.basename(words[1])
    return printable(name)[:MAX_NAME_LENGTH]


def python_arguments(command: Sequence[str]) -> PythonArguments:
    flags: set[str] = set()
    words = iter(command[1:])
    for word in words:
        if word == "-":
            break
        if not word.startswith("-"):
            return PythonArguments(flags, script=word, rest=tuple(words))
        # Flags can be run together, as in -um; these four end the run and take a value.
        if option := re.fullmatch(r"-([A-Za-z]*?)(?:([cmWX])(.*))?", word, re.DOTALL):
            flags.update(option[1])
            value = option[2] and (option[3] or next(words, ""))
            if option[2] in ("c", "m"):
                return PythonArguments(flags, module=value if option[2] == "m" else "", rest=tuple(words))
    return PythonArguments(flags)


def is_bystander(root: HostRoot, pid: int) -> bool:
    if _BYSTANDERS.fullmatch(process_name(root, pid)):
        return True
    return bool(LAUNCHER.match(script_name(command_line(root, pid))))


def is_service(root: HostRoot, pid: int) -> bool:
    command = command_line(root, pid)
    text = " ".join(command)
    if FORK_SERVER not in text:
        return bool(SERVICE.search(text))
    # The workers that the server forks keep its command line.
    return all(command_line(root, parent) != command for parent in islice(lineage(root, pid), 1, 2))


def job_command(root: HostRoot, pid: int) -> list[str]:
    """What multiprocessing starts runs its parent's script, with its parent's options."""
    commands = (command_line(root, each) for each in lineage(root, pid))
    return next((command for command in commands if not SPAWNED.search(" ".join(command))), [])


def shown_name(root: HostRoot, pid: int) -> str:
    """Its script's, or else the kernel's for it. Empty if it has ended."""
    return script_name(command_line(root, pid)) or printable(process_name(root, pid))


def job_name(root: HostRoot, pid: int) -> str:
    return script_name(job_command(root, pid))


def script_options(command: Sequence[str]) -> dict[str, str | None]:
    """As `options_in` tells them, without the interpreter's own."""
    program, *arguments = (command[0].split() if len(command) == 1 else command) or [""]
    if PYTHON.match(os.path.basename(program)):
        return options_in(python_arguments([program, *arguments]).rest)
    return options_in(arguments)
