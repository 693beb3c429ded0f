"""`sar`, `mpstat`, `iostat` and `pidstat`: a banner with the date, then sections of rows, all in the locale."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from cloudpulse.importers.host_logs.rows import (
    MOST_TITLE_LINES,
    Fields,
    TimedLine,
    ToolRow,
    first_lines,
    is_table,
    lines,
    rows,
)
from cloudpulse.importers.host_logs.sheet import MACHINE, Sheet, host_run, number
from cloudpulse.importers.host_logs.sysstat_fields import process_columns, sysstat_run
from cloudpulse.importers.source import Source
from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Run
from cloudpulse.model.text import quoted
from cloudpulse.model.units import HOUR
from cloudpulse.steps.dates import Turns, read_stamp
from cloudpulse.steps.dates.spelling import Stamp, WrittenDate

DATE = r"(?:[^\W\d]+ )?(?P<first>\d+)(?P<mark>[^\d:]{1,2})(?P<second>\d+)[^\d:]{1,2}(?P<third>\d+)"
BANNER = re.compile(rf"Linux \S+ \(.*?\)\s+{DATE}")
CPU_COUNT = re.compile(r"\((\d+) CPU\)")
# iostat has the date too, and then nothing: the time is that of the lines below.
TIMED = re.compile(
    rf"(?:{DATE}[^\d:]{{1,3}}?)??(?P<before>오전|오후|上午|下午)? ?"
    r"(?P<h>\d\d)[:.時时시] ?(?P<m>\d\d)[:.分분] ?(?P<s>\d\d)[秒초]?(?P<zone>[-+]\d{4})?"
    r"(?: (?P<after>[AaPp])\.? ?[Mm]\.?)?(?:\s+(?P<rest>.+))?$"
)
# As from `pidstat -H`.
UNIX_TIMED = re.compile(r"(\d{10})\s+(.+)")
AFTERNOON = ("P", "p", "오후", "下午")
KNOWN_FIELD = re.compile(
    r"(^|\s)(%idle|kbmemfree|kbswpfree|tps|r/s|pgpgin/s|pswpin/s|runq-sz|IFACE|cswch/s|PID)(\s|$)"
)
# A summary, which has a word in place of its time.
AVERAGE = re.compile(r"(?!avg-cpu|Device)[^\d\s]+ ?:\s")
NUMBERS = re.compile(r"(\S+\s+)?(\d+[.,]\d+\S?\s*){3}")
A_NUMBER = re.compile(r"(?<!\S)-?\d")
NO_FIELD = re.compile(r"^avg-cpu:|^# *Time|(?<=Device):")
IOSTAT_HEADER = re.compile(r"^(avg-cpu:|Device:? )| Device$")
# The headings of columns that name a device.
DEVICE_HEADINGS = {"CPU", "DEV", "Device", "IFACE", "TTY", "FILESYSTEM", "MOUNTPOINT", "FCHOST", "BUS", "BAT"}
TRAINING_COMMAND = re.compile("python|pt_main_thread|torchrun|deepspeed|accelerate")
# The sizes that -h prints, in the kB of the column's heading.
HUMAN_UNITS = {"B": 1 / 1024, "k": 1, "M": 1024, "G": 1024**2, "T": 1024**3}
LOCALE_SHOWS_WITHIN = 1000
DATA_FILE_MAGIC = (b"\x96\xd5", b"\xd5\x96")


def read_sysstat(source: Source) -> Run | None:
    if source.head[:2] in DATA_FILE_MAGIC and b"\0" in source.head[:64]:
        raise CloudPulseError(
            f"{source.name} is sysstat's binary data file. Turn it into text with `sadf -d FILE -- -A`."
        )
    if not is_table(source, _is_start, lambda line: TIMED.match(line) or _is_untimed_row(line)):
        return None
    if any("PID" in line.split() for line in first_lines(source)[:MOST_TITLE_LINES]):
        return _read_pidstat(source)
    sheet = Sheet(source)
    for row in _rows(source):
        add_row(sheet, row.time or 0.0, row.fields, row.cells)
    cpus, has_clock = CPU_COUNT.search(source.head_text), any(map(TIMED.match, first_lines(source)))
    return sysstat_run(source, "sysstat", sheet, int(cpus[1]) if cpus else 0, has_clock)


def add_row(sheet: Sheet, time: float, fields: Fields, cells: list[str]) -> None:
    if "INTR" in fields or "DEVICE" in fields:
        return
    place = next((place for place, field in enumerate(fields) if field in DEVICE_HEADINGS), None)
    device = MACHINE if place is None else cells[place]
    if place is not None and fields[place] == "CPU" and not number(device) >= 0:
        # All of them: "all" in any language, or -1.
        device = MACHINE
    kept = slice(None) if place is None else slice(1, None) if place == 0 else slice(place)
    sheet.add(time, device, fields[kept], map(_value, cells[kept]))


def _read_pidstat(source: Source) -> Run:
    """Of several processes, the job is the busiest that may be Python."""
    use: dict[str, float] = defaultdict(float)
    commands = {}
    for row in _rows(source):
        if "PID" in (cells := dict(zip(row.fields, row.cells, strict=True))):
            use[cells["PID"]] += max(0.0, number(cells.get("%CPU", "0")))
            commands[cells["PID"]] = row.cells[-1]
    pid = max(use, key=lambda pid: (bool(TRAINING_COMMAND.search(commands[pid])), use[pid]), default="")
    sheet = Sheet(source)
    for row in _rows(source):
        if row.time is not None and "PID" in row.fields and row.cells[row.fields.index("PID")] == pid:
            sheet.add(row.time, MACHINE, row.fields, map(_value, row.cells))
    times, devices = sheet.by_device()
    doubt = (
        f"{source.name} has {len(use)} processes. The job was taken to be {quoted(pid)}: "
        "if it is another, record that one with `pidstat -p PID`."
    )
    columns = process_columns(devices.get(MACHINE, {}))
    return host_run(source, "pidstat", times, columns, warnings=[doubt] * (len(use) > 1))


def _is_start(line: str) -> bool:
    timed = TIMED.match(line)
    text = timed["rest"] or "" if timed else line if IOSTAT_HEADER.search(line) else ""
    return bool(BANNER.match(line) or (KNOWN_FIELD.search(text) and _fields(text)))


def _is_untimed_row(line: str) -> bool:
    return bool(AVERAGE.match(line) or NUMBERS.match(line) or UNIX_TIMED.match(line) or line.startswith("# "))


def _rows(source: Source) -> Iterator[ToolRow]:
    return rows(source, _timed(source), _fields, _cells)


def _cells(line: str, fields: Fields) -> list[str]:
    """Only a command, which comes last, has spaces in it."""
    return line.split(None, len(fields) - 1 if fields[-1] == "Command" else -1)


def _fields(line: str) -> Fields | None:
    """A header is all words."""
    return None if A_NUMBER.search(line) else tuple(NO_FIELD.sub("", line).split())


@lru_cache(maxsize=1 << 14)
def _value(cell: str) -> float:
    return number(cell) * HUMAN_UNITS.get(cell[-1:], 1)


def _timed(source: Source) -> Iterator[TimedLine]:
    day = start = standing = None
    # From a data file each section goes through the whole day again, so each passes midnight on its own.
    sections: dict[Fields | None, tuple[Turns, Turns]] = {}
    section, opening, reports = None, "", 0
    for line in lines(source):
        if banner := BANNER.match(line):
            day, start, standing, sections = _day(source, banner), None, None, {}
            opening, reports = "", 0
        elif not (timed := TIMED.match(line)):
            if unix := UNIX_TIMED.match(line):
                yield source.stamps.parse(unix[1]), unix[2]
            elif line.startswith("#"):
                yield None, line
            elif IOSTAT_HEADER.search(line) or (reports and NUMBERS.match(line)):
                # iostat begins each report with the same header. Its first is an average since boot.
                opening = opening or line
                reports += line == opening
                if reports > 1:
                    yield reports if standing is None else standing, line
        elif "RESTART" not in line and not (rest := timed["rest"] or "").startswith("COM "):
            half = timed["before"] or timed["after"]
            hour = int(timed["h"]) % 12 + 12 * (half in AFTERNOON) if half else int(timed["h"])
            seconds = hour * HOUR + int(timed["m"]) * 60.0 + int(timed["s"])
            start = seconds if start is None else start
            section = _fields(rest) or section
            if section not in sections:
                sections[section] = Turns(start), Turns()
            midnights, autumn = sections[section]
            hours, seconds = divmod(seconds if timed["first"] else midnights.count_on(seconds), HOUR)
            stamp = Stamp(
                _day(source, timed) if timed["first"] else day, int(hours), seconds, bool(half), timed["zone"]
            )
            time = autumn.count_on(source.stamps.time_of(stamp))
            if rest:
                yield time, rest
            else:
                standing = time


def _day(source: Source, found: re.Match[str]) -> WrittenDate | None:
    """The locale shows in the rows: those with a decimal comma put the day first, and those with PM the month."""
    head = source.head_text[:LOCALE_SHOWS_WITHIN]
    mark = "/" if found["mark"] == "/" and not re.search(r"\d,\d\d\s", head) else "."
    if mark == "/" and re.search(r":\d\d [AP]M\s", head):
        source.stamps.order = source.stamps.order or "mdy"
    stamp = read_stamp(mark.join(found.group("first", "second", "third")))
    return stamp.date if stamp else None
