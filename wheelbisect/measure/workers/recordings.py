"""What a traced process leaves behind, as `worker/tracing` writes it."""

import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from wheelbisect.measure.specs import Part
from wheelbisect.model import CaseStatus


class Cost(Struct, kw_only=True):
    """The time and memory that are spent in one call of the case."""

    calls: float = 0
    seconds: float = 0  # on the host
    waited: float = 0  # for the device, after that
    gpu_seconds: float | None = None
    kernels: dict[str, float] = {}
    memory: float = 0  # by which the peak rose


class Called(Cost, kw_only=True):
    """The cost of the calls into a package that have one name and the same arguments."""

    name: str
    arguments: str


class Recording(Cost, kw_only=True):
    """The cost of one part of the job, as a whole and call by call."""

    operations: list[Called] = []
    functions: list[tuple[str, str, float]] = []  # under each call's name
    problem: str = ""  # why the kernels are missing
    uses_torch: bool = False  # on the GPU
    is_cut: bool = False  # it made more calls than are traced
    compiled_bytes: int | None = None  # what was added to JIT caches that began empty


class OpenCall(Struct, array_like=True):
    """The call that raised, or that was under way when the process ended."""

    name: str
    arguments: str
    seconds: float


class ScriptStep(Struct):
    """One call or one input of a reproducer, as source."""

    number: int
    source: str
    needs: list[int] = []
    is_input: bool = False
    is_timed: bool = False
    wanted: int | None = None  # which of the calls that were asked for it is
    settings: list[str] = []
    managers: list[str] = []


class Script(Struct):
    """The steps from which a reproducer is written."""

    steps: list[ScriptStep] = []
    problems: dict[int, str] = {}  # why a call that was asked for cannot be written
    callers: dict[int, tuple[str, str]] = {}  # the name and arguments of the call that made it
    imported: list[str] = []  # by the job's own code


@dataclass
class Trace:
    """All that one traced run of a case gave."""

    parts: dict[Part, Recording] = field(default_factory=dict)
    open_call: OpenCall | None = None
    outputs: Path | None = None
    script: Script = field(default_factory=Script)
    status: CaseStatus = "ok"  # how the case ended
    detail: str = ""
    is_cut_off: bool = False
    problem: str = ""  # why none of it can be used

    @property
    def failure(self) -> str:
        """How the case failed, for a message. Empty if it did not."""
        return "" if self.status == "ok" else f"{self.status}: {self.detail}"


def read_trace(folder: Path, kept: Path) -> Trace:
    """Reads the files that a traced job left, and moves its outputs to `kept`.

    A job's processes run side by side, so the busiest stands for them.
    """
    trace = Trace()
    parts: tuple[Part, ...] = ("import", "first", "steady")
    for part in parts:
        files = folder.glob(f"recording-{part}-*.json")
        found = [msgspec.json.decode(file.read_bytes(), type=Recording) for file in files]
        if found:
            trace.parts[part] = max(found, key=_work)
    for file in sorted(folder.glob("open-call-*"), key=lambda file: file.stat().st_mtime_ns):
        with suppress(msgspec.DecodeError):  # none was open
            call = msgspec.json.decode(file.read_bytes().partition(b"\n")[0], type=OpenCall)
            call.seconds = time.monotonic() - call.seconds  # the file holds when it began
            trace.open_call = call
    if largest := _largest(folder.glob("outputs-*")):
        trace.outputs = largest.replace(Path(tempfile.mkdtemp(dir=kept), "outputs"))
    if largest := _largest(folder.glob("steps-*.json")):
        trace.script = msgspec.json.decode(largest.read_bytes(), type=Script)
    return trace


def _work(recording: Recording) -> tuple[float, float, float]:
    """A sort key for how much a process did. Imports are no calls: a launcher imports and waits."""
    calls = (each for each in recording.operations if not each.name.startswith("import "))
    return recording.gpu_seconds or 0, sum(each.calls for each in calls), recording.seconds


def _largest(files: Iterable[Path]) -> Path | None:
    return max(files, key=lambda file: file.stat().st_size, default=None)
