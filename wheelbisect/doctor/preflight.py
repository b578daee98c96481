"""The checks that come before any download. They import little, so a refusal comes at once."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.doctor.device import NO_CARD
from wheelbisect.documents import Card, Check, Cpu, Driver, MachineReport, System
from wheelbisect.errors import CannotRunError
from wheelbisect.result import FORMAT, Machine
from wheelbisect.system.disk import free_disk
from wheelbisect.system.gpu import Gpu, NoGpuError, Usage, read_usage, require_gpu
from wheelbisect.system.host import HostSystem, this_platform

_WITHOUT_GPU = (
    "To see the tool work without a GPU: wheelbisect grid --matrix numpy-unique\n"
    "To run this same command on the CPU, add --device cpu."
)

_GIB = 2**30
# The built-in workloads' tensors, a CUDA context and cuDNN's workspace.
_BUILT_IN_MEMORY = 1.5 * _GIB
_BUSY_SHARE = 0.1
_LEAST_DISK = 0.1 * _GIB
_TORCH_DISK = 5 * _GIB  # with its CUDA libraries
_RELEASE_DISK = 1 * _GIB  # each further cuDNN or cuBLAS


@dataclass(frozen=True)
class Preflight:
    """The machine as it was found before a run, and the checks that were made of it."""

    here: HostSystem
    gpus: list[Gpu]  # also where the job is for the CPU
    usage: Usage
    checks: list[Check]
    node: MachineReport | None = None  # where the checks were made in a Slurm job
    lacks_card: bool = False  # and that is why the job is on the CPU

    @property
    def gpu(self) -> Gpu | None:
        return self.gpus[0] if self.gpus else None

    def describe(self) -> MachineReport:
        return self.node or _describe_machine(self.here, self.gpu, self.usage)

    def summarise(self, on_gpu: bool) -> Machine:
        """The machine as a result records it."""
        found = self.describe()
        gpu = self.gpu if on_gpu else None
        return Machine(
            gpu=gpu.name if gpu else None,
            driver=gpu.driver if gpu else None,
            platform=f"{platform.system()} {platform.machine()}",
            os=found.os.name + (" in WSL" if found.os.wsl else ""),
            cpu=found.cpu.model,
            cores=found.cpu.cores,
            memory_bytes=found.memory_bytes,
            gpu_memory_bytes=found.gpu.memory_bytes if gpu and found.gpu else None,
            gpu_architecture=f"sm_{gpu.sm}" if gpu else None,
            lacks_card=self.lacks_card,
        )

    def require_success(self) -> None:
        for check in self.checks:
            if check.status == "error":
                raise CannotRunError(check.message, check.tip)


def preflight(config: Config, here: HostSystem) -> Preflight:
    gpus, usages, checks = [], [], []
    try:
        for number in config.gpus or [0]:
            gpus.append(require_gpu(number, here))
            usages.append(read_usage(gpus[-1]))
    except NoGpuError as error:
        if config.gpus:
            message, tip = f"there is no usable GPU: {error}", f"{error.tip}\n{_WITHOUT_GPU}"
            checks.append(Check("gpu", "error", message, tip))
    if config.lacks_card:
        checks.append(Check("gpu", "ok", NO_CARD))
    for number, gpu, usage in zip(config.gpus, gpus, usages, strict=False):
        checks.append(_check_model(number, gpu, gpus[0]))
        if gpu is gpus[0]:
            checks += check_driver(gpu, config)
        checks += check_usage(usage, config)
    if len(gpus) > 1:  # no sample may stray onto a card on which another is being timed
        gpus = [replace(gpu, visible=gpu.visible[:1]) for gpu in gpus]
    checks += [*check_disk(config, free_disk(config.cache_dir)), *check_preloads(here)]
    return Preflight(here, gpus, usages[0] if usages else Usage(), checks, None, config.lacks_card)


def _check_model(number: int, gpu: Gpu, first: Gpu) -> Check:
    message = f"cuda:{number} is {gpu.name}, sm_{gpu.sm}"
    if gpu.model == first.model:
        return Check("gpu", "ok", message)
    tip = "A release may be slow on one model only, so give --gpus of one model."
    return Check("gpu", "error", f"{message}, unlike the first, which is {first.name}", tip)


def check_driver(gpu: Gpu, config: Config) -> Iterator[Check]:
    """Checks the driver's age. A job that installs no CUDA library may bring one of any age."""
    uses_wheels = config.needs_torch or config.libraries
    needed = config.cuda or nvidia.CUDA_MAJORS[0]
    supports = f"driver {gpu.driver} supports CUDA {gpu.cuda_major}"
    if gpu.cuda_major < needed and (config.cuda or uses_wheels):
        message = f"{supports} at most, and this job needs CUDA {needed}"
        yield Check("driver", "error", message, driver_tip(needed))
    else:
        yield Check("driver", "ok", supports)


def driver_tip(cuda: int) -> str:
    older = f", or choose releases for CUDA {cuda - 1}" if cuda - 1 in nvidia.CUDA_MAJORS else ""
    return f"Update the NVIDIA driver to {nvidia.OLDEST_DRIVERS[cuda]} or later{older}."


def check_usage(usage: Usage, config: Config) -> Iterator[Check]:
    others = bool(usage.processes) or usage.busy_share >= _BUSY_SHARE
    if usage.total is not None and usage.free is not None:
        free = f"{_gib(usage.free)} of the GPU's {_gib(usage.total)} is free"
        if usage.free >= _BUILT_IN_MEMORY:
            yield Check("memory", "ok", free)
        else:
            if others and usage.total >= _BUILT_IN_MEMORY:
                tip = "Stop the other processes on it, or choose another with --device cuda:N."
            else:
                tip = "Use a larger card, or a small --workload of your own."
            message = f"only {free}, and the built-in workloads need {_gib(_BUILT_IN_MEMORY)}"
            uses_built_in = any(each.is_built_in for each in config.workloads)
            yield Check("memory", "error" if uses_built_in else "warning", message, tip)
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


def check_disk(config: Config, free: int) -> Iterator[Check]:
    """Checks the free disk, roughly: the wheels are not listed yet. `plan` gives the exact size."""
    is_empty = not any(config.cache_dir.glob("envs/*/"))
    has_base = config.base or config.options.good
    installs_torch = config.needs_torch and config.gpu is not None and not has_base
    least = _TORCH_DISK if installs_torch and is_empty else _LEAST_DISK
    varies_large = config.libraries or "torch" in config.ranges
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


def _describe_machine(here: HostSystem, gpu: Gpu | None, usage: Usage) -> MachineReport:
    name = platform.system()
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return MachineReport(
        format=FORMAT,
        gpu=Card(gpu.name, gpu.sm, usage.total, len(gpu.visible)) if gpu else None,
        driver=Driver(gpu.driver, gpu.cuda_major) if gpu else None,
        cpu=Cpu(here.cpu, len(os.sched_getaffinity(0)), this_platform().machine),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        os=System(name, platform.release(), here.is_wsl, here.is_container),
        python=platform.python_version().rstrip("+"),
        platform_tags=list(this_platform().tags),
    )


def check_preloads(here: HostSystem) -> Iterator[Check]:
    """Warns of preloaded libraries, which an environment's loader path cannot keep out."""
    for file, setting in here.preloaded.items():
        for library, pattern in nvidia.LIBRARY_FILES.items():
            if pattern.match(Path(file).name):
                yield Check(
                    "libraries",
                    "warning",
                    f"{setting} puts {file} in place of each {nvidia.TITLES[library]} installed",
                    f"Take it out of {setting}, or those environments will be wrong-library.",
                )
