"""Checks what was asked, and the GPU. It imports little, so that a refusal comes at once."""

import time
from dataclasses import dataclass

from wheelbisect.cli.outputs import Outputs
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.gpu import find_gpu, require_linux
from wheelbisect.plan.host import Host
from wheelbisect.plan.matrix import Options, load_matrix, override
from wheelbisect.plan.requirement_files import expand_requirement_files
from wheelbisect.plan.settings import Settings, read_settings


@dataclass(frozen=True)
class Request:
    options: Options
    settings: Settings
    outputs: Outputs
    host: Host
    started: float


def read_request(flags: Options, needs_gpu: bool) -> Request:
    started = time.monotonic()
    options = override(load_matrix(flags["matrix"][-1]), flags) if "matrix" in flags else flags
    options = expand_requirement_files(options)
    settings, outputs = read_settings(options), Outputs(options)
    require_linux()
    try:
        gpu = None if settings.gpu is None else find_gpu(settings.gpu)
    except CannotRunError:
        if needs_gpu:
            raise
        gpu = None
    return Request(options, settings, outputs, Host(gpu), started)
