"""One Prometheus page, of the pages that the children make when they are asked."""

from __future__ import annotations

import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from cloudpulse.export.prometheus.server import MetricsServer

# A child that takes longer is shown as it last was, with the time of that sample.
ANSWER_S = 1


@dataclass(eq=False)
class _Line:
    connection: Connection
    page: bytes = b""
    is_late: bool = False


class JoinedPage:
    def __init__(self, server: MetricsServer) -> None:
        self._server = server
        self._lines: list[_Line] = []
        self._lock = threading.Lock()
        self._empty = server.page()
        server.serve(self._page)

    def new_line(self) -> Connection:
        """The child's end. The line is dropped when that closes."""
        ours, theirs = socket.socketpair()
        # A child may hang in the middle of its answer.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", ANSWER_S, 0))
        with self._lock:
            # With nobody scraping, nothing else would see that a child has gone.
            self._collect(deadline=0.0)
            self._lines.append(_Line(Connection(ours.detach())))
        return Connection(theirs.detach())

    def answer(self, connection: Connection) -> None:
        """In the child."""

        def work() -> None:
            with suppress(OSError, EOFError):
                while connection.recv_bytes():
                    connection.send_bytes(self._server.page())

        self._server.leave_to_parent()
        self._lines.clear()
        threading.Thread(target=work, name="prometheus", daemon=True).start()

    def _page(self) -> bytes:
        with self._lock:
            self._collect(deadline=0.0)
            for line in self._lines:
                with suppress(OSError):
                    if not line.is_late:
                        line.connection.send_bytes(b"?")
            self._collect(time.monotonic() + ANSWER_S)
            return joined([self._empty, *(line.page for line in self._lines)])

    def _collect(self, deadline: float) -> None:
        for line in list(self._lines):
            try:
                # One that still owes its last answer is not waited for again.
                if line.connection.poll(0 if line.is_late else max(deadline - time.monotonic(), 0)):
                    line.page, line.is_late = line.connection.recv_bytes(), False
                elif deadline:
                    line.is_late = True
            except (OSError, EOFError):
                self._lines.remove(line)


def joined(pages: list[bytes]) -> bytes:
    """Each family's samples together. Of a series that several pages have, such as `watching`, the highest."""
    families: dict[bytes, dict[bytes, bytes]] = {}
    for page in pages:
        for line in filter(None, page.split(b"\n")):
            if line.startswith(b"#"):
                family = families.setdefault(line.split()[2], {})
                family[line[:6]] = line
            else:
                series, _, value = line.rpartition(b" ")
                if series not in family or float(value) > float(family[series].rpartition(b" ")[2]):
                    family[series] = line
    return b"".join(line + b"\n" for family in families.values() for line in family.values())
