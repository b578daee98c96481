# /// script
# dependencies = ["torch>=2.2"]
# ///
"""Matrix products, which torch hands to cuBLAS and, with a fused bias, to cuBLASLt."""

import os
from collections.abc import Callable
from typing import Any
from unittest import SkipTest

import torch
from torch import bfloat16, float16, float32

Call = Callable[[], object]
_CPU_LENGTH = 48


def bench_square_fp32(device: str) -> Call:
    """[2048,2048] by [2048,2048]."""
    return _fp32_product(device, 2048, "highest")


def bench_square_tf32(device: str) -> Call:
    """[4096,4096] by [4096,4096]."""
    _require_ampere(device, "TF32")
    return _fp32_product(device, 4096, "high")


def bench_square_fp16(device: str) -> Call:
    """[4096,4096] by [4096,4096]."""
    left, right = _random(device, float16, (4096, 4096), (4096, 4096))
    return lambda: left @ right


def bench_square_bf16(device: str) -> Call:
    """[4096,4096] by [4096,4096]."""
    left, right = _random(device, bfloat16, (4096, 4096), (4096, 4096))
    return lambda: left @ right


def bench_skinny_fp16(device: str) -> Call:
    """[8,8192] by [8192,28672]: a few rows against a large weight, as in decoding."""
    rows, weight = _random(device, float16, (8, 8192), (28672, 8192))
    return lambda: rows @ weight.T


def bench_batched_bf16(device: str) -> Call:
    """[256,512,512] by [256,512,512]."""
    left, right = _random(device, bfloat16, (256, 512, 512), (256, 512, 512))
    return lambda: torch.bmm(left, right)


def bench_fused_bias_fp16(device: str) -> Call:
    """[12000,1280] by [1280,5120], with a bias."""
    rows, weight, bias = _random(device, float16, (12000, 1280), (5120, 1280), (5120,))
    return lambda: torch.nn.functional.linear(rows, weight, bias)


def _fp32_product(device: str, length: int, precision: str) -> Call:
    left, right = _random(device, float32, (length, length), (length, length))

    def product() -> object:
        # The setting is global, and later cases share this process.
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision(precision)
        result = left @ right
        torch.set_float32_matmul_precision(before)
        return result

    return product


def _random(device: str, dtype: Any, *shapes: tuple[int, ...]) -> list[Any]:
    if dtype == bfloat16 and device != "cpu":
        _require_ampere(device, "bf16")
    if device == "cpu" and "WHEELBISECT_CPU_REFERENCE" not in os.environ:
        shapes = tuple(tuple(min(length, _CPU_LENGTH) for length in shape) for shape in shapes)
    torch.manual_seed(0)
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def _require_ampere(device: str, feature: str) -> None:
    if device == "cpu" or torch.cuda.get_device_capability(device) < (8, 0):
        raise SkipTest(f"this device has no {feature}")
