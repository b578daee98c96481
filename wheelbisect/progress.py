"""How the slow steps tell the user what they are doing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from wheelbisect.redact import redact


@dataclass(frozen=True)
class Stage:
    """A part of the search. A log gets one line for each title."""

    title: str
    detail: str = ""
    samples_left: int = 0  # where that is known


class Progress(Protocol):
    def say(self, message: str) -> None:
        """A line that stays."""

    def status(self, message: str) -> None:
        """What is happening now. The next status replaces it."""

    def stage(self, stage: Stage) -> None:
        """What the next samples are for."""

    def advance(self, samples: int, seconds: float) -> None:
        """So many have been taken, which took so long without their builds."""


class Silent:
    def say(self, message: str) -> None:
        pass

    def status(self, message: str) -> None:
        pass

    def stage(self, stage: Stage) -> None:
        pass

    def advance(self, samples: int, seconds: float) -> None:
        pass


class Lines(Silent):
    """Hands on the lines that stay, with no secret in them."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._titles: set[str] = set()

    def say(self, message: str) -> None:
        self._write(redact(message))

    def stage(self, stage: Stage) -> None:
        if stage.title not in self._titles:
            self._titles.add(stage.title)
            self.say(stage.title)
