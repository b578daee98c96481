"""Where blocks are taken. Each runs whole on one device, so devices may differ in speed."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar

from wheelbisect.measure.device import Device
from wheelbisect.measure.specs import Block
from wheelbisect.model import Sample

Answer = TypeVar("Answer")
Keep = Callable[[Block, str, Sample], None]  # is given the device too


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many blocks it can take at once."""

    @property
    def devices(self) -> Collection[str]:
        """Those on which it can finish a block that was cut short."""

    def take(self, blocks: Sequence[Block], keep: Keep) -> None: ...

    def call(self, task: Callable[[Device], Answer]) -> Answer: ...

    def close(self) -> None: ...
