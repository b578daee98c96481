"""What a device is asked to run. With no index or plan in them, these can go to another node."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import Version

from wheelbisect.config.figures import Figures
from wheelbisect.envs.environment import Environment
from wheelbisect.measure.journal import Slot
from wheelbisect.measure.standard_input import Input
from wheelbisect.model import Case, Cell, Purpose

Part = Literal["import", "set-up", "first", "steady"]  # a whole process is all `first`


@dataclass(frozen=True)
class RunSettings:
    """The settings that all samples of a run share."""

    workloads: tuple[Path, ...]  # the files whose imports a fork server does
    forks: bool
    spans_gpus: bool
    timeout: float
    threshold: float
    figures: Figures | None
    notes_missing: bool  # modules, since a lock has more than is installed
    compares: bool
    tolerance: float | None
    folder: Path  # for what lasts no longer than a process
    run_folder: Path
    values_folder: Path
    cache_dir: Path
    job_folders: frozenset[Path]
    input: Input
    hidden: frozenset[Path]  # files of the job's making, of which each environment gets its own


@dataclass(frozen=True, eq=False)
class BuiltCell:
    """A cell with its environment, ready to run."""

    cell: Cell
    environment: Environment
    versions: dict[str, Version]
    caveat: str
    library_folders: list[Path]
    modules: dict[str, list[str]]  # the top-level ones of each axis that is no NVIDIA library
    warm_jit_folder: Path
    settings: RunSettings
    variables: Mapping[str, str]  # from --env


@dataclass(frozen=True)
class Imports:
    """The imports at the top of these files."""

    paths: tuple[Path, ...]
    script: tuple[str, ...] = ()  # its arguments, if the one file is a script


@dataclass(frozen=True)
class Pace:
    """What earlier rounds showed of one case in one cell."""

    cut_off: float = math.inf  # seconds after which a step is plainly far too slow
    load_limit: float = math.inf  # the same, for loading the case's file and its set-up
    first_seconds: float = math.inf  # the baseline's first call
    watch: bool = True  # whether it needs many calls, or a few stand for all
    # Of a whole process:
    sliceable: bool = False
    one_core: bool = False
    may_overlap: bool = False  # with other runs, where it is not timed
    least_wall: float = 0


@dataclass(frozen=True)
class Tracing:
    """What a process records of the job's calls.

    Its goal is each call's `time` and kernels, its `memory`, its `outputs`, the calls that the
    NVIDIA `libraries` log, or the `steps` of a script that makes the `wanted` calls.
    """

    goal: Literal["time", "memory", "outputs", "libraries", "steps"]
    parts: tuple[Part, ...]
    wanted: tuple[tuple[str, str], ...] = ()  # by name and arguments
    values_file: str = ""  # for the real values of those
    rewrites: bool = True  # the job's own code; if not, only torch's calls are seen


@dataclass(frozen=True)
class SampleSpec:
    """What one sample runs: in one process, or more if its cases cannot share one."""

    built: BuiltCell
    cases: tuple[Case, ...]
    jit_folder: Path | None  # None for empty caches that are thrown away
    task: Purpose | Literal["trace", "hold", "profile", "lines", "list_cases"] = "time"
    primed: frozenset[str] = frozenset()  # the cases that have filled the cell's caches
    paces: Mapping[str, Pace] = field(default_factory=dict)
    times_import: bool = False
    cpu_reference: bool = False
    limit: float | None = None  # in place of --timeout
    tracing: Tracing | None = None
    watched: frozenset[str] = frozenset()  # the cases whose files and addresses are to be logged
    calls: Mapping[str, Sequence[int]] | None = None  # if given, only these lines of calls files
    share: tuple[int, int] = (0, 1)  # which of so many parts of those calls are this process's

    @property
    def takes_turns(self) -> bool:
        if self.tracing:
            return "steady" in self.tracing.parts
        return self.task in ("time", "check")

    def pace(self, case: Case) -> Pace:
        return self.paces.get(case.name, Pace())

    def is_watched(self, case: Case | None) -> bool:
        """Whether the case's process is watched. All cases that are not commands share one."""
        if case and case.command:
            return case.name in self.watched
        return any(each.name in self.watched for each in self.cases if not each.command)

    def imports_for(self, case: Case | None) -> Imports | None:
        """The imports that a fork server may do ahead of the case.

        Tracing and hiding the GPU take variables that an import may already have read.
        """
        settings = self.built.settings
        traces_imports = self.tracing and "import" in self.tracing.parts
        if self.task in ("trace", "lines", "plans") or self.cpu_reference or traces_imports:
            return None
        if self.is_watched(case):
            return None
        if not case or not case.command:
            return Imports(settings.workloads)
        # Only a job's own figure leaves out the imports.
        if not (settings.figures and settings.forks) or case.workload.server:
            return None
        program, *script = case.command
        if program in ("python", "python3") and script and script[0].endswith(".py"):
            return Imports((Path(script[0]),), tuple(script))
        return None


def cases_of(specs: Iterable[SampleSpec]) -> list[Case]:
    """The cases that any of these samples runs, each once."""
    cases = {}
    for spec in specs:
        for case in spec.cases:
            cases[case.name] = case
    return list(cases.values())


@dataclass(frozen=True)
class RoundSpec:
    """Samples that are compared with each other. The first is the reference."""

    slots: dict[Cell, Slot]
    specs: tuple[SampleSpec, ...]
    alone: bool
    independent: bool
    fits: int = 0  # how many processes the device has had memory for, if that is known
    watched: tuple[Path, ...] = ()  # files that the job has created

    @property
    def number(self) -> int:
        return next(iter(self.slots.values())).block
