"""From a good and a bad state to the wheels of each, and what cannot be varied between them."""

from collections.abc import Iterable, Iterator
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
from wheelbisect.packages.plan import wheels_of
from wheelbisect.packages.resolver import Lock, Resolver
from wheelbisect.packages.uv import OLDEST_PYTHON, Python, Uv, find_python
from wheelbisect.progress import Progress
from wheelbisect.redact import anonymise

_NEWER_PYTHONS = 3
_UNLISTED = ("pip", "setuptools", "wheel", "distribute")  # by pip freeze


@dataclass
class Sides:
    good: Lock = field(default_factory=dict)
    bad: Lock = field(default_factory=dict)
    unvaried: Moved = field(default_factory=dict)  # what differs, and is held all the same
    built: list[str] = field(default_factory=list)
    conda_builds: list[str] = field(default_factory=list)  # that differ, and were not compared


class SideReader:
    def __init__(
        self, config: Config, requirements: Requirements, uv: Uv, python: Python, progress: Progress
    ) -> None:
        self._config, self._requirements, self._index = config, requirements, requirements.index
        self._uv, self._python = uv, python
        self._builder = WheelBuilder(uv, python, (), progress)
        self._good, self._bad = config.contents.states
        base = (
            self._good.base if self._good.base and python.path == self._good.base.python else None
        )
        self.base = base
        self._extras: dict[str, frozenset[str]] = {}
        self._in_base = {w.package: w for w in base_wheels(base, config.cache_dir)} if base else {}

    def read(self) -> Sides:
        sides, own = Sides(), list(map(self._builder.build, self._config.contents.sources))
        direct = (Wheel.from_link(Link(item.url)) for item in self._config.requirements if item.url)
        forced = {wheel.package: wheel for wheel in (*filter(None, direct), *own)}
        good, bad = (self._packages(state, own) for state in (self._good, self._bad))
        names = [name for name in {**good, **bad} if name not in forced]
        self._index.prefetch(
            n for n in names if n not in self._in_base or not _same(good[n], bad.get(n))
        )
        for name in names:
            self._place(sides, name, good.get(name), bad.get(name))
        sides.good, sides.bad = sides.good | forced, sides.bad | forced
        sides.built += (wheel.package for wheel in own)
        self._add_the_jobs(sides, own)
        _note_conda_builds(sides, self._good, self._bad)
        return sides

    def _packages(self, state: State, own: list[Wheel]) -> dict[str, Locked]:
        if state.day:
            return self._as_of(state, own)
        found = {each.name or self._builder.build(each).package: each for each in state.packages}
        self._extras |= {name: each.extras for name, each in found.items() if each.extras}
        return found

    def _as_of(self, state: State, own: list[Wheel]) -> dict[str, Locked]:
        extra = [Requirement(f"{wheel.package} @ {wheel.url}") for wheel in own]
        resolver = Resolver(self._uv, self._index, self._config, extra)
        try:
            lock = resolver.resolve(self._python, {}, {}, Dependencies(state.day))
        except UninstallableError as error:
            raise BadInputError(f"the job's requirements cannot be met: {error}") from None
        if not lock:
            raise BadInputError(
                "a day stands for the job's requirements as of then, and the job has none",
                "Name them with --with, --with-requirements or --project.",
            )
        if not any(map(self._index.release_day, lock.values())):
            raise BadInputError(
                "a day needs upload dates, and the index gives none",
                "Use an index that does, or give a file or a venv.",
            )
        return {name: Locked(name, w.version, wheels=(w.url,)) for name, w in lock.items()}

    def _place(self, sides: Sides, name: str, old: Locked | None, new: Locked | None) -> None:
        if name in _UNLISTED and bool(self._good.base) != bool(self._bad.base):
            old, new = (old, new or old) if self._good.base else (old or new, new)
        if name in self._in_base and _same(old, new):
            sides.good[name] = sides.bad[name] = self._in_base[name]
            return
        before, after = (each and self._wheel(each) for each in (old, new))
        # conda's build would differ from the other side's wheel in more than its version.
        if old and not old.source and not (before and self.base and self.base.is_conda):
            before = self._in_base.get(name, before)
        if (before or not old) and (after or not new):
            sides.good |= {name: before} if before else {}
            sides.bad |= {name: after} if after else {}
            return
        ends = [each for each in (old, new) if each]
        kept = next(
            (each for each in ends if each.is_editable and local_path(each.source)), ends[0]
        )
        held = (self._in_base.get(name) or before) if kept is old else None
        sides.good[name] = sides.bad[name] = held or self._builder.build(kept)
        sides.built += [name] * (not held)
        if not _same(old, new):
            sides.unvaried[name] = _describe(old), _describe(new)

    def _wheel(self, locked: Locked) -> Wheel | None:
        """The very file that a lock names, if any index has it."""
        if locked.source:
            return None
        if not wheels_of(self._index, locked):
            self._index.refresh(locked.name)
        python, platform = self._python.version, self._index.platform
        ranks = {w: w.rank(python, platform) for w in wheels_of(self._index, locked)}
        fitting = [
            (w.sha256 not in locked.hashes, rank, w)
            for w, rank in ranks.items()
            if rank is not None
        ]
        return min(fitting, key=lambda each: each[:2])[2] if fitting else None

    def _add_the_jobs(self, sides: Sides, own: list[Wheel]) -> None:
        """What a state lacks is the same on both sides, as is what `--with` forbids in one."""
        requirements, config = self._requirements, self._config
        wanted = list(filter(requirements.applies, config.requirements))
        asked = (Requirement(f"{name}[{','.join(each)}]") for name, each in self._extras.items())
        requirements.read([*sides.good.values(), *sides.bad.values()], [*wanted, *asked])
        for item in filter(requirements.applies, config.extra_requirements):
            ends = [lock.get(name := name_of(item)) for lock in (sides.good, sides.bad)]
            if not all(meets(wheel, item) for wheel in ends if wheel):
                sides.good.pop(name, None), sides.bad.pop(name, None)
                if wheel := next((wheel for wheel in ends if meets(wheel, item)), None):
                    sides.good[name] = sides.bad[name] = wheel

        def lacking(state: State, lock: Lock) -> Iterator[Requirement]:
            """A file that people write may leave out what its packages need."""
            wheels: Iterable[Wheel] = lock.values() if state.requirements else own
            declared = (item for wheel in wheels for item in requirements.of(wheel))
            return chain(wanted, (item for item in declared if name_of(item) not in sides.unvaried))

        try:
            sides.good = requirements.filled(sides.good, lacking(self._good, sides.good), sides.bad)
            sides.bad = requirements.filled(sides.bad, lacking(self._bad, sides.bad), sides.good)
        except UninstallableError as error:
            raise BadInputError(
                f"a state lacks what the job needs, and {error}",
                "Add it to the state, or use --with.",
            ) from None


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
    """Only wheels are varied, so a fault that lies in one of conda's builds cannot show."""
    old, new = _conda_records(good), _conda_records(bad)
    for name in sorted({*old, *new} - {"python"}):
        ends = old.get(name), new.get(name)
        if ends[0] == ends[1]:
            continue
        if name in sides.good or name in sides.bad:
            is_compiled = any(each and each.subdir != "noarch" for each in ends)
            # A file may well be a list of that same environment.
            differs = (good.base and bad.base) or sides.good.get(name) != sides.bad.get(name)
            sides.conda_builds += [name] * bool(is_compiled and differs)
        elif old and new:  # such as MKL, which no wheel stands for
            before, after = (f"{each.version} {each.build}" if each else None for each in ends)
            sides.unvaried[name] = before, after


def suited_python(config: Config, index: Index, uv: Uv, running: Python) -> Python:
    """A freeze does not say which Python it came from, but its wheels may."""
    pinned = [p for state in config.contents.states for p in state.packages if not p.source]
    index.prefetch({each.name for each in pinned})
    offered = list(filter(None, (wheels_of(index, each) for each in pinned)))

    def lacking(python: Version) -> int:
        return sum(all(w.rank(python, index.platform) is None for w in each) for each in offered)

    minor = running.version.minor
    minors = (
        range(OLDEST_PYTHON.minor, minor + _NEWER_PYTHONS + 1) if lacking(running.version) else ()
    )
    versions = {
        f"3.{each}": lacking(Version(f"3.{each}.99"))
        for each in sorted(minors, key=lambda m: abs(m - minor))
    }
    better = sorted(
        (v for v in versions if versions[v] < lacking(running.version)), key=versions.__getitem__
    )
    return next(filter(None, (find_python(uv, version) for version in better)), running)
