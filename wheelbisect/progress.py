"""How the slow steps tell the user what they are doing."""

from typing import Protocol


class Progress(Protocol):
    def say(self, message: str) -> None:
        """A line that stays."""

    def status(self, message: str) -> None:
        """What is happening now. The next status replaces it."""
