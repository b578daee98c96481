"""Gets one wheel into a folder. It has its own name only once it is whole and checked."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import httpx2
from unearth import Link

from wheelbisect import network
from wheelbisect.errors import CannotRunError
from wheelbisect.plan.wheels import Wheel

_AGAIN = "Run the same command again: it goes on where it stopped."


def download(
    client: httpx2.Client, wheel: Wheel, folder: Path, on_bytes: Callable[[int], None]
) -> None:
    """`on_bytes` is told the size of each piece that arrives."""
    target, partial = folder / wheel.filename, folder / f"{wheel.filename}.part"
    link = Link(wheel.url)
    if target.exists() and _is_whole(target, wheel):
        return
    # What was left may be of another file with the same name, so that gets a second try.
    for _ in range(1 + partial.exists()):
        if link.is_file:
            shutil.copyfile(link.file_path, partial)
        else:
            network.persist(lambda: _receive(client, wheel, partial, on_bytes))
        if _is_whole(partial, wheel):
            partial.replace(target)
            return
        partial.unlink()
    raise CannotRunError(
        f"{wheel.filename} is damaged: it fails its {'hash' if wheel.sha256 else 'zip'} check",
        "Try again. If it stays so, use another index or leave that release out of the range.",
    )


def _receive(
    client: httpx2.Client, wheel: Wheel, partial: Path, on_bytes: Callable[[int], None]
) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with client.stream("GET", wheel.url, headers=headers) as response:
            if start and response.status_code == httpx2.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # nothing is left to send
            response.raise_for_status()
            resumed = response.status_code == httpx2.codes.PARTIAL_CONTENT
            with partial.open("ab" if resumed else "wb") as file:
                for piece in response.iter_bytes():
                    on_bytes(file.write(piece))
    except httpx2.HTTPError as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
        fault = network.NetworkError(f"cannot download {wheel.filename}: {cause}", status)
        fault.tip += f" {_AGAIN}"
        raise fault from None


def _is_whole(path: Path, wheel: Wheel) -> bool:
    if wheel.sha256:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == wheel.sha256.lower()
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
