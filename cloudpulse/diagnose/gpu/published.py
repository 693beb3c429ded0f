"""What a healthy one of the GPUs that EC2 sells delivers under `check --load`."""

from __future__ import annotations

from typing import NamedTuple

from cloudpulse.diagnose.change import Change
from cloudpulse.model.records import Gpus

# Of the datasheet's figure. Random matrices run a card into its power cap, soonest one that lives on the slot's 75 W.
OF_THE_PRODUCT, ON_SLOT_POWER, OF_THE_MEMORY = 0.6, 0.35, 0.7
# In GB/s: eight lanes of PCIe 3, the least that EC2 wires. A GPU cannot see the narrowest link on its way to the host.
FROM_THE_HOST = 5.0


class Figures(NamedTuple):
    matmul: float | None = None
    memory_copy: float | None = None
    host_copy: float | None = None


def _from_datasheet(tflops: float, gb_per_s: float, reached: float = OF_THE_PRODUCT) -> Figures:
    return Figures(reached * tflops, OF_THE_MEMORY * gb_per_s, FROM_THE_HOST)


# Dense float16, and memory bandwidth. By the whole name, since a fraction of a card has a longer one.
FIGURES = {
    "Tesla T4": _from_datasheet(65, 320, ON_SLOT_POWER),
    "NVIDIA T4G": _from_datasheet(65, 320, ON_SLOT_POWER),
    "NVIDIA L4": _from_datasheet(121, 300, ON_SLOT_POWER),
    "NVIDIA A10G": _from_datasheet(70, 600),
    "NVIDIA L40S": _from_datasheet(362, 864),
    "Tesla V100-SXM2-16GB": _from_datasheet(125, 900),
    "Tesla V100-SXM2-32GB": _from_datasheet(125, 900),
    "NVIDIA A100-SXM4-40GB": _from_datasheet(312, 1555),
    "NVIDIA A100-SXM4-80GB": _from_datasheet(312, 2039),
    "NVIDIA H100 80GB HBM3": _from_datasheet(989, 3350),
    "NVIDIA H200": _from_datasheet(989, 4800),
    "NVIDIA B200": _from_datasheet(2250, 7700),
}


def model_of(now: Change, index: str) -> str:
    gpus = now.record(Gpus)
    return next((name for place, name in enumerate(gpus.names if gpus else ()) if str(place) == index), "")


def published_for(now: Change, index: str) -> Figures:
    return FIGURES.get(model_of(now, index), Figures())
