"""Looks inside a wheel without downloading it: its requirements and its sizes."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import BytesHeaderParser

import httpx2
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from unearth import Link

from wheelbisect.packages.index.wheels import Wheel

_SMALL_DOWNLOAD = 8 * 1024 * 1024


class UnreadableWheelError(Exception):
    """The server sends this wheel only whole, or it is no zip file."""


@dataclass(frozen=True)
class Sizes:
    download: int  # 0 for a local file
    unpacked: int


class Metadata(Struct):
    requires: list[str]
    requires_python: str

    @property
    def requirements(self) -> list[Requirement]:
        try:
            return [Requirement(line) for line in self.requires]
        except InvalidRequirement as error:
            raise UnreadableWheelError(str(error)) from None


def read_metadata(client: httpx2.Client, wheel: Wheel) -> Metadata:
    metadata = _metadata_file(client, wheel)
    if metadata is None:
        metadata = _read_info(client, wheel, "METADATA")
    headers = BytesHeaderParser().parsebytes(metadata)
    requires = [str(line) for line in headers.get_all("Requires-Dist", [])]
    return Metadata(requires, str(headers.get("Requires-Python", "")))


def read_record(client: httpx2.Client, wheel: Wheel) -> bytes:
    return _read_info(client, wheel, "RECORD")


def read_checksums(client: httpx2.Client, wheel: Wheel) -> dict[str, int]:
    """The checksum of each file. A wheel that was only packed again has the same."""
    with _open(client, wheel) as (archive, _):
        files = (member for member in archive.infolist() if not member.is_dir())
        return {f.filename: f.CRC for f in files if not f.filename.endswith(".dist-info/RECORD")}


def _read_info(client: httpx2.Client, wheel: Wheel, name: str) -> bytes:
    with _open(client, wheel) as (archive, _):
        names = [n for n in archive.namelist() if n.partition(".dist-info")[2] == f"/{name}"]
        if not names:
            raise UnreadableWheelError(wheel.filename)
        return archive.read(min(names, key=len))


def read_sizes(client: httpx2.Client, wheel: Wheel) -> Sizes | None:
    try:
        with _open(client, wheel) as (archive, download):
            return Sizes(download, sum(member.file_size for member in archive.infolist()))
    except UnreadableWheelError:
        return None


def _metadata_file(client: httpx2.Client, wheel: Wheel) -> bytes | None:
    """The PEP 658 copy of the wheel's metadata, where the index serves one."""
    if not wheel.has_metadata_file:
        return None
    try:
        return client.get(f"{wheel.url}.metadata").raise_for_status().content
    except httpx2.HTTPError:
        return None


@contextmanager
def _open(client: httpx2.Client, wheel: Wheel) -> Iterator[tuple[zipfile.ZipFile, int]]:
    link = Link(wheel.url)
    try:
        remote = None if link.is_file else _RemoteFile(client, wheel.url)
        with zipfile.ZipFile(io.BufferedReader(remote, 65536) if remote else link.file_path) as zip:
            yield zip, remote.size if remote else 0
    except (httpx2.HTTPError, zipfile.BadZipFile, zlib.error, OSError) as error:
        raise UnreadableWheelError(wheel.filename) from error


class _RemoteFile(io.RawIOBase):
    """A file read through HTTP range requests."""

    def __init__(self, client: httpx2.Client, url: str) -> None:
        self._client, self._url, self._position = client, url, 0
        with client.stream("GET", url, headers={"Range": "bytes=0-0"}) as response:
            response.raise_for_status()
            length = response.headers.get("Content-Range") or response.headers.get("Content-Length")
            total = (length or "").rpartition("/")[2]
            whole = response.status_code != httpx2.codes.PARTIAL_CONTENT
            if not total.isdigit() or (whole and int(total) > _SMALL_DOWNLOAD):
                raise UnreadableWheelError(url)
            self.size = int(total)
            self._content = response.read() if whole else None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = max(0, starts[whence] + offset)
        return self._position

    def readinto(self, buffer: "memoryview | bytearray") -> int:  # type: ignore[override]
        start, end = self._position, min(self._position + len(buffer), self.size)
        if start >= end:
            return 0
        if self._content is None:
            headers = {"Range": f"bytes={start}-{end - 1}"}
            data = self._client.get(self._url, headers=headers).raise_for_status().content
        else:
            data = self._content[start:end]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
