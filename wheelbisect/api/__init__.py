"""The steps of each command, for the command line and for Python callers alike."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from wheelbisect.errors import CannotRunError, Error, InternalError
from wheelbisect.redact import redact
from wheelbisect.system.disk import DiskFullError, is_full


@contextmanager
def typed_errors() -> Iterator[None]:
    """Whatever goes wrong comes out as an `Error` with no secret in it, or behind it."""
    try:
        yield
    except Exception as raised:
        error = as_error(raised)
        error.args, error.tip = (redact(str(error)),), redact(error.tip)
        error.__notes__ = [error.trace] if isinstance(error, InternalError) else []
        error.__notes__ += error.tip.splitlines()
        raise error from None


def as_error(raised: Exception) -> Error:
    if isinstance(raised, Error):
        return raised
    if not isinstance(raised, OSError):
        trace = redact("".join(traceback.format_exception(raised)))
        return InternalError(redact(repr(raised))[:300], trace)
    if is_full(raised):
        return DiskFullError(str(raised))
    return CannotRunError(str(raised), "Check that path and its permissions.")


def require_linux(platform: str) -> None:
    if platform != "linux":
        raise CannotRunError(
            f"wheelbisect runs on Linux and WSL2, not on {platform}",
            "Windows builds of torch bundle their own cuDNN, so it cannot be varied: use WSL2.",
        )
