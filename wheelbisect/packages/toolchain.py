"""Chooses the CUDA major, the Python and the torch for a set of ranges, and says why."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError, CannotRunError, UninstallableError
from wheelbisect.model import Axis
from wheelbisect.packages.axes import any_python_releases, no_release_error, package_of, select_axis
from wheelbisect.packages.dependencies import Dependencies
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.resolver import Lock, Resolver
from wheelbisect.packages.target import Target
from wheelbisect.packages.torch_builds import TorchBuilds
from wheelbisect.packages.torch_choice import TorchChoice, TorchChooser, explain_torch
from wheelbisect.packages.uv import (
    OLDEST_PYTHON,
    Python,
    Uv,
    find_python,
    requested_python,
    running_python,
)
from wheelbisect.phrases import counted
from wheelbisect.system.base import Base
from wheelbisect.system.gpu import Gpu


@dataclass(frozen=True)
class Toolchain:
    """The CUDA major, the Python and the torch of a run, and the axes that they allow."""

    cuda: int | None
    python: Python
    axes: tuple[Axis, ...]
    torch: TorchChoice | None
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class FixedChoices:
    """What is not left to choose, each with the reason."""

    python: tuple[Python, str] | None
    cuda: tuple[int, str] | None


@dataclass(frozen=True)
class _Option:
    cuda: int | None
    python: Version
    axes: tuple[Axis, ...]
    torch: TorchChoice | None
    obstacle: str | None
    share: float = 1  # of the cells that their torch accepts as they are

    @property
    def cells(self) -> int:
        return prod(len(axis.versions) for axis in self.axes)

    @property
    def merit(self) -> tuple[bool, int, int]:
        """A sort key, with the best last. Cells that torch accepts as they are count first."""
        return not self.obstacle, round(self.cells * self.share), self.cells


class ToolchainChooser:
    def __init__(
        self,
        config: Config,
        index: Index,
        uv: Uv,
        torch: TorchChooser,
        gpu: Gpu | None,
        fixed: FixedChoices,
    ) -> None:
        self._config, self._index, self._uv = config, index, uv
        self._torch, self._gpu, self._fixed = torch, gpu, fixed

    def choose(self, needs_torch: bool, installs: Callable[[Python, Version], bool]) -> Toolchain:
        """The toolchain that can install the most cells.

        `installs` tells whether the other requirements can stand beside a torch release.
        """
        majors = self._cuda_majors()
        given = self._fixed.python
        python, why = given or (running_python(), "the one that runs wheelbisect")

        def best_for(version: Version) -> _Option:
            options = [self._option(cuda, version, needs_torch, lambda _: True) for cuda in majors]
            return max(options, key=lambda o: (o.merit, o.torch and o.torch.build.version))

        best = best_for(python.version)
        most = self._most_cells(best.cuda)
        if not given and best.merit < (True, most, most):
            others = [best_for(version) for version in self._other_pythons(python.version)]
            for option in sorted(others, key=lambda o: o.merit, reverse=True):
                if option.merit <= best.merit:
                    break
                if found := find_python(self._uv, str(option.python)):
                    why = f"it can install more of this plan than Python {python.version}"
                    best, python = option, found
        best = self._option(best.cuda, python.version, needs_torch, lambda v: installs(python, v))
        if best.obstacle:
            error = CannotRunError if self._gpu and best.cells else BadInputError
            raise error(best.obstacle, "Change the range, --python, --cuda or the index settings.")
        reasons = [f"Python {python.version}: {why}.", *self._explain(best, majors)]
        build = best.torch.build if best.torch else None
        cuda = best.cuda or (build.cuda[0] if build and build.cuda else None)
        return Toolchain(cuda, python, best.axes, best.torch, tuple(reasons))

    def _cuda_majors(self) -> list[int | None]:
        """The majors for which every range holds a release, and which the driver supports."""
        config = self._config
        majors: list[int | None] = [self._fixed.cuda[0] if self._fixed.cuda else None]
        if not self._fixed.cuda and config.libraries:
            majors = list(nvidia.CUDA_MAJORS)
        self._index.prefetch({package_of(key, c) for key in config.ranges for c in majors})
        usable = [cuda for cuda in majors if not self._missing(cuda)]
        if not usable:
            # Speak of the major that the user most likely meant.
            cuda = min(majors, key=lambda c: (len(self._missing(c)), -self._known_packages(c)))
            raise self._missing(cuda)[0]
        gpu = self._gpu
        supported = [cuda for cuda in usable if not (gpu and cuda) or cuda <= gpu.cuda_major]
        if gpu and not supported:
            raise CannotRunError(
                f"these releases need CUDA {usable[0]}, and driver {gpu.driver} supports"
                f" CUDA {gpu.cuda_major} at most",
                "Update the NVIDIA driver, or choose releases for an older CUDA.",
            )
        return supported

    def _known_packages(self, cuda: int | None) -> int:
        packages = [package_of(key, cuda) for key in self._config.ranges]
        return len([package for package in packages if self._index.wheels(package)])

    def _missing(self, cuda: int | None) -> list[BadInputError]:
        config, errors = self._config, []
        for key, axis in zip(config.ranges, self._axes(cuda, None), strict=True):
            offered = {copy.place for copy in self._index.copies if copy.package == axis.package}
            if strangers := [place for place in config.places(key) if place not in offered]:
                cause = f"the {nvidia.TITLES[key]} of {strangers[0]} is not built for CUDA {cuda}"
                errors.append(BadInputError(cause, "One run uses one CUDA major."))
            elif not axis.versions:
                errors.append(no_release_error(self._index, axis.package, config.ranges[key]))
            elif key in config.baselines and not axis.baseline:
                errors.append(no_release_error(self._index, axis.package, config.baselines[key]))
        return errors

    def _axes(self, cuda: int | None, python: Version | None) -> tuple[Axis, ...]:
        axes = []
        for key in self._config.ranges:
            package = package_of(key, cuda)
            if python:
                releases = self._index.releases(package, python)
            else:
                releases = any_python_releases(self._index, package)
            axes.append(select_axis(key, package, releases, self._config, self._index))
        return tuple(axes)

    def _most_cells(self, cuda: int | None) -> int:
        return prod(len(axis.versions) for axis in self._axes(cuda, None))

    def _option(
        self,
        cuda: int | None,
        python: Version,
        needs_torch: bool,
        installs: Callable[[Version], bool],
    ) -> _Option:
        axes = self._axes(cuda, python)
        option = _Option(cuda, python, axes, None, next(self._obstacles(axes, python), None))
        if option.obstacle:
            return option
        if not needs_torch:
            return replace(option, share=self._torch.share_built_for(cuda, axes, python))
        torch = self._torch.choose(axes, cuda, python, installs)
        if isinstance(torch, str):
            return replace(option, obstacle=torch)
        return replace(option, torch=torch, share=torch.share)

    def _obstacles(self, axes: tuple[Axis, ...], python: Version) -> Iterator[str]:
        for key, axis in zip(self._config.ranges, axes, strict=True):
            if not axis.versions or (key in self._config.baselines and not axis.baseline):
                yield f"the {axis.package} releases asked for have no wheel for Python {python}"
        for workload in self._config.workloads:
            if not workload.requires_python.contains(python, prereleases=True):
                yield f"{workload.name} requires Python {workload.requires_python}, not {python}"

    def _other_pythons(self, running: Version) -> list[Version]:
        """The other Pythons to try, nearest first, so a tie goes to the least surprising."""
        required = [canonicalize_name(r.name) for r in self._config.requirements if not r.url]
        keys = [key for key in self._config.ranges if key not in nvidia.TITLES]
        tags: set[str] = set()
        for package in (*keys, *required):
            for wheel in self._index.wheels(package):
                tags.update(tag.interpreter for tag in wheel.tags)
        built_for = [int(tag[3:]) for tag in tags if tag.startswith("cp3") and tag[3:].isdigit()]
        minors = range(OLDEST_PYTHON.minor, max([running.minor + 2, *built_for]) + 1)
        nearest = sorted(set(minors) - {running.minor}, key=lambda m: (abs(m - running.minor), -m))
        return [Version(f"3.{minor}") for minor in nearest]

    def _explain(self, option: _Option, majors: list[int | None]) -> Iterator[str]:
        if left_out := self._most_cells(option.cuda) - option.cells:
            yield f"Left out, with no wheel for this Python: {counted(left_out, 'combination')}."
        if option.cuda:
            if self._fixed.cuda:
                why = self._fixed.cuda[1]
            elif len(majors) == 1:
                why = "the only major that has these releases"
                if self._gpu:
                    why += " and that the driver supports"
            elif any(self._most_cells(cuda) < option.cells for cuda in majors):
                why = "it has the most releases in the range"
            elif option.torch or "torch" in self._config.ranges:
                why = "it has the torch that fits the range best"
            else:
                why = "both majors have these releases, and this one runs on more drivers"
            yield f"CUDA {option.cuda}: {why}."
        if option.torch:
            in_base = bool(self._index.local("torch", option.torch.build.version))
            yield explain_torch(option.torch, option.axes, self._gpu, in_base)


def choose_toolchain(
    config: Config,
    index: Index,
    target: Target,
    base: Base | None,
    builds: TorchBuilds,
    resolver: Resolver,
) -> Toolchain:
    def attempt(python: Python, exact: Mapping[str, Version]) -> Lock:
        try:
            return resolver.resolve(python, exact, {}, Dependencies(config.options.as_of))
        except UninstallableError:
            return {}

    uv = Uv(index.sources, config.cache_dir)
    python = given_python(config, uv, target, base)
    required = {canonicalize_name(item.name) for item in config.requirements}
    brought: list[str] = []  # by requirements such as torchvision or jax[cuda13]
    if required - {"torch", "numpy", *config.ranges}:
        lock = attempt(python[0] if python else running_python(), {})
        brought = [package for package, wheel in lock.items() if not wheel.is_in_base]
    own_torch = builds.read(index.in_base["torch"]) if "torch" in index.in_base else None
    own_cuda = own_torch.cuda[0] if own_torch and own_torch.cuda else None
    needs_torch = "torch" in (*required, *brought) or bool(own_cuda)

    cuda = (config.cuda, "as asked") if config.cuda else None
    if not cuda and "torch" not in config.ranges and config.libraries:
        if major := own_cuda or nvidia.cuda_implied_by(index.in_base):
            cuda = major, "the base's"
        elif not needs_torch and (major := nvidia.cuda_implied_by(brought)):
            cuda = major, "the job's packages are built for it"

    torch = TorchChooser(config, index, builds, target.gpu)
    chooser = ToolchainChooser(config, index, uv, torch, target.gpu, FixedChoices(python, cuda))
    return chooser.choose(
        needs_torch and "torch" not in config.ranges,
        lambda python, torch: "torch" not in brought or bool(attempt(python, {"torch": torch})),
    )


def given_python(
    config: Config, uv: Uv, target: Target, base: Base | None
) -> tuple[Python, str] | None:
    if base and base.python_version < OLDEST_PYTHON:
        raise BadInputError(
            f"the base's Python {base.python_version} is too old", f"Use {OLDEST_PYTHON} or later."
        )
    if base:
        return Python(base.python_version, base.python), "the base's"
    asked = next(iter(config.pythons), None)
    if target.python and asked and not re.fullmatch(r"3(\.\d+){1,2}", config.options.python or ""):
        raise BadInputError("with --target, --python must be one version", "For example: 3.12")
    if target.python:  # nothing is built, and uv can resolve for another version
        python = Python(Version(asked or str(target.python)), Path(sys.executable))
        return python, "as asked" if asked else "the target's"
    return (requested_python(uv, asked), "as asked") if asked else None


def python_axis(config: Config, uv: Uv) -> dict[str, Python]:
    """The Pythons to compare, by name, or none if only one was given.

    A version is named as it was given, and a path by its version.
    """
    if len(config.pythons) < 2:
        return {}
    found: dict[str, Python] = {}
    for request in config.pythons:
        python = requested_python(uv, request)
        for twin, other in found.items():
            if other == python:
                raise BadInputError(f"--python {twin} and {request} are the same", "Give another.")
        name = str(python.version) if "/" in request else request
        found[f"{name} ({len(found) + 1})" if name in found else name] = python
    return found
