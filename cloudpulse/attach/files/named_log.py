"""The file that --log names. When another file takes the name, as in rotation, that one is offered too."""

from __future__ import annotations

import os

from cloudpulse.attach.files.metrics_tail import MetricsTail, is_metrics_file
from cloudpulse.attach.files.tail import Tail
from cloudpulse.attach.output import FileId, Finder, Output, file_id
from cloudpulse.host.blocking import HUNG_S, Blocked, unless_blocked
from cloudpulse.host.files import open_regular
from cloudpulse.host.job import Job
from cloudpulse.host.rights import sudo_command
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.text import printable

_ADVICE = "Give --log the file that the job prints its progress to."


def named_log(job: Job, path: str, pattern: str | None) -> NamedLog:
    try:
        return unless_blocked(path, lambda: NamedLog(job, path, pattern), HUNG_S)
    except Blocked:
        raise CloudPulseError(
            f"Opening {printable(path)} hangs, as on a dead mount. Leave out --log to watch the job without it."
        ) from None


class NamedLog(Finder):
    def __init__(self, job: Job, path: str, pattern: str | None) -> None:
        self._path = self._name = os.path.abspath(os.path.expanduser(path))
        # An absolute path that we lack may be one in the job's container.
        inside = job.root.path(f"proc/{job.pid}/root{path}")
        if os.path.isabs(path) and not os.path.lexists(path) and os.path.exists(inside):
            self._path, self._name = inside, f"{path} in the job's container"
        self._pattern = pattern
        self._id: FileId | None = None
        try:
            self._opened = self._open()
        except PermissionError:
            raise CloudPulseError(
                f"No permission to read {printable(path)}. Run:\n{sudo_command()}"
            ) from None
        except OSError as error:
            raise CloudPulseError(f"Cannot read {printable(path)}: {error.strerror}. {_ADVICE}") from None
        if self._opened is None:
            raise CloudPulseError(f"{printable(path)} is not a regular file. {_ADVICE}")

    def find(self) -> list[Output]:
        tail, self._opened = self._opened, None
        try:
            if tail is None and file_id(os.stat(self._path)) != self._id:
                tail = self._open()
        except OSError:
            return []  # Moved away, and not yet made anew.
        return [tail] if tail else []

    def _open(self) -> Output | None:
        descriptor = open_regular(self._path)
        if descriptor is None:
            return None
        self._id = file_id(os.fstat(descriptor))
        if self._pattern is None and is_metrics_file(descriptor, self._path):
            return MetricsTail(descriptor, printable(self._name))
        return Tail(descriptor, printable(self._name), self._pattern)
