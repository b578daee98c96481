"""Network faults are tried again where that helps, and are never blamed on a release."""

import time
from collections.abc import Callable
from typing import TypeVar

import httpx2

from wheelbisect.errors import CannotRunError

PAUSES = (0.5, 2.0, 6.0)  # seconds before each further try
_Answer = TypeVar("_Answer")


class NetworkError(CannotRunError):
    def __init__(self, cause: str, status: int | None = None) -> None:
        self.status = status
        self.may_pass = status is None or status in (408, 429) or status >= 500
        tip = "Check the network and the index settings, or use --no-index --find-links DIR."
        if status in (401, 403):
            tip = "The index refused the credentials. Check them in its URL, netrc or keyring."
        super().__init__(f"network fault: {cause}", f"{tip}\nWhat is finished is kept.")


def persist(attempt: Callable[[], _Answer]) -> _Answer:
    """Calls `attempt`, and again after each pause while its network fault may pass."""
    for pause in PAUSES:
        try:
            return attempt()
        except NetworkError as error:
            if not error.may_pass:
                raise
        time.sleep(pause)
    return attempt()


def fault_of(step: str, error: Exception) -> NetworkError:
    if isinstance(error, httpx2.HTTPStatusError):
        status = error.response.status_code
        return NetworkError(f"{step}: HTTP {status} {error.response.reason_phrase}", status)
    return NetworkError(f"{step}: {str(error) or type(error).__name__}")
