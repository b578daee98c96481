"""The plan of a run over ranges of releases: every other package is resolved once, and held."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.config.states import markers_for
from wheelbisect.config.states.requirements import pins_among
from wheelbisect.errors import BadInputError, CannotRunError, UninstallableError
from wheelbisect.model import PYTHON, Cell, is_setting, label
from wheelbisect.packages.axes import package_of
from wheelbisect.packages.builds import WheelBuilder
from wheelbisect.packages.common_plan import CommonPlan, clash, torch_caveats
from wheelbisect.packages.dependencies import Dependencies, Fallback, alternatives
from wheelbisect.packages.index.cache import DAY, IndexCache
from wheelbisect.packages.index.jit import JitIndex
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.owners import within_reach
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.local import local_wheels
from wheelbisect.packages.pinned import best_of, wheels_of
from wheelbisect.packages.plan import Recipe
from wheelbisect.packages.resolver import Lock, Resolver
from wheelbisect.packages.target import Target
from wheelbisect.packages.toolchain import choose_toolchain, given_python, python_axis
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.packages.uv import Python, Uv, running_python
from wheelbisect.phrases import listing
from wheelbisect.progress import Progress
from wheelbisect.system.base import Base, read_base

MOST_CELLS = 5000

_LONGEST_PAUSE = 14 * DAY


@dataclass(frozen=True, eq=False, kw_only=True)
class RangePlan(CommonPlan):
    """A `Plan` whose cells are all the combinations of its axes' values."""

    _resolver: Resolver
    _pythons: Mapping[str, Python]  # the values of the Python axis, if there is one

    @classmethod
    def make(cls, config: Config, index: Index, target: Target, base: Base | None = None) -> Self:
        """Chooses the toolchain and the axes' releases, and resolves everything else."""
        uv = Uv(index.sources, config.cache_dir)
        builds = TorchBuilds(index, base.torch_cuda if base else None)
        resolver = Resolver(uv, index, config)
        toolchain = choose_toolchain(config, index, target, base, builds, resolver)
        pythons = python_axis(config, uv)
        axes, baselines = {}, {}
        for axis in toolchain.axes:
            axes[axis.package] = [str(version) for version in axis.versions]
            if axis.baseline:
                baselines[axis.package] = str(axis.baseline)
        if pythons:
            axes[PYTHON] = list(pythons)
        for name, values in config.variables.items():
            if len(values) > 1:
                axes[f"${name}"] = values
        for name, values in axes.items():
            if is_setting(name):
                baselines[name] = values[0]
        unresolved = cls(
            config=config,
            index=index,
            gpu=target.gpu,
            base=base,
            uv=uv,
            toolchain=toolchain,
            axes=axes,
            baselines=baselines,
            dependencies=Dependencies(config.options.as_of),
            _builds=builds,
            _resolver=resolver,
            _pythons=pythons,
        )
        oldest, lock = unresolved._first_installable(1, {})
        plan = replace(unresolved, _held=unresolved._suit_both_ends(oldest, lock))
        plan._require_dates()
        return plan

    @property
    def cells(self) -> list[Cell]:
        self.require_few_cells()
        return list(self._walk(1))

    def require_few_cells(self) -> None:
        count = prod(len(values) for values in self.axes.values())
        if count > MOST_CELLS:
            raise BadInputError(
                f"{count} combinations are more than the limit of {MOST_CELLS}",
                "Narrow a range, add --per minor, or use bisect, which has no limit.",
            )

    def _walk(self, step: int) -> Iterator[Cell]:
        """Every cell from the oldest, or with a step of -1 from the newest."""
        for values in product(*(each[::step] for each in self.axes.values())):
            yield tuple(zip(self.axes, values, strict=True))

    def label(self, cell: Cell) -> str:
        return label(cell, tuple((p, self.baselines.get(p, v[0])) for p, v in self.axes.items()))

    def python(self, cell: Cell) -> Python:
        return self._pythons.get(dict(cell).get(PYTHON, ""), self.toolchain.python)

    @property
    def reasons(self) -> list[str]:
        reasons = super().reasons
        if self._pythons:
            named = [f"{name} is {each.version}" for name, each in self._pythons.items()]
            reasons[0] = f"Python {', and '.join(named)}."
        if self.dependencies.day:
            reason = f"Dependencies: as of {self.dependencies.day}, or the oldest that will do"
            undated = [
                p for p, w in self._held.items() if not (w.is_local or self.index.release_day(w))
            ]
            if undated:
                reason += f", but for {listing(undated)}, of which the index gives no dates"
            reasons.append(f"{reason}.")
        return reasons

    @property
    def caveats(self) -> list[str]:
        # Of the cells that share a set of dependencies, the last explains why.
        shared = [cell for cell in self.fallbacks if cell not in self.own][-1:]
        caveats = []
        for cell, versions in self.installed([*shared, *self.own]).items():
            caveats.append(self.fallbacks[cell].explain(cell, versions, cell in self.own))
        return caveats

    def free(self, cell: Cell, requirements: Sequence[Requirement]) -> Self:
        if self.recipe(cell).status != "uninstallable":
            return self
        config = replace(self.config, extra_requirements=tuple(requirements))
        freed = replace(self, _resolver=Resolver(self.uv, self.index, config))
        return self._with_recipe(cell, freed._make_recipe(cell, self._held, Dependencies()))

    def alternatives(self, cell: Cell, output: str) -> Iterator[Dependencies]:
        # There are none for a base, which is the user's own choice, as torch is for a library.
        lock, python = self.recipe(cell).wheels, self.python(cell).version
        releases = [lock[p] for p, _ in cell if not (nvidia.library_of(p) or is_setting(p))]
        if releases and not self.base:
            newest = self.recipe(next(self._walk(-1))).wheels
            yield from alternatives(
                self.index, python, self.dependencies, releases, lock, newest, output
            )

    def with_own(self, cell: Cell, dependencies: Dependencies) -> Self:
        fallback = Fallback(self.dependencies, dependencies, self.installed([cell])[cell])
        held = self._held if dependencies.older else {}
        return replace(
            self._with_recipe(cell, self._make_recipe(cell, held, dependencies)),
            own={**self.own, cell: dependencies},
            fallbacks={**self.fallbacks, cell: fallback},
        )

    def spread(self, cell: Cell) -> Iterator[Self]:
        """Plans with that cell's dependencies for all: moved up to suit the newest, then as is."""
        if self.config.options.as_of:
            return
        own = {other: each for other, each in self.own.items() if other != cell}
        plan = replace(self, own=own, dependencies=replace(self.own[cell], older=()))
        lock = self.recipe(cell).wheels
        candidates = [plan._suit_both_ends(cell, lock)]
        if lock not in candidates:
            candidates.append(lock)
        for held in candidates:
            if own:  # the cells that needed their own may run with these too
                yield replace(plan, own={}, _held=held, _recipes={})
            yield replace(plan, _held=held, _recipes={other: self.recipe(other) for other in own})

    def unlike_today(self, cell: Cell) -> dict[str, Version]:
        today = self._make_recipe(cell, {}, Dependencies()).wheels
        return {p: w.version for p, w in self.recipe(cell).wheels.items() if today.get(p) != w}

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        if "torch" in self.axes:
            releases = self.index.releases("torch", self.toolchain.python.version)
            return self._builds.read(releases[Version(dict(cell)["torch"])])
        return self.toolchain.torch.build if self.toolchain.torch else None

    def _require_dates(self) -> None:
        is_dated = any(map(self.index.release_day, self._held.values()))
        if self.config.options.as_of and not is_dated:
            raise BadInputError(
                "--as-of needs upload dates, and the index gives none",
                "Use an index that does, or hold the dependencies with --with.",
            )

    def _suit_both_ends(self, oldest: Cell, held: Lock) -> Lock:
        """Versions for everything else that suit both the oldest and the newest cell, if any do."""
        _, newest_lock = self._first_installable(-1, held)
        moves = any(newest_lock.get(name) != w for name, w in held.items() if name not in self.axes)
        if moves or any(wheel.place for wheel in held.values()):
            return self._make_recipe(oldest, newest_lock).wheels
        return held

    def _first_installable(self, step: int, held: Lock) -> tuple[Cell, Lock]:
        problems = []
        for cell in islice(self._walk(step), MOST_CELLS):
            recipe = self._make_recipe(cell, held)
            if recipe.status == "ok":
                return cell, recipe.wheels
            problems.append(recipe)
        if self.gpu and all(recipe.status == "unsupported" for recipe in problems):
            raise CannotRunError(
                f"no release can run here: {problems[-1].detail}", "Choose other releases."
            )
        raise BadInputError(
            f"no release can be installed: {problems[0].detail}",
            "Check the ranges, the workload's dependencies and --with.",
        )

    def _make_recipe(self, cell: Cell, held: Lock, own: Dependencies | None = None) -> Recipe:
        exact = {package: Version(version) for package, version in cell if not is_setting(package)}
        build = self.torch_build(cell)
        if obstacle := self._obstacle(build, exact):
            return Recipe(status="unsupported", detail=obstacle)
        caveats: list[str] = []
        if self.base:
            for package, version in exact.items():
                caveats += self.base.objections(package, version)
        if build:
            caveats += torch_caveats(build, exact)
            exact["torch"] = build.version
        local = [self.index.local(package, version) for package, version in exact.items()]
        if any(wheel and wheel.place for wheel in local):
            # A copy requires nothing, yet must run beside the libraries that the wheels do.
            exact = {p: w.version for p, w in held.items() if nvidia.library_of(p)} | exact
        try:
            wheels = self._resolver.resolve(
                self.python(cell), exact, held, own or self.dependencies
            )
        except UninstallableError as error:
            return Recipe(status="uninstallable", detail=str(error))
        if both := clash(wheels):
            return Recipe(status="unsupported", detail=both)
        return Recipe(wheels, caveat="; ".join(caveats))


@contextmanager
def open_plan(
    config: Config, sources: Sources, target: Target, progress: Progress
) -> Iterator[RangePlan]:
    """The plan for the config's ranges. Its index stays open until the block ends."""
    base = read_base(config.base) if config.base else None
    local = local_wheels(config, base)
    if local and config.ranges and not config.is_jit and _needs_no_index(config, local):
        try:
            with closing(Index(sources, target.platform)) as index:
                index.prefetch([package_of(next(iter(config.ranges)), nvidia.CUDA_MAJORS[0])])
        except CannotRunError as error:
            progress.say(f"Going on without an index, as each release named is here: {error}")
            files = tuple(url for url in sources.find_links if url.startswith("file:"))
            sources = within_reach(replace(sources, indexes=(), find_links=files))
    cache = IndexCache(config.cache_dir / "answers")
    open_index = JitIndex if config.is_jit else Index
    with closing(open_index(sources, target.platform, local, cache)) as index:
        if config.options.resume:
            # A release that came out since must not change the run's environments.
            cache.trusted_seconds = _LONGEST_PAUSE
        elif _is_exact(config, index):
            cache.trusted_seconds = DAY
        config = _with_built(config, index, target, base, progress)
        yield RangePlan.make(config, index, target, base)


def _with_built(
    config: Config, index: Index, target: Target, base: Base | None, progress: Progress
) -> Config:
    """The config, once what its project and files have no wheel of is built and required by URL."""
    contents, uv = config.contents, Uv(index.sources, config.cache_dir)
    if not (contents.sources or contents.requirements):
        return config
    python, _ = given_python(config, uv, target, base) or (running_python(), "")
    pins = pins_among(contents.requirements, markers_for(python.version))
    pinned = {each.name: each for each in pins if not each.is_direct}
    pinned |= {each.name: each for each in contents.locked}
    index.prefetch(n for n, each in pinned.items() if not (each.is_direct or n in index.in_base))
    lacking, by_url = [], []
    for each in pinned.values():
        if each.name in index.in_base:
            continue
        wheels = wheels_of(index, each)
        wheel = best_of(wheels, each, index, python.version)
        if not wheels:
            lacking.append(each)
        elif wheel and (each.is_direct or not wheel.origin):
            by_url.append(Requirement(f"{each.name} @ {wheel.url}"))
    builder = WheelBuilder(index, config.cache_dir, python, config.ranges, progress)
    built: dict[str, Requirement] = {}
    for source in (*lacking, *contents.sources):
        if source.name in index.in_base:
            continue
        wheel = builder.build(source)
        extras = source.extras
        if wheel.package in built:
            extras |= built[wheel.package].extras
        built[wheel.package] = Requirement(f"{wheel.package}[{','.join(extras)}] @ {wheel.url}")
    rest = (r for r in config.extra_requirements if canonicalize_name(r.name) not in built)
    return replace(
        config, extra_requirements=(*rest, *by_url, *built.values()), built=frozenset(built)
    )


def _is_exact(config: Config, index: Index) -> bool:
    """Whether each version is written out in full, so that no newer listing could add a cell."""
    for key, wanted in (*config.ranges.items(), *config.baselines.items()):
        packages = {package_of(key, cuda) for cuda in nvidia.CUDA_MAJORS}
        known = [version for package in packages for version in index.remembered(package)]
        named = {text for version in known for text in (str(version), version.public)}
        if not wanted.names_only(known) or wanted.named - named:
            return False
    return bool(config.ranges)


def _needs_no_index(config: Config, local: Sequence[Wheel]) -> bool:
    """Whether the ranges name only what the base has, or library copies."""
    for key, wanted in (*config.ranges.items(), *config.baselines.items()):
        in_base = [w.version for w in local if w.is_in_base and nvidia.axis_key(w.package) == key]
        if not wanted.names_only(in_base):
            return False
    return True
