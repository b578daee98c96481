"""The checks that come before any download. They import little, so a refusal comes at once."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wheelbisect.disk import free_disk
from wheelbisect.doctor.check import Check
from wheelbisect.doctor.driver import require_gpu
from wheelbisect.doctor.resources import check_disk, check_driver, check_usage
from wheelbisect.doctor.shadows import check_preloads
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.gpu import Gpu, NoGpuError
from wheelbisect.measure.usage import Usage, read_usage
from wheelbisect.plan.settings import Settings

if TYPE_CHECKING:
    from wheelbisect.doctor.machine import Machine

_WITHOUT_GPU = (
    "To see the tool work without a GPU: wheelbisect grid --matrix numpy-unique\n"
    "To run this same command on the CPU, add --device cpu."
)


@dataclass(frozen=True)
class Preflight:
    here: Surroundings
    gpus: list[Gpu]  # also where the job is for the CPU
    usage: Usage
    checks: list[Check]
    node: "Machine | None" = None  # where the checks were made in a Slurm job

    @property
    def gpu(self) -> Gpu | None:
        return self.gpus[0] if self.gpus else None

    def describe(self) -> "Machine":
        from wheelbisect.doctor.machine import describe_machine

        return self.node or describe_machine(self.here, self.gpu, self.usage)

    def require_success(self) -> None:
        for check in self.checks:
            if check.status == "error":
                raise CannotRunError(check.message, check.tip)


def preflight(settings: Settings, here: Surroundings) -> Preflight:
    gpus, usages, checks = [], [], []
    try:
        for number in settings.gpus or [0]:
            gpus.append(require_gpu(number, here))
            usages.append(read_usage(gpus[-1]))
    except NoGpuError as error:
        if settings.gpus:
            message, tip = f"there is no usable GPU: {error}", f"{error.tip}\n{_WITHOUT_GPU}"
            checks.append(Check("gpu", "error", message, tip))
    for number, gpu, usage in zip(settings.gpus, gpus, usages, strict=False):
        checks.append(_check_model(number, gpu, gpus[0]))
        checks += check_driver(gpu, settings) if gpu is gpus[0] else ()
        checks += check_usage(usage, settings)
    if len(gpus) > 1:  # no sample may stray onto a card on which another is being timed
        gpus = [replace(gpu, visible=gpu.visible[:1]) for gpu in gpus]
    checks += [*check_disk(settings, free_disk(settings.cache_dir)), *check_preloads(here)]
    return Preflight(here, gpus, usages[0] if usages else Usage(), checks)


def _check_model(number: int, gpu: Gpu, first: Gpu) -> Check:
    message = f"cuda:{number} is {gpu.name}, sm_{gpu.sm}"
    if gpu.model == first.model:
        return Check("gpu", "ok", message)
    tip = "A release may be slow on one model only, so give --gpus of one model."
    return Check("gpu", "error", f"{message}, unlike the first, which is {first.name}", tip)
