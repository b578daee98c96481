"""What one worker process said, up to its end or its time limit."""

import os
import selectors
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from wheelbisect.model import CaseStatus

# A framework says at the start that it falls back to the CPU; a job's figure comes at the end.
_KEPT_START = 64 * 1024
_KEPT_END = 4 * 1024 * 1024


class Event(msgspec.Struct):
    event: str  # load, start, proof, done or exit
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


def follow(output: int, events: int, deadline: float) -> Transcript:
    """Reads both pipes until they close, or until the deadline."""
    transcript, pending, step_start = Transcript(), b"", time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(events, selectors.EVENT_READ)
        selector.register(output, selectors.EVENT_READ)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            ready = selector.select(left if transcript.returncode is None else 0)
            if not ready:
                break  # what an import started may hold the output open
            for key, _ in ready:
                chunk = os.read(key.fd, 65536)
                if not chunk:
                    selector.unregister(key.fd)
                elif key.fd == output:
                    transcript.output += chunk
                    if len(transcript.output) > 2 * _KEPT_END:
                        transcript.output[_KEPT_START:-_KEPT_END] = b"\n"
                else:
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in decode_events(lines):
                        transcript.events.append(event)
                        step_start = time.monotonic() if event.event == "done" else step_start
                        if event.event == "exit":
                            transcript.returncode = int(event.values["returncode"])
    transcript.last_step_seconds = time.monotonic() - step_start
    return transcript


def decode_events(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        with suppress(msgspec.DecodeError):  # its process was killed while it wrote
            yield msgspec.json.decode(line, type=Event)
