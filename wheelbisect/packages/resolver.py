"""Resolves requirements to exact versions with uv, whichever installer builds the environments."""

import hashlib
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.config.states import markers_for
from wheelbisect.errors import BadInputError, UninstallableError
from wheelbisect.packages.binding import needed, pyproject_binding, requirement_in
from wheelbisect.packages.dependencies import Dependencies
from wheelbisect.packages.index import network
from wheelbisect.packages.index.archives import UnreadableWheelError
from wheelbisect.packages.index.cache import DAY
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.sources import Location
from wheelbisect.packages.index.wheels import Wheel, allows_python
from wheelbisect.packages.installer_errors import NoSolutionError, resolving_error
from wheelbisect.packages.uv import Python, Uv
from wheelbisect.system.host import this_platform

Lock = dict[str, Wheel]
# Their requirement of torch takes any build of it, and they run only with their own.
_BUILT_WITH_TORCH = {"torchvision", "torchaudio"}
_PROJECT = "pyproject.toml"


class _Resolution(Struct):
    lines: list[str]  # each names a package, and those that require it
    problem: str = ""
    offered: str = ""  # a digest of all that the indexes had of its packages


class Resolver:
    """Turns a cell's exact versions and the job's requirements into a set of wheels."""

    def __init__(
        self, uv: Uv, index: Index, config: Config, extra: Sequence[Requirement] = ()
    ) -> None:
        self._uv, self._index, self._requirements = uv, index, [*config.requirements, *extra]
        self._constraints, self._overrides = config.contents.constraints, config.overrides
        self._swapper = Swapper(index, [*self._requirements, *self._constraints])
        self._is_jit = config.is_jit
        self._varies_python = len(config.pythons) > 1
        self._varied = {
            nvidia.package_name(k, c) for k in config.libraries for c in nvidia.CUDA_MAJORS
        }

    def resolve(
        self, python: Python, exact: Mapping[str, Version], held: Lock, chosen: Dependencies
    ) -> Lock:
        """The `exact` versions and all they need. Versions in `held` move only where they must.

        What cannot be as of the chosen day is as of the day of the release that forces it.
        """
        exact, index = {**dict(chosen.older), **exact}, self._index
        if not self._varies_python:
            swapped = self._swapper.swap(python.version, exact, held)
            if swapped and all(package in swapped for package in chosen.added):
                return swapped
        lock, preferred = self._with_base(python, exact, held, chosen.added), dict(held)
        if not chosen.day:
            return lock
        forcing = max([chosen.day, *filter(None, (index.release_day(lock[p]) for p in exact))])
        for day in dict.fromkeys([chosen.day, forcing]):
            seen = {*exact}
            while free := [p for p in lock if p not in seen and lock[p] != held.get(p)]:
                seen.update(free)
                dated = {p: index.as_of(lock[p], python.version, day) for p in free}
                if any(wheel not in (lock[p], preferred.get(p)) for p, wheel in dated.items()):
                    preferred |= dated
                    lock = self._with_base(python, exact, preferred, chosen.added)
        return lock

    def _with_base(
        self, python: Python, exact: Mapping[str, Version], held: Lock, added: Sequence[str]
    ) -> Lock:
        base = self._index.in_base
        # Naming the base's stubs by URL keeps uv from asking any index about its packages.
        kept = [
            f"{package} @ {wheel.url}" for package, wheel in base.items() if package not in exact
        ]
        try:
            lock = self._compile(python, exact, held, kept, added)
        except UninstallableError:
            if not kept:
                raise
            lock = self._compile(python, exact, base | held, [], added)
        if "torch" in lock and not lock["torch"].is_in_base:  # it brings its own libraries
            base = {name: w for name, w in base.items() if not nvidia.comes_with_torch(name)}
        return base | lock

    def _compile(
        self,
        python: Python,
        exact: Mapping[str, Version],
        held: Lock,
        constraints: Sequence[str],
        added: Sequence[str],
    ) -> Lock:
        """Resolves with uv, and tries again where uv has overlooked a wheel or a pre-release.

        uv looks for a release only in the first index that has it, even if just for another
        Python. The wheel that pip would take is then named by URL, which is slower to resolve.
        """
        direct = {}
        for package, version in exact.items():
            if wheel := self._index.local(package, version):
                direct[package] = wheel
        for package in filter(nvidia.comes_with_torch, exact.keys() - direct.keys()):
            # It is overridden, and so would lose its own index.
            if self._index.home(package):
                direct[package] = self._wheel(Requirement(f"{package}=={exact[package]}"), python)
        pre = False
        while True:
            pins = {}
            for package, version in exact.items():
                name = nvidia.jit_build(package) if self._is_jit else package
                source = f" @ {direct[package].url}" if package in direct else f"==={version}"
                pins[package] = name + source
            try:
                return self._run_uv(python, pins, held, constraints, added, pre) | direct
            except NoSolutionError as error:
                hidden = {}
                for package in (exact.keys() - direct.keys()) & error.without_wheels:
                    releases = self._index.releases(package, python.version)
                    if exact[package] in releases:
                        hidden[package] = releases[exact[package]]
                if hidden:
                    direct |= hidden
                elif not pre and any(version.is_prerelease for version in exact.values()):
                    pre = True  # a nightly may require others, which uv takes only when told to
                else:
                    raise

    def _run_uv(
        self,
        python: Python,
        pins: Mapping[str, str],
        held: Lock,
        constraints: Sequence[str],
        added: Sequence[str],
        pre: bool,
    ) -> Lock:
        index = self._index
        overrides = [pin for package, pin in pins.items() if nvidia.comes_with_torch(package)]
        # A wheelhouse need not hold torch's choice.
        overrides += [name for name in sorted(self._varied - {*pins}) if not index.home(name)]
        overrides += [str(item) for item in self._overrides if _name(item) not in pins]
        if self._is_jit:  # a marker that is never true takes the full wheel out
            overrides += [f"{p}; os_name == ''" for p in pins if nvidia.library_of(p) == "cudnn"]
        files = {
            # An override alone installs nothing, so an exact version is required as well.
            "in": [*pins.values(), *map(str, self._requirements), *added],
            "out": [f"{p}=={w.version}" for p, w in held.items()],  # uv prefers what this holds
            "overrides": overrides,
            "constraints": [*constraints, *map(str, self._constraints)],
        }
        flags = self._target(python)
        if pre:
            flags.append("--prerelease=allow")
        resolved = self._from_own_indexes(files, flags, python)
        index.prefetch(canonicalize_name(item.name) for item in resolved if not item.url)
        lock: Lock = {canonicalize_name(item.name): self._wheel(item, python) for item in resolved}
        if self._is_jit:
            lock = {nvidia.full_build(name): wheel for name, wheel in lock.items()}
        if "torch" not in lock:
            return lock
        for name in (lock.keys() & _BUILT_WITH_TORCH) - pins.keys():
            label = lock["torch"].version.local
            twin = Version(lock[name].version.public + (f"+{label}" if label else ""))
            if not lock[name].is_local:
                lock[name] = index.releases(name, python.version).get(twin, lock[name])
        return lock

    def _from_own_indexes(
        self, files: Mapping[str, Sequence[str]], flags: Sequence[str], python: Python
    ) -> list[Requirement]:
        """uv's answer, with each package that has an index of its own bound to it.

        uv is asked again whenever its answer brings up a further such package.
        """
        required = list(map(Requirement, files["in"]))
        by_url = {_name(item) for item in required if item.url}
        by_url.update(self._index.in_base.keys() - map(_name, required))  # which have stubs
        by_url.update(_name(item) for item in map(Requirement, files["constraints"]) if item.url)
        homes = self._homes(self._surely_needed(required, python), by_url)
        while True:
            project = {_PROJECT: pyproject_binding(homes)} if homes else {}
            answer = self._answer({**files, **project}, flags)
            error, decided = NoSolutionError(answer.problem), by_url | homes.keys()
            found = (item for item in map(requirement_in, answer.lines) if not item.url)
            unbound = self._homes(map(_name, found), decided)
            names = [_name(item) for item in needed(answer.lines, unbound) if not item.url]
            further = self._homes([*names, *map(canonicalize_name, error.named)], decided)
            if further:
                homes |= further
            elif answer.problem:
                raise error
            else:
                return needed(answer.lines)

    def _surely_needed(self, required: Sequence[Requirement], python: Python) -> Iterator[str]:
        """The names of these requirements, and of what those with a known wheel require."""
        index, markers = self._index, markers_for(python.version)

        def applies(item: Requirement) -> bool:
            if item.marker and index.platform != this_platform():
                return False
            return not item.marker or item.marker.evaluate(markers)

        for item in filter(applies, required):
            yield _name(item)
            exact = [Version(each.version) for each in item.specifier if each.operator == "==="]
            wheel = None
            if item.url:
                wheel = Wheel.from_link(Link(item.url))
            elif exact:
                wheel = index.releases(_name(item), python.version).get(exact[0])
            with suppress(UnreadableWheelError):
                if wheel:
                    yield from map(_name, filter(applies, index.metadata(wheel).requirements))

    def _homes(self, packages: Iterable[str], but: Collection[str]) -> dict[str, Location]:
        sources = self._index.sources
        if not (sources.pinned or sources.preferred):
            return {}
        names = sorted({*packages} - {*but})
        with ThreadPoolExecutor(8) as pool:
            homes = zip(names, pool.map(self._index.home, names), strict=True)
            return {name: home for name, home in homes if home}

    def _answer(self, files: Mapping[str, Sequence[str]], flags: Sequence[str]) -> _Resolution:
        index = self._index
        key = files, flags, index.sources, self._offered
        is_local = (
            not index.sources.indexes
            and all(Link(wheel.url).is_file for wheel in index.flat)
            and _PROJECT not in files
            and not any(item.url for item in self._requirements)
        )
        ask = partial(network.persist, partial(self._ask_uv, files, flags))
        answer = index.cache.recall(key, _Resolution, DAY)
        if answer and answer.lines and answer.offered == self._offered_of(answer.lines):
            return answer
        return index.cache.get(key, _Resolution, ask, is_final=is_local)

    def _offered_of(self, lines: Sequence[str]) -> str:
        """A digest of the wheels on offer for these packages.

        While it stays the same, so does uv's answer, which takes uv a second to give.
        """
        names = [_name(item) for item in map(requirement_in, lines) if not item.url]
        self._index.prefetch(names)
        wheels = [(w.filename, w.yanked) for name in names for w in self._index.wheels(name)]
        return hashlib.sha256(repr(wheels).encode()).hexdigest()

    @cached_property
    def _offered(self) -> list[str]:
        return sorted(w.identity for w in (*self._index.flat, *self._index.in_base.values()))

    def _ask_uv(self, files: Mapping[str, Sequence[str]], flags: Sequence[str]) -> _Resolution:
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: _write(Path(folder, name), lines) for name, lines in files.items()}
            uv = self._uv
            if _PROJECT in paths and not uv.sources.indexes:  # --no-index would hide its folders
                uv = replace(uv, sources=replace(uv.sources, indexes=(Path(folder).as_uri(),)))
            done = uv.run(
                *("pip", "compile", paths["in"], "--quiet", "--output-file", paths["out"]),
                *("--overrides", paths["overrides"], "--constraints", paths["constraints"]),
                *("--only-binary", ":all:", "--no-header", "--annotation-style", "line"),
                *([paths[_PROJECT]] if _PROJECT in paths else []),
                *flags,
                stubs={Link(w.url).file_path.parent for w in self._index.in_base.values()},
            )
            if not done.returncode:
                lines = [*filter(None, Path(paths["out"]).read_text("utf-8").splitlines())]
                return _Resolution(lines, offered=self._offered_of(lines))
        error = resolving_error(done.stderr)
        if not isinstance(error, NoSolutionError):
            raise error
        # uv takes an index that refuses it for one that lacks the package.
        for package in error.not_found:
            is_asked = not self._index.home(package) or f'"{package}"' in str(files.get(_PROJECT))
            if is_asked and any(not Link(w.url).is_file for w in self._index.wheels(package)):
                raise network.NetworkError(f"the index lists {package}, but refused it to uv", 401)
        return _Resolution([], str(error))

    def _target(self, python: Python) -> list[str]:
        flags = ["--python", str(python.path), "--python-version", python.version.base_version]
        if self._index.platform != this_platform():
            flags += ["--python-platform", self._index.platform.uv_name]
        return flags

    def _wheel(self, requirement: Requirement, python: Python) -> Wheel:
        if requirement.url:
            if wheel := Wheel.from_link(Link(requirement.url)):
                return self._index.local(wheel.package, wheel.version) or wheel
            raise BadInputError(f"{requirement} is not a wheel", "Only wheels are installed.")
        (pin,) = requirement.specifier
        package = canonicalize_name(requirement.name)
        if Version(pin.version) not in self._index.releases(package, python.version):
            self._index.refresh(package)
        releases = self._index.releases(package, python.version)
        if Version(pin.version) not in releases:
            raise UninstallableError(f"{requirement} has no wheel for Python {python.version}")
        return releases[Version(pin.version)]


def _name(item: Requirement) -> str:
    return canonicalize_name(item.name)


def _write(path: Path, lines: Iterable[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)


class Swapper:
    """Gives a cell the held wheels with its own put in, where resolving could give nothing else."""

    def __init__(self, index: Index, requirements: Sequence[Requirement]) -> None:
        self._index, self._requirements = index, requirements
        self._demands: dict[tuple[Wheel, ...], list[Requirement]] = {}

    def swap(
        self, python: Version, exact: Mapping[str, Version], held: Mapping[str, Wheel]
    ) -> dict[str, Wheel] | None:
        """The held wheels with these versions put in, or None if anything else might move."""
        if exact.keys() - held.keys() or any(wheel.is_local for wheel in held.values()):
            return None
        lock = dict(held)
        for package, version in exact.items():
            new = self._index.releases(package, python).get(version)
            try:
                if not new or (
                    new != held[package] and not self._fits(new, held[package], held, python)
                ):
                    return None
            except UnreadableWheelError:
                return None
            lock[package] = new
        return lock

    def _fits(
        self, new: Wheel, replaced: Wheel, held: Mapping[str, Wheel], python: Version
    ) -> bool:
        if new.is_local:
            return False
        old, own = (self._index.metadata(wheel) for wheel in (replaced, new))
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
