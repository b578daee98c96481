"""Gathers what a plan is made from: the indexes, the base, and the local copies."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from wheelbisect import nvidia
from wheelbisect.envs.base import read_base
from wheelbisect.errors import CannotRunError
from wheelbisect.plan.answers import DAY, Answers
from wheelbisect.plan.axes import package_of
from wheelbisect.plan.host import Host
from wheelbisect.plan.index import Index
from wheelbisect.plan.local import local_wheels
from wheelbisect.plan.plan import Plan
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.sources import Sources
from wheelbisect.plan.wheels import Wheel
from wheelbisect.progress import Progress

_LONGEST_PAUSE = 14 * DAY


@contextmanager
def open_plan(
    settings: Settings, sources: Sources, host: Host, progress: Progress, resumes: bool = False
) -> Iterator[Plan]:
    base = read_base(settings.base) if settings.base else None
    local = local_wheels(settings, base)
    if local and _needs_no_index(settings, local):
        try:
            with closing(Index(sources, host.platform)) as index:
                index.prefetch([package_of(next(iter(settings.ranges)), nvidia.CUDA_MAJORS[0])])
        except CannotRunError as error:
            progress.say(f"Going on without an index, as each release named is here: {error}")
            files = tuple(url for url in sources.find_links if url.startswith("file:"))
            sources = replace(sources, indexes=(), find_links=files)
    answers = Answers(settings.cache_dir / "answers")
    with closing(Index(sources, host.platform, local, answers)) as index:
        if resumes:  # a release that came out since must not change the run's environments
            answers.trusted_seconds = _LONGEST_PAUSE
        elif _is_exact(settings, index):
            answers.trusted_seconds = DAY
        yield Plan(settings, index, host, base)


def _is_exact(settings: Settings, index: Index) -> bool:
    """Whether each version is written out in full, so that no newer listing could add a cell."""
    for key, wanted in (*settings.ranges.items(), *settings.baselines.items()):
        packages = {package_of(key, cuda) for cuda in nvidia.CUDA_MAJORS}
        known = [version for package in packages for version in index.remembered(package)]
        named = {text for version in known for text in (str(version), version.public)}
        if not wanted.names_only(known) or wanted.named - named:
            return False
    return True


def _needs_no_index(settings: Settings, local: Sequence[Wheel]) -> bool:
    return all(
        wanted.names_only(
            [w.version for w in local if w.is_in_base and nvidia.axis_key(w.package) == key]
        )
        for key, wanted in (*settings.ranges.items(), *settings.baselines.items())
    )
