"""The code that both kinds of plan share. `Plan` says what each public method means."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.model import (
    Cell,
    Inventory,
    Moved,
    has_releases,
    moved,
)
from wheelbisect.packages.axes import published
from wheelbisect.packages.dependencies import Dependencies, Fallback
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.plan import Recipe
from wheelbisect.packages.resolver import Lock
from wheelbisect.packages.toolchain import Toolchain
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.packages.uv import Uv
from wheelbisect.phrases import listing
from wheelbisect.system.base import Base
from wheelbisect.system.gpu import Gpu


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonPlan(ABC):
    """All that follows from a plan's axes and recipes. Each kind says how a recipe is made."""

    config: Config
    index: Index
    gpu: Gpu | None
    base: Base | None
    uv: Uv
    toolchain: Toolchain
    axes: dict[str, list[str]]
    baselines: dict[str, str]
    dependencies: Dependencies = field(default_factory=Dependencies)
    own: Mapping[Cell, Dependencies] = field(default_factory=dict)
    fallbacks: Mapping[Cell, Fallback] = field(default_factory=dict)
    _builds: TorchBuilds
    _held: Lock = field(default_factory=dict)  # the wheels that a cell keeps where it can
    # A memo. A new plan in which any recipe differs must be given its own.
    _recipes: dict[Cell, Recipe] = field(default_factory=dict)

    @abstractmethod
    def _make_recipe(self, cell: Cell, held: Lock) -> Recipe:
        """A new recipe for the cell, which keeps the held wheels where it can."""

    @property
    def ends(self) -> list[Cell]:
        baseline, farthest = [], []
        for axis, values in self.axes.items():
            start = self.baselines.get(axis, values[0])
            baseline.append((axis, start))
            farthest.append((axis, values[0] if start == values[-1] else values[-1]))
        if baseline == farthest:
            return [tuple(baseline)]
        return [tuple(baseline), tuple(farthest)]

    def variables(self, cell: Cell) -> dict[str, str]:
        fixed = {name: values[0] for name, values in self.config.variables.items()}
        return fixed | {axis[1:]: value for axis, value in cell if axis.startswith("$")}

    @property
    def fixed(self) -> dict[str, str]:
        return {name: str(w.version) for name, w in self._held.items() if name not in self.axes}

    @property
    def reasons(self) -> list[str]:
        reasons = list(self.toolchain.reasons)
        if self.config.is_jit:
            reasons.append("cuDNN comes from NVIDIA's JIT wheels, and the pin is of the full one.")
        if self.config.built:
            reasons.append(f"Built from source, once: {listing(sorted(self.config.built))}.")
        return reasons

    @property
    def copies(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for wheel in self.index.copies:
            if str(wheel.version) in self.axes.get(wheel.package, ()):
                found.setdefault(wheel.package, {})[str(wheel.version)] = wheel.place
        return found

    def published(self, package: str) -> list[str]:
        if not has_releases(self.axes, package):
            return []
        # A pin that names one pre-release admits the others.
        pre = any(Version(version).is_prerelease for version in self.axes.get(package, ()))
        return [str(version) for version in published(self.index, package, pre)]

    def recipe(self, cell: Cell) -> Recipe:
        if cell not in self._recipes:
            self._recipes[cell] = self._make_recipe(cell, self._held)
        return self._recipes[cell]

    def with_config(self, config: Config) -> Self:
        return replace(self, config=config)

    def hold(self, cell: Cell, versions: Mapping[str, str]) -> Self:
        wheels = self.recipe(cell).wheels
        differing = []
        for package, version in versions.items():
            if package in wheels and str(wheels[package].version) != version:
                differing.append((package, version))
        if not differing:
            return self
        recipe = self._make_recipe((*cell, *differing), wheels)
        return self._with_recipe(cell, recipe) if recipe.status == "ok" else self

    def like(self, cell: Cell, original: Cell) -> Self:
        return self._with_recipe(cell, self.recipe(original))

    def _with_recipe(self, cell: Cell, recipe: Recipe) -> Self:
        return replace(self, _recipes=self._recipes | {cell: recipe})

    def differs(self, other: Self, cell: Cell) -> bool:
        return self.recipe(cell).wheels not in ({}, other.recipe(cell).wheels)

    def installed(self, cells: Iterable[Cell]) -> dict[Cell, dict[str, str]]:
        installed = {}
        for cell in cells:
            wheels = self.recipe(cell).wheels
            installed[cell] = {name: str(wheel.version) for name, wheel in wheels.items()}
        return installed

    def inventory(self, cells: Collection[Cell]) -> Inventory:
        packages = dict.fromkeys(package for cell in cells for package, _ in cell)
        released = [package for package in packages if has_releases(self.axes, package)]
        return Inventory(
            published={package: self.published(package) for package in packages},
            unlisted=frozenset(p for p in released if not self.index.knows_every_release(p)),
            copies=self.copies,
            installed=self.installed(cells),
            caveats={cell: self.recipe(cell).caveat for cell in cells},
            yanked={package: self._yanked(package) for package in released},
        )

    def _yanked(self, package: str) -> list[str]:
        """The published versions of which every wheel is yanked, oldest first."""
        wheels = self.index.wheels(package)
        versions = {wheel.version for wheel in wheels}
        available = {wheel.version for wheel in wheels if not wheel.yanked}
        published = set(self.published(package))
        return [str(v) for v in sorted(versions - available) if v.public in published]

    def moved(self, before: Cell, after: Cell) -> Moved:
        return moved(self.installed([before, after]), before, after)

    def swaps(self, before: Cell, after: Cell) -> dict[str, list[str]]:
        swaps = {}
        for package, (old, new) in self.moved(before, after).items():
            if nvidia.library_of(package) and old and new:
                ordinary = self.index.ordinary_releases(package, self.toolchain.python.version)
                between = [str(v) for v in ordinary if Version(old) < v < Version(new)]
                swaps[package] = [old, *between, new]
        return swaps

    def torch_releases(self) -> Iterator[TorchBuild]:
        ordinary = self.index.ordinary_releases("torch", self.toolchain.python.version)
        for build in map(self._builds.read, reversed(ordinary.values())):
            if build and not (self.gpu and build.cannot_use(self.gpu)):
                yield build

    def _obstacle(self, build: TorchBuild | None, exact: Mapping[str, Version]) -> str | None:
        """The first reason why this torch, these versions and the GPU cannot work together."""
        if self.gpu and build and (obstacle := build.cannot_use(self.gpu)):
            return obstacle
        if build:
            for package, version in exact.items():
                if obstacle := build.refuses(package, version, self.gpu):
                    return obstacle
        if self.gpu:
            for package, version in exact.items():
                if obstacle := nvidia.card_refuses(package, version, self.gpu.sm):
                    return obstacle
        return None


def torch_caveats(build: TorchBuild, exact: Mapping[str, Version]) -> Iterator[str]:
    """A sentence for each library that is older than the one that torch was built against."""
    for package, version in exact.items():
        library = nvidia.library_of(package)
        if library and build.is_too_old(library, version):
            built = ".".join(map(str, build.built_against(library) or ()))
            skipped = ", so its version check is skipped" if library == "cudnn" else ""
            title = nvidia.TITLES[library]
            yield f"torch {build.version} was built against the newer {title} {built}{skipped}"


def clash(wheels: Lock) -> str | None:
    """Why these wheels cannot be installed together, if they cannot.

    cuDNN's and NCCL's wheels for two CUDA majors install the same files over each other.
    """
    for library in ("cudnn", "nccl"):
        both = [name for name in wheels if nvidia.library_of(name) == library]
        if len(both) > 1:
            return f"it would hold both {' and '.join(both)}; choose the other major with --cuda"
    return None
