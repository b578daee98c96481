"""The checks that come before any download. They import little, so a refusal comes at once."""

from dataclasses import dataclass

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

_WITHOUT_GPU = (
    "To see the tool work without a GPU: wheelbisect grid --matrix numpy-unique\n"
    "To run this same command on the CPU, add --device cpu."
)


@dataclass(frozen=True)
class Preflight:
    here: Surroundings
    gpu: Gpu | None  # also where the job is for the CPU
    usage: Usage
    checks: list[Check]

    def require_success(self) -> None:
        for check in self.checks:
            if check.status == "error":
                raise CannotRunError(check.message, check.tip)


def preflight(settings: Settings, here: Surroundings) -> Preflight:
    gpu, usage, checks = None, Usage(), []
    try:
        gpu = require_gpu(settings.gpu or 0, here)
        usage = read_usage(gpu)
    except NoGpuError as error:
        if settings.gpu is not None:
            message, tip = f"there is no usable GPU: {error}", f"{error.tip}\n{_WITHOUT_GPU}"
            checks.append(Check("gpu", "error", message, tip))
    if gpu and settings.gpu is not None:
        checks.append(Check("gpu", "ok", f"cuda:{settings.gpu} is {gpu.name}, sm_{gpu.sm}"))
        checks += [*check_driver(gpu, settings), *check_usage(usage, settings)]
    checks += [*check_disk(settings, free_disk(settings.cache_dir)), *check_preloads(here)]
    return Preflight(here, gpu, usage, checks)
