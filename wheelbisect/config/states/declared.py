"""Where a project or a script says that its dependencies come from."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from wheelbisect.config.project import Part, Project, Selection, read_project
from wheelbisect.config.states import Locked, OwnIndex, git_url, is_wheel
from wheelbisect.errors import BadInputError
from wheelbisect.redact import remember_url

_Table = Mapping[str, Any]


@dataclass
class Declared:
    """The indexes and sources that a project declares."""

    indexes: list[OwnIndex] = field(default_factory=list)
    bound: dict[str, OwnIndex] = field(default_factory=dict)  # by package
    packages: dict[str, Locked] = field(default_factory=dict)  # that come from no index
    uv_tables: list[tuple[_Table, Path]] = field(default_factory=list)  # each with its folder


def sources_here(
    settings: _Table, markers: dict[str, str] | None = None, parts: Collection[Part] = ()
) -> dict[str, dict[str, Any]]:
    """The one source of each package in a `[tool.uv]` that applies with these extras and groups."""
    kind = dict[str, dict[str, Any] | list[dict[str, Any]]]
    msgspec.convert(settings.get("index", []), list[dict[str, Any]])
    found: dict[str, dict[str, Any]] = {}
    for name, given in msgspec.convert(settings.get("sources", {}), kind).items():
        for source in _listed(given):
            own = [(k, canonicalize_name(source[k])) for k in ("extra", "group") if k in source]
            if not all(part in parts for part in own):
                continue
            if "marker" not in source or Marker(source["marker"]).evaluate(markers):
                found.setdefault(canonicalize_name(name), source)
    return found


def uv_indexes(settings: _Table, folder: Path) -> Iterator[OwnIndex]:
    for index in settings.get("index", []):
        yield OwnIndex(
            _url(index.get("url", ""), folder),
            is_flat=index.get("format") == "flat",
            name=index.get("name", ""),
            is_explicit=bool(index.get("explicit")),
        )


def index_named(name: str, indexes: Collection[OwnIndex], owner: str) -> OwnIndex:
    for index in indexes:
        if index.name == name:
            return index
    raise BadInputError(f"{owner}'s index {name!r} is not defined", "Add its URL.")


def indexes_beside(lock: Path) -> list[OwnIndex]:
    """The indexes of the project beside a lock, which has their names and so their logins."""
    with suppress(BadInputError, ValueError, TypeError, AttributeError):
        return _indexes(read_project(lock.parent))
    return []


def read_declared(project: Project, markers: dict[str, str], selection: Selection) -> Declared:
    """Reads a project's sources, also those of the job's packages that it does not need."""
    declared = Declared()
    try:
        for owner in _with_workspace(project):
            declared.uv_tables.append((owner.table("tool", "uv"), owner.folder))
            declared.indexes += _indexes(owner)
        _follow(project, markers, selection, declared)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"cannot read the sources of the project {project.folder}: {error}"
        raise BadInputError(cause, "Fix its pyproject.toml.") from None
    declared.packages.pop(project.name, None)
    return declared


def _follow(
    project: Project, markers: dict[str, str], selection: Selection, declared: Declared
) -> None:
    """Adds the project's sources, and those of each folder that it depends on, as uv does."""
    owners = _with_workspace(project)
    indexes = [index for owner in owners for index in _indexes(owner)]
    needed, parts = set(selection.wanted), selection.among(project.parts)
    for kind, name, item in project.declared():
        part = "extra" if kind == "optional" else kind, canonicalize_name(name)
        if (not kind or part in parts) and (not item.marker or item.marker.evaluate(markers)):
            needed.add(canonicalize_name(item.name))
    folders = []
    for owner in owners:
        sources = _poetry_sources(owner, markers) | sources_here(
            owner.table("tool", "uv"), markers, parts
        )
        for name, source in sources.items():
            if name in declared.bound or name in declared.packages:
                continue
            if "index" in source:
                declared.bound[name] = index_named(source["index"], indexes, "the project")
            elif name in needed:
                path = _path_of(name, source, owner, owners[-1])
                declared.packages[name] = _package(name, source, path)
                if path and (path / "pyproject.toml").is_file():
                    folders.append(path)
    for folder in folders:
        _follow(read_project(folder), markers, Selection(), declared)


def _indexes(project: Project) -> list[OwnIndex]:
    found = list(uv_indexes(project.table("tool", "uv"), project.folder))
    for source in project.table("tool", "poetry").get("source", []):
        if "url" in source:
            is_explicit = source.get("priority") == "explicit"
            url = _url(source["url"], project.folder)
            found.append(OwnIndex(url, name=source.get("name", ""), is_explicit=is_explicit))
    return found


def _poetry_sources(project: Project, markers: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Poetry's index bindings, in uv's terms. It writes other sources into the wheel itself."""
    found: dict[str, dict[str, Any]] = {}
    for name, given in project.table("tool", "poetry", "dependencies").items():
        for each in _listed(given):
            if not isinstance(each, dict) or each.get("source", "pypi").lower() == "pypi":
                continue
            if "markers" not in each or Marker(each["markers"]).evaluate(markers):
                found.setdefault(canonicalize_name(name), {"index": each["source"]})
    return found


def _path_of(name: str, source: _Table, owner: Project, root: Project) -> Path | None:
    if "path" in source and "git" not in source:
        return (owner.folder / str(source["path"])).resolve()
    if not source.get("workspace"):
        return None
    for folder in (root.folder, *_members(root)):
        if read_project(folder).name == name:
            return folder
    raise ValueError(f"its workspace has no member {name}")


def _package(name: str, source: _Table, path: Path | None) -> Locked:
    subfolder = source.get("subdirectory")
    if path:
        url = path.as_uri()
    elif "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch") or "HEAD"
        url = git_url(source["git"].removeprefix("git+"), revision, subfolder)
    elif subfolder:
        url = f"{source['url']}#subdirectory={subfolder}"
    else:
        url = source["url"]
    remember_url(url)
    if is_wheel(url):
        return Locked(name, wheels=(url,), is_direct=True)
    is_editable = source.get("editable", bool(source.get("workspace")))
    return Locked(name, source=url, is_editable=is_editable)


def _with_workspace(project: Project) -> list[Project]:
    """The project, and then the root whose indexes and sources it inherits."""
    for folder in project.folder.parents:
        if (folder / "pyproject.toml").is_file():
            with suppress(BadInputError):  # it may have nothing to do with this project
                root = read_project(folder)
                if project.folder in _members(root):
                    return [project, root]
    return [project]


def _members(root: Project) -> list[Path]:
    workspace = root.table("tool", "uv", "workspace")

    def matching(key: str) -> set[Path]:
        patterns = (f"{each}/pyproject.toml" for each in workspace.get(key, []))
        return {file.parent.resolve() for each in patterns for file in root.folder.glob(each)}

    return sorted(matching("members") - matching("exclude"))


def _url(location: str, folder: Path) -> str:
    url = location if "://" in location else (folder / location).resolve().as_uri()
    remember_url(url)
    return url


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]
