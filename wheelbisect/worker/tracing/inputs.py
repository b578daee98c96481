"""Writes source that makes random data with only the shape, type and rough range of the job's."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from . import names

_MOST_RUNS = 4
_MOST_COLUMNS = 20
Spell = Callable[[Any], str]


class UnwritableError(Exception):
    """Says what a call takes that no script could make."""


def is_data(item: Any) -> bool:
    """Whether it is an array, a tensor or a table that `make_data` can imitate."""
    library = type(item).__module__.partition(".")[0]
    if library in ("pandas", "polars") and type(item).__name__ in ("DataFrame", "Series"):
        return math.prod(item.shape[1:]) <= _MOST_COLUMNS
    is_dense = library in ("numpy", "cupy", "jax", "jaxlib") and names.is_array(item)
    return is_dense or names.is_tensor(item)


def make_data(item: Any, spell: Spell) -> str:
    """Source for data like `item`. In it, `⟨name⟩` marks a module that must be imported."""
    library = type(item).__module__.partition(".")[0]
    kind = type(item).__name__
    if names.is_tensor(item):
        return _tensor(item)
    if kind == "DataFrame":
        columns = (f"{spell(name)}: {_column(item[name], spell)}" for name in item.columns)
        return f"⟨{library}⟩.DataFrame({{{', '.join(columns)}}})"
    if kind == "Series":
        return f"⟨{library}⟩.Series({_column(item, spell)})"
    on_host = item.get() if library == "cupy" else item
    made = _array(sys.modules["numpy"].asarray(on_host), spell)
    if library == "numpy":
        return made
    if library == "cupy":
        return f"⟨cupy⟩.asarray({made})"
    return f"⟨jax.numpy⟩.asarray({made})"


def make_list(items: Sequence[Any], spell: Spell) -> str:
    """Source for a list like `items`."""
    kinds = set(map(type, items)) - {type(None)}
    if not kinds <= {bool, int, float, str}:
        return f"[{spell(items[0])} for _ in range({len(items)})]"
    runs = [(value, len(list(run))) for value, run in groupby(items)]
    if len(runs) <= _MOST_RUNS and not kinds & {int, float}:
        return " + ".join(_repeated(spell(value), count) for value, count in runs)
    present = [item for item in items if item is not None and item == item]  # NaN != NaN
    if str in kinds:
        width = round(sum(len(str(item)) for item in present) / len(present))
        one = f'f"{{⟨random⟩.randrange({_round(len(set(present)))!r}):0{width}x}}"'
    else:
        low, high = _range(min(present, default=0), max(present, default=0))
        function = "uniform" if float in kinds else "randint"
        one = f"⟨random⟩.{function}({low!r}, {high!r})"
    if gaps := _round(1 - len(present) / len(items)):
        one = f"None if ⟨random⟩.random() < {gaps!r} else {one}"
    return f"[{one} for _ in range({len(items)})]"


def _repeated(source: str, count: int) -> str:
    return f"[{source}] * {count}" if count > 1 else f"[{source}]"


def _column(column: Any, spell: Spell) -> str:
    is_numeric = getattr(column.dtype, "kind", "") in ("b", "i", "u", "f", "M")
    if is_numeric and "numpy" in str(type(column.dtype)):
        return _array(column.to_numpy(), spell)
    return make_list(column.to_list(), spell)


def _array(array: Any, spell: Spell) -> str:
    numpy = sys.modules["numpy"]
    kind = array.dtype.kind
    shape = tuple(array.shape)
    dtype = f'"{array.dtype}"'
    if kind in "OUST":
        made = make_list(array.reshape(-1).tolist(), spell)
        return f"⟨numpy⟩.array({made}, {dtype}).reshape({shape})"
    if array.dtype.names:
        raise UnwritableError("an array of records")
    if kind in "mM":
        numbers = array.astype("int64")
    elif kind == "c":
        numbers = array.real
    else:
        numbers = array
    finite = numbers[numpy.isfinite(numbers)].astype("float64")
    if not finite.size or finite.min() == finite.max():
        return f"⟨numpy⟩.full({shape}, {_round(finite.sum() / max(finite.size, 1))!r}, {dtype})"
    low, high = _range(float(finite.min()), float(finite.max()))
    if kind == "b":
        made = f"(rng.random({shape}) < {_round(float(finite.mean()))!r})"
        made_dtype = "bool"
    elif kind in "iumM":
        made = f"rng.integers({int(low)}, {max(int(high), int(low) + 1)}, {shape})"
        made_dtype = "int64"
    else:
        made = f"rng.uniform({low!r}, {high!r}, {shape})"
        made_dtype = "float64"
    if str(array.dtype) != made_dtype:
        made += f".astype({dtype})"
    if array.ndim == 1 and array.size > 2 * _MOST_RUNS and (finite[1:] >= finite[:-1]).all():
        return f"⟨numpy⟩.sort({made})"
    return f"⟨numpy⟩.asfortranarray({made})" if numpy.isfortran(array) else made


def _tensor(tensor: Any) -> str:
    if "strided" not in str(tensor.layout) or tensor.is_nested or tensor.is_quantized:
        raise UnwritableError("a tensor that is not dense")
    shape = tuple(tensor.shape)
    strides = tuple(tensor.stride())
    if tensor.is_contiguous() or not tensor.numel():
        made = _contiguous_tensor(tensor, shape)
    else:
        storage_length = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
        made = _contiguous_tensor(tensor, (storage_length,))
        made += f".as_strided({shape}, {strides})"
    if tensor.requires_grad:
        made += ".requires_grad_()"
    return made


def _contiguous_tensor(tensor: Any, size: tuple[int, ...]) -> str:
    """Source for a tensor of this size, with the type, device and range of `tensor`."""
    device = "" if tensor.device.type == "cpu" else "device=device"
    options = f"dtype=⟨torch⟩.{str(tensor.dtype).partition('.')[2]}"
    if device:
        options += f", {device}"
    data = tensor.detach()
    if tensor.is_complex():
        data = data.abs()
    numbers = data.float().nan_to_num(0, 0, 0)
    low, high = (float(numbers.min()), float(numbers.max())) if tensor.numel() else (0, 0)
    if low == high:
        return f"⟨torch⟩.full({size}, {_round(low)!r}, {options})"
    if not tensor.is_floating_point() and not tensor.is_complex():
        low, high = _range(low, high)
        return f"⟨torch⟩.randint({int(low)}, {int(high) + 1}, {size}, {options})"
    scale = _round(high if low >= 0 else float(numbers.std()))
    is_narrow = tensor.element_size() == 1  # no random numbers come in 8 bits
    function = "randn" if low < 0 else "rand"
    made = f"⟨torch⟩.{function}({size}, {device if is_narrow else options})"
    if not 0.5 <= scale <= 2:
        made += f".mul({scale!r})"
    if is_narrow:
        made += f".to({options})"
    return made


def _range(low: float, high: float) -> tuple[float, float]:
    """Rounds a range inwards, so that an index stays valid, unless that would leave nothing."""
    if low == high:
        return _round(low), _round(high)
    step = 10 ** math.floor(math.log10((high - low) / 2))
    near_zero = 0 < low < (high - low) / 10
    first = 0 if near_zero else math.ceil(low / step) * step
    last = math.floor(high / step) * step
    return _round(first, digits=12), _round(last, digits=12)


def _round(number: float, digits: int = 1) -> float:
    """Rounds to significant digits. A whole number comes back as an int."""
    rounded = float(f"{number:.{digits}g}")
    return int(rounded) if rounded % 1 == 0 else rounded
