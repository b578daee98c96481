"""One live worker, as the tool sees it. It is stopped whenever it has no step to take."""

import json
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from wheelbisect.model import CallResult, CaseStatus
from wheelbisect.worker import orphans

# A framework says at the start that it falls back to the CPU; a job's figure comes at the end.
_KEPT_START = 64 * 1024
_KEPT_END = 4 * 1024 * 1024
LONGEST_COMPARED = 16 * 1024 * 1024
_CHECK_SECONDS = 0.1


class Event(msgspec.Struct):
    """One message from a worker."""

    event: str  # hello, proof, call, done or exit
    status: CaseStatus = "ok"
    detail: str = ""
    exception: str = ""  # the name of the type that a step raised
    exit_status: int | None = None  # if that was SystemExit with a number
    values: dict[str, float] = {}
    files: list[str] = []
    modules: dict[str, str] = {}
    versions: dict[str, str] = {}
    prefix: str = ""  # a child's sys.prefix
    on_gpu: bool = False
    call: CallResult | None = None


@dataclass
class Printed:
    """What a process has printed. Each stream is kept until it is too long to be compared."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    both: bytearray = field(default_factory=bytearray)  # without the middle of a long one

    def add(self, stream: bytearray, chunk: bytes) -> None:
        if len(stream) <= LONGEST_COMPARED:
            stream += chunk
        self.both += chunk
        if len(self.both) > 2 * _KEPT_END:
            self.both[_KEPT_START:-_KEPT_END] = b"\n"


class WorkerProcess:
    """The pipes to one worker, and the signals that stop and continue it.

    Only the descendants of `guardian` are ever signalled, and `check` may end any wait.
    """

    def __init__(self, guardian: int, check: Callable[[], None], printed: Printed) -> None:
        self.check = check
        self.printed = printed
        stdout, stderr, events, steps = (os.pipe() for _ in range(4))
        self.theirs = stdout[1], stderr[1], events[1], steps[0]  # the worker's ends
        self._streams = {stdout[0]: printed.stdout, stderr[0]: printed.stderr}
        self._events = events[0]
        self._steps: int | None = steps[1]
        self._poll = select.poll()
        for descriptor in (*self._streams, self._events):
            self._poll.register(descriptor, select.POLLIN)
        self._pending = b""
        self._answers: list[Event] = []
        self._is_busy = False
        self._taken = self._step_began = 0
        self._family = orphans.Descendants(guardian)
        self._parent = 0  # its fork server, which must live to say how it ended
        self.proofs: list[Event] = []
        self.calls: list[CallResult] = []  # of a calls file, until they are taken
        self.pid = 0
        self.exit: Event | None = None  # from its fork server
        self.has_ended = False

    @property
    def text(self) -> str:
        return self._text_from(0)

    @property
    def step_text(self) -> str:
        """What it has printed since its latest step began."""
        return self._text_from(self._step_began)

    def take_new_text(self) -> str:
        """What it has printed since this was last asked."""
        text = self._text_from(self._taken)
        self._taken = len(self.printed.both)
        return text

    def forget_output(self) -> None:
        self.read_output()
        for stream in (self.printed.stdout, self.printed.stderr, self.printed.both):
            stream.clear()

    def others(self) -> list[int]:
        """The processes that it has started, in whatever group or session, and orphans too."""
        return [pid for pid in self._family.find() if pid not in (self.pid, self._parent)]

    def ask(self, step: Mapping[str, object], seconds: float) -> Event | None:
        """Lets it take one step. Returns None if it ended, or is still at it after `seconds`."""
        self.send(step)
        self.signal(signal.SIGCONT)
        answer = self.wait(seconds)
        self.signal(signal.SIGSTOP)
        return answer

    def send(self, step: Mapping[str, object]) -> None:
        assert self._steps is not None
        self.read_output()
        self._is_busy, self._step_began = True, len(self.printed.both)
        line = memoryview(json.dumps(step).encode() + b"\n")
        with suppress(BrokenPipeError):  # it has died, and its status says how
            if len(line) > select.PIPE_BUF:
                self.signal(signal.SIGCONT)
            while line:
                line = line[os.write(self._steps, line) :]

    def wait(self, seconds: float, until_hello: bool = False) -> Event | None:
        deadline = time.monotonic() + seconds
        while not (self._answers or self.has_ended or (until_hello and self.pid)):
            self.check()
            left = deadline - time.monotonic()
            if left <= 0:
                break
            self._read(min(left, _CHECK_SECONDS))
        return self._answers.pop(0) if self._answers else None

    def signal(self, number: int) -> None:
        """Signals all of its processes. The slow search for them is kept out of the timed span."""
        if not self.pid or self.has_ended:
            return
        if number == signal.SIGCONT:
            orphans.signal_each(self.others(), number)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)
        if number != signal.SIGCONT:
            orphans.signal_each(self.others(), number)

    def release(self) -> None:
        """Tells it to end, in a way that lets the job clean up. An idle worker just exits."""
        if self._steps is None:
            return
        self.close_steps()
        if self._is_busy and self.pid and not self.has_ended:
            orphans.ask_to_end([self.pid, *self.others()])
        self.signal(signal.SIGCONT)

    def end(self) -> None:
        self.release()
        deadline = time.monotonic() + orphans.GRACE_SECONDS
        while not self.has_ended and time.monotonic() < deadline:
            self._read(_CHECK_SECONDS)
        self.signal(signal.SIGKILL)

    def close_steps(self) -> None:
        if self._steps is not None:
            os.close(self._steps)
            self._steps = None

    def close(self) -> None:
        self.close_steps()
        for descriptor in (*self._streams, self._events):
            os.close(descriptor)

    def read_output(self) -> None:
        """Takes in what is still in the pipes."""
        while self._read(0):
            pass

    def _text_from(self, start: int) -> str:
        self.read_output()
        if start > len(self.printed.both):  # its middle has been dropped since
            start = 0
        return "\n".join(self.printed.both[start:].decode(errors="replace").splitlines())

    def _read(self, seconds: float) -> bool:
        ready = self._poll.poll(1000 * seconds)
        for descriptor, _ in ready:
            chunk = os.read(descriptor, 65536)
            if not chunk:
                self._poll.unregister(descriptor)
                if descriptor == self._events:
                    self.has_ended = True
            elif descriptor in self._streams:
                self.printed.add(self._streams[descriptor], chunk)
            else:
                *lines, self._pending = (self._pending + chunk).split(b"\n")
                for event in decode_events(lines):
                    self._note(event)
        return bool(ready)

    def _note(self, event: Event) -> None:
        if event.event == "hello":
            self.pid = int(event.values["pid"])
            self._parent = int(event.values["parent"])
        elif event.event == "exit":
            self.exit = event
            self.has_ended = True
        elif event.event == "proof":
            self.proofs.append(event)
        elif event.call:
            self.calls.append(event.call)
        else:
            self._answers.append(event)
            self._is_busy = False


def decode_events(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        with suppress(msgspec.DecodeError):  # its process was killed while it wrote
            yield msgspec.json.decode(line, type=Event)
