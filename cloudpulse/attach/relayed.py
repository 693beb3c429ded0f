"""The copy of a job's output that the relay of `cloudpulse run` sends.

The relay drops datagrams rather than wait for us, which costs no steps: the next count includes them. Of a flood
it sends the end, and the lines that look like progress.
"""

from __future__ import annotations

import os

from cloudpulse.attach.output import Finder, Output, TextOutput
from cloudpulse.attach.relay_format import AFTER_LOSS, HEADER, REPEATED, REPEATED_BYTES
from cloudpulse.model import steady_clock
from cloudpulse.model.run import Reading

MAX_DATAGRAM_BYTES = HEADER.size + REPEATED_BYTES
# More than the socket holds, so only a job that prints as fast as we read ever reaches it.
MAX_DATAGRAMS_A_POLL = 1024
# Datagrams closer than this are one chunk: steps so near each other say more of jitter than of speed.
MIN_SECONDS_APART = 0.05


class RelayedOutput(Finder):
    """The caller keeps the descriptor, and closes it."""

    def __init__(self, descriptor: int, pattern: str | None) -> None:
        self._descriptor = descriptor
        self._streams = {
            2: _Stream(self, "the job's stderr", pattern),
            1: _Stream(self, "the job's stdout", pattern),
        }
        self._unannounced: list[Output] = [*self._streams.values()]
        self._drained: float | None = None

    def find(self) -> list[Output]:
        found, self._unannounced = self._unannounced, []
        return found

    def drain(self, now: float) -> None:
        if now == self._drained:
            return
        self._drained = now
        for _ in range(MAX_DATAGRAMS_A_POLL):
            try:
                datagram = os.read(self._descriptor, MAX_DATAGRAM_BYTES)
            except OSError:
                return  # Nothing is waiting, or the relay has gone.
            if len(datagram) < HEADER.size:
                return
            arrived, number = HEADER.unpack_from(datagram)
            if number & REPEATED:
                self._streams[number & ~REPEATED].repeated = datagram[HEADER.size :]
            elif stream := self._streams.get(number & ~AFTER_LOSS):
                stream.receive(
                    datagram[HEADER.size :], steady_clock.from_wall(arrived), bool(number & AFTER_LOSS)
                )


class _Stream(TextOutput):
    def __init__(self, relay: RelayedOutput, description: str, pattern: str | None) -> None:
        super().__init__(description, pattern)
        self._relay = relay
        self._readings: list[Reading] = []
        self._last_kept = float("-inf")
        self._is_flooded = False
        self._lost_at = -1
        self.repeated = b""

    def last_words(self, since: int, now: float) -> bytes:
        """Tracebacks come in a burst, whose middle the relay may have left out."""
        self._relay.drain(now)
        return (self._lost_at >= since and self.repeated) or super().last_words(since, now)

    def receive(self, data: bytes, arrived: float, after_loss: bool) -> None:
        self._is_flooded |= after_loss
        if after_loss:
            self._lost_at = self.length
            self.reader.skip()  # The line before may be torn within its number.
        self.absorb(data)
        for reading in self.readings(arrived):
            if self._readings and reading.time - self._last_kept < MIN_SECONDS_APART:
                is_break = reading.after_break or self._readings[-1].after_break
                self._readings[-1] = reading._replace(after_break=is_break)
            else:
                self._readings.append(reading)
                self._last_kept = reading.time

    def poll(self, now: float) -> list[Reading]:
        self._relay.drain(now)
        readings, self._readings = self._readings, []
        self.may_have_missed_steps, self._is_flooded = self._is_flooded and not readings, False
        return readings

    def close(self) -> None:
        self._readings = []
