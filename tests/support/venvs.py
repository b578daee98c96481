"""A user's own venv, to stand as a base."""

import hashlib
import subprocess
import sys

from uv import find_uv_bin


def make_venv(folder, *wheels):
    uv = [find_uv_bin(), "--quiet", "--no-config", "--no-cache"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    if wheels:
        install = ["pip", "install", "--no-index", "--no-deps", "--python", folder / "bin/python"]
        subprocess.run([*uv, *install, *wheels], check=True)


def snapshot(*folders):
    """Every name, time and byte."""
    return {
        path: (
            path.lstat().st_mtime_ns,
            path.is_file() and not path.is_symlink() and hashlib.sha256(path.read_bytes()).digest(),
        )
        for folder in folders
        for path in [folder, *folder.rglob("*")]
    }
