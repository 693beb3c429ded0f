"""What sysstat's fields mean, whichever of its programs printed them."""

from __future__ import annotations

import re

import numpy as np

from cloudpulse.importers.arrays import measured, ratio, total
from cloudpulse.importers.host_logs.sheet import KB_PER_MB, MACHINE, Columns, Sheet, host_run, plain_name
from cloudpulse.importers.source import Source
from cloudpulse.model import signals
from cloudpulse.model.run import Floats, Run

MB_PER_SECTOR = 512 / 2**20
MB_PER_PAGE = 4096 / 2**20
# Where several fields give one signal, the first that is there is taken.
MACHINE_FIELDS = {
    "%steal": (signals.CPU_STEAL, 1),
    "%iowait": (signals.CPU_IOWAIT, 1),
    "kbavail": (signals.MEM_AVAILABLE, 1 / KB_PER_MB),
    "kbswpused": (signals.SWAP_USED, 1 / KB_PER_MB),
    "pswpin/s": (signals.SWAP_IN, MB_PER_PAGE),
    "pswpout/s": (signals.SWAP_OUT, MB_PER_PAGE),
    "rtps": (signals.DISK_READ_IOPS, 1),
    "wtps": (signals.DISK_WRITE_IOPS, 1),
    "bread/s": (signals.DISK_READ, MB_PER_SECTOR),
    "bwrtn/s": (signals.DISK_WRITE, MB_PER_SECTOR),
    "pgpgin/s": (signals.DISK_READ, 1 / KB_PER_MB),
    "pgpgout/s": (signals.DISK_WRITE, 1 / KB_PER_MB),
    "%scpu": (signals.CPU_PRESSURE, 1),
    "%smem": (signals.MEMORY_PRESSURE, 1),
    "%sio": (signals.IO_PRESSURE, 1),
    "MHz": (signals.CPU_CLOCK, 1),
    "runq-sz": (signals.TASKS_RUNNABLE, 1),
    "blocked": ("tasks_blocked", 1),
    "cswch/s": ("context_switches_per_s", 1),
    "majflt/s": ("major_faults_per_s", 1),
}
# These only restate how busy the CPUs are.
IN_BUSY = ("%user", "%usr", "%idle")
# A disk's traffic in each unit that sar and iostat offer, with the MB that one of it is.
READS = {"rkB/s": 2**-10, "kB_read/s": 2**-10, "rMB/s": 1, "MB_read/s": 1}
READS |= dict.fromkeys(("rd_sec/s", "rsec/s", "Blk_read/s"), MB_PER_SECTOR)
WRITES = {"wkB/s": 2**-10, "kB_wrtn/s": 2**-10, "wMB/s": 1, "MB_wrtn/s": 1}
WRITES |= dict.fromkeys(("wr_sec/s", "wsec/s", "Blk_wrtn/s"), MB_PER_SECTOR)
TRAFFIC = {"kB/s": 2**-10, "MB/s": 1, "sec/s": MB_PER_SECTOR}
PROCESS_FIELDS = {
    "%CPU": (signals.JOB_CPU, 0.01),
    "%wait": (signals.JOB_WAIT, 0.01),
    "RSS": (signals.JOB_RSS, 1 / KB_PER_MB),
    "majflt/s": (signals.JOB_MAJOR_FAULTS, 1),
    "kB_rd/s": (signals.JOB_READ, 1 / KB_PER_MB),
    "kB_wr/s": (signals.JOB_WRITE, 1 / KB_PER_MB),
    "threads": (signals.JOB_THREADS, 1),
}
# Rounding takes one busy thread a little over 100%.
ONE_THREAD_PCT = 110
DROP_FIELDS = ("rxerr/s", "txerr/s", "rxdrop/s", "txdrop/s")
# Partitions, RAID and LVM pass their requests on to these, and would count twice. Old versions print numbers.
PHYSICAL_DISK = re.compile(r"(sd|hd|x?vd)[a-z]+|nvme\d+n\d+|mmcblk\d+|dev(8|6[5-9]|7[01]|202|259)-\d+")
NEVER_A_DISK = re.compile(r"(loop|z?ram|sr|fd)\d+|dev(1|7|11)-\d+")
# Their traffic either never leaves the machine, or also passes through a real interface.
VIRTUAL_INTERFACE = re.compile(r"lo$|veth|docker|br-|virbr|cni|flannel|cali|ifb|tun|tap|bond")


def sysstat_run(source: Source, tool: str, sheet: Sheet, cpu_count: int = 0, has_clock: bool = True) -> Run:
    times, devices = sheet.by_device()
    machine = devices.pop(MACHINE, {})
    columns = _machine(machine) | _disks(devices) | _network(devices)
    if "%idle" not in machine:
        cpus = {name.removeprefix("cpu"): fields for name, fields in devices.items() if "%idle" in fields}
        columns |= {f"cpu{plain_name(name)}_busy_pct": _busy(fields) for name, fields in cpus.items()}
    if columns and cpu_count:
        columns[signals.CPU_COUNT] = np.full(len(times), float(cpu_count))
    return host_run(source, tool, times, columns, has_clock=has_clock)


def process_columns(fields: Columns) -> Columns:
    columns = {
        name: fields[field] * scale for field, (name, scale) in PROCESS_FIELDS.items() if field in fields
    }
    if "%CPU" in fields and np.nanmax(fields["%CPU"]) > ONE_THREAD_PCT:
        # pidstat gives the use of all threads, but the wait of the first alone.
        columns.pop(signals.JOB_WAIT, None)
    return columns


def _busy(cpu: Columns) -> Floats:
    return np.maximum(100 - cpu["%idle"] - cpu.get("%iowait", 0) - cpu.get("%steal", 0), 0)


def _machine(fields: Columns) -> Columns:
    columns = {signals.CPU_BUSY: _busy(fields)} if "%idle" in fields else {}
    for field, (name, scale) in MACHINE_FIELDS.items():
        if field in fields:
            columns.setdefault(name, fields[field] * scale)
    if "kbavail" not in fields and {"kbmemfree", "kbbuffers", "kbcached"} <= fields.keys():
        # Too much where /dev/shm is large, since that counts as cache.
        spare = fields["kbmemfree"] + fields["kbbuffers"] + fields["kbcached"]
        columns[signals.MEM_AVAILABLE] = spare / KB_PER_MB
    if {"kbmemused", "%memused"} <= fields.keys() and (share := np.nansum(fields["%memused"])):
        total = np.nansum(fields["kbmemused"]) / share * 100 / KB_PER_MB
        columns[signals.MEM_TOTAL] = np.where(np.isnan(fields["kbmemused"]), np.nan, round(total))
    retransmits = fields.get("retrseg/s", fields.get("retrans/s") if "atmptf/s" in fields else None)
    if retransmits is not None and "oseg/s" in fields:
        columns[signals.NET_RETRANSMITS] = ratio(100 * retransmits, fields["oseg/s"])
    taken = {*MACHINE_FIELDS, *IN_BUSY}
    others = {plain_name(field): values for field, values in fields.items() if field not in taken}
    return columns | {name: values for name, values in others.items() if name not in columns}


def _disks(devices: dict[str, Columns]) -> Columns:
    listed = {name: fields for name, fields in devices.items() if fields.keys() & {"tps", "r/s"}}
    names = [name for name in listed if PHYSICAL_DISK.fullmatch(name)]
    disks = {name: _disk(listed[name]) for name in names or listed if not NEVER_A_DISK.fullmatch(name)}
    if not disks:
        return {}
    each = list(disks.values())
    summed = (signals.DISK_READ, signals.DISK_WRITE, signals.DISK_READ_IOPS, signals.DISK_WRITE_IOPS)
    columns = {name: total([disk[name] for disk in each]) for name in summed}
    waited = total([disk[signals.EACH_DISK_AWAIT] * disk[signals.EACH_DISK_IOPS] for disk in each])
    columns[signals.DISK_AWAIT] = ratio(waited, total([disk[signals.EACH_DISK_IOPS] for disk in each]))
    columns[signals.DISK_BUSY] = np.fmax.reduce([disk[signals.DISK_BUSY] for disk in each])
    for device, disk in disks.items():
        label = re.sub("[^A-Za-z0-9]", "-", device)
        columns |= {signals.for_device(name, label): values for name, values in disk.items() if "{}" in name}
    return measured(columns)


def _disk(fields: Columns) -> Columns:
    """NaN for what these options do not print."""
    missing = next(iter(fields.values())) * np.nan
    read, written, both = (
        next((fields[field] * size for field, size in units.items() if field in fields), missing)
        for units in (READS, WRITES, TRAFFIC)
    )
    reads, writes = fields.get("r/s", missing), fields.get("w/s", missing)
    iops = fields.get("tps", reads + writes)
    waited = reads * fields.get("r_await", missing) + writes * fields.get("w_await", missing)
    return {
        signals.DISK_READ: read,
        signals.DISK_WRITE: written,
        signals.DISK_READ_IOPS: reads,
        signals.DISK_WRITE_IOPS: writes,
        signals.DISK_BUSY: fields.get("%util", missing),
        signals.EACH_DISK_IOPS: iops,
        signals.EACH_DISK_THROUGHPUT: np.fmax(read + written, both),
        signals.EACH_DISK_AWAIT: ratio(fields["await"] * iops if "await" in fields else waited, iops),
    }


def _network(devices: dict[str, Columns]) -> Columns:
    interfaces = [fields for name, fields in devices.items() if not VIRTUAL_INTERFACE.match(name)]
    columns = {}
    for name, wanted, scale in (
        (signals.NET_IN, ("rxkB/s",), 1 / KB_PER_MB),
        (signals.NET_OUT, ("txkB/s",), 1 / KB_PER_MB),
        (signals.NET_DROPS, DROP_FIELDS, 1),
    ):
        if parts := [fields[field] for fields in interfaces for field in wanted if field in fields]:
            columns[name] = total(parts) * scale
    return columns
