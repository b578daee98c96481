"""The result of a run. Its JSON holds all that is needed to render every report again."""

from typing import Literal

import msgspec
from msgspec import Struct
from packaging.version import Version

from wheelbisect.search.model import CaseStatus, Disturbance, Loaded, Metric, Status

FORMAT = 1

Answer = Literal["baseline", "same", "different", "unresolved"]
Kind = Literal["slower", "faster", "more-memory", "wrong-result", "fails", "fixed"]
Verdict = Literal["regression", "clean", "inconclusive"]
Place = Literal["gpu", "host", "both"]
Edge = Literal["worse", "unmeasured", "range"]  # what lies beyond a pin's bound
Moved = dict[str, tuple[str | None, str | None]]


class Figure(Struct):
    median: float  # seconds, or bytes for memory
    samples: int
    answer: Answer
    ratio: float | None  # against the baseline
    interval: tuple[float, float] | None


class CaseReport(Struct):
    status: CaseStatus
    detail: str
    flaky: bool
    metrics: dict[Metric, Figure]
    last_lines: list[str] = []  # of the latest failure's output


class CellReport(Struct):
    versions: dict[str, str]
    status: Status
    samples: int
    standing: Literal["baseline", "good", "doubtful", "bad"] | None
    detail: str
    caveat: str
    moved: Moved  # against the baseline
    loaded: dict[str, Loaded]
    cases: dict[str, CaseReport]


class Shift(Struct):
    """The seconds that a kernel or a function takes in one call; null where it does not run."""

    name: str
    before: float | None
    after: float | None


class Profile(Struct):
    """What changed at a boundary. Each pair is before and after, for one call."""

    problem: str = ""  # why nothing was profiled, or, beside `seconds`, why no kernel was
    where: Place | None = None
    seconds: tuple[float, float] | None = None
    gpu_seconds: tuple[float, float] | None = None
    compiled_bytes: tuple[int, int] | None = None
    kernels: list[Shift] = []
    more_kernels: int = 0
    functions: list[Shift] = []


class Finding(Struct):
    package: str
    kind: Kind
    case: str
    metric: Metric
    before: str
    after: str
    untested: list[str]
    ratio: float | None
    interval: tuple[float, float] | None
    cause: Literal["release", "pair", "drift"]
    given: dict[str, str]
    moved: Moved
    detail: str
    profile: Profile | None = None

    @property
    def is_gain(self) -> bool:
        return self.kind in ("faster", "fixed")


class Bounds(Struct):
    """What one pin rests on."""

    measured: list[str]
    partly_measured: list[str]
    inferred: list[str]
    shut_out: list[str]
    lower: Edge
    upper: Edge
    every_release_loses: bool

    @property
    def oldest(self) -> Version:
        return min(map(Version, [*self.measured, *self.partly_measured, *self.inferred]))


class Install(Struct):
    """One way to install the pins: the lines to add to a file, if any, and then the commands."""

    form: str  # requirement, constraints, torch, uv or pip
    remark: str
    commands: list[str]
    file: str | None = None
    lines: list[str] = []


class CpuFigure(Struct):
    median: float
    samples: int
    gpu_slower: list[dict[str, str]]  # these cells' versions


class CpuReference(Struct):
    status: CaseStatus
    detail: str
    metrics: dict[Metric, CpuFigure]


class Machine(Struct):
    gpu: str | None
    driver: str | None
    platform: str
    os: str | None = None
    cpu: str | None = None
    cores: int | None = None
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None


class Setup(Struct):
    """What `plan` and a run have in common."""

    format: int
    tool: str
    command: list[str]
    axes: dict[str, list[str]]
    fixed: dict[str, str]
    python: str
    cuda: int | None
    cases: dict[str, str]  # each case's workload
    reasons: list[str]


class Result(Setup):
    mode: Literal["grid", "bisect"]
    machine: Machine
    threshold: float
    baseline: dict[str, str]
    published: dict[str, list[str]]
    cells: list[CellReport]
    findings: list[Finding]
    verdict: Verdict
    reason: str  # why the verdict is inconclusive
    pins: list[str]
    unused: list[str]
    stopped: Literal["budget", "interrupted"] | None
    notes: list[str]
    copies: dict[str, dict[str, str]] = {}  # each axis's versions that are no wheel, and where
    metric_pattern: str | None = None  # if set, `wall` is the job's own figure
    higher_is_better: bool = False
    uncompared: dict[str, str] = {}  # why a case's value was not compared, or not all of it
    unproven: list[str] = []
    gpu_busy: dict[str, float] = {}
    cpu_reference: dict[str, CpuReference] = {}
    bounds: dict[str, Bounds] = {}
    installs: list[Install] = []
    reproduce: list[str] = []
    avoided: dict[Disturbance, int] = {}  # samples that waited for it, or were taken again
    endured: dict[Disturbance, int] = {}  # samples that were kept in spite of it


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


class Fetched(Setup):
    cells: list[PlannedCell]
    dest: str
    wheels: list[str]
    download_bytes: int  # by this call
    disk_bytes: int
    by_url: list[str]  # requirements that would not be looked for in the folder


def to_json(document: Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"
