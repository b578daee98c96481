"""The values that the search and its sampler exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from msgspec import Struct

# One combination: (package, version) for each axis, in the axes' order.
Cell = tuple[tuple[str, str], ...]
# `wall` stands only in results: the search knows it as the `steady` of a whole process.
Metric = Literal["steady", "first", "cold", "memory", "wall"]
Status = Literal[
    "ok", "uninstallable", "unsupported", "wrong-library", "crashed", "timeout", "out-of-memory"
]
CaseStatus = Literal[
    "ok", "skipped", "unsupported", "crashed", "timeout", "out-of-memory", "wrong-result"
]

Disturbance = Literal["process", "throttling", "lost"]
Requests = Mapping[Cell, Sequence[str]]  # the cases to run in each cell

# The workloads' imports, as a case with only a `first`. A sample from a new parent brings it free.
IMPORT = "(import)"
METRICS: tuple[Metric, ...] = ("steady", "first", "cold", "memory")
FAILURES: tuple[CaseStatus, ...] = ("crashed", "timeout", "out-of-memory", "wrong-result")


class CaseResult(Struct, omit_defaults=True):
    status: CaseStatus
    figures: dict[Metric, float] = {}  # seconds, or bytes for memory
    detail: str = ""
    value: str = ""  # the sampler's name for what the first call returned
    last_lines: list[str] = []  # of a failed process's output


class Loaded(Struct):
    """What a process had mapped of one NVIDIA wheel, and the version that the library gave."""

    version: str | None
    files: list[str]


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
    seconds: float = 0  # all that it took
    own_seconds: float = 0  # the part in the workload's set-up and calls


class OutOfTimeError(Exception):
    """Raised by a sampler whose budget is spent."""


class Sampler(Protocol):
    width: int  # how many blocks it can take at once

    def blocks(
        self, requests: Sequence[Requests], cold: bool, independent: bool = False
    ) -> list[list[Sample]]:
        """For each request, one sample of each cell's cases, in shuffled order on one device.

        Samples of one cell may share the luck of a parent process, unless they are `independent`.
        """

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        """The libraries that moved between two cells, each with its releases from old to new."""

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        """How a value is wrong beside the baseline's values, or empty if it is not."""


@dataclass(frozen=True)
class Question:
    axes: Mapping[str, Sequence[str]]
    cases: Sequence[str]
    threshold: float = 0.05
    baselines: Mapping[str, str] = field(default_factory=dict)
    bisect: bool = False
    has_budget: bool = False
    times_import: bool = False
    # The metrics of each case that does not have all four.
    metrics: Mapping[str, Sequence[Metric]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Line:
    """Cells that differ in one package only, oldest first."""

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


@dataclass(eq=False)
class Step:
    """A change as fresh samples showed it."""

    line: Line
    before: Cell
    after: Cell
    case: str
    metric: Metric | None  # None where the case starts or stops failing
    worse: bool
    change: float = 0  # the log of after / before
    margin: float = 0  # half the width of its interval
    cause: Literal["release", "pair", "drift"] = "release"
    given: dict[str, str] = field(default_factory=dict)
    # The steps of libraries that moved with this release, where they account for all of it.
    explained_by: list["Step"] = field(default_factory=list)

    def overlaps(self, first: int, last: int) -> bool:
        """Whether the step lies, in part at least, between two positions of its line."""
        return self.line.position[self.before] < last and self.line.position[self.after] > first


def with_version(cell: Cell, package: str, version: str) -> Cell:
    return tuple({**dict(cell), package: version}.items())


def label(cell: Cell) -> str:
    return ", ".join(f"{package} {version}" for package, version in cell)
