"""Which tmux pane or GNU screen window a terminal is, and how to ask for a picture of it.

A client does what its server tells it, and the job's user controls the server. So the client is a program
of our own choosing, run as that user, with none of the job's variables but the place of its socket.
"""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass

from cloudpulse.attach.destinations import Destination
from cloudpulse.host.command import environment, lineage, owner, process_name
from cloudpulse.host.root import HostRoot
from cloudpulse.model import steady_clock
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.text import printable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# tmux's default history, and a few lines to place each later picture against the one before.
HISTORY_LINES = 2000
OVERLAP_LINES = 20
MAX_PICTURE_BYTES = 1 << 20

_TMUX = re.compile(r"(?P<socket>.+),(?P<server>\d+),-?\d+")
_STY = re.compile(r"(?P<server>\d+)\..*")
# screen keeps only the low byte of each character. These are the blocks and rules that bars are made of.
_BAR_BYTES = {**{byte: 0x2500 + byte for byte in range(0x88, 0x90)}, 0x01: 0x2501}


@dataclass(frozen=True)
class Pane:
    program: str
    # tmux's socket and pane, or screen's session and window.
    server: str
    target: str
    user: tuple[int, int]
    variables: dict[str, str]

    @property
    def description(self) -> str:
        if self.program == "tmux":
            return f"tmux pane {self.target}"
        return f"window {self.target} of screen session {printable(self.server)}"


def pane_of(root: HostRoot, terminal: Destination) -> Pane | None:
    """Variables are inherited far and wide, so only the server's own child on that terminal is believed."""
    family = [*lineage(root, terminal.holder)]
    # A job whose parent has ended is still in the session of the pane's shell.
    for pid in dict.fromkeys([*family, *(_ties(root, member)[1] for member in family)]):
        parent, _, device = _ties(root, pid)
        user, servers_user = owner(root, pid), owner(root, parent)
        is_ours = user and servers_user and user[0] == servers_user[0] and os.geteuid() in (0, user[0])
        if user and is_ours and device == terminal.status.st_rdev and _shares_our_files(root, parent, pid):
            pane = _named_by(environment(root, pid), parent, user)
            if pane and process_name(root, parent).lower().startswith(pane.program):
                return pane
    return None


def _ties(root: HostRoot, pid: int) -> tuple[int, int, int]:
    """Its parent, its session and its controlling terminal."""
    fields = root.text(f"proc/{pid}/stat").rpartition(")")[2].split()
    return (int(fields[1]), int(fields[3]), int(fields[4])) if len(fields) > 4 else (0, 0, 0)


def _shares_our_files(root: HostRoot, server: int, child: int) -> bool:
    """A server in a container could have our client run its commands outside."""
    for pid in (server, child):  # A setgid screen hides its own links.
        try:
            return root.readlink(f"proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
        except (Unavailable, OSError):
            continue
    return False


def _named_by(variables: dict[str, str], server: int, user: tuple[int, int]) -> Pane | None:
    tmux, pane = _TMUX.fullmatch(variables.get("TMUX", "")), variables.get("TMUX_PANE", "")
    if tmux and int(tmux["server"]) == server and re.fullmatch(r"%\d+", pane):
        return Pane("tmux", os.path.join(f"/proc/{server}/cwd", tmux["socket"]), pane, user, {})
    screen, window = _STY.fullmatch(variables.get("STY", "")), variables.get("WINDOW", "")
    if screen and int(screen["server"]) == server and window.isdecimal():
        folder = {key: variables[key] for key in ("SCREENDIR",) if key in variables}
        return Pane("screen", screen[0], window, user, folder)
    return None


class Camera:
    """Takes pictures of a pane without ever waiting: one is asked for now, and collected later."""

    def __init__(self, pane: Pane) -> None:
        # They weigh 0.8 MiB, which a job outside a pane should not cost.
        import shutil
        import tempfile

        # sudo can be set to keep the PATH of the user who called it.
        program = shutil.which(pane.program, path=SYSTEM_PATH if "SUDO_UID" in os.environ else None)
        program = program or shutil.which(pane.program, path=SYSTEM_PATH)
        if program is None:
            raise Unavailable(f"The job prints to {pane.description}, but {pane.program} is not on the PATH.")
        self._pane = pane
        self._program = os.path.abspath(program)
        self._client: subprocess.Popen[bytes] | None = None
        # screen writes by name. In a folder of ours, the job's user cannot swap the file for another.
        self._folder = tempfile.TemporaryDirectory(prefix="cloudpulse-", dir="/tmp")
        self._path = os.path.join(self._folder.name, "pane")
        self._film = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        if pane.program == "tmux":
            self._folder.cleanup()
        elif os.geteuid() == 0:
            os.fchown(self._film, *pane.user)
            os.chmod(self._folder.name, 0o711)

    @property
    def is_busy(self) -> bool:
        return self._client is not None and self._client.poll() is None

    def ask(self, with_history: bool) -> None:
        pane = self._pane
        if pane.program == "tmux":
            start = f"-{HISTORY_LINES if with_history else OVERLAP_LINES}"
            words = ["-u", "-S", pane.server, "capture-pane", "-p", "-J", "-S", start, "-t", pane.target]
        else:
            # screen cannot join wrapped lines, so a count that the window's edge cuts is misread.
            history = ["-h"] if with_history else []
            words = ["-S", pane.server, "-p", pane.target, "-X", "hardcopy", *history, self._path]
        is_other_user = os.geteuid() != pane.user[0]
        self._client = subprocess.Popen(
            [self._program, *words],
            stdin=subprocess.DEVNULL,
            stdout=self._film if pane.program == "tmux" else subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": SYSTEM_PATH, **pane.variables},
            user=pane.user[0] if is_other_user else None,
            group=pane.user[1] if is_other_user else None,
            extra_groups=[] if is_other_user else None,
            start_new_session=True,
        )

    def collect(self) -> tuple[str, float] | None:
        """The picture and when it was taken, if one has come."""
        status = os.fstat(self._film)
        if self.is_busy or not status.st_size:
            return None
        data = os.pread(self._film, MAX_PICTURE_BYTES, max(status.st_size - MAX_PICTURE_BYTES, 0))
        if not data.endswith(b"\n"):
            return None  # screen is still writing it.
        os.ftruncate(self._film, 0)
        try:
            return data.decode(), steady_clock.from_wall(status.st_mtime)
        except UnicodeDecodeError:
            return data.decode("latin-1").translate(_BAR_BYTES), steady_clock.from_wall(status.st_mtime)

    def close(self) -> None:
        if self._client is not None:
            self._client.kill()
            self._client.wait()
        os.close(self._film)
        self._folder.cleanup()
