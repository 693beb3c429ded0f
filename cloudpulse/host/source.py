"""What a line does that leaves no frame: a call straight into C, or a block that evaluates.

Only words from this module leave it, never the source's own. It goes by indentation, since the syntax tree of a
long file would take more memory than the whole agent.
"""

from __future__ import annotations

import os
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from cloudpulse.host.files import read_regular
from cloudpulse.model.budget import Phase
from cloudpulse.model.records import Call, Switch

LARGEST_FILE = 400_000
MOST_KNOWN_LINES = 4000
# A launcher may write the script as it starts it. A later edit may have moved the lines.
WRITTEN_WITHIN_SECONDS = 5

# A line's first row counts: the call that is likeliest to take the time.
_CALLS = (
    (Call.SLEEP, r"\bsleep\("),
    (Call.COLLECT, r"\bgc\.collect\("),
    (Call.EMPTY_CACHE, r"\bempty_cache\("),
    (Call.PROGRAM, r"\bos\.(system|popen|wait\w*)\("),
    (Call.FLUSH, r"\b(fsync|fdatasync|os\.sync)\(|\.flush\("),
    (Call.SAVE, r"\b(pickle|joblib|dill)\.dump\(|\b(np|numpy|torch)\.save\w*\("),
    (Call.DEVICE, r"\.(item|cpu|numpy|tolist|to|cuda|synchronize|block_until_ready)\(|\b(float|isnan)\(\w*loss"),
    (Call.SOCKET, r"\.(recv\w*|sendall|sendto|connect)\("),
    (Call.PRINT, r"(?<![\w.])print\(|\bstd(out|err)\.write\("),
    (Call.FILE, r"\bopen\(|\.(read|readlines?|write|writelines|writerows?)\(|\bos\.(listdir|stat|rename|replace)\("),
    # Not where the line does more, as in `step(next(batches))`.
    (Call.NEXT, r"^(async )?for\b|^[^(;]*(\([\w, ]*\)[^(;]*)?(?<![\w.])(next|iter)\([^;]*$"),
    (Call.NEXT, r"^\(?(xb?|X|batch|data|inputs?|images?|imgs?|features)(, *\w+)*\)? *=(?!=)"
     r"(?!.*((model|net)\w*[(.]|;))"),
    (Call.COMPUTE, r"^(\w+, *)*\w*(loss|logits|preds?|outputs?)\w* *[-+*/]?=(?!=)"),
)  # fmt: skip
# What turns each on, and what would turn it off again or make it depend on more than the source shows.
_SWITCHES = (
    (Switch.TRACEMALLOC, r"^tracemalloc\.start\(", r"tracemalloc\.stop\("),
    (Switch.TRACER, r"^sys\.set(trace|profile)\((?!None)", r"sys\.set(trace|profile)\(None"),
    (
        Switch.PROFILER,
        r"^with .*(profiler\.profile\(|\bprofile\( ?activities)",
        r"schedule|enabled|\bif\b.*profile\(",
    ),
)
_MAYBE = (
    (Switch.MAYBE_PROFILER, r"^(?!.*schedule).*(profiler\.profile\(|\bprofile\( ?activities)"),
    (Switch.MAYBE_TRACEMALLOC, r"\btracemalloc\.start\("),
    (Switch.MAYBE_ANOMALY, r"detect_anomaly *[(=](?! *False)"),
)
_TEXT = re.compile(
    r"""#[^\n]*|(\b[rR]?[fF][rR]?)?("{3}|'{3})(?s:.*?)\2|(\b[rR]?[fF][rR]?)?(["'])(?:\\.|(?!\4)[^\\\n])*\4"""
)
_NO_GRAD = re.compile(r"^(with\b|@).*\b(no_grad|inference_mode|set_grad_enabled\(False)")
_TRAINS = re.compile(r"\bbackward\(|opt\w*\.step\(|(?<![a-z])(train|fit)\w*\((?!\)|False)")
_MODE = re.compile(r"\.(eval|train)\(\)$")
_HELD_OUT = re.compile(
    r"(?<![a-zA-Z])[xXyY]?(val|valid|validation|eval|test|dev|hold_?out|held_?out)(?![a-z])"
)
# Loops that update or measure the weights, or that are the training itself.
_NOT_BATCHES = re.compile(r"param|state_dict|buffers|weights|modules|layers|grads|epoch|\bfor (p|w|name)\b")


class Tags(NamedTuple):
    call: str | None = None
    block: str | None = None
    switch: str | None = None
    switch_line: int | None = None
    also: str | None = None


class _Statement(NamedTuple):
    line: int
    indent: int
    code: str


class Sources:
    """The files of one job, as they were when it started."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._known: dict[tuple[str, int], Tags] = {}
        self._one_at_a_time = threading.Lock()

    def tags(self, home: str, file: str, lines: set[int]) -> dict[int, Tags]:
        """`home` is the process's folder in /proc."""
        with self._one_at_a_time:
            if len(self._known) > MOST_KNOWN_LINES:
                self._known.clear()
            if new := [line for line in lines if (file, line) not in self._known]:
                self._known.update(
                    ((file, line), tags) for line, tags in tags_in(self._read(home, file), new).items()
                )
            return {line: self._known[file, line] for line in lines}

    def _read(self, home: str, file: str) -> str:
        path = f"{home}/root{file}" if file.startswith("/") else f"{home}/cwd/{file}"
        try:
            if not file.endswith(".py") or os.stat(path).st_mtime > self._started + WRITTEN_WITHIN_SECONDS:
                return ""
        except OSError:
            return ""
        return b"\n".join(read_regular(path, LARGEST_FILE).splitlines()).decode(errors="replace")


def tags_in(source: str, lines: list[int]) -> dict[int, Tags]:
    rows = _TEXT.sub(_blanked, source).split("\n")
    statements = list(_statements(rows))
    found = dict.fromkeys(lines, Tags())
    maybe = [
        (switch.value, each.line) for switch, on in _MAYBE for each in statements if re.search(on, each.code)
    ]
    for line in lines:
        place = bisect_right(statements, line, key=lambda statement: statement.line) - 1
        if place >= 0 and line <= len(rows):
            code = rows[line - 1].strip()
            calls = [call.value for call, pattern in _CALLS if re.search(pattern, code)]
            purposes = [call for call in calls if call in (Call.NEXT, Call.COMPUTE)]
            also = purposes[0] if purposes and purposes[0] != calls[0] else None
            block = Phase.EVALUATION.value if _evaluates(statements, place) else None
            switch, switch_line = _switched_on(statements, place) or next(iter(maybe), (None, None))
            found[line] = Tags(calls[0] if calls else None, block, switch, switch_line, also)
    return found


def _blanked(text: re.Match[str]) -> str:
    """A comment or a string, less all but its line ends and the code in an f-string's braces."""
    if text[0].startswith("#"):
        return ""
    code = re.findall(r"\{([\w. ]+)\(\)", text[0]) if text[1] or text[3] else []
    return "[" + " ".join(f"{each}()" for each in code) + "\n" * text[0].count("\n") + "]"


def _statements(rows: list[str]) -> Iterator[_Statement]:
    first, depth = 0, 0
    for place, row in enumerate(rows):
        depth += sum(map(row.count, "([{")) - sum(map(row.count, ")]}"))
        if depth <= 0 and not row.endswith("\\"):
            if code := " ".join(part.strip() for part in rows[first : place + 1]).strip():
                yield _Statement(first + 1, len(rows[first]) - len(rows[first].lstrip()), code)
            first, depth = place + 1, 0


def _evaluates(statements: list[_Statement], place: int) -> bool:
    """No gradients alone is not enough: a teacher's forward pass and an update of the weights have none."""
    for head in _enclosing(statements, place):
        header, block = statements[head].code, _block(statements, head)
        if any(map(_TRAINS.search, block)):
            return False
        loops = [code for code in block if re.match(r"(for|while)\b", code)]
        if loops and all(map(_NOT_BATCHES.search, loops)):
            continue
        is_function = header.startswith(("def ", "async def "))
        if _NO_GRAD.match(statements[head - 1].code if is_function else header):
            if loops or _follows_eval(statements, head) or any(map(_HELD_OUT.search, block)):
                return True
        elif header.startswith("for ") and not _NOT_BATCHES.search(header):
            has_no_grad = len(block) > 1 and any(map(_NO_GRAD.match, block))
            if _HELD_OUT.search(header.partition(" in ")[2]) or (
                has_no_grad and _follows_eval(statements, head)
            ):
                return True
    return False


def _switched_on(statements: list[_Statement], place: int) -> tuple[str, int] | None:
    """Only by a statement that every way to this one passes: not by one under an `if`, or in another function."""
    indent, between = statements[place].indent, [statements[place].code]
    for statement in reversed(statements[:place]):
        code, encloses = statement.code, statement.indent < indent
        if encloses and code.startswith(("def ", "async def ")):
            break
        between.append(code)
        for switch, on, off in _SWITCHES if statement.indent <= indent else ():
            # A `with` holds only inside its block, where nothing can end it.
            is_block = code.startswith("with ")
            is_on = is_block == encloses and re.search(on, code)
            if is_on and not re.search(off, code if is_block else "\n".join(between)):
                return switch.value, statement.line
        indent = min(indent, statement.indent)
    return None


def _enclosing(statements: list[_Statement], place: int) -> Iterator[int]:
    """The statement, and the heads of the blocks around it up to its function's."""
    indent = statements[place].indent + 1
    for head in range(place, -1, -1):
        if statements[head].indent < indent:
            yield head
            indent = statements[head].indent
            if indent == 0 or statements[head].code.startswith(("def ", "async def ")):
                return


def _block(statements: list[_Statement], head: int) -> list[str]:
    end = head + 1
    while end < len(statements) and statements[end].indent > statements[head].indent:
        end += 1
    return [statement.code for statement in statements[head:end]]


def _follows_eval(statements: list[_Statement], head: int) -> bool:
    """Whether `.eval()` is called in the block, or was the last change of mode before it at its own level."""
    modes = [mode[1] for code in _block(statements, head) if (mode := _MODE.search(code))]
    for earlier in reversed(statements[:head]):
        if modes or earlier.indent < statements[head].indent:
            break
        modes += _MODE.findall(earlier.code)
    return modes[:1] == ["eval"]
