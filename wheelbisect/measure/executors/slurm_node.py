"""What runs inside a Slurm job."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import copyfileobj, rmtree
from typing import TypeVar

from wheelbisect.errors import CannotRunError
from wheelbisect.measure.device import Device
from wheelbisect.measure.journal import Entry, leave_round
from wheelbisect.measure.specs import RoundSpec, SampleSpec
from wheelbisect.model import FAILURES, Sample
from wheelbisect.progress import Lines
from wheelbisect.redact import remember_if_secret, remember_url
from wheelbisect.system.gpu import Gpu, require_gpu
from wheelbisect.system.host import HostSystem

Answer = TypeVar("Answer")
_SIGNAL_SECONDS = 1.0


@dataclass(frozen=True)
class Refusal:
    """A job's answer when its node cannot do the work."""

    node: str
    cause: str
    tip: str


def run_on_node(work: Callable[[bool], Answer], again: bool) -> Answer | Refusal:
    """A job's entry point. `again` says that an earlier job may have begun the work."""
    # submitit would carry on through SIGTERM, and the killed samples would pass for crashes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for value in os.environ.values():
        with suppress(ValueError):
            remember_url(value if "://" in value else "")
    try:
        return work(again)
    except CannotRunError as error:
        return Refusal(os.environ.get("SLURMD_NODENAME", ""), str(error), error.tip)


def take_round(
    round: RoundSpec, model: Gpu | None, folder: Path, again: bool
) -> tuple[str, list[Sample]]:
    """Runs a round and returns the device and its samples, which it also saves for `--resume`."""
    for spec in round.specs:
        for case in spec.cases:
            for name, value in case.arguments.items():
                remember_if_secret(name, str(value))
        if again and spec.jit_folder and not spec.primed:
            rmtree(spec.jit_folder, ignore_errors=True)
    with _device(model) as device:
        _read_ahead(round.specs)
        samples = device.take(round)
    if any(map(_has_failure, samples)):
        time.sleep(_SIGNAL_SECONDS)  # a cancellation may reach the worker before this process
    entries = [Entry(round.slots[sample.cell], sample, device.key) for sample in samples]
    leave_round(folder, round.number, entries)
    return device.key, samples


def _has_failure(sample: Sample) -> bool:
    return any(case.status in FAILURES for case in sample.cases.values())


def run_task(task: Callable[[Device], Answer], model: Gpu | None, again: bool) -> Answer:
    with _device(model) as device:
        return task(device)


@contextmanager
def _device(model: Gpu | None) -> Iterator[Device]:
    gpu = require_gpu(0, HostSystem()) if model else None
    if model and gpu and gpu.model != model.model:
        raise CannotRunError(
            f"its node has {gpu.model}, and the run is on {model.model}",
            "Keep the jobs on one kind of node, with --slurm-partition or --slurm-gres.",
        )
    with closing(Device(gpu, Lines(partial(print, flush=True)))) as device:
        yield device


def _read_ahead(specs: Sequence[SampleSpec]) -> None:
    """Reads the packages that differ between the cells into the page cache.

    A node has read the baseline's files more often than the others', which would favour it.
    """
    cells = {spec.built.cell: spec.built for spec in specs}.values()
    shared = set.intersection(*({*built.versions.items()} for built in cells))
    with Path(os.devnull).open("wb") as sink:
        for built in cells:
            environment = built.environment
            for package, _ in {*built.versions.items()} - shared:
                for name in environment.files(package):
                    with suppress(OSError), (environment.site_packages / name).open("rb") as file:
                        copyfileobj(file, sink, 2**22)
