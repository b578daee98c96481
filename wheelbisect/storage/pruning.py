"""Gives space back while other runs go on. What is removed is first moved away, as a whole."""

import os
import stat
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import Timeout

from wheelbisect.envs.environment import copy_name
from wheelbisect.envs.layout import building, environment_lock, using
from wheelbisect.runs.journal import OWN_FILES, SCRATCH, run_lock
from wheelbisect.storage.contents import TRASH, Contents, last_used, walk

_BEING_READ_SECONDS = 300  # a resolver may unpack a wheel for its metadata


class Pruner:
    def __init__(self, contents: Contents, results: bool) -> None:
        self._contents, self._results = contents, results
        self._is_alone = False
        self.freed = 0
        self.removed: Counter[str] = Counter()
        self.in_use: Counter[str] = Counter()

    def prune(self, age: float | None, excess: float) -> None:
        """What was not used for `age` seconds, and then the least used until `excess` is freed."""
        contents = self._contents
        with ExitStack() as stack:
            with suppress(BlockingIOError):
                stack.enter_context(using(contents.folder, alone=True))
                self._is_alone = True
            for leftover in contents.folder.glob(f"{TRASH}/*"):
                self._erase(leftover)
            for run in contents.runs():
                self._trim_run(run, wholly=False)
            oldest = time.time() - age if age else 1  # a half-built environment always goes
            self._remove_unlinked_wheels()
            for folder in sorted(contents.entries("envs"), key=last_used):
                if last_used(folder) < oldest or self.freed < excess:
                    self._remove_environment(folder)
                    self._remove_unlinked_wheels()
            if self.freed < excess:
                self._remove_stores()
            for run in sorted(contents.runs(), key=last_used) if self._results else ():
                if last_used(run) < oldest or self.freed < excess:
                    self._trim_run(run, wholly=True)

    def _remove_environment(self, folder: Path) -> None:
        # A run names an environment before it takes the lock, so none can slip in between.
        with suppress(Timeout), environment_lock(folder).acquire(0):
            if folder.name not in self._contents.environments_in_use():
                return self._remove(folder, "environments")
        self.in_use["environments"] += 1
        return None

    def _remove_unlinked_wheels(self) -> None:
        """Most of an environment's space comes back only with these."""
        contents, settled = self._contents, time.time() - _BEING_READ_SECONDS
        try:
            with building(contents.folder, alone=True):
                for wheel, metadata in list(contents.unpacked_wheels()):
                    status = metadata.stat()
                    if status.st_nlink == 1 and (self._is_alone or status.st_mtime < settled):
                        self._remove_wheel(wheel, metadata)
        except BlockingIOError:
            self.in_use["stores of downloads"] = 1

    def _remove_wheel(self, wheel: Path, metadata: Path) -> None:
        seal = self._contents.folder / "seals" / copy_name(metadata)
        for pointer in list(self._contents.pointers(wheel)):
            self._remove(pointer)
        self._remove(wheel, "wheels")
        for each in (seal, *seal.parent.glob(f"*.{seal.name}")):
            each.unlink(missing_ok=True)
        for store in self._contents.entries("bytecode"):
            is_kin = store.name.rpartition("-")[0] == seal.name.rsplit("-", 2)[0]
            if is_kin and all(file.stat().st_nlink == 1 for file in store.iterdir()):
                self._remove(store)

    def _remove_stores(self) -> None:
        contents = self._contents
        if not self._is_alone:
            self.in_use["stores of downloads"] = 1
            return
        locks = contents.folder.glob(f"envs/{'[0-9a-f]' * 20}.lock")
        downloads = [entry for cache in contents.installer_caches() for entry in cache.iterdir()]
        for path in (*downloads, *contents.small_entries(), *locks):
            self._remove(path)

    def _trim_run(self, folder: Path, wholly: bool) -> None:
        try:
            with run_lock(folder).acquire(0):
                for name in OWN_FILES if wholly else [SCRATCH]:
                    self._remove(folder / name)
        except (Timeout, PermissionError):
            self.in_use["runs"] += wholly
            return
        if wholly:
            self.removed["runs"] += 1
            (folder / "lock").unlink(missing_ok=True)
            with suppress(OSError):  # the user has saved something there
                folder.rmdir()

    def _remove(self, path: Path, kind: str = "") -> None:
        if os.path.lexists(path):
            (trash := self._contents.folder / TRASH).mkdir(exist_ok=True)
            holder = Path(tempfile.mkdtemp(dir=trash))
            self.freed -= holder.stat().st_blocks * 512
            try:
                path.rename(holder / "item")
                self.removed.update([kind] if kind else [])
            except OSError:  # it is another user's, or on another disk
                self.in_use["entries that this user cannot move"] += os.path.lexists(path)
            self._erase(holder)

    def _erase(self, root: Path) -> None:
        for path in walk(root):
            with suppress(OSError):
                status = os.lstat(path)
                is_folder = stat.S_ISDIR(status.st_mode)
                (os.rmdir if is_folder else os.unlink)(path)
                self.freed += status.st_blocks * 512 * (is_folder or status.st_nlink == 1)
