"""Every probe, under the name of its source. They run in this order, as far as their `needs` allow.

The main threads come first, since they may end the others' rest. The CPU counters follow close together, since some
signals are their differences. Probes that share a name share one notice.
"""

from __future__ import annotations

from collections.abc import Sequence

from cloudpulse.probes.cgroup.cpu import CgroupCpu
from cloudpulse.probes.cgroup.freezer import CgroupFreezer
from cloudpulse.probes.cgroup.io import CgroupIo
from cloudpulse.probes.cgroup.limits import LimitChanges
from cloudpulse.probes.cgroup.memory import CgroupMemory
from cloudpulse.probes.ec2.ebs import EbsLimits
from cloudpulse.probes.ec2.ena import Ena
from cloudpulse.probes.ec2.instance import Ec2
from cloudpulse.probes.facts import Command, Host
from cloudpulse.probes.gpu.devices import GpuProbe
from cloudpulse.probes.job.main_thread import MainThread
from cloudpulse.probes.job.tree import JobTree
from cloudpulse.probes.job.workers import Workers
from cloudpulse.probes.machine.clock import CpuClock
from cloudpulse.probes.machine.cpu import Cpu
from cloudpulse.probes.machine.disk import Disk
from cloudpulse.probes.machine.memory import MachineMemory, SharedMemory
from cloudpulse.probes.machine.neighbours import NeighbourScan
from cloudpulse.probes.machine.network import Network
from cloudpulse.probes.machine.others import Others
from cloudpulse.probes.machine.pressure import Pressure
from cloudpulse.probes.machine.rdma import Rdma
from cloudpulse.probes.probe import Probe
from cloudpulse.probes.ranks import MainThreads, Ranks
from cloudpulse.probes.stacks.sampling import Stacks

Table = Sequence[tuple[str, type[Probe]]]

LINUX: Table = (
    ("main thread", MainThread),
    ("ranks", MainThreads),
    ("cpu", Cpu),
    ("job", JobTree),
    ("job", Workers),
    ("other processes", Others),
    ("cgroup", CgroupCpu),
    ("cgroup", CgroupMemory),
    ("cgroup", CgroupIo),
    ("cgroup", CgroupFreezer),
    ("limits", LimitChanges),
    ("pressure", Pressure),
    ("memory", MachineMemory),
    ("shared memory", SharedMemory),
    ("disk", Disk),
    ("network", Network),
    ("rdma", Rdma),
    ("gpu", GpuProbe),
    ("ranks", Ranks),
    ("ec2", Ec2),
    ("ebs", EbsLimits),
    ("ena", Ena),
    ("cpu clock", CpuClock),
    ("host", Host),
    ("command line", Command),
    ("neighbours", NeighbourScan),
    ("stacks", Stacks),
)


def elsewhere() -> Table:
    from cloudpulse.probes.portable import PortableJob, PortableMachine

    return ("job", PortableJob), ("machine", PortableMachine), ("host", Host)
