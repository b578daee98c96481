"""The values that every layer shares: axes, cells, cases, metrics and samples."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.calls import Call, RecordedJob

# One combination: (package, version) for each axis, in the axes' order. An axis may also be a
# setting, whose values are then Pythons, or those of a variable.
Cell = tuple[tuple[str, str], ...]
# `wall` stands only in results: the search knows it as the `steady` of a whole process.
Metric = Literal["steady", "first", "cold", "memory", "wall"]
Status = Literal[
    "ok", "uninstallable", "unsupported", "wrong-library", "crashed", "timeout", "out-of-memory"
]
CaseStatus = Literal[
    "ok", "skipped", "unsupported", "crashed", "timeout", "out-of-memory", "wrong-result"
]

FileUse = Literal["read", "written", "untouched"]  # what a round did first with a file
Disturbance = Literal["process", "throttling", "lost"]
# What a round is for: to time the calls, to time start-up alone, to see whether a case works, or
# to get only the memory of a command. `plans` is untimed, and has cuDNN's front end log its plans.
Purpose = Literal["time", "start", "check", "memory", "plans"]
Stopped = Literal["budget", "interrupted"]
Find = Literal["regression", "fix", "all"]

# The workloads' imports, as a case with only a `first`. It takes a new fork server.
IMPORT = "(import)"
PYTHON = "python"  # as an axis; a variable's is `$NAME`
ABSENT = "absent"  # the version of a package that is not installed
MOST_NAMED_AXES = 3  # a cell of more is named by what sets it apart
METRICS: tuple[Metric, ...] = ("steady", "first", "cold", "memory")
FAILURES: tuple[CaseStatus, ...] = ("crashed", "timeout", "out-of-memory", "wrong-result")
Moved = dict[str, tuple[str | None, str | None]]  # each package's version before and after


class Judgement(IntEnum):
    """How a figure or a cell compares with the baseline, from the best to the worst."""

    BETTER = 0  # by more than the threshold
    SAME = 1  # its interval lies within the threshold
    NOT_WORSE = 2  # its interval ends below the threshold
    UNRESOLVED = 3  # it does not look worse, but its interval reaches past the threshold
    UNMEASURED = 4  # a figure is missing, or a case did not run
    SUSPECT = 5  # it looks worse, which is not confirmed
    WORSE = 6  # a confirmed step accounts for it

    @property
    def is_good(self) -> bool:
        """Whether a pin may admit it."""
        return self < Judgement.UNMEASURED


class CallResult(Struct, omit_defaults=True):
    """What one call of a calls file did in one process."""

    status: CaseStatus = "ok"
    seconds: float = 0  # of its kernels; on the CPU, by the clock
    first: float = 0  # seconds on the host, with JIT caches that began empty
    error: float = 0  # of its worst row, as a share of that row in float64
    kernels: list[str] = []  # the longest first
    detail: str = ""
    plans: str = ""  # the log of cuDNN's front end


class CaseResult(Struct, omit_defaults=True):
    status: CaseStatus
    figures: dict[Metric, float] = {}  # seconds, or bytes for memory
    detail: str = ""
    value: str = ""  # the sampler's name for what the first call returned
    last_lines: list[str] = []  # of a failed process's output
    error: str = ""  # its type, and the innermost frame in an installed package
    calls: int = 0  # that were watched, the first among them
    cut_off: bool = False  # its last figure is only a lower bound
    longest: float = 0  # seconds, of any one step after the loading
    loading: float = 0  # seconds, of its file and the imports that were not done ahead
    first_seconds: float = 0
    irregular: bool = False  # its calls differ, so that a few of them do not stand for all
    on_gpu: bool = False  # its process had a CUDA context
    # Of a whole process:
    sliceable: bool = False
    has_own_clock: bool = False  # slices shortened it, so it goes on while it is stopped
    one_core: bool = False
    is_rough: bool = False  # its memory is that of a first run, which may have compiled Python
    writes: bool = False  # it was watched, and wrote a file
    matched: str = ""  # the line that --metric read
    unit: str = ""
    reported: dict[str, "CaseResult"] = {}  # its figures, where those are cases of their own
    plans: str = ""  # the log of cuDNN's front end
    by_call: dict[int, CallResult] = {}  # of a calls file, by line
    missing: list[str] = []  # the modules that its process's own code could not import


class Loaded(Struct):
    """What a process had mapped of one NVIDIA wheel, and the version that the library gave."""

    version: str | None
    files: list[str]


class Uses(Struct, omit_defaults=True):
    """What a watched process did outside its environment."""

    sources: list[str] = []  # the user's files that it only read
    created: list[str] = []  # the files that it made, and left behind
    needs: list[str] = []  # the addresses that it bound, and the files that it wrote and also read
    is_unknown: bool = False  # it could not be watched


class Sample(Struct, omit_defaults=True):
    """One process. A status other than `ok` voids the whole cell."""

    cell: Cell
    status: Status
    cases: dict[str, CaseResult] = {}
    detail: str = ""
    used: list[str] = []  # the packages that did work
    loaded: dict[str, Loaded] = {}
    unimported: list[str] = []  # the axes that no Python process imported
    unproven: list[str] = []  # the cases whose processes showed nothing of the environment
    import_seconds: float | None = None
    avoided: list[Disturbance] = []  # by waiting, or by taking the sample again
    endured: list[Disturbance] = []
    seconds: float = 0  # its share of the round
    build_seconds: float = 0  # and of the builds before it
    fits: int = 0  # how many such processes the device has memory for
    primes: bool = False  # whether it filled the cell's own JIT caches
    file_uses: dict[str, FileUse] = {}  # in its round, of the files that the job had created
    uses: Uses | None = None  # if it was watched
    read_input: bool = False  # it asked for the standard input that is still in its pipe


@dataclass(frozen=True)
class Round:
    """One fresh process for each cell, all on one device. The first is the reference."""

    cases: Mapping[Cell, Sequence[str]]
    purpose: Purpose = "time"
    alone: bool = False  # one process at a time
    cold: bool = False
    independent: bool = False  # no process may be a fork of a server that has served before
    brief: bool = False  # a check of a few calls, which need not show a late failure
    # If given, only these lines of each cell's calls files are run.
    calls: Mapping[Cell, Mapping[str, Sequence[int]]] | None = None

    @property
    def confirms_calls(self) -> bool:
        """Otherwise its `calls` are a spot check, which stands for the whole of each file."""
        return self.calls is not None and self.independent

    @property
    def times_start_alone(self) -> bool:
        return self.purpose == "start" and self.alone


class OutOfTimeError(Exception):
    """Raised by a sampler whose budget is spent."""


@dataclass(frozen=True, eq=False)
class Line:
    """Cells that differ in one package only, oldest first. With no package, in any number."""

    package: str
    versions: dict[Cell, str]

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(self.versions)

    @cached_property
    def position(self) -> dict[Cell, int]:
        return {cell: number for number, cell in enumerate(self.versions)}

    def between(self, before: Cell, after: Cell) -> tuple[Cell, ...]:
        return self.cells[self.position[before] + 1 : self.position[after]]


@dataclass(frozen=True)
class Changes:
    """What differs between a good and a bad state."""

    # Each package's good and bad version. Of those that move together, the last stands for all.
    versions: Mapping[str, tuple[str, str]]
    needs: Mapping[str, Collection[str]]  # what must go over to the bad state when each one does
    unvaried: Moved = field(default_factory=dict)  # what differs too, but is held
    conda_builds: Sequence[str] = ()  # that differ, where only wheels could be compared

    def mix(self, moved: Collection[str]) -> Cell:
        return tuple((name, pair[name in moved]) for name, pair in self.versions.items())

    def label(self, cell: Cell) -> str:
        own = tuple((p, v) for p, v in cell if v != self.versions.get(p, ("",))[0])
        if len(own) > 1 and cell == self.mix(self.versions):
            return "the bad state"
        if len(own) > MOST_NAMED_AXES:
            return f"{len(own)} of the {len(self.versions)} changes"
        return label(own) if own else "the good state"


@dataclass(frozen=True)
class Question:
    axes: Mapping[str, Sequence[str]]
    cases: Sequence[str]
    find: Find = "regression"
    baselines: Mapping[str, str] = field(default_factory=dict)
    assumed: frozenset[str] = frozenset()  # the axes whose baseline is only what is installed
    bisect: bool = False
    serial: bool = False
    may_share: bool = False  # the job is the user's, and may use a file or a port of a fixed name
    times_import: bool = False
    commands: frozenset[str] = frozenset()  # the cases that are a whole process
    prints_figure: bool = False  # and give their figures themselves
    # The cases that are one of several such figures, each with the case of its command.
    reported_by: Mapping[str, str] = field(default_factory=dict)
    served: frozenset[str] = frozenset()  # the commands that are the client of a server
    untimed: frozenset[str] = frozenset()  # the cases that only pass or fail
    # The cases that are a calls file, each with its calls by line. Their `steady` is their total.
    calls: Mapping[str, Mapping[int, Call]] = field(default_factory=dict)
    # Those of them that stand for a job, which pays for all their first calls: their `cold`.
    job_calls: frozenset[str] = frozenset()
    lines: Sequence[Line] = ()  # to search, in place of those that the axes would give
    # If given, a crash that is like none of these is the fault of a mix, and of no release.
    known_crashes: Mapping[str, Sequence[str]] | None = None
    symptom: tuple[str, Metric | None] | None = None  # the one case and metric to follow
    has_regression: bool = False  # an earlier question of this run has found one

    @property
    def seeks_gains(self) -> bool:
        """A variable or a Python is mostly tried in the hope of a gain."""
        return self.find == "all" or any(map(is_setting, self.axes))

    def metrics_of(self, case: str) -> Sequence[Metric]:
        if case == IMPORT:
            return ("first",)
        if case in self.untimed:
            return ()
        if case in self.calls:
            return ("steady", "cold") if case in self.job_calls else ("steady",)
        if case not in self.commands:
            return METRICS
        if case in self.reported_by:
            return ("steady",)
        metrics: list[Metric] = [] if case in self.reported_by.values() else ["steady"]
        if case in self.served:
            metrics.append("first")
        elif not self.prints_figure:
            metrics.append("cold")
        return [*metrics, "memory"]

    def is_chosen(self, package: str) -> bool:
        """Whether the user gave its baseline, so that an older release can be a regression too."""
        return package in self.baselines and package not in self.assumed


def with_version(cell: Cell, package: str, version: str) -> Cell:
    return tuple({**dict(cell), package: version}.items())


def label(cell: Cell, baseline: Cell = ()) -> str:
    if baseline and len(cell) > MOST_NAMED_AXES:
        cell = tuple(pair for pair in cell if pair not in baseline)
    names = [f"{package} {shown(version)}" for package, version in cell]
    if baseline and len(names) > MOST_NAMED_AXES:
        return f"{len(names)} changes, {names[0]} to {names[-1]}"
    return ", ".join(names) or "the baseline"


def shown(value: str) -> str:
    return value or "(unset)"


def is_setting(axis: str) -> bool:
    return axis == PYTHON or axis.startswith("$")


def has_releases(axes: Mapping[str, Sequence[str]], axis: str) -> bool:
    return not is_setting(axis) and ABSENT not in axes.get(axis, ())


def order(axes: Mapping[str, Sequence[str]], axis: str, value: str) -> Version:
    """What sorts an axis's values, and releases that lie between them."""
    return Version(value if has_releases(axes, axis) else str(axes[axis].index(value)))


def oldest_first(axes: Mapping[str, Sequence[str]]) -> Iterator[Cell]:
    """Lazily, since there may be far too many to list."""
    waiting = [(0, (0,) * len(axes), 0)]
    while waiting:
        total, places, last = heapq.heappop(waiting)
        yield tuple((axis, axes[axis][at]) for axis, at in zip(axes, places, strict=True))
        for number, values in list(enumerate(axes.values()))[last:]:
            if places[number] + 1 < len(values):
                later = (*places[:number], places[number] + 1, *places[number + 1 :])
                heapq.heappush(waiting, (total + 1, later, number))


@dataclass(frozen=True)
class Parameter:
    kind: type
    required: bool


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    digest: str = ""
    requirements: tuple[Requirement, ...] = ()
    cuda_requirements: tuple[Requirement, ...] = ()  # needed only on a GPU
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    summary: str = ""
    # The parameters of each case, by the case's name.
    functions: dict[str, dict[str, Parameter]] = field(default_factory=dict, compare=False)
    command: tuple[str, ...] = ()  # set where the one case is a whole process
    server: str = ""  # a shell line, of which that command is the client
    is_built_in: bool = False
    # For pytest or asv, what to run. `path` is then our adapter, and the cases are listed later.
    suite: tuple[str, ...] = ()
    # Its `[tool.uv]`, with the one source of each package that applies here.
    uv_settings: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    # For calls files, each case's calls by line.
    calls: dict[str, dict[int, Call]] = field(default_factory=dict, compare=False, repr=False)
    recorded: RecordedJob | None = None
    cudnn_requirements: tuple[Requirement, ...] = ()  # without which it would not use cuDNN
    # The first line of each function's docstring, by the case's name.
    descriptions: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def cases(self) -> dict[str, dict[str, Parameter]]:
        if self.calls:
            return {name: {} for name in self.calls}
        return {self.name: {}} if self.command else self.functions


@dataclass(frozen=True)
class Case:
    name: str  # unique in the run: `workload:case` where two workloads share a name
    workload: Workload
    function: str
    arguments: dict[str, object]
    takes_device: bool
    is_timed: bool = True
    calls: Mapping[int, Call] = field(default_factory=dict, repr=False)  # of a calls file, by line
    reported_by: str = ""  # for a figure, whose name is its `function`: the case of its command

    @property
    def command(self) -> tuple[str, ...]:
        """Empty unless the case is a whole process."""
        return self.workload.command

    @property
    def runs_once(self) -> bool:
        """A test need not bear being called again."""
        return bool(self.workload.suite) and not self.is_timed


class Reported(Struct):
    """A figure that a command reports of itself."""

    name: str  # as the command has it; empty for a lone --metric
    command: str  # its case
    unit: str
    higher_is_better: bool


@dataclass(frozen=True)
class Axis:
    package: str
    versions: tuple[Version, ...]
    baseline: Version | None


@dataclass(frozen=True)
class Precautions:
    """What it took to keep a job's samples from seeing each other."""

    hidden_files: Sequence[str] = ()  # of the job's making, of which each environment got its own
    shared_files: Sequence[str] = ()  # and those that could not be hidden
    why_serial: str = ""


@dataclass(frozen=True)
class Inventory:
    """What the indexes and the resolver said about a run's cells, for those who cannot ask."""

    published: dict[str, list[str]]  # every release of each package that a cell names
    unlisted: frozenset[str]  # those packages for which no index was read
    copies: dict[str, dict[str, str]]  # each axis's versions that are no wheel, and where
    installed: dict[Cell, dict[str, str]]  # empty for a cell that cannot be installed
    caveats: dict[Cell, str]
    # For each package in `published` that has releases, those of which every wheel is yanked.
    yanked: dict[str, list[str]] = field(default_factory=dict)


def moved(installed: Mapping[Cell, Mapping[str, str]], before: Cell, after: Cell) -> Moved:
    """The packages that differ between two cells, other than those that were meant to."""
    old, new = installed[before], installed[after]
    others = sorted({*old, *new} - {name for name, _ in {*before} ^ {*after}}) if new else []
    return {n: (old.get(n), new.get(n)) for n in others if old.get(n) != new.get(n)}
