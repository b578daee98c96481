"""Finds the GPU through NVML, which starts no CUDA context."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pynvml

from wheelbisect.errors import CannotRunError


class NoGpuError(CannotRunError):
    pass


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    driver: str
    cuda_major: int
    # CUDA_VISIBLE_DEVICES with this card first. UUIDs mean the same to NVML and to CUDA.
    visible: tuple[str, ...]

    @property
    def model(self) -> str:
        return f"{self.name} with driver {self.driver}"


@contextmanager
def nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


@nvml()
def find_gpu(number: int) -> Gpu | None:
    """The visible card `number`, counted in nvidia-smi's order. None if the driver has no card."""
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    cards = {pynvml.nvmlDeviceGetUUID(handle): handle for handle in handles}
    if not cards:
        return None
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = list(cards) if setting is None else _visible(setting, list(cards))
    if not visible:
        raise NoGpuError(
            f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU",
            f"Unset it, or set it to a number below {len(cards)}.",
        )
    if number >= len(visible):
        hidden = f" with CUDA_VISIBLE_DEVICES={setting!r}" if len(visible) < len(cards) else ""
        raise NoGpuError(
            f"there is no cuda:{number}, as the last visible{hidden} is cuda:{len(visible) - 1}",
            "Choose another --device.",
        )
    uuid = visible.pop(number)
    card = cards.get(uuid) or pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(
        pynvml.nvmlDeviceGetHandleByUUID(uuid)
    )
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
    return Gpu(
        name=pynvml.nvmlDeviceGetName(card),
        sm=major * 10 + minor,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda_major=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
        visible=(uuid, *visible),
    )


def _visible(setting: str, uuids: list[str]) -> list[str]:
    """As CUDA reads the variable: numbers or UUID prefixes, up to the first invalid entry."""
    visible = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdigit():
            matches = uuids[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-"):
            matches = [entry]
        else:
            matches = [uuid for uuid in uuids if entry and uuid.startswith(entry)]
        if len(matches) != 1:
            break
        visible += matches
    return visible
