"""pip's requirements files, as `pip freeze`, pip-compile and people write them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelbisect.config.states import (
    FORMATS,
    LIST_IT,
    Locked,
    SavedFile,
    State,
    is_wheel,
    local_path,
)
from wheelbisect.config.states.listings import as_requirements
from wheelbisect.errors import BadInputError
from wheelbisect.redact import remember_url

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_INDEX_OPTIONS = {
    **dict.fromkeys(["-i", "--index-url"], "index-url"),
    **dict.fromkeys(["-f", "--find-links"], "find-links"),
    "--extra-index-url": "extra-index-url",
    "--trusted-host": "trusted-host",
}
_CONDA_BUILD = re.compile(r"/(conda-bld|croot|feedstock_root|build_artifacts|tmp/build)/.*-.*-")
_HARMLESS = ("--only-binary", "--no-binary", "--prefer-binary", "--require-hashes", "--pre")
_LOCATION = re.compile(r"([\w+]+://|git\+|[.~/]|[\w.-]+/|\S+\.(whl|zip|tar\.gz)\b)")


def read_requirements(state: State, file: SavedFile, markers: dict[str, str]) -> None:
    _read(state, file, markers, (), is_constraints=False)


def _read(
    state: State,
    file: SavedFile,
    markers: dict[str, str],
    parents: tuple[SavedFile, ...],
    is_constraints: bool,
) -> None:
    if file in parents:
        raise BadInputError(f"{file.path.name} includes itself", "Take out that -r line.")
    for line in _lines(file):
        flag, value = _split_option(line)
        if flag in ("", "-e", "--editable"):
            _add(state, value, file, markers, bool(flag), is_constraints)
        elif flag in ("-r", "--requirement", "-c", "--constraint"):
            state.included.append(file.beside(value).path)
            is_inner_constraints = flag in ("-c", "--constraint")
            _read(state, file.beside(value), markers, (*parents, file), is_inner_constraints)
        elif flag in _INDEX_OPTIONS:
            is_path = "://" not in value and flag != "--trusted-host"
            location = str(file.beside(value).path) if is_path else value
            state.index_options.append((_INDEX_OPTIONS[flag], location))
        elif flag == "--no-index":
            state.index_options.append(("no-index", "true"))
        elif flag not in _HARMLESS:
            raise BadInputError(f"{file.path.name}: {flag[:40]} cannot be used here", FORMATS)


def _split_option(line: str) -> tuple[str, str]:
    """A line's flag, which is empty for a requirement, and its value without any hashes."""
    option = _OPTION.fullmatch(line)
    flag, value = option.groups() if option else ("", line)
    value = re.split(r"\s+--(?:hash|config-settings)", value)[0]
    if flag and value.startswith(("'", '"')):
        value = value.strip("'\"")
    return flag, value


def _lines(file: SavedFile) -> Iterator[str]:
    """The file's lines, with comments removed, continuations joined and variables expanded."""
    try:
        text = as_requirements(file.read())
    except ValueError as error:
        raise BadInputError(f"cannot read {file.path.name}: {error}", LIST_IT) from None
    text = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    text = re.sub(r"\\[ \t]*(\n|$)", " ", text)
    for line in text.splitlines():
        if line.strip():
            yield re.sub(r"\$\{\w+\}", lambda match: os.path.expandvars(match[0]), line.strip())


def _add(
    state: State,
    line: str,
    file: SavedFile,
    markers: dict[str, str],
    is_editable: bool,
    is_constraint: bool,
) -> None:
    is_nameless = bool(_LOCATION.match(line) or (is_editable and "@" not in line))
    try:
        requirement = Requirement(_named(line, file) if is_nameless else line)
    except InvalidRequirement:
        raise BadInputError(
            f"{file.path.name}: {line[:80]!r} is not a requirement",
            f"Write it as for pip: scipy==1.15.0\n{FORMATS}",
        ) from None
    url = requirement.url or ""
    remember_url(url)
    path = local_path(url)
    is_meant = not (is_nameless or requirement.marker)
    if path and is_meant and is_wheel(url) and not path.exists():
        requirement = _without_file(requirement, path)
    if is_constraint:
        state.constraints.append(requirement)
    elif not requirement.url or is_wheel(url):
        state.requirements.append(requirement)
    elif not requirement.marker or requirement.marker.evaluate(markers):
        name = canonicalize_name(requirement.name).removeprefix("unnamed-source")
        url = url if "://" in url else _find(url.removeprefix("file:"), file).as_uri()
        extras = frozenset(requirement.extras)
        state.packages.append(Locked(name, source=url, is_editable=is_editable, extras=extras))


def _without_file(requirement: Requirement, wheel: Path) -> Requirement:
    """conda names the wheel from which it made a package, on the machine that made it."""
    if not _CONDA_BUILD.search(str(wheel)):
        raise BadInputError(f"{requirement.name} comes from {wheel}, which does not exist", LIST_IT)
    return Requirement(f"{requirement.name}=={wheel.name.split('-')[1]}")


def _named(line: str, file: SavedFile) -> str:
    """A path or a URL, as `NAME @ URL`."""
    location, semicolon, marker = (part.strip() for part in line.partition(";"))
    extras = "".join(re.findall(r"\[[\w\s,.-]*\]$", location))
    location = re.sub(r"^git\+(\w+@[\w.-]+):", r"git+ssh://\1/", location.removesuffix(extras))
    egg = re.search(r"[#&]egg=([\w.-]+)", location)
    location = re.sub(r"egg=[^&]*&?|&egg=[^&]*", "", location).removesuffix("#")
    url = location if "://" in location else _find(location, file).as_uri()
    name = egg[1] if egg else "unnamed-source"
    name = Path(urlsplit(url).path).name.partition("-")[0] if is_wheel(url) else name
    return f"{name}{extras} @ {url} {semicolon}{marker}"


def _find(location: str, file: SavedFile) -> Path:
    """The path that a line means: from the file's folder, or else the working one, as in pip."""
    beside = file.beside(location).path
    for path in (beside, Path(location).expanduser().resolve()):
        if any(each.is_file() for each in (path, path / "pyproject.toml", path / "setup.py")):
            return path
    return beside


def pinned_packages(state: State, markers: dict[str, str]) -> Iterator[Locked]:
    """The state's requirements, each with the version that its line or a constraint pins."""
    pins: dict[str, Locked] = {}
    for locked in pins_among([*state.requirements, *state.constraints], markers):
        other = pins.setdefault(locked.name, locked)
        if other.version != locked.version:
            raise BadInputError(
                f"{state.name} pins {locked.name} to both {other.version} and {locked.version}",
                "Keep one.",
            )
    names = {canonicalize_name(r.name): r for r in state.requirements if _applies(r, markers)}
    built = {each.name for each in state.packages}
    loose = [item for name, item in names.items() if name not in (*pins, *built)]
    if loose:
        more = f" and {len(loose) - 1} more" if len(loose) > 1 else ""
        raise BadInputError(
            f"{state.name} is not pinned: it gives no one version of {loose[0]}{more}",
            "Give the output of pip freeze or a lock file. Or give it as --with-requirements, and a"
            " day as --good.",
        )
    return (pins[name] for name in names if name not in built)


def pins_among(requirements: Iterable[Requirement], markers: dict[str, str]) -> list[Locked]:
    pins = [_locked(item) for item in requirements if _applies(item, markers)]
    return [pin for pin in pins if pin]


def _applies(requirement: Requirement, markers: dict[str, str]) -> bool:
    return not requirement.marker or requirement.marker.evaluate(markers)


def _locked(requirement: Requirement) -> Locked | None:
    name, url = canonicalize_name(requirement.name), requirement.url
    exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
    if url:
        exact = unquote(Path(urlsplit(url).path).name).split("-")[1:2]
    try:
        version = Version(exact[0])
    except (IndexError, InvalidVersion):  # such as 2.*
        return None
    if url:
        return Locked(name, version, wheels=(url,), is_direct=True)
    is_strict = any(each.operator == "===" for each in requirement.specifier)
    return Locked(name, version, takes_any_build=not is_strict)
