"""A login node has no GPU, so a first small job makes the checks of the machine."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

from wheelbisect.cluster.queue import Queue
from wheelbisect.doctor.preflight import Preflight, preflight
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.errors import CannotRunError
from wheelbisect.plan.platforms import this_platform
from wheelbisect.plan.settings import Settings
from wheelbisect.progress import Progress


def probe_node(settings: Settings, progress: Progress) -> Preflight:
    assert settings.slurm
    settings.cache_dir.mkdir(parents=True, exist_ok=True)
    names = tuple(Requirement(each.name) for each in settings.extra_requirements)  # and no URL
    work = partial(_examine, replace(settings, extra_requirements=names))
    with TemporaryDirectory(
        dir=settings.cache_dir, prefix="wheelbisect-probe-", ignore_cleanup_errors=True
    ) as folder:
        queue = Queue(settings.slurm, Path(folder), Path(folder).name, progress)
        progress.say("Asking Slurm for a small job, to see the machine.")
        ((_, found),) = queue.run([work])
    if (theirs := found.describe().cpu.machine) != this_platform().machine:
        raise CannotRunError(
            f"the nodes are {theirs}, and environments built here would not run there",
            "Start wheelbisect on a login node of the same kind.",
        )
    return found


def _examine(settings: Settings, again: bool) -> Preflight:
    found = preflight(settings, Surroundings())
    return replace(found, node=found.describe())
