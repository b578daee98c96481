"""What a device is asked to run. With no index or plan in them, these can go to another node."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from wheelbisect.config.metric import FigureRule
from wheelbisect.envs.environment import Environment
from wheelbisect.measure.journal import Slot
from wheelbisect.model import Case, Cell, Metric


@dataclass(frozen=True)
class RunSettings:
    """The same for all of a run."""

    workloads: tuple[Path, ...]  # the files of `bench_*` functions
    forks: bool
    spans_gpus: bool
    timeout: float
    figure_rule: FigureRule | None
    compares: bool
    folder: Path  # for what lasts no longer than a process
    run_folder: Path
    values_folder: Path


@dataclass(frozen=True, eq=False)
class BuiltCell:
    """A cell that is built."""

    cell: Cell
    environment: Environment
    versions: dict[str, Version]
    caveat: str
    library_folders: list[Path]
    modules: dict[str, list[str]]  # the top-level ones of each axis that is no NVIDIA library
    warm_jit_folder: Path
    settings: RunSettings


@dataclass(frozen=True)
class SampleSpec:
    """One process, or more if its cases cannot share one."""

    built: BuiltCell
    cases: tuple[Case, ...]
    jit_folder: Path | None  # None for empty caches that are thrown away
    startup: Metric | None  # what the first call counts as
    task: Literal["time", "trace", "prime", "hold", "profile"] = "time"
    is_primed: bool = True  # else its imports may still have to be compiled, or read from disk
    times_import: bool = False
    cpu_reference: bool = False
    limit: float | None = None  # in place of --timeout

    @property
    def may_fork(self) -> bool:
        """Tracing and hiding the GPU take variables that an import may already have read."""
        has_functions = any(not case.command for case in self.cases)
        return has_functions and self.task != "trace" and not self.cpu_reference

    @property
    def fills_while_cold(self) -> bool:
        return bool(self.jit_folder) and self.startup == "cold"

    def primer(self) -> "SampleSpec":
        """Goes before it, so that it does not pay for reading torch from the disk."""
        jit_folder = None if self.fills_while_cold else self.jit_folder
        return replace(self, jit_folder=jit_folder, task="prime", is_primed=False)


@dataclass(frozen=True)
class Block:
    """Samples that are compared with each other, and so are taken on one device, in this order."""

    number: int
    slots: dict[Cell, Slot]
    specs: tuple[SampleSpec, ...]
    independent: bool  # no two samples may come from one parent
    device: str = ""  # where its other samples were taken, before the run was resumed
