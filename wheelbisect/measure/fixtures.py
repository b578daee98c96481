"""Builds the cells' environments, side by side and never while anything is timed."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from wheelbisect import nvidia
from wheelbisect.disk import require_room
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.loader import library_folders
from wheelbisect.errors import UninstallableError
from wheelbisect.machine import parallel_width
from wheelbisect.measure.budget import Budget
from wheelbisect.measure.orders import Fixture, Rules
from wheelbisect.plan.archives import read_all_sizes
from wheelbisect.plan.plan import Plan
from wheelbisect.plan.wheels import Wheel
from wheelbisect.progress import Progress
from wheelbisect.runs.journal import Run
from wheelbisect.search.model import Cell, Sample, label


class Fixtures:
    def __init__(
        self, plan: Plan, cache: EnvironmentCache, run: Run, progress: Progress, budget: Budget
    ) -> None:
        self._plan, self._cache, self._run = plan, cache, run
        self._progress, self._budget = progress, budget
        self._built: dict[Cell, Fixture | Sample] = {}  # a sample where the cell cannot be built
        self._keys: dict[Cell, str] = {}
        self._new: list[Fixture] = []
        settings = plan.settings
        self._rules = Rules(
            workloads=tuple(each.path for each in settings.workloads if not each.command),
            forks=settings.forks,
            spans_gpus=settings.spans_gpus,
            timeout=settings.timeout,
            figure_rule=settings.figure_rule,
            compares=settings.compares,
            folder=run.scratch_folder,
            run_folder=run.folder,
            values_folder=run.values_folder,
        )

    def __getitem__(self, cell: Cell) -> Fixture | Sample:
        self.build([cell])
        return self._built[cell]

    def key(self, cell: Cell) -> str:
        if cell not in self._keys:
            self._progress.status(f"resolving {label(cell)}")
            self._keys[cell] = self._cache.key(self._wheels(cell))
        return self._keys[cell]

    def build(self, cells: Sequence[Cell]) -> None:
        if not (new := [cell for cell in dict.fromkeys(cells) if cell not in self._built]):
            return
        self._budget.check()
        self._run.use_environments(map(self.key, new))
        self._require_room(new)

        def build_one(number: int) -> None:
            self._built[new[number]] = self._fixture(new[number], f"{number + 1} of {len(new)}")

        build_one(0)  # it fetches what they all share
        pool = ThreadPoolExecutor(parallel_width())
        try:
            list(pool.map(build_one, range(1, len(new))))
        except KeyboardInterrupt:
            self._cache.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def share_bytecode(self) -> None:
        """Of the environments that have just run for the first time."""
        for fixture in self._new:
            self._cache.give_bytecode(fixture.environment, self._wheels(fixture.cell))
        self._new = []

    def spread_bytecode(self, source: Fixture) -> None:
        """Else each other cell's first calls would pay for compiling what they import."""
        self._cache.give_bytecode(source.environment, self._wheels(source.cell))
        for cell, fixture in self._built.items():
            if isinstance(fixture, Fixture) and fixture is not source:
                self._cache.take_bytecode(fixture.environment, self._wheels(cell))

    def _wheels(self, cell: Cell) -> Collection[Wheel]:
        return self._plan.recipe(cell).wheels.values()

    def _require_room(self, cells: Sequence[Cell]) -> None:
        recipes = [self._wheels(cell) for cell in cells]
        wheels = self._cache.to_unpack(recipes)
        sizes = read_all_sizes(self._plan.index.client, wheels)
        needed = sum(sizes[wheel].unpacked for wheel in wheels if wheel in sizes)
        if wheels:
            require_room(self._plan.settings.cache_dir, needed)

    def _fixture(self, cell: Cell, count: str) -> Fixture | Sample:
        self._budget.check()
        recipe = self._plan.recipe(cell)
        if recipe.status != "ok":
            return Sample(cell, recipe.status, detail=recipe.detail)
        is_built = self._cache.is_built(recipe.wheels.values())
        verb = "Checking" if is_built else "Building"
        self._progress.say(f"{verb} environment {count}: {label(cell)}")
        self._progress.status(f"{verb.lower()} {label(cell)}")
        try:
            environment = self._cache.get(recipe.wheels.values())
        except UninstallableError as error:
            return Sample(cell, "uninstallable", detail=str(error))
        versions = {package: wheel.version for package, wheel in recipe.wheels.items()}
        fixture = Fixture(
            cell,
            environment,
            versions,
            recipe.caveat,
            library_folders(environment, versions),
            {p: environment.top_level_modules(p) for p, _ in cell if not nvidia.library_of(p)},
            self._run.jit_folder(self.key(cell)),
            self._rules,
        )
        self._new += [] if is_built else [fixture]
        return fixture
