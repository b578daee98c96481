"""What `--good`, `--bad`, `--with-requirements` and `--project` put into the environments."""

import platform
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import RunOptions
from wheelbisect.config.project import LOCKS, Part, Project, Selection, read_project
from wheelbisect.config.states import (
    FORMATS,
    LIST_IT,
    Locked,
    SavedFile,
    State,
    local_path,
    markers_for,
)
from wheelbisect.config.states.declared import Declared, read_declared
from wheelbisect.config.states.reading import default_bad, locate, read_state
from wheelbisect.config.states.requirements import pinned_packages
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.system.base import read_base

_VERSION = re.compile(r"(?i)(?:c?python)?[@-]?(3\.\d+)(\.\d+)?")
_NEWEST_MINOR = 30
# The modules whose packages cannot be told from their names.
_PACKAGES = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "pil": "pillow",
    "cv2": "opencv-python opencv-python-headless opencv-contrib-python",
    "bs4": "beautifulsoup4",
    "faiss": "faiss-cpu faiss-gpu",
    "umap": "umap-learn",
    "cupy": "cupy-cuda12x cupy-cuda13x",
    "onnxruntime": "onnxruntime-gpu",
}


@dataclass
class Contents:
    """What the states, the requirements files and the project ask for."""

    states: tuple[State, ...] = ()  # the good and the bad, or none
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)  # of what packages require
    sources: list[Locked] = field(default_factory=list)  # which must be built
    project: Project | None = None  # that advice is for
    options: dict[str, list[str]] = field(default_factory=dict)  # that the files ask for
    files: list[Path] = field(default_factory=list)  # that all this was read from
    locks: list[State] = field(default_factory=list)  # other than the two states
    locked: list[Locked] = field(default_factory=list)  # the wheels that those, or a venv, hold
    declared: Declared = field(default_factory=Declared)  # by --project

    @property
    def unselected(self) -> set[str]:
        """The packages of its locks that are not installed."""
        return {name for state in (*self.states, *self.locks) for name in state.unselected}

    def optional_packages(self, modules: Iterable[str]) -> set[str]:
        """Those of these modules that a lock has, in an extra or a group that is not installed."""
        found: set[str] = set()
        for module in map(canonicalize_name, modules):
            names = {module, f"py{module}", f"python-{module}", *_PACKAGES.get(module, "").split()}
            for state in (*self.states, *self.locks):
                found.update(filter(state.is_optional, names & state.unselected.keys()))
        return found

    def beneath(self, words: Words) -> Words:
        """The flags with the files' options added. A flag wins, or goes first in a list."""
        lists = ("extra-index-url", "find-links", "trusted-host")
        joined = {k: [*words.get(k, []), *self.options[k]] for k in lists if k in self.options}
        return {**self.options, **words, **joined}


def read_contents(options: RunOptions, axes: Collection[str], wanted: Collection[str]) -> Contents:
    """Reads every state that the options name. `wanted` are the packages that the job asks for."""
    project = read_project(options.project) if options.project else None
    folder = project.folder if project else None
    sides = _locate_sides(options, folder)
    words = [word.strip() for word in options.with_requirements]
    if project and project.lock and not sides:
        words.append(str(project.lock))
    files = [(word, locate(word, "with-requirements", folder)) for word in words]
    contents, selection = Contents(project=project), _selection(options, wanted)
    python = _python(options, contents, [found for _, found in (*sides, *files)], selection)
    markers = markers_for(python)
    compared = [read_state(word, found, markers, selection) for word, found in sides]
    added = [read_state(word, found, markers, selection) for word, found in files]
    _add_index_options(contents, compared, added)
    contents.states = tuple(_whole(state, markers) for state in compared)
    for state in added:
        _add(contents, state, axes)
    for state in (*compared, *added):
        if state.file:
            contents.files += [state.file, *state.included]
    offered = {part for state in (*compared, *added) for part in state.parts}
    _require_parts(selection, offered | (project.parts if project else set()))
    if project:
        contents.declared = read_declared(project, markers, selection)
        _add_declared(contents, [*contents.states, *added], axes)
        _add_project(contents, project, selection.among(project.parts) - offered, axes)
    elif contents.states:
        contents.project = _project_of_lock(contents.states[1].file)
    contents.sources = [each for each in contents.sources if each.name not in axes]
    return contents


def _selection(options: RunOptions, wanted: Collection[str]) -> Selection:
    parts = set()
    for kind, words in (("extra", options.extra), ("group", options.group)):
        for name in ",".join(words).replace(",", " ").split():
            parts.add((kind, str(canonicalize_name(name))))
    whole = {"extra": options.all_extras, "group": options.all_groups}
    return Selection(frozenset(parts), frozenset(filter(whole.get, whole)), frozenset(wanted))


def _require_parts(selection: Selection, offered: Collection[Part]) -> None:
    for kind, name in sorted(selection.parts.difference(offered)):
        known = [each for own, each in offered if own == kind]
        tip = suggest(name, known) if known else "Give a --project or a lock file that has it."
        raise BadInputError(f"there is no {kind} {name!r}", tip)


def _add_project(
    contents: Contents, project: Project, parts: Collection[Part], axes: Collection[str]
) -> None:
    """With these extras and groups, which no lock has."""
    extras = frozenset(name for kind, name in parts if kind == "extra")
    contents.sources.append(
        Locked(project.name, None, project.folder.as_uri(), True, extras=extras)
    )
    own = State(project.name)
    try:
        if not project.is_package:  # and so has no wheel that could declare them
            optional = (
                r
                for kind, n, r in project.declared()
                if kind == "optional" and canonicalize_name(n) in extras
            )
            own.requirements += optional
        own.requirements += project.in_groups(name for kind, name in parts if kind == "group")
        if not project.lock:
            lines = project.table("tool", "uv").get("override-dependencies", ())
            own.overrides += map(Requirement, lines)
    except (InvalidRequirement, KeyError, TypeError) as error:
        raise BadInputError(f"cannot read the project's requirements: {error}") from None
    _add(contents, own, axes)


def _project_of_lock(file: Path | None) -> Project | None:
    if file and file.name in LOCKS and file.with_name("pyproject.toml").is_file():
        return read_project(file.parent)
    return None


def _add_index_options(contents: Contents, compared: list[State], added: list[State]) -> None:
    """Adds the index lines that serve the whole run. A second default index is an extra one too."""
    lines = _take_shared_options(compared)
    for state in added:
        lines += state.index_options
    for key, word in lines:
        words = contents.options.setdefault(key, [])
        if word not in words:
            words.append(word)
    indexes = contents.options.get("index-url", [])
    if len(indexes) > 1:
        contents.options.setdefault("extra-index-url", []).extend(indexes[1:])


def _take_shared_options(sides: list[State]) -> list[tuple[str, str]]:
    """Removes and returns the index lines that both states have. They serve the whole run."""
    shared = []
    for state in sides:
        for key, word in state.index_options:
            if key == "trusted-host" or all((key, word) in each.index_options for each in sides):
                shared.append((key, word))
    for state in sides:
        state.index_options = [option for option in state.index_options if option not in shared]
    return shared


def _add_declared(contents: Contents, states: list[State], axes: Collection[str]) -> None:
    """Adds what the project takes from a folder, a repository or a URL, unless a state has it."""
    in_states = {each.name for state in states for each in state.packages}
    for each in contents.declared.packages.values():
        if each.name in in_states or nvidia.axis_key(each.name) in axes:
            continue
        _require_sources([each])
        if each.source:
            contents.sources.append(each)
        else:
            contents.requirements.append(Requirement(f"{each.name} @ {each.wheels[0]}"))


def _locate_sides(options: RunOptions, project: Path | None) -> list[tuple[str, State | SavedFile]]:
    if not options.good:
        if options.bad:
            raise BadInputError("--bad needs a --good to be compared with", FORMATS)
        return []
    good = locate(options.good, "good", project)
    word = options.bad or default_bad(good)
    bad = locate(word, "bad", project)
    if _is_same_place(good, bad):
        raise BadInputError(f"the good and the bad state are both {word}", "Give another --bad.")
    return [(options.good, good), (word, bad)]


def _is_same_place(good: State | SavedFile, bad: State | SavedFile) -> bool:
    if isinstance(good, SavedFile) or isinstance(bad, SavedFile):
        return good == bad
    return bool(good.base and bad.base and good.base.prefix == bad.base.prefix)


def _python(
    options: RunOptions,
    contents: Contents,
    located: list[State | SavedFile],
    selection: Selection,
) -> Version:
    """The Python that markers are read for. Where the files choose it, it joins their options."""
    running = Version(platform.python_version().rstrip("+"))
    bases = [each.base for each in located if isinstance(each, State) and each.base]
    if not located:
        return running
    asked = options.base or (options.python or "").partition(",")[0].strip()
    if asked:
        return _version(str(asked), running)
    if bases:
        contents.options["python"] = [str(bases[0].python)]
        return bases[0].python_version
    files = [each for each in located if isinstance(each, SavedFile)]
    plain = replace(selection, wanted=frozenset())
    allowed = [read_state("", each, markers_for(running), plain).requires_python for each in files]
    folders = [each.path.parent for each in files]
    if contents.project:
        declared = contents.project.table("project").get("requires-python", "")
        allowed.append(SpecifierSet(declared))
        folders.append(contents.project.folder)
    for python in _python_candidates(folders, running):
        if all(python in specifiers for specifiers in allowed):
            if python != running:
                contents.options["python"] = [f"{python.major}.{python.minor}"]
            return python
    return running


def _python_candidates(folders: Iterable[Path], running: Version) -> list[Version]:
    """The versions in the folders' `.python-version`, then the running one, then any other."""
    versions = []
    for folder in folders:
        file = folder / ".python-version"
        if file.is_file() and (match := _VERSION.search(SavedFile(file).read())):
            versions.append(_version(match[1], running))
    others = [_version(f"3.{minor}", running) for minor in range(9, _NEWEST_MINOR)]
    return [*versions, running, *others]


def _version(request: str, running: Version) -> Version:
    """The version that a request names. Its patch level defaults to a late one, as uv's does."""
    if match := _VERSION.fullmatch(request):
        is_running = Version(match[1]).release == running.release[:2] and not match[2]
        return running if is_running else Version(match[1] + (match[2] or ".99"))
    path = Path(request).expanduser().absolute()
    return read_base(path).python_version if path.exists() else running


def _whole(state: State, markers: dict[str, str]) -> State:
    state = replace(state, packages=[*state.packages, *pinned_packages(state, markers)])
    if not (state.packages or state.day):
        raise BadInputError(f"{state.name} holds no package", FORMATS)
    _require_sources(state.packages)
    return state


def _require_sources(packages: Iterable[Locked]) -> None:
    for each in packages:
        if (path := local_path(each.source)) and not path.exists():
            raise BadInputError(
                f"{each.name or 'a package'} comes from {path}, which does not exist",
                f"conda writes such lines, with no version. {LIST_IT}",
            )


def _add(contents: Contents, state: State, axes: Collection[str]) -> None:
    """Adds a state without its pins of the axes, so that a freeze or a lock works as it is."""
    if state.day:
        contents.options["as-of"] = [str(state.day)]
    _require_sources(state.packages)
    contents.sources += [each for each in state.packages if each.source]
    if state.is_lock:
        contents.locks.append(state)
    wheels = [each for each in state.packages if not each.source]
    locked = [Requirement(f"{each.name}=={each.version}") for each in wheels]
    # `==` alone would also take a build such as +cpu.
    exact = [Requirement(f"{each.name}==={each.version}") for each in wheels]
    contents.locked += [each for each in wheels if not gives_way(each.name, axes)]
    for item in (*state.requirements, *locked):
        package = canonicalize_name(item.name)
        if nvidia.axis_key(package) in axes:
            item.specifier, item.url = SpecifierSet(), None
        if not ("torch" in axes and nvidia.comes_with_torch(package)):
            contents.requirements.append(item)
    for item in (*state.constraints, *exact):
        if not gives_way(canonicalize_name(item.name), axes):
            contents.constraints.append(item)
    # torch's own choice of these is what people override, also by installing over it.
    by_index = [item for item, each in zip(exact, wheels, strict=True) if not each.index]
    contents.overrides += filter(_overrides_torch, (*state.requirements, *by_index))
    contents.overrides += state.overrides


def _overrides_torch(item: Requirement) -> bool:
    return nvidia.comes_with_torch(canonicalize_name(item.name)) and is_pinned(item)


def is_pinned(item: Requirement) -> bool:
    return bool(item.url) or any(each.operator in ("==", "===") for each in item.specifier)


def gives_way(package: str, axes: Collection[str]) -> bool:
    """Whether an axis decides the package's version, in place of a file's pin."""
    follows_torch = "torch" in axes and nvidia.comes_with_torch(package)
    return follows_torch or nvidia.axis_key(package) in axes
