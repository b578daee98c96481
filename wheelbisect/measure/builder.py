"""Builds the cells' environments, side by side and never while anything is timed."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from wheelbisect import nvidia, worker
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.environment import library_folders
from wheelbisect.errors import UninstallableError
from wheelbisect.measure.history import file_digest
from wheelbisect.measure.journal import Run
from wheelbisect.measure.specs import BuiltCell, RunSettings
from wheelbisect.measure.standard_input import Input
from wheelbisect.model import Cell, OutOfTimeError, Sample
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress
from wheelbisect.system.disk import require_room
from wheelbisect.system.host import parallel_width

_POLL_SECONDS = 0.2
_OPERATORS = Path(worker.__file__).with_name("replay") / "operators.py"


class CellBuilder:
    """Builds each cell's environment once, when it is first asked for."""

    def __init__(
        self,
        plan: Plan,
        cache: EnvironmentCache,
        run: Run,
        progress: Progress,
        check_budget: Callable[[], None],
        hidden: Collection[Path],
        given: Input,
    ) -> None:
        self._plan = plan
        self._cache = cache
        self._run = run
        self._progress = progress
        self._check_budget = check_budget
        self._built: dict[Cell, BuiltCell | Sample] = {}  # a sample where the cell cannot be built
        self._keys: dict[Cell, str] = {}
        self._new: list[BuiltCell] = []
        self._input_digest = [file_digest(given.file)] if given.file else []
        config = plan.config
        imported = [_OPERATORS if w.calls else w.path for w in config.workloads if not w.command]
        self._settings = RunSettings(
            workloads=tuple(dict.fromkeys(imported)),
            forks=not config.options.no_fork,
            spans_gpus=config.spans_gpus,
            timeout=config.options.timeout,
            threshold=config.options.threshold,
            figures=config.figures,
            notes_missing=bool(config.contents.unselected),
            compares=config.compares,
            tolerance=config.tolerance,
            folder=run.scratch_folder,
            run_folder=run.folder,
            values_folder=run.values_folder,
            cache_dir=config.cache_dir,
            job_folders=frozenset(config.folders),
            input=given,
            hidden=frozenset(hidden),
        )

    def __getitem__(self, cell: Cell) -> BuiltCell | Sample:
        self.build([cell])
        return self._built[cell]

    def key(self, cell: Cell) -> str:
        """A key for the cell's environment, variables and input, and the files hidden from it."""
        key = self._environment_key(cell)
        extras = [
            *sorted(self._settings.hidden),
            *self._plan.variables(cell).items(),
            *self._input_digest,
        ]
        if extras:
            key += "-" + hashlib.sha256(repr(extras).encode()).hexdigest()[:8]
        return key

    def _environment_key(self, cell: Cell) -> str:
        if cell not in self._keys:
            self._progress.status(f"resolving {self._plan.label(cell)}")
            self._keys[cell] = self._cache_of(cell).key(self._wheels(cell))
        return self._keys[cell]

    def build(self, cells: Sequence[Cell]) -> None:
        new = [cell for cell in dict.fromkeys(cells) if cell not in self._built]
        if not new:
            return
        self._check_budget()
        self._run.use_environments(map(self._environment_key, new))
        self._require_room(new)

        def build_one(number: int) -> None:
            self._built[new[number]] = self._built_cell(new[number], f"{number + 1} of {len(new)}")

        # The first fetches what they all share, unless an earlier build has.
        batches = [range(len(new))] if self._built else [range(1), range(1, len(new))]
        with ThreadPoolExecutor(parallel_width()) as pool:
            try:
                for batch in batches:
                    self._wait_for({pool.submit(build_one, number) for number in batch})
            except BaseException as error:
                pool.shutdown(wait=False, cancel_futures=True)
                if isinstance(error, KeyboardInterrupt | OutOfTimeError):
                    self._cache.stop()
                raise

    def _wait_for(self, pending: set[Future[None]]) -> None:
        while pending:
            done, pending = wait(pending, _POLL_SECONDS)
            for future in done:
                future.result()
            self._check_budget()

    def share_bytecode(self) -> None:
        """Shares the bytecode of the environments that have just run for the first time."""
        for built in self._new:
            self._cache.give_bytecode(built.environment, self._wheels(built.cell))
        self._new = []

    def _cache_of(self, cell: Cell) -> EnvironmentCache:
        return self._cache.for_python(self._plan.python(cell))

    def _wheels(self, cell: Cell) -> Collection[Wheel]:
        return self._plan.recipe(cell).wheels.values()

    def _require_room(self, cells: Sequence[Cell]) -> None:
        recipes = [self._wheels(cell) for cell in cells]
        wheels = self._cache.to_unpack(recipes)
        sizes = self._plan.index.sizes(wheels)
        needed = sum(sizes[wheel].unpacked for wheel in wheels if wheel in sizes)
        if wheels:
            require_room(self._plan.config.cache_dir, needed)

    def _built_cell(self, cell: Cell, count: str) -> BuiltCell | Sample:
        self._check_budget()
        recipe = self._plan.recipe(cell)
        if recipe.status != "ok":
            return Sample(cell, recipe.status, detail=recipe.detail)
        cache = self._cache_of(cell)
        name = self._plan.label(cell)
        is_built = cache.is_built(recipe.wheels.values())
        if is_built:
            self._progress.status(f"checking {name}")
        else:
            self._progress.say(f"Building environment {count}: {name}")
            self._progress.status(f"building {name}")
        try:
            environment = cache.get(recipe.wheels.values())
        except UninstallableError as error:
            return Sample(cell, "uninstallable", detail=str(error))
        versions = {package: wheel.version for package, wheel in recipe.wheels.items()}
        versions = {nvidia.full_build(name): each for name, each in versions.items()} | versions
        modules = {}
        for package, _ in cell:
            if not nvidia.library_of(package):
                modules[package] = environment.top_level_modules(package)
        built = BuiltCell(
            cell,
            environment,
            versions,
            recipe.caveat,
            library_folders(environment, versions),
            modules,
            self._run.jit_folder(self.key(cell)),
            self._settings,
            self._plan.variables(cell),
        )
        if not is_built:
            self._new.append(built)
        return built
