"""The result of a run. Its JSON holds all that is needed to render every report again."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from wheelbisect.calls import Call, RecordedJob
from wheelbisect.errors import BadInputError
from wheelbisect.model import (
    CaseStatus,
    Disturbance,
    Find,
    Judgement,
    Loaded,
    Metric,
    Moved,
    Reported,
    Status,
    Stopped,
    order,
)
from wheelbisect.policy import Policy

FORMAT = 1
PIPED = "-"
ONE_CALL_SHARE = 0.5  # of a change, from which one function is called its cause

Answer = Literal["baseline", "same", "different", "unresolved"]
Kind = Literal["slower", "faster", "more-memory", "wrong-result", "fails", "fixed"]
CallKind = Literal["slower", "faster", "wrong-result", "fails", "fixed", "unsupported", "supported"]
Verdict = Literal["regression", "clean", "inconclusive", "fixed", "not-fixed"]
Standing = Literal["baseline", "good", "doubtful", "bad"]
Word = Literal[
    "baseline", "better", "same", "not-worse", "unresolved", "unmeasured", "suspect", "worse"
]
Place = Literal["gpu", "host", "both"]
Edge = Literal["worse", "unmeasured", "range"]  # what lies beyond a pin's bound

# A judgement as the JSON spells it, and the two coarser keys that follow from it.
WORDS: dict[Judgement, Word] = dict(zip(Judgement, get_args(Word)[1:], strict=True))
ANSWERS: dict[Word, Answer] = {
    **dict.fromkeys(get_args(Word), "unresolved"),
    "baseline": "baseline",
    "same": "same",
    "better": "different",
    "worse": "different",
}
STANDINGS: dict[Word, Standing] = {
    **dict.fromkeys(get_args(Word), "good"),
    "baseline": "baseline",
    "unmeasured": "doubtful",
    "suspect": "doubtful",
    "worse": "bad",
}

_LARGEST_RESULT = 1024**3
_TIP = "Give a file that grid or bisect wrote with --json, or see: wheelbisect report --list"


class Figure(Struct):
    median: float  # seconds, or bytes for memory
    samples: int
    answer: Answer  # `judgement` in short
    ratio: float | None  # against the baseline
    interval: tuple[float, float] | None
    at_least: bool = False  # its calls were cut off
    judgement: Word | None = None  # which `Result` fills in for an earlier release's


class CaseReport(Struct):
    status: CaseStatus
    detail: str
    flaky: bool
    metrics: dict[Metric, Figure]
    last_lines: list[str] = []  # of the latest failure's output
    calls: int = 0  # the most that one process was watched for
    matched: str = ""  # the latest line that --metric read


class CellReport(Struct):
    versions: dict[str, str]
    status: Status
    samples: int
    standing: Standing | None  # `judgement` in short
    detail: str
    caveat: str  # a mismatch with torch
    moved: Moved  # against the baseline
    loaded: dict[str, Loaded]  # each NVIDIA wheel's mapped files, and the version that it gave
    cases: dict[str, CaseReport]
    judgement: Word | None = None


class Shift(Struct):
    """The seconds that a kernel or a function takes in one call; null where it does not run."""

    name: str
    before: float | None
    after: float | None


class Operation(Struct):
    """The job's calls of one function with like arguments, in one call of the case."""

    name: str
    arguments: str
    calls: int
    before: float | None  # seconds, without the traced calls inside; null where it was not timed
    after: float | None
    share: float | None = None  # of the change
    calls_before: int | None = None
    bytes: tuple[int, int] | None = None  # by which it raises the peak of memory
    detail: str = ""  # how it fails, or how its output differs
    kernels: list[Shift] = []
    functions: list[Shift] = []  # that grew, under all the calls of this name


class Reproducer(Struct):
    """A script that was run on both sides. It is a reproducer only if it `shows` the change."""

    shows: bool
    detail: str  # why it does not; or how it fails on the bad side
    script: str = ""
    metric: Metric | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    figures: tuple[float, float] | None = None  # on the good side and the bad
    needs_inputs: bool = False  # the job's own values
    has_inputs: bool = False  # they were saved beside it
    summary: str = ""  # the detail with nothing from the job, which may be shown to anyone

    @property
    def is_whole(self) -> bool:
        return self.shows and self.has_inputs == self.needs_inputs


class Workaround(Struct):
    """A setting that was tried on the bad side. Its ratio is against the good side."""

    setting: str
    kind: Literal["variable", "python", "release"]
    source: str
    cures: bool = False
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    detail: str = ""  # why it does not cure
    summary: str = ""  # the detail with nothing from the job, which may be shown to anyone
    settled: bool = True  # if not, it may cure it or not
    file: str = ""  # the content of the file that the setting names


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
    library_calls: list[Operation] = []  # of cuDNN and cuBLAS, where the job is not torch's
    unexplained: str = ""  # why the operations do not account for most of the change


class Finding(Struct):
    package: str
    kind: Kind
    case: str
    metric: Metric
    before: str
    after: str
    untested: list[str]  # releases between the two that could equally hold the change
    ratio: float | None  # after / before; none for a failure or a wrong result
    interval: tuple[float, float] | None
    cause: Literal["release", "pair", "drift"]
    given: dict[str, str]  # the other versions that a `pair` needs
    moved: Moved  # other packages that this step changed
    detail: str  # the failure, what was wrong, or the torch release that brought the library
    profile: Profile | None = None
    at_least: bool = False  # the slow side's calls were cut off
    operations: list[Operation] = []
    notes_url: str = ""  # of the `after` release
    yanked: bool = False
    error: str = ""  # a failure's type and the package's frame, which may be shown to anyone
    # Of a group of calls that changed alike. `case` is the first, and `ratio` is that one's.
    calls: list[str] = []
    common: str = ""  # a sentence on what they have in common
    # After `explain`:
    reproducer: Reproducer | None = None
    workarounds: list[Workaround] = []
    trackers: list[str] = []  # where to report it
    caveats: list[str] = []
    engines: tuple[list[str], list[str]] | None = None  # of the reproducer's convolutions
    plans: str = ""  # what cuDNN's front end logs of the reproducer, on the bad side

    @property
    def is_gain(self) -> bool:
        return self.kind in ("faster", "fixed")


class ChangedCall(Struct):
    """A confirmed change in one call of a calls file."""

    name: str  # its case and its line
    call: Call
    package: str
    kind: CallKind
    before: str
    after: str
    kernels: tuple[list[str], list[str]]  # before and after, the longest first
    given: dict[str, str] = {}  # other axes' versions, where the baseline's do not show it
    metric: Literal["steady", "cold"] = "steady"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    seconds: tuple[float, float] | None = None
    detail: str = ""  # how it is wrong, fails or is refused
    engines: tuple[list[str], list[str]] | None = None  # cuDNN's, for the largest convolutions

    @property
    def times_paid(self) -> int:
        return self.call.count if self.metric == "steady" else 1


class CallGroup(Struct):
    """Calls that end in the same way in every cell."""

    status: CaseStatus
    detail: str
    calls: list[str]  # the smallest first
    example: Call  # that one
    common: str
    flaky: bool = False  # they pass at times


class SweptCell(Struct):
    versions: dict[str, str]
    seconds: list[float | None]  # for each line
    problems: dict[int, CaseStatus]  # by line


class Sweep(Struct):
    """Every call of one calls file, in every cell that ran it."""

    lines: list[int]
    cells: list[SweptCell]
    never_right: list[CallGroup]  # in no cell, or only at times
    job: RecordedJob | None = None  # from which it was recorded


class Bounds(Struct):
    """What one pin rests on."""

    measured: list[str]
    partly_measured: list[str]  # this and `inferred` are filled only by earlier releases
    inferred: list[str]
    shut_out: list[str]
    lower: Edge
    upper: Edge
    every_release_loses: bool
    not_run: list[str] = []  # of those that are shut out

    @property
    def oldest(self) -> Version:
        return min(map(Version, [*self.measured, *self.partly_measured, *self.inferred]))


class Install(Struct):
    """One way to install the pins: the lines to add to a file, if any, and then the commands."""

    # requirement, constraints, torch, uv, pip, project, uv-project or poetry; others are advice
    form: str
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


class Mix(Struct):
    """The good state, with some packages as the bad state has them."""

    moved: list[str]
    status: Literal["ok", "fails", "skipped"]
    detail: str
    ratios: dict[str, float]  # against the good state, by case and metric
    judgement: Word | None = None


class Machine(Struct):
    gpu: str | None
    driver: str | None
    platform: str
    os: str | None = None
    cpu: str | None = None
    cores: int | None = None
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None
    gpu_architecture: str | None = None
    lacks_card: bool = False  # so the CPU was used, though no device was named


class Job(Struct):
    """What `explain` needs to find the job again."""

    folder: str
    files: dict[str, str]  # a digest of each of its Python files
    inputs: list[str] = []  # the files that the run's options name
    stdin: str = ""  # the file that it got as standard input, or `-` for a pipe

    def paths(self) -> list[Path]:
        """All the files that it names."""
        names = [*self.files, *self.inputs, self.stdin]
        return [Path(self.folder).expanduser() / Path(name).expanduser() for name in names]


class Setup(Struct):
    """What `plan` and a run have in common."""

    format: int
    tool: str
    command: list[str]
    axes: dict[str, list[str]]
    fixed: dict[str, str]  # the packages that are the same in every cell
    python: str
    cuda: int | None
    cases: dict[str, str]  # each case's workload
    reasons: list[str]  # for the choice of Python, CUDA and torch


class Result(Setup):
    mode: Literal["grid", "bisect"]
    machine: Machine
    threshold: float
    baseline: dict[str, str]
    published: dict[str, list[str]]  # each axis's releases for this platform, yanked ones too
    cells: list[CellReport]  # only those that were tried
    findings: list[Finding]
    verdict: Verdict
    reason: str  # why the verdict is inconclusive
    pins: list[str]
    unused: list[str]  # axes that no case used or imported
    stopped: Stopped | None
    notes: list[str]
    copies: dict[str, dict[str, str]] = {}  # each axis's versions that are no wheel, and where
    figures: dict[str, Reported] = {}  # the cases whose `wall` is a figure that the job reports
    metric_pattern: str | None = None  # the first --metric
    higher_is_better: bool = False  # for all of the figures
    unclear_figures: list[str] = []  # left out, since nothing says whether more is better
    served: list[str] = []  # the cases whose `first` is the start-up of a server
    uncompared: dict[str, str] = {}  # why a case's value was not compared, or not all of it
    unproven: list[str] = []  # commands with no sign of having run in their environment
    gpu_busy: dict[str, float] = {}  # with no finding, by case: the share of time that it worked
    cpu_reference: dict[str, CpuReference] = {}
    bounds: dict[str, Bounds] = {}
    installs: list[Install] = []
    reproduce: list[str] = []  # the command's words, with exact versions
    avoided: dict[Disturbance, int] = {}  # samples that waited for it, or were taken again
    endured: dict[Disturbance, int] = {}  # samples that were kept in spite of it
    caveats: list[str] = []  # what the verdict does not cover
    tested: list[str] = []  # the good range of each axis that has no pin, being no culprit
    holds: list[str] = []  # dependencies that releases inside the pins need held, to run at all
    untimed: list[str] = []  # the cases that only pass or fail
    job: Job | None = None
    indexes: dict[str, list[str]] = {}  # where its packages came from, by option, with no login
    remedy: str = ""  # what would settle an inconclusive run
    find: Find = "regression"
    small_changes: list[Finding] = []  # confirmed, but below the threshold
    # With calls files:
    sweeps: dict[str, Sweep] = {}  # by case
    changed_calls: list[ChangedCall] = []
    call_groups: list[Finding] = []  # of those changes that the verdict does not rest on
    # With --good:
    states: list[str] = []  # the good and the bad, as they were named
    changed: Moved = {}  # each package that differs, with null where it is absent
    culprits: list[list[str]] = []  # the smallest sets of those that show a regression
    mixes: list[Mix] = []
    remainder: str = ""  # how the bad state does with the culprits held back
    rest_is_good: bool | None = None  # by that, if it is known

    def __post_init__(self) -> None:
        for cell in self.cells:
            if not cell.judgement:
                _judge_stored_cell(self, cell)
        if self.metric_pattern and not self.figures:  # as earlier releases stored a lone --metric
            reports = (pair for cell in self.cells for pair in cell.cases.items())
            cases = (case for case, report in reports if "wall" in report.metrics)
            self.figures = {case: Reported("", case, "", self.higher_is_better) for case in cases}

    def threshold_of(self, metric: Metric) -> float:
        return self.threshold if metric in ("steady", "wall") else Policy.other_threshold


def _judge_stored_cell(result: Result, cell: CellReport) -> None:
    """Earlier releases stored only a cell's `standing`, and each figure's `answer`."""
    main: list[Word] = []
    for case, report in cell.cases.items():
        for metric, figure in report.metrics.items():
            is_found = any((f.case, f.metric) == (case, metric) for f in result.findings)
            limit = 1 + result.threshold_of(metric)
            figure.judgement = _stored_judgement(figure, limit, is_found and cell.standing == "bad")
            if metric in ("steady", "wall"):
                main.append(figure.judgement)
    by_standing: dict[Standing | None, Word] = {
        "baseline": "baseline",
        "good": min(
            max(main, key=get_args(Word).index, default="same"),
            "unresolved",
            key=get_args(Word).index,
        ),
        "doubtful": "suspect",
        "bad": "worse",
        None: "unmeasured",
    }
    cell.judgement = by_standing[cell.standing]


def _stored_judgement(figure: Figure, limit: float, is_past_a_finding: bool) -> Word:
    if figure.answer in ("baseline", "same"):
        return figure.answer
    if not figure.ratio:
        return "unmeasured"
    if figure.answer == "different":
        return "worse" if figure.ratio > 1 else "better"
    if figure.ratio > limit:
        return "worse" if is_past_a_finding else "suspect"
    return "not-worse" if figure.interval and figure.interval[1] < limit else "unresolved"


def to_json(document: Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"


def rounded(number: float) -> float:
    return float(f"{number:.6g}")


def ratio_interval(low: float, high: float) -> tuple[float, float] | None:
    """From logs. None where the interval is too wide to mean anything."""
    return (rounded(math.exp(low)), rounded(math.exp(high))) if high - low < 30 else None


class Versioned(Struct):
    format: int


def read_result(path: Path) -> tuple[Result, str]:
    """The result, and its JSON as it was written: a later release may have added keys."""
    try:
        if path.stat().st_size > _LARGEST_RESULT:
            raise BadInputError(f"{path.name} is over 1 GiB, the limit for a result", _TIP)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInputError(f"cannot read the result: {error}", _TIP) from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"cannot read {path.name}: {error}", "Save it as UTF-8.") from None
    try:
        if (found := msgspec.json.decode(text, type=Versioned).format) > FORMAT:
            raise BadInputError(
                f"{path.name} has format {found}, and this wheelbisect reads up to {FORMAT}",
                "Update wheelbisect.",
            )
        result = msgspec.json.decode(text, type=Result)
        _check_consistency(result)
    except (ValueError, KeyError, msgspec.DecodeError, InvalidVersion, InvalidRequirement) as error:
        raise BadInputError(f"{path.name} is no result of a run: {error}", _TIP) from None
    return result, msgspec.json.format(text, indent=1) + "\n"


def _check_consistency(result: Result) -> None:
    """What the types cannot say, and an edit can break."""
    if not (result.axes or result.states) or result.baseline.keys() != result.axes.keys():
        raise ValueError("its baseline does not match its axes")
    for versions in (result.baseline, *(cell.versions for cell in result.cells)):
        if any(versions.get(package) not in result.axes[package] for package in result.axes):
            raise ValueError(f"the cell {versions} is not on its axes")
    ends = [(f.package, end) for f in result.findings for end in (f.before, f.after)]
    for pair in (*ends, *((axis, v) for axis, versions in result.axes.items() for v in versions)):
        order(result.axes, *pair)
    for finding in (*result.findings, *result.call_groups):
        if finding.calls:
            worst_call(result, finding)
    for pin in result.pins:
        Requirement(pin)
    figures = (f for c in result.cells for r in c.cases.values() for f in r.metrics.values())
    compared: list[Finding | Figure] = [*result.findings, *figures]
    for each in compared:
        if any(
            number is not None and number <= 0 for number in (each.ratio, *(each.interval or ()))
        ):
            raise ValueError("a ratio is not above zero")


def make_schema() -> str:
    about = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "wheelbisect result",
    }
    schema = msgspec.json.encode(about | msgspec.json.schema(Result))
    return msgspec.json.format(schema, indent=1).decode() + "\n"


class Bound(NamedTuple):
    most: float  # the upper end of the interval
    cell: CellReport
    case: str
    metric: Metric


def loosest_bound(result: Result) -> Bound | None:
    """The steady or wall comparison that could be the furthest above the baseline."""
    bounds = (
        Bound(figure.interval[1], cell, case, metric)
        for cell in result.cells
        for case, report in cell.cases.items()
        for metric, figure in report.metrics.items()
        if metric in ("steady", "wall") and figure.interval
    )
    return max(bounds, key=lambda bound: bound.most, default=None)


def worst_call(result: Result, finding: Finding) -> ChangedCall:
    """The one that leads a finding of several calls."""
    for each in result.changed_calls:
        own = each.name, each.package, each.after, each.metric, each.ratio
        if own == (finding.case, finding.package, finding.after, finding.metric, finding.ratio):
            return each
    raise ValueError(f"{finding.case} is not among its changed calls")


def by_function(operations: Sequence[Operation]) -> list[tuple[float, list[Operation]]]:
    """Each function's share of the change, and its calls. The largest comes first."""
    by_name = groupby(sorted(operations, key=lambda each: each.name), key=lambda each: each.name)
    groups = [list(group) for _, group in by_name]
    return sorted(((sum(e.share or 0 for e in g), g) for g in groups), key=lambda pair: -pair[0])


def losses(result: Result, package: str, version: str) -> Iterator[Finding]:
    """The boundaries of whose worse side this release is, with none of their kind between."""
    place = partial(order, result.axes, package)
    here = place(version)
    own = [f for f in result.findings if f.package == package and not f.given]
    for figure in dict.fromkeys((f.case, f.metric, f.ratio is None) for f in own):
        steps = [f for f in own if (f.case, f.metric, f.ratio is None) == figure]
        steps.sort(key=lambda finding: place(finding.after))
        behind = [finding for finding in steps if place(finding.after) <= here]
        ahead = [finding for finding in steps if place(finding.before) >= here]
        if behind and not behind[-1].is_gain:
            yield behind[-1]
        elif ahead and ahead[0].is_gain:
            yield ahead[0]
