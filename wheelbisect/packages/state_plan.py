"""The plan of a run with `--good`: its axes are the packages that differ, and a cell is a mix."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.ranges import newest_of_each_minor
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError, UninstallableError
from wheelbisect.model import ABSENT, Cell, Changes
from wheelbisect.packages.dependencies import Dependencies
from wheelbisect.packages.index.cache import DAY, IndexCache
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.mixes import Mixer, Requirements
from wheelbisect.packages.plan import Plan, Recipe, clash, torch_caveats
from wheelbisect.packages.state_index import StateIndex
from wheelbisect.packages.states import SideReader, suited_python
from wheelbisect.packages.target import Target
from wheelbisect.packages.toolchain import Toolchain, given_python
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.packages.uv import OLDEST_PYTHON, Python, Uv, running_python
from wheelbisect.phrases import counted, listing
from wheelbisect.progress import Progress


class StatePlan(Plan):
    def __init__(
        self, config: Config, index: StateIndex, target: Target, progress: Progress
    ) -> None:
        self.config, self.index, self.gpu = config, index, target.gpu
        self.uv, (good, bad) = Uv(index.sources, config.cache_dir), config.contents.states
        python, why = self._choose_python(index, target)
        requirements = Requirements(index, python.version)
        sides = (reader := SideReader(config, requirements, index, python, progress)).read()
        self.base, self._mixer = reader.base, Mixer(requirements, sides.good, sides.bad)
        self._builds = TorchBuilds(index, self.base.torch_cuda if self.base else None)
        self._held, self._recipes, self._pythons = sides.good, {}, {}
        self.dependencies, self.own, self.mended = Dependencies(), {}, {}
        self._along: Mapping[str, Collection[str]] = {}
        versions = {
            name: (_version(sides.good.get(name)), _version(sides.bad.get(name)))
            for name in self._mixer.changed
        }
        unvaried = dict(sides.unvaried)
        if good.base and bad.base and good.base.python_version != bad.base.python_version:
            unvaried["python"] = str(good.base.python_version), str(bad.base.python_version)
        self.changes = Changes(versions, self._mixer.needs, unvaried, sides.conda_builds)
        self.axes = {name: _oldest_first(list(pair)) for name, pair in versions.items()}
        self.baselines = {name: old for name, (old, _) in versions.items()}
        reasons = [f"Python {python.version}: {why}."]
        reasons += [
            f"{counted(len(versions), 'package')} can be varied from {good.name} to {bad.name}."
        ]
        reasons += [f"Built from source, once: {listing(sides.built)}."] * bool(sides.built)
        cuda = nvidia.cuda_implied_by(sides.good)
        self.toolchain = Toolchain(cuda, python, (), None, tuple(reasons))

    def _choose_python(self, index: StateIndex, target: Target) -> tuple[Python, str]:
        config, base = self.config, self.config.contents.states[0].base
        if base and config.pythons == [str(base.python)]:
            if base.python_version < OLDEST_PYTHON:
                raise BadInputError(f"Python {base.python_version} is too old", "Give --python.")
            return Python(base.python_version, base.python), "the good state's"
        if given := given_python(config, self.uv, target, None):
            is_asked = "python" not in config.contents.options
            return given if is_asked else (given[0], "the one that the states were made for")
        python = suited_python(index, self.uv, running := running_python())
        return python, "the one that runs wheelbisect" if python == running else "it has the wheels"

    @property
    def cells(self) -> list[Cell]:
        return self.ends

    def require_few_cells(self) -> None:
        """`grid` takes one cell for each package."""

    def narrow(self, along: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
        """These packages' releases. Each is given with those that it was seen to need beside it."""
        self._along, options = along, self.config.options
        axes = {}
        for package in along:
            between = [wheel.version for wheel in self._mixer.between(package, options.pre)]
            between = newest_of_each_minor(between) if options.per == "minor" else between
            axes[package] = _oldest_first([*self.changes.versions[package], *map(str, between)])
        return axes

    def label(self, cell: Cell) -> str:
        return self.changes.label(cell)

    def alternatives(self, cell: Cell, output: str) -> Iterator[Dependencies]:
        """The states are the user's own choice."""
        return iter(())

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        torch = self.recipe(cell).wheels.get("torch")
        return self._builds.read(torch) if torch else None

    def _make_recipe(
        self, cell: Cell, held: Mapping[str, Wheel], own: Dependencies | None = None
    ) -> Recipe:
        named = {package: self._wheel(package, version) for package, version in cell}
        moved = (package for package, version in cell if version != self.baselines.get(package))
        along = [other for package in moved for other in self._along.get(package, ())]
        try:
            wheels, broken = self._mixer.mix(named, along)
        except UninstallableError as error:
            return Recipe(status="uninstallable", detail=str(error))
        is_the_users = wheels in (self._mixer.good, self._mixer.bad)
        build = self._builds.read(wheels["torch"]) if "torch" in wheels else None
        cuda = build.cuda[0] if build and build.cuda else None
        # An upgrade to another CUDA major leaves the old libraries behind, some overwritten.
        wheels = {n: w for n, w in wheels.items() if not nvidia.is_overwritten(n, cuda, wheels)}
        if is_the_users:
            return Recipe(wheels)
        exact = {n: w.version for n, w in wheels.items() if not cuda or nvidia.cuda_of(n) == cuda}
        if obstacle := next(self._obstacles(build, exact), None) or clash(wheels):
            return Recipe(status="unsupported", detail=obstacle)
        caveats = [broken, *(torch_caveats(build, exact) if build else ())]
        return Recipe(wheels, caveat="; ".join(filter(None, caveats)))

    def _wheel(self, package: str, version: str) -> Wheel | None:
        for lock in (self._mixer.good, self._mixer.bad):
            if _version(lock.get(package)) == version:
                return lock.get(package)
        return self.index.releases(package, self.toolchain.python.version)[Version(version)]


def _version(wheel: Wheel | None) -> str:
    return str(wheel.version) if wheel else ABSENT


def _oldest_first(versions: list[str]) -> list[str]:
    return versions if ABSENT in versions else sorted(versions, key=Version)


@contextmanager
def open_state_plan(
    config: Config, sources: Sources, target: Target, progress: Progress
) -> Iterator[Plan]:
    cache = IndexCache(config.cache_dir / "answers")
    # No newer listing could change what a file or a venv holds.
    is_exact = not any(state.day for state in config.contents.states)
    cache.trusted_seconds = DAY if is_exact or config.options.resume else 0
    with closing(StateIndex(config, sources, target.platform, cache)) as index:
        yield StatePlan(config, index, target, progress)
