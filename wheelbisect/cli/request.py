"""Checks what was asked, and the machine. It imports little, so that a refusal comes at once."""

import time
from dataclasses import dataclass
from pathlib import Path

from wheelbisect.cli.outputs import Outputs
from wheelbisect.doctor.preflight import Preflight, preflight
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.errors import BadInputError
from wheelbisect.plan.matrix import Options, load_matrix, one, override
from wheelbisect.plan.requirement_files import expand_requirement_files
from wheelbisect.plan.settings import Settings, read_settings


@dataclass(frozen=True)
class Request:
    options: Options
    settings: Settings
    outputs: Outputs
    machine: Preflight
    started: float

    def path(self, key: str) -> Path | None:
        word = one(self.options, key)
        return Path(word).expanduser() if word else None


def read_request(name: str, flags: Options) -> Request:
    started = time.monotonic()
    options = override(load_matrix(flags["matrix"][-1]), flags) if "matrix" in flags else flags
    options = expand_requirement_files(options)
    settings = read_settings(options, needs_axes=name != "doctor")
    outputs = Outputs(options, of_result=name in ("grid", "bisect"))
    on_cluster = settings.slurm and name in ("grid", "bisect", "doctor")
    machine = _probe_node(settings) if on_cluster else preflight(settings, Surroundings())
    request = Request(options, settings, outputs, machine, started)
    if name == "fetch":
        _check_fetch(request)
    if name in ("grid", "bisect"):
        request.machine.require_success()
    return request


def _probe_node(settings: Settings) -> Preflight:
    from wheelbisect.cli.console import show_progress
    from wheelbisect.cluster.probe import probe_node

    with show_progress() as progress:
        return probe_node(settings, progress)


def _check_fetch(request: Request) -> None:
    settings, dest = request.settings, request.path("dest")
    if not dest:
        raise BadInputError("fetch needs a folder to fill", "Add --dest DIR.")
    if dest.exists() and not dest.is_dir():
        raise BadInputError(f"--dest {dest} is a file", "Give a folder.")
    if request.path("target") and (settings.base or any(map(settings.places, settings.ranges))):
        raise BadInputError(
            "--base, `system` and library folders would be read here, and not on the --target",
            "Fetch the versions alone. The run there takes from the folder only what it lacks.",
        )
