"""One live worker, as the tool sees it. It is stopped whenever it has no step to take."""

import json
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from wheelbisect.model import CaseStatus

# A framework says at the start that it falls back to the CPU; a job's figure comes at the end.
_KEPT_START = 64 * 1024
_KEPT_END = 4 * 1024 * 1024
_CHECK_SECONDS = 0.1


class Event(msgspec.Struct):
    event: str  # hello, proof, done or exit
    status: CaseStatus = "ok"
    detail: str = ""
    values: dict[str, float] = {}
    files: list[str] = []
    modules: dict[str, str] = {}
    versions: dict[str, str] = {}
    prefix: str = ""  # a child's sys.prefix
    on_gpu: bool = False
    sources: list[str] = []
    written: list[str] = []


class WorkerProcess:
    def __init__(self, check: Callable[[], None], output: bytes = b"") -> None:
        """`check` may end any wait. `theirs` are the worker's ends of the pipes."""
        (self._output, output_end), (self._events, events_end) = os.pipe(), os.pipe()
        steps_end, self._steps = os.pipe()
        self.theirs = output_end, events_end, steps_end
        self._poll, self._check = select.poll(), check
        self._poll.register(self._output, select.POLLIN)
        self._poll.register(self._events, select.POLLIN)
        self._pending = b""
        self._answers: list[Event] = []
        self.output = bytearray(output)  # without the middle of a long one
        self._taken = 0
        self.proofs: list[Event] = []
        self.pid = 0  # also that of its process group
        self.exit: Event | None = None  # from its fork server
        self.has_ended = False

    @property
    def text(self) -> str:
        return self._text_from(0)

    def take_new_text(self) -> str:
        """What it has printed since this was last asked."""
        text, self._taken = self._text_from(self._taken), len(self.output)
        return text

    def ask(self, step: Mapping[str, object], seconds: float) -> Event | None:
        """None if it ended, or is still at it."""
        self.send(step)
        self.signal(signal.SIGCONT)
        answer = self.wait(seconds)
        self.signal(signal.SIGSTOP)
        return answer

    def send(self, step: Mapping[str, object]) -> None:
        line = memoryview(json.dumps(step).encode() + b"\n")
        with suppress(BrokenPipeError):  # it has died, and its status says how
            if len(line) > select.PIPE_BUF:
                self.signal(signal.SIGCONT)
            while line:
                line = line[os.write(self._steps, line) :]

    def wait(self, seconds: float, until_hello: bool = False) -> Event | None:
        deadline = time.monotonic() + seconds
        while not (self._answers or self.has_ended or (until_hello and self.pid)):
            self._check()
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._read(min(left, _CHECK_SECONDS))
        return self._answers.pop(0) if self._answers else None

    def signal(self, number: int) -> None:
        if self.pid and not self.has_ended:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def close(self) -> None:
        for descriptor in (self._output, self._events, self._steps):
            os.close(descriptor)

    def _text_from(self, start: int) -> str:
        while self._read(0):
            pass
        start = start if start <= len(self.output) else 0  # its middle has been dropped since
        return "\n".join(self.output[start:].decode(errors="replace").splitlines())

    def _read(self, seconds: float) -> bool:
        ready = self._poll.poll(1000 * seconds)
        for descriptor, _ in ready:
            if not (chunk := os.read(descriptor, 65536)):
                self._poll.unregister(descriptor)
                self.has_ended |= descriptor == self._events
            elif descriptor == self._output:
                self.output += chunk
                if len(self.output) > 2 * _KEPT_END:
                    self.output[_KEPT_START:-_KEPT_END] = b"\n"
            else:
                *lines, self._pending = (self._pending + chunk).split(b"\n")
                for event in decode_events(lines):
                    self._note(event)
        return bool(ready)

    def _note(self, event: Event) -> None:
        if event.event == "hello":
            self.pid = int(event.values["pid"])
        elif event.event == "exit":
            self.exit, self.has_ended = event, True
        else:
            (self.proofs if event.event == "proof" else self._answers).append(event)


def decode_events(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        with suppress(msgspec.DecodeError):  # its process was killed while it wrote
            yield msgspec.json.decode(line, type=Event)
