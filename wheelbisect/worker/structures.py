"""Takes apart what a call returned, so that equal values of other types or releases look alike."""

from __future__ import annotations

import array
import math
import sys
from collections import deque
from collections.abc import Mapping, Sequence, Set
from itertools import islice
from types import SimpleNamespace
from typing import Any

from .waiting import Dropped

MOST_NUMBERS = 2**20  # past this, arrays are thinned evenly
MOST_PARTS = 10_000
SORTED = ", with its rows sorted,"
_MOST_OBJECTS = 2**18  # that the columns of one table are turned into
_BLOCKS = 16  # in which a long column is read: no library takes a stride in all its releases
_COLUMN_CLASSES = (
    ("pandas", "Series"),
    ("pandas", "Index"),
    ("pandas.api.extensions", "ExtensionArray"),
    ("polars", "Series"),
    ("pyarrow", "Array"),
    ("pyarrow", "ChunkedArray"),
)

Children = list[tuple[str, Any]]


# No dataclasses: importing them here would take that out of the job's own import time.
class Column:
    """Values of which some may be missing: a numpy array with NaN there, or a list with None."""

    def __init__(self, items: Any, shape: list[int], dtype: str) -> None:
        self.items = items
        self.shape = shape
        self.dtype = dtype


class Exact:
    """A value that is compared without tolerance: a date, say, or the names in a table."""

    def __init__(self, text: str) -> None:
        self.text = text


class Unreadable:
    """Stands for a value that raised an exception when it was read."""

    def __init__(self, name: str) -> None:
        self.name = name


class Fields:
    """Stands for an object whose fields are parts of their own. A release may add some."""


def flatten(value: object) -> Children:
    """Lists a value's parts with the subscripts that lead to each, a container before its items."""
    found: Children = []
    waiting: deque[tuple[str, Any, tuple[object, ...]]] = deque([("", value, ())])
    while waiting:
        where, item, parents = waiting.popleft()
        room = max(MOST_PARTS - len(found) - len(waiting), 0)
        is_loop = id(item) in map(id, parents)
        try:
            whole, children = (Dropped(), []) if is_loop else _open(item, room + 1)
        except Exception:  # that is no fault of the release
            whole = Unreadable(type(item).__name__)
            children = []
        found.append((where, whole))
        waiting += [(where + step, child, (*parents, item)) for step, child in children[:room]]
        if len(children) > room:
            found.append((f"{where}[...]", Dropped()))
    return found


def spell(item: Any) -> str:
    """The text of a key or a table's cell. Equal values get one text, whatever their type."""
    item = _plain(item)
    if isinstance(item, Exact):
        return item.text
    if isinstance(item, (int, float)):
        return str(int(item)) if item % 1 == 0 else repr(float(item))
    if isinstance(item, (tuple, list)):
        return f"({', '.join(map(spell, item))})"
    if isinstance(item, Set):
        return f"{{{', '.join(sorted(map(spell, item)))}}}"
    return str.__repr__(item) if isinstance(item, str) else repr(item)


def is_number(item: Any) -> bool:
    return isinstance(item, (int, float, complex)) or (
        _is(item, "numpy", "generic") and item.dtype.kind in "biufc"
    )


def holds_numbers(item: object) -> bool:
    """Whether it is a list or a tuple of only numbers, and is not empty."""
    if not isinstance(item, (list, tuple)) or not item:
        return False
    one_of_each_type = dict(zip(map(type, item), item))
    return all(map(is_number, one_of_each_type.values()))


def _open(item: Any, most: int) -> tuple[Any, Children]:
    """Splits a value into what stands for the whole, and its children."""
    if isinstance(item, (str, bytes, bytearray, Column, Exact)) or is_number(item):
        return item, []
    if columns := _columns(item):
        return _table(item, *columns)
    if _is_column(item):
        return _column(item, _MOST_OBJECTS), _index(item, _MOST_OBJECTS)
    if _is(item, "numpy", "ndarray"):
        return _open_array(item, most)
    if _is_sparse(item):
        return _open_sparse(item)
    if isinstance(item, Mapping):
        keys = list(map(spell, item))
        children = [(f"[{key}]", child) for key, child in islice(zip(keys, item.values()), most)]
        return Exact(f"a mapping of {', '.join(sorted(keys))}"), children
    if isinstance(item, Set):
        item = sorted(item, key=spell)
    elif isinstance(item, (Sequence, array.array)) and not isinstance(item, (list, tuple)):
        item = list(islice(item, MOST_NUMBERS))
    if isinstance(item, (list, tuple)) and not holds_numbers(item):
        return item, [(f"[{number}]", child) for number, child in enumerate(item[:most])]
    if fields := _fields(item):
        return Fields(), [(f".{name}", getattr(item, name)) for name in fields]
    return _plain(item), []


def _open_array(item: Any, most: int) -> tuple[Any, Children]:
    kind = item.dtype.kind
    if item.dtype.names:
        return _table(item, list(item.dtype.names), lambda number: item[item.dtype.names[number]])
    if _is(item, "numpy.ma", "MaskedArray") and kind in "biuf":  # what a mask hides is no result
        filled = item.astype(item.dtype if kind == "f" else float).filled(math.nan)
        return Column(filled, list(item.shape), item.dtype.name), []
    if kind in "mM":
        return _column(item.reshape(-1), _MOST_OBJECTS), []
    return _open(item.tolist(), most) if kind in "OSUT" else (item, [])


def _is_sparse(item: Any) -> bool:
    if _is(item, "scipy.sparse", "spmatrix") or _is(item, "scipy.sparse", "sparray"):
        return True
    return _is(item, "torch", "Tensor") and "sparse" in str(item.layout)


def _open_sparse(item: Any) -> tuple[Any, Children]:
    """Opens a sparse array, so that neither its format nor the zeros that it stores count."""
    is_torch = _is(item, "torch", "Tensor")
    if math.prod(item.shape) <= MOST_NUMBERS:
        dense = item.to_dense() if is_torch else item.toarray()
        return dense, []
    if is_torch:
        entries = item.to_sparse_coo().coalesce()
        values = entries.values()
        places = list(entries.indices())
    else:
        entries = item.tocoo(copy=True)
        entries.sum_duplicates()
        values = entries.data
        places = [entries.row, entries.col]
    children = [(f".indices[{axis}]", each[values != 0]) for axis, each in enumerate(places)]
    whole = Exact(f"a sparse array of shape {tuple(item.shape)}")
    return whole, [*children, (".values", values[values != 0])]


def _columns(item: Any) -> tuple[list[Any], Any] | None:
    """A table's names, and what gives a column by its number."""
    if _is(item, "pandas", "DataFrame"):
        return list(item.columns), lambda number: item.iloc[:, number]
    if _is(item, "polars", "DataFrame"):
        return item.columns, item.to_series
    if _is(item, "pyarrow", "Table") or _is(item, "pyarrow", "RecordBatch"):
        return item.schema.names, item.column
    return None


def _table(item: Any, names: list[Any], column: Any) -> tuple[Any, Children]:
    spelled = list(map(spell, names))
    most = _MOST_OBJECTS // max(len(names), 1)
    children: Children = []
    seen: set[str] = set()
    for number, name in enumerate(spelled[:MOST_PARTS]):
        step = f"[{name}] (column {number})" if name in seen else f"[{name}]"
        children.append((step, _column(column(number), most)))
        seen.add(name)
    exact = {step: each.items for step, each in children if _holds_no_floats(each)}
    if exact and len(item) <= most:  # for rows that come in another order each time
        rows = sorted(map(spell, zip(*exact.values())))
        children.append(("".join(exact).replace("][", ", ") + SORTED, Exact("\n".join(rows))))
    whole = Exact(f"a table of {len(item)} rows and the columns {', '.join(spelled)}")
    return whole, [*_index(item, most), *children]


def _holds_no_floats(column: Column) -> bool:
    if not isinstance(column.items, list):
        return bool(column.items.dtype.kind in "biu" and column.items.ndim == 1)
    return not any(isinstance(each, (float, list, dict)) for each in column.items)


def _index(item: Any, most: int) -> Children:
    if not (_is(item, "pandas", "DataFrame") or _is(item, "pandas", "Series")):
        return []
    children: Children = [
        (".index", _column(item.index, most)),
        (".index.names", Exact(spell(list(item.index.names)))),
    ]
    if item.ndim == 1:
        children.append((".name", Exact(spell(item.name))))
    return children


def _is_column(item: object) -> bool:
    return any(_is(item, module, name) for module, name in _COLUMN_CLASSES)


def _column(column: Any, most: int) -> Column:
    """Reads a column: as a list unless it is numpy's, since polars and Arrow run without numpy."""
    dtype: Any = getattr(column, "dtype", getattr(column, "type", ""))
    count = len(column)
    if _is(dtype, "numpy", "dtype") and dtype.kind in "biufc":
        whole = sys.modules["numpy"].asarray(column)
        return Column(whole, list(whole.shape), dtype.name)
    size = max(most // _BLOCKS, 1)
    starts = [(count - size) * number // (_BLOCKS - 1) for number in range(_BLOCKS)]
    rows = getattr(column, "iloc", column)
    blocks = [column] if count <= size * _BLOCKS else [rows[at : at + size] for at in starts]
    items: list[Any] = []
    for block in blocks:
        listing = getattr(block, "to_pylist", None) or getattr(block, "to_list", None)
        items += map(as_cell, listing() if listing else block)
    return Column(items, [count], str(dtype).lower())


def as_cell(item: Any) -> Any:
    item = item.tolist() if _is(item, "numpy", "ndarray") else _plain(item)
    return None if isinstance(item, float) and math.isnan(item) else item


def _fields(item: object) -> list[str]:
    """The public fields that a dataclass, an attrs class or a namespace is compared by."""
    if isinstance(item, type):
        return []
    dataclass_fields = getattr(type(item), "__dataclass_fields__", {}).values()
    attrs_fields = getattr(type(item), "__attrs_attrs__", ())
    declared = [field.name for field in dataclass_fields if field.compare]
    declared += [field.name for field in attrs_fields if field.eq]
    if isinstance(item, SimpleNamespace):
        declared += vars(item)
    return [name for name in declared if name[0] != "_" and hasattr(item, name)]


def _plain(item: Any) -> Any:
    """A scalar as one of Python's own, or as the text that all its equals have."""
    if type(item) in (str, int, float, bool, type(None)):
        return item
    if type(item).__name__ in ("NAType", "NaTType"):
        return None
    if _is(item, "numpy", "generic"):
        if item.dtype.kind in "mM":  # a time in nanoseconds would become an integer
            item = item.astype(f"{item.dtype.kind}8[us]")
        return _plain(item.item())
    if _is(item, "pyarrow", "Scalar"):
        return _plain(item.as_py())
    if _is(item, "enum", "Enum") and not isinstance(item, (int, str)):
        return Exact(item.name)
    if _is(item, "datetime", "datetime") and item.utcoffset() is not None:
        item = item.astimezone(sys.modules["datetime"].timezone.utc)
    if _is(item, "datetime", "date") or _is(item, "datetime", "time"):
        return Exact(item.isoformat())
    if _is(item, "datetime", "timedelta"):
        return Exact(f"{item.total_seconds()} s")
    if _is(item, "decimal", "Decimal"):
        return _plain_decimal(item)
    if _is(item, "fractions", "Fraction") or _is(item, "uuid", "UUID"):
        return Exact(str(item))
    return item


def _plain_decimal(item: Any) -> int | Exact:
    digits = f"{item:f}"
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return int(digits) if digits.lstrip("-").isdigit() else Exact(digits)


def _is(item: object, module: str, name: str) -> bool:
    """`isinstance` for a class given by name, which imports nothing that the job has not."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))
