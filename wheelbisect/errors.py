"""Errors meant for the user. Each names its cause, and carries a next step and an exit status."""

from collections.abc import Iterable
from difflib import get_close_matches


class WheelbisectError(Exception):
    exit_status = 5

    def __init__(self, cause: str, tip: str = "") -> None:
        super().__init__(cause)
        self.tip = tip


class BadInputError(WheelbisectError):
    exit_status = 2


class CannotRunError(WheelbisectError):
    """This machine cannot run the job, or nothing could be measured."""

    exit_status = 4


class UninstallableError(CannotRunError):
    """A set of requirements has no solution, or one of its wheels is broken."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A tip for a name that is not among the known ones."""
    names = list(known)
    close = get_close_matches(word.lower(), names, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}."
