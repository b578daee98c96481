"""What the readers of lock files share: which extras and groups count, and an entry's place."""

import tomllib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect.config.project import Part, Project, Selection
from wheelbisect.config.states import (
    Locked,
    OwnIndex,
    SavedFile,
    is_default_index,
    is_wheel,
    local_path,
)
from wheelbisect.errors import BadInputError
from wheelbisect.redact import remember_url

Table = Mapping[str, Any]
Entries = dict[str, Table]  # by the package's name


class LockReader(ABC):
    def __init__(self, lock: Table, file: SavedFile, markers: dict[str, str]) -> None:
        self._lock, self._file, self._markers = lock, file, markers
        self._project = Project(file.path.parent, "", {})
        if file.path.name in ("uv.lock", "poetry.lock"):  # under another name, it is a copy
            with suppress(BadInputError):
                text = file.beside("pyproject.toml").read()
                self._project = Project(file.path.parent, text, tomllib.loads(text))

    @property
    def versions(self) -> dict[str, set[str]]:
        """Of all its packages."""
        found: dict[str, set[str]] = {}
        for entry in self._lock.get("package") or self._lock.get("packages", ()):
            found.setdefault(canonicalize_name(entry["name"]), set()).add(entry.get("version", ""))
        return found

    @abstractmethod
    def parts(self) -> set[Part]:
        """Its extras and groups."""

    @abstractmethod
    def installed(self, parts: Collection[Part]) -> Entries:
        """What its own tool would install here, given these beside its default groups."""

    @abstractmethod
    def needs(self, entry: Table) -> Iterable[str]:
        """The packages that an entry may require."""

    @abstractmethod
    def package(self, entry: Table) -> Locked | None:
        """None for an entry that is never installed."""

    def read(self, selection: Selection) -> list[Locked]:
        chosen = selection.among(self.parts())
        taken = self.installed(chosen)
        for name in sorted(self.versions.keys() & selection.wanted):
            if name not in taken:
                chosen, taken = self._with(name, chosen, taken)
        return [each for each in map(self.package, taken.values()) if each]

    def is_optional(self, selection: Selection, name: str) -> bool:
        return bool(self._offers(name, selection.among(self.parts())))

    def _offers(self, name: str, chosen: set[Part]) -> dict[Part, Entries]:
        """What is installed with each further extra or group that has this package."""
        offers = {}
        for part in sorted(self.parts() - chosen):
            with suppress(BadInputError):  # it conflicts with what is chosen
                entries = self.installed({*chosen, part})
                if name in entries:
                    offers[part] = entries
        return offers

    def _with(self, name: str, chosen: set[Part], taken: Entries) -> tuple[set[Part], Entries]:
        """Adds a package, and what it needs, from the smallest extra or group that has it."""
        offers = self._offers(name, chosen)
        if not offers:
            return chosen, taken
        if len({id(entries[name]) for entries in offers.values()}) > 1:
            versions = (f"--{' '.join(p)} has {e[name].get('version')}" for p, e in offers.items())
            raise BadInputError(
                f"the job needs {name}, of which {self._file.path.name} has several builds",
                f"Choose one: {'; '.join(versions)}.",
            )
        part = min(offers, key=lambda each: len(offers[each]))
        entries, waiting, needed = offers[part], [name, *taken], set()
        while waiting:
            each = canonicalize_name(waiting.pop())
            if each in entries and each not in needed:
                needed.add(each)
                if each not in taken:
                    waiting += self.needs(entries[each])
        return {*chosen, part}, {each: entries[each] for each in entries if each in needed}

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
        entry: Table,
        location: str = "",
        is_editable: bool = False,
        wheels: Collection[Table] = (),
        index: str | None = None,
        subfolder: str | None = None,
    ) -> Locked:
        """`location` is that of a wheel, or of what must be built.

        Each of `wheels` may have a `url` and a `hash`.
        """
        url = self._url(location) if location else ""
        urls = [self._url(each["url"]) for each in wheels if "url" in each]
        hashes = [each["hash"].removeprefix("sha256:") for each in wheels if each.get("hash")]
        is_direct = is_wheel(url)
        if subfolder and url and not is_direct:
            url += f"#subdirectory={subfolder}"
        return Locked(
            name=canonicalize_name(entry["name"], validate=True),
            version=Version(entry["version"]) if "version" in entry else None,
            source="" if is_direct else url,
            is_editable=is_editable,
            wheels=(url,) if is_direct else tuple(urls),
            hashes=frozenset(hashes),
            index=self._index(index),
            is_direct=is_direct,
        )
