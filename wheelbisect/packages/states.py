"""From a good and a bad state to the wheels of each, and what cannot be varied between them."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link

from wheelbisect.config.settings import Config
from wheelbisect.config.states import FORMATS, Locked, State, local_path
from wheelbisect.errors import BadInputError, UninstallableError
from wheelbisect.model import Moved
from wheelbisect.packages.builds import WheelBuilder
from wheelbisect.packages.dependencies import Dependencies
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.local import base_wheels
from wheelbisect.packages.mixes import Requirements, meets, name_of
from wheelbisect.packages.resolver import Lock, Resolver
from wheelbisect.packages.sameness import records_differ, same_wheels
from wheelbisect.packages.state_index import Side, StateIndex
from wheelbisect.packages.uv import OLDEST_PYTHON, Python, Uv, find_python
from wheelbisect.progress import Progress
from wheelbisect.redact import anonymise
from wheelbisect.system.base import Installed

_NEWER_PYTHONS = 3
_UNLISTED = ("pip", "setuptools", "wheel", "distribute")  # by pip freeze


@dataclass
class Sides:
    """The wheels of the good and the bad state."""

    good: Lock = field(default_factory=dict)
    bad: Lock = field(default_factory=dict)
    unvaried: Moved = field(default_factory=dict)  # what differs, and is held all the same
    built: list[str] = field(default_factory=list)
    conda_builds: list[str] = field(default_factory=list)  # that differ, and were not compared


class SideReader:
    """Finds or builds a wheel for every package of the two states."""

    def __init__(
        self,
        config: Config,
        requirements: Requirements,
        index: StateIndex,
        python: Python,
        progress: Progress,
    ) -> None:
        self._config, self._requirements, self._index = config, requirements, index
        self._python, self._progress = python, progress
        self._good, self._bad = config.contents.states
        base = self._good.base
        if base and python.path != base.python:
            base = None
        self.base = base
        self._extras: dict[str, frozenset[str]] = {}
        self._in_base = {w.package: w for w in base_wheels(base, config.cache_dir)} if base else {}

    def read(self) -> Sides:
        index, sides = self._index, Sides()
        own = [self._build(each, index) for each in self._config.contents.sources]
        for wheel, source in zip(own, self._config.contents.sources, strict=True):
            if source.extras:
                self._extras[wheel.package] = source.extras
        direct = (Wheel.from_link(Link(item.url)) for item in self._config.requirements if item.url)
        forced = {wheel.package: wheel for wheel in (*filter(None, direct), *own)}
        for side in (index.good, index.bad):
            side.packages = self._packages(side, own)
        good, bad = index.good.packages, index.bad.packages
        names = [name for name in {**good, **bad} if name not in forced]
        _prefetch(index, [n for n in names if not self._is_in_base(n, good.get(n), bad.get(n))])
        for name in names:
            self._place(sides, name, good.get(name), bad.get(name))
        sides.good, sides.bad = sides.good | forced, sides.bad | forced
        sides.built += (wheel.package for wheel in own)
        self._add_the_jobs(sides, own)
        for name in sorted(sides.good.keys() & sides.bad.keys() - forced.keys()):
            self._hold_if_ambiguous(sides, name)
        _note_conda_builds(sides, self._good, self._bad)
        index.use_python(self._python.version)
        return sides

    def _build(self, locked: Locked, index: Index) -> Wheel:
        builder = WheelBuilder(index, self._config.cache_dir, self._python, (), self._progress)
        return builder.build(locked)

    def _packages(self, side: Side, own: list[Wheel]) -> dict[str, Locked]:
        if side.state.day:
            return self._as_of(side, own)
        packages = side.state.packages
        found = {each.name or self._build(each, side.index).package: each for each in packages}
        self._extras |= {name: each.extras for name, each in found.items() if each.extras}
        return found

    def _as_of(self, side: Side, own: list[Wheel]) -> dict[str, Locked]:
        state, index = side.state, side.index
        extra = [Requirement(f"{wheel.package} @ {wheel.url}") for wheel in own]
        resolver = Resolver(Uv(index.sources, self._config.cache_dir), index, self._config, extra)
        try:
            lock = resolver.resolve(self._python, {}, {}, Dependencies(state.day))
        except UninstallableError as error:
            raise BadInputError(f"the job's requirements cannot be met: {error}") from None
        if not lock:
            raise BadInputError(
                "a day stands for the job's requirements as of then, and the job has none",
                "Name them with --with, --with-requirements or --project.",
            )
        if not any(map(index.release_day, lock.values())):
            raise BadInputError(
                "a day needs upload dates, and the index gives none",
                "Use an index that does, or give a file or a venv.",
            )
        return {name: _locked(wheel) for name, wheel in lock.items()}

    def _is_in_base(self, name: str, old: Locked | None, new: Locked | None) -> bool:
        """Whether the base has it and both sides are plainly the same, with no index asked."""
        is_a_guess = bool(new and new.takes_any_build and self._bad.index_options)
        return name in self._in_base and _same(old, new) and not is_a_guess

    def _place(self, sides: Sides, name: str, old: Locked | None, new: Locked | None) -> None:
        """Gives each side its wheel of a package."""
        if name in _UNLISTED and self._good.base and not self._bad.base:
            new = new or old
        elif name in _UNLISTED and self._bad.base and not self._good.base:
            old = old or new
        if self._is_in_base(name, old, new):
            sides.good[name] = sides.bad[name] = self._in_base[name]
            return
        index, python = self._index, self._python.version
        before = index.wheel(index.good, old, python) if old else None
        after = index.wheel(index.bad, new, python) if new else None
        # conda's build would differ from the other side's wheel in more than its version.
        if old and not old.source and not (before and self.base and self.base.is_conda):
            before = self._in_base.get(name, before)
        if (old and not before) or (new and not after):
            self._hold_unvaried(sides, name, old, new, before)
            return
        if before:
            sides.good[name] = before
        if after:
            sides.bad[name] = after

    def _hold_unvaried(
        self, sides: Sides, name: str, old: Locked | None, new: Locked | None, before: Wheel | None
    ) -> None:
        """Gives both sides one wheel of a package of which a side has none, built if need be."""
        index = self._index
        ends = [each for each in (old, new) if each]
        editable = [each for each in ends if each.is_editable and local_path(each.source)]
        kept = (editable or ends)[0]
        if kept is old:
            side, wheel = index.good, self._in_base.get(name) or before
        else:
            side, wheel = index.bad, None
        if not wheel:
            wheel = self._build(kept, index.builds_from(side, name))
            sides.built.append(name)
        sides.good[name] = sides.bad[name] = wheel
        if not _same(old, new):
            sides.unvaried[name] = _describe(old), _describe(new)

    def _hold_if_ambiguous(self, sides: Sides, name: str) -> None:
        """Gives both sides one file where they have one version, which is all that a pin knows."""
        index, before, after = self._index, sides.good[name], sides.bad[name]
        if before.version != after.version or name in sides.unvaried:
            return
        # A state that names no index may have been given a stranger's file.
        takes_bad = (
            index.good.names_no_index and not index.bad.names_no_index and not before.is_in_base
        )
        sides.good[name] = sides.bad[name] = after if takes_bad else before
        if self._files_differ(name, before, after):
            sides.unvaried[name] = str(before.version), f"{after.version} (other files)"

    def _files_differ(self, name: str, before: Wheel, after: Wheel) -> bool:
        index = self._index
        old, new = index.good.packages.get(name), index.bad.packages.get(name)
        if not (old and new) or old.source or new.source:
            return False
        if self._good.base or self._bad.base:
            return self._venv_differs(name, old, new)
        if before.url != after.url:
            return not same_wheels(index, before, after)
        if old.hashes and new.hashes and old.hashes.isdisjoint(new.hashes):
            return True  # the index has only one of the two files now
        # With --no-index, nothing tells which of a wheelhouse's builds is from which index.
        if index.sources.indexes or self._good.index_options == self._bad.index_options:
            return False
        ends = (index.good, old), (index.bad, new)
        return len({wheel.version for end in ends for wheel in index.candidates(*end)}) > 1

    def _venv_differs(self, name: str, old: Locked, new: Locked) -> bool:
        index, python = self._index, self._python.version
        ends: list[Wheel | Installed] = []
        for side, locked in ((index.good, old), (index.bad, new)):
            base = side.state.base
            if base:
                # conda's builds and another Python are reported as such.
                if base.is_conda or base.python_version.release[:2] != python.release[:2]:
                    return False
                if name in base.packages:
                    ends.append(base.packages[name])
            elif locked.is_direct or locked.index or side.state.index_options:
                ends += filter(None, [index.wheel(side, locked, python)])
        return len(ends) == 2 and records_differ(index, *ends)

    def _add_the_jobs(self, sides: Sides, own: list[Wheel]) -> None:
        """Adds the job's requirements that a state lacks, in the same version on both sides."""
        requirements, config = self._requirements, self._config
        wanted = list(filter(requirements.applies, config.requirements))
        asked = (Requirement(f"{name}[{','.join(each)}]") for name, each in self._extras.items())
        requirements.read([*sides.good.values(), *sides.bad.values()], [*wanted, *asked])
        for item in filter(requirements.applies, config.extra_requirements):
            _apply_requirement(sides, item)

        def lacking(state: State, lock: Lock) -> Iterator[Requirement]:
            """What the lock must hold. A hand-written file may leave out what its packages need."""
            wheels: Iterable[Wheel] = lock.values() if state.requirements else own
            declared = (item for wheel in wheels for item in requirements.of(wheel))
            return chain(wanted, (item for item in declared if name_of(item) not in sides.unvaried))

        good, bad = self._index.good, self._index.bad
        try:
            needed, lock = lacking(self._good, sides.good), sides.good
            sides.good = requirements.filled(lock, needed, sides.bad, self._filling(good))
            added = {name: wheel for name, wheel in sides.good.items() if name not in lock}
            needed, preferred = lacking(self._bad, sides.bad), sides.good | self._own_builds(added)
            sides.bad = requirements.filled(sides.bad, needed, preferred, self._filling(bad))
        except UninstallableError as error:
            raise BadInputError(
                f"a state lacks what the job needs, and {error}",
                "Add it to the state, or use --with.",
            ) from None
        for side, lock in ((good, sides.good), (bad, sides.bad)):
            for name, wheel in lock.items():
                if not wheel.is_local:
                    side.packages.setdefault(name, _locked(wheel))

    def _filling(self, side: Side) -> Index:
        """The index to fill a side from: its file's own index lines, or else both sides'."""
        return side.index if side.state.index_options else self._index

    def _own_builds(self, added: Lock) -> Lock:
        """The bad side's builds of the releases that both files leave to pip."""
        index, builds = self._index, {}
        if not (self._good.requirements and self._bad.requirements):
            return {}
        for name, wheel in added.items():
            locked = Locked(name, Version(wheel.version.public), takes_any_build=True)
            if own := index.wheel(index.bad, locked, self._python.version):
                builds[name] = own
        return builds


def _apply_requirement(sides: Sides, item: Requirement) -> None:
    """Where `--with` forbids one side's version, gives both the other's, or else neither."""
    name = name_of(item)
    ends = [lock[name] for lock in (sides.good, sides.bad) if name in lock]
    allowed = [wheel for wheel in ends if meets(wheel, item)]
    if allowed == ends:
        return
    sides.good.pop(name, None)
    sides.bad.pop(name, None)
    if allowed:
        sides.good[name] = sides.bad[name] = allowed[0]


def _locked(wheel: Wheel) -> Locked:
    if wheel.origin:
        return Locked(wheel.package, wheel.version)
    return Locked(wheel.package, wheel.version, wheels=(wheel.url,), is_direct=True)


def _prefetch(index: StateIndex, names: Collection[str]) -> list[list[Wheel]]:
    """The candidates for each side's package of each of these names."""

    def candidates(end: tuple[Side, Locked]) -> list[Wheel]:
        side, locked = end
        return [] if locked.source else index.candidates(side, locked)

    ends = []
    for side in (index.good, index.bad):
        side.index.flat  # noqa: B018 - once, and not in each thread
        ends += [(side, side.packages[name]) for name in names if name in side.packages]
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(candidates, ends))


def _same(old: Locked | None, new: Locked | None) -> bool:
    if not (old and new):
        return False
    return old.source == new.source and bool(old.source or old.version == new.version)


def _describe(locked: Locked | None) -> str | None:
    return anonymise(locked.source or str(locked.version)) if locked else None


class _CondaRecord(msgspec.Struct, frozen=True):
    name: str
    version: str
    build: str
    subdir: str = ""


def _conda_records(state: State) -> dict[str, _CondaRecord]:
    files = state.base.prefix.glob("conda-meta/*-*-*.json") if state.base else ()
    records = (msgspec.json.decode(file.read_bytes(), type=_CondaRecord) for file in files)
    try:
        return {canonicalize_name(record.name): record for record in records}
    except (OSError, msgspec.DecodeError) as error:
        raise BadInputError(f"cannot read {state.name}/conda-meta: {error}", FORMATS) from None


def _note_conda_builds(sides: Sides, good: State, bad: State) -> None:
    """Notes conda's builds that differ. Only wheels are varied, so a fault there cannot show."""
    old, new = _conda_records(good), _conda_records(bad)
    for name in sorted({*old, *new} - {"python"}):
        ends = old.get(name), new.get(name)
        if ends[0] == ends[1]:
            continue
        if name in sides.good or name in sides.bad:
            is_compiled = any(each and each.subdir != "noarch" for each in ends)
            # A file may well be a list of that same environment.
            differs = (good.base and bad.base) or sides.good.get(name) != sides.bad.get(name)
            if is_compiled and differs:
                sides.conda_builds.append(name)
        elif old and new:  # such as MKL, which no wheel stands for
            before, after = (f"{each.version} {each.build}" if each else None for each in ends)
            sides.unvaried[name] = before, after


def suited_python(index: StateIndex, uv: Uv, running: Python) -> Python:
    """The Python that has wheels of the most packages, since a freeze does not name its own."""
    names = {*index.good.packages, *index.bad.packages}
    offered = list(filter(None, _prefetch(index, names)))

    def lacking(python: Version) -> int:
        """How many packages have no wheel for it."""
        count = 0
        for wheels in offered:
            if all(wheel.rank(python, index.platform) is None for wheel in wheels):
                count += 1
        return count

    own_minor, own_count = running.version.minor, lacking(running.version)
    if not own_count:
        return running
    minors = range(OLDEST_PYTHON.minor, own_minor + _NEWER_PYTHONS + 1)
    counts = {minor: lacking(Version(f"3.{minor}.99")) for minor in minors}
    for minor in sorted(minors, key=lambda each: (counts[each], abs(each - own_minor))):
        if counts[minor] < own_count and (python := find_python(uv, f"3.{minor}")):
            return python
    return running
