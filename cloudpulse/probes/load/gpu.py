"""Which GPUs to load, and under which interpreter."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from cloudpulse.diagnose.checks.health import NO_GPU
from cloudpulse.diagnose.job_gpus import CONTEXT_MB, IDLE_PCT
from cloudpulse.host.poller import Poller
from cloudpulse.model import signals
from cloudpulse.model.errors import Unavailable
from cloudpulse.probes.gpu.devices import has_library
from cloudpulse.probes.load.load import LoadPlan, program

if TYPE_CHECKING:
    from cloudpulse.probes.gpu.nvml import Device, GpuReading

# Without persistence mode, the driver takes some seconds to wake each GPU.
DRIVER_WAIT_S = 30.0
PYTHON_WAIT_S = 10.0
HAS_TORCH = "import sys, importlib.util as u; sys.exit(sys.version_info < (3, 8) or not u.find_spec('torch'))"

# A GPU as the program is told of it: with an "id" to be loaded, or else as "skipped" or "broken".
Entry = dict[str, object]


def find_gpus(force: bool) -> list[Entry]:
    if not has_library():
        raise Unavailable(NO_GPU)
    poller: Poller[Entry] = Poller("gpu", lambda _: _ask_driver(force))
    if not poller.wait(DRIVER_WAIT_S):
        return [{"index": "driver", "broken": f"hung, with no answer for {DRIVER_WAIT_S:.0f} s"}]
    if gpus := list(poller.take()):
        return gpus
    raise Unavailable(str(poller.error or NO_GPU))


def command(plan: LoadPlan, gpus: list[Entry]) -> list[str]:
    python = sys.executable
    try:
        python = _python_with_torch(plan.python) if any("id" in gpu for gpu in gpus) else python
    except Unavailable as why:
        lacking: Entry = {"skipped": f"could not be loaded: {why}"}
        gpus = [{"index": gpu["index"], **lacking} if "id" in gpu else gpu for gpu in gpus]
    return [python, program("gpu"), json.dumps(gpus)]


def _ask_driver(force: bool) -> Iterator[Entry]:
    from cloudpulse.probes.gpu.nvml import Driver

    with closing(Driver(lambda source, message: None)) as driver:
        for index, reading in enumerate(driver.read(True, frozenset())):
            yield {"index": index, **_entry(index, driver.devices[index], reading, force)}


def _entry(index: int, device: Device, reading: GpuReading, force: bool) -> Entry:
    if device.address is None or reading.values.get(signals.GPU_LOST):
        return {"broken": "cannot be reached by the driver"}
    uuid, visible = device.uuid(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if device.is_split:
        return {"skipped": "cannot be loaded whole, because of MIG"}
    if visible is not None and not any(
        name == str(index) or (name and uuid and uuid.startswith(name))
        for name in visible.replace(" ", "").split(",")
    ):
        return {"skipped": "left out by CUDA_VISIBLE_DEVICES"}
    # In a container the driver may list no processes, and then only these show one.
    use, held = (reading.values.get(name) or 0 for name in (signals.GPU_UTIL, signals.GPU_MEM_USED))
    is_in_use = bool(reading.processes) or use >= IDLE_PCT or held >= CONTEXT_MB
    if not device.admits_a_process(is_in_use):
        return {"skipped": "closed to us by the compute mode"}
    if is_in_use and not force:
        return {"skipped": "in use, and so not loaded without --force"}
    return {"id": uuid or str(index), "cpus": device.near_cpus()}


def _python_with_torch(given: str | None) -> str:
    homes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    names = [given] if given else [*(f"{home}/bin/python" for home in homes), "python3", sys.executable]
    # Links are not followed: a virtual environment is known by the link's own place.
    pythons = list(dict.fromkeys(os.path.abspath(path) for path in map(shutil.which, names) if path))
    for python in pythons:
        with suppress(OSError, subprocess.SubprocessError):
            # Not in the current folder, where anything may be named torch.
            subprocess.run(
                [python, "-c", HAS_TORCH], cwd="/", capture_output=True, timeout=PYTHON_WAIT_S, check=True
            )
            return python
    raise Unavailable(f"no PyTorch in {' or '.join(pythons or names)}. Name an interpreter with --python")
