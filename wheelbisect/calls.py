"""One call into a GPU library, as a line of a calls file has it. It holds no values or code."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT = 1

Size = Annotated[int, Meta(ge=1, le=2**40)]
Offset = Annotated[int, Meta(ge=0, le=2**40)]
Dtype = Literal["float16", "bfloat16", "float32", "bool"]
Values = Literal["normal", "large", "negative-scores", "positive-scores"]
Pattern = Literal["all", "causal", "padding", "window", "random"]
CallKey = tuple[str, int]  # a case, and a line of its file

_SHORT = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "bool": "bool"}
_TILES = (64, 128)  # the lengths in which attention kernels work
_LONG = (256, 1024, 4096)


class _Line(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Tensor(_Line, frozen=True):
    shape: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=5)]
    dtype: Dtype
    strides: tuple[Offset, ...] | None = None  # contiguous if not given

    def __post_init__(self) -> None:
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise ValueError("a tensor needs as many strides as sizes")
        if self.span > 2**48:
            raise ValueError("a tensor spans more than 2^48 elements")

    @property
    def span(self) -> int:
        """How many elements its memory holds, with the gaps."""
        if self.strides is None:
            return math.prod(self.shape)
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps)

    def __str__(self) -> str:
        return f"[{','.join(map(str, self.shape))}]"


class _Call(_Line, frozen=True, kw_only=True, tag_field="op"):
    backward: bool = False  # the gradients of its operands are timed, and not its result
    count: Size = 1

    @property
    def operands(self) -> tuple[Tensor, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> str:
        return _SHORT[self.operands[0].dtype]

    def _require_one_dtype(self) -> None:
        if {each.dtype for each in self.operands} != {self.operands[0].dtype} - {"bool"}:
            raise ValueError("its operands need one floating-point dtype")

    def _name(self, operator: str) -> str:
        direction = " backward" if self.backward else ""
        return f"{operator}{direction} {self.dtype}"

    def traits(self) -> Iterator[str]:
        """What it may have in common with other calls, with the plainest first."""
        yield "a backward pass" if self.backward else "a forward pass"
        yield self.dtype
        is_strided = any(each.strides for each in self.operands)
        yield "strided inputs" if is_strided else "contiguous inputs"


class Attention(_Call, frozen=True, tag="attention"):
    """`scaled_dot_product_attention`, of tensors that are [batch, heads, length, head size]."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None = None
    pattern: Pattern | None = None  # of the keys that the mask keeps. With none, it is a bias
    is_causal: bool = False
    scale: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    backend: Literal["default", "cudnn"] = "default"
    values: Values = "normal"

    def __post_init__(self) -> None:
        self._require_one_dtype()
        if any(len(each.shape) != 4 for each in self.operands):
            raise ValueError("query, key and value need four sizes each")
        batch, heads, queries, size = self.query.shape
        _, key_heads, keys, _ = self.key.shape
        if self.key.shape != (batch, key_heads, keys, size) or heads % key_heads:
            raise ValueError("the key's shape does not fit the query's")
        if self.value.shape[:3] != self.key.shape[:3]:
            raise ValueError("the value's shape does not fit the key's")
        if self.pattern and not self.mask:
            raise ValueError("a pattern needs a mask")
        if self.mask:
            self._check_mask(self.mask, (batch, heads, queries, keys))

    def _check_mask(self, mask: Tensor, scores: tuple[int, ...]) -> None:
        sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
        if not 2 <= len(mask.shape) <= 4 or any(own not in (1, full) for own, full in sizes):
            raise ValueError("the mask's shape does not fit the scores'")
        if self.is_causal:
            raise ValueError("is_causal takes no mask")
        if mask.dtype == "bool" and not self.pattern:
            raise ValueError("a boolean mask needs a pattern")
        if mask.dtype not in ("bool", self.query.dtype):
            raise ValueError("the mask needs the query's dtype, or bool")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.query, self.key, self.value

    @property
    def products(self) -> int:
        return math.prod(self.query.shape) * self.key.shape[2] * 2

    def __str__(self) -> str:
        parts = [f"{self._name('attention')} {self.query}"]
        if self.key.shape != self.query.shape:
            parts.append(f"keys {self.key}")
        if self.is_causal:
            parts.append("causal")
        elif self.mask:
            parts.append(f"{self.pattern} mask" if self.pattern else "bias")
        if self.values != "normal":
            parts.append(self.values.replace("-", " "))
        return ", ".join(parts)

    def traits(self) -> Iterator[str]:
        yield from super().traits()
        _, heads, queries, size = self.query.shape
        _, key_heads, keys, _ = self.key.shape
        yield f"head size {size}"
        yield "a head size over 128" if size > 128 else "a head size up to 128"
        yield "a head size over 64" if size > 64 else "a head size up to 64"
        if heads != key_heads:
            yield "grouped heads"
        if self.values == "large":
            yield "large values"
        elif self.values != "normal":
            yield f"very {self.values.replace('-', ' ')}"
        yield "is_causal" if self.is_causal else "no is_causal"
        yield "a mask tensor" if self.mask else "no mask tensor"
        if self.mask:
            yield "a boolean mask" if self.mask.dtype == "bool" else "an additive mask"
        yield "one query" if queries == 1 else "several queries"
        yield from _length_traits("query", queries)
        yield from _length_traits("key", keys)


def _length_traits(name: str, length: int) -> Iterator[str]:
    for bound in _LONG:
        side = f"of {bound} or more" if length >= bound else f"under {bound}"
        yield f"a {name} length {side}"
    for tile in _TILES:
        if length % tile:
            yield f"a {name} length that is no multiple of {tile}"
            yield f"a {name} length of {length % tile} more than a multiple of {tile}"
        else:
            yield f"a {name} length that is a multiple of {tile}"


class Convolution(_Call, frozen=True, tag="convolution"):
    """`torch.convolution`, in one to three dimensions. Each list has a number for each."""

    input: Tensor
    weight: Tensor
    stride: tuple[Size, ...]
    padding: tuple[Offset, ...]
    dilation: tuple[Size, ...]
    groups: Size = 1
    tf32: bool = False

    def __post_init__(self) -> None:
        self._require_one_dtype()
        ranks = {len(each.shape) - 2 for each in self.operands}
        ranks |= {len(each) for each in (self.stride, self.padding, self.dilation)}
        if len(ranks) > 1 or not self.stride:
            raise ValueError("its tensors and lists need the same number of dimensions")
        filters, channels, *_ = self.weight.shape
        if self.input.shape[1] != channels * self.groups or filters % self.groups:
            raise ValueError("its channels do not fit its groups")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.input, self.weight

    @property
    def products(self) -> int:
        positions = self.input.shape[0] * math.prod(self.input.shape[2:]) // math.prod(self.stride)
        return positions * math.prod(self.weight.shape)

    def __str__(self) -> str:
        return f"{self._name('convolution')} {self.input} by {self.weight}"

    def traits(self) -> Iterator[str]:
        yield f"a {len(self.stride)}D convolution"
        yield from super().traits()
        yield f"a {'x'.join(map(str, self.weight.shape[2:]))} filter"
        yield "groups" if self.groups > 1 else "one group"
        yield f"stride {max(self.stride)}"
        yield f"dilation {max(self.dilation)}"


class Matmul(_Call, frozen=True, tag="matmul"):
    """`torch.matmul`, of two matrices or of two batches of them."""

    left: Tensor
    right: Tensor
    tf32: bool = False

    def __post_init__(self) -> None:
        self._require_one_dtype()
        left, right = self.left.shape, self.right.shape
        if min(len(left), len(right)) < 2 or (*left[:-2], left[-1]) != right[:-1]:
            raise ValueError("the shapes of left and right do not fit")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.left, self.right

    @property
    def products(self) -> int:
        return math.prod(self.left.shape) * self.right.shape[-1]

    def __str__(self) -> str:
        return f"{self._name('matmul')} {self.left} by {self.right}"

    def traits(self) -> Iterator[str]:
        yield "a batched product" if len(self.left.shape) > 2 else "a matrix product"
        yield from super().traits()
        if any(size % 8 for size in (*self.left.shape[-2:], self.right.shape[-1])):
            yield "a size that is no multiple of 8"


Call = Attention | Convolution | Matmul


def call_name(key: CallKey) -> str:
    return f"{key[0]}:{key[1]}"
