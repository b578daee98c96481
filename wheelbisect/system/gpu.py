"""Finds the GPU through NVML, which starts no CUDA context, or the true reason for none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pynvml

from wheelbisect.errors import CannotRunError
from wheelbisect.system.host import NVML, WSL_FOLDER, HostSystem

_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_OTHER_CAUSES = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA driver's libraries and its kernel module are of different versions",
        "The driver was updated while it was running: reboot.",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "this user may not open the GPU",
        "Get access to /dev/nvidia*: on a cluster, ask for a GPU; else join the `video` group.",
    ),
}


class NoGpuError(CannotRunError):
    pass


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA card, and its driver."""

    name: str
    sm: int
    driver: str
    cuda_major: int
    visible: tuple[str, ...]  # UUIDs, with this card first
    numbered: tuple[str, ...] = ()  # all cards in the order of their bus, if each one answered

    @property
    def variables(self) -> dict[str, str]:
        """The variables that choose the cards for a job.

        vLLM and DeepSpeed read only numbers. UUIDs are for where those might be other cards.
        """
        if not {*self.visible} <= {*self.numbered}:
            return {"CUDA_VISIBLE_DEVICES": ",".join(self.visible)}
        numbers = ",".join(str(self.numbered.index(uuid)) for uuid in self.visible)
        return {"CUDA_VISIBLE_DEVICES": numbers, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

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
    cards, errors = {}, []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            cards[pynvml.nvmlDeviceGetUUID(handle)] = handle
        except pynvml.NVMLError as error:  # CUDA too passes over one that is denied or lost
            errors.append(error)
    if errors and not cards:
        raise errors[0]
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
        numbered=() if errors else tuple(cards),
    )


def _visible(setting: str, uuids: list[str]) -> list[str]:
    """The cards that CUDA_VISIBLE_DEVICES names by number or UUID, up to its first bad entry."""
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


@dataclass
class Usage:
    """How much of a GPU is in use."""

    total: int | None = None  # bytes; None where the GPU shares the host's memory
    free: int | None = None
    processes: list[int] = field(default_factory=list)  # a container may see none of them
    busy_share: float = 0


def read_usage(gpu: Gpu) -> Usage:
    """Reads a GPU's usage. MIG slices, WSL2 and unified memory each leave some of it unanswered."""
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


def require_gpu(number: int, here: HostSystem) -> Gpu:
    try:
        gpu = find_gpu(number)
    except pynvml.NVMLError as error:
        raise NoGpuError(*_why_no_gpu(error, here)) from None
    if not gpu:
        raise NoGpuError(*_without_card(here))
    return gpu


def has_no_card(here: HostSystem) -> bool:
    """Whether the machine has no card at all, not even one that is hidden or lacks its driver."""
    if here.shows_card:
        return False
    try:
        with nvml():
            if pynvml.nvmlDeviceGetCount():
                return False
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_DRIVER_NOT_LOADED:
            return bool(error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    return here.lacks_card  # a driver was installed, so only the bus can say that it has no card


def _why_no_gpu(error: pynvml.NVMLError, here: HostSystem) -> tuple[str, str]:
    """The cause of NVML's error, and a tip."""
    if error.value not in _ABSENT:
        answer = f"the NVIDIA driver answered: {error}", "See what nvidia-smi and dmesg say."
        return _OTHER_CAUSES.get(error.value, answer)
    has_library = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    if folder := here.mounted_driver:
        if not has_library:
            cause = f"the driver is in {folder}, which is not on the loader path"
            return cause, f"export LD_LIBRARY_PATH={folder}:$LD_LIBRARY_PATH"
        if folder == WSL_FOLDER:
            cause = f"a Linux driver's {NVML} hides the one that Windows lends to WSL2"
            return cause, f"Remove the Linux driver, or put {folder} first on LD_LIBRARY_PATH."
    if here.is_wsl and not here.is_container:
        return (
            f"this is WSL, and Windows has lent it no NVIDIA driver in {WSL_FOLDER}",
            "Install the driver on Windows, not in Linux, and use WSL2: `wsl --update`.",
        )
    if here.is_container and here.has_device_files and not has_library:
        cause = f"this container has the GPU, but not the driver's {NVML}"
        return cause, "Start it with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
    if here.is_container or here.lacks_card:
        return _without_card(here)
    if has_library:
        return (
            "the NVIDIA driver is installed, but its kernel module is not loaded",
            "Run `sudo modprobe nvidia`, or reboot. Secure Boot refuses an unsigned module.",
        )
    return f"no NVIDIA driver was found ({NVML} is missing)", "Install NVIDIA's driver."


def _without_card(here: HostSystem) -> tuple[str, str]:
    if here.lacks_card and not here.is_wsl:
        return "this machine has no NVIDIA card", "Run it on one that has."
    if here.is_container:
        return (
            "this container was started without the GPU",
            "Start it with `docker run --gpus all` or `apptainer exec --nv`, or request"
            " nvidia.com/gpu for its pod.",
        )
    return "the NVIDIA driver sees no GPU", "On a cluster, ask for one: `srun --gpus 1`."
