"""Names a call, as `numpy.unique(int64[200000])`: alike in any release, and with no data."""

from __future__ import annotations

import enum
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any, TypeVar

STANDARD_LIBRARY = str(Path(inspect.__file__).parent)
SCALARS = (bool, int, float, complex, type(None), type(...))
_MOST_ITEMS = 6
_LONGEST_WORD = 40
_Answer = TypeVar("_Answer")


def _by_class(function: Callable[[Any], _Answer]) -> Callable[[Any], _Answer]:
    """`functools.cache` for a function of a class, which mypy does not take for hashable."""
    return cache(function)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


@cache
def in_package(module: str) -> bool:
    """Whether a module is an installed package's: neither the job's nor the standard library's."""
    while module and not module.startswith("_workload_"):
        file = getattr(sys.modules.get(module), "__file__", None)
        if isinstance(file, str):
            return is_installed(file)
        module = module.rpartition(".")[0]
    return False


@_by_class
def package_class(kind: type) -> type | None:
    """The class itself, or the first of its bases that a package defines."""
    return next((each for each in kind.__mro__ if in_package(str(each.__module__))), None)


_paths: dict[int, tuple[object, str]] = {}


def public_path(item: Any) -> str:
    """The shortest dotted name by which a script can reach a function or a class, or empty."""
    if id(item) not in _paths:
        path = _find_path(item)
        if not path:
            return ""
        _paths[id(item)] = item, path
    return _paths[id(item)][1]


def _find_path(item: Any) -> str:
    if isinstance(item, ModuleType):
        return item.__name__ if in_package(item.__name__) else ""
    name = _attribute(item, "__qualname__") or _attribute(item, "__name__")
    home = _attribute(item, "__module__") or type(item).__module__
    # An extension's function need not know its module, as OpenCV's do not.
    is_homeless = isinstance(item, BuiltinFunctionType) and item.__self__ is item.__module__ is None
    if not name or "<" in name or not (is_homeless or in_package(home)):
        return ""
    top = home.partition(".")[0]
    parts = name.split(".")
    found = []
    for path, module in list(sys.modules.items()):
        is_near = in_package(path) if is_homeless else path.partition(".")[0] == top
        if is_near and isinstance(module, ModuleType):
            # Not by attribute, which would load a lazy module.
            names = object.__getattribute__(module, "__dict__")
            if names.get(parts[-1]) is item:
                found.append(f"{path}.{parts[-1]}")
            elif len(parts) == 2 and getattr(names.get(parts[0]), parts[1], None) is item:
                found.append(f"{path}.{name}")
    return min(found, key=lambda path: ("._" in path, path.count("."), path), default="")


def _attribute(item: object, name: str) -> str:
    """An attribute if it is a string, or else empty. Some objects make up one of any name."""
    with suppress(Exception):
        found = getattr(item, name)
        if isinstance(found, str):
            return found
    return ""


@_by_class
def class_name(kind: type) -> str:
    known = package_class(kind) or kind
    return public_path(known) or f"{known.__module__.partition('.')[0]}.{known.__name__}"


def is_tensor(item: object) -> bool:
    return isinstance(item, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(item: Any) -> bool:
    kind = type(item)
    return hasattr(kind, "shape") and hasattr(kind, "dtype") and not hasattr(kind, "to_frame")


def is_word(text: str, function: Any) -> bool:
    """Whether the function's documentation or source quotes the text, so it is not user data."""
    if len(text) > _LONGEST_WORD:
        return False
    owner = getattr(function, "__func__", function)
    if not _attribute(owner, "__name__"):
        owner = type(owner)
    home = _attribute(owner, "__module__")
    if not home:
        home = _attribute(getattr(owner, "__self__", 0), "__module__")
    return not text or text in _quoted(_attribute(owner, "__doc__")) or text in _module_words(home)


@cache
def _quoted(text: str) -> set[str]:
    return {word for _, word in re.findall(r"""(?=(['"`])([^'"`\n]{1,40})\1)""", text)}


@cache
def _module_words(module: str) -> set[str]:
    with suppress(OSError, TypeError, ValueError):
        return _quoted(inspect.getsource(sys.modules[module])) if in_package(module) else set()
    return set()


def describe_arguments(
    arguments: Sequence[object], keywords: Mapping[str, object], function: Any
) -> tuple[str, str]:
    """A call's arguments as two texts: with the scalars' values, and with only their types.

    `function` is None for a function of torch's.
    """
    labelled = [("", item) for item in arguments]
    labelled += [(f"{name}=", item) for name, item in keywords.items()]
    with_values = []
    with_types = []
    for label, item in labelled[: 3 * _MOST_ITEMS]:
        text = _describe(item, function, depth=2)
        with_values.append(label + text)
        if isinstance(item, (int, float, str)):
            text = type(item).__name__
        with_types.append(label + text)
    return ", ".join(with_values), ", ".join(with_types)


def _describe(item: Any, function: Any, depth: int) -> str:
    kind = type(item)
    if kind in SCALARS:
        return repr(item) if kind is not int or abs(item) < 2**64 else "int"
    if kind is str:
        return repr(item) if function is None or is_word(item, function) else "str"
    if isinstance(item, (list, tuple)):
        if not depth or len(item) > _MOST_ITEMS:
            return f"{'list' if isinstance(item, list) else 'tuple'}[{len(item)}]"
        inner = ", ".join(_describe(each, function, depth - 1) for each in item)
        return f"[{inner}]" if isinstance(item, list) else f"({inner})"
    if kind in (dict, set, bytes):
        return f"{kind.__name__}[{len(item)}]"
    if kind is slice:
        return ":".join("" if end is None else _describe(end, function, 0) for end in _ends(item))
    return _describe_object(item)


def _describe_object(item: Any) -> str:
    """Describes what is not one of Python's scalars or containers."""
    kind = type(item)
    with suppress(Exception):  # its own code may raise, and it then goes by its type
        if is_tensor(item):
            strides = "" if item.is_contiguous() else f" strides {_sizes(item.stride())}"
            return f"{str(item.dtype).partition('.')[2]}{_sizes(item.shape)}{strides}"
        if is_array(item):
            return f"{item.dtype}{_sizes(item.shape)}" if item.dtype.kind != "V" else "records"
        if package_class(kind) and hasattr(kind, "shape"):
            dtype = f" of {item.dtype}" if hasattr(kind, "dtype") and len(item.shape) == 1 else ""
            return f"{kind.__name__}{_sizes(item.shape)}{dtype}"
        if kind.__name__ in ("dtype", "device", "memory_format") or isinstance(item, enum.Enum):
            return str(item) if in_package(kind.__module__) else "enum"
    if isinstance(item, type):
        return public_path(item) or "class"
    is_public = kind.__module__.partition(".")[0] in ("builtins", "datetime", "pathlib")
    fallback = kind if is_public else object
    return (package_class(kind) or fallback).__name__


def _ends(item: slice) -> list[object]:
    if item.step is None:
        return [item.start, item.stop]
    return [item.start, item.stop, item.step]


def _sizes(sizes: Sequence[int]) -> str:
    return f"[{','.join(map(str, sizes))}]"
