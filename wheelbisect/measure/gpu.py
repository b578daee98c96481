"""Finds the GPU through NVML, which starts no CUDA context."""

import os
import sys
from dataclasses import dataclass

import pynvml

from wheelbisect.errors import CannotRunError

_WITHOUT_GPU = (
    "To see the tool work without a GPU: wheelbisect grid --matrix numpy-unique\n"
    "To run this same command on the CPU, add --device cpu."
)


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    driver: str
    cuda_major: int
    # CUDA_VISIBLE_DEVICES with this card first. UUIDs mean the same to NVML and to CUDA.
    visible: tuple[str, ...]


def require_linux() -> None:
    if sys.platform != "linux":
        raise CannotRunError(
            f"wheelbisect runs on Linux and WSL2, not on {sys.platform}",
            "Windows builds of torch bundle their own cuDNN, so it cannot be varied: use WSL2.",
        )


def find_gpu(number: int) -> Gpu:
    """The visible card `number`, counted in nvidia-smi's order."""
    try:
        pynvml.nvmlInit()
        try:
            return _describe(number)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        raise _unusable("no NVIDIA driver was found (libnvidia-ml.so.1 is missing)") from None
    except pynvml.NVMLError as error:
        raise _unusable(f"the NVIDIA driver answered: {error}") from None


def _describe(number: int) -> Gpu:
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    cards = {pynvml.nvmlDeviceGetUUID(handle): handle for handle in handles}
    if not cards:
        raise _unusable("the NVIDIA driver sees no GPU")
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = list(cards) if setting is None else _visible(setting, list(cards))
    if not visible:
        raise _unusable(f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU")
    if number >= len(visible):
        raise _unusable(
            f"there is no cuda:{number}, as the last visible is cuda:{len(visible) - 1}"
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


def _unusable(reason: str) -> CannotRunError:
    return CannotRunError(f"there is no usable GPU: {reason}", _WITHOUT_GPU)
