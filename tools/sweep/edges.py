"""The edges of convolutions, matrix products, RNNs and norms, each kind in every precision."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from wheelbisect.calls import Convolution, Dtype, Matmul, Norm, Rnn, Tensor

Shape = tuple[int, ...]
BOTH = (False, True)
# Each dtype, and whether TF32 is allowed.
PRECISIONS: tuple[tuple[Dtype, bool], ...] = (
    ("float16", False),
    ("bfloat16", False),
    ("float32", True),
    ("float32", False),
)
_OVER_32_BITS = 2**31 + 2**24


def channels(shape: Shape, dtype: Dtype, is_last: bool) -> Tensor:
    if not is_last:
        return Tensor(shape, dtype)
    inner = [shape[1] * math.prod(shape[at + 1 :]) for at in range(2, len(shape))]
    return Tensor(shape, dtype, (math.prod(shape[1:]), 1, *inner))


def convolution(
    shape: Shape,
    filters: int,
    taps: int | Shape,
    dtype: Dtype,
    is_last: bool = False,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    transposed: bool = False,
    **options: Any,
) -> Convolution:
    """Padded to keep its size, before the stride."""
    rank = len(shape) - 2
    taps = (taps,) * rank if isinstance(taps, int) else taps
    ends = (shape[1], filters // groups) if transposed else (filters, shape[1] // groups)
    return Convolution(
        channels(shape, dtype, is_last),
        channels((*ends, *taps), dtype, is_last and rank > 1),
        stride=(stride,) * rank,
        padding=tuple(dilation * (each - 1) // 2 for each in taps),
        dilation=(dilation,) * rank,
        groups=groups,
        output_padding=(stride - 1,) * rank if transposed else None,
        strided_upstream=is_last and options.get("backward", False),
        **options,
    )


def _kinds_of_convolution() -> Iterator[tuple[Shape, int, int | Shape, dict[str, Any]]]:
    """The input's shape, how many filters there are, their size, and the rest."""
    image, sound, clip = (4, 64, 28, 28), (4, 64, 500), (2, 32, 8, 14, 14)
    for shape in (sound, image, clip):
        width = shape[1]
        yield shape, width, 3, {"groups": width}
        yield shape, width, 3, {"groups": 8, "stride": 2}
        yield shape, width, 3, {"dilation": 3}
        yield shape, width, 3, {"dilation": 2, "stride": 2}
        yield shape, width // 2, 3, {"stride": 2, "transposed": True}
        yield shape, width, 3, {"deterministic": True}
    yield image, 128, 5, {"groups": 64}  # two filters for each channel
    yield image, 64, 3, {"dilation": 2, "deterministic": True}
    yield image, 64, 4, {"groups": 4, "stride": 2, "transposed": True}
    for taps in (13, 31, 51):
        yield (2, 32, 56, 56), 32, taps, {"groups": 32}
    yield (1, 2, 64, 64), 2, 63, {}
    yield (2, 8, 4000), 8, 1025, {}
    yield (2, 64, 32, 32), 64, (1, 21), {}
    # Odd and unaligned sizes, and each dimension at 1.
    for width, filters in ((1, 32), (32, 1), (3, 5), (65, 63)):
        yield (3, width, 27, 29), filters, 3, {}
    yield (1, 64, 1, 1), 64, 3, {}
    yield (5, 64, 1, 97), 64, 3, {}
    yield (191, 96, 299), 96, 1, {}
    yield (1, 7, 3, 15, 17), 9, 3, {}
    yield (2, 32, 1, 14, 14), 32, 3, {}


def convolutions() -> Iterator[Convolution]:
    for shape, filters, taps, options in _kinds_of_convolution():
        for (dtype, tf32), is_last, backward in product(PRECISIONS, BOTH, BOTH):
            yield convolution(
                shape, filters, taps, dtype, is_last, tf32=tf32, backward=backward, **options
            )
    # A batch past a grid's 65,535 blocks, and an input past 32-bit indexes.
    for is_last in BOTH:
        yield convolution((2**16 + 1, 8, 2, 2), 8, 1, "float16", is_last, groups=8)
    yield convolution((_OVER_32_BITS // 2**24, 64, 512, 512), 8, 3, "float16", stride=2)


def matrix(shape: Shape, dtype: Dtype, by_columns: bool = False, gap: int = 0) -> Tensor:
    *batch, rows, columns = shape
    strides = (1, rows + gap) if by_columns else (columns + gap, 1)
    if not by_columns and not gap:
        return Tensor(shape, dtype)
    whole = columns * (rows + gap) if by_columns else rows * (columns + gap)
    return Tensor(shape, dtype, (*(whole for _ in batch), *strides))


def products() -> Iterator[Matmul | Rnn]:
    # (batch, rows, terms, columns): square, unaligned, each size at 1, thin, and deep.
    sizes: list[Shape] = [(n, n, n) for n in (127, 128, 129, 1000, 1023, 2048)]
    sizes += [(1, 2048, 2048), (2048, 1, 2048), (2048, 2048, 1), (2, 4096, 4096), (17, 16, 16)]
    sizes += [(2**21 + 1, 2, 2), (7, 100_000, 100), (64, 14_000, 1536), (4096, 64, 4096)]
    sizes += [(2, 512, 512, 512), (1536, 96, 16, 96), (2**16 + 1, 4, 4, 4), (32, 1, 129, 77)]
    for (*batch, rows, terms, columns), (dtype, tf32) in product(sizes, PRECISIONS):
        for first, second in product(BOTH, BOTH):
            left = matrix((*batch, rows, terms), dtype, first)
            yield Matmul(left, matrix((*batch, terms, columns), dtype, second), tf32=tf32)
    yield from _products_with_options()
    yield from _products_of_8_bits()
    rows = _OVER_32_BITS // 1024
    yield Matmul(matrix((rows, 1024), "bfloat16"), matrix((1024, 8), "bfloat16"))
    yield from _rnns()


def _products_with_options() -> Iterator[Matmul]:
    for (dtype, tf32), rows in product(PRECISIONS, (1, 33, 1024)):
        left, right = matrix((rows, 768), dtype), matrix((768, 3072), dtype, by_columns=True)
        for activation in (None, "relu", "gelu"):
            yield Matmul(left, right, Tensor((3072,), dtype), activation, tf32=tf32)
        yield Matmul(left, right, matrix((rows, 3072), dtype), tf32=tf32)
        yield Matmul(matrix((rows, 768), dtype, gap=1), right, tf32=tf32)
        yield Matmul(matrix((rows * 256, 19), dtype), Tensor((19,), dtype), tf32=tf32)
    for dtype, _ in PRECISIONS[:2]:
        deep = matrix((16, 2**16), dtype), matrix((2**16, 64), dtype)
        yield Matmul(*deep, reduced_precision=False)


def _products_of_8_bits() -> Iterator[Matmul]:
    sizes = (17, 16, 16), (32, 4096, 4096), (1000, 1040, 1008), (2048, 2048, 2048)
    for rows, terms, columns in sizes:
        for by_columns in BOTH:
            yield Matmul(
                matrix((rows, terms), "int8"), matrix((terms, columns), "int8", by_columns)
            )
        left, right = (
            matrix((rows, terms), "float8_e4m3fn"),
            matrix((terms, columns), "float8_e4m3fn", True),
        )
        for fast_sums in BOTH:
            yield Matmul(left, right, fast_sums=fast_sums)
            yield Matmul(left, right, fast_sums=fast_sums, scales="row")
        yield Matmul(left, right, Tensor((columns,), "float16"), result="float16")
        yield Matmul(matrix((rows, terms), "float8_e5m2"), right, result="float32")


def _rnns() -> Iterator[Rnn]:
    for (dtype, tf32), backward in product(PRECISIONS, BOTH):
        options: dict[str, Any] = {"tf32": tf32, "backward": backward}
        usual = Tensor((16, 32, 256), dtype)
        yield Rnn("lstm", usual, 512, layers=2, **options)
        yield Rnn("lstm", usual, 256, projection=128, **options)
        yield Rnn("lstm", Tensor((16, 1, 80), dtype), 129, bidirectional=True, **options)
        yield Rnn("gru", usual, 256, packed=300, **options)
        yield Rnn("tanh", Tensor((1, 8, 33), dtype), 64, **options)


def norms() -> Iterator[Norm]:
    shapes: list[Shape] = [(256, 1024), (8, 80, 999), (8, 64, 28, 28), (3, 65, 27, 29)]
    shapes += [(64, 1, 32, 32), (64, 256, 1, 1), (1, 32, 64, 64), (2, 32, 8, 14, 14)]
    shapes += [(2**16 + 1, 1, 2)]
    for shape, (dtype, _) in product(shapes, PRECISIONS[:3]):
        weight = Tensor(shape[1:2], "float32")
        for is_last in BOTH if len(shape) > 3 else (False,):
            given = channels(shape, dtype, is_last), weight, weight
            yield Norm("batch", *given)
            yield Norm("batch", *given, training=True)
            yield Norm("batch", *given, training=True, backward=True, strided_upstream=is_last)
    for (dtype, _), backward in product(PRECISIONS[:3], BOTH):
        for rows, width in ((1, 4096), (4096, 65), (33, 16_385)):
            values, weight = Tensor((rows, width), dtype), Tensor((width,), dtype)
            yield Norm("layer", values, weight, weight, backward=backward)
            yield Norm("rms", values, weight, backward=backward)
        for groups in (1, 11, 66):
            yield Norm("group", Tensor((3, 66, 27, 29), dtype), groups=groups, backward=backward)
