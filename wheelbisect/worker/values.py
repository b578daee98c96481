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
from pathlib import Path
from typing import IO, Any

from .structures import (
    MOST_NUMBERS,
    MOST_PARTS,
    Column,
    Exact,
    Fields,
    Unreadable,
    as_cell,
    flatten,
    holds_numbers,
    is_number,
    spell,
)
from .waiting import Dropped

LATER = " of a later call"
_MOST_CHARACTERS = 250_000  # shared between the texts; the rest counts by its hash
_FEWEST_CHARACTERS_A_TEXT = 10_000
_FEWEST_NUMBERS_A_PART = 100
_STORED_AS_THEY_ARE = ("float64", "float16", "bfloat16")
_FLOATS = {"double": "float64", "float": "float32", "halffloat": "float16"}  # Arrow's names
_FLOATS |= {name: name for name in _FLOATS.values()}
_MOST_MIXED = 1000  # a tuple, or a list of integers and floats, that is longer counts as an array

Part = dict[str, Any]
Parts = dict[str, tuple[Part, bytes]]  # by the subscripts that lead to each


def describe(value: object, most_numbers: int = MOST_NUMBERS) -> Parts:
    """Takes a value apart, and gives each part's description and data."""
    found = flatten(value)
    arrays = 0
    texts = 0
    for _, item in found:
        if _is_array(item) or holds_numbers(item) or type(item) is Column:
            arrays += 1
        if isinstance(item, str):
            texts += 1
    most = max(most_numbers // max(arrays, 1), _FEWEST_NUMBERS_A_PART)
    longest = max(_MOST_CHARACTERS // max(texts, 1), _FEWEST_CHARACTERS_A_TEXT)
    parts = {}
    for where, item in found:
        try:
            part, numbers = _describe(item, most, longest)
        except Exception:  # that is no fault of the release
            part, numbers = _other(Unreadable(type(item).__name__))
        parts[where] = {**part, "size": len(numbers)}, numbers
    return parts


def write_parts(first: Parts, later: Parts, path: Path) -> None:
    """Writes what the first call returned, and what the last did if that differs."""
    parts = dict(first)
    if later != first:
        for where, part in later.items():
            parts[LATER + where] = part
    with path.open("wb") as file:
        write_block(parts, file)


def write_block(parts: Parts, file: IO[bytes]) -> None:
    listed = {where: part for where, (part, _) in parts.items()}
    file.writelines([json.dumps(listed).encode(), b"\n", *(data for _, data in parts.values())])


def _describe(item: Any, most: int, longest: int) -> tuple[Part, bytes]:
    if isinstance(item, str):
        return _words(str.__str__(item), longest)
    if isinstance(item, Column):
        return _column(item, most)
    if is_number(item):
        return _numbers([item], [], most)
    if holds_numbers(item):
        return _numbers(item, [len(item)], most)
    if _is_tensor(item):
        return _tensor(item, most)
    if _is_array(item):
        return _array(item, most)
    if isinstance(item, (list, tuple)):
        return {"kind": "container", "shape": [len(item)], "text": _as_rows(item)}, b""
    if isinstance(item, (Exact, bytes, bytearray)):
        return _text(item.text if isinstance(item, Exact) else item.hex())
    if isinstance(item, Fields):
        return {"kind": "fields"}, b""
    if item is None:
        return {"kind": "none"}, b""
    return _other(item)


def _column(column: Column, most: int) -> tuple[Part, bytes]:
    items = column.items
    kind = column.dtype
    if not isinstance(items, list):
        part, data = _array(items, most)
    elif items and all(item is None or isinstance(item, (int, float)) for item in items):
        part, data = _numbers([math.nan if item is None else item for item in items], [], most)
        if not any(isinstance(item, float) for item in items):
            kind = "int"
    else:
        floats: list[float] = []
        rows = json.dumps([spell(_without_floats(item, floats)) for item in items])
        # Those nested in a cell may be rounded, like any others.
        part, data = _numbers(floats or [0.0], [], most)
        digest = hashlib.sha256(rows.encode()).hexdigest()
        part |= {"kind": "rows", "digest": digest, "text": rows, "dtype": "float"}
        return {**part, "shape": column.shape, "scale": "typical"}, data
    dtype = _FLOATS.get(kind.partition("[")[0], kind if "int" in kind else part.get("dtype"))
    about = {"shape": column.shape, "dtype": dtype or "", "is_column": True, "scale": "array"}
    return {**part, **about, "integers": []}, data


def _as_rows(items: Any) -> str:
    """A list of texts or dates as a column would have it, which another release may return."""
    cells = list(map(as_cell, items[:MOST_PARTS]))
    if not all(isinstance(cell, (str, Exact, type(None))) for cell in cells):
        return ""
    rows = json.dumps(list(map(spell, cells)))
    return rows if len(rows) <= _MOST_CHARACTERS else ""


def _without_floats(item: Any, floats: list[float]) -> Any:
    if isinstance(item, (list, tuple, dict)):
        inner = item.items() if isinstance(item, dict) else item
        return [_without_floats(each, floats) for each in inner]
    if isinstance(item, float) and item % 1:
        floats.append(item)
        return Exact("a number")
    return item


def _tensor(tensor: Any, most: int) -> tuple[Part, bytes]:
    torch = sys.modules["torch"]
    flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    if flat.is_complex():
        flat = torch.view_as_real(flat.resolve_conj()).reshape(-1)
    inexact = flat.is_floating_point()
    dtype = str(flat.dtype).rpartition(".")[2]
    if not inexact:
        stored = "int64"
    elif dtype in _STORED_AS_THEY_ARE:
        stored = dtype
    else:
        stored = "float32"
    kept = flat[:: _stride(flat.numel(), most)].cpu().to(getattr(torch, stored)).contiguous()
    broken = flat.numel() - int(flat.isfinite().count_nonzero()) if inexact else 0
    data = ctypes.string_at(kept.data_ptr(), kept.numel() * kept.element_size())
    return _numeric(list(tensor.shape), dtype, stored, broken), data


def _array(item: Any, most: int) -> tuple[Part, bytes]:
    """Describes an array of numpy, or of JAX, TensorFlow or CuPy, which all bring numpy."""
    numpy = sys.modules["numpy"]
    whole = numpy.asarray(item.get() if hasattr(item, "get") and _is_on_gpu(item) else item)
    flat = numpy.ascontiguousarray(whole).reshape(-1)
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    inexact = "float" in flat.dtype.name
    if not inexact and flat.dtype.kind not in "biu":
        return _other(item)
    if not inexact:
        stored = "int64"
    elif flat.dtype.itemsize > 4:
        stored = "float64"
    else:
        stored = "float32"
    broken = flat.size - int(numpy.count_nonzero(numpy.isfinite(flat))) if inexact else 0
    data = flat[:: _stride(flat.size, most)].astype(stored).tobytes()
    return _numeric(list(whole.shape), flat.dtype.name, stored, broken), data


def _numbers(items: Any, shape: list[int], most: int) -> tuple[Part, bytes]:
    is_tuple = isinstance(items, tuple)
    kinds = dict(zip(map(type, items), items))  # one item of each type
    dtypes = sorted(str(each.dtype) for each in kinds.values() if hasattr(each, "dtype"))
    if dtypes:  # numpy's scalars
        items = [item.item() if hasattr(item, "dtype") else item for item in items]
    if any(isinstance(item, complex) for item in items):
        halves: list[float] = []
        for item in items:
            halves += (item.real, item.imag)
        items = halves
    kept = items[:: _stride(len(items), most)]
    if not all(isinstance(item, int) for item in items):
        broken = len([item for item in items if not math.isfinite(item)])
        floats = [dtype for dtype in dtypes if "float" in dtype and float not in kinds]
        part = _numeric(shape, next(iter(floats), "float"), "float64", broken)
        integers = [number for number, item in enumerate(kept) if isinstance(item, int)]
        is_record = len(items) <= _MOST_MIXED and (is_tuple or integers)
        if is_record:
            part |= {"scale": "own", "integers": integers}
        else:
            part["scale"] = "typical"
        return part, array.array("d", kept).tobytes()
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
    if isinstance(item, (Dropped, Unreadable)):
        name = item.name if isinstance(item, Unreadable) else "items past the limit"
        return {"kind": "unread", "text": name}, b""
    return {"kind": "other", "text": type(item).__name__}, b""


def _stride(count: int, most: int) -> int:
    """A step that keeps at most `most` of `count` items.

    It shares no factor with the count, so that it favours no row, column or channel.
    """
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
