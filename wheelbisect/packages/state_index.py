"""The index of a run with `--good`.

Each state is looked up in its own sources, and a package's other releases come only from the
locations that hold one of its two ends.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from packaging.version import Version

from wheelbisect.config.settings import Config
from wheelbisect.config.states import Locked, State
from wheelbisect.packages.index.cache import IndexCache
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.owners import with_state
from wheelbisect.packages.index.sources import Location, Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.pinned import best_of, of_version, wheels_of
from wheelbisect.packages.sameness import same_wheels
from wheelbisect.system.host import Platform


@dataclass(eq=False)
class Side:
    """The good or the bad state, with an index of its own sources."""

    state: State
    index: Index
    packages: dict[str, Locked] = field(default_factory=dict)

    @property
    def names_no_index(self) -> bool:
        """Whether it leaves out where its packages came from, as a venv or a plain freeze does."""
        return not (self.state.is_lock or self.state.index_options)


class StateIndex(Index):
    """An index that lists each package from where the two states have it."""

    def __init__(
        self, config: Config, sources: Sources, platform: Platform, cache: IndexCache
    ) -> None:
        states, both = config.contents.states, sources
        for state in states:
            both = with_state(both, state, config)
        own = [both if state.day else with_state(sources, state, config) for state in states]
        super().__init__(replace(both, sides=tuple(own)), platform, (), cache)
        self.shared = sources
        self.good, self.bad = (
            Side(state, self.view(each), {p.name: p for p in state.packages})
            for state, each in zip(states, own, strict=True)
        )
        self._python: Version | None = None

    def use_python(self, python: Version) -> None:
        """Sets the Python that picks the wheels, once the sides' packages are all known."""
        self._python, self._wheels, self._releases = python, {}, {}

    def knows_every_release(self, package: str) -> bool:
        origins = (wheel.origin for wheel in self.wheels(package))
        return package in self.fetched or any(each and not each.is_flat for each in origins)

    def wheel(self, side: Side, locked: Locked, python: Version) -> Wheel | None:
        if locked.source:
            return None
        if not self.candidates(side, locked):
            side.index.refresh(locked.name)
        return best_of(self.candidates(side, locked), locked, self, python)

    def candidates(self, side: Side, locked: Locked) -> list[Wheel]:
        """The wheels that may stand for a side's package, for any Python."""
        if side.state.is_lock or side.state.day or locked.is_direct:
            return wheels_of(side.index, locked)
        if not side.names_no_index:
            return self._over_binding(side, locked) or wheels_of(side.index, locked)
        other = self._other(side)
        if self.builds_from(side, locked.name) is other.index:
            return of_version(other.index.wheels(locked.name), locked)
        # What the other state takes from an index of its own is most likely from there too.
        theirs = [] if other.names_no_index else self.own_wheels(other, locked.name)
        lent = [wheel for wheel in theirs if wheel.version == locked.version]
        twin = other.packages.get(locked.name)
        is_compared = locked.takes_any_build and twin and twin.version == locked.version
        if lent and not is_compared:
            return lent
        return wheels_of(side.index, locked) or of_version(theirs, locked)

    def builds_from(self, side: Side, package: str) -> Index:
        """The index to take a package's source from.

        It is the other side's where only that binds the package, to an index with no wheel of it.
        """
        other = self._other(side).index
        if side.names_no_index and other.home(package) and not other.wheels(package):
            return other
        return side.index

    def own_wheels(self, side: Side, package: str) -> list[Wheel]:
        """A package's wheels from locations that the side does not share with the whole run."""
        shared = {*self.shared.indexes[-1:], *self.shared.find_links}
        if not side.state.is_lock:
            shared.update(self.shared.locations)
        return [w for w in side.index.wheels(package) if w.origin and w.origin.url not in shared]

    def _other(self, side: Side) -> Side:
        return self.bad if side is self.good else self.good

    def _over_binding(self, side: Side, locked: Locked) -> list[Wheel]:
        """A bound package's wheels from the file's own index lines, which win over the project."""
        if not side.index.home(locked.name):
            return []
        wheels = []
        for location in side.index.sources.general:
            if location not in self.shared.general:
                wheels += self.listed(locked.name, location)
        return of_version(wheels, locked)

    def _fetch(self, package: str) -> list[Wheel]:
        sides = [side for side in (self.good, self.bad) if package in side.packages]
        if not (self._python and sides):
            return super()._fetch(package)
        ends, offered = [], []
        for side in sides:
            locked = side.packages[package]
            if end := self.wheel(side, locked, self._python):
                ends.append(end)
                offered += self._beside(side, locked, end)
        holders = self._holders(ends, offered)
        return list(dict.fromkeys([*(w for w in offered if w.origin in holders), *ends]))

    def _beside(self, side: Side, locked: Locked, end: Wheel) -> list[Wheel]:
        """All the releases of every location that may hold this end."""
        if locked.is_direct:
            return [wheel for wheel in side.index.flat if wheel.package == locked.name]
        if end.origin and end.origin not in side.index.sources.general:
            return self.listed(locked.name, end.origin)
        return side.index.wheels(locked.name)

    def _holders(self, ends: Collection[Wheel], offered: Collection[Wheel]) -> set[Location | None]:
        holders = {end.origin for end in ends}
        for end in ends:
            for wheel in offered:
                is_open = wheel.origin not in holders and wheel.filename == end.filename
                if is_open and same_wheels(self, end, wheel):
                    holders.add(wheel.origin)
        return holders
