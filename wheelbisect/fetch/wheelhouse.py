"""Which wheels a run may ask for, and the folder that gets them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from wheelbisect.fetch.download import download
from wheelbisect.plan.listing import Listed, extend_listing
from wheelbisect.plan.plan import Plan
from wheelbisect.plan.wheels import Wheel
from wheelbisect.progress import Progress

_MIB = 2**20


@dataclass
class Filled:
    folder: Path
    wheels: list[Wheel]
    downloaded: int = 0  # bytes


def fill_wheelhouse(plan: Plan, folder: Path, progress: Progress) -> Filled:
    progress.status("resolving every cell")
    needed = {wheel.filename: wheel for wheel in _needed(plan) if not wheel.is_local}
    filled = Filled(folder, [needed[name] for name in sorted(needed)])

    def count(size: int) -> None:
        before, filled.downloaded = filled.downloaded, filled.downloaded + size
        if before // (8 * _MIB) < filled.downloaded // (8 * _MIB):
            progress.status(f"{filled.downloaded // _MIB} MiB downloaded")

    folder.mkdir(parents=True, exist_ok=True)
    extend_listing(folder, dict(_listed(plan, {wheel.package for wheel in filled.wheels})))
    for number, wheel in enumerate(filled.wheels, 1):
        progress.say(f"Wheel {number} of {len(filled.wheels)}: {wheel.filename}")
        download(plan.index.client, wheel, folder, count)
    return filled


def _needed(plan: Plan) -> Iterator[Wheel]:
    def wheels(package: str, versions: list[str]) -> list[Wheel]:
        releases = plan.index.releases(package, plan.toolchain.python.version)
        return [releases[Version(version)] for version in versions]

    # A release that cannot run must still be there, or it would be no cell.
    for package, versions in plan.axes.items():
        yield from wheels(package, versions)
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
