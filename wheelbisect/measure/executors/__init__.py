"""Executors, which run rounds. Each round stays on one device, so devices may differ in speed."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from wheelbisect.measure.device import Device
from wheelbisect.measure.specs import RoundSpec
from wheelbisect.model import Sample

Answer = TypeVar("Answer")
Keep = Callable[[RoundSpec, str, list[Sample]], None]  # is given the device too


class Executor(Protocol):
    """Runs rounds and other tasks on devices, here or on a cluster."""

    @property
    def width(self) -> int:
        """How many rounds it can take at once."""

    def take(self, rounds: Sequence[RoundSpec], keep: Keep) -> None: ...

    def call(self, task: Callable[[Device], Answer]) -> Answer: ...

    def close(self) -> None: ...
