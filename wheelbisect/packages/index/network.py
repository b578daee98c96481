"""Network faults are tried again where that helps, and are never blamed on a release."""

import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import httpx2

from wheelbisect.errors import CannotRunError

PAUSES = (0.5, 2.0, 6.0)  # seconds before each further try
_LONGEST_WAIT = 600  # that an index may ask for
_Answer = TypeVar("_Answer")


class NetworkError(CannotRunError):
    def __init__(self, cause: str, status: int | None = None, wait: float = 0) -> None:
        self.status, self.wait = status, wait
        self.may_pass = status is None or status in (408, 429) or status >= 500
        self.may_pass &= wait <= _LONGEST_WAIT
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
            time.sleep(max(pause, error.wait))
    return attempt()


def _seconds_to_wait(header: str) -> float:
    """Retry-After is a number of seconds, or a date."""
    if header.strip().isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return max(mktime_tz(date) - time.time(), 0) if date else 0


def fault_of(step: str, error: Exception) -> NetworkError:
    if isinstance(error, httpx2.HTTPStatusError):
        status = error.response.status_code
        cause = f"{step}: HTTP {status} {error.response.reason_phrase}"
        wait = _seconds_to_wait(error.response.headers.get("Retry-After", ""))
        return NetworkError(f"{cause}, for {wait:.0f} s" if wait else cause, status, wait)
    return NetworkError(f"{step}: {str(error) or type(error).__name__}")
