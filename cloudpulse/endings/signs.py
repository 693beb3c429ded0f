"""Each place in a job's output that tells of a death, whether or not the job went on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from cloudpulse.endings.lines import Line
from cloudpulse.endings.secrets import masked
from cloudpulse.endings.table import BY_SIGNAL, ERRORS, LINES, USUAL, Clue, Voice, ending, signal_named
from cloudpulse.endings.tracebacks import LONGEST_NAME, Chain, Raised, frame_in, is_wrapper, own_line
from cloudpulse.model.budget import Place
from cloudpulse.model.ending import Ending, EndingId

# A shell's status for a signal is this much more than the signal's number.
SIGNALLED = 128
# What belongs to a line is within this many below it.
LINES_BELOW = 500
ANY_ERROR = Clue(EndingId.EXCEPTION, "")
# These steer a loop, and are no fault.
_CONTROL = re.compile(r"StopIteration|Empty$|GeneratorExit|SystemExit|RemoteTraceback")
_ABORTS = re.compile(r"\s*what\(\): +(.+)|F\d{4} [\d:.]+ +\d+ \S+\] (.+)|(?:: )?F \S+\.cc:\d+\] (.+)")
_BARE_ERROR = re.compile(r"((?:[a-z_]\w*\.)*[A-Z]\w*(?:Error|Exception)): (.+)")
_GLOBAL_RANK = re.compile(r"\s*rank +: (\d{1,6}) \(local_rank: (\d{1,6})\)")


class Sign(NamedTuple):
    # The places of its first and last lines.
    start: int
    end: int
    ending: Ending
    voice: Voice
    # When it says that it happened.
    time: str | None = None
    is_of_a_child: bool = False


def signs_in(lines: Sequence[Line], chains: Sequence[Chain], used: set[int]) -> list[Sign]:
    signs = [_of_chain(chain) for chain in chains if not chain.is_harmless]
    signs += (sign for place in range(len(lines)) if place not in used for sign in _of_line(lines, place))
    return sorted(signs, key=lambda sign: sign.start)


def _of_chain(chain: Chain) -> Sign:
    errors = [each for each in chain.errors if not _CONTROL.search(each.type) and not is_wrapper(each)]
    errors = errors or chain.errors[-1:]
    rows = [(error, *_row_for(ERRORS, error.text)) for error in errors]
    # A Ctrl-C or a lost worker surfaces in whatever was being handled just then.
    error, row, found = next(
        (each for each in rows if each[1] and each[1].id is not EndingId.EXCEPTION), rows[0]
    )
    row = row or ANY_ERROR
    where = own_line(error.frames) or own_line([frame for each in chain.errors for frame in each.frames])
    what, details = None, ""
    if row.id is EndingId.EXCEPTION:
        then = (
            f", and then {_name(errors[-1])}{_message(errors[-1])}" if errors[-1].text != error.text else ""
        )
        what, details = f"raised {_name(error)}", f"{_at(where)}{_message(error)}{then}"
    elif row.id and row.id is not EndingId.INTERRUPTED:
        details = f"{_at(where)}: {masked(error.message or error.type)}"
    voice = row.voice if chain.is_uncaught or row.voice is Voice.WITNESS else Voice.DOUBTFUL
    voice = Voice.MODULE if voice is Voice.JOB and chain.ended_a_module else voice
    row = row if row.what else replace(row, what=what, details=details)
    death = _ending(row, found, rank=chain.rank, where=where)
    return Sign(chain.start, chain.end, death or ending(EndingId.UNKNOWN), voice, None, chain.ended_a_child)


def _name(error: Raised) -> str:
    return error.type.rpartition(".")[2][:LONGEST_NAME]


def _message(error: Raised) -> str:
    return f": {masked(error.message)}" if error.message else ""


def _at(where: Place | None) -> str:
    if where is None:
        return ""
    return f" at {where.spot}" if where.name == "<module>" else f" in {where.in_words}"


def _of_line(lines: Sequence[Line], place: int) -> Iterator[Sign]:
    line = lines[place]
    row, found = _row_for(LINES, line.text)
    if row and (death := _ending(row, found, **_context(lines, place, found))):
        voice = Voice.WITNESS if death.is_echo else row.voice
        yield Sign(place, place, death, voice, found.get("time"))
    elif aborts := _ABORTS.match(line.text):
        said = aborts[aborts.lastindex or 0]
        row, found = _row_for(ERRORS, said)
        row = row or ANY_ERROR
        row = replace(row, id=EndingId.CRASHED) if row.id is EndingId.EXCEPTION and not row.what else row
        if row.id and not row.what:
            row = replace(row, what=USUAL[row.id][0], details=f": {masked(said)}")
        if death := _ending(row, found, rank=line.rank, signal="SIGABRT"):
            yield Sign(place, place, death, row.voice)
    elif bare := _BARE_ERROR.match(line.text):
        # With no traceback it may be any text, unless it is an error that the table knows.
        error = Raised(bare[1], bare[2], [])
        if _row_for(ERRORS, error.text)[0]:
            yield _of_chain(Chain(place, place, "", line.rank, [error]))


def _context(lines: Sequence[Line], place: int, found: dict[str, str]) -> dict[str, Any]:
    """What the lines below add: torchrun's global rank, or faulthandler's stack."""
    line = lines[place]
    if "local_rank: " in line.text:
        below = (_GLOBAL_RANK.match(each.text) for each in lines[place : place + LINES_BELOW])
        if rank := next((each[1] for each in below if each and each[2] == found.get("rank")), None):
            found["rank"] = rank
    if "Fatal Python error" in line.text:
        texts = [each.text for each in lines[place : place + LINES_BELOW] if each.writer == line.writer]
        top = next((at for at, text in enumerate(texts) if text.startswith("Current thread")), len(texts))
        frames = [frame for frame in takewhile(bool, map(frame_in, texts[top + 1 :])) if frame]
        return {"rank": line.rank, "where": own_line(frames[::-1])}
    return {"rank": line.rank}


def _ending(row: Clue, found: dict[str, str], **known: Any) -> Ending | None:
    """None for a status of 0, or a signal that there is not."""
    if "rank" in found:
        known["rank"] = int(found["rank"][:6])
    status = int(found["status"][:6]) if "status" in found else None
    number = status and (-status if status < 0 else status - SIGNALLED if status > SIGNALLED else None)
    signal = signal_named(found.get("signal") or str(number)) or row.signal or known.pop("signal", None)
    kind = row.id or (signal and BY_SIGNAL.get(signal, EndingId.INTERRUPTED))
    if not kind:
        known |= {"details": ", and its output does not say why", "exit_code": status, "is_echo": True}
        return ending(EndingId.EXCEPTION, f"failed with status {status}", **known) if status else None
    known["signal"] = signal
    # Every rank is interrupted alike, and those that time out are not to blame.
    if kind is EndingId.COLLECTIVE_TIMEOUT or signal == "SIGINT" or row.voice is Voice.SCHEDULER:
        unranked = ending(kind, row.what, row.fix, row.details, **{**known, "rank": None})
        return replace(unranked, rank=known["rank"]) if kind is EndingId.COLLECTIVE_TIMEOUT else unranked
    return ending(kind, row.what, row.fix, row.details, is_echo=row.voice is Voice.WITNESS, **known)


def _row_for(rows: tuple[Clue, ...], text: str) -> tuple[Clue | None, dict[str, str]]:
    for row in rows:
        if found := row.regex.search(text):
            return row, {name.rstrip("_"): value for name, value in found.groupdict().items() if value}
    return None, {}
