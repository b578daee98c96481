"""The plan of a run with `--good`: its axes are the packages that differ, and a cell is a mix."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.ranges import newest_of_each_minor
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError, UninstallableError
from wheelbisect.model import ABSENT, Cell, Changes
from wheelbisect.packages.common_plan import CommonPlan, clash, torch_caveats
from wheelbisect.packages.dependencies import Dependencies
from wheelbisect.packages.index.cache import DAY, IndexCache
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.mixes import Mixer, Requirements
from wheelbisect.packages.plan import Recipe
from wheelbisect.packages.resolver import Lock
from wheelbisect.packages.state_index import StateIndex
from wheelbisect.packages.states import SideReader, suited_python
from wheelbisect.packages.target import Target
from wheelbisect.packages.toolchain import Toolchain, given_python
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.packages.uv import OLDEST_PYTHON, Python, Uv, running_python
from wheelbisect.phrases import counted, listing
from wheelbisect.progress import Progress


@dataclass(frozen=True, eq=False, kw_only=True)
class StatePlan(CommonPlan):
    """A `Plan` whose cells take some packages from the good state, and the rest from the bad."""

    changes: Changes
    _mixer: Mixer
    # For each suspect, the packages that it was seen to need beside it.
    _along: Mapping[str, Collection[str]] = field(default_factory=dict)

    @classmethod
    def make(cls, config: Config, index: StateIndex, target: Target, progress: Progress) -> Self:
        """Reads both states, and makes an axis of each package that differs."""
        uv = Uv(index.sources, config.cache_dir)
        good, bad = config.contents.states
        python, why = _choose_python(config, uv, index, target)
        requirements = Requirements(index, python.version)
        reader = SideReader(config, requirements, index, python, progress)
        sides = reader.read()
        mixer = Mixer(requirements, sides.good, sides.bad)
        versions = {
            name: (_version(sides.good.get(name)), _version(sides.bad.get(name)))
            for name in mixer.changed
        }
        unvaried = dict(sides.unvaried)
        if good.base and bad.base and good.base.python_version != bad.base.python_version:
            unvaried["python"] = str(good.base.python_version), str(bad.base.python_version)
        reasons = [
            f"Python {python.version}: {why}.",
            f"{counted(len(versions), 'package')} can be varied from {good.name} to {bad.name}.",
        ]
        if sides.built:
            reasons.append(f"Built from source, once: {listing(sides.built)}.")
        cuda = nvidia.cuda_implied_by(sides.good)
        return cls(
            config=config,
            index=index,
            gpu=target.gpu,
            base=reader.base,
            uv=uv,
            toolchain=Toolchain(cuda, python, (), None, tuple(reasons)),
            axes={name: _oldest_first(list(pair)) for name, pair in versions.items()},
            baselines={name: old for name, (old, _) in versions.items()},
            changes=Changes(versions, mixer.needs, unvaried, sides.conda_builds),
            _builds=TorchBuilds(index, reader.base.torch_cuda if reader.base else None),
            _held=sides.good,
            _mixer=mixer,
        )

    @property
    def cells(self) -> list[Cell]:
        return self.ends

    def require_few_cells(self) -> None:
        """Does nothing, since `grid` takes only one cell for each package."""

    def narrowed(self, along: Mapping[str, Collection[str]]) -> Self:
        """A plan whose axes are the releases of these suspects, between the two states.

        Each suspect is given with the packages that it was seen to need beside it. A cell that has
        a recipe keeps it, since it may have been sampled.
        """
        options = self.config.options
        axes = {}
        for package in along:
            between = [wheel.version for wheel in self._mixer.between(package, options.pre)]
            if options.per == "minor":
                between = newest_of_each_minor(between)
            axes[package] = _oldest_first([*self.changes.versions[package], *map(str, between)])
        return replace(self, axes=axes, _along=dict(along), _recipes=dict(self._recipes))

    def label(self, cell: Cell) -> str:
        return self.changes.label(cell)

    def python(self, cell: Cell) -> Python:
        return self.toolchain.python

    # The states are the user's own choice, so no cell is ever given other dependencies.

    @property
    def caveats(self) -> list[str]:
        return []

    def alternatives(self, cell: Cell, output: str) -> Iterator[Dependencies]:
        return iter(())

    def with_own(self, cell: Cell, dependencies: Dependencies) -> Self:
        return self

    def spread(self, cell: Cell) -> Iterator[Self]:
        return iter(())

    def free(self, cell: Cell, requirements: Sequence[Requirement]) -> Self:
        return self

    def unlike_today(self, cell: Cell) -> dict[str, Version]:
        return {}

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        torch = self.recipe(cell).wheels.get("torch")
        return self._builds.read(torch) if torch else None

    def _make_recipe(self, cell: Cell, held: Lock) -> Recipe:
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
        obstacle = self._obstacle(build, exact) or clash(wheels)
        if obstacle:
            return Recipe(status="unsupported", detail=obstacle)
        caveats = [broken] if broken else []
        if build:
            caveats += torch_caveats(build, exact)
        return Recipe(wheels, caveat="; ".join(caveats))

    def _wheel(self, package: str, version: str) -> Wheel | None:
        for lock in (self._mixer.good, self._mixer.bad):
            if _version(lock.get(package)) == version:
                return lock.get(package)
        return self.index.releases(package, self.toolchain.python.version)[Version(version)]


def _choose_python(config: Config, uv: Uv, index: StateIndex, target: Target) -> tuple[Python, str]:
    base = config.contents.states[0].base
    if base and config.pythons == [str(base.python)]:
        if base.python_version < OLDEST_PYTHON:
            raise BadInputError(f"Python {base.python_version} is too old", "Give --python.")
        return Python(base.python_version, base.python), "the good state's"
    if given := given_python(config, uv, target, None):
        is_asked = "python" not in config.contents.options
        return given if is_asked else (given[0], "the one that the states were made for")
    running = running_python()
    python = suited_python(index, uv, running)
    return python, "the one that runs wheelbisect" if python == running else "it has the wheels"


def _version(wheel: Wheel | None) -> str:
    return str(wheel.version) if wheel else ABSENT


def _oldest_first(versions: list[str]) -> list[str]:
    return versions if ABSENT in versions else sorted(versions, key=Version)


@contextmanager
def open_state_plan(
    config: Config, sources: Sources, target: Target, progress: Progress
) -> Iterator[StatePlan]:
    """The plan for the config's two states. Its index stays open until the block ends."""
    cache = IndexCache(config.cache_dir / "answers")
    # No newer listing could change what a file or a venv holds.
    is_exact = not any(state.day for state in config.contents.states)
    cache.trusted_seconds = DAY if is_exact or config.options.resume else 0
    with closing(StateIndex(config, sources, target.platform, cache)) as index:
        yield StatePlan.make(config, index, target, progress)
