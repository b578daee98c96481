"""How much of a GPU is taken, before a run starts."""

from contextlib import suppress
from dataclasses import dataclass, field

import pynvml

from wheelbisect.measure.gpu import Gpu, nvml


@dataclass
class Usage:
    total: int | None = None  # bytes; None where the GPU shares the host's memory
    free: int | None = None
    processes: list[int] = field(default_factory=list)  # a container may see none of them
    busy_share: float = 0


def read_usage(gpu: Gpu) -> Usage:
    """MIG slices, WSL2 and unified memory each leave some of these unanswered."""
    usage = Usage()
    with suppress(pynvml.NVMLError), nvml():
        card = pynvml.nvmlDeviceGetHandleByUUID(gpu.visible[0])
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(card)
            usage.total, usage.free = memory.total, memory.free
        with suppress(pynvml.NVMLError):
            usage.processes = [p.pid for p in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
        usage.busy_share = pynvml.nvmlDeviceGetUtilizationRates(card).gpu / 100
    return usage
