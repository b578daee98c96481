"""One call into a GPU library, as a line of a calls file has it. It holds no values or code."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT = 1

Size = Annotated[int, Meta(ge=1, le=2**40)]
Offset = Annotated[int, Meta(ge=0, le=2**40)]
Dtype = Literal[
    "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "int8", "bool"
]
Backend = Literal["cudnn", "flash", "efficient", "math"]
Values = Literal["normal", "large", "negative-scores", "positive-scores"]
Pattern = Literal["all", "causal", "padding", "window", "random"]
CallKey = tuple[str, int]  # a case, and a line of its file

_FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_SHORT = {**_FLOATS, "float8_e4m3fn": "fp8", "float8_e5m2": "fp8", "int8": "int8"}
_TILES = (64, 128)  # the lengths in which attention kernels work
_LONG = (256, 1024, 4096)


class _Line(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class RecordedJob(Struct, frozen=True, omit_defaults=True):
    """The run from which a file was recorded."""

    seconds: Annotated[float, Meta(gt=0)]
    processes: Size = 1  # that made calls
    gpu_seconds: Annotated[float, Meta(gt=0)] | None = None  # of all their kernels
    covered: Annotated[float, Meta(ge=0, le=1)] | None = None  # the calls' share of that

    def without_share(self) -> "RecordedJob":
        """For a run of only some of the calls, whose share is not known."""
        return RecordedJob(self.seconds, self.processes, self.gpu_seconds)


class Header(Struct, omit_defaults=True):
    wheelbisect_calls: int
    job: RecordedJob | None = None


class Tensor(_Line, frozen=True):
    shape: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=5)]
    dtype: Dtype
    strides: tuple[Offset, ...] | None = None  # contiguous if not given
    grad: bool = False  # it requires a gradient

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
    strided_upstream: bool = False  # the result's gradient is laid out as the result is
    tf32: bool = False
    count: Size = 1

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Its operands, by name."""
        raise NotImplementedError

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(self.tensors.values())

    @property
    def learned(self) -> list[str]:
        """The operands that require a gradient. A backward pass that marks none means all."""
        marked = [name for name, each in self.tensors.items() if each.grad]
        return list(self.tensors) if self.backward and not marked else marked

    @property
    def dtype(self) -> str:
        return _SHORT[self.operands[0].dtype]

    @property
    def size(self) -> int:
        """The elements of its largest tensor."""
        return max(each.span for each in self.operands)

    def _require_one_dtype(self) -> None:
        if {each.dtype for each in self.operands} != {self.operands[0].dtype} & _FLOATS.keys():
            raise ValueError("its operands need one floating-point dtype")

    def _name(self, operator: str) -> str:
        direction = " backward" if self.backward else ""
        return f"{operator}{direction} {'tf32' if self.tf32 else self.dtype}"

    def traits(self) -> Iterator[str]:
        """What it may have in common with other calls, with the plainest first."""
        yield "a backward pass" if self.backward else "a forward pass"
        yield "tf32" if self.tf32 else self.dtype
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
    dropout: Annotated[float, Meta(gt=0, lt=1)] | None = None
    backends: tuple[Backend, ...] = ()  # from which torch may choose. With none, it has all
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
        if mask.dtype not in ("bool", "float32", self.query.dtype):
            raise ValueError("the mask needs the query's dtype, float32 or bool")
        if mask.grad and mask.dtype == "bool":
            raise ValueError("a boolean mask has no gradient")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {"query": self.query, "key": self.key, "value": self.value}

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
    """A convolution in one to three dimensions. Each list has a number for each."""

    input: Tensor
    weight: Tensor
    stride: tuple[Size, ...]
    padding: tuple[Offset, ...]
    dilation: tuple[Size, ...]
    groups: Size = 1
    output_padding: tuple[Offset, ...] | None = None  # if given, it is transposed
    deterministic: bool = False
    benchmark: bool = False
    cudnn: bool = True

    def __post_init__(self) -> None:
        self._require_one_dtype()
        lists = self.stride, self.padding, self.dilation, self.output_padding or self.stride
        ranks = {len(each.shape) - 2 for each in self.operands} | set(map(len, lists))
        if len(ranks) > 1 or not self.stride or self.output_padding == ():
            raise ValueError("its tensors and lists need the same number of dimensions")
        first, second, *_ = self.weight.shape
        channels = first if self.output_padding else second * self.groups
        if self.input.shape[1] != channels or first % self.groups:
            raise ValueError("its channels do not fit its groups")
        if min(self.result_shape) < 1:
            raise ValueError("its filter does not fit its input")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {"input": self.input, "weight": self.weight}

    @property
    def result_shape(self) -> tuple[int, ...]:
        batch, _, *lengths = self.input.shape
        first, second, *taps = self.weight.shape
        sizes = [batch, second * self.groups if self.output_padding else first]
        for at, length in enumerate(lengths):
            reach = self.dilation[at] * (taps[at] - 1) + 1 - 2 * self.padding[at]
            if self.output_padding:
                sizes.append((length - 1) * self.stride[at] + reach + self.output_padding[at])
            else:
                sizes.append((length - reach) // self.stride[at] + 1)
        return tuple(sizes)

    @property
    def size(self) -> int:
        return max(super().size, math.prod(self.result_shape))

    @property
    def products(self) -> int:
        batch, _, *lengths = self.input.shape if self.output_padding else self.result_shape
        return batch * math.prod(lengths) * math.prod(self.weight.shape)

    def __str__(self) -> str:
        name = "transposed convolution" if self.output_padding else "convolution"
        parts = [f"{self._name(name)} {self.input} by {self.weight}"]
        for word, numbers in (("stride", self.stride), ("dilation", self.dilation)):
            if max(numbers) > 1:
                parts.append(f"{word} {max(numbers)}")
        if _is_channels_last(self.input):
            parts.append("channels last")
        return ", ".join(parts)

    def traits(self) -> Iterator[str]:
        yield f"a {len(self.stride)}D convolution"
        yield from super().traits()
        yield "channels last" if _is_channels_last(self.input) else "channels first"
        yield f"a {'x'.join(map(str, self.weight.shape[2:]))} filter"
        yield "groups" if self.groups > 1 else "one group"
        if 1 < self.groups == self.input.shape[1]:
            yield "a group for each channel"
        yield "a transposed filter" if self.output_padding else "no transposed filter"
        yield f"stride {max(self.stride)}"
        yield "dilation" if max(self.dilation) > 1 else "no dilation"
        yield "a batch of 1" if self.input.shape[0] == 1 else "a batch of several"
        if any(size % 8 for size in (self.input.shape[1], self.result_shape[1])):
            yield "channels that are no multiple of 8"
        if self.deterministic:
            yield "deterministic set"


def _is_channels_last(tensor: Tensor) -> bool:
    return bool(tensor.strides and tensor.strides[1] == 1 < tensor.shape[1])


class Matmul(_Call, frozen=True, tag="matmul"):
    """A product of two matrices, of two batches of them, or of a matrix and a vector."""

    left: Tensor
    right: Tensor
    bias: Tensor | None = None
    activation: Literal["relu", "gelu"] | None = None
    reduced_precision: bool = True  # whether partial sums may be kept in 16 bits
    # Of FP8:
    result: Literal["float16", "bfloat16", "float32"] = "bfloat16"
    scales: Literal["tensor", "row"] = "tensor"
    fast_sums: bool = False

    def __post_init__(self) -> None:
        left, right = self.left.shape, self.right.shape
        ranks = len(left), len(right)
        inner = right[:-1] or right
        if ranks not in ((2, 1), (2, 2), (3, 3)) or (*left[:-2], left[-1]) != inner:
            raise ValueError("the shapes of left and right do not fit")
        if self.bias:
            sizes = zip(reversed(self.bias.shape), reversed(self.result_shape), strict=False)
            if len(self.bias.shape) > ranks[1] or any(own not in (1, full) for own, full in sizes):
                raise ValueError("the bias's shape does not fit the result's")
        if self.activation and not (self.bias and ranks == (2, 2) and not self.backward):
            raise ValueError("an activation needs two matrices, a bias and a forward pass")
        kinds = {_SHORT.get(each.dtype) for each in (self.left, self.right)}
        if kinds not in ({"fp8"}, {"int8"}):
            self._require_one_dtype()
        elif ranks != (2, 2) or self.learned or self.activation:
            raise ValueError("8-bit operands are two matrices, with no gradient or activation")
        elif self.bias and (self.dtype == "int8" or self.bias.dtype not in _FLOATS):
            raise ValueError("int8 takes no bias, and FP8 one of 16 or 32 bits")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return _given(left=self.left, right=self.right, bias=self.bias)

    @property
    def result_shape(self) -> tuple[int, ...]:
        columns = self.right.shape[1:][-1:]
        return *self.left.shape[:-1], *columns

    @property
    def size(self) -> int:
        return max(super().size, math.prod(self.result_shape))

    @property
    def products(self) -> int:
        return math.prod(self.result_shape) * self.left.shape[-1]

    def __str__(self) -> str:
        text = f"{self._name('matmul')} {self.left} by {self.right}"
        return ", ".join(filter(None, [text, "bias" if self.bias else "", self.activation]))

    def traits(self) -> Iterator[str]:
        yield "a batched product" if len(self.left.shape) > 2 else "a single product"
        yield from super().traits()
        yield "a bias" if self.bias else "no bias"
        for name, each in (("left", self.left), ("right", self.right)):
            is_transposed = each.strides and each.strides[-1] != 1
            yield f"a {name} operand by {'columns' if is_transposed else 'rows'}"
        rows, terms = self.left.shape[-2:]
        yield "up to 16 rows" if rows <= 16 else "over 16 rows"
        yield "4096 terms or more" if terms >= 4096 else "under 4096 terms"
        if any(size % 8 for size in (rows, terms, self.right.shape[-1])):
            yield "a size that is no multiple of 8"


class Norm(_Call, frozen=True, tag="norm"):
    kind: Literal["batch", "group", "layer", "rms"]
    input: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False  # a batch norm takes the batch's own statistics
    groups: Size = 1
    dimensions: Size = 1  # the last ones, over which a layer or RMS norm goes

    def __post_init__(self) -> None:
        shape, is_by_channel = self.input.shape, self.kind in ("batch", "group")
        if any(each.dtype not in _FLOATS for each in self.operands):
            raise ValueError("its operands need floating-point dtypes")
        if len(shape) < (2 if is_by_channel else self.dimensions):
            raise ValueError("its input has too few dimensions")
        own = shape[1:2] if is_by_channel else shape[-self.dimensions :]
        if any(each.shape != own for each in self.operands[1:]):
            raise ValueError("the weight's or bias's shape does not fit the input's")
        if self.kind == "group" and shape[1] % self.groups:
            raise ValueError("its channels do not fit its groups")
        if self.kind == "rms" and self.bias:
            raise ValueError("an RMS norm takes no bias")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return _given(input=self.input, weight=self.weight, bias=self.bias)

    @property
    def products(self) -> int:
        return math.prod(self.input.shape)

    def __str__(self) -> str:
        text = f"{self._name(f'{self.kind} norm')} {self.input}"
        if self.kind == "batch" and not self.training:
            text += ", evaluation mode"
        return f"{text}, channels last" if _is_channels_last(self.input) else text

    def traits(self) -> Iterator[str]:
        yield f"a {self.kind} norm"
        yield from super().traits()
        yield f"{len(self.input.shape)} dimensions"
        if self.kind == "batch":
            yield "training mode" if self.training else "evaluation mode"


class Rnn(_Call, frozen=True, tag="rnn"):
    """A recurrent network, on an input that is [length, batch, features]."""

    kind: Literal["lstm", "gru", "tanh", "relu"]
    input: Tensor
    hidden: Size
    layers: Annotated[int, Meta(ge=1, le=1024)] = 1
    projection: Offset = 0
    bidirectional: bool = False
    has_biases: bool = True
    batch_first: bool = False
    training: bool = False
    packed: Size | None = None  # how many steps its sequences have in all, if they are packed

    def __post_init__(self) -> None:
        self._require_one_dtype()
        if len(self.input.shape) != 3:
            raise ValueError("its input needs three sizes")
        if self.projection and (self.kind != "lstm" or self.projection >= self.hidden):
            raise ValueError("a projection needs an LSTM of a larger hidden size")
        length, batch, _ = self.input.shape
        if self.packed and (self.batch_first or not length + batch <= self.packed + 1):
            raise ValueError("its packed steps do not fit its input")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {"input": self.input}

    @property
    def products(self) -> int:
        length, batch, features = self.input.shape
        return length * batch * 4 * self.hidden * (features + self.hidden) * self.layers

    def __str__(self) -> str:
        return f"{self._name(self.kind)} {self.input}, {self.layers} x {self.hidden}"

    def traits(self) -> Iterator[str]:
        yield f"{self.kind} cells"
        yield from super().traits()
        yield "two directions" if self.bidirectional else "one direction"
        yield f"hidden size {self.hidden}"
        if self.packed:
            yield "packed sequences"


Call = Attention | Convolution | Matmul | Norm | Rnn


def _given(**tensors: Tensor | None) -> dict[str, Tensor]:
    return {name: each for name, each in tensors.items() if each}


def call_name(key: CallKey) -> str:
    return f"{key[0]}:{key[1]}"
