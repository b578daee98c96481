"""Writes what a call returned to a file: one line of JSON that lists the parts, then their data.

Only copying happens here. The tool compares, since an environment need not hold numpy.
"""

from __future__ import annotations

import array
import ctypes
import hashlib
import json
import math
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .waiting import Dropped

MOST_NUMBERS = 2**20  # past this, arrays are thinned evenly
LATER = " of a later call"
MOST_PARTS = 10_000
_MOST_CHARACTERS = 250_000  # shared between the texts; the rest counts by its hash
_FEWEST_CHARACTERS_A_TEXT = 10_000
_FEWEST_NUMBERS_A_PART = 100
_STORED_AS_THEY_ARE = ("float64", "float16", "bfloat16")

Part = dict[str, Any]
Parts = dict[str, tuple[Part, bytes]]  # by the subscripts that lead to each


def describe(value: object) -> Parts:
    found = _flatten(value)
    arrays = sum(_is_array(item) or _holds_numbers(item) for _, item in found)
    most = max(MOST_NUMBERS // max(arrays, 1), _FEWEST_NUMBERS_A_PART)
    texts = sum(isinstance(item, str) for _, item in found)
    longest = max(_MOST_CHARACTERS // max(texts, 1), _FEWEST_CHARACTERS_A_TEXT)
    parts = {}
    for where, item in found:
        try:
            part, numbers = (
                _words(item, longest) if isinstance(item, str) else _describe(item, most)
            )
        except Exception:  # a sparse tensor, say: that is no fault of the release
            part, numbers = _other(item)
        parts[where] = {**part, "size": len(numbers)}, numbers
    return parts


def write_parts(first: Parts, later: Parts, path: Path) -> None:
    """What the last call returned is left out if it is the same."""
    later = {} if later == first else later
    parts = first | {LATER + where: part for where, part in later.items()}
    listed = {where: part for where, (part, _) in parts.items()}
    with path.open("wb") as file:
        file.writelines([json.dumps(listed).encode(), b"\n", *(data for _, data in parts.values())])


def _flatten(value: object) -> list[tuple[str, Any]]:
    """Each container before its items, with the subscripts that lead to it."""
    found: list[tuple[str, Any]] = []
    waiting: deque[tuple[str, Any, tuple[int, ...]]] = deque([("", value, ())])
    while waiting:
        where, item, parents = waiting.popleft()
        if isinstance(item, (array.array, memoryview)) or _holds_objects(item):
            item = item.tolist()
        if isinstance(item, (set, frozenset)):
            item = sorted(item, key=repr)
        children: list[tuple[Any, Any]] = []
        if isinstance(item, Mapping):
            children = list(item.items())
        elif isinstance(item, (list, tuple)) and not _holds_numbers(item):
            children = list(enumerate(item))
        found.append((where, Dropped() if id(item) in parents else item))
        if id(item) not in parents:
            room = max(MOST_PARTS - len(found) - len(waiting), 0)
            inside = (*parents, id(item))
            waiting += [(f"{where}[{key!r}]", child, inside) for key, child in children[:room]]
            found += [(f"{where}[...]", Dropped())] * (len(children) > room)
    return found


def _describe(item: Any, most: int) -> tuple[Part, bytes]:
    if _is_tensor(item):
        return _tensor(item, most)
    if _is_array(item):
        return _array(item, most)
    if isinstance(item, (int, float, complex)):
        return _numbers([item], [], most)
    if _holds_numbers(item):
        return _numbers(item, [len(item)], most)
    if isinstance(item, (list, tuple)):
        return {"kind": "container", "shape": [len(item)]}, b""
    if isinstance(item, Mapping):
        return _text(f"a mapping of {', '.join(sorted(map(repr, item)))}")
    if isinstance(item, (bytes, bytearray)):
        return _text(item.hex())
    return ({"kind": "none"}, b"") if item is None else _other(item)


def _tensor(tensor: Any, most: int) -> tuple[Part, bytes]:
    torch = sys.modules["torch"]
    flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    flat = torch.view_as_real(flat.resolve_conj()).reshape(-1) if flat.is_complex() else flat
    inexact, dtype = flat.is_floating_point(), str(flat.dtype).rpartition(".")[2]
    stored = "int64" if not inexact else dtype if dtype in _STORED_AS_THEY_ARE else "float32"
    kept = flat[:: _stride(flat.numel(), most)].cpu().to(getattr(torch, stored)).contiguous()
    broken = flat.numel() - int(flat.isfinite().count_nonzero()) if inexact else 0
    data = ctypes.string_at(kept.data_ptr(), kept.numel() * kept.element_size())
    return _numeric(list(tensor.shape), dtype, stored, broken), data


def _array(item: Any, most: int) -> tuple[Part, bytes]:
    """numpy's, and those of JAX, TensorFlow and CuPy, which all bring numpy."""
    numpy = sys.modules["numpy"]
    whole = numpy.asarray(item.get() if hasattr(item, "get") and _is_on_gpu(item) else item)
    flat = numpy.ascontiguousarray(whole).reshape(-1)
    flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
    inexact = "float" in flat.dtype.name
    if not inexact and flat.dtype.kind not in "biu":
        return _other(item)
    stored = "int64" if not inexact else "float64" if flat.dtype.itemsize > 4 else "float32"
    broken = flat.size - int(numpy.count_nonzero(numpy.isfinite(flat))) if inexact else 0
    data = flat[:: _stride(flat.size, most)].astype(stored).tobytes()
    return _numeric(list(whole.shape), flat.dtype.name, stored, broken), data


def _numbers(items: Any, shape: list[int], most: int) -> tuple[Part, bytes]:
    if any(isinstance(item, complex) for item in items):
        items = [half for item in items for half in (item.real, item.imag)]
    kept = items[:: _stride(len(items), most)]
    if not all(isinstance(item, int) for item in items):
        broken = len(items) - sum(map(math.isfinite, items))
        return _numeric(shape, "float", "float64", broken), array.array("d", kept).tobytes()
    if all(-(2**63) <= item < 2**63 for item in kept):
        return _numeric(shape, "int", "int64", 0), array.array("q", kept).tobytes()
    return _text(" ".join(map(hex, items)))


def _numeric(shape: list[int], dtype: str, stored: str, broken: int) -> Part:
    return {"kind": "numbers", "shape": shape, "dtype": dtype, "stored": stored, "broken": broken}


def _words(text: str, longest: int) -> tuple[Part, bytes]:
    return {**_text(text, longest)[0], "dtype": "str", "is_cut": len(text) > longest}, b""


def _text(text: str, longest: int = _FEWEST_CHARACTERS_A_TEXT) -> tuple[Part, bytes]:
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    shown = text[:longest].encode(errors="replace").decode()
    return {"kind": "text", "text": shown, "digest": digest}, b""


def _other(item: object) -> tuple[Part, bytes]:
    name = "items past the limit" if isinstance(item, Dropped) else type(item).__name__
    return {"kind": "other", "text": name}, b""


def _stride(count: int, most: int) -> int:
    """One that shares no factor with the count, so that it favours no row, column or channel."""
    stride = max(math.ceil(count / most), 1)
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride


def _is_tensor(item: object) -> bool:
    return isinstance(item, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_array(item: object) -> bool:
    if isinstance(item, (str, bytes)):
        return False
    return hasattr(type(item), "__array__") or _is_on_gpu(item) or _is_tensor(item)


def _is_on_gpu(item: object) -> bool:
    return hasattr(type(item), "__cuda_array_interface__")


def _holds_numbers(item: object) -> bool:
    if not isinstance(item, (list, tuple)) or not item:
        return False
    return all(issubclass(kind, (int, float, complex)) for kind in set(map(type, item)))


def _holds_objects(item: Any) -> bool:
    is_numpy = isinstance(item, getattr(sys.modules.get("numpy"), "ndarray", ()))
    return is_numpy and item.dtype.kind in "OSUT"
