"""Picks the torch release to hold while the NVIDIA libraries vary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from math import prod

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.model import Axis
from wheelbisect.packages.axes import rank_build
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.system.gpu import Gpu


@dataclass(frozen=True)
class TorchChoice:
    build: TorchBuild
    share: float  # of the cells that it accepts as they are


class TorchChooser:
    def __init__(self, config: Config, index: Index, builds: TorchBuilds, gpu: Gpu | None) -> None:
        self._index, self._builds, self._gpu = index, builds, gpu
        self._day = config.options.as_of or date.max
        constraints = [item for item in config.contents.constraints if not item.marker]
        self._specifiers = [
            item.specifier
            for item in (*config.requirements, *constraints)
            if canonicalize_name(item.name) == "torch"
        ]
        # A file's `torch==X` is the build that pip would take, and no other.
        lines = (*config.contents.requirements, *constraints)
        self._is_frozen = any(map(_pins_torch, lines))

    def choose(
        self,
        axes: Sequence[Axis],
        cuda: int | None,
        python: Version,
        installs: Callable[[Version], bool],
    ) -> TorchChoice | str:
        """The newest release that fits the most cells, or else the reason why none will do."""
        obstacles: list[str] = []
        partial: list[tuple[tuple[bool, float, float], TorchChoice]] = []
        for build in self._candidates(python):
            if obstacle := self._obstacle(build, axes, cuda):
                obstacles.append(obstacle)
                continue
            fitting, running = self._shares(build, axes)
            if fitting < 1 or (cuda and not build.cuda):
                partial.append(((bool(build.cuda), fitting, running), TorchChoice(build, fitting)))
            elif installs(build.version):
                return TorchChoice(build, 1)
            else:
                obstacles.insert(0, f"torch {build.version} conflicts with the other requirements")
        for _, choice in sorted(partial, key=lambda item: item[0], reverse=True):
            if installs(choice.build.version):
                return choice
        if obstacles:
            return f"no torch release can run this: {obstacles[0]}"
        wanted = ",".join(filter(None, map(str, self._specifiers)))
        return f"no index has a usable wheel of torch{wanted} for Python {python}"

    def share_built_for(self, cuda: int | None, axes: Sequence[Axis], python: Version) -> float:
        """Of the releases of a torch axis, those that can load this CUDA major's libraries."""
        versions = next((axis.versions for axis in axes if axis.package == "torch"), ())
        if not versions or not cuda:
            return 1
        wheels = self._index.releases("torch", python)
        builds = [self._builds.read(wheels[version]) for version in versions]
        others = [build for build in builds if build and build.cuda and build.cuda[0] != cuda]
        return 1 - len(others) / len(versions)

    def _candidates(self, python: Version) -> Iterator[TorchBuild]:
        """The allowed builds, newest and best first. Those after --as-of go last."""
        own = self._index.in_base.get("torch")
        if own and self._allows(own.version):
            yield from filter(None, [self._builds.read(own)])
            return
        wheels = list(self._index.releases("torch", python).values())
        wheels.sort(key=lambda w: (Version(w.version.public), rank_build(w.version)))
        wheels = [wheel for wheel in wheels if self._allows(wheel.version)]
        if self._is_frozen:
            wheels = sorted(wheels, key=lambda wheel: wheel.version)[-1:]
        named: set[str] = set()
        for specifiers in self._specifiers:
            named.update(each.version for each in specifiers if each.operator == "==")
        later = [w for w in wheels if (self._index.release_day(w) or date.min) > self._day]
        for wheel in [*(each for each in reversed(wheels) if each not in later), *later]:
            hidden = wheel.yanked or wheel.version.is_prerelease
            if hidden and not named & {str(wheel.version), wheel.version.public}:
                continue
            if build := self._builds.read(wheel):
                yield build

    def _allows(self, version: Version) -> bool:
        return all(each.contains(version, prereleases=True) for each in self._specifiers)

    def _obstacle(self, build: TorchBuild, axes: Sequence[Axis], cuda: int | None) -> str | None:
        if cuda and build.cuda and build.cuda[0] != cuda:
            return f"torch {build.version} is built for CUDA {build.cuda[0]}, not {cuda}"
        for axis in axes:
            refusals = [build.refuses(axis.package, v, self._gpu) for v in axis.versions]
            if all(refusals):
                return refusals[-1]
        return build.cannot_use(self._gpu) if self._gpu else None

    def _shares(self, build: TorchBuild, axes: Sequence[Axis]) -> tuple[float, float]:
        """The share of cells that fit, and the share that may run with torch's check skipped."""
        fitting, running = [], []
        for axis in axes:
            if library := nvidia.library_of(axis.package):
                allowed = [
                    v for v in axis.versions if not build.refuses(axis.package, v, self._gpu)
                ]
                fits = [v for v in allowed if not build.is_too_old(library, v)]
                fitting.append(len(fits) / len(axis.versions))
                running.append(len(allowed) / len(axis.versions))
        return prod(fitting), prod(running)


def _pins_torch(item: Requirement) -> bool:
    if canonicalize_name(item.name) != "torch":
        return False
    return any(each.operator == "==" and "*" not in each.version for each in item.specifier)


def explain_torch(choice: TorchChoice, axes: Sequence[Axis], gpu: Gpu | None, in_base: bool) -> str:
    """The sentence that says why this torch was chosen."""
    headers = _headers(choice.build, axes)
    marked = "Releases that it does not fit are marked"
    if in_base:
        why = "the base's"
        if headers and choice.share < 1:
            why += f", built against {headers}. {marked}"
    elif choice.share < 1:
        why = (
            f"no release fits the whole range, and this one, built against {headers}, fits the"
            f" most. {marked}"
        )
    elif headers:
        machine = ", and this driver and GPU" if gpu else ""
        why = f"the newest that fits the whole range{machine} (built against {headers})"
    elif gpu:
        why = "the newest that fits this driver and GPU"
    else:
        why = "the newest that the requirements allow"
    return f"torch {choice.build.version}: {why}."


def _headers(build: TorchBuild, axes: Sequence[Axis]) -> str:
    """The versions of the axes' libraries that it was built against, in words."""
    names = []
    for axis in axes:
        library = nvidia.library_of(axis.package)
        if library and (built := build.built_against(library)):
            names.append(f"{nvidia.TITLES[library]} {built[0]}.{built[1]}")
    return " and ".join(names)
