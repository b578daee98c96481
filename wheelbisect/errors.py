"""Errors meant for the user. Each names its cause, and carries a next step and an exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class Error(Exception):
    """The base of all that wheelbisect raises. `tip` is the next step."""

    exit_status = 5

    def __init__(self, cause: str, tip: str = "") -> None:
        super().__init__(cause)
        self.tip = tip

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it for a process pool. Subclasses take other arguments than they keep."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class BadInputError(Error):
    """An option or a file is wrong. Nothing was installed."""

    exit_status = 2


class CannotRunError(Error):
    """This machine cannot run the job, or nothing could be measured."""

    exit_status = 4


class UninstallableError(CannotRunError):
    """A set of requirements has no solution, or one of its wheels is broken."""


class InternalError(Error):
    """A bug in wheelbisect, with its traceback."""

    def __init__(self, cause: str, trace: str) -> None:
        super().__init__(f"internal error: {cause}", "Please report it with its traceback.")
        self.trace = trace


def suggest(word: str, known: Iterable[str]) -> str:
    """A tip for a name that is not among the known ones."""
    names = list(known)
    close = get_close_matches(word.lower(), names, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}."
