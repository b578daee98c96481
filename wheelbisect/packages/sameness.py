"""Whether two wheels or installed packages of one version hold the same files."""

import csv
import re
from contextlib import suppress

from wheelbisect.packages.index.archives import UnreadableWheelError, read_checksums, read_record
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.system.base import Installed

_IN_SITE_PACKAGES = re.compile(r"^[^/]*\.data/(purelib|platlib)/")
_VARIES_BY_INSTALLER = re.compile(r"\.\./|[^/]*\.(dist-info|data)/|.*\.pyc$")


def same_wheels(index: Index, one: Wheel, other: Wheel) -> bool:
    """Whether two wheels are known to hold the same files."""
    if one.url == other.url or (one.sha256 and one.sha256 == other.sha256):
        return True
    with suppress(UnreadableWheelError):
        return read_checksums(index.client, one) == read_checksums(index.client, other)
    return False


def records_differ(index: Index, one: Wheel | Installed, other: Wheel | Installed) -> bool:
    """Whether their RECORDs are known to differ. An installed package has no archive to compare."""
    with suppress(OSError, UnreadableWheelError):
        return _recorded(index, one) != _recorded(index, other)
    return False


def _recorded(index: Index, package: Wheel | Installed) -> dict[str, list[str]]:
    if isinstance(package, Wheel):
        data = read_record(index.client, package)
    else:
        data = (package.info / "RECORD").read_bytes()
    files = {}
    for row in filter(None, csv.reader(data.decode(errors="replace").splitlines())):
        name = _IN_SITE_PACKAGES.sub("", row[0])
        if not _VARIES_BY_INSTALLER.match(name):
            files[name] = row[1:]
    return files
