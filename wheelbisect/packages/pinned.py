"""The wheels that a lock's entry, a venv's package or a pinned requirement stands for."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from packaging.version import Version
from unearth import Link

from wheelbisect.config.states import Locked, local_path
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Wheel

_DEFAULT_FILE_HOST = "files.pythonhosted.org"


def wheels_of(index: Index, locked: Locked) -> list[Wheel]:
    """The wheels that may stand for a locked package, for any Python."""
    parsed = [Wheel.from_link(Link(url)) for url in locked.wheels]
    named = [wheel for wheel in parsed if wheel]
    hosts = {urlsplit(wheel.url).hostname for wheel in named}
    if locked.index or (hosts <= {_DEFAULT_FILE_HOST} and not locked.is_direct):
        return [*of_version(index.wheels(locked.name), locked), *named]
    # With no index to vouch for it, a file of the same name may be anybody's.
    listed = [] if locked.is_direct else index.wheels(locked.name)
    copies = [wheel for wheel in listed if wheel.sha256 in locked.hashes]
    if not index.sources.indexes:
        away = {wheel.filename for wheel in named if not _is_on_disk(wheel)}
        copies += [wheel for wheel in index.flat if wheel.filename in away]
    return [*copies, *named]


def of_version(wheels: Iterable[Wheel], locked: Locked) -> list[Wheel]:
    found = []
    for wheel in wheels:
        is_a_build = locked.takes_any_build and Version(wheel.version.public) == locked.version
        if not wheel.is_local and (is_a_build or wheel.version == locked.version):
            found.append(wheel)
    return found


def best_of(wheels: Iterable[Wheel], locked: Locked, index: Index, python: Version) -> Wheel | None:
    """The highest build, as in pip, and of that the very file that a lock names."""

    def merit(wheel: Wheel) -> tuple[Version, bool, int]:
        rank = wheel.rank(python, index.platform) or 0
        return wheel.version, wheel.sha256 in locked.hashes, -rank

    fitting = [wheel for wheel in wheels if wheel.rank(python, index.platform) is not None]
    return max(fitting, key=merit, default=None)


def _is_on_disk(wheel: Wheel) -> bool:
    path = local_path(wheel.url)
    return bool(path and path.exists())
