"""Requests to the relay, which may be slow or gone."""

from __future__ import annotations

import os
import select
import socket

from cloudpulse.agent.launch.relay.protocol import SYNC


class RelayLink:
    def __init__(self, control: socket.socket) -> None:
        self._socket = control
        self._socket.setblocking(False)
        self._unsent = b""
        self._unanswered = 0

    def close(self) -> None:
        self._socket.close()

    def request(self, kind: bytes, body: bytes = b"") -> bool:
        """Queue a request without blocking. False means that the relay is gone."""
        self._unsent += kind + body + b"\0"
        return self._send()

    def _send(self) -> bool:
        try:
            self._unsent = self._unsent[os.write(self._socket.fileno(), self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""
            return False
        return True

    def sync(self, timeout: float | None) -> bool:
        """Wait until the relay has delivered all that it was given, and tell whether it did."""
        if not self.request(SYNC):
            return False
        self._unanswered += 1
        while self._unanswered:
            to_write = [self._socket] if self._unsent else []
            readable, writable, _ = select.select([self._socket], to_write, [], timeout)
            if writable and self._send():
                continue
            try:
                answers = os.read(self._socket.fileno(), self._unanswered) if readable else b""
            except OSError:
                return False
            if not answers:
                return False
            self._unanswered -= len(answers)
        return True
