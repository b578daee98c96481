"""`--project`: a folder of the user's own source, and what its pyproject.toml declares."""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelbisect.errors import BadInputError
from wheelbisect.system.disk import read_small_text

LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
Part = tuple[str, str]  # `extra` or `group`, and its name


@dataclass(frozen=True)
class Selection:
    """Which parts of a project or a lock are installed, beside its default groups."""

    parts: frozenset[Part] = frozenset()
    whole_kinds: frozenset[str] = frozenset()  # of which all are
    wanted: frozenset[str] = frozenset()  # the packages that the job needs, from whatever part

    def among(self, offered: Iterable[Part]) -> set[Part]:
        return {part for part in offered if part in self.parts or part[0] in self.whole_kinds}


@dataclass(frozen=True)
class Project:
    """A folder with a pyproject.toml or a setup.py."""

    folder: Path
    text: str  # of its pyproject.toml
    settings: dict[str, Any]

    def table(self, *keys: str) -> dict[str, Any]:
        found: Any = self.settings
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def name(self) -> str:
        """Its normalised name, which is empty where only building it would tell."""
        about = self.table("tool", "poetry") | self.table("project")
        return canonicalize_name(str(about.get("name", "")))

    @property
    def lock(self) -> Path | None:
        for name in LOCKS:
            if (self.folder / name).exists():
                return self.folder / name
        return None

    @property
    def uses_uv(self) -> bool:
        lock = self.lock.name if self.lock else ""
        return lock == "uv.lock" or (lock != "poetry.lock" and bool(self.table("tool", "uv")))

    @property
    def is_package(self) -> bool:
        """Whether it can be built. uv and Poetry also allow applications that never are."""
        builds = "build-system" in self.settings or (self.folder / "setup.py").exists()
        builds = self.table("tool", "uv").get("package", builds)
        return bool(self.table("tool", "poetry").get("package-mode", builds))

    @property
    def parts(self) -> set[Part]:
        extras = self.table("project", "optional-dependencies") | self.table(
            "tool", "poetry", "extras"
        )
        parts = {("extra", str(canonicalize_name(name))) for name in extras}
        return parts | {("group", canonicalize_name(n)) for n in self.table("dependency-groups")}

    def in_groups(self, names: Iterable[str]) -> Iterator[Requirement]:
        """The requirements of these dependency groups, and of those that they include."""
        groups = {canonicalize_name(n): g for n, g in self.table("dependency-groups").items()}
        waiting = list(names)
        while waiting:
            for line in groups.pop(canonicalize_name(waiting.pop()), ()):
                if isinstance(line, dict):
                    waiting.append(line["include-group"])
                else:
                    yield Requirement(line)

    def declared(self) -> Iterator[tuple[str, str, Requirement]]:
        """Each requirement, after its kind (empty, `optional` or `group`) and that one's name."""
        lists = {("", ""): self.table("project").get("dependencies", [])}
        extras = self.table("project", "optional-dependencies")
        lists |= {("optional", name): lines for name, lines in extras.items()}
        lists |= {("group", name): lines for name, lines in self.table("dependency-groups").items()}
        for (kind, name), lines in lists.items():
            for line in lines:
                if not isinstance(line, str):  # such as a table that includes another group
                    continue
                with suppress(InvalidRequirement):
                    yield kind, name, Requirement(line)


def read_project(folder: Path) -> Project:
    folder = (folder.parent if folder.name == "pyproject.toml" else folder).resolve()
    file = folder / "pyproject.toml"
    if not (file.is_file() or (folder / "setup.py").is_file()):
        raise BadInputError(
            f"{folder} holds no pyproject.toml or setup.py",
            "Give a project's folder. For a list of packages, use --with-requirements.",
        )
    try:
        text = read_small_text(file, "project file") if file.exists() else ""
        return Project(folder, text, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInputError(f"{file} is not valid TOML: {error}", "Fix it.") from None
