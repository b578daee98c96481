"""Runs a job once, and gathers the library calls that its processes counted."""

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from wheelbisect import worker
from wheelbisect.calls import Call
from wheelbisect.measure.sweeps import order_for
from wheelbisect.model import CallResult
from wheelbisect.progress import Progress
from wheelbisect.system.processes import start_guarded, stop_guarded
from wheelbisect.worker.orphans import ask_to_end, descendants
from wheelbisect.worker.recording.process import KERNEL, PROBLEM, PROFILER, PYTHON, VARIABLE
from wheelbisect.worker.recording.tally import read_tallies

_WORKER = Path(worker.__file__).parent
_ENDING_SECONDS = 60  # for a job that is asked to end, which may save a checkpoint
_REPLAY_SECONDS = 120
_REPLAY = (
    f"import runpy; runpy.run_path({str(_WORKER / 'start.py')!r})['load']('replay.once').main()"
)


@dataclass
class RecordedCalls:
    seconds: float
    status: int | None  # None if the job was ended
    device: str = ""
    calls: list[Call] = field(default_factory=list)  # in the order of their first use
    left_out: int = 0  # distinct calls that the format cannot hold
    processes: int = 0  # that made calls
    python: str = ""  # of one of those, or of one that imported torch
    kernels: Counter[str] = field(default_factory=Counter)  # nanoseconds
    problem: str = ""

    def largest_first(self) -> list[Call]:
        return sorted(self.calls, key=lambda call: -call.products * call.count)


@dataclass(frozen=True)
class Replayed:
    seconds: float  # of the calls that run the job's own kernels, by their counts
    different: int  # calls that run others, or fail
    untried: int


def record_job(
    command: Sequence[str],
    variables: Mapping[str, str],
    folder: Path,
    budget: float | None,
    progress: Progress,
) -> RecordedCalls:
    """What the job prints goes to standard error. The budget or Ctrl-C asks it to end."""
    path = os.pathsep.join(filter(None, [str(_WORKER / "site"), variables.get("PYTHONPATH")]))
    variables = {**variables, "PYTHONPATH": path, VARIABLE: str(folder)}
    started, status = time.monotonic(), None
    job = start_guarded(command, variables, output=2, shares_input=True)
    try:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            status = job.wait(budget)
        seconds = time.monotonic() - started
        if status is None:
            progress.say("Asking the job to end. Ctrl-C kills it, and still keeps its calls.")
            ask_to_end(descendants(job.pid))
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                job.wait(_ENDING_SECONDS)
    finally:
        stop_guarded(job)
    return _gather(RecordedCalls(seconds, status), read_tallies(folder))


def _gather(recording: RecordedCalls, tallies: Sequence[Counter[str]]) -> RecordedCalls:
    """Of one device: the GPU, or else the one with the most calls."""
    processes = list(map(_by_kind, tallies))
    devices: Counter[str] = Counter()
    for own in processes:
        for kind in own.keys() - {PYTHON, KERNEL, PROBLEM, PROFILER}:
            devices[kind] += len(own[kind])
    recording.device = max(devices, key=lambda each: (each == "cuda", devices[each]), default="")
    lines: Counter[str] = Counter()
    for own in sorted(processes, key=lambda own: recording.device in own):
        lines.update(own.get(recording.device, {}))
        recording.processes += recording.device in own
        recording.kernels.update(own.get(KERNEL, {}))
        recording.problem = next(iter(own.get(PROBLEM, ())), recording.problem)
        for python in own.get(PYTHON, ()):
            recording.python = json.loads(python)
    if any(PROFILER in own for own in processes):  # a share of only some would be too high
        recording.kernels.clear()
    counts: Counter[Call] = Counter()
    for line, count in (+lines).items():
        try:
            counts[msgspec.json.decode(line, type=Call)] += count
        except msgspec.DecodeError:
            recording.left_out += 1
    recording.calls = [msgspec.structs.replace(call, count=n) for call, n in counts.items()]
    return recording


def _by_kind(tally: Counter[str]) -> dict[str, dict[str, int]]:
    kinds: dict[str, dict[str, int]] = {}
    for name, amount in tally.items():
        kind, _, rest = name.partition(" ")
        kinds.setdefault(kind, {})[rest] = amount
    return kinds


def replay_once(recording: RecordedCalls, variables: Mapping[str, str], folder: Path) -> Replayed:
    """The largest calls come first, since there may not be time for all."""
    calls = recording.largest_first()
    orders, outcomes = folder / "orders.json", folder / "outcomes.jsonl"
    orders.write_bytes(msgspec.json.encode([order_for(call, on_gpu=True) for call in calls]))
    outcomes.touch()
    command = [recording.python, "-c", _REPLAY, str(orders), str(outcomes)]
    replay = start_guarded(command, variables, subprocess.DEVNULL)
    try:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            replay.wait(_REPLAY_SECONDS)
    finally:
        stop_guarded(replay)
    results = msgspec.json.Decoder(CallResult).decode_lines(outcomes.read_bytes())
    seconds, different = 0.0, 0
    for call, result in zip(calls, results, strict=False):
        if result.kernels and result.kernels[0] in recording.kernels:
            seconds += result.seconds * call.count
        else:
            different += 1
    return Replayed(seconds, different, len(calls) - len(results))
