"""Finds the GPU, or the true reason why there is none. NVML gives one answer for many causes."""

import pynvml

from wheelbisect.doctor.surroundings import NVML, WSL_FOLDER, Surroundings
from wheelbisect.measure.gpu import Gpu, NoGpuError, find_gpu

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


def require_gpu(number: int, here: Surroundings) -> Gpu:
    try:
        gpu = find_gpu(number)
    except pynvml.NVMLError as error:
        raise NoGpuError(*_explain(error, here)) from None
    if not gpu:
        raise NoGpuError(*_without_card(here))
    return gpu


def _explain(error: pynvml.NVMLError, here: Surroundings) -> tuple[str, str]:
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


def _without_card(here: Surroundings) -> tuple[str, str]:
    if here.lacks_card and not here.is_wsl:
        return "this machine has no NVIDIA card", "Run it on one that has."
    if here.is_container:
        return (
            "this container was started without the GPU",
            "Start it with `docker run --gpus all` or `apptainer exec --nv`, or request"
            " nvidia.com/gpu for its pod.",
        )
    return "the NVIDIA driver sees no GPU", "On a cluster, ask for one: `srun --gpus 1`."
