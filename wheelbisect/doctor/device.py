"""Chooses the CPU for a job that needs no GPU, on a machine that has none."""

import re
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelbisect.config.options import RunOptions
from wheelbisect.config.settings import Config
from wheelbisect.system.gpu import has_no_card
from wheelbisect.system.host import HostSystem

NO_CARD = "this machine has no NVIDIA card, so the job runs on the CPU"

_GPU_PACKAGE = re.compile(
    r"nvidia-.*|cuda-.*|cupy.*|pycuda|tensorrt.*|flash-attn|.*-(gpu|cuda\d*x?|cu\d+)(-.*)?"
)
# torch and XGBoost bring these to every Linux machine, so in a freeze they say nothing.
_BROUGHT_ALONG = ("nvidia-", "cuda-")
_GPU_EXTRA = re.compile(r"cuda|gpu|^cu\d")
_GPU_VARIABLE = re.compile("CUDA|CUDNN|CUBLAS|NCCL|NVIDIA")


def choose_device(config: Config, here: HostSystem) -> Config:
    """Adds `--device cpu` where it applies, so that the report's command and `explain` keep it."""
    words = config.options.words
    if "device" in words or "gpus" in words or config.slurm:
        return config
    if _needs_gpu(config) or not has_no_card(here):
        return config
    options = RunOptions.of({**words, "device": ["cpu"]})
    return replace(config, options=options, gpus=(), lacks_card=True)


def _needs_gpu(config: Config) -> bool:
    if config.libraries or config.cuda or config.options.cpu_reference:
        return True
    for workload in config.workloads:
        if workload.calls:
            return True
        if workload.is_built_in and any("device" in case for case in workload.cases.values()):
            return True
    for name, values in config.variables.items():
        if len(values) > 1 and _GPU_VARIABLE.search(name):
            return True
    return _names_gpu_package(config)


def _names_gpu_package(config: Config) -> bool:
    listed = list(config.contents.requirements)
    named = [each for each in config.extra_requirements if each not in listed]
    for workload in config.workloads:
        named += workload.requirements
    named += map(Requirement, config.ranges)
    for state in config.contents.states:
        listed += [Requirement(each.name) for each in state.packages if each.name]
    for each in listed:
        if not canonicalize_name(each.name).startswith(_BROUGHT_ALONG):
            named.append(each)
    return any(map(_is_for_gpu, named))


def _is_for_gpu(requirement: Requirement) -> bool:
    if _GPU_PACKAGE.fullmatch(canonicalize_name(requirement.name)):
        return True
    return any(_GPU_EXTRA.search(extra.lower()) for extra in requirement.extras)
