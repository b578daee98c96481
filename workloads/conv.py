# /// script
# dependencies = ["torch>=2.2"]
# ///
"""Convolutions, which torch hands to cuDNN.

On a GPU each call is large enough to keep the card busy, so that its time is the kernel's and
not the launch's, and small enough for a card of 4 GB.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any
from unittest import SkipTest

import torch
from torch import bfloat16, float16, float32, nn

Call = Callable[[], object]
_CPU_CHANNELS = 8
_CPU_LENGTH = 12


def bench_conv1d_fp16(device: str) -> Call:
    """[16,512,3000] by [512,512,3], stride 2."""
    return _forward(*_layer(device, nn.Conv1d, float16, (16, 512, 3000), 512, 3, stride=2))


def bench_conv1d_fp32_backward(device: str) -> Call:
    """[16,256,4096] by [256,256,5]."""
    return _backward(*_layer(device, nn.Conv1d, float32, (16, 256, 4096), 256, 5))


def bench_conv2d_fp32_nchw(device: str) -> Call:
    """[64,128,56,56] by [128,128,3,3]."""
    return _forward(*_layer(device, nn.Conv2d, float32, (64, 128, 56, 56), 128, 3))


def bench_conv2d_fp16_nhwc(device: str) -> Call:
    """[64,256,56,56] by [256,256,3,3]."""
    return _forward(*_layer(device, nn.Conv2d, float16, (64, 256, 56, 56), 256, 3, last=True))


def bench_conv2d_bf16_nhwc_backward(device: str) -> Call:
    """[64,256,56,56] by [256,256,3,3]."""
    return _backward(*_layer(device, nn.Conv2d, bfloat16, (64, 256, 56, 56), 256, 3, last=True))


def bench_conv2d_stem_fp16_nchw(device: str) -> Call:
    """[64,3,224,224] by [64,3,7,7], stride 2."""
    return _forward(*_layer(device, nn.Conv2d, float16, (64, 3, 224, 224), 64, 7, stride=2))


def bench_conv3d_fp16_ncdhw(device: str) -> Call:
    """[4,64,16,56,56] by [64,64,3,3,3]."""
    return _forward(*_layer(device, nn.Conv3d, float16, (4, 64, 16, 56, 56), 64, 3))


def bench_conv3d_bf16_ndhwc_backward(device: str) -> Call:
    """[4,128,16,56,56] by [128,128,3,3,3]."""
    return _backward(*_layer(device, nn.Conv3d, bfloat16, (4, 128, 16, 56, 56), 128, 3, last=True))


def bench_depthwise_fp16_nhwc(device: str) -> Call:
    """[64,192,56,56] by [192,1,7,7]."""
    shape = (64, 192, 56, 56)
    return _forward(*_layer(device, nn.Conv2d, float16, shape, None, 7, last=True))


def bench_depthwise_fp16_backward(device: str) -> Call:
    """[192,192,56,56] by [192,1,3,3], channels last."""
    shape = (192, 192, 56, 56)
    return _backward(*_layer(device, nn.Conv2d, float16, shape, None, 3, last=True))


def bench_transposed_fp32(device: str) -> Call:
    """[32,256,32,32] by [256,128,4,4], stride 2."""
    shape = (32, 256, 32, 32)
    return _forward(*_layer(device, nn.ConvTranspose2d, float32, shape, 128, 4, stride=2))


def bench_changing_shapes_fp16(device: str) -> Call:
    """[32,128,96,89 to 96] by [128,128,3,3]. Planning the eight shapes shows in `first`."""
    layer, batch = _layer(device, nn.Conv2d, float16, (32, 128, 96, 96), 128, 3, last=True)
    crops = [batch[..., cut:].contiguous(memory_format=torch.channels_last) for cut in range(8)]
    return lambda: [layer(crop).amax() for crop in crops]


def _layer(
    device: str,
    kind: Any,
    dtype: Any,
    shape: Sequence[int],
    outputs: "int | None",  # None for a depthwise layer
    kernel: int,
    stride: int = 1,
    last: bool = False,
) -> tuple[Any, Any]:
    if device == "cpu" and "WHEELBISECT_CPU_REFERENCE" not in os.environ:
        shape = (2, min(shape[1], _CPU_CHANNELS), *(_CPU_LENGTH for _ in shape[2:]))
        if outputs:
            outputs = _CPU_CHANNELS
    elif (
        device != "cpu" and dtype == bfloat16 and torch.cuda.get_device_capability(device) < (8, 0)
    ):
        raise SkipTest("this GPU has no bf16")
    torch.manual_seed(0)
    inputs = shape[1]
    groups = 1 if outputs else inputs
    padding = (kernel - 1) // 2
    layer = kind(inputs, outputs or inputs, kernel, stride, padding, groups=groups, bias=False)
    layer = layer.to(device, dtype).requires_grad_(False)
    batch = torch.randn(shape, device=device, dtype=dtype)
    if last:
        layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        return layer.to(memory_format=layout), batch.contiguous(memory_format=layout)
    return layer, batch


def _forward(layer: Any, batch: Any) -> Call:
    return lambda: layer(batch)


def _backward(layer: Any, batch: Any) -> Call:
    """A training step: the forward pass, and the gradients of the input and the weight."""
    # The weight's gradient is a sum over every position of the batch, and must fit fp16.
    batch *= batch[:, 0].numel() ** -0.25
    geometry = layer.stride, layer.padding, layer.dilation, False, layer.output_padding
    # What autograd calls. Through it, the first call would mostly time an import of sympy.
    gradients = torch.ops.aten.convolution_backward.default

    def step() -> object:
        operands = layer(batch), batch, layer.weight, None
        return gradients(*operands, *geometry, layer.groups, (True, True, False))[:2]

    return step
