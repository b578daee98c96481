"""Attention in the shapes of published models, and at its edges."""

from collections.abc import Iterator
from itertools import product
from typing import Literal

from wheelbisect.calls import Attention, Dtype, Pattern, Tensor, Values

Layout = Literal["contiguous", "tokens", "packed", "cache"]
# `is_causal`, a bias, or a mask of that pattern which is boolean or `additive`.
Mask = Literal["", "is_causal", "bias", "additive"] | Pattern
BOTH = (False, True)


def tensor(shape: tuple[int, int, int, int], dtype: Dtype, layout: Layout) -> Tensor:
    """`tokens` is what a projection gives, `packed` a fused one, and `cache` a longer buffer."""
    _, heads, length, size = shape
    strides = {
        "contiguous": None,
        "tokens": (length * heads * size, size, heads * size, 1),
        "packed": (3 * length * heads * size, size, 3 * heads * size, 1),
        "cache": (heads * (length + 256) * size, (length + 256) * size, size, 1),
    }
    return Tensor(shape, dtype, strides[layout])


def attention(
    shape: tuple[int, int, int, int],
    keys: int = 0,
    *,
    key_heads: int = 0,
    value_size: int = 0,
    dtype: Dtype = "bfloat16",
    mask: Mask = "",
    layouts: tuple[Layout, Layout, Layout] = ("contiguous",) * 3,
    values: Values = "normal",
    backward: bool = False,
) -> Attention:
    batch, heads, queries, size = shape
    keys, key_heads = keys or queries, key_heads or heads
    made, pattern = None, None
    if mask == "bias":
        made = Tensor((1, heads, queries, keys), dtype)
    elif mask == "additive":
        made, pattern = Tensor((batch, 1, queries, keys), dtype), "causal"
    elif mask and mask != "is_causal":
        made = Tensor((batch, 1, 1 if mask == "padding" else queries, keys), "bool")
        pattern = mask
    return Attention(
        tensor(shape, dtype, layouts[0]),
        tensor((batch, key_heads, keys, size), dtype, layouts[1]),
        tensor((batch, key_heads, keys, value_size or size), dtype, layouts[2]),
        made,
        pattern,  # type: ignore[arg-type]
        is_causal=mask == "is_causal",
        backends=("cudnn",),
        values=values,
        backward=backward,
    )


TOKENS: tuple[Layout, Layout, Layout] = ("tokens",) * 3
# (batch, heads, queries, head size), keys, key heads, dtype and mask.
MODELS: dict[str, tuple[tuple[int, int, int, int], int, int, Dtype, Mask]] = {
    "Whisper base": ((1, 8, 1500, 64), 0, 0, "float16", ""),
    "Whisper large": ((8, 20, 1500, 64), 0, 0, "float16", ""),
    "Whisper large, its decoder": ((8, 20, 448, 64), 0, 0, "float16", "is_causal"),
    "Whisper large, across": ((8, 20, 448, 64), 1500, 0, "float16", ""),
    "wav2vec 2.0": ((8, 12, 499, 64), 0, 0, "float16", ""),
    "Conformer": ((8, 8, 375, 64), 0, 0, "bfloat16", "bias"),
    "ViT-B/16": ((64, 12, 197, 64), 0, 0, "bfloat16", ""),
    "CLIP ViT-L/14": ((16, 16, 577, 64), 0, 0, "float16", ""),
    "ViT-H/14": ((16, 16, 257, 80), 0, 0, "bfloat16", ""),
    "DINOv2": ((8, 16, 1370, 64), 0, 0, "bfloat16", ""),
    "SigLIP": ((8, 16, 729, 72), 0, 0, "bfloat16", ""),
    "Swin": ((512, 3, 49, 32), 0, 0, "bfloat16", "bias"),
    "BERT, short": ((32, 12, 128, 64), 0, 0, "bfloat16", "padding"),
    "BERT, long": ((16, 12, 512, 64), 0, 0, "bfloat16", "padding"),
    "T5": ((8, 12, 512, 64), 0, 0, "bfloat16", "bias"),
    "GPT-2": ((8, 12, 1024, 64), 0, 0, "bfloat16", "is_causal"),
    "Llama 2 7B": ((1, 32, 2048, 128), 0, 0, "bfloat16", "is_causal"),
    "Llama 3 8B, short": ((4, 32, 512, 128), 0, 8, "bfloat16", "is_causal"),
    "Llama 3 8B, long": ((1, 32, 4096, 128), 0, 8, "bfloat16", "is_causal"),
    "Llama 3.2 1B": ((2, 32, 2048, 64), 0, 8, "bfloat16", "is_causal"),
    "Qwen2.5 0.5B, padded": ((4, 14, 1000, 64), 0, 2, "bfloat16", "causal"),
    "Mistral 7B": ((1, 32, 2048, 128), 0, 8, "bfloat16", "window"),
    "Phi-3": ((1, 32, 2048, 96), 0, 0, "bfloat16", "is_causal"),
    "Gemma 2": ((1, 8, 2048, 256), 0, 4, "bfloat16", "is_causal"),
    "Stable Diffusion 1.5, top": ((2, 8, 4096, 40), 0, 0, "float16", ""),
    "Stable Diffusion 1.5, middle": ((2, 8, 1024, 80), 0, 0, "float16", ""),
    "Stable Diffusion 1.5, bottom": ((2, 8, 256, 160), 0, 0, "float16", ""),
    "Stable Diffusion 1.5, text": ((2, 8, 4096, 40), 77, 0, "float16", ""),
    "SDXL, top": ((2, 10, 4096, 64), 0, 0, "float16", ""),
    "SDXL, middle": ((2, 20, 1024, 64), 0, 0, "float16", ""),
    "SDXL, text": ((2, 10, 4096, 64), 77, 0, "float16", ""),
    "Stable Diffusion 3": ((1, 24, 4250, 64), 0, 0, "bfloat16", ""),
    "FLUX.1": ((1, 24, 4608, 128), 0, 0, "bfloat16", ""),
    "DiT-XL": ((32, 16, 256, 72), 0, 0, "bfloat16", ""),
}


# Each backward kernel takes seconds to compile, and the edges have ones much like these.
FORWARD_ONLY = ("Stable Diffusion 1.5", "Gemma 2", "Mistral 7B")


def models() -> Iterator[Attention]:
    for name, (shape, keys, key_heads, dtype, mask) in MODELS.items():
        for backward in (False,) if name.startswith(FORWARD_ONLY) else BOTH:
            yield attention(
                shape,
                keys,
                key_heads=key_heads,
                dtype=dtype,
                mask=mask,
                layouts=TOKENS,
                backward=backward,
            )
    for backward in BOTH:  # DeepSeek's latent attention
        yield attention((1, 16, 2048, 192), value_size=128, mask="is_causal", backward=backward)
    # Decoding: Llama 3 8B, Llama 3.2 1B and Qwen2.5 0.5B, with one new token or a chunk.
    cached: tuple[Layout, Layout, Layout] = "tokens", "cache", "cache"
    for heads, key_heads, size in ((32, 8, 128), (32, 8, 64), (14, 2, 64)):
        for batch, queries, keys in ((1, 1, 513), (1, 1, 8191), (8, 1, 2047), (1, 512, 4096)):
            shape, mask = (batch, heads, queries, size), "causal" if queries > 1 else ""
            yield attention(shape, keys, key_heads=key_heads, layouts=cached, mask=mask)
    yield attention((8, 20, 1, 64), 1500, dtype="float16", layouts=TOKENS)  # Whisper's


def edges() -> Iterator[Attention]:
    masks: tuple[Mask, ...] = "", "is_causal", "causal"
    tiles = 64, 128, 192, 256, 320, 1024, 1088
    for tile, offset, mask, backward in product(tiles, (-1, 0, 1), masks, BOTH):
        yield attention((2, 4, tile + offset, 64), mask=mask, backward=backward)
    others: tuple[tuple[Dtype, int], ...] = ("float16", 64), ("bfloat16", 128)
    for (dtype, size), tile, offset, backward in product(others, tiles[:3], (-1, 0, 1), BOTH):
        yield attention((2, 4, tile + offset, size), dtype=dtype, backward=backward)
    for queries, keys, size, backward in product((1, 2), (63, 64, 65, 128, 129), (64, 128), BOTH):
        yield attention((2, 4, queries, size), keys, backward=backward)
    for (queries, keys), backward in product(((64, 200), (200, 64)), BOTH):
        yield attention((2, 4, queries, 64), keys, mask="is_causal", backward=backward)
    for size, length, backward in product((32, 48, 64, 96, 128), (257, 1024), BOTH):
        yield attention((2, 8, length, size), backward=backward)
    for size, backward in product((192, 256), BOTH):  # whose every kernel takes seconds to compile
        yield attention((2, 8, 257, size), backward=backward)
    for size, length, mask in product((64, 128), (2048, 3072, 4608, 8192), masks[:2]):
        yield attention((1, 8 if length > 4608 else 24, length, size), mask=mask)
    for key_heads, length, backward in product((1, 2, 3), (128, 257), BOTH):
        yield attention((2, 6, length, 64), key_heads=key_heads, backward=backward)
    kinds: tuple[Mask, ...] = "all", "padding", "window", "random", "additive", "bias"
    for mask, length, backward in product(kinds, (127, 192, 256), BOTH):
        yield attention((2, 4, length, 64), mask=mask, backward=backward)
    layouts: tuple[Layout, ...] = "tokens", "packed", "cache"
    for layout, which, backward in product(layouts, range(4), BOTH):
        own = tuple(layout if which in (at, 3) else "contiguous" for at in range(3))
        yield attention((2, 4, 261, 64), layouts=own, backward=backward)  # type: ignore[arg-type]


def hard_values() -> Iterator[Attention]:
    """A backward pass checks its forward pass too."""
    kinds: tuple[Values, ...] = "large", "negative-scores", "positive-scores"
    masks: tuple[Mask, ...] = "", "is_causal", "causal"
    for values, length, mask in product(kinds, (64, 127, 128, 129, 192, 256, 320), masks):
        yield attention((2, 4, length, 64), mask=mask, values=values, backward=True)
    others: tuple[tuple[Dtype, int], ...] = ("float16", 64), ("bfloat16", 128)
    for values, (dtype, size), length in product(kinds, others, (64, 128, 129, 192, 257)):
        yield attention((2, 4, length, size), dtype=dtype, values=values, backward=True)
    for values, queries, keys, backward in product(kinds, (1, 100), (128, 192), BOTH):
        # The gradients of a single query with one large score are all rounding error.
        if (values, queries, backward) != ("large", 1, True):
            yield attention((2, 4, queries, 64), keys, values=values, backward=backward)


def calls() -> list[Attention]:
    return [*models(), *edges(), *hard_values()]
