"""What is learnt after the search: why a finding came about, and what can be done about it."""

import math
from dataclasses import dataclass, field

from wheelbisect.model import CaseResult, Cell, Metric
from wheelbisect.result import Operation, Profile
from wheelbisect.search.steps import Step

SERVED = "a server's calls are not traced"
Engines = dict[tuple[Cell, int], list[str]]  # by cell, and by the column of a calls file's call


@dataclass(frozen=True)
class Change:
    """A confirmed difference between two cells."""

    before: Cell
    after: Cell
    case: str
    metric: Metric | None  # None where the case starts or stops failing
    is_worse: bool
    is_wrong: bool = False  # it fails by what it returns
    size: float = 0  # the log of after / before
    level: float | None = None  # before's seconds or bytes; None for a figure that the job prints
    at_least: bool = False
    is_whole: bool = False  # the case is a whole process

    @property
    def ends(self) -> tuple[float, float] | None:
        return (self.level, self.level * math.exp(self.size)) if self.level else None

    @property
    def good(self) -> Cell:
        return self.before if self.is_worse else self.after

    @property
    def bad(self) -> Cell:
        return self.after if self.is_worse else self.before


@dataclass
class Cause:
    profile: Profile
    operations: list[Operation] = field(default_factory=list)


@dataclass
class FollowUp:
    causes: dict[Step, Cause] = field(default_factory=dict)
    notes_urls: dict[tuple[str, str], str] = field(default_factory=dict)  # by package and release
    engines: Engines = field(default_factory=dict)
    # These are keyed by case.
    only_fails_here: list[str] = field(default_factory=list)  # tests, in every cell
    uncompared: dict[str, str] = field(default_factory=dict)
    on_cpu: dict[str, list[CaseResult]] = field(default_factory=dict)
    gpu_busy: dict[str, float] = field(default_factory=dict)
