"""Files that a job creates in its folder. If later samples read them, one release feeds the rest.

Each environment then runs in a view of the folder that lacks them: a tree of links, in which the
job makes its own. Nothing of the user's is deleted or changed.
"""

import ctypes
import hashlib
import os
import struct
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import msgspec

from wheelbisect.model import FileUse, Sample
from wheelbisect.system.disk import write_whole

_MOST_ENTRIES = 20_000  # the nearest, of a large tree
_MOST_WATCHED = 256
_NO_STATE_OF_THE_JOB = ("__pycache__", ".git", ".pytest_cache")
_MOST_VIEWS = 3  # each starts the search over
_LEVELS_UP = 2  # that a view reaches, for paths such as ../data
_ROUNDS_TO_BLAME_THE_JOB = 2  # an editor may read a new file once

_IN_ACCESS, _IN_MODIFY, _IN_ATTRIB, _IN_CLOSE_WRITE, _IN_CLOSE_NOWRITE = 1, 2, 4, 8, 16
_IN_ONESHOT = 1 << 31
_READING = _IN_ACCESS | _IN_CLOSE_NOWRITE
_EVENT = struct.Struct("iIII")


class JobFiles:
    """Follows the files that a job creates, and decides which to hide from later samples."""

    def __init__(self, folders: Collection[Path], cache_dir: Path, job: object) -> None:
        """Starts from what earlier runs hid. `job` tells this job from others in these folders."""
        self._folders = sorted(folders)
        self._cache_dir = cache_dir
        name = hashlib.sha256(repr((self._folders, job)).encode()).hexdigest()[:32]
        self._memory = cache_dir / "job-files" / name
        self.hidden = self._recall()
        self.created: dict[Path, None] = dict.fromkeys(self.hidden)
        self._listings = self._list()
        self._reads: Counter[Path] = Counter()
        self._views = 0
        self._written: set[str] = set()  # by the latest round, if it was the first to create files

    @property
    def watched(self) -> tuple[Path, ...]:
        return tuple(filter(Path.is_file, self.created))[:_MOST_WATCHED]

    @property
    def shared(self) -> list[Path]:
        """The files that the job still reads in the real folder, by a path that no view changes."""
        return [file for file, reads in self._reads.items() if reads >= _ROUNDS_TO_BLAME_THE_JOB]

    def notice(self, samples: Sequence[Sample]) -> bool:
        """Takes in a round. Returns whether more files are hidden now, which voids the samples."""
        new = self._new_files()
        uses: dict[str, FileUse] = {}
        for sample in samples:
            uses.update(sample.file_uses)
        made = _made_files(samples)
        new += [Path(file) for file in made if Path(file) not in self.created]
        self.created |= dict.fromkeys(new)
        read = {Path(file) for file, use in uses.items() if use == "read"}
        if self._views == _MOST_VIEWS:  # it goes on making new ones, out of any view's reach
            for file in read:
                self._reads[file] += _ROUNDS_TO_BLAME_THE_JOB
            return False
        self._reads.update(read & self.hidden)
        # A file that the job makes once and then leaves alone may be a mark that some work is done.
        marks = set()
        if not new:
            marks = {Path(file) for file in self._written if uses.get(file) == "untouched"}
        # Only the round after the first runs all cases, so later ones may just not come to it.
        self._written = set() if uses else set(made)
        leaked = (read | marks) - self.hidden
        if leaked:
            self._hide(leaked)
        self._remember()
        return bool(leaked)

    def _hide(self, files: set[Path]) -> None:
        """Hides the files, the folders that the job made for them, and all else in those."""
        roots = set(files)
        for file in files:
            roots.update(folder for folder in file.parents if folder in self.created)
        self.hidden |= {path for path in self.created if roots & {path, *path.parents}}
        self._views += 1

    def _new_files(self) -> list[Path]:
        before = self._listings
        self._listings = self._list()
        new: dict[Path, None] = {}
        for folder, names in self._listings.items():
            if folder in before or folder in new:
                new |= dict.fromkeys(folder / name for name in names - before.get(folder, set()))
        return list(new)

    def _list(self) -> dict[Path, set[str]]:
        """The names in each of the job's folders, with each folder before those in it."""
        listings: dict[Path, set[str]] = {}
        waiting = deque(self._folders)
        room = _MOST_ENTRIES
        while waiting and room > 0:
            folder = waiting.popleft()
            with suppress(OSError), os.scandir(folder) as found:
                entries = list(islice(found, _MOST_ENTRIES))
                room -= len(entries)
                names = {each.name for each in entries if _may_be_the_jobs(folder, each.name)}
                is_venv = "pyvenv.cfg" in names and folder not in self._folders
                if is_venv or len(entries) == _MOST_ENTRIES:
                    continue
                listings[folder] = names
                inner = set()
                for entry in entries:
                    if entry.name in names and entry.is_dir(follow_symlinks=False):
                        inner.add(Path(entry))
                waiting += sorted(inner - {self._cache_dir, *self._folders})
        return listings

    def _recall(self) -> frozenset[Path]:
        """The files that an earlier run hid. One that was changed since is the user's input."""
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.json.decode(self._memory.read_bytes(), type=dict[str, int])
            files = {Path(file): stamp for file, stamp in known.items()}
            inputs = [file for file, stamp in files.items() if _stamp(file) not in (stamp, None)]
            hidden = set()
            for file in files:
                if file.exists() and not any(each.is_relative_to(file) for each in inputs):
                    hidden.add(file)
            return frozenset(hidden)
        return frozenset()

    def _remember(self) -> None:
        if self.hidden:
            self._memory.parent.mkdir(exist_ok=True)
            stamps = {str(file): _stamp(file) or 0 for file in self.hidden}
            with suppress(UnicodeError):
                write_whole(self._memory, msgspec.json.encode(stamps))


def _made_files(samples: Sequence[Sample]) -> list[str]:
    """The files that watched processes created, outside the user's caches."""
    made = []
    for sample in samples:
        if sample.uses:
            made += [file for file in sample.uses.created if not _is_a_users_cache(Path(file))]
    return made


def _is_a_users_cache(file: Path) -> bool:
    """Whether the file is in a cache, as downloaded models are. All releases share those."""
    caches = (os.environ.get(name) for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"))
    if any(file.is_relative_to(folder) for folder in caches if folder):
        return True
    home = Path.home()
    is_hidden = file.is_relative_to(home) and file.relative_to(home).parts[0].startswith(".")
    return is_hidden or not {*file.parts}.isdisjoint(_NO_STATE_OF_THE_JOB)


def _may_be_the_jobs(folder: Path, name: str) -> bool:
    """Whether an entry may be the job's. Those of `/`, and hidden ones in home, are not."""
    is_general = folder == folder.parent or (name.startswith(".") and folder == Path.home())
    return not is_general and name not in _NO_STATE_OF_THE_JOB


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None


def make_view(root: Path, hidden: Collection[Path]) -> Path:
    """Mirrors the working folder under `root`, without the hidden files. Returns the mirror."""
    here = Path.cwd()
    top = [here, *here.parents[:_LEVELS_UP]][-1]
    opened = {here, *here.parents}  # real folders in the view; all else is a link
    for file in hidden:
        opened.update(file.parents)

    def link(folder: Path) -> None:
        (root / folder.relative_to(top)).mkdir(parents=True, exist_ok=True)
        inner = [each for each in opened if each.parent == folder and each != folder]
        with suppress(PermissionError):
            inner += folder.iterdir()
        for entry in {*inner} - {*hidden}:
            if entry in opened:
                link(entry)
                continue
            mirrored = root / entry.relative_to(top)
            if not os.path.lexists(mirrored):
                with suppress(FileExistsError):  # a round on another GPU may be at it too
                    mirrored.symlink_to(entry)

    link(top)
    return root / here.relative_to(top)


@contextmanager
def watch_uses(files: Sequence[Path]) -> Iterator[dict[str, FileUse]]:
    """Records each file's first use. Where inotify cannot tell, the file counts as read."""
    uses: dict[str, FileUse] = {}
    libc = ctypes.CDLL(None)
    queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if files else -1
    mask = _READING | _IN_MODIFY | _IN_ATTRIB | _IN_CLOSE_WRITE | _IN_ONESHOT
    watches = {
        str(file): libc.inotify_add_watch(queue, os.fsencode(file), ctypes.c_uint32(mask))
        for file in files
    }
    try:
        yield uses
        first: dict[int, int] = {}
        with suppress(OSError):
            for watch, event, *_ in _EVENT.iter_unpack(os.read(queue, 2**16)):
                first.setdefault(watch, event)
        for file, watch in watches.items():
            if watch < 0 or first.get(watch, 0) & _READING:
                uses[file] = "read"
            elif watch in first:
                uses[file] = "written"
            else:
                uses[file] = "untouched"
    finally:
        if queue >= 0:
            os.close(queue)
