"""uv.lock, pylock.toml and poetry.lock: what each would install on this machine."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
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
    """False if it is no lock file. `wanted` are taken too, where only an extra would bring them."""
    if not _SIGNS.search(text := file.read()):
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
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"cannot read the lock file {file.path.name}: {type(error).__name__}: {error}"
        raise BadInputError(cause, "Write it again with the tool that made it.") from None
    return True


class _Reader:
    def __init__(self, file: SavedFile, markers: dict[str, str]) -> None:
        self._file, self._markers = file, markers

    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        raise NotImplementedError

    def _holds(self, marker: str | None) -> bool:
        return not marker or Marker(marker).evaluate(self._markers)

    def _url(self, location: str) -> str:
        remember_url(url := location if "://" in location else self._path(location).as_uri())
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
        package: _Table,
        location: str = "",
        is_editable: bool = False,
        wheels: Collection[_Table] = (),
        index: str | None = None,
    ) -> Locked:
        """`location` is that of a wheel, or of what must be built."""
        url = location and self._url(location)
        urls = [self._url(each["url"]) for each in wheels if "url" in each]
        hashes = (each.get("hash") or each.get("hashes", {}).get("sha256", "") for each in wheels)
        return Locked(
            canonicalize_name(package["name"], validate=True),
            Version(package["version"]) if "version" in package else None,
            "" if is_wheel(url) else url,
            is_editable,
            (url,) if is_wheel(url) else tuple(urls),
            frozenset(each.removeprefix("sha256:") for each in hashes if each),
            index=self._index(index),
            is_direct=is_wheel(url),
        )


class _Uv(_Reader):
    """It holds every platform's packages, so they are reached from the project, as by `uv sync`."""

    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        named, manifest = defaultdict(list), lock.get("manifest", {})
        for package in lock["package"]:
            named[package["name"]].append(package)
        roots = [p for p in lock["package"] if "." in p["source"].values()]
        roots = roots or [p for name in manifest.get("members", ()) for p in named[name]]
        waiting = [{"name": name} for name in (*wanted, *(root["name"] for root in roots))]
        waiting += [
            item for root in roots for item in root.get("dev-dependencies", {}).get("dev", ())
        ]
        waiting += manifest.get("requirements", ())
        waiting += [] if roots or manifest else [{"name": name} for name in named]
        taken: dict[str, _Table] = {}
        seen = set()
        while waiting:
            needed: _Table = waiting.pop()
            package = self._holds(needed.get("marker")) and self._fork(
                named[needed["name"]], needed
            )
            for extra in ("", *needed.get("extra", needed.get("extras", ()))) if package else ():
                if package and (package["name"], extra) not in seen:
                    seen.add((package["name"], extra))
                    taken[package["name"]] = package
                    optional = package.get("optional-dependencies", {})
                    waiting += optional.get(extra, ()) if extra else package.get("dependencies", ())
        return (each for package in taken.values() if (each := self._package(package)))

    def _fork(self, packages: list[_Table], needed: _Table) -> _Table | None:
        keys = [key for key in ("version", "source") if key in needed]
        found = [p for p in packages if all(p.get(key) == needed[key] for key in keys)]
        here = (p for p in found if any(map(self._holds, p.get("resolution-markers", [""]))))
        return next(here, found[0] if keys and found else None)

    def _package(self, package: _Table) -> Locked | None:
        source = package["source"]
        if git := source.get("git"):
            parts = urlsplit(git)
            subfolder = parse_qs(parts.query).get("subdirectory", [None])[0]
            url = parts._replace(query="", fragment="").geturl()
            return self._locked(package, git_url(url, parts.fragment, subfolder))
        folder = source.get("editable") or source.get("directory")
        # A copy of the lock that lies away from its project stands for the dependencies alone.
        is_away = folder == "." and not self._path("pyproject.toml").exists()
        if "virtual" in source or is_away:
            return None
        location = folder or source.get("path") or source.get("url", "")
        wheels = package.get("wheels", ())
        return self._locked(package, location, "editable" in source, wheels, source.get("registry"))


class _Pylock(_Reader):
    def read(self, lock: _Table, wanted: Collection[str]) -> Iterator[Locked]:
        if Version(lock["lock-version"]).major != 1:
            raise ValueError(f"its lock-version is {lock['lock-version']}, and only 1 is known")
        groups = frozenset(lock.get("default-groups", ()))
        here: dict[str, Any] = {**self._markers, "extras": frozenset(), "dependency_groups": groups}
        for package in lock.get("packages", ()):
            if (marker := package.get("marker")) and not Marker(marker).evaluate(here, "lock_file"):
                continue
            if vcs := package.get("vcs"):
                url = self._url(vcs.get("url") or vcs["path"])
                yield self._locked(package, git_url(url, vcs["commit-id"], vcs.get("subdirectory")))
            elif own := package.get("directory") or package.get("archive"):
                yield self._locked(
                    package, own.get("path") or own["url"], own.get("editable", False)
                )
            else:
                wheels = [{"url": w.get("path"), **w} for w in package.get("wheels", ())]
                yield self._locked(package, wheels=wheels, index=package.get("index"))


class _Poetry(_Reader):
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
            yield self._locked(
                package, location, package.get("develop", False), package.get("files", ()), index
            )

    def _is_here(self, package: _Table, packages: list[_Table]) -> bool:
        if package.get("optional"):
            return False
        if "groups" in package:
            markers = package.get("markers", "")
            by_group = markers if isinstance(markers, dict) else {}
            return any(
                self._holds(by_group.get(group) if by_group else markers)
                for group in package["groups"]
            )
        # Before Poetry 2, only those that require a package say where it is needed.
        name = canonicalize_name(package["name"])
        demands = [
            each
            for other in packages
            for needed, given in other.get("dependencies", {}).items()
            if canonicalize_name(needed) == name
            for each in (given if isinstance(given, list) else [given])
        ]
        markers = [each.get("markers", "") if isinstance(each, dict) else "" for each in demands]
        least = re.match(r">=\s*([\d.]*\d)", package.get("python-versions", ""))
        is_too_new = least and Version(least[1]) > Version(self._markers["python_full_version"])
        return not is_too_new and (
            not markers or any("extra" in m or self._holds(m) for m in markers)
        )
