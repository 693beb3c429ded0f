"""The port that Prometheus scrapes."""

from __future__ import annotations

import errno
import re
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from cloudpulse.model.errors import CloudPulseError

LOOPBACK = "127.0.0.1"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Clients that connect and say nothing must not use up the agent's memory.
MAX_CLIENTS = 16
CLIENT_TIMEOUT_S = 5.0


class MetricsServer:
    """It holds the port from the start, and runs no thread until asked, so it may be made before a fork."""

    def __init__(self, address: str, page: Callable[[], bytes]) -> None:
        host, port = host_and_port(address)
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.url = f"http://{place}/metrics"
        try:
            self._server = _Server(host, port, page)
        except (OSError, UnicodeError) as error:
            raise CloudPulseError(f"Cannot serve --prometheus on {place}: {_why(error)}") from None
        self.page = page
        self._is_served = self.is_parents = False

    def serve(self, page: Callable[[], bytes] | None = None) -> None:
        """From this process, for as long as it lives. `page` takes the place of its own."""
        if not self._is_served:
            self._is_served, self._server.page = True, page or self.page
            threading.Thread(
                target=self._server.serve_forever, args=(None,), name="prometheus", daemon=True
            ).start()

    def leave_to_parent(self) -> None:
        """In a forked child, which must not keep the port taken."""
        self.is_parents = True
        self._server.socket.close()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(self, host: str, port: int, page: Callable[[], bytes]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.page = page
        self._room = threading.Semaphore(MAX_CLIENTS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A traceback would land in the job's output. Prometheus shows the scrape as failed."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = CLIENT_TIMEOUT_S
    # The head and the page go out in one write.
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(404, "See /metrics")
            return
        page = self.server.page()
        self.send_response_only(200)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape is no news."""


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", address.strip(), re.ASCII)
    if not found or not 0 < int(found[3]) < 2**16:
        raise CloudPulseError(
            f"--prometheus {address!r} is not a port from 1 to 65535, or a host and a port. "
            "Give one like 9464 or 0.0.0.0:9464."
        )
    return found[1] or found[2] or LOOPBACK, int(found[3])


def _why(error: OSError | UnicodeError) -> str:
    number = error.errno if isinstance(error, OSError) else None
    if number == errno.EADDRINUSE:
        return "the port is in use. Give another, or stop what listens there."
    if number == errno.EACCES:
        return "this user may not use that port. Give one above 1023."
    return "that is not an address of this machine. Give 0.0.0.0 for all of them, or only a port."
