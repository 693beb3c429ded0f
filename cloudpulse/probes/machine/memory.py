"""The machine's memory and swap, and the job's /dev/shm."""

from __future__ import annotations

import os

from cloudpulse.host.stat import PAGES_A_MB
from cloudpulse.model import signals
from cloudpulse.probes.parse import number_after, ratio, refaults
from cloudpulse.probes.probe import Draft, JobProbe, Probe, Values


class MachineMemory(Probe):
    columns = (
        signals.MEM_TOTAL,
        signals.MEM_AVAILABLE,
        signals.SWAP_USED,
        signals.SWAP_IN,
        signals.SWAP_OUT,
        signals.REFAULTS,
    )

    def read(self, draft: Draft) -> Values:
        meminfo = self.files.read("proc/meminfo")
        vmstat = self.files.text("proc/vmstat")
        swap, free = number_after(meminfo, "SwapTotal:"), number_after(meminfo, "SwapFree:")
        counts = {
            "in": number_after(vmstat, "pswpin "),
            "out": number_after(vmstat, "pswpout "),
            "refaults": refaults(vmstat),
        }
        growth = self.counters.advance(draft.clock, counts)
        return {
            signals.MEM_TOTAL: ratio(number_after(meminfo, "MemTotal:"), 1024),
            signals.MEM_AVAILABLE: ratio(number_after(meminfo, "MemAvailable:"), 1024),
            signals.SWAP_USED: None if swap is None or free is None else (swap - free) / 1024,
            signals.SWAP_IN: growth.rate("in", PAGES_A_MB),
            signals.SWAP_OUT: growth.rate("out", PAGES_A_MB),
            signals.REFAULTS: growth.rate("refaults"),
        }


class SharedMemory(JobProbe):
    """Loader workers pass their batches through /dev/shm, which in a container is 64 MB by default."""

    columns = (signals.SHM_USED,)

    def read(self, draft: Draft) -> Values:
        try:
            space = os.statvfs(self.root.path(f"proc/{self.job.stepper}/root/dev/shm"))
        except PermissionError:
            draft.notice_foreign_job()
            return {}
        except (FileNotFoundError, ProcessLookupError):
            return {}
        return {signals.SHM_USED: ratio(space.f_blocks - space.f_bfree, space.f_blocks, 100)}
