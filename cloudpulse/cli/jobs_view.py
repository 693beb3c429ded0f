"""What `watch --all` prints: whole lines that name their job, and on a terminal one table beneath them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import click

from cloudpulse.agent.quit_key import quitting_on_q
from cloudpulse.agent.service.child import JobRow
from cloudpulse.cli.output import STDERR, STDOUT, finish_remarks
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.report.as_json import dumps
from cloudpulse.report.terminal import Screen

HEADINGS = ("JOB", "PID", "STEP", "RATE", "USUAL", "STATE")
WIDEST_NAME = 24
# The cursor rests at the table's top, so whatever comes next first erases from there down.
ERASE, NO_WRAP, WRAP = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


class JobsView:
    def __init__(self, as_json: bool, has_table: bool) -> None:
        self._as_json = as_json
        self._has_table = has_table
        self._read_keys: Callable[[], None] = lambda: None
        self._width = Screen.of(sys.stdout).width

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._has_table:
                self._read_keys = stack.enter_context(quitting_on_q())
            yield
        self._erase()
        with suppress(CloudPulseError):
            STDOUT.send(wait=True)
        finish_remarks()

    def remark(self, text: str) -> None:
        self._erase()
        (STDOUT if self._has_table and os.isatty(2) else STDERR).say(text)

    def relay(self, name: str, pid: int, stdout: Sequence[str], stderr: Sequence[str]) -> None:
        for line in filter(None, stderr):
            self.remark(f"[{name} {pid}] {line}")
        if not stdout:
            return
        self._erase()
        if self._as_json:
            events = (json.loads(line) for line in stdout if line.startswith('{"event"'))
            lines = [dumps(event | {"job": {"script": name, "pid": pid}}) for event in events]
        elif self._has_table:
            lines = ["", click.style(f"{name}, pid {pid}", bold=True), *filter(None, stdout)]
        else:
            lines = [f"[{name} {pid}] {line}" for line in stdout if line]
        if lines:
            STDOUT.say("\n".join(lines))

    def show(self, rows: Mapping[int, JobRow]) -> None:
        # A paused terminal gets no frames, which would crowd the reports out of the queue.
        if self._has_table and not STDOUT.is_behind:
            self._read_keys()
            lines = table_lines(rows, Screen.of(sys.stdout))
            STDOUT.add(ERASE + NO_WRAP + "\n".join(["", *lines]) + f"{WRAP}\r\x1b[{len(lines)}A")
        STDOUT.send(wait=False)
        STDERR.send(wait=False)

    def leave_to_parent(self) -> None:
        if self._has_table:
            os.environ["COLUMNS"] = str(self._width)
        self._has_table = False
        STDOUT.forget()
        STDERR.forget()

    def _erase(self) -> None:
        if self._has_table:
            STDOUT.add(ERASE)


def table_lines(rows: Mapping[int, JobRow], screen: Screen) -> list[str]:
    """Where room is short, the jobs in trouble are the ones shown."""
    shown = sorted(sorted(rows, key=lambda pid: not rows[pid].is_troubled)[: max(screen.height - 4, 1)])
    cells = [(rows[pid].name[:WIDEST_NAME], str(pid), *rows[pid][1:5]) for pid in shown]
    widths = [max(map(len, map(str, column))) for column in zip(HEADINGS, *cells, strict=True)]
    lines = ["  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in (HEADINGS, *cells)]
    if screen.colour:
        lines[1:] = (
            click.style(line, fg="red" if rows[pid].is_troubled else None)
            for pid, line in zip(shown, lines[1:], strict=True)
        )
    more = f"{len(rows) - len(shown)} more. " if len(rows) > len(shown) else ""
    return [*(lines if rows else ["No job yet."]), f"{more}q or Ctrl-C for the reports."]
