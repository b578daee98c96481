"""Gives a cell the held wheels with its own put in, where resolving could give nothing else."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.plan.archives import UnreadableWheelError
from wheelbisect.plan.index import Index
from wheelbisect.plan.wheels import Wheel, allows_python


class Swapper:
    def __init__(self, index: Index, requirements: Sequence[Requirement]) -> None:
        self._index, self._requirements = index, requirements
        self._demands: dict[tuple[Wheel, ...], list[Requirement]] = {}

    def swap(
        self, python: Version, exact: Mapping[str, Version], held: Mapping[str, Wheel]
    ) -> dict[str, Wheel] | None:
        """None where anything else might have to move, or that cannot be told."""
        if exact.keys() - held.keys() or any(wheel.is_local for wheel in held.values()):
            return None
        lock = dict(held)
        for package, version in exact.items():
            new = self._index.releases(package, python).get(version)
            try:
                if not new or (new != held[package] and not self._fits(new, held, python)):
                    return None
            except UnreadableWheelError:
                return None
            lock[package] = new
        return lock

    def _fits(self, new: Wheel, held: Mapping[str, Wheel], python: Version) -> bool:
        if new.is_local:
            return False
        old, own = (self._index.metadata(wheel) for wheel in (held[new.package], new))
        if {*old.requires} != {*own.requires} or not allows_python(own.requires_python, python):
            return False
        # What others ask of NVIDIA's wheels is overridden. Markers are ignored, which errs safely.
        return nvidia.comes_with_torch(new.package) or all(
            not demand.url and demand.specifier.contains(new.version, prereleases=True)
            for demand in self._all_demands(tuple(held.values()))
            if canonicalize_name(demand.name) == new.package
        )

    def _all_demands(self, wheels: tuple[Wheel, ...]) -> list[Requirement]:
        if wheels not in self._demands:
            with ThreadPoolExecutor(8) as pool:
                found = [each.requirements for each in pool.map(self._index.metadata, wheels)]
            self._demands[wheels] = [*self._requirements, *(r for each in found for r in each)]
        return self._demands[wheels]
