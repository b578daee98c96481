"""Fills an environment with links to a base, around the packages that it holds itself.

A path entry for the base would not do. torch finds cuDNN through `$ORIGIN/../../nvidia`, which
outranks LD_LIBRARY_PATH, so each folder that leads to a shared object must be a real one here.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment, recorded_files
from wheelbisect.system.base import Base

# These would act on the base.
_OWN_SCRIPTS = re.compile(r"(python|pip)[\d.]*|(de)?activate.*", re.IGNORECASE)
_LONGEST_SHEBANG = 1024


@dataclass
class _Folder:
    files: list[str] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)
    has_libraries: bool = False


class Overlay:
    """Links a base's files into environments."""

    def __init__(self, base: Base) -> None:
        self._base = base

    @cached_property
    def digest(self) -> str:
        """A digest that changes when the base gains or loses a file. Edits show through links."""
        base = self._base
        listed = [sorted(each.iterdir()) for each in (base.scripts, *self._conda_lib())]
        return hashlib.sha256(repr((self._sites, listed)).encode()).hexdigest()

    def fill(self, folder: Path, inherited: Collection[str]) -> None:
        own = Environment(folder)
        hidden = {*own.records, *(name for name in self._base.packages if name not in inherited)}
        # NVIDIA's wheels for two CUDA majors hold the same files, which the one that stays keeps.
        kept: set[str] = set()
        for name in inherited:
            if name.startswith("nvidia-"):
                kept.update(self._paths_of(name, own))
        excluded = {path for name in hidden for path in self._paths_of(name, own)} - kept
        parents = {str(parent) for path in excluded for parent in Path(path).parents}
        for site, tree in self._sites.items():
            _mirror(tree, site, own.site_packages, excluded, parents)
        self._link_scripts(own, excluded)
        for lib in self._conda_lib():
            _link_conda_files(lib, Environment(folder))

    @cached_property
    def _sites(self) -> dict[Path, _Folder]:
        return {site: _scan(str(site)) for site in self._base.sites}

    def _conda_lib(self) -> list[Path]:
        return [self._base.prefix / "lib"] if self._base.is_conda else []

    def _paths_of(self, package: str, own: Environment) -> Iterator[str]:
        installed = self._base.packages.get(package)
        if not installed:
            return
        site, record = installed.info.parent.resolve(), installed.info / "RECORD"
        yield str(site / installed.info.name)
        if record.exists():
            names = recorded_files(record)
        else:  # Debian and old conda packages list no files: the new wheel's names stand in
            names = [name.partition("/")[0] for name in own.files(package) if name[:2] != ".."]
        yield from (os.path.normpath(site / name) for name in names)

    def _link_scripts(self, own: Environment, excluded: Collection[str]) -> None:
        base = self._base
        folders = "|".join(re.escape(str(each)) for each in (base.scripts, base.scripts.resolve()))
        interpreter = re.compile(os.fsencode(rf"(?:{folders})/python[\d.]*"))
        for script in base.scripts.resolve().iterdir():
            target = own.python.with_name(script.name)
            skipped = _OWN_SCRIPTS.fullmatch(script.name) or str(script) in excluded
            if skipped or os.path.lexists(target) or not script.is_file():
                continue
            with script.open("rb") as file:
                start = file.read(_LONGEST_SHEBANG)
                if start.startswith(b"#!") and interpreter.search(start):
                    start = interpreter.sub(lambda _: os.fsencode(own.python), start, count=1)
                    target.write_bytes(start + file.read())
                    target.chmod(0o755)
                else:
                    target.symlink_to(script)


def _scan(path: str) -> _Folder:
    found = _Folder()
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if not entry.is_dir(follow_symlinks=False):
            found.files.append(entry.name)
            if entry.name.endswith(".so") or ".so." in entry.name:
                found.has_libraries = True
        elif entry.name != "__pycache__":
            found.folders[entry.name] = _scan(entry.path)
            if found.folders[entry.name].has_libraries:
                found.has_libraries = True
    return found


def _mirror(
    tree: _Folder, source: Path, target: Path, excluded: Collection[str], parents: Collection[str]
) -> None:
    for name in (*tree.files, *tree.folders):
        old, new, inner = source / name, target / name, tree.folders.get(name)
        if str(old) in excluded or new.is_symlink() or new.is_file():
            continue
        if inner and (inner.has_libraries or str(old) in parents or new.exists()):
            _mirror(inner, old, new, excluded, parents)
        elif not new.exists():
            target.mkdir(parents=True, exist_ok=True)  # late: an empty folder would be importable
            new.symlink_to(old)


def _link_conda_files(lib: Path, environment: Environment) -> None:
    """Links in the prefix's `lib` and the data beside it, where conda's packages look."""
    own = [file for files in environment.libraries.values() for file in files]
    replaced = [nvidia.LIBRARY_FILES[nvidia.library_of(p) or ""] for p in environment.libraries]
    kept = [file for file in lib.iterdir() if not any(each.match(file.name) for each in replaced)]
    kept = [file for file in kept if not file.name.startswith("python3")]
    beside = [each for each in lib.parent.iterdir() if each.name != "conda-meta"]
    for folder, files in ((environment.folder / "lib", own + kept), (environment.folder, beside)):
        for file in files:
            if not os.path.lexists(folder / file.name):
                (folder / file.name).symlink_to(file)
