"""What the recorder gets of one stream: its newest output, and of a flood the lines that look like progress."""

import os
import time

from cloudpulse.attach.relay_format import AFTER_LOSS, HEADER, REPEATED, REPEATED_BYTES

# The recorder reads once a second, and Linux may queue as few as ten datagrams.
COPY_SECONDS = 0.25
# The newest output holds the newest step, so the rest of a flood is not worth the recorder's time.
COPY_BYTES = 8192
# But its end may be all chatter, so the last line with each of these is saved from what is left out.
CLUES = (b"%|", b"tep", b"ter", b"atch", b"poch")
REACH_BYTES = 512
# So much of a flood is searched for each copy, which takes a few milliseconds.
SEARCH_BYTES = 4 << 20


def last_line_with(clue: bytes, text: bytes) -> bytes:
    """With its end, and without a first or last word that may be cut."""
    at = text.rfind(clue)
    if at < 0:
        return b""
    before = text[max(at - REACH_BYTES, 0) : at].replace(b"\r", b"\n")
    after = text[at : at + REACH_BYTES].replace(b"\r", b"\n")
    start = before.rpartition(b"\n")[2] if b"\n" in before else before.partition(b" ")[2]
    end = after.partition(b"\n")[0] if b"\n" in after else after.rpartition(b" ")[0]
    return start + end + b"\n"


class Copy:
    def __init__(self, number: int) -> None:
        self.number = number
        self.unsent = b""
        self.latest = bytearray()
        self.has_loss = False
        self.saved: dict[bytes, bytes] = {}
        self.searched = 0
        self.arrived = self.saved_at = self.due = 0.0

    def add(self, data: bytes) -> None:
        self.latest += data
        del self.latest[:-REPEATED_BYTES]
        self.unsent += data
        if len(self.unsent) > COPY_BYTES:
            # Start at a line break, so that two halves of different lines never join into a false number.
            tail = self.unsent[-COPY_BYTES:]
            breaks = [index for index in (tail.find(b"\n"), tail.find(b"\r")) if index >= 0]
            kept = tail[min(breaks) :] if breaks else b""
            self.save_progress(self.unsent[: len(self.unsent) - len(kept) + 1])
            self.unsent, self.has_loss = kept or b"\n", True

    def save_progress(self, lost: bytes) -> None:
        self.searched += len(lost)
        for clue in CLUES if self.searched <= SEARCH_BYTES else ():
            line = last_line_with(clue, lost)
            if line and line != self.saved.get(clue):
                self.saved.pop(clue, None)  # The newest goes last.
                self.saved[clue], self.saved_at = line, self.arrived

    def send(self, copies: int) -> None:
        self.due = time.monotonic() + COPY_SECONDS
        number = self.number | AFTER_LOSS if self.has_loss else self.number
        try:
            if self.saved:
                lines = b"".join(dict.fromkeys(self.saved.values()))
                os.write(copies, HEADER.pack(self.saved_at, number) + b"\n" + lines)
                self.saved = {}
            os.write(copies, HEADER.pack(self.arrived, number) + self.unsent)
        except BlockingIOError:
            return  # The recorder is behind. It gets the newest output when it has room.
        except OSError:
            pass  # The recorder is gone.
        self.unsent, self.has_loss, self.saved, self.searched = b"", False, {}, 0

    def repeat(self, copies: int) -> None:
        os.write(copies, HEADER.pack(self.arrived, self.number | REPEATED) + self.latest)
