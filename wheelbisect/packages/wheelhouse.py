"""Fills a folder with every wheel that a run may ask for."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import httpx2
from packaging.version import Version
from unearth import Link

from wheelbisect import nvidia
from wheelbisect.errors import CannotRunError
from wheelbisect.packages.index import network
from wheelbisect.packages.index.listing import Listed, extend_listing
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress

_MIB = 2**20

_AGAIN = "Run the same command again: it goes on where it stopped."


@dataclass
class Filled:
    wheels: list[Wheel]
    downloaded: int = 0  # bytes


def fill_wheelhouse(plan: Plan, folder: Path, progress: Progress) -> Filled:
    progress.status("resolving every environment")
    needed = {wheel.filename: wheel for wheel in _needed(plan) if not wheel.is_local}
    filled = Filled([needed[name] for name in sorted(needed)])

    def count(size: int) -> None:
        before, filled.downloaded = filled.downloaded, filled.downloaded + size
        if before // (8 * _MIB) < filled.downloaded // (8 * _MIB):
            progress.status(f"{filled.downloaded // _MIB} MiB downloaded")

    folder.mkdir(parents=True, exist_ok=True)
    packages = {wheel.package for wheel in filled.wheels}
    extend_listing(folder, dict(_listed(plan, {*packages, *map(nvidia.full_build, packages)})))
    for number, wheel in enumerate(filled.wheels, 1):
        progress.say(f"Wheel {number} of {len(filled.wheels)}: {wheel.filename}")
        download(plan.index.client, wheel, folder, count)
    return filled


def _needed(plan: Plan) -> Iterator[Wheel]:
    def wheels(package: str, versions: list[str]) -> list[Wheel]:
        releases = plan.index.releases(package, plan.toolchain.python.version)
        return [releases[Version(version)] for version in versions]

    # A release that cannot run must still be there, or it would be no cell.
    for axis in plan.toolchain.axes:
        yield from wheels(axis.package, plan.axes[axis.package])
    runnable = [cell for cell in plan.cells if plan.recipe(cell).wheels]
    for cell in runnable:
        yield from plan.recipe(cell).wheels.values()
    # Before it blames torch, the search bisects the libraries that moved with it.
    for before, after in pairwise(runnable):
        for package, versions in plan.swaps(before, after).items():
            yield from wheels(package, versions)


def _listed(plan: Plan, packages: set[str]) -> Iterator[tuple[str, Listed]]:
    for package in filter(plan.index.knows_every_release, sorted(packages)):
        yanked = [wheel.filename for wheel in plan.index.wheels(package) if wheel.yanked]
        yield package, Listed(plan.published(package), yanked)


def download(
    client: httpx2.Client, wheel: Wheel, folder: Path, on_bytes: Callable[[int], None]
) -> None:
    """Puts a checked wheel into the folder. `on_bytes` is told the size of each piece."""
    target, partial = folder / wheel.filename, folder / f"{wheel.filename}.part"
    link = Link(wheel.url)
    if target.exists() and _is_whole(target, wheel):
        return
    # What was left may be of another file with the same name, so that gets a second try.
    attempts = 2 if partial.exists() else 1
    for _ in range(attempts):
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
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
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
        fault = network.fault_of(f"cannot download {wheel.filename}", error)
        fault.tip += f" {_AGAIN}"
        raise fault from None


def _is_whole(path: Path, wheel: Wheel) -> bool:
    """Whether the file passes its hash check, or else its zip check."""
    if wheel.sha256:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == wheel.sha256.lower()
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
