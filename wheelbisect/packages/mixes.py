"""Sets of wheels between a good and a bad one, which keep to the packages' requirements.

No resolver is asked: it would refuse a state that breaks a requirement itself, as one with another
cuDNN does, and would move a package to its newest release where the bad state's is wanted.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.states import markers_for
from wheelbisect.errors import UninstallableError
from wheelbisect.packages.index.archives import UnreadableWheelError
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.resolver import Lock

_MOST_TRIED = 40  # releases of one package, whose requirements must be read


class Requirements:
    """What each wheel requires on this machine, with the extras that anything asks of it."""

    def __init__(self, index: Index, python: Version) -> None:
        self.index, self.python = index, python
        self._markers = markers_for(python)
        self._extras: dict[str, set[str]] = {}
        self._declared: dict[Wheel, list[Requirement]] = {}
        self._applying: dict[Wheel, list[Requirement]] = {}

    def read(self, wheels: Collection[Wheel], roots: Iterable[Requirement] = ()) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._read, wheels))
        waiting = [*roots, *(item for wheel in wheels for item in self.of(wheel))]
        for item in waiting:
            known = self._extras.setdefault(name_of(item), set())
            if item.extras <= known:
                continue
            known |= item.extras
            for wheel in wheels:
                if wheel.package == name_of(item):
                    self._applying.pop(wheel, None)
                    waiting += self.of(wheel)

    def of(self, wheel: Wheel) -> list[Requirement]:
        if wheel not in self._applying:
            extras = ["", *self._extras.get(wheel.package, ())]
            self._applying[wheel] = [
                item for item in self._read(wheel) if any(self.applies(item, e) for e in extras)
            ]
        return self._applying[wheel]

    def applies(self, item: Requirement, extra: str = "") -> bool:
        return not item.marker or item.marker.evaluate(self._markers | {"extra": extra})

    def _read(self, wheel: Wheel) -> list[Requirement]:
        if wheel not in self._declared:
            self._declared[wheel] = list(wheel.installed or ())
            with suppress(UnreadableWheelError):  # a mix that it breaks is then found by running it
                if not wheel.is_local:
                    self._declared[wheel] = self.index.metadata(wheel).requirements
        return self._declared[wheel]

    def choose(
        self,
        package: str,
        preferred: Iterable[Wheel],
        demands: Collection[Requirement],
        decided: Mapping[str, Wheel | None],
        index: Index,
    ) -> Wheel | None:
        """The first release that meets the demands, and suits the packages already decided.

        The preferred ones are tried first, and then the index's from the newest.
        """

        def newest_first() -> Iterator[Wheel]:
            yield from reversed(index.ordinary_releases(package, self.python).values())

        fitting = (w for w in chain(preferred, newest_first()) if all(meets(w, d) for d in demands))
        for wheel in islice(fitting, _MOST_TRIED):
            own = (item for item in self.of(wheel) if name_of(item) in decided)
            if all(meets(decided[name_of(item)], item) for item in own):
                return wheel
        return None

    def filled(
        self, lock: Lock, wanted: Iterable[Requirement], preferred: Lock, index: Index
    ) -> Lock:
        """The lock with what it lacks of these requirements, and all that those need."""
        lock, waiting = dict(lock), list(wanted)
        for item in waiting:
            name = name_of(item)
            if name in lock:
                continue
            demands = [each for each in waiting if name_of(each) == name]
            first = [preferred[name]] if name in preferred else []
            wheel = self.choose(name, first, demands, lock, index)
            if not wheel:
                raise UninstallableError(f"no wheel of {item} suits the other packages")
            self.read([wheel], demands)
            lock[name] = wheel
            waiting += self.of(wheel)
        return lock


class Mixer:
    """Makes sets of wheels with some packages from the bad state, and the rest from the good."""

    def __init__(self, requirements: Requirements, good: Lock, bad: Lock) -> None:
        self._requirements, self.good, self.bad = requirements, good, bad
        names = sorted({*good, *bad})
        changed = {name for name in names if _version(good.get(name)) != _version(bad.get(name))}
        self.changed = sorted(changed, key=lambda name: (*self._order(name, changed), name))

    def _order(self, name: str, changed: Collection[str]) -> tuple[bool, bool, bool, int]:
        """The sort key of a changed package.

        Libraries go first, since an old torch takes new ones. Of packages that move together,
        the last is the one that people install: pydantic, and not pydantic-core.
        """
        wheel = self.bad.get(name) or self.good[name]
        required = [item for item in self._requirements.of(wheel) if name_of(item) in changed]
        is_stem = any(other != name and other.startswith(name) for other in changed)
        return not nvidia.library_of(name), name == "torch", is_stem, len(required)

    @cached_property
    def needs(self) -> dict[str, set[str]]:
        """What must go over to the bad state when each package does."""
        needs: dict[str, set[str]] = {name: set() for name in self.changed}
        for name in self.changed:
            for target in self._unmet_in_other(name, self.good, self.bad):
                needs[target].add(name)
            needs[name].update(self._unmet_in_other(name, self.bad, self.good))
            # Those of two CUDA majors hold the same files.
            is_in_both = name in self.good and name in self.bad
            if "torch" in needs and nvidia.comes_with_torch(name) and not is_in_both:
                needs[name].add("torch")
                needs["torch"].add(name)
        return needs

    def _unmet_in_other(self, name: str, own: Lock, other: Lock) -> Iterator[str]:
        """The changed packages of which this one accepts only its own state's version."""
        if name not in own:
            return
        for item in self._requirements.of(own[name]):
            target = name_of(item)
            is_swapped = nvidia.library_of(target) and target in own and target in other
            if is_swapped or target not in self.changed:
                continue
            if meets(own.get(target), item) and not meets(other.get(target), item):
                yield target

    def between(self, package: str, pre: bool = False) -> list[Wheel]:
        """One build of each release, from the good state's towards the bad state's."""
        if package not in self.good or package not in self.bad:
            return []
        old, new = self.good[package].version, self.bad[package].version
        low, high = sorted(Version(each.public) for each in (old, new))
        releases = self._requirements.index.releases(package, self._requirements.python)
        pre = pre or old.is_prerelease or new.is_prerelease
        inside = []
        for version, wheel in releases.items():
            is_hidden = wheel.yanked or (version.is_prerelease and not pre)
            if low < Version(version.public) < high and not is_hidden:
                inside.append(wheel)
        # The good state's kind of build is best, then the bad state's, then a plain one.
        merit = {None: 1, new.local: 2, old.local: 3}
        inside.sort(key=lambda wheel: merit.get(wheel.version.local, 0))
        builds = {wheel.version.public: wheel for wheel in inside}
        return sorted(builds.values(), key=lambda wheel: wheel.version, reverse=new < old)

    def mix(self, named: Mapping[str, Wheel | None], along: Collection[str]) -> tuple[Lock, str]:
        """The good state with these in it, and a requirement that they break among themselves.

        Other packages move only where they must, or where they are `along`.
        """
        decided, broken = dict(named), ""
        lock = {**self.good, **{name: self.bad.get(name) for name in along}, **named}
        while unmet := list(self._unmet(lock, named)):
            movable = [(w, r) for w, r in unmet if {w.package, name_of(r)} - decided.keys()]
            if not movable:
                wheel, item = unmet[0]
                broken = f"{wheel.package} {wheel.version} requires {_bare(item)}"
                break
            wheel, item = movable[0]
            mover = wheel.package if name_of(item) in decided else name_of(item)
            lock[mover] = decided[mover] = self._moved(mover, lock, decided, item)
        return {name: wheel for name, wheel in lock.items() if wheel}, broken

    def _unmet(
        self, lock: Mapping[str, Wheel | None], named: Collection[str]
    ) -> Iterator[tuple[Wheel, Requirement]]:
        for wheel in filter(None, lock.values()):
            for item in self._requirements.of(wheel):
                target = name_of(item)
                is_swapped = target in named and nvidia.library_of(target) and lock[target]
                if is_swapped or meets(lock.get(target), item):
                    continue
                if not self._is_waived(wheel, target):
                    yield wheel, item

    def _is_waived(self, wheel: Wheel, target: str) -> bool:
        """Whether one of the two states itself breaks this wheel's requirement of the target."""
        states = [each for each in (self.good, self.bad) if wheel.package in each]
        same_version = [each for each in states if each[wheel.package].version == wheel.version]
        for state in same_version or states:
            for item in self._requirements.of(state[wheel.package]):
                if name_of(item) == target and not meets(state.get(target), item):
                    return True
        return False

    def _moved(
        self,
        package: str,
        lock: Mapping[str, Wheel | None],
        decided: Mapping[str, Wheel | None],
        cause: Requirement,
    ) -> Wheel | None:
        if package != name_of(cause) and package not in self.bad:
            return None
        demands = []
        for name, holder in lock.items():
            if holder and name in decided:
                demands += [r for r in self._requirements.of(holder) if name_of(r) == package]
        if name_of(cause) == package:
            demands.append(cause)
        ends = filter(None, (self.bad.get(package), self.good.get(package)))
        firm = {n: w for n, w in decided.items() if not nvidia.library_of(n)}
        preferred, index = [*ends, *self.between(package)], self._requirements.index
        wheel = self._requirements.choose(package, preferred, demands, firm, index)
        if not wheel:
            raise UninstallableError(
                f"no release of {package} suits it, as {_bare(cause)} is required"
            )
        return wheel


def name_of(item: Requirement) -> str:
    return canonicalize_name(item.name)


def meets(wheel: Wheel | None, item: Requirement) -> bool:
    return bool(wheel and item.specifier.contains(wheel.version, prereleases=True))


def _bare(item: Requirement) -> str:
    return f"{item.name}{item.specifier}"


def _version(wheel: Wheel | None) -> Version | None:
    return wheel.version if wheel else None
