# /// script
# dependencies = ["torch>=2.2", "torchvision"]
# ///
"""torchvision's ResNet-50, DenseNet-121, VGG-16 and MobileNetV2, with random weights."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import float16, float32, float64, nn
from torchvision import models

Call = Callable[[], object]
_BATCHES = {float64: 4, float32: 16, float16: 32}  # for a card of 4 GB
_LENGTH, _CPU_LENGTH, _CPU_BATCH = 224, 32, 2
_NORM_SCALE = 0.9


def bench_resnet_train_double(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "resnet50", float64, batch))


def bench_resnet_train_single(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "resnet50", float32, batch))


def bench_resnet_train_half(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "resnet50", float16, batch))


def bench_resnet_infer_double(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "resnet50", float64, batch))


def bench_resnet_infer_single(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "resnet50", float32, batch))


def bench_resnet_infer_half(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "resnet50", float16, batch))


def bench_densenet_train_double(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "densenet121", float64, batch))


def bench_densenet_train_single(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "densenet121", float32, batch))


def bench_densenet_train_half(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "densenet121", float16, batch))


def bench_densenet_infer_double(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "densenet121", float64, batch))


def bench_densenet_infer_single(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "densenet121", float32, batch))


def bench_densenet_infer_half(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "densenet121", float16, batch))


def bench_vgg_train_double(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "vgg16", float64, batch))


def bench_vgg_train_single(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "vgg16", float32, batch))


def bench_vgg_train_half(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "vgg16", float16, batch))


def bench_vgg_infer_double(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "vgg16", float64, batch))


def bench_vgg_infer_single(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "vgg16", float32, batch))


def bench_vgg_infer_half(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "vgg16", float16, batch))


def bench_mobilenet_train_double(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "mobilenet_v2", float64, batch))


def bench_mobilenet_train_single(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "mobilenet_v2", float32, batch))


def bench_mobilenet_train_half(device: str, batch: int = 0) -> Call:
    return _train(*_network(device, "mobilenet_v2", float16, batch))


def bench_mobilenet_infer_double(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "mobilenet_v2", float64, batch))


def bench_mobilenet_infer_single(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "mobilenet_v2", float32, batch))


def bench_mobilenet_infer_half(device: str, batch: int = 0) -> Call:
    return _infer(*_network(device, "mobilenet_v2", float16, batch))


def _network(device: str, name: str, dtype: Any, batch: int) -> tuple[Any, Any]:
    is_small = device == "cpu" and "WHEELBISECT_CPU_REFERENCE" not in os.environ
    length = _CPU_LENGTH if is_small else _LENGTH
    batch = batch or (_CPU_BATCH if is_small else _BATCHES[dtype])
    torch.manual_seed(0)
    with torch.device(device):
        network = getattr(models, name)()
        images = torch.randn(batch, 3, length, length)
    # With torchvision's own first weights, half-precision outputs overflow or vanish.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, _NORM_SCALE)
    return network.to(dtype), images.to(dtype)


def _infer(network: Any, images: Any) -> Call:
    network.eval().requires_grad_(False)
    return lambda: network(images)


def _train(network: Any, images: Any) -> Call:
    labels = torch.arange(len(images), device=images.device) % 1000
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-5)

    def step() -> object:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimiser.step()
        return loss

    return step
