"""The machine that a plan is for: this one, or the host that `fetch --target` names."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from wheelbisect.documents import MachineReport
from wheelbisect.errors import BadInputError
from wheelbisect.result import FORMAT, Versioned
from wheelbisect.system.disk import read_small_text
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import Platform, this_platform


@dataclass(frozen=True)
class Target:
    gpu: Gpu | None = None
    platform: Platform = field(default_factory=this_platform)
    python: Version | None = None  # set for another machine, where no other Python can be had


def read_target(path: Path, needs_gpu: bool) -> Target:
    """The host that wrote this report."""
    tip = "On that host, run: wheelbisect doctor --json host.json"
    text = read_small_text(path, "machine report")
    try:
        found = msgspec.json.decode(text, type=Versioned).format
        if found > FORMAT:
            raise BadInputError(f"{path.name} has the newer format {found}", "Update wheelbisect.")
        machine = msgspec.json.decode(text, type=MachineReport)
        python = Version(machine.python)
    except (msgspec.DecodeError, InvalidVersion) as error:
        raise BadInputError(f"{path.name} is no machine report: {error}", tip) from None
    card, driver = machine.gpu, machine.driver
    gpu = Gpu(card.name, card.sm, driver.version, driver.cuda, ()) if card and driver else None
    if needs_gpu and not gpu:
        raise BadInputError(
            f"the host of {path.name} had no usable GPU",
            "Run doctor where the GPU can be seen, or add --device cpu.",
        )
    tags = tuple(machine.platform_tags)
    return Target(gpu if needs_gpu else None, Platform(machine.cpu.machine, tags), python)
