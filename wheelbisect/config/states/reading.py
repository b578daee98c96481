"""From the word that names a state to its packages."""

import os
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from wheelbisect.config.project import Selection
from wheelbisect.config.quantities import parse_day
from wheelbisect.config.states import FORMATS, Locked, SavedFile, State, is_wheel, local_path
from wheelbisect.config.states.locks import read_lock
from wheelbisect.config.states.requirements import read_requirements
from wheelbisect.errors import BadInputError
from wheelbisect.redact import remember_url
from wheelbisect.system.base import Installed, read_base

_DAY = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?")


class _DirectUrl(msgspec.Struct):
    url: str
    vcs_info: dict[str, str] = {}
    dir_info: dict[str, bool] = {}
    subdirectory: str = ""


def locate(word: str, flag: str, project: Path | None) -> State | SavedFile:
    """The state or file that a word names. A file is read later, once the Python is known."""
    path = Path(word[:1000]).expanduser()
    if path.is_dir() or (path.parent.name == "bin" and path.name.startswith("python")):
        base = read_base(path.absolute(), f"--{flag}")
        return State(word, [_installed(*each) for each in base.packages.items()], base=base)
    if path.exists():
        return SavedFile(path.resolve())
    if _DAY.fullmatch(word) or word.lower() == "today":
        today = datetime.now(UTC).date()
        return State(word, day=today if word.lower() == "today" else parse_day(word, flag))
    revision, _, name = word.partition(":")
    if not (revision and name) or "://" in word:
        raise BadInputError(f"--{flag} {word} does not exist", FORMATS)
    folders = [Path.cwd(), project, *_top_of_repository()]
    paths = [(folder / name.strip()).resolve() for folder in filter(None, folders)]
    return SavedFile(next(filter(Path.exists, paths), paths[0]), revision.strip())


def default_bad(good: State | SavedFile) -> str:
    if isinstance(good, SavedFile) and good.revision:
        return os.path.relpath(good.path)
    if isinstance(good, State) and good.day:
        return str(datetime.now(UTC).date())
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not active and not Path(".venv").is_dir():
        raise BadInputError("no venv is active, and there is no ./.venv", "Give --bad.")
    return active or ".venv"


def read_state(
    word: str, found: State | SavedFile, markers: dict[str, str], selection: Selection
) -> State:
    if isinstance(found, State):
        return found
    state = State(word, file=found.path)
    if not read_lock(state, found, markers, selection):
        read_requirements(state, found, markers)
    return state


def _top_of_repository() -> list[Path]:
    """Where git itself takes REV:PATH to start."""
    with suppress(OSError, subprocess.CalledProcessError):
        done = subprocess.run(
            ["git", "rev-parse", "--show-toplevel"], capture_output=True, check=True
        )
        return [Path(os.fsdecode(done.stdout.strip()))]
    return []


def _installed(name: str, installed: Installed) -> Locked:
    try:
        text = (installed.info / "direct_url.json").read_bytes()
        origin = msgspec.json.decode(text, type=_DirectUrl)
    except (OSError, msgspec.DecodeError):
        return Locked(name, installed.version)
    url, path = origin.url, local_path(origin.url)
    remember_url(url)
    if path and not path.exists():  # where conda had built it
        return Locked(name, installed.version)
    if is_wheel(url):
        return Locked(name, installed.version, wheels=(url,), is_direct=True)
    if vcs := origin.vcs_info:
        url = f"{vcs.get('vcs')}+{url}@{vcs.get('commit_id')}"
    if origin.subdirectory:
        url += f"#subdirectory={origin.subdirectory}"
    return Locked(name, installed.version, url, origin.dir_info.get("editable", False))
