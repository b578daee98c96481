"""How the packages beside the axes are chosen, and what to try where a release crashes with them.

An old release seldom declares that it needs old dependencies, so today's can break it.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.model import Cell, label, moved
from wheelbisect.packages.index.archives import UnreadableWheelError
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.phrases import listing

_MOST_SUSPECTS = 3
_ONCE_IN_EVERY_VENV = re.compile(r"No module named '(pkg_resources|distutils|setuptools)'")


@dataclass(frozen=True)
class Dependencies:
    """A rule for choosing the packages beside the axes."""

    day: date | None = None  # None for the newest
    added: tuple[str, ...] = ()  # that a release needs, and does not ask for
    older: tuple[tuple[str, Version], ...] = ()  # where the index gives no dates

    def __str__(self) -> str:
        parts = [f"dependencies as of {self.day}"] if self.day else []
        parts += [f"{package} {version}" for package, version in self.older]
        return " and ".join([*(parts or ["today's dependencies"]), *self.added])


@dataclass(frozen=True)
class Fallback:
    """A change of dependencies with which a cell that crashed runs."""

    before: Dependencies
    after: Dependencies
    crashed_beside: dict[str, str]

    def explain(self, cell: Cell, installed: Mapping[str, str], is_own: bool) -> str:
        changes = moved({(): self.crashed_beside, cell: installed}, (), cell)
        moves = (f"{name} {old or 'none'} -> {new}" for name, (old, new) in changes.items() if new)
        who = "It alone has" if is_own else "The whole range has"
        text = f"{label(cell)} crashes with {self.before}. {who} {self.after} ({listing(moves)})."
        for package, version in self.after.older:
            text += f" The index gives no dates; --with '{package}<={version}' would hold it."
        return text


def alternatives(
    index: Index,
    python: Version,
    tried: Dependencies,
    releases: list[Wheel],
    lock: Mapping[str, Wheel],
    others: Mapping[str, Wheel],
    output: str,
) -> Iterator[Dependencies]:
    """Other dependencies to try for these releases, which crashed in `lock`.

    `others` is what the newest cell installs.
    """
    lacking = [name for name in others if name not in lock and _is_named(name, output)]
    if _ONCE_IN_EVERY_VENV.search(output):
        lacking.append("setuptools")
    plain = Dependencies(added=tuple(dict.fromkeys([*tried.added, *lacking])))
    days = list(filter(None, map(index.release_day, releases)))
    if days:
        yield replace(plain, day=min(days))
        yield plain
        return
    yield plain
    for suspect in _suspects(index, releases, lock, output):
        for version in _earlier(index, python, lock[suspect], releases):
            yield replace(plain, older=((suspect, version),))


def _is_named(package: str, output: str) -> bool:
    return bool(re.search(rf"\b{package.replace('-', '[-_.]')}\b", output, re.IGNORECASE))


def _suspects(
    index: Index, releases: list[Wheel], lock: Mapping[str, Wheel], output: str
) -> list[str]:
    """The packages that the crash names, and then those that the releases themselves require."""
    required = {canonicalize_name(item.name) for item in _demands(index, releases)}
    own = {wheel.package for wheel in releases}
    names = [n for n in lock if n not in own and n != "torch" and not nvidia.comes_with_torch(n)]
    named = [name for name in names if _is_named(name, output)]
    unnamed = [name for name in names if name in required and name not in named]
    return [*named, *unnamed][:_MOST_SUSPECTS]


def _earlier(index: Index, python: Version, held: Wheel, releases: list[Wheel]) -> list[Version]:
    """The last release of the series before, and the oldest that is allowed."""
    demands = [r for r in _demands(index, releases) if canonicalize_name(r.name) == held.package]
    allowed = [
        version
        for version in index.ordinary_releases(held.package, python)
        if version < held.version
        and all(r.specifier.contains(version) or r.marker for r in demands)
    ]
    series = held.version.release[: 1 if held.version.major else 2]
    before = [version for version in allowed if version.release[: len(series)] != series]
    return list(dict.fromkeys([*before[-1:], *allowed[:1]]))


def _demands(index: Index, releases: list[Wheel]) -> Iterator[Requirement]:
    for wheel in releases:
        with suppress(UnreadableWheelError):
            yield from index.metadata(wheel).requirements
