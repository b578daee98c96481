"""Tells the kinds of lock file apart, and reads the standard one, pylock.toml."""

import re
import tomllib
from collections.abc import Collection, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from packaging.markers import Marker
from packaging.pylock import Pylock, PylockValidationError
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelbisect.config.project import Part, Selection
from wheelbisect.config.states import FORMATS, Locked, SavedFile, State, git_url
from wheelbisect.config.states.declared import indexes_beside
from wheelbisect.config.states.lock_reader import Entries, LockReader, Table
from wheelbisect.config.states.poetry_lock import PoetryLock
from wheelbisect.config.states.uv_lock import UvLock
from wheelbisect.errors import BadInputError

_SIGNS = re.compile(r"^\s*(\[\[packages?\]\]|lock-version\s*=)", re.MULTILINE)


def read_lock(state: State, file: SavedFile, markers: dict[str, str], selection: Selection) -> bool:
    """Reads a lock file into the state, or returns False if the file is not one."""
    text = file.read()
    if not _SIGNS.search(text):
        return False
    try:
        lock = tomllib.loads(text)
        if "lock-version" in lock:
            _validate(lock)
            reader: LockReader = _Pylock(lock, file, markers)
        elif "content-hash" in lock.get("metadata", {}):
            reader = PoetryLock(lock, file, markers)
        elif "version" in lock and all("source" in each for each in lock["package"]):
            reader = UvLock(lock, file, markers)
            state.overrides += reader.overrides()
        else:
            raise BadInputError(f"{file.path.name} is the lock file of another tool", FORMATS)
        state.packages += reader.read(selection)
        state.parts = reader.parts()
        taken = {each.name for each in state.packages}
        state.unselected = {name: v for name, v in reader.versions.items() if name not in taken}
        state.is_optional = partial(reader.is_optional, selection)
        state.is_lock, state.declared = True, indexes_beside(file.path)
        state.requires_python = SpecifierSet(lock.get("requires-python", ""))
    except (PylockValidationError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"cannot read the lock file {file.path.name}: {type(error).__name__}: {error}"
        raise BadInputError(cause, "Write it again with the tool that made it.") from None
    return True


def _validate(lock: Table) -> None:
    """With a placeholder where a file has no hash, as uv has written for folders of wheels."""
    lock = deepcopy(lock)
    for package in lock.get("packages", ()):
        for file in (package.get("archive"), package.get("sdist"), *package.get("wheels", ())):
            if file and not file.get("hashes"):
                file["hashes"] = {"unknown": ""}
    Pylock.from_dict(lock)


class _Pylock(LockReader):
    """`Pylock.select` is not used: it takes one wheel, and the run's Python is not chosen yet."""

    def parts(self) -> set[Part]:
        extras, groups = self._lock.get("extras", ()), self._lock.get("dependency-groups", ())
        parts = {("extra", str(canonicalize_name(name))) for name in extras}
        return parts | {("group", str(canonicalize_name(name))) for name in groups}

    def installed(self, parts: Collection[Part]) -> Entries:
        extras = {name for kind, name in parts if kind == "extra"}
        groups = {name for kind, name in parts if kind == "group"}
        groups.update(self._lock.get("default-groups", ()))
        here: dict[str, Any] = {**self._markers, "extras": extras, "dependency_groups": groups}
        entries = {}
        for entry in self._lock["packages"]:
            if "marker" not in entry or Marker(entry["marker"]).evaluate(here, "lock_file"):
                entries[entry["name"]] = entry
        return entries

    def needs(self, entry: Table) -> Iterable[str]:
        """A lock need not say, and then it may be any."""
        if "dependencies" not in entry:
            return self.versions
        return [each["name"] for each in entry["dependencies"]]

    def package(self, entry: Table) -> Locked:
        if vcs := entry.get("vcs"):
            url = vcs.get("url") or self._url(vcs["path"])
            return self._locked(entry, git_url(url, vcs["commit-id"], vcs.get("subdirectory")))
        if folder := entry.get("directory"):
            path = f"{folder['path']}/{folder.get('subdirectory', '')}"
            return self._locked(entry, path, folder.get("editable", False))
        if archive := entry.get("archive"):
            location = archive.get("path") or archive["url"]
            return self._locked(entry, location, subfolder=archive.get("subdirectory"))
        wheels = []
        for wheel in entry.get("wheels", ()):
            digest = wheel.get("hashes", {}).get("sha256")
            wheels.append({"url": wheel.get("url") or wheel["path"], "hash": digest})
        return self._locked(entry, wheels=wheels, index=entry.get("index"))
