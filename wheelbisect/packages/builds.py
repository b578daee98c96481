"""Makes a wheel of what has none: a folder, a repository or a source distribution.

A folder is built in a copy, since build tools write into it. The result is an ordinary wheel, so
each environment installs it like any other.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
from filelock import FileLock
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from unearth import Link

from wheelbisect import nvidia
from wheelbisect.config.project import Project, read_project
from wheelbisect.config.states import Locked, local_path
from wheelbisect.errors import BadInputError
from wheelbisect.packages.index import network
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.sources import Location
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.installer_errors import source_error
from wheelbisect.packages.uv import Python, Uv
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.system.disk import write_whole

_Files = dict[str, bytes]
_LEFT_OUT = re.compile(r"\..*|__pycache__|node_modules|.*\.egg-info")  # of folders
_OF_THE_INSTALLER = re.compile(
    r"[^/]*\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_.*)|\.lock"
)
_LARGEST_COPIED = 4 * 2**20  # data is linked
_CODE = (".py", ".so")
_PURE = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class WheelBuilder:
    """Builds wheels from source, and keeps them in the cache."""

    def __init__(
        self,
        index: Index,
        cache_dir: Path,
        python: Python,
        axes: Collection[str],
        progress: Progress,
    ) -> None:
        self._index, self._python, self._axes, self._progress = index, python, axes, progress
        self._uv, self._store = Uv(index.sources.for_building(), cache_dir), cache_dir / "builds"

    def build(self, locked: Locked) -> Wheel:
        path = local_path(locked.source)
        folder = path if path and path.is_dir() else None
        files = [path] if path else []
        if folder:
            project = read_project(folder)
            if not project.is_package:
                return self._keep(_application(project))
            files = list(_source_files(folder, self._uv.cache_dir))
        # A branch may have moved on.
        is_fixed = "git+" not in locked.source or re.search(r"@[0-9a-f]{40}\b", locked.source)
        home = None if locked.source else self._index.home(locked.name)
        work = self._store / self._key(locked, home, files)
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / "lock"):
            if not (is_fixed and (work / "wheel").exists()):
                name = locked.name or (path.name if path else "a package")
                self._progress.say(f"Building {name} from its source")
                if home:
                    locked = replace(locked, source=self._fetch_archive(locked, home, work))
                wheel = self._keep(self._install(locked, folder, files, work))
                (work / "wheel").unlink(missing_ok=True)
                (work / "wheel").symlink_to(Link(wheel.url).file_path)
        return _wheel((work / "wheel").resolve())

    def _key(self, locked: Locked, home: Location | None, files: list[Path]) -> str:
        """A digest of all that the build depends on."""
        stamps = []
        for file in files:
            status = file.stat()
            stamps.append((file, status.st_size, status.st_mtime_ns))
        # Another index's package of that name and version is another package.
        origin = locked.source or home or self._index.sources.general
        package = locked.name, locked.version, origin, locked.is_editable
        return _digest(repr((*package, self._python, sorted(self._axes), stamps)).encode())

    def _fetch_archive(self, locked: Locked, home: Location, work: Path) -> str:
        """The file URL of the package's source archive. By name, uv would try other indexes too."""
        link = self._index.source_archive(locked.name, locked.version, home)
        if not link:
            raise BadInputError(
                f"{locked.name} {locked.version} is to come from {redact(home.url)}, which has"
                " neither a wheel of it for this machine nor its source",
                "Check that index and its login, or use --no-index --find-links DIR.",
            )
        if link.is_file:
            return link.url_without_fragment
        archive = work / Path(link.filename).name
        write_whole(archive, network.persist(partial(self._download, link)))
        return archive.as_uri()

    def _download(self, link: Link) -> bytes:
        try:
            return self._index.client.get(link.url_without_fragment).raise_for_status().content
        except httpx2.HTTPError as error:
            raise network.fault_of(f"cannot download {link.filename}", error) from None

    def _install(
        self, locked: Locked, folder: Path | None, files: list[Path], work: Path
    ) -> _Files:
        copy, target = work / "source", work / "installed"
        for each in (copy, target):
            shutil.rmtree(each, ignore_errors=True)
        line = f"{locked.name}=={locked.version}"
        if folder:
            _copy(folder, files, copy)
            line = f"-e {copy.as_uri()}" if locked.is_editable else copy.as_uri()
        elif locked.source:
            line = f"{locked.name} @ {locked.source}" if locked.name else locked.source
        # Not on the command line, where any user could read its credentials.
        done = self._uv.run(
            *("pip", "install", "--no-deps", "--no-sources", "--link-mode=copy", "-r", "-"),
            *("--python", str(self._python.path), "--target", str(target)),
            given=line,
        )
        if done.returncode:
            raise source_error(locked.name or str(folder or locked.source), done.stderr)
        found = {
            str(f.relative_to(target)): f.read_bytes() for f in target.rglob("*") if f.is_file()
        }
        shutil.rmtree(target)
        if folder and not (locked.is_editable and _made_code(folder, files, copy)):
            old, new = (os.fsencode(each) for each in (copy, folder))
            for name, data in found.items():
                if name.endswith((".pth", ".py")):
                    found[name] = data.replace(old, new)
            shutil.rmtree(copy)
        return {name: data for name, data in found.items() if not _OF_THE_INSTALLER.fullmatch(name)}

    def _keep(self, files: _Files) -> Wheel:
        """Packs the files as a wheel.

        It is stored under its content's digest, so an edit to editable source builds nothing anew.
        """
        markers = [name for name in files if name.endswith(".dist-info/WHEEL")]
        info = min(markers, key=len).removesuffix("/WHEEL")
        files[f"{info}/METADATA"] = re.sub(
            rb"(?m)^Requires-Dist: (.*?)\r?$", self._without_bounds, files[f"{info}/METADATA"]
        )
        stem, files = info.removesuffix(".dist-info"), dict(_with_scripts(files, info))
        files[f"{info}/RECORD"] = "".join(f'"{n}",,\n' for n in (*files, f"{info}/RECORD")).encode()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in sorted(files.items()):
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o100755 << 16
                archive.writestr(member, data)
        tag = re.findall(r"Tag: *(\S+)", files[f"{info}/WHEEL"].decode())[-1]
        path = self._store / _digest(content.getvalue()) / f"{stem}-{tag}.whl"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content.getvalue())
        return _wheel(path)

    def _without_bounds(self, line: re.Match[bytes]) -> bytes:
        """The line with no bounds on an axis, whose releases the user has asked for."""
        requirement = Requirement(line[1].decode())
        if nvidia.axis_key(requirement.name) in self._axes:
            requirement.specifier = SpecifierSet()
        return f"Requires-Dist: {requirement}".encode()


def _application(project: Project) -> _Files:
    """The wheel's files for a project that is never built, and is imported from where it lies."""
    made_up = canonicalize_name(re.sub(r"[\W_]+", "-", f"app-{project.folder.name}-0"))
    name = (project.name or made_up).replace("-", "_")
    if "dependencies" in project.table("tool", "poetry") and not project.lock:
        raise BadInputError(f"{project.folder} has no poetry.lock", "Run poetry lock.")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 0"]
    lines += (f"Requires-Dist: {item}" for kind, _, item in project.declared() if not kind)
    return {
        f"{name}-0.dist-info/METADATA": "".join(f"{line}\n" for line in lines).encode(),
        f"{name}-0.dist-info/WHEEL": _PURE,
        f"{name}.pth": os.fsencode(f"{project.folder}\n{project.folder / 'src'}\n"),
    }


def _source_files(folder: Path, cache_dir: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        kept = [name for name in sorted(folders) if _holds_source(Path(parent, name), cache_dir)]
        if parent == str(folder):
            kept = _not_ignored(folder, kept)
        folders[:] = kept
        for name in sorted(names):
            if name != ".git" and Path(parent, name).is_file():
                yield Path(parent, name)


def _holds_source(folder: Path, cache_dir: Path) -> bool:
    if _LEFT_OUT.fullmatch(folder.name) or folder == cache_dir:
        return False
    return not ((folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists())


def _not_ignored(folder: Path, names: list[str]) -> list[str]:
    """The names that git does not ignore, as it may a folder of data sets or checkpoints."""
    ignored = _git(folder, "check-ignore", "--", *names).splitlines() if names else []
    return [name for name in names if name not in ignored]


def _copy(folder: Path, files: Collection[Path], copy: Path) -> None:
    if (folder / ".git").exists():  # its version may come from its tags
        _git(folder, "clone", "--shared", "--no-checkout", ".", str(copy))
        _git(copy, "reset")
    for file in files:
        own = copy / file.relative_to(folder)
        own.parent.mkdir(parents=True, exist_ok=True)
        if file.stat().st_size > _LARGEST_COPIED and file.suffix not in _CODE:
            own.symlink_to(file)
        else:
            shutil.copy2(file, own)


def _git(folder: Path, *words: str) -> str:
    with suppress(OSError):
        return os.fsdecode(subprocess.run(["git", *words], cwd=folder, capture_output=True).stdout)
    return ""


def _made_code(folder: Path, files: Collection[Path], copy: Path) -> bool:
    """Whether the build wrote code into the copy, which an editable install must then point at."""
    own = {file.relative_to(folder): file.stat().st_mtime_ns for file in files}
    code = (file for file in copy.rglob("*") if file.suffix in _CODE)
    return any(own.get(file.relative_to(copy)) != file.stat().st_mtime_ns for file in code)


def _with_scripts(files: Mapping[str, bytes], info: str) -> Iterator[tuple[str, bytes]]:
    """The files, with scripts where a wheel has them. An installer writes the entry points'."""
    declared = files.get(f"{info}/entry_points.txt", b"").decode()
    for name, data in files.items():
        if not name.startswith("bin/"):
            yield name, data
        elif not re.search(rf"(?m)^{re.escape(name[4:])}\s*=", declared):
            script = f"{info.removesuffix('dist-info')}data/scripts/{name[4:]}"
            yield script, re.sub(rb"\A#!.*python.*", b"#!python", data)


def _wheel(path: Path) -> Wheel:
    wheel = Wheel.from_link(Link(path.as_uri()))
    assert wheel
    return wheel


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
