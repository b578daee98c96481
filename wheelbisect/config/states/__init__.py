"""A state is a whole set of installed versions: an environment, a file, or a day."""

import json
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelbisect.config.project import Part
from wheelbisect.errors import BadInputError
from wheelbisect.system.base import Base

FORMATS = (
    "Give a venv, the output of pip freeze or pip list, a uv.lock, pylock.toml or poetry.lock,"
    " REV:PATH, or a day such as 2025-05-01."
)
LIST_IT = "In that environment, write the file with: pip list --format=freeze"
_LARGEST_FILE = 32 * 2**20
_DEFAULT_INDEX = re.compile(r"https://pypi\.(python\.)?org/simple/?")


@dataclass(frozen=True)
class OwnIndex:
    """An index that a lock, a project or a script names."""

    url: str
    is_flat: bool = False  # a folder or page of files, as for --find-links
    name: str = ""
    is_explicit: bool = False  # it serves only the packages that are bound to it


@dataclass(frozen=True)
class Locked:
    """One package of a state."""

    name: str  # empty for a folder whose name only building it will tell
    version: Version | None = None
    source: str = ""  # the URL of a folder, repository or archive that must be built
    is_editable: bool = False
    wheels: tuple[str, ...] = ()  # URLs, for where no index has it
    hashes: frozenset[str] = frozenset()
    extras: frozenset[str] = frozenset()  # of a source, whose line is all that asks for them
    index: OwnIndex | None = None  # None for the default one
    is_direct: bool = False  # its wheel is named by URL or path, and no index has a say
    takes_any_build: bool = False  # as `torch==2.6.0` takes 2.6.0+cpu


@dataclass
class State:
    """What one word of `--good`, `--bad` or `--with-requirements` stands for."""

    name: str  # as it was given
    packages: list[Locked] = field(default_factory=list)
    # These two are what a requirements file says, pinned or not.
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    # Its index lines. Of a good or a bad state, those that the other lacks.
    index_options: list[tuple[str, str]] = field(default_factory=list)
    is_lock: bool = False
    # Of a lock: its extras and groups, the packages that none of the chosen ones has, and the
    # requirements that it was made with in place of its packages' own.
    parts: set[Part] = field(default_factory=set)
    unselected: dict[str, set[str]] = field(default_factory=dict)  # with their versions
    is_optional: Callable[[str], bool] = lambda name: False  # another part would install it here
    overrides: list[Requirement] = field(default_factory=list)
    declared: list[OwnIndex] = field(default_factory=list)  # by a lock's project
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    file: Path | None = None
    included: list[Path] = field(default_factory=list)  # by its -r and -c lines
    base: Base | None = None
    day: date | None = None


@dataclass(frozen=True)
class SavedFile:
    """A file in the working tree, or at a git revision."""

    path: Path
    revision: str = ""

    def beside(self, name: str) -> "SavedFile":
        return SavedFile((self.path.parent / Path(name).expanduser()).resolve(), self.revision)

    def read(self) -> str:
        try:
            if self.revision:
                data = self._from_git()
            else:
                self._check_size(self.path.stat().st_size)
                data = self.path.read_bytes()
            self._check_size(len(data))  # a pipe has no size until it is read
            # PowerShell saves as UTF-16, and this reads the mark at its start.
            return "\n".join(data.decode(json.detect_encoding(data)).splitlines())
        except OSError as error:
            raise BadInputError(f"cannot read {self.path.name}: {error}", FORMATS) from None
        except UnicodeDecodeError as error:
            tip = f"Save it as UTF-8. {FORMATS}"
            raise BadInputError(f"cannot read {self.path.name}: {error}", tip) from None

    def _check_size(self, size: int) -> None:
        if size > _LARGEST_FILE:
            raise BadInputError(f"{self.path.name} is over 32 MiB, the limit for such a file")

    def _from_git(self) -> bytes:
        folder = next(each for each in self.path.parents if each.is_dir())
        name = f"{self.revision}:./{self.path.relative_to(folder)}"
        command = ["git", "cat-file", "blob", "--end-of-options", name]
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            why = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise BadInputError(
                f"git has no {self.path.name} at {self.revision}: {why}",
                "Check both. A shallow clone, as in CI, must fetch that revision first.",
            )
        return done.stdout


def markers_for(python: Version) -> dict[str, str]:
    """The environment markers of this machine, with that Python."""
    here = {name: str(value) for name, value in default_environment().items()}
    return here | {
        **dict.fromkeys(["python_full_version", "implementation_version"], str(python)),
        "python_version": f"{python.major}.{python.minor}",
        "extra": "",
    }


def is_default_index(url: str) -> bool:
    """Whether this is the public index, which the user's own default index stands in for."""
    return bool(_DEFAULT_INDEX.fullmatch(url))


def is_wheel(url: str) -> bool:
    return urlsplit(url).path.endswith(".whl")


def git_url(url: str, revision: str, subfolder: str | None) -> str:
    fragment = f"#subdirectory={subfolder}" if subfolder else ""
    url = re.sub(r"^(\w[\w.-]*@[\w.-]+):/?", r"ssh://\1/", url)  # as git and scp write it
    return f"git+{url}@{revision}{fragment}"


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None
