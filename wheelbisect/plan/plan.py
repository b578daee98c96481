"""The plan of a run: its cells, and the wheels that each one holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.envs.uv import Uv
from wheelbisect.errors import BadInputError, CannotRunError, UninstallableError
from wheelbisect.measure.gpu import Gpu
from wheelbisect.plan.axes import published
from wheelbisect.plan.index import Index
from wheelbisect.plan.pythons import Python, running_python
from wheelbisect.plan.resolver import Lock, Resolver
from wheelbisect.plan.settings import Settings
from wheelbisect.plan.toolchain import Toolchain, ToolchainChooser
from wheelbisect.plan.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.plan.torch_choice import TorchChooser
from wheelbisect.search.model import Cell, Status

MOST_CELLS = 5000


@dataclass(frozen=True)
class Recipe:
    """What one cell installs, or why it cannot run."""

    wheels: Lock = field(default_factory=dict)
    status: Status = "ok"
    detail: str = ""
    # Says so where a library is older than the one that torch was built against.
    caveat: str = ""


class Plan:
    def __init__(self, settings: Settings, index: Index, uv: Uv, gpu: Gpu | None) -> None:
        self.settings, self.index, self.gpu = settings, index, gpu
        self._builds = TorchBuilds(index)
        self._resolver = Resolver(uv, index, settings.requirements)
        self._recipes: dict[Cell, Recipe] = {}
        self.toolchain = self._choose_toolchain(uv)
        self.axes = {a.package: [str(v) for v in a.versions] for a in self.toolchain.axes}
        if (count := prod(map(len, self.axes.values()))) > MOST_CELLS:
            raise BadInputError(
                f"{count} cells are more than the limit of {MOST_CELLS}",
                "Narrow a range, or add --per minor.",
            )
        self._held = self._resolve_held()

    @property
    def cells(self) -> list[Cell]:
        return [tuple(zip(self.axes, each, strict=True)) for each in product(*self.axes.values())]

    @property
    def fixed(self) -> dict[str, str]:
        return {name: str(w.version) for name, w in self._held.items() if name not in self.axes}

    def published(self, package: str) -> list[str]:
        return [str(version) for version in published(self.index, package)]

    def recipe(self, cell: Cell) -> Recipe:
        if cell not in self._recipes:
            self._recipes[cell] = self._make_recipe(cell, self._held)
        return self._recipes[cell]

    def moved(self, before: Cell, after: Cell) -> dict[str, tuple[str | None, str | None]]:
        """The packages, other than those that the cells name, that differ between two cells."""
        old, new = (
            {name: str(wheel.version) for name, wheel in self.recipe(cell).wheels.items()}
            for cell in (before, after)
        )
        others = sorted({*old, *new} - {name for name, _ in (*before, *after)})
        return {n: (old.get(n), new.get(n)) for n in others if old.get(n) != new.get(n)}

    def swaps(self, before: Cell, after: Cell) -> dict[str, list[str]]:
        """For each NVIDIA library that moved between two cells, its releases from old to new."""
        swaps = {}
        for package, (old, new) in self.moved(before, after).items():
            if nvidia.library_of(package) and old and new:
                releases = self.index.releases(package, self.toolchain.python.version)
                ordinary = [v for v, w in releases.items() if not (w.yanked or v.is_prerelease)]
                between = [str(v) for v in ordinary if Version(old) < v < Version(new)]
                swaps[package] = [old, *between, new]
        return swaps

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        if "torch" in self.axes:
            releases = self.index.releases("torch", self.toolchain.python.version)
            return self._builds.read(releases[Version(dict(cell)["torch"])])
        return self.toolchain.torch.build if self.toolchain.torch else None

    def _choose_toolchain(self, uv: Uv) -> Toolchain:
        def installs(python: Python, torch: Version) -> bool:
            return not self._others_need_torch or bool(self._try(python, {"torch": torch}))

        torch = TorchChooser(self.settings, self.index, self._builds, self.gpu)
        chooser = ToolchainChooser(self.settings, self.index, uv, torch, self.gpu)
        required = {canonicalize_name(item.name) for item in self.settings.requirements}
        needs_torch = "torch" in required or self._others_need_torch
        return chooser.choose(needs_torch and "torch" not in self.settings.ranges, installs)

    @cached_property
    def _others_need_torch(self) -> bool:
        """Whether a requirement such as torchvision brings torch with it."""
        required = {canonicalize_name(item.name) for item in self.settings.requirements}
        others = required - {"torch", "numpy", *self.settings.ranges}
        return bool(others) and "torch" in self._try(running_python(), {})

    def _try(self, python: Python, exact: Mapping[str, Version]) -> Lock:
        try:
            return self._resolver.resolve(python, exact, {})
        except UninstallableError:
            return {}

    def _resolve_held(self) -> Lock:
        """Versions for everything else that suit both the oldest and the newest cell, if any do."""
        cells = self.cells
        oldest, held = self._first_installable(cells, {})
        _, newest_lock = self._first_installable(cells[::-1], held)
        if any(newest_lock.get(name) != w for name, w in held.items() if name not in self.axes):
            return self._make_recipe(oldest, newest_lock).wheels
        return held

    def _first_installable(self, cells: list[Cell], held: Lock) -> tuple[Cell, Lock]:
        problems = []
        for cell in cells:
            recipe = self._make_recipe(cell, held)
            if recipe.status == "ok":
                return cell, recipe.wheels
            problems.append(recipe)
        if self.gpu and all(recipe.status == "unsupported" for recipe in problems):
            raise CannotRunError(
                f"no cell can run here: {problems[-1].detail}", "Choose other releases."
            )
        raise BadInputError(
            f"no cell can be installed: {problems[0].detail}",
            "Check the ranges, the workload's dependencies and --with.",
        )

    def _make_recipe(self, cell: Cell, held: Lock) -> Recipe:
        exact = {package: Version(version) for package, version in cell}
        caveat = ""
        if build := self.torch_build(cell):
            if obstacle := next(self._obstacles(build, exact), None):
                return Recipe(status="unsupported", detail=obstacle)
            caveat = "; ".join(_caveats(build, exact))
            exact["torch"] = build.version
        try:
            wheels = self._resolver.resolve(self.toolchain.python, exact, held)
        except UninstallableError as error:
            return Recipe(status="uninstallable", detail=str(error))
        if clash := _clash(wheels):
            return Recipe(status="unsupported", detail=clash)
        return Recipe(wheels, caveat=caveat)

    def _obstacles(self, build: TorchBuild, exact: Mapping[str, Version]) -> Iterator[str]:
        if self.gpu and (obstacle := build.cannot_use(self.gpu)):
            yield obstacle
        yield from filter(None, (build.refuses(p, v, self.gpu) for p, v in exact.items()))


def _caveats(build: TorchBuild, exact: Mapping[str, Version]) -> Iterator[str]:
    for package, version in exact.items():
        library = nvidia.library_of(package)
        if library and build.is_too_old(library, version):
            built = ".".join(map(str, build.built_against(library) or ()))
            skipped = ", so its version check is skipped" if library == "cudnn" else ""
            title = nvidia.TITLES[library]
            yield f"torch {build.version} was built against the newer {title} {built}{skipped}"


def _clash(wheels: Lock) -> str | None:
    """cuDNN's and NCCL's wheels for two CUDA majors install the same files over each other."""
    for library in ("cudnn", "nccl"):
        if len(both := [name for name in wheels if nvidia.library_of(name) == library]) > 1:
            return f"it would hold both {' and '.join(both)}; choose the other major with --cuda"
    return None
