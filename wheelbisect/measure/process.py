"""Runs one worker process to its end or its time limit, and collects what it said."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from wheelbisect.search.model import CaseStatus

_START = Path(__file__).parents[1] / "worker/start.py"
# A framework says at the start that it falls back to the CPU; a job's figure comes at the end.
_KEPT_START = 64 * 1024
_KEPT_END = 4 * 1024 * 1024
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 2.0


class Event(msgspec.Struct):
    event: str  # load, start, proof or done
    case: str = ""
    status: CaseStatus = "ok"
    detail: str = ""
    values: dict[str, float] = {}
    files: list[str] = []
    modules: dict[str, str] = {}
    versions: dict[str, str] = {}
    prefix: str = ""  # a child's sys.prefix
    on_gpu: bool = False


@dataclass
class Transcript:
    events: list[Event] = field(default_factory=list)
    output: bytearray = field(default_factory=bytearray)  # without the middle of a long one
    returncode: int | None = None  # None if it was stopped at the time limit
    last_step_seconds: float = 0  # how long the step in flight at the end had been running

    @cached_property
    def text(self) -> str:
        return "\n".join(self.output.decode(errors="replace").splitlines())


def run_worker(
    python: Path, request: Path, variables: Mapping[str, str], limit: float
) -> Transcript:
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb", buffering=0) as events,  # noqa: PTH123
        open(write_end, "wb") as writer,  # noqa: PTH123
        subprocess.Popen(
            [python, _START, request, str(write_end)],
            env=variables,
            pass_fds=[write_end],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            writer.close()
            return _follow(process, events.fileno(), time.monotonic() + limit)
        finally:
            _stop(process)


def _follow(process: subprocess.Popen[bytes], events: int, deadline: float) -> Transcript:
    assert process.stdout
    transcript, pending, step_start = Transcript(), b"", time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(events, selectors.EVENT_READ)
        selector.register(process.stdout, selectors.EVENT_READ)
        while selector.get_map() and time.monotonic() < deadline:
            ended = process.poll() is not None
            if ended:
                _signal_group(process, signal.SIGKILL)  # its children may hold the pipes open
            ready = selector.select(0 if ended else _POLL_SECONDS)
            if ended and not ready:
                break
            for key, _ in ready:
                chunk = os.read(key.fd, 65536)
                if not chunk:
                    selector.unregister(key.fileobj)
                elif key.fd != events:
                    transcript.output += chunk
                    if len(transcript.output) > 2 * _KEPT_END:
                        transcript.output[_KEPT_START:-_KEPT_END] = b"\n"
                else:
                    *lines, pending = (pending + chunk).split(b"\n")
                    new = [msgspec.json.decode(line, type=Event) for line in lines]
                    transcript.events += new
                    if any(event.event == "done" for event in new):
                        step_start = time.monotonic()
    with suppress(subprocess.TimeoutExpired):
        transcript.returncode = process.wait(max(0, deadline - time.monotonic()))
    transcript.last_step_seconds = time.monotonic() - step_start
    return transcript


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ends the worker and all that it started, so that nothing runs beside the next sample."""
    if process.poll() is None:
        _signal_group(process, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    _signal_group(process, signal.SIGKILL)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
