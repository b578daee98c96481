"""The machine report. It names no host, user or card serial, since people post it."""

import os
import platform
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.version import InvalidVersion, Version

from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.errors import BadInputError
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.usage import Usage
from wheelbisect.plan.host import Host
from wheelbisect.plan.matrix import read_small_text
from wheelbisect.plan.platforms import Platform, this_platform
from wheelbisect.plan.pythons import running_python

FORMAT = 1


class Card(Struct):
    name: str
    sm: int
    memory_bytes: int | None
    visible: int  # how many cards are


class Driver(Struct):
    version: str
    cuda: int  # the newest major that it supports


class Cpu(Struct):
    model: str | None
    cores: int
    machine: str


class System(Struct):
    name: str
    kernel: str
    wsl: bool
    container: bool


class Machine(Struct):
    format: int
    gpu: Card | None
    driver: Driver | None
    cpu: Cpu
    memory_bytes: int
    os: System
    python: str
    platform_tags: list[str]


def describe_machine(here: Surroundings, gpu: Gpu | None, usage: Usage) -> Machine:
    name = platform.system()
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return Machine(
        format=FORMAT,
        gpu=Card(gpu.name, gpu.sm, usage.total, len(gpu.visible)) if gpu else None,
        driver=Driver(gpu.driver, gpu.cuda_major) if gpu else None,
        cpu=Cpu(here.cpu, len(os.sched_getaffinity(0)), this_platform().machine),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        os=System(name, platform.release(), here.is_wsl, here.is_container),
        python=str(running_python().version),
        platform_tags=list(this_platform().tags),
    )


def read_target(path: Path, needs_gpu: bool) -> Host:
    """The host that wrote this report."""
    tip = "On that host, run: wheelbisect doctor --json host.json"
    text = read_small_text(path, "machine report")
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise BadInputError(f"{path.name} has the newer format {found}", "Update wheelbisect.")
        machine = msgspec.json.decode(text, type=Machine)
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
    return Host(gpu if needs_gpu else None, Platform(machine.cpu.machine, tags), python)


class _Versioned(Struct):
    format: int
