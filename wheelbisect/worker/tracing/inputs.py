"""Source that makes, from a seed, data like the job's: its shape, type and rough range, no more."""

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
    library = type(item).__module__.partition(".")[0]
    if library in ("pandas", "polars") and type(item).__name__ in ("DataFrame", "Series"):
        return math.prod(item.shape[1:]) <= _MOST_COLUMNS
    is_dense = library in ("numpy", "cupy", "jax", "jaxlib") and names.is_array(item)
    return is_dense or names.is_tensor(item)


def make_data(item: Any, spell: Spell) -> str:
    """`⟨name⟩` marks a module that must be imported."""
    library, kind = type(item).__module__.partition(".")[0], type(item).__name__
    if names.is_tensor(item):
        return _tensor(item)
    if kind == "DataFrame":
        columns = (f"{spell(name)}: {_column(item[name], spell)}" for name in item.columns)
        return f"⟨{library}⟩.DataFrame({{{', '.join(columns)}}})"
    if kind == "Series":
        return f"⟨{library}⟩.Series({_column(item, spell)})"
    made = _array(sys.modules["numpy"].asarray(item.get() if library == "cupy" else item), spell)
    wrapper = {"numpy": "", "cupy": "⟨cupy⟩.asarray"}.get(library, "⟨jax.numpy⟩.asarray")
    return f"{wrapper}({made})" if wrapper else made


def make_list(items: Sequence[Any], spell: Spell) -> str:
    kinds = set(map(type, items)) - {type(None)}
    if not kinds <= {bool, int, float, str}:
        return f"[{spell(items[0])} for _ in range({len(items)})]"
    runs = [(value, len(list(run))) for value, run in groupby(items)]
    if len(runs) <= _MOST_RUNS and not kinds & {int, float}:
        return " + ".join(
            f"[{spell(value)}]" + f" * {count}" * (count > 1) for value, count in runs
        )
    present = [item for item in items if item is not None and item == item]
    if str in kinds:
        width = round(sum(len(str(item)) for item in present) / len(present))
        one = f'f"{{⟨random⟩.randrange({_round(len(set(present)))!r}):0{width}x}}"'
    else:
        low, high = _range(min(present, default=0), max(present, default=0))
        one = f"⟨random⟩.{'uniform' if float in kinds else 'randint'}({low!r}, {high!r})"
    if gaps := _round(1 - len(present) / len(items)):
        one = f"None if ⟨random⟩.random() < {gaps!r} else {one}"
    return f"[{one} for _ in range({len(items)})]"


def _column(column: Any, spell: Spell) -> str:
    if getattr(column.dtype, "kind", "") in ("b", "i", "u", "f", "M") and "numpy" in str(
        type(column.dtype)
    ):
        return _array(column.to_numpy(), spell)
    return make_list(column.to_list(), spell)


def _array(array: Any, spell: Spell) -> str:
    numpy, kind, shape = sys.modules["numpy"], array.dtype.kind, tuple(array.shape)
    dtype = f'"{array.dtype}"'
    if kind in "OUST":
        made = make_list(array.reshape(-1).tolist(), spell)
        return f"⟨numpy⟩.array({made}, {dtype}).reshape({shape})"
    if array.dtype.names:
        raise UnwritableError("an array of records")
    numbers = array.astype("int64") if kind in "mM" else array.real if kind == "c" else array
    finite = numbers[numpy.isfinite(numbers)].astype("float64")
    if not finite.size or finite.min() == finite.max():
        return f"⟨numpy⟩.full({shape}, {_round(finite.sum() / max(finite.size, 1))!r}, {dtype})"
    low, high = _range(float(finite.min()), float(finite.max()))
    if kind == "b":
        made, usual = f"(rng.random({shape}) < {_round(float(finite.mean()))!r})", "bool"
    elif kind in "iumM":
        made, usual = f"rng.integers({int(low)}, {max(int(high), int(low) + 1)}, {shape})", "int64"
    else:
        made, usual = f"rng.uniform({low!r}, {high!r}, {shape})", "float64"
    made += f".astype({dtype})" * (str(array.dtype) != usual)
    if array.ndim == 1 and array.size > 2 * _MOST_RUNS and (finite[1:] >= finite[:-1]).all():
        return f"⟨numpy⟩.sort({made})"
    return f"⟨numpy⟩.asfortranarray({made})" if numpy.isfortran(array) else made


def _tensor(tensor: Any) -> str:
    if "strided" not in str(tensor.layout) or tensor.is_nested or tensor.is_quantized:
        raise UnwritableError("a tensor that is not dense")
    shape, strides, data = tuple(tensor.shape), tuple(tensor.stride()), tensor.detach()
    is_plain = tensor.is_contiguous() or not tensor.numel()
    size = shape if is_plain else (1 + sum((n - 1) * s for n, s in zip(shape, strides)),)
    place = ", device=device" * (tensor.device.type != "cpu")
    options = f"dtype=⟨torch⟩.{str(tensor.dtype).partition('.')[2]}{place}"
    is_float = tensor.is_floating_point() or tensor.is_complex()
    numbers = (data.abs() if tensor.is_complex() else data).float().nan_to_num(0, 0, 0)
    low, high = (float(numbers.min()), float(numbers.max())) if tensor.numel() else (0, 0)
    if low == high:
        made = f"⟨torch⟩.full({size}, {_round(low)!r}, {options})"
    elif not is_float:
        low, high = _range(low, high)
        made = f"⟨torch⟩.randint({int(low)}, {int(high) + 1}, {size}, {options})"
    else:
        scale = _round(high if low >= 0 else float(numbers.std()))
        is_narrow = tensor.element_size() == 1  # no random numbers come in 8 bits
        made = f"⟨torch⟩.rand{'n' * (low < 0)}({size}, {place[2:] if is_narrow else options})"
        made += f".mul({scale!r})" * (not 0.5 <= scale <= 2) + f".to({options})" * is_narrow
    made += f".as_strided({shape}, {strides})" * (not is_plain)
    return made + ".requires_grad_()" * bool(tensor.requires_grad)


def _range(low: float, high: float) -> tuple[float, float]:
    """Rounded inwards, so that an index stays valid, unless that would leave nothing."""
    if low == high:
        return _round(low), _round(high)
    step = 10 ** math.floor(math.log10((high - low) / 2))
    near_zero = 0 < low < (high - low) / 10
    inner = 0 if near_zero else math.ceil(low / step) * step, math.floor(high / step) * step
    first, last = (float(f"{end:.12g}") for end in inner)
    return int(first) if first % 1 == 0 else first, int(last) if last % 1 == 0 else last


def _round(number: float) -> float:
    rounded = float(f"{number:.1g}")
    return int(rounded) if rounded % 1 == 0 else rounded
