"""What an index said about each axis when a wheelhouse was filled.

A wheelhouse holds only the releases that were asked for. Without this file, a finding there would
name one release where unmeasured ones lie between.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from packaging.version import Version

from wheelbisect.errors import BadInputError

FILE_NAME = "wheelbisect-releases.json"


class Listed(msgspec.Struct):
    published: list[str]
    yanked: list[str]  # file names

    def __post_init__(self) -> None:
        for version in self.published:
            Version(version)


def read_listing(folder: Path) -> dict[str, Listed]:
    path = folder / FILE_NAME
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Listed])
    except msgspec.DecodeError as error:
        raise BadInputError(f"cannot read {path}: {error}", "Delete it, and fetch again.") from None


def extend_listing(folder: Path, packages: Mapping[str, Listed]) -> None:
    partial = folder / f"{FILE_NAME}.part"
    partial.write_bytes(msgspec.json.encode({**read_listing(folder), **packages}))
    partial.replace(folder / FILE_NAME)
