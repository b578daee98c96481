"""Shares compiled Python between the environments that hold the same wheel, as hardlinks.

Python checks each file against its source's size and time, so a stale one is only compiled again.
Plain strings and `os` keep this to a tenth of a second for torch.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wheelbisect.envs.environment import Environment

_SEPARATOR = ":"  # a store is one flat folder, and this stands for the slash


def give_bytecode(environment: Environment, package: str, store: Path) -> None:
    modules = defaultdict(set)
    for file in environment.files(package):
        folder, _, name = file.rpartition("/")
        if name.endswith(".py") and not folder.startswith(".."):
            modules[folder].add(name.removesuffix(".py"))
    known = set(_names(str(store)))
    for folder, stems in modules.items():
        compiled = _compiled_folder(environment, folder)
        for name in _names(compiled):
            flat = f"{folder}/{name}".replace("/", _SEPARATOR)
            if name.endswith(".pyc") and name.partition(".")[0] in stems and flat not in known:
                with suppress(OSError):
                    os.link(f"{compiled}/{name}", f"{store}/{flat}")


def take_bytecode(environment: Environment, store: Path) -> None:
    made = set()
    for flat in _names(str(store)):
        folder, _, name = flat.replace(_SEPARATOR, "/").rpartition("/")
        compiled = _compiled_folder(environment, folder)
        with suppress(OSError):
            if compiled not in made:
                made.add(compiled)
                Path(compiled).mkdir(parents=True, exist_ok=True)
            os.link(f"{store}/{flat}", f"{compiled}/{name}")


def _compiled_folder(environment: Environment, folder: str) -> str:
    source = f"{environment.site_packages}/{folder}"
    return (
        f"{environment.bytecode_folder}{source}"
        if environment.has_base
        else f"{source}/__pycache__"
    )


def _names(folder: str) -> Iterable[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return ()
