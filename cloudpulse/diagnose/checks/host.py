"""The CPUs, memory, disks and EC2 budgets: one small function a check."""

from __future__ import annotations

import math

from cloudpulse.diagnose.balances import EMPTY_CREDITS
from cloudpulse.diagnose.checks.health import NO_EC2, Answer, Grade, Machine, grade
from cloudpulse.diagnose.cpu.demand import usable_cores
from cloudpulse.diagnose.cpu.neighbours import describe_neighbours, newcomers
from cloudpulse.diagnose.cpu.thread_advice import thread_settings
from cloudpulse.diagnose.ec2.commands import leave_flex, switch_to_unlimited
from cloudpulse.diagnose.ec2.credit_state import credit_mode
from cloudpulse.diagnose.ec2.ebs import EBS_BALANCES, EMPTY_PCT
from cloudpulse.diagnose.forecast import credits_left
from cloudpulse.diagnose.remedies import remedy
from cloudpulse.diagnose.split import stolen_share
from cloudpulse.model import signals
from cloudpulse.model.burstable import flex_limit, is_burstable, is_flex, may_burst
from cloudpulse.model.cause import Fix, Need
from cloudpulse.model.errors import Unavailable
from cloudpulse.model.records import HostFacts, Instance, JobFacts
from cloudpulse.model.text import count, duration, number

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Each pair is the level that earns a warning, and the one that fails.
STOLEN_SHARE = (0.05, 0.25)
OTHERS_SHARE = (0.25, 0.85)
MEMORY_USED_SHARE = (0.9, 0.98)
SWAP_MB_PER_S = (0.5, 20.0)
SPACE_USED_SHARE = (0.95, 0.995)
# A machine that asks for less of one CPU than this shows little steal, and so little means nothing.
BUSY_PCT, LEAST_STEAL_PCT = 50.0, 2.0
# A disk is full by its share only once this little is left as well: about a checkpoint.
LITTLE_SPACE_MB = 20_000
# SSDs and EBS answer in a few ms, spinning disks in about ten.
LATENCY_MS = (30.0, 300.0)
# Docker's default of 64 MB holds a batch or two.
SMALL_SHM_MB = 512
LOW_BURST_PCT = 30.0
# A night's training.
SOON_SECONDS = 12 * 3600


def cpu_quota(machine: Machine) -> Answer:
    machine.level(signals.THROTTLED_PERIODS, "cgroup")
    cpus, limit = machine.level(signals.CPU_COUNT), machine.now.level(signals.CPU_LIMIT, math.inf)
    if limit >= cpus:
        return Grade.OK, f"No CPU quota below the machine's {count(cpus, 'CPU')}"
    return Grade.WARN, f"A CPU quota allows {count(limit, 'core')} of the machine's {number(cpus)}"


def cpu_affinity(machine: Machine) -> Answer:
    cpus, allowed = machine.level(signals.CPU_COUNT), round(machine.level(signals.JOB_CPUS))
    if allowed >= cpus:
        return Grade.OK, f"All {count(cpus, 'CPU')} may be used"
    return Grade.WARN, f"Pinned to {allowed} of {count(cpus, 'CPU')}"


def threads(machine: Machine) -> Answer:
    cores, job = usable_cores(machine.now), machine.now.record(JobFacts)
    if cores is None or job is None or "permissions" in machine.notices:
        raise Unavailable(machine.notices.get("permissions", "The thread settings could not be read"))
    fix = Fix(
        "Unless the code sets its own thread count, before the next start:",
        f"export {thread_settings(cores)}",
    )
    values = {name: job.environment.get(name, "").split(",")[0].strip() for name in THREAD_VARIABLES}
    asked = {name: int(value) for name, value in values.items() if value.isdecimal()}
    if not asked:
        # Libraries size their pools by the CPUs that they may use, and know nothing of quotas.
        cpus = machine.now.level(signals.JOB_CPUS, cores)
        if cpus > math.ceil(cores):
            return (
                Grade.WARN,
                f"OMP_NUM_THREADS is unset: a pool would run {number(cpus)} threads on {count(cores, 'core')}",
                fix,
            )
        return Grade.OK, f"Thread pools default to the {count(cores, 'core')} at hand"
    name = max(asked, key=asked.__getitem__)
    summary = f"{name}={asked[name]} on {count(cores, 'core')}"
    return (Grade.WARN, summary, fix) if asked[name] > math.ceil(cores) else (Grade.OK, summary)


def steal(machine: Machine) -> Answer:
    stolen, share = machine.level(signals.CPU_STEAL), stolen_share(machine.now.during)
    if (
        stolen < LEAST_STEAL_PCT
        and machine.now.level(signals.CPU_BUSY) * machine.now.level(signals.CPU_COUNT) < BUSY_PCT
    ):
        raise Unavailable("The machine is idle, and steal shows only under load")
    status = grade(share, STOLEN_SHARE) if stolen >= LEAST_STEAL_PCT else Grade.OK
    return status, f"The hypervisor withholds {share:.0%} of the CPU time that is asked for"


def neighbours(machine: Machine) -> Answer:
    others = machine.level(signals.OTHERS_CPU)
    cpus = machine.now.level(signals.JOB_CPUS, machine.level(signals.CPU_COUNT))
    found = newcomers(machine.now)
    # The processes were scanned over a part of the time, and the whole must not read as less than they.
    shown = max(others, sum(process.cpu_cores for process in found))
    summary = f"Other processes use {number(round(shown, 1))} of {count(cpus, 'core')}"
    if grade(others / cpus, OTHERS_SHARE) is Grade.OK:
        return Grade.OK, summary
    # They may be the very job that the user cares about, so alone they fail nothing.
    return Grade.WARN, summary + (f": {describe_neighbours(found)}" if found else "")


def cpu_clock(machine: Machine) -> Answer:
    clock, host = machine.level(signals.CPU_CLOCK), machine.now.record(HostFacts)
    if machine.now.level(signals.CPU_THERMAL_EVENTS) > 0:
        return Grade.WARN, f"The CPU is being slowed for heat, at {number(clock)} MHz"
    governor = f", {host.cpu_governor} governor" if host and host.cpu_governor else ""
    return Grade.OK, f"{number(clock)} MHz{governor}"


def free_memory(machine: Machine) -> float:
    """In MB, within the cgroup's limit too."""
    room = machine.now.level(signals.MEMORY_LIMIT, math.inf) - machine.now.level(signals.CGROUP_ANON)
    return min(room, machine.level(signals.MEM_AVAILABLE))


def memory(machine: Machine) -> Answer:
    total, left = machine.level(signals.MEM_TOTAL), free_memory(machine)
    is_limited = left < machine.level(signals.MEM_AVAILABLE)
    whole, what = (machine.level(signals.MEMORY_LIMIT), "under a limit of") if is_limited else (total, "of")
    status = grade(1 - left / whole, MEMORY_USED_SHARE)
    fix = remedy(Need.SOME_MEMORY if is_limited else Need.MEMORY_ALONE, machine.now.job.site)
    return status, f"{_size(left)} available {what} {_size(whole)}", None if status is Grade.OK else fix


def swap(machine: Machine) -> Answer:
    used = machine.level(signals.SWAP_USED)
    moved = machine.now.level(signals.SWAP_IN) + machine.now.level(signals.SWAP_OUT)
    status = grade(moved, SWAP_MB_PER_S)
    return (
        status,
        f"{'Not swapping' if status is Grade.OK else f'Swapping {number(moved)} MB/s'}, {_size(used)} in swap",
    )


def shared_memory(machine: Machine) -> Answer:
    if not (shm := machine.shm):
        raise Unavailable("There is no /dev/shm that this user can see")
    status = grade(1 - shm.free_mb / shm.total_mb, MEMORY_USED_SHARE)
    if status is Grade.OK and shm.total_mb < SMALL_SHM_MB:
        status = Grade.WARN
    fix = remedy(Need.SHARED_MEMORY, machine.now.job.site)
    return status, f"{_size(shm.free_mb)} free of {_size(shm.total_mb)}", None if status is Grade.OK else fix


def disk_space(machine: Machine) -> Answer:
    if not (disk := machine.disk):
        raise Unavailable("The working folder's disk could not be read")
    status = (
        grade(1 - disk.free_mb / disk.total_mb, SPACE_USED_SHARE)
        if disk.free_mb < LITTLE_SPACE_MB
        else Grade.OK
    )
    return status, f"{_size(disk.free_mb)} free of {_size(disk.total_mb)} at {disk.path}"


def disk_latency(machine: Machine) -> Answer:
    if machine.write_ms is None:
        seen = machine.now.get(signals.DISK_AWAIT)
        if seen is None:
            raise Unavailable("The disks are idle, and this folder cannot be written to try one")
        return grade(seen.during, LATENCY_MS), f"Disk requests take {duration(seen.during / 1000)}"
    worst = max(machine.write_ms, machine.now.level(signals.DISK_AWAIT))
    status = Grade.OK if worst < LATENCY_MS[0] else Grade.WARN
    return status, f"A small write reaches the disk in {duration(machine.write_ms / 1000)}" + (
        f", and other requests take {duration(worst / 1000)}"
        if status is Grade.WARN and worst > machine.write_ms
        else ""
    )


def _instance(machine: Machine) -> Instance:
    if instance := machine.now.record(Instance):
        return instance
    raise Unavailable(machine.notices.get("ec2", NO_EC2))


def cpu_credits(machine: Machine) -> Answer:
    instance = _instance(machine)
    if is_flex(instance.type):
        return Grade.WARN, flex_limit(instance.type), leave_flex(instance)
    if not is_burstable(instance.type):
        return Grade.OK, f"A {instance.type} has no CPU credits to run out of"
    mode = credit_mode(machine.now)
    if mode == "unlimited":
        owed = machine.now.level(signals.SURPLUS_CREDITS)
        cost = f"; {number(owed)} surplus credits are spent, which costs money" if owed else ""
        return (
            Grade.WARN if owed else Grade.OK,
            f"A {instance.type} in unlimited mode is never slowed{cost}",
        )
    reading = machine.now.get(signals.CREDIT_BALANCE)
    if reading is None:
        why = machine.notices.get("ec2", "CloudWatch has no reading of its balance yet.")
        raise Unavailable(f"A {instance.type} is slowed when its credits run out. {why}")
    unless = "" if mode else ". Its credit mode was not read: if that is unlimited, it is never slowed"
    if reading.during <= EMPTY_CREDITS:
        fix = switch_to_unlimited(instance)
        if mode:
            return Grade.FAIL, f"This {instance.type} is out of CPU credits", fix, 0.0
        return Grade.WARN, f"This {instance.type} has no CPU credits left{unless}", fix
    forecast = credits_left(instance, reading.during, 100.0, "full load")
    if forecast is None:
        return (
            Grade.WARN,
            f"{number(reading.during)} credits, on a {instance.type} whose allowance is unknown",
        )
    status = Grade.WARN if forecast.seconds_left < SOON_SECONDS else Grade.OK
    return status, forecast.cause.summary + unless, forecast.cause.fix, forecast.seconds_left


def ebs_burst(machine: Machine) -> Answer:
    instance = _instance(machine)
    lowest = min(machine.now.evidence(*EBS_BALANCES), key=lambda balance: balance.during, default=None)
    if lowest is None:
        if instance.volumes and not any(map(may_burst, instance.volumes)):
            return Grade.OK, "No volume has a burst balance to run out of"
        raise Unavailable(machine.notices.get("ec2", "CloudWatch has no reading of a burst balance"))
    status = (
        Grade.FAIL
        if lowest.during <= EMPTY_PCT
        else Grade.WARN
        if lowest.during < LOW_BURST_PCT
        else Grade.OK
    )
    return status, f"The {signals.describe(lowest.signal).label} is at {lowest.during:.0f}%"


def _size(megabytes: float) -> str:
    return f"{number(megabytes / 1024)} GB" if megabytes >= 1024 else f"{megabytes:.0f} MB"
