"""Loads the GPUs: `gpu.py GPUS SECONDS`, under the user's interpreter, which may be as old as 3.8.

Each GPU has a process that sees no other, so that one which hangs or spoils its context hides none.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from statistics import median
from typing import Any

# The side of the matrices. A copy takes 8 bytes for each entry: 512 MiB, several times any GPU's cache.
SIDE = 8192
NEEDED_GIB = 3
# Calls between two waits for the GPU, so that the cost of a launch does not count.
BATCH = 4
SLICE_S = 0.4
# Of a typical entry of the product: over ten times what rounding to float16 adds.
TOLERANCE = 0.05
# For this long past its time, with no answer and no page read in: a new instance's disk is slow, and no hang.
HANG_S = 20.0
# CUDA's codes that are no fault of the GPU.
OUT_OF_MEMORY = 2
MATCH_THE_DRIVER = (
    "Remove any libcuda that is not the driver's from LD_LIBRARY_PATH, or reboot after an upgrade."
)
FIXES = {
    **dict.fromkeys((34, 803, 804), MATCH_THE_DRIVER),
    802: "Start the fabric manager: sudo systemctl start nvidia-fabricmanager",
}


def say(**what: object) -> None:
    """In one write, since all the processes share the pipe."""
    os.write(1, f"{json.dumps(what)}\n".encode())


class WrongResult(Exception):
    pass


class GpuStages:
    """Its public methods are the stages."""

    def __init__(self, gpu: dict[str, Any]) -> None:
        self._index = gpu["index"]
        os.environ.update(CUDA_VISIBLE_DEVICES=gpu["id"], CUDA_DEVICE_ORDER="PCI_BUS_ID")
        # Pinned memory on the far socket would slow the copies from the host.
        if near := gpu["cpus"] and os.sched_getaffinity(0).intersection(gpu["cpus"]):
            os.sched_setaffinity(0, near)

    def import_torch(self) -> None:
        self._torch = importlib.import_module("torch")
        if not self._torch.version.cuda:
            raise ImportError(f"PyTorch {self._torch.__version__} of {sys.executable} was built without CUDA")

    def start(self) -> None:
        torch = self._torch
        # All tensor cores take float16, but not all bfloat16. Before them, float16 can be 64 times slower.
        dtype = torch.float16 if torch.cuda.get_device_capability()[0] >= 7 else torch.float32
        if torch.cuda.mem_get_info()[0] < NEEDED_GIB * 2**30:
            raise MemoryError(f"less than {NEEDED_GIB} GB of its memory is free")
        # Random numbers, since zeros and small integers draw far less power.
        self._a, self._b = (torch.randn(SIDE, SIDE, dtype=dtype, device="cuda") for _ in "ab")
        # In float32 other units do the work. After that, cuBLAS promises the same bits each time on one stream.
        self._first = torch.mm(self._a, self._b)
        error = torch.mm(self._a.float(), self._b.float()).sub_(self._first).abs_().max().item()
        if not error <= TOLERANCE * SIDE**0.5:
            raise WrongResult

    def matmul(self, seconds: float) -> None:
        def multiply(out: Any) -> None:
            self._torch.mm(self._a, self._b, out=out)

        outs = [self._torch.empty_like(self._first) for _ in range(BATCH)]
        self._repeat("matmul", multiply, outs, self._first, 2 * SIDE**3 / 1e12, seconds)

    def memory_copy(self, seconds: float) -> None:
        source = self._torch.randn(2 * SIDE**2, device="cuda")
        outs, read_and_written = [self._torch.empty_like(source)] * BATCH, 2 * 8 * SIDE**2 / 1e9
        self._repeat("memory_copy", lambda out: out.copy_(source), outs, source, read_and_written, seconds)

    def host_copy(self, seconds: float) -> None:
        right = self._torch.randn(SIDE**2 // 4, device="cuda")
        source = self._torch.empty(len(right), pin_memory=True).copy_(right)
        outs, size = [self._torch.empty_like(right)] * BATCH, SIDE**2 / 1e9
        self._repeat(
            "host_copy", lambda out: out.copy_(source, non_blocking=True), outs, right, size, seconds
        )

    def _repeat(
        self,
        name: str,
        work: Callable[[Any], object],
        outs: list[Any],
        right: Any,
        amount: float,
        seconds: float,
    ) -> None:
        def rate() -> float:
            began = self._when_idle()
            for out in outs:
                work(out)
            took = self._when_idle() - began
            if not all(self._torch.equal(out, right) for out in outs):
                raise WrongResult
            return len(outs) * amount / took

        rate()  # To warm up.
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            slice_end, rates = min(time.monotonic() + SLICE_S, end), [rate()]
            while time.monotonic() < slice_end:
                rates.append(rate())
            # The median, since a batch also takes long when the host keeps this process waiting.
            say(id=f"gpu{self._index}_{name}", value=median(rates))

    def _when_idle(self) -> float:
        self._torch.cuda.synchronize()
        return time.perf_counter()


def driver_status() -> int:
    """CUDA's own code for making and using a context. PyTorch raises alike for a bad GPU and a bad install."""
    try:
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    except OSError:
        return 0
    return int(
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuCtxSynchronize()
    )


def serve(gpu: dict[str, Any], orders: Connection) -> None:
    """Answers each stage with what went wrong in it."""
    worker = GpuStages(gpu)
    trouble: dict[str, str] = {}
    while not trouble:
        stage, *arguments = orders.recv()
        try:
            getattr(worker, stage)(*arguments)
        except WrongResult:
            trouble = {"broken": "gave a wrong result"}
        except Exception as error:  # noqa: BLE001
            why = (str(error).strip() or repr(error)).splitlines()[0]
            status = driver_status() if stage != "import_torch" else 0
            trouble = {"broken": f"cannot run CUDA: {why} (code {status})", "fix": FIXES.get(status, "")}
            if status in (0, OUT_OF_MEMORY):
                trouble = {"skipped": f"could not be loaded: {why}"}
        orders.send(trouble)


def page_faults() -> list[list[str]]:
    stats = (Path(f"/proc/{child.pid}/stat").read_text() for child in multiprocessing.active_children())
    return sorted(stat.rpartition(")")[2].split()[7:10] for stat in stats)


def run(workers: dict[Connection, dict[str, Any]], stage: str, *seconds: float) -> None:
    """On all that are still sound at once. What goes wrong is added to the GPU's entry."""
    waiting = [orders for orders, gpu in workers.items() if not {"skipped", "broken"} & gpu.keys()]
    for orders in waiting:
        with suppress(OSError):
            orders.send((stage, *seconds))
    faults, deadline = page_faults(), time.monotonic() + sum(seconds) + HANG_S
    while waiting and time.monotonic() < deadline:
        ready = wait(waiting, SLICE_S)
        for orders in [each for each in waiting if each in ready]:
            waiting.remove(orders)
            try:
                workers[orders].update(orders.recv())
            except (EOFError, OSError):
                workers[orders].update(skipped="could not be loaded: PyTorch crashed or was killed")
        if not seconds and faults != (faults := page_faults()):
            deadline = time.monotonic() + HANG_S
    for orders in waiting:
        hung = {"broken": f"hung, with no answer for {HANG_S:.0f} s"}
        workers[orders].update(
            {"skipped": "could not be loaded: `import torch` hangs"} if stage == "import_torch" else hung
        )


def tell(gpus: list[dict[str, Any]]) -> None:
    for key in ("skipped", "broken"):
        alike: dict[str, list[str]] = {}
        for gpu in gpus:
            if key in gpu:
                alike.setdefault(gpu[key], []).append(str(gpu["index"]))
        if told := [f"GPU{'s' * (len(each) > 1)} {', '.join(each)} {why}" for why, each in alike.items()]:
            say(**{key: ". ".join(told)})
    # A setting is the answer only if it accounts for all that failed.
    if (fixes := [gpu.get("fix") for gpu in gpus if "broken" in gpu]) and all(fixes):
        say(fix=fixes[0])


def main(gpus: list[dict[str, Any]], seconds: float) -> None:
    workers = {}
    for gpu in (each for each in gpus if "id" in each):
        orders, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=serve, args=(gpu, theirs)).start()
        theirs.close()
        workers[orders] = gpu
    run(workers, "import_torch")
    run(workers, "start")
    say()
    tell(gpus)
    run(workers, "matmul", 0.85 * seconds)
    run(workers, "memory_copy", 0.05 * seconds)
    # One at a time, since GPUs share a PCIe switch.
    for orders, gpu in workers.items():
        run({orders: gpu}, "host_copy", 0.1 * seconds / len(workers))
    tell(gpus)
    for child in multiprocessing.active_children():
        child.kill()
    # An ordinary exit would wait for a process that is stuck in the driver.
    os._exit(0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), float(sys.argv[2]))
