"""uv.lock, pylock.toml and poetry.lock: what each would install on this machine."""

import re
import tomllib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect.config.states import (
    FORMATS,
    Locked,
    OwnIndex,
    SavedFile,
    State,
    git_url,
    is_default_index,
    is_wheel,
    local_path,
)
from wheelbisect.config.states.declared import indexes_beside
from wheelbisect.errors import BadInputError
from wheelbisect.redact import remember_url

_Table = Mapping[str, Any]
_SIGNS = re.compile(r"^\s*(\[\[packages?\]\]|lock-version\s*=)", re.MULTILINE)


def read_lock(
    state: State, file: SavedFile, markers: dict[str, str], wanted: Collection[str]
) -> bool:
    """Reads a lock file into the state, or returns False if the file is not one.

    `wanted` are taken too, where only an extra would bring them.
    """
    text = file.read()
    if not _SIGNS.search(text):
        return False
    try:
        lock = tomllib.loads(text)
        about = lock.get("metadata", {})
        if "lock-version" in lock:
            reader: _Reader = _Pylock(file, markers)
        elif "content-hash" in about:
            reader = _Poetry(file, markers)
        elif "version" in lock and all("source" in each for each in lock["package"]):
            reader = _Uv(file, markers)
        else:
            raise BadInputError(f"{file.path.name} is the lock file of another tool", FORMATS)
        state.packages += reader.read(lock, wanted)
        state.is_lock, state.declared = True, indexes_beside(file.path)
        state.requires_python = SpecifierSet(lock.get("requires-python", ""))
    except (PylockValidationError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"cannot read the lock file {file.path.name}: {type(error).__name__}: {error}"
        raise BadInputError(cause, "Write it again with the tool that made it.") from None
    return True


class _Reader(ABC):
    """What the readers of the three formats share."""

    def __init__(self, file: SavedFile, markers: dict[str, str]) -> None:
        self._file, self._markers = file, markers

    @abstractmethod
    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        """The packages that the lock would install here."""

    def _holds(self, marker: str | None) -> bool:
        return not marker or Marker(marker).evaluate(self._markers)

    def _url(self, location: str) -> str:
        url = location if "://" in location else self._path(location).as_uri()
        remember_url(url)
        return url

    def _path(self, location: str) -> Path:
        return self._file.beside(location).path

    def _index(self, location: str | None) -> OwnIndex | None:
        if not location or is_default_index(location):
            return None
        url = self._url(location)
        folder = local_path(url)
        is_flat = bool(folder and (any(folder.glob("*.whl")) or any(folder.glob("*.tar.gz"))))
        return OwnIndex(url, is_flat)

    def _locked(
        self,
        name: str,
        version: str | Version | None,
        location: str = "",
        is_editable: bool = False,
        wheels: Collection[_Table] = (),
        index: str | None = None,
    ) -> Locked:
        """One entry of the lock. `location` is that of a wheel, or of what must be built.

        Each of `wheels` may have a `url` and a `hash`.
        """
        url = self._url(location) if location else ""
        urls = [self._url(each["url"]) for each in wheels if "url" in each]
        hashes = [each["hash"].removeprefix("sha256:") for each in wheels if each.get("hash")]
        is_direct = is_wheel(url)
        return Locked(
            name=canonicalize_name(name, validate=True),
            version=None if version is None else Version(str(version)),
            source="" if is_direct else url,
            is_editable=is_editable,
            wheels=(url,) if is_direct else tuple(urls),
            hashes=frozenset(hashes),
            index=self._index(index),
            is_direct=is_direct,
        )


class _Uv(_Reader):
    """Reads uv.lock. It holds every platform's packages, so they are reached as by `uv sync`."""

    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        by_name = defaultdict(list)
        for entry in lock["package"]:
            by_name[entry["name"]].append(entry)
        waiting = self._first_needs(lock, by_name, wanted)
        taken: dict[str, _Table] = {}
        seen = set()
        while waiting:
            needed = waiting.pop()
            if not self._holds(needed.get("marker")):
                continue
            package = self._fork(by_name[needed["name"]], needed)
            if not package:
                continue
            for extra in ("", *needed.get("extra", needed.get("extras", ()))):
                if (package["name"], extra) in seen:
                    continue
                seen.add((package["name"], extra))
                taken[package["name"]] = package
                if extra:
                    waiting += package.get("optional-dependencies", {}).get(extra, ())
                else:
                    waiting += package.get("dependencies", ())
        return filter(None, map(self._package, taken.values()))

    def _first_needs(
        self, lock: _Table, by_name: Mapping[str, list[_Table]], wanted: Collection[str]
    ) -> list[_Table]:
        """The requirements that the walk starts from: the job's, and the project with `dev`."""
        manifest = lock.get("manifest", {})
        roots = [package for package in lock["package"] if "." in package["source"].values()]
        if not roots:
            for name in manifest.get("members", ()):
                roots += by_name.get(name, [])
        needs: list[_Table] = [{"name": name} for name in wanted]
        needs += [{"name": root["name"]} for root in roots]
        for root in roots:
            needs += root.get("dev-dependencies", {}).get("dev", ())
        needs += manifest.get("requirements", ())
        if not (roots or manifest):
            needs += [{"name": name} for name in by_name]
        return needs

    def _fork(self, packages: list[_Table], needed: _Table) -> _Table | None:
        """The entry that a requirement means here, where the lock has several of that name."""
        keys = [key for key in ("version", "source") if key in needed]
        found = [p for p in packages if all(p.get(key) == needed[key] for key in keys)]
        for package in found:
            if any(map(self._holds, package.get("resolution-markers", [""]))):
                return package
        return found[0] if keys and found else None

    def _package(self, package: _Table) -> Locked | None:
        name, version, source = package["name"], package.get("version"), package["source"]
        if git := source.get("git"):
            parts = urlsplit(git)
            subfolder = parse_qs(parts.query).get("subdirectory", [None])[0]
            url = parts._replace(query="", fragment="").geturl()
            return self._locked(name, version, git_url(url, parts.fragment, subfolder))
        folder = source.get("editable") or source.get("directory")
        # A copy of the lock that lies away from its project stands for the dependencies alone.
        is_away = folder == "." and not self._path("pyproject.toml").exists()
        if "virtual" in source or is_away:
            return None
        location = folder or source.get("path") or source.get("url", "")
        wheels = package.get("wheels", ())
        is_editable = "editable" in source
        return self._locked(name, version, location, is_editable, wheels, source.get("registry"))


class _Pylock(_Reader):
    """Reads pylock.toml, with its default groups and no extra.

    `Pylock.select` is not used: it takes one wheel, and the run's Python is not chosen yet.
    """

    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        _allow_missing_hashes(lock)
        pylock = Pylock.from_dict(lock)
        groups = frozenset(pylock.default_groups or ())
        here: dict[str, Any] = {**self._markers, "extras": frozenset(), "dependency_groups": groups}
        for package in pylock.packages:
            if not package.marker or package.marker.evaluate(here, "lock_file"):
                yield self._package(package)

    def _package(self, package: Package) -> Locked:
        name, version = package.name, package.version
        if vcs := package.vcs:
            url = self._url(vcs.url or vcs.path or "")
            return self._locked(name, version, git_url(url, vcs.commit_id, vcs.subdirectory))
        if directory := package.directory:
            return self._locked(name, version, directory.path, bool(directory.editable))
        if archive := package.archive:
            return self._locked(name, version, archive.path or archive.url or "")
        wheels = [
            {"url": wheel.url or wheel.path, "hash": wheel.hashes.get("sha256")}
            for wheel in package.wheels or ()
        ]
        return self._locked(name, version, wheels=wheels, index=package.index)


def _allow_missing_hashes(lock: _Table) -> None:
    """Puts in a placeholder where a file has no hash, since `packaging` would refuse the lock.

    uv has written such files for folders and indexes that give no hashes.
    """
    for package in lock.get("packages", ()):
        for file in (package.get("archive"), package.get("sdist"), *package.get("wheels", ())):
            if file and not file.get("hashes"):
                file["hashes"] = {"unknown": ""}


class _Poetry(_Reader):
    """Reads poetry.lock, with every group and no extra."""

    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        packages, taken = lock.get("package", []), {}
        for package in sorted(packages, key=lambda each: Version(each["version"])):
            name = canonicalize_name(package["name"])
            if (name in wanted and not package.get("markers")) or self._is_here(package, packages):
                taken[name] = package
            elif name in wanted and package.get("optional"):
                taken.setdefault(name, package)
        for package in taken.values():
            source = package.get("source", {})
            kind, location = source.get("type"), source.get("url", "")
            index = None
            if kind == "git":
                location = git_url(
                    location, source["resolved_reference"], source.get("subdirectory")
                )
            elif kind == "legacy":
                index, location = location, ""
            is_editable, files = package.get("develop", False), package.get("files", ())
            yield self._locked(
                package["name"], package["version"], location, is_editable, files, index
            )

    def _is_here(self, package: _Table, packages: list[_Table]) -> bool:
        if package.get("optional"):
            return False
        if "groups" in package:
            markers = package.get("markers", "")
            if isinstance(markers, dict):
                return any(self._holds(markers.get(group)) for group in package["groups"])
            return bool(package["groups"]) and self._holds(markers)
        least = re.match(r">=\s*([\d.]*\d)", package.get("python-versions", ""))
        if least and Version(least[1]) > Version(self._markers["python_full_version"]):
            return False
        # Before Poetry 2, only those that require a package say where it is needed.
        markers = list(self._markers_on(canonicalize_name(package["name"]), packages))
        return not markers or any("extra" in each or self._holds(each) for each in markers)

    def _markers_on(self, name: str, packages: list[_Table]) -> Iterator[str]:
        """The marker of each requirement of that package, which is empty where it has none."""
        for package in packages:
            for needed, given in package.get("dependencies", {}).items():
                if canonicalize_name(needed) != name:
                    continue
                requirements = given if isinstance(given, list) else [given]
                for each in requirements:
                    yield each.get("markers", "") if isinstance(each, dict) else ""
