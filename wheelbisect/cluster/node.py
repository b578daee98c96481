"""What runs inside a Slurm job."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import copyfileobj, rmtree
from typing import TypeVar

from wheelbisect.doctor.driver import require_gpu
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.orders import Block, Order
from wheelbisect.measure.rig import Rig
from wheelbisect.redact import redact, remember_if_secret, remember_url
from wheelbisect.runs.blocks import Entry
from wheelbisect.runs.journal import leave_block
from wheelbisect.search.model import FAILURES, Sample

Answer = TypeVar("Answer")
_SIGNAL_SECONDS = 1.0


@dataclass(frozen=True)
class Refusal:
    node: str
    cause: str
    tip: str


class _Log:
    def say(self, message: str) -> None:
        print(redact(message), flush=True)

    status = say


def run_on_node(work: Callable[[bool], Answer], again: bool) -> Answer | Refusal:
    # submitit would carry on through SIGTERM, and the killed samples would pass for crashes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for value in os.environ.values():
        with suppress(ValueError):
            remember_url(value if "://" in value else "")
    try:
        return work(again)
    except CannotRunError as error:
        return Refusal(os.environ.get("SLURMD_NODENAME", ""), str(error), error.tip)


def take_block(
    block: Block, model: Gpu | None, folder: Path, again: bool
) -> tuple[str, list[Sample]]:
    """The device and its samples, which are also left in the run's folder for `--resume`."""
    for order in block.orders:
        for name, value in (pair for case in order.cases for pair in case.arguments.items()):
            remember_if_secret(name, str(value))
        if again and order.jit_folder and order.fills_while_cold:
            rmtree(order.jit_folder, ignore_errors=True)
    with _rig(model) as rig:
        samples = list(rig.take(replace(block, orders=_warmed(block.orders))))
    if any(case.status in FAILURES for sample in samples for case in sample.cases.values()):
        time.sleep(_SIGNAL_SECONDS)  # a cancellation may reach the worker before this process
    entries = [Entry(block.slots[sample.cell], sample, rig.device) for sample in samples]
    leave_block(folder, block.number, entries)
    return rig.device, samples


def run_errand(errand: Callable[[Rig], Answer], model: Gpu | None, again: bool) -> Answer:
    with _rig(model) as rig:
        return errand(rig)


@contextmanager
def _rig(model: Gpu | None) -> Iterator[Rig]:
    gpu = require_gpu(0, Surroundings()) if model else None
    if model and gpu and gpu.model != model.model:
        raise CannotRunError(
            f"its node has {gpu.model}, and the run is on {model.model}",
            "Keep the jobs on one kind of node, with --slurm-partition or --slurm-gres.",
        )
    with closing(Rig(gpu, _Log())) as rig:
        yield rig


def _warmed(orders: Sequence[Order]) -> tuple[Order, ...]:
    """A node has read the baseline's files more often than the others', which would flatter it."""
    fixtures = {order.fixture.cell: order.fixture for order in orders}.values()
    shared = set.intersection(*({*fixture.versions.items()} for fixture in fixtures))
    with Path(os.devnull).open("wb") as sink:
        for fixture in fixtures:
            environment = fixture.environment
            for package, _ in {*fixture.versions.items()} - shared:
                for name in environment.files(package):
                    with suppress(OSError), (environment.site_packages / name).open("rb") as file:
                        copyfileobj(file, sink, 2**22)
    first = orders[0]
    needs_primer = first.task != "prime" and any(order.startup for order in orders)
    return (first.primer(), *orders) if needs_primer else tuple(orders)
