"""What `--good`, `--bad`, `--with-requirements` and `--project` put into the environments."""

import platform
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import RunOptions
from wheelbisect.config.project import LOCKS, Project, read_project
from wheelbisect.config.states import FORMATS, Locked, SavedFile, State, local_path, markers_for
from wheelbisect.config.states.declared import Declared, read_declared
from wheelbisect.config.states.reading import default_bad, locate, read_state
from wheelbisect.config.states.requirements import pinned_packages
from wheelbisect.errors import BadInputError
from wheelbisect.system.base import read_base

_VERSION = re.compile(r"(?i)(?:c?python)?[@-]?(3\.\d+)(\.\d+)?")
_NEWEST_MINOR = 30


@dataclass
class Contents:
    states: tuple[State, ...] = ()  # the good and the bad, or none
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    sources: list[Locked] = field(default_factory=list)  # which must be built
    project: Project | None = None  # that advice is for
    options: dict[str, list[str]] = field(default_factory=dict)  # that the files ask for
    files: list[Path] = field(default_factory=list)  # that all this was read from
    locks: list[State] = field(default_factory=list)  # other than the two states
    locked: list[Locked] = field(default_factory=list)  # the wheels that those, or a venv, hold
    declared: Declared = field(default_factory=Declared)  # by --project

    def beneath(self, words: Words) -> Words:
        """Flags win over a file's options, or go before them."""
        lists = ("extra-index-url", "find-links", "trusted-host")
        joined = {k: [*words.get(k, []), *self.options[k]] for k in lists if k in self.options}
        return {**self.options, **words, **joined}


def read_contents(options: RunOptions, axes: Collection[str], wanted: Collection[str]) -> Contents:
    """`wanted` are the packages that the job asks for."""
    project = read_project(options.project) if options.project else None
    folder = project.folder if project else None
    sides = _locate_sides(options, folder)
    words = [word.strip() for word in options.with_requirements]
    if project and project.lock and not sides:
        words.append(str(project.lock))
    files = [(word, locate(word, "with-requirements", folder)) for word in words]
    contents = Contents(project=project)
    python = _python(options, contents, [found for _, found in (*sides, *files)], wanted)
    markers = markers_for(python)
    states = [read_state(word, found, markers, wanted) for word, found in (*sides, *files)]
    compared, added = states[: len(sides)], states[len(sides) :]
    shared = _take_shared_options(compared)
    for key, word in (*shared, *(option for state in added for option in state.index_options)):
        contents.options[key] = list(dict.fromkeys([*contents.options.get(key, []), word]))
    contents.states = tuple(_whole(state, markers) for state in compared)
    for state in added:
        _add(contents, state, axes)
    contents.files = [file for state in states for file in (state.file, *state.included) if file]
    if project:
        contents.declared = read_declared(project, markers, wanted)
        _add_declared(contents, [*contents.states, *added], axes)
        contents.sources.append(Locked(project.name, None, project.folder.as_uri(), True))
    elif contents.states and (file := contents.states[1].file) and file.name in LOCKS:
        is_in_project = file.with_name("pyproject.toml").is_file()
        contents.project = read_project(file.parent) if is_in_project else None
    if len(indexes := contents.options.get("index-url", [])) > 1:
        contents.options.setdefault("extra-index-url", []).extend(indexes[1:])
    contents.sources = [each for each in contents.sources if each.name not in axes]
    return contents


def _take_shared_options(sides: list[State]) -> list[tuple[str, str]]:
    """Index lines that both states have serve the whole run. The others stay with their state."""
    shared = []
    for key, word in (option for state in sides for option in state.index_options):
        if key == "trusted-host" or all((key, word) in state.index_options for state in sides):
            shared.append((key, word))
    for state in sides:
        state.index_options = [option for option in state.index_options if option not in shared]
    return shared


def _add_declared(contents: Contents, states: list[State], axes: Collection[str]) -> None:
    """What the project takes from a folder, a repository or a URL, unless a state has it."""
    settled = {each.name for state in states for each in state.packages}
    for each in contents.declared.packages.values():
        if each.name in settled or nvidia.axis_key(each.name) in axes:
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
    places = {
        each.base.prefix if isinstance(each, State) and each.base else id(each)
        for each in (good, bad)
    }
    if len(places) == 1 or (good == bad and isinstance(good, SavedFile)):
        raise BadInputError(f"the good and the bad state are both {word}", "Give another --bad.")
    return [(options.good, good), (word, bad)]


def _python(
    options: RunOptions,
    contents: Contents,
    located: list[State | SavedFile],
    wanted: Collection[str],
) -> Version:
    """The one that markers are read for. Where the files choose it, it joins their options."""
    running = Version(platform.python_version().rstrip("+"))
    bases = [each.base for each in located if isinstance(each, State) and each.base]
    if not located:
        return running
    if asked := options.base or (options.python or "").partition(",")[0].strip():
        return _version(str(asked), running)
    if bases:
        contents.options["python"] = [str(bases[0].python)]
        return bases[0].python_version
    files = [each for each in located if isinstance(each, SavedFile)]
    allowed = [read_state("", each, markers_for(running), wanted).requires_python for each in files]
    if contents.project:
        declared = contents.project.table("project").get("requires-python", "")
        allowed.append(SpecifierSet(declared))
    folders = [*(each.path.parent for each in files), *[p.folder for p in [contents.project] if p]]
    noted = (file for folder in folders if (file := folder / ".python-version").is_file())
    choices = [_VERSION.search(SavedFile(file).read()) for file in noted]
    versions = [*(_version(each[1], running) for each in choices if each), running]
    versions += (_version(f"3.{minor}", running) for minor in range(9, _NEWEST_MINOR))
    python = next((v for v in versions if all(v in each for each in allowed)), running)
    if python != running:
        contents.options["python"] = [f"{python.major}.{python.minor}"]
    return python


def _version(request: str, running: Version) -> Version:
    """With no patch level given, a late one, since uv takes the newest."""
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
                "In a conda environment, write the file with: pip list --format=freeze",
            )


def _add(contents: Contents, state: State, axes: Collection[str]) -> None:
    """The axes' own pins are dropped, so that a freeze or a lock can be used as it is."""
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
    contents.locked += [each for each in wheels if not _gives_way(each.name, axes)]
    for item in (*state.requirements, *locked):
        package = canonicalize_name(item.name)
        if nvidia.axis_key(package) in axes:
            item.specifier, item.url = SpecifierSet(), None
        if not ("torch" in axes and nvidia.comes_with_torch(package)):
            contents.requirements.append(item)
    for item in (*state.constraints, *exact):
        if not _gives_way(canonicalize_name(item.name), axes):
            contents.constraints.append(item)


def _gives_way(package: str, axes: Collection[str]) -> bool:
    follows_torch = "torch" in axes and nvidia.comes_with_torch(package)
    return follows_torch or nvidia.axis_key(package) in axes
