"""Which files a job loads from outside its environment. Watching for them slows it a little."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR


@cache
def watch_sources() -> Callable[[], dict[str, list[str]]]:
    """What it returns lists the `sources`, which are modules or only read, and the `written`."""
    opened: dict[str, int] = {}

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            opened[path] = opened.get(path, 0) | arguments[2]

    def listed() -> dict[str, list[str]]:
        # Not by attribute, which would load a lazy module.
        namespaces = (object.__getattribute__(m, "__dict__") for m in _modules())
        files = {namespace.get("__file__") for namespace in namespaces}
        written = [path for path, flags in opened.copy().items() if flags & _WRITING]
        files |= {*opened} - {*written}
        installed = (sys.prefix, sys.base_prefix)
        own = (f for f in files if isinstance(f, str) and not f.startswith(installed))
        return {"sources": [f for f in own if "site-packages" not in f], "written": written}

    sys.addaudithook(on_event)
    return listed


def _modules() -> list[object]:
    return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]
