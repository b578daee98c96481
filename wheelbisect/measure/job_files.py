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
_READING = _IN_ACCESS | _IN_CLOSE_NOWRITE
_EVENT = struct.Struct("iIII")


class JobFiles:
    def __init__(self, folders: Collection[Path], cache_dir: Path, job: object) -> None:
        """`job` tells this job from others in the same folders."""
        self._folders, self._cache_dir = sorted(folders), cache_dir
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
        """Those that the job still reads in the real folder, by a path that no view can change."""
        return [file for file, reads in self._reads.items() if reads >= _ROUNDS_TO_BLAME_THE_JOB]

    def notice(self, samples: Sequence[Sample]) -> bool:
        """After a round. Whether more files are now hidden, so that the samples so far are void."""
        new, uses = self._new_files(), {f: use for s in samples for f, use in s.file_uses.items()}
        made = [file for sample in samples if sample.uses for file in sample.uses.created]
        made = [file for file in made if not _is_a_users_cache(Path(file))]
        new += [Path(file) for file in made if Path(file) not in self.created]
        self.created |= dict.fromkeys(new)
        read = {Path(file) for file, use in uses.items() if use == "read"}
        if self._views == _MOST_VIEWS:  # it goes on making new ones, out of any view's reach
            self._reads.update([*read] * _ROUNDS_TO_BLAME_THE_JOB)
            return False
        self._reads.update(read & self.hidden)
        # A file that the job makes once and then leaves alone may be a mark that some work is done.
        marks = {Path(file) for file in self._written if uses.get(file) == "untouched" and not new}
        # Only the round after the first runs all cases, so later ones may just not come to it.
        self._written = set() if uses else set(made)
        if leaked := (read | marks) - self.hidden:
            leaked |= {
                folder for file in leaked for folder in file.parents if folder in self.created
            }
            self.hidden |= {f for f in self.created if not leaked.isdisjoint([f, *f.parents])}
            self._views += 1
        self._remember()
        return bool(leaked)

    def _new_files(self) -> list[Path]:
        before, self._listings = self._listings, self._list()
        new: dict[Path, None] = {}
        for folder, names in self._listings.items():
            if folder in before or folder in new:
                new |= dict.fromkeys(folder / name for name in names - before.get(folder, set()))
        return list(new)

    def _list(self) -> dict[Path, set[str]]:
        """Each folder before those in it."""
        listings: dict[Path, set[str]] = {}
        waiting, room = deque(self._folders), _MOST_ENTRIES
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
                inner = (e for e in entries if e.name in names and e.is_dir(follow_symlinks=False))
                waiting += sorted({*map(Path, inner)} - {self._cache_dir, *self._folders})
        return listings

    def _recall(self) -> frozenset[Path]:
        """What an earlier run's job left would pass for an input, unless it was touched since."""
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.json.decode(self._memory.read_bytes(), type=dict[str, int])
            files = {Path(file): stamp for file, stamp in known.items()}
            inputs = [file for file, stamp in files.items() if _stamp(file) not in (stamp, None)]
            return frozenset(
                file
                for file in files
                if file.exists() and not any(each.is_relative_to(file) for each in inputs)
            )
        return frozenset()

    def _remember(self) -> None:
        if self.hidden:
            self._memory.parent.mkdir(exist_ok=True)
            stamps = {str(file): _stamp(file) or 0 for file in self.hidden}
            with suppress(UnicodeError):
                write_whole(self._memory, msgspec.json.encode(stamps))


def _is_a_users_cache(file: Path) -> bool:
    """Downloaded models and the like lie in hidden folders, and are the same for every release."""
    caches = (os.environ.get(name) for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"))
    if any(file.is_relative_to(folder) for folder in caches if folder):
        return True
    home = Path.home()
    is_hidden = file.is_relative_to(home) and file.relative_to(home).parts[0].startswith(".")
    return is_hidden or not {*file.parts}.isdisjoint(_NO_STATE_OF_THE_JOB)


def _may_be_the_jobs(folder: Path, name: str) -> bool:
    """A job that is run from `/` or from home has the machine's and the user's caches below it."""
    is_general = folder == folder.parent or (name.startswith(".") and folder == Path.home())
    return not is_general and name not in _NO_STATE_OF_THE_JOB


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None


def make_view(root: Path, hidden: Collection[Path]) -> Path:
    """Of the working folder, which it returns as it lies under `root`."""
    here = Path.cwd()
    top = [here, *here.parents[:_LEVELS_UP]][-1]
    opened = {here, *here.parents, *(folder for file in hidden for folder in file.parents)}

    def link(folder: Path) -> None:
        (root / folder.relative_to(top)).mkdir(parents=True, exist_ok=True)
        inner = [each for each in opened if each.parent == folder != each]
        with suppress(PermissionError):
            inner += folder.iterdir()
        for entry in {*inner} - {*hidden}:
            if entry in opened:
                link(entry)
            elif not os.path.lexists(own := root / entry.relative_to(top)):
                with suppress(FileExistsError):  # a round on another GPU may be at it too
                    own.symlink_to(entry)

    link(top)
    return root / here.relative_to(top)


@contextmanager
def watch_uses(files: Sequence[Path]) -> Iterator[dict[str, FileUse]]:
    """Fills in what happened first to each. Where inotify cannot tell, it may have been read."""
    uses: dict[str, FileUse] = {}
    libc = ctypes.CDLL(None)
    queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if files else -1
    mask = _READING | _IN_MODIFY | _IN_ATTRIB | _IN_CLOSE_WRITE | 1 << 31  # one event is enough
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
            is_read = watch < 0 or first.get(watch, 0) & _READING
            uses[file] = "read" if is_read else "written" if watch in first else "untouched"
    finally:
        if queue >= 0:
            os.close(queue)
