"""A change between two cells: first a candidate, then under confirmation, and at last a step."""

import math
from dataclasses import dataclass, field

from wheelbisect.model import Cell, Line, Metric


@dataclass(frozen=True, eq=False)
class Step:
    """A change in one case between two cells of a line."""

    line: Line
    before: Cell
    after: Cell
    case: str
    metric: Metric | None  # None where the case starts or stops failing
    change: float  # the log of after / before when it was found; infinite for a failure
    is_drift: bool = False  # no two neighbours account for it

    @property
    def is_worse(self) -> bool:
        return self.change > 0

    @property
    def good(self) -> Cell:
        return self.before if self.is_worse else self.after

    @property
    def bad(self) -> Cell:
        return self.after if self.is_worse else self.before

    @property
    def key(self) -> tuple[Cell, Cell, str, Metric | None]:
        return self.before, self.after, self.case, self.metric

    def is_like(self, other: "Step") -> bool:
        return (self.case, self.metric, self.is_worse) == (other.case, other.metric, other.is_worse)

    def overlaps(self, first: int, last: int) -> bool:
        """Whether it lies, in part at least, between two positions of its line."""
        return self.line.position[self.before] < last and self.line.position[self.after] > first


@dataclass(frozen=True, eq=False)
class Candidate(Step):
    """A step that only steers the search, until fresh processes confirm it."""

    inside: tuple[Cell, ...] = ()  # the cells between its ends that could still be tried
    is_plain: bool = True  # far beyond the noise
    strength: float = math.inf  # in thresholds
    rounds: float = 0  # of its less measured end


@dataclass(eq=False)
class Confirmation:
    """Fresh rounds of two cells, for candidates that they share."""

    open: list[Candidate]
    tail: float  # the chance of a false finding that each of them may take
    fewest_rounds: int
    most_rounds: int
    rounds: list[int] = field(default_factory=list)  # their numbers
    has_found: bool = False
    earlier_passes: dict[str, int] = field(default_factory=dict)  # of each failure's good side

    def __post_init__(self) -> None:
        self.is_small = self.open[0].strength <= 1  # of a change below the threshold
        self.ends = self.open[0].before, self.open[0].after
