"""What the commands other than `grid` and `bisect` answer with. Their JSON is public."""

from typing import Literal

from msgspec import Struct, field

from wheelbisect.model import Moved, Status
from wheelbisect.result import Setup

Subject = Literal["gpu", "driver", "range", "memory", "processes", "disk", "libraries", "base"]


class PlannedCell(Struct):
    versions: dict[str, str]
    status: Status
    detail: str
    caveat: str
    moved: Moved
    built: bool


class Preview(Setup):
    cells: list[PlannedCell]
    download_bytes: int
    disk_bytes: int
    unsized_wheels: list[str]
    changed: Moved = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)  # of each calls file
    seconds: float | None = None  # a rough guess, without the builds


class Fetched(Setup):
    cells: list[PlannedCell]
    dest: str
    wheels: list[str]
    download_bytes: int  # by this call
    disk_bytes: int
    by_url: list[str]  # requirements that would not be looked for in the folder


class Recorded(Struct):
    format: int
    dest: str
    device: str
    seconds: float
    status: int | None  # the job's; null if it was ended
    calls: int
    distinct: dict[str, int]  # by operator
    left_out: int  # distinct calls that the file cannot hold
    gpu_seconds: float | None = None
    # By one replay:
    covered: float | None = None  # the calls' share of `gpu_seconds`
    different: int = 0  # calls that failed, or ran a kernel that the job did not
    untried: int = 0


class Check(Struct):
    subject: Subject
    status: Literal["ok", "warning", "error"]
    message: str
    tip: str = ""


class Card(Struct):
    name: str
    sm: int
    memory_bytes: int | None
    visible: int  # how many cards are visible


class Driver(Struct):
    version: str
    cuda: int  # the newest major that it supports


class Cpu(Struct):
    model: str | None
    cores: int
    machine: str


class System(Struct):
    name: str
    kernel: str
    wsl: bool
    container: bool


class MachineReport(Struct):
    """A description of the machine. It names no host, user or card serial, since people post it."""

    format: int
    gpu: Card | None
    driver: Driver | None
    cpu: Cpu
    memory_bytes: int
    os: System
    python: str
    platform_tags: list[str]


class Copy(Struct):
    library: str
    version: str | None
    folder: str
    source: str  # how the loader finds it


class Diagnosis(MachineReport):
    tool: str
    can_run: bool
    checks: list[Check]
    copies: list[Copy]


class CachePart(Struct):
    count: int
    in_use: int
    bytes: int  # beyond the parts before it


class CacheSummary(Struct):
    format: int
    folder: str
    parts: dict[str, CachePart]
    total_bytes: int
    warnings: list[str]
    freed_bytes: int | None = None
    removed: dict[str, int] = {}
    skipped: dict[str, int] = {}


class ListedWorkload(Struct):
    summary: str
    cases: list[str]
    parameters: list[str]
    dependencies: list[str]


class ListedPreset(Struct):
    summary: str
    options: dict[str, list[str]]


class Catalogue(Struct):
    format: int
    workloads: dict[str, ListedWorkload]
    presets: dict[str, ListedPreset]


class Shapes(Struct):
    format: int
    workload: str
    cases: dict[str, str]  # or for a calls file its calls, each as `--case` names it


class PastRun(Struct):
    run: str
    state: str  # finished, budget, interrupted, no result or unreadable
    verdict: str | None = None
    axes: dict[str, list[str]] = {}
    pins: list[str] = []


class PastRuns(Struct):
    format: int
    runs: list[PastRun]
