"""The executor for a cluster: one job for each round."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from wheelbisect.config.options import RunOptions
from wheelbisect.config.placement import Slurm
from wheelbisect.config.settings import Config
from wheelbisect.config.states.contents import Contents
from wheelbisect.doctor.preflight import Preflight, preflight
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.device import Device
from wheelbisect.measure.executors import Answer, Keep
from wheelbisect.measure.executors.slurm_node import run_task, take_round
from wheelbisect.measure.executors.slurm_queue import Queue
from wheelbisect.measure.journal import JOBS, Run, left_round
from wheelbisect.measure.specs import RoundSpec
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu
from wheelbisect.system.host import HostSystem, this_platform


class SlurmExecutor:
    def __init__(
        self, slurm: Slurm, gpu: Gpu | None, run: Run, progress: Progress, check: Callable[[], None]
    ) -> None:
        self._gpu = gpu
        self._folder = run.folder
        self._check = check
        self._queue = Queue(slurm, run.folder / JOBS, f"wheelbisect-{run.folder.name}", progress)
        self.width = slurm.jobs
        if (run.folder / JOBS).exists():  # a kill leaves its jobs running
            self._queue.cancel()
            run.reload()

    def take(self, rounds: Sequence[RoundSpec], keep: Keep) -> None:
        self._check()
        works = [partial(take_round, round, self._gpu, self._folder) for round in rounds]
        with closing(self._queue.run(works, self._check)) as answers:
            for number, (device, samples) in answers:
                keep(rounds[number], device, samples)
                left_round(self._folder, rounds[number].number).unlink(missing_ok=True)

    def call(self, task: Callable[[Device], Answer]) -> Answer:
        self._check()
        ((_, answer),) = self._queue.run([partial(run_task, task, self._gpu)], self._check)
        return answer

    def close(self) -> None:
        """Does nothing, since no job outlasts the call that submitted it."""


def probe_node(config: Config, progress: Progress) -> Preflight:
    """Checks a compute node through a small job, since a login node has no GPU."""
    assert config.slurm
    config.cache_dir.mkdir(parents=True, exist_ok=True)
    # The job's file must hold no URL, which may have credentials.
    names = tuple(Requirement(each.name) for each in config.extra_requirements)
    bare = replace(config, extra_requirements=names, contents=Contents(), options=RunOptions())
    work = partial(_examine, bare)
    with TemporaryDirectory(
        dir=config.cache_dir, prefix="wheelbisect-probe-", ignore_cleanup_errors=True
    ) as folder:
        queue = Queue(config.slurm, Path(folder), Path(folder).name, progress)
        progress.say("Asking Slurm for a small job, to see the machine.")
        ((_, found),) = queue.run([work])
    theirs = found.describe().cpu.machine
    if theirs != this_platform().machine:
        raise CannotRunError(
            f"the nodes are {theirs}, and environments built here would not run there",
            "Start wheelbisect on a login node of the same kind.",
        )
    return found


def _examine(config: Config, again: bool) -> Preflight:
    found = preflight(config, HostSystem())
    return replace(found, node=found.describe())
