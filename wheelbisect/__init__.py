"""Find the release that made a job slow, and what to pin.

    result = wheelbisect.bisect(pkg={"numpy": "2.2..2.3"}, workload="job.py", device="cpu")

The names exported here are public. The submodules are private.
"""

from typing import TYPE_CHECKING

from wheelbisect.errors import BadInputError, CannotRunError, Error
from wheelbisect.version import __version__ as __version__

__all__ = [
    "BadInputError",
    "CannotRunError",
    "Error",
    "IncompleteRunError",
    "Preview",
    "Recorded",
    "Result",
    "bisect",
    "explain",
    "grid",
    "load",
    "plan",
    "record",
]

if TYPE_CHECKING:
    from wheelbisect.api.public import (
        IncompleteRunError,
        Preview,
        Recorded,
        Result,
        bisect,
        explain,
        grid,
        load,
        plan,
        record,
    )
else:

    def __getattr__(name: str) -> object:
        """Late, so that `--help` imports none of it."""
        if name not in __all__:
            raise AttributeError(f"module 'wheelbisect' has no attribute {name!r}")
        from wheelbisect.api import public

        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
