"""What the machine and the job are."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from cloudpulse.host.command import (
    is_bystander,
    job_command,
    process_name,
    script_name,
    script_options,
    variables_in,
)
from cloudpulse.host.memory_lock import describe_stuck, is_stuck, read_locked
from cloudpulse.host.poller import Poller
from cloudpulse.host.root import Forbidden, Gone
from cloudpulse.host.site import site_of
from cloudpulse.model.records import HostFacts, JobFacts
from cloudpulse.model.text import printable
from cloudpulse.probes.job.packages import Installed, installed_for
from cloudpulse.probes.probe import Draft, JobProbe, Probe, Values

# Whole names, not prefixes: any other variable may hold a secret.
ALLOWED_VARIABLES = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OMP_DYNAMIC", "OMP_WAIT_POLICY", "OMP_PROC_BIND", "OMP_PLACES",
    "GOMP_CPU_AFFINITY", "GOMP_SPINCOUNT", "KMP_AFFINITY", "KMP_BLOCKTIME", "MKL_NUM_THREADS", "MKL_DYNAMIC",
    "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TOKENIZERS_PARALLELISM",
    "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS", "NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG",
    "PYTORCH_CUDA_ALLOC_CONF", "NCCL_ALGO", "NCCL_PROTO", "NCCL_DEBUG", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_SOCKET_IFNAME", "RANK", "LOCAL_RANK", "WORLD_SIZE",
    "LOCAL_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PYTHONTRACEMALLOC", "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TRIM_THRESHOLD_", "SLURM_JOB_ID", "SLURM_PROCID", "SLURM_RESTART_COUNT", "OMPI_COMM_WORLD_RANK",
)  # fmt: skip
# A launcher may still be about to become the job (exec), so a young job is looked at again.
YOUNG_SECONDS = 10


class Host(Probe):
    needs = ("cpu_times",)
    _told = False

    def read(self, draft: Draft) -> Values:
        if not self._told:
            self._told = True
            draft.records.append(self._facts(draft))
        return {}

    def _facts(self, draft: Draft) -> HostFacts:
        def line(path: str) -> str:
            return self.root.text(path).strip()

        uname = os.uname()
        model = re.search(r"^model name\s*: (.+)", line("proc/cpuinfo"), re.MULTILINE)
        # /proc gives the reader's own host name, which in a container is not the machine's.
        name = line("etc/hostname") if self.root.directory != "/" else None
        system = line("proc/sys/kernel/ostype") or uname.sysname
        return HostFacts(
            draft.time,
            name=name
            or os.environ.get("CLOUDPULSE_HOST")
            or line("proc/sys/kernel/hostname")
            or uname.nodename,
            system=f"{system} {line('proc/sys/kernel/osrelease') or uname.release}",
            cpu_model=model[1] if model else None,
            cpu_count=len(draft.cpu_times) or os.cpu_count(),
            cpu_governor=line("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        )


class Command(JobProbe):
    """Reading a command line waits for the process's memory lock, so this is a probe of its own."""

    _looked_at: int | None = None
    _told: JobFacts | None = None
    _has_told_stuck = False
    # The process whose packages are listed, which may lie on a slow network disk.
    _listed: tuple[int, str] | None = None
    _listing: Poller[Installed] | None = None
    _installed: Installed | None = None

    def read(self, draft: Draft) -> Values:
        pid, facts = self.job.stepper, self._told
        if not self._has_told_stuck and (
            stuck := [each for each in self.job.members if is_stuck(self.root, each)]
        ):
            self._has_told_stuck = True
            draft.notice("stuck", describe_stuck(self.root, stuck[0]))
        # A launcher or a shell outlives the script that took the steps, and does not become the job.
        if self._looked_at and pid != self._looked_at and is_bystander(self.root, pid):
            pid = self._looked_at
        elif pid != self._looked_at or draft.time - self.job.started <= YOUNG_SECONDS:
            facts = self._facts(pid, draft)
            self._looked_at = None if is_stuck(self.root, pid) else pid
        if facts is None:
            return {}
        # Never in the first sample, which has enough to do.
        if self._told and self._looked_at and self._listed != (pid, facts.name):
            self._listed, self._installed = (pid, facts.name), None
            self._listing = Poller("packages", lambda _: [installed_for(self.root, pid)])
        found = self._installed = next(self._listing.take(), self._installed) if self._listing else None
        if found and found.versions and facts.packages is not found.versions:
            facts = replace(facts, packages=found.versions, import_names=found.import_names)
        if not self._told or (facts is not self._told and replace(facts, time=self._told.time) != self._told):
            self._told = replace(facts, time=draft.time)
            draft.records.append(self._told)
        return {}

    def _facts(self, pid: int, draft: Draft) -> JobFacts | None:
        command = job_command(self.root, pid)
        name = script_name(command)
        if not name and self._told:
            return self._told  # It is ending.
        name = name or printable(process_name(self.root, pid) or "job")
        try:
            environment = allowed(variables_in(read_locked(self.root, pid, "environ")))
        except Forbidden:
            draft.notice_foreign_job()
            environment = {}
        except Gone:
            environment = {}
        options, site = script_options(command), site_of(self.root, pid)
        return JobFacts(
            draft.time, self.job.pid, name, self.job.started, environment, options=options, site=site
        )


def allowed(environment: Mapping[str, str]) -> dict[str, str]:
    return {key: printable(environment[key]) for key in ALLOWED_VARIABLES if key in environment}
