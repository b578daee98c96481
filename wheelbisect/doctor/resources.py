"""Whether the driver, the GPU's memory and the disk will do, and whether the GPU is free."""

from collections.abc import Iterator

from wheelbisect import nvidia
from wheelbisect.doctor.check import Check
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.usage import Usage
from wheelbisect.plan.settings import Settings

_GIB = 2**30
# The built-in workloads' tensors, a CUDA context and cuDNN's workspace.
_BUILT_IN_MEMORY = 1.5 * _GIB
_BUSY_SHARE = 0.1
_LEAST_DISK = 0.1 * _GIB
_TORCH_DISK = 5 * _GIB  # with its CUDA libraries
_RELEASE_DISK = 1 * _GIB  # each further cuDNN or cuBLAS


def check_driver(gpu: Gpu, settings: Settings) -> Iterator[Check]:
    """A job that installs no CUDA library may bring its own, of any age."""
    uses_wheels = settings.needs_torch or settings.libraries
    needed = settings.cuda or nvidia.CUDA_MAJORS[0]
    supports = f"driver {gpu.driver} supports CUDA {gpu.cuda_major}"
    if gpu.cuda_major < needed and (settings.cuda or uses_wheels):
        message = f"{supports} at most, and this job needs CUDA {needed}"
        yield Check("driver", "error", message, driver_tip(needed))
    else:
        yield Check("driver", "ok", supports)


def driver_tip(cuda: int) -> str:
    older = f", or choose releases for CUDA {cuda - 1}" if cuda - 1 in nvidia.CUDA_MAJORS else ""
    return f"Update the NVIDIA driver to {nvidia.OLDEST_DRIVERS[cuda]} or later{older}."


def check_usage(usage: Usage, settings: Settings) -> Iterator[Check]:
    others = bool(usage.processes) or usage.busy_share >= _BUSY_SHARE
    if usage.total is not None and usage.free is not None:
        free = f"{_gib(usage.free)} of the GPU's {_gib(usage.total)} is free"
        if usage.free >= _BUILT_IN_MEMORY:
            yield Check("memory", "ok", free)
        else:
            is_held = others and usage.total >= _BUILT_IN_MEMORY
            yield Check(
                "memory",
                "error" if any(each.is_built_in for each in settings.workloads) else "warning",
                f"only {free}, and the built-in workloads need {_gib(_BUILT_IN_MEMORY)}",
                "Stop the other processes on it, or choose another with --device cuda:N."
                if is_held
                else "Use a larger card, or a small --workload of your own.",
            )
    if others:
        named = f" (process {', '.join(map(str, usage.processes))})" if usage.processes else ""
        yield Check(
            "processes",
            "warning",
            f"another process is on the GPU{named}, which is {usage.busy_share:.0%} busy",
            "Its work blurs the timings. Stop it, or choose another card with --device cuda:N.",
        )
    else:
        yield Check("processes", "ok", "no other process is seen on the GPU")


def check_disk(settings: Settings, free: int) -> Iterator[Check]:
    """Rough, since the wheels are not listed yet. `plan` gives the exact size."""
    is_empty = not any(settings.cache_dir.glob("envs/*/"))
    installs_torch = settings.needs_torch and settings.gpu is not None and not settings.base
    least = _TORCH_DISK if installs_torch and is_empty else _LEAST_DISK
    varies_large = settings.libraries or "torch" in settings.ranges
    message = f"{_gib(free)} of disk is free for the cache"
    tip = "Free some, or give a --cache-dir on a larger disk."
    if free < least:
        yield Check("disk", "error", f"only {message}, and this job needs {_gib(least)}", tip)
    elif varies_large and free < least + 10 * _RELEASE_DISK:
        message = f"only {message}, and each cuDNN or cuBLAS takes up to {_gib(_RELEASE_DISK)}"
        yield Check("disk", "warning", message, f"`wheelbisect plan` gives the total. {tip}")
    else:
        yield Check("disk", "ok", message)


def _gib(count: float) -> str:
    return f"{count / _GIB:.1f} GiB"
