"""Which packages must go over from the good state to the bad one together, and in what order."""

from collections.abc import Collection, Iterable
from itertools import accumulate

from wheelbisect.model import Changes

Names = frozenset[str]


class Moves:
    def __init__(self, changes: Changes) -> None:
        self._rank = {name: number for number, name in enumerate(changes.versions)}
        self._needs = {name: set(changes.needs.get(name, ())) for name in changes.versions}
        self._reach: dict[str, Names] = {}
        self.learnt: dict[str, set[str]] = {}  # the needs that no requirement declares

    def learn(self, packages: Collection[str], needed: Collection[str]) -> None:
        for package in packages:
            self._needs[package].update(needed)
            self.learnt.setdefault(package, set()).update(needed)
        self._reach = {}

    def closure(self, packages: Iterable[str]) -> Names:
        """These, and all that they need."""
        return frozenset().union(*map(self._reached, packages))

    def without(self, packages: Collection[str], held: Collection[str]) -> Names:
        """What is left once these are held back, and with them all that needs them."""
        return frozenset(name for name in packages if self._reached(name).isdisjoint(held))

    def units(self, packages: Collection[str]) -> list[Names]:
        """Those that only move together are one unit. Each comes after all that it needs."""
        units: dict[Names, set[str]] = {}
        for package in self.ordered(packages):
            needed = self.ordered(name for name in self._reached(package) if name in packages)
            for name in sorted(needed, key=lambda name: len(self._reached(name))):
                units.setdefault(self._reached(name), set()).add(name)
        return list(map(frozenset, units.values()))

    def path(self, low: Names, high: Names) -> list[Names]:
        """The mixes from one to another, as the units go over one by one."""
        return list(accumulate(self.units(high - low), frozenset.union, initial=low))

    def ordered(self, packages: Iterable[str]) -> list[str]:
        return sorted(packages, key=self._rank.__getitem__)

    def _reached(self, package: str) -> Names:
        if package not in self._reach:
            found = [package]
            for name in found:
                found += self._needs[name].difference(found)
            self._reach[package] = frozenset(found)
        return self._reach[package]
