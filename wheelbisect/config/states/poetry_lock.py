"""poetry.lock. Poetry 2 says where each package applies; before that, it must be worked out."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect.config.project import Part
from wheelbisect.config.states import Locked, git_url
from wheelbisect.config.states.lock_reader import Entries, LockReader, Table

_EXTRA = re.compile(r"""extra\s*([=!])=\s*["']([^"']*)["']""")
_Need = tuple[str, Table]  # a package, and what is asked of it


class PoetryLock(LockReader):
    def parts(self) -> set[Part]:
        groups = {*self._project.table("tool", "poetry", "group"), *self._groups_in_lock()}
        if self._project.table("tool", "poetry", "dev-dependencies"):
            groups.add("dev")
        extras = {("extra", canonicalize_name(name)) for name in self._lock.get("extras", {})}
        return {("group", str(canonicalize_name(name))) for name in groups} | extras

    def installed(self, parts: Collection[Part]) -> Entries:
        extras = {name for kind, name in parts if kind == "extra"}
        groups = {"main", *(name for kind, name in self.parts() if kind == "group")}
        for name, group in self._project.table("tool", "poetry", "group").items():
            if group.get("optional") and ("group", canonicalize_name(name)) not in parts:
                groups.discard(canonicalize_name(name))
        if not self._groups_in_lock():
            return self._solved(list(self._root_needs(groups, extras)))
        entries, asked = {}, _in_extras(self._lock, extras)
        for entry in self._lock["package"]:
            markers, name = entry.get("markers", ""), canonicalize_name(entry["name"])
            if entry.get("optional") and name not in asked and "extra" not in str(markers):
                continue
            for group in entry["groups"]:
                marker = markers.get(group, "") if isinstance(markers, dict) else markers
                if canonicalize_name(group) in groups and self._holds(_given(marker, extras)):
                    entries[str(name)] = entry
        return entries

    def needs(self, entry: Table) -> Iterable[str]:
        return list(entry.get("dependencies", {}))

    def package(self, entry: Table) -> Locked:
        source = entry.get("source", {})
        kind, location, index = source.get("type"), source.get("url", ""), None
        subfolder = source.get("subdirectory")
        if kind == "git":
            location, subfolder = git_url(location, source["resolved_reference"], subfolder), None
        elif kind == "legacy":
            index, location = location, ""
        is_editable, files = entry.get("develop", False), entry.get("files", ())
        return self._locked(entry, location, is_editable, files, index, subfolder)

    def _groups_in_lock(self) -> set[str]:
        return {
            group for entry in self._lock.get("package", ()) for group in entry.get("groups", ())
        }

    def _root_needs(self, groups: Collection[str], extras: Collection[str]) -> Iterator[_Need]:
        """The project's. A lock that lies alone begins at the packages that no other needs."""
        project, asked = self._project, _in_extras(self._lock, extras)
        tables = [project.table("tool", "poetry", "dependencies")]
        if "dev" in groups:
            tables.append(project.table("tool", "poetry", "dev-dependencies"))
        for name in project.table("tool", "poetry", "group"):
            if canonicalize_name(name) in groups:
                tables.append(project.table("tool", "poetry", "group", name, "dependencies"))
        if not any(tables):
            entries = self._lock.get("package", ())
            needed = {canonicalize_name(name) for each in entries for name in self.needs(each)}
            for entry in entries:
                name = canonicalize_name(entry["name"])
                if name in asked or not (name in needed or entry.get("optional")):
                    yield name, {"extras": list(entry.get("extras", ()))}
        for table in tables:
            yield from self._applying(table, extras, asked)

    def _applying(
        self, table: Table, extras: Collection[str], asked: Collection[str]
    ) -> Iterator[_Need]:
        """Of a table of dependencies. `asked` are the optional ones that the extras bring."""
        python, platform = self._markers["python_full_version"], self._markers["sys_platform"]
        for name, given in table.items():
            for each in given if isinstance(given, list) else [given]:
                need = each if isinstance(each, dict) else {"version": each}
                is_left_out = need.get("optional") and canonicalize_name(name) not in asked
                is_here = need.get("platform", platform) == platform
                is_here = is_here and allows(need.get("python", "*"), python)
                if is_here and not is_left_out and self._holds(_given(need.get("markers"), extras)):
                    yield canonicalize_name(name), need

    def _solved(self, roots: list[_Need]) -> Entries:
        """As Poetry takes them: of a package's entries, the newest that all who need it allow."""
        python, by_name = self._markers["python_full_version"], defaultdict(list)
        for entry in self._lock.get("package", ()):
            by_name[str(canonicalize_name(entry["name"]))].append(entry)

        def merit(entry: Table, needs: list[Table]) -> tuple[int, bool, Version]:
            met = sum(_meets(entry, need) for need in needs)
            return met, allows(entry.get("python-versions", "*"), python), Version(entry["version"])

        taken: Entries = {}
        for _ in range(len(by_name) + 1):  # each pass takes in the needs of what the last took
            needs = defaultdict(list)
            for name, need in self._reached(roots, taken):
                needs[name].append(need)
            chosen = {}
            for name in filter(by_name.__contains__, needs):
                chosen[name] = max(by_name[name], key=lambda entry: merit(entry, needs[name]))
            if chosen == taken:
                break
            taken = chosen
        return taken

    def _reached(self, roots: list[_Need], taken: Entries) -> list[_Need]:
        found, seen = list(roots), set()
        for name, need in found:
            extras = frozenset(map(canonicalize_name, need.get("extras", ())))
            if name in taken and (name, extras) not in seen:
                seen.add((name, extras))
                table = taken[name].get("dependencies", {})
                found += self._applying(table, extras, _in_extras(taken[name], extras))
        return found


def _meets(entry: Table, need: Table) -> bool:
    source = entry.get("source", {})
    place = need.get("url") or need.get("git")
    is_from_there = need.get("source", "pypi").lower() in (
        "pypi",
        source.get("reference", "").lower(),
    )
    if (place and place != source.get("url")) or not is_from_there:
        return False
    return allows(need.get("version", "*"), entry["version"])


def _in_extras(owner: Table, extras: Collection[str]) -> set[str]:
    """The packages that these extras of the lock, or of an entry, name."""
    names: set[str] = set()
    for extra, lines in owner.get("extras", {}).items():
        if canonicalize_name(extra) in extras:
            names.update(canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines)
    return names


def _given(marker: str | None, extras: Collection[str]) -> str:
    """The marker with its tests of `extra` decided, since Poetry tests a whole set of them."""

    def decided(test: re.Match[str]) -> str:
        holds = (canonicalize_name(test[2]) in extras) == (test[1] == "=")
        return "os_name != ''" if holds else "os_name == ''"

    return _EXTRA.sub(decided, marker or "")


def allows(constraint: str, version: str) -> bool:
    with suppress(InvalidSpecifier):  # such as >=3.6.*, which older packages have
        alternatives = map(specifier_of, re.split(r"\|\|?", constraint))
        return any(each.contains(version, prereleases=True) for each in alternatives)
    return True


def specifier_of(constraint: str) -> SpecifierSet:
    """From Poetry's terms, such as `^1.2`."""
    parts = []
    for sign, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+]*)", constraint):
        numbers = [int(each) for each in re.findall(r"\d+", version)]
        if sign in ("^", "~"):
            first = next((at for at, each in enumerate(numbers) if each), len(numbers) - 1)
            at = first if sign == "^" else min(1, len(numbers) - 1)
            parts += [f">={version}", f"<{'.'.join(map(str, [*numbers[:at], numbers[at] + 1]))}"]
        else:
            parts.append(f"{'==' if sign in ('', '=') else sign}{version}")
    return SpecifierSet(",".join(parts))
