"""How the slow steps tell the user what they are doing."""

from collections.abc import Callable
from typing import Protocol

from wheelbisect.redact import redact


class Progress(Protocol):
    def say(self, message: str) -> None:
        """A line that stays."""

    def status(self, message: str) -> None:
        """What is happening now. The next status replaces it."""

    def advance(self, message: str) -> None:
        """A status on a terminal, and a line in a log."""


class Silent:
    def say(self, message: str) -> None:
        pass

    status = advance = say


class Lines:
    """Hands on the lines that stay, with no secret in them."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def say(self, message: str) -> None:
        self._write(redact(message))

    advance = say

    def status(self, message: str) -> None:
        pass
