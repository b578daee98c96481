"""Network faults are tried again where that helps, and are never blamed on a release."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from wheelbisect.errors import CannotRunError

PAUSES = (0.5, 2.0, 6.0)  # seconds before each further try
_STATUS = re.compile(
    r"(?:error|status(?: code)?|HTTP|responses?)\W{1,3}([45]\d\d)\b|\b(401) Unauth", re.I
)
_BROKEN_LINK = re.compile(
    r"error sending request|connection ?(error|refused|reset|closed|aborted|broken)|timed out"
    r"|error decoding response body|error reading a body|end of file before message|dns error"
    r"|Incomplete ?(Read|download)|Max retries exceeded|Network is unreachable"
    r"|hash mismatch|DO NOT MATCH THE HASHES",
    re.IGNORECASE,
)
_Answer = TypeVar("_Answer")


class NetworkError(CannotRunError):
    def __init__(self, cause: str, status: int | None = None) -> None:
        self.may_pass = status is None or status in (408, 429) or status >= 500
        tip = "Check the network and the index settings, or use --no-index --find-links DIR."
        if status in (401, 403):
            tip = "The index refused the credentials. Check them in its URL, netrc or keyring."
        super().__init__(f"network fault: {cause}", f"{tip}\nWhat is finished is kept.")


def persist(attempt: Callable[[], _Answer]) -> _Answer:
    for pause in PAUSES:
        try:
            return attempt()
        except NetworkError as error:
            if not error.may_pass:
                raise
        time.sleep(pause)
    return attempt()


def status_in(text: str) -> int | None:
    found = _STATUS.search(text)
    return int(found[1] or found[2]) if found else None


def fault_in(step: str, output: str, summary: str) -> NetworkError | None:
    """From the words of uv or pip."""
    output = " ".join(output.split())
    if (status := status_in(output)) or _BROKEN_LINK.search(output):
        return NetworkError(f"{step}: {summary}", status)
    return None
