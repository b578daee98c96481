"""The plan of a run: its cells, and the wheels that each one holds."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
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
from wheelbisect.model import (
    PYTHON,
    Cell,
    Inventory,
    Moved,
    Status,
    has_releases,
    is_setting,
    label,
    moved,
)
from wheelbisect.packages.axes import package_of, published
from wheelbisect.packages.builds import WheelBuilder
from wheelbisect.packages.dependencies import Dependencies, Mend, alternatives
from wheelbisect.packages.index.cache import DAY, IndexCache
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.owners import within_reach
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.local import local_wheels
from wheelbisect.packages.pinned import best_of, wheels_of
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


@dataclass(frozen=True)
class Recipe:
    """What one cell installs, or why it cannot run."""

    wheels: Lock = field(default_factory=dict)
    status: Status = "ok"
    detail: str = ""
    # Says so where a release is not one that torch, or a package of the base, was made for.
    caveat: str = ""


class Plan:
    def __init__(
        self, config: Config, index: Index, target: Target, base: Base | None = None
    ) -> None:
        self.config, self.index, self.gpu, self.base = config, index, target.gpu, base
        self.uv = Uv(index.sources, config.cache_dir)
        self._builds = TorchBuilds(index, base.torch_cuda if base else None)
        self._resolver = Resolver(self.uv, index, config)
        self._recipes: dict[Cell, Recipe] = {}
        self.toolchain = choose_toolchain(config, index, target, base, self._builds, self._resolver)
        self._pythons = python_axis(config, self.uv)
        self.axes = {a.package: [str(v) for v in a.versions] for a in self.toolchain.axes}
        self.axes |= {PYTHON: list(self._pythons)} if self._pythons else {}
        self.axes |= {f"${name}": values for name, values in config.variables.items() if values[1:]}
        self.baselines = {a.package: str(a.baseline) for a in self.toolchain.axes if a.baseline}
        self.baselines |= {axis: self.axes[axis][0] for axis in filter(is_setting, self.axes)}
        self.dependencies = Dependencies(config.options.as_of)
        self.own: dict[Cell, Dependencies] = {}  # of the cells that crash with those
        self.mended: dict[Cell, Mend] = {}
        self._held = self._suit_both_ends(*self._first_installable(1, {}))
        self._require_dates()

    @property
    def cells(self) -> list[Cell]:
        self.require_few_cells()
        return list(self._walk(1))

    @property
    def ends(self) -> list[Cell]:
        """The baseline, and the cell that is farthest from it."""
        home = {p: self.baselines.get(p, each[0]) for p, each in self.axes.items()}
        far = {p: each[0 if each[-1] == home[p] else -1] for p, each in self.axes.items()}
        return list(dict.fromkeys(tuple(each.items()) for each in (home, far)))

    def require_few_cells(self) -> None:
        if (count := prod(map(len, self.axes.values()))) > MOST_CELLS:
            raise BadInputError(
                f"{count} cells are more than the limit of {MOST_CELLS}",
                "Narrow a range, add --per minor, or use bisect, which has no limit.",
            )

    def _walk(self, step: int) -> Iterator[Cell]:
        """From the oldest, or with -1 from the newest."""
        for values in product(*(each[::step] for each in self.axes.values())):
            yield tuple(zip(self.axes, values, strict=True))

    def label(self, cell: Cell) -> str:
        return label(cell, tuple((p, self.baselines.get(p, v[0])) for p, v in self.axes.items()))

    def python(self, cell: Cell) -> Python:
        return self._pythons.get(dict(cell).get(PYTHON, ""), self.toolchain.python)

    def variables(self, cell: Cell) -> dict[str, str]:
        fixed = {name: values[0] for name, values in self.config.variables.items()}
        return fixed | {axis[1:]: value for axis, value in cell if axis.startswith("$")}

    @property
    def fixed(self) -> dict[str, str]:
        return {name: str(w.version) for name, w in self._held.items() if name not in self.axes}

    @property
    def reasons(self) -> list[str]:
        reasons = list(self.toolchain.reasons)
        if self.config.built:
            reasons.append(f"Built from source, once: {listing(sorted(self.config.built))}.")
        if named := [f"{name} is {each.version}" for name, each in self._pythons.items()]:
            reasons[0] = f"Python {', and '.join(named)}."
        if day := self.dependencies.day:
            undated = [
                p for p, w in self._held.items() if not (w.is_local or self.index.release_day(w))
            ]
            but = f", but for {listing(undated)}, of which the index gives no dates" * bool(undated)
            reasons.append(f"Dependencies: as of {day}, or the oldest that will do{but}.")
        return reasons

    @property
    def caveats(self) -> list[str]:
        """Of the cells that share a set of dependencies, the last explains why."""
        shared = [cell for cell in self.mended if cell not in self.own][-1:]
        installed = self.installed([*shared, *self.own])
        return [self.mended[c].explain(c, each, c in self.own) for c, each in installed.items()]

    @property
    def copies(self) -> dict[str, dict[str, str]]:
        """For each axis, the versions that are no wheel, and what each was named by."""
        found: dict[str, dict[str, str]] = {}
        for wheel in self.index.copies:
            if str(wheel.version) in self.axes.get(wheel.package, ()):
                found.setdefault(wheel.package, {})[str(wheel.version)] = wheel.place
        return found

    def published(self, package: str) -> list[str]:
        """With pre-releases where its axis has one: a pin that names one admits the others."""
        if not has_releases(self.axes, package):
            return []
        pre = any(Version(version).is_prerelease for version in self.axes.get(package, ()))
        return [str(version) for version in published(self.index, package, pre)]

    def recipe(self, cell: Cell) -> Recipe:
        if cell not in self._recipes:
            self._recipes[cell] = self._make_recipe(cell, self._held)
        return self._recipes[cell]

    def hold(self, cell: Cell, versions: Mapping[str, str]) -> None:
        """Has the cell install what an earlier run gave it, where that can still be had."""
        wheels = self.recipe(cell).wheels
        other = [(p, v) for p, v in versions.items() if p in wheels and str(wheels[p].version) != v]
        if other and (recipe := self._make_recipe((*cell, *other), wheels)).status == "ok":
            self._recipes[cell] = recipe

    def free(self, cell: Cell, requirements: Sequence[Requirement]) -> None:
        """If the cell cannot be installed, has it need only these beside the job's own."""
        if self.recipe(cell).status == "uninstallable":
            plan, config = copy(self), replace(self.config, extra_requirements=tuple(requirements))
            plan._resolver = Resolver(self.uv, self.index, config)
            self._recipes[cell] = plan._make_recipe(cell, self._held, Dependencies())

    def like(self, cell: Cell, original: Cell) -> None:
        """For a cell that only adds a variable."""
        self._recipes[cell] = self.recipe(original)

    def alternatives(self, cell: Cell, output: str) -> Iterator[Dependencies]:
        """For a cell that crashed. A base is the user's own choice, as torch is for a library."""
        lock, python = self.recipe(cell).wheels, self.python(cell).version
        releases = [lock[p] for p, _ in cell if not (nvidia.library_of(p) or is_setting(p))]
        if releases and not self.base:
            newest = self.recipe(next(self._walk(-1))).wheels
            yield from alternatives(
                self.index, python, self.dependencies, releases, lock, newest, output
            )

    def with_own(self, cell: Cell, dependencies: Dependencies) -> Self:
        plan = copy(self)
        plan.own, plan._recipes = self.own | {cell: dependencies}, dict(self._recipes)
        plan._recipes[cell] = self._make_recipe(
            cell, self._held if dependencies.older else {}, dependencies
        )
        mend = Mend(self.dependencies, dependencies, self.installed([cell])[cell])
        plan.mended = self.mended | {cell: mend}
        return plan

    def spread(self, cell: Cell) -> Iterator[Self]:
        """With that cell's own dependencies for all: first moved up to suit the newest cell too."""
        if self.config.options.as_of:
            return
        plan, lock = copy(self), self.recipe(cell).wheels
        plan.own = {other: each for other, each in self.own.items() if other != cell}
        plan.dependencies = replace(self.own[cell], older=())
        suited = plan._suit_both_ends(cell, lock)
        for held in [suited, *[lock] * (suited != lock)]:
            (plan := copy(plan))._held = held
            plan._recipes = {other: self.recipe(other) for other in plan.own}
            yield plan

    def differs(self, other: Self, cell: Cell) -> bool:
        return self.recipe(cell).wheels not in ({}, other.recipe(cell).wheels)

    def unlike_today(self, cell: Cell) -> dict[str, Version]:
        """What the cell holds in another version than a plain install would give, or none."""
        today = self._make_recipe(cell, {}, Dependencies()).wheels
        return {p: w.version for p, w in self.recipe(cell).wheels.items() if today.get(p) != w}

    def installed(self, cells: Iterable[Cell]) -> dict[Cell, dict[str, str]]:
        return {c: {n: str(w.version) for n, w in self.recipe(c).wheels.items()} for c in cells}

    def inventory(self, cells: Collection[Cell]) -> Inventory:
        packages = dict.fromkeys(package for cell in cells for package, _ in cell)
        return Inventory(
            published={package: self.published(package) for package in packages},
            excluded={p: self._excluded(p) for p in self.axes},
            unlisted=frozenset(
                p
                for p in packages
                if has_releases(self.axes, p) and not self.index.knows_every_release(p)
            ),
            copies=self.copies,
            installed=self.installed(cells),
            caveats={cell: self.recipe(cell).caveat for cell in cells},
        )

    def _excluded(self, package: str) -> list[str]:
        wanted = self.config.ranges.get(nvidia.axis_key(package))
        return [v for v in self.published(package) if wanted and wanted.excludes(Version(v))]

    def moved(self, before: Cell, after: Cell) -> Moved:
        return moved(self.installed([before, after]), before, after)

    def swaps(self, before: Cell, after: Cell) -> dict[str, list[str]]:
        """For each NVIDIA library that moved between two cells, its releases from old to new."""
        swaps = {}
        for package, (old, new) in self.moved(before, after).items():
            if nvidia.library_of(package) and old and new:
                ordinary = self.index.ordinary_releases(package, self.toolchain.python.version)
                between = [str(v) for v in ordinary if Version(old) < v < Version(new)]
                swaps[package] = [old, *between, new]
        return swaps

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        if "torch" in self.axes:
            releases = self.index.releases("torch", self.toolchain.python.version)
            return self._builds.read(releases[Version(dict(cell)["torch"])])
        return self.toolchain.torch.build if self.toolchain.torch else None

    def torch_releases(self) -> Iterator[TorchBuild]:
        """The ordinary releases that this Python and this GPU can use, the newest first."""
        ordinary = self.index.ordinary_releases("torch", self.toolchain.python.version)
        for build in map(self._builds.read, reversed(ordinary.values())):
            if build and not (self.gpu and build.cannot_use(self.gpu)):
                yield build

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
                f"no cell can run here: {problems[-1].detail}", "Choose other releases."
            )
        raise BadInputError(
            f"no cell can be installed: {problems[0].detail}",
            "Check the ranges, the workload's dependencies and --with.",
        )

    def _make_recipe(self, cell: Cell, held: Lock, own: Dependencies | None = None) -> Recipe:
        exact = {package: Version(version) for package, version in cell if not is_setting(package)}
        build = self.torch_build(cell)
        if obstacle := next(self._obstacles(build, exact), None):
            return Recipe(status="unsupported", detail=obstacle)
        caveats = (
            [c for p, v in exact.items() for c in self.base.objections(p, v)] if self.base else []
        )
        if build:
            caveats += torch_caveats(build, exact)
            exact["torch"] = build.version
        if any(wheel.place for p, v in exact.items() if (wheel := self.index.local(p, v))):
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

    def _obstacles(self, build: TorchBuild | None, exact: Mapping[str, Version]) -> Iterator[str]:
        gpu = self.gpu
        if gpu and build and (obstacle := build.cannot_use(gpu)):
            yield obstacle
        if build:
            yield from filter(None, (build.refuses(p, v, gpu) for p, v in exact.items()))
        if gpu:
            yield from filter(None, (nvidia.card_refuses(p, v, gpu.sm) for p, v in exact.items()))


def torch_caveats(build: TorchBuild, exact: Mapping[str, Version]) -> Iterator[str]:
    for package, version in exact.items():
        library = nvidia.library_of(package)
        if library and build.is_too_old(library, version):
            built = ".".join(map(str, build.built_against(library) or ()))
            skipped = ", so its version check is skipped" if library == "cudnn" else ""
            title = nvidia.TITLES[library]
            yield f"torch {build.version} was built against the newer {title} {built}{skipped}"


def clash(wheels: Lock) -> str | None:
    """cuDNN's and NCCL's wheels for two CUDA majors install the same files over each other."""
    for library in ("cudnn", "nccl"):
        if len(both := [name for name in wheels if nvidia.library_of(name) == library]) > 1:
            return f"it would hold both {' and '.join(both)}; choose the other major with --cuda"
    return None


@contextmanager
def open_plan(
    config: Config, sources: Sources, target: Target, progress: Progress
) -> Iterator[Plan]:
    base = read_base(config.base) if config.base else None
    local = local_wheels(config, base)
    if local and config.ranges and _needs_no_index(config, local):
        try:
            with closing(Index(sources, target.platform)) as index:
                index.prefetch([package_of(next(iter(config.ranges)), nvidia.CUDA_MAJORS[0])])
        except CannotRunError as error:
            progress.say(f"Going on without an index, as each release named is here: {error}")
            files = tuple(url for url in sources.find_links if url.startswith("file:"))
            sources = within_reach(replace(sources, indexes=(), find_links=files))
    cache = IndexCache(config.cache_dir / "answers")
    with closing(Index(sources, target.platform, local, cache)) as index:
        if (
            config.options.resume
        ):  # a release that came out since must not change the run's environments
            cache.trusted_seconds = _LONGEST_PAUSE
        elif _is_exact(config, index):
            cache.trusted_seconds = DAY
        yield Plan(_with_built(config, index, target, base, progress), index, target, base)


def _with_built(
    config: Config, index: Index, target: Target, base: Base | None, progress: Progress
) -> Config:
    """What the project and the requirements files have no wheel of is then required by its URL."""
    contents, uv = config.contents, Uv(index.sources, config.cache_dir)
    if not (contents.sources or contents.requirements):
        return config
    python, _ = given_python(config, uv, target, base) or (running_python(), "")
    pins = pins_among(contents.requirements, markers_for(python.version))
    pinned = {each.name: each for each in pins if not each.is_direct}
    pinned |= {each.name: each for each in contents.locked}
    index.prefetch(n for n, each in pinned.items() if not (each.is_direct or n in index.in_base))
    lacking, by_url = [], []
    for each in (each for name, each in pinned.items() if name not in index.in_base):
        wheels = wheels_of(index, each)
        wheel = best_of(wheels, each, index, python.version)
        if not wheels:
            lacking.append(each)
        elif wheel and (each.is_direct or not wheel.origin):
            by_url.append(Requirement(f"{each.name} @ {wheel.url}"))
    builder = WheelBuilder(index, config.cache_dir, python, config.ranges, progress)
    built: dict[str, Requirement] = {}
    for source in (
        each for each in (*lacking, *contents.sources) if each.name not in index.in_base
    ):
        wheel = builder.build(source)
        extras = source.extras | (built[wheel.package].extras if wheel.package in built else set())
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
    return all(
        wanted.names_only(
            [w.version for w in local if w.is_in_base and nvidia.axis_key(w.package) == key]
        )
        for key, wanted in (*config.ranges.items(), *config.baselines.items())
    )
