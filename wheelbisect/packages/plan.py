"""The plan of a run: its cells, and the wheels that each one holds."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect.config.settings import Config
from wheelbisect.model import (
    Cell,
    Inventory,
    Moved,
    Status,
)
from wheelbisect.packages.dependencies import Dependencies, Fallback
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.resolver import Lock
from wheelbisect.packages.toolchain import Toolchain
from wheelbisect.packages.torch_builds import TorchBuild
from wheelbisect.packages.uv import Python, Uv
from wheelbisect.system.base import Base
from wheelbisect.system.gpu import Gpu


@dataclass(frozen=True)
class Recipe:
    """What one cell installs, or why it cannot run."""

    wheels: Lock = field(default_factory=dict)
    status: Status = "ok"
    detail: str = ""
    # Says so where a release is not one that torch, or a package of the base, was made for.
    caveat: str = ""


class Plan(Protocol):
    """The cells of a run, and what each installs. It is immutable: a change gives a new plan.

    A `RangePlan` covers ranges of releases, and a `StatePlan` mixes a good and a bad state.
    """

    @property
    def config(self) -> Config: ...

    @property
    def index(self) -> Index: ...

    @property
    def gpu(self) -> Gpu | None: ...

    @property
    def base(self) -> Base | None: ...

    @property
    def uv(self) -> Uv: ...

    @property
    def toolchain(self) -> Toolchain: ...

    @property
    def axes(self) -> dict[str, list[str]]:
        """The values of each axis, oldest first."""

    @property
    def baselines(self) -> dict[str, str]:
        """The baseline of each axis that has one."""

    @property
    def dependencies(self) -> Dependencies:
        """How the packages beside the axes are chosen."""

    @property
    def own(self) -> Mapping[Cell, Dependencies]:
        """The dependencies of the cells that crash with the shared ones."""

    @property
    def fallbacks(self) -> Mapping[Cell, Fallback]:
        """The cells that crashed until they were given other dependencies."""

    @property
    def cells(self) -> list[Cell]:
        """The cells of a grid, oldest first."""

    @property
    def ends(self) -> list[Cell]:
        """The baseline, and the cell that is farthest from it."""

    @property
    def fixed(self) -> dict[str, str]:
        """The version of each package that is not an axis."""

    @property
    def reasons(self) -> list[str]:
        """Sentences that say which Python, torch and dependencies were chosen, and why."""

    @property
    def caveats(self) -> list[str]:
        """Sentences that say which cells needed other dependencies."""

    @property
    def copies(self) -> dict[str, dict[str, str]]:
        """For each axis, the versions that are no wheel, and what each was named by."""

    def require_few_cells(self) -> None:
        """Raises if a grid would have too many cells."""

    def label(self, cell: Cell) -> str:
        """The cell's name in messages."""

    def python(self, cell: Cell) -> Python:
        """The interpreter that the cell runs on."""

    def variables(self, cell: Cell) -> dict[str, str]:
        """The environment variables that the cell runs with."""

    def published(self, package: str) -> list[str]:
        """Every release of the package, with pre-releases where its axis has one."""

    def recipe(self, cell: Cell) -> Recipe:
        """What the cell installs, or why it cannot run."""

    def installed(self, cells: Iterable[Cell]) -> dict[Cell, dict[str, str]]:
        """The version of every package in each cell."""

    def inventory(self, cells: Collection[Cell]) -> Inventory:
        """All that the analysis needs to know of these cells' packages."""

    def moved(self, before: Cell, after: Cell) -> Moved:
        """The packages that differ between two cells, other than those that were meant to."""

    def swaps(self, before: Cell, after: Cell) -> dict[str, list[str]]:
        """For each NVIDIA library that moved between two cells, its releases from old to new."""

    def torch_build(self, cell: Cell) -> TorchBuild | None:
        """The build of torch that the cell holds."""

    def torch_releases(self) -> Iterator[TorchBuild]:
        """The ordinary releases that this Python and this GPU can use, the newest first."""

    def alternatives(self, cell: Cell, output: str) -> Iterator[Dependencies]:
        """Other dependencies to try for a cell that crashed with this output."""

    def differs(self, other: Self, cell: Cell) -> bool:
        """Whether the cell can be installed here, with other wheels than in the other plan."""

    def unlike_today(self, cell: Cell) -> dict[str, Version]:
        """What the cell holds that a plain install would give in another version, or not at all."""

    def with_config(self, config: Config) -> Self:
        """A plan with the same cells and wheels, for other cases or another way to run them."""

    def with_own(self, cell: Cell, dependencies: Dependencies) -> Self:
        """A plan in which this cell alone has these dependencies."""

    def spread(self, cell: Cell) -> Iterator[Self]:
        """Plans that give every cell this cell's own dependencies, the best first."""

    def hold(self, cell: Cell, versions: Mapping[str, str]) -> Self:
        """A plan in which the cell installs these versions, where they can still be had."""

    def free(self, cell: Cell, requirements: Sequence[Requirement]) -> Self:
        """A plan in which the cell, if uninstallable, needs only these beside the job's own."""

    def like(self, cell: Cell, original: Cell) -> Self:
        """A plan in which a cell that only adds a variable installs what the original does."""
