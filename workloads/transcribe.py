# /// script
# dependencies = ["torch>=2.2"]
# ///
"""Speech recognition in Whisper's shape, with random weights, on 6 s of synthetic audio."""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import SkipTest

import torch
from torch.nn import functional

Call = Callable[[], object]
_RATE = 16_000
_AUDIO_SECONDS = 6
_MELS = 80
_HEAD_WIDTH = 64


class _Shape(NamedTuple):
    width: int
    layers: int
    vocabulary: int
    window_seconds: int  # the audio is padded to this
    tokens: int


_GPU_SHAPE = _Shape(width=512, layers=6, vocabulary=51_865, window_seconds=30, tokens=12)  # "base"
_CPU_SHAPE = _Shape(width=64, layers=1, vocabulary=256, window_seconds=6, tokens=4)


def bench_attention(device: str) -> Call:
    """[8,20,1500,64]: the encoder attention of Whisper large, through cuDNN alone."""
    torch.manual_seed(0)
    shape = (1, 2, 128, _HEAD_WIDTH) if _is_small(device) else (8, 20, 1500, _HEAD_WIDTH)
    if device == "cpu":
        inputs = torch.randn(3, *shape).unbind()
        return lambda: functional.scaled_dot_product_attention(*inputs)
    if torch.cuda.get_device_capability(device) < (8, 0):
        raise SkipTest("this GPU has no bf16")
    if torch.__version__ < "2.5":
        raise SkipTest("cuDNN attention needs torch 2.5")
    from torch.nn.attention import SDPBackend, sdpa_kernel

    inputs = [torch.randn(shape, device=device, dtype=torch.bfloat16) for _ in range(3)]

    def attend() -> object:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*inputs)

    return attend


def bench_whisper(device: str) -> Call:
    """Log-mel, front end, encoder and greedy decoding: 6 layers of 512, 1,500 frames, 12 tokens."""
    torch.manual_seed(0)
    model = _Whisper(_CPU_SHAPE if _is_small(device) else _GPU_SHAPE, device)
    time = torch.arange(_AUDIO_SECONDS * _RATE, device=device) / _RATE
    audio = 0.5 * torch.sin(2 * math.pi * (200 + 150 * time) * time) + 0.05 * torch.randn_like(time)
    return lambda: model.decode(model.encode(model.log_mel(audio)))


def _is_small(device: str) -> bool:
    return device == "cpu" and "WHEELBISECT_CPU_REFERENCE" not in os.environ


class _Whisper:
    def __init__(self, shape: _Shape, device: str) -> None:
        self._shape = shape
        self._device = device
        self._dtype = torch.float32 if device == "cpu" else torch.float16
        width = shape.width
        self._window = torch.hann_window(400, device=device)
        self._filters = _mel_filters().to(device)
        self._front = self._weight(width, _MELS, 3), self._weight(width, width, 3)
        self._positions = self._weight(shape.window_seconds * 50, width)
        self._embedding = self._weight(shape.vocabulary, width)
        self._encoder = [self._layer(["self"]) for _ in range(shape.layers)]
        self._decoder = [self._layer(["self", "cross"]) for _ in range(shape.layers)]

    def log_mel(self, audio: Any) -> Any:
        padded = functional.pad(audio, (0, self._shape.window_seconds * _RATE - len(audio)))
        spectrum = torch.stft(padded, 400, 160, window=self._window, return_complex=True)[:, :-1]
        power = torch.view_as_real(spectrum).square().sum(-1)
        logs = (self._filters @ power).clamp(min=1e-10).log10()
        return ((torch.maximum(logs, logs.max() - 8) + 4) / 4).to(self._dtype)[None]

    def encode(self, mel: Any) -> Any:
        for weight, stride in zip(self._front, (1, 2)):
            mel = functional.gelu(functional.conv1d(mel, weight, stride=stride, padding=1))
        states = mel.transpose(1, 2) + self._positions
        for layer in self._encoder:
            states = states + _attend(layer["self"], states, _keys(layer["self"], _norm(states)))
            states = states + _feed_forward(layer["mlp"], states)
        return _norm(states)

    def decode(self, encoded: Any) -> tuple[Any, Any]:
        """Decodes a fixed number of tokens, so that every release does the same work.

        Returns the encoder's states and the first logits. With random weights the tokens are close
        calls, which rounding would decide.
        """
        audio_keys = [_keys(layer["cross"], encoded) for layer in self._decoder]
        past: list[list[Any]] = [[] for _ in self._decoder]
        tokens = [torch.zeros(1, 1, dtype=torch.long, device=self._device)]
        logits = []
        for position in range(self._shape.tokens):
            states = functional.embedding(tokens[-1], self._embedding) + self._positions[position]
            for layer, seen, heard in zip(self._decoder, past, audio_keys):
                seen.append(_keys(layer["self"], _norm(states)))
                states = states + _attend(layer["self"], states, torch.cat(seen, dim=3))
                states = states + _attend(layer["cross"], states, heard)
                states = states + _feed_forward(layer["mlp"], states)
            logits.append(functional.linear(_norm(states), self._embedding))
            tokens.append(logits[-1].argmax(-1))
        return encoded, logits[0]

    def _layer(self, attentions: list[str]) -> dict[str, list[Any]]:
        width = self._shape.width
        sizes = {name: [(width, width), (2 * width, width), (width, width)] for name in attentions}
        sizes["mlp"] = [(4 * width, width), (width, 4 * width)]
        return {name: [self._weight(*size) for size in each] for name, each in sizes.items()}

    def _weight(self, *size: int) -> Any:
        values = torch.randn(size, device=self._device, dtype=self._dtype)
        return values / math.sqrt(math.prod(size[1:]))


def _norm(states: Any) -> Any:
    return functional.layer_norm(states, states.shape[-1:])


def _keys(weights: list[Any], states: Any) -> Any:
    """Keys and values, as (2, batch, heads, length, head width)."""
    projected = functional.linear(states, weights[1]).unflatten(-1, (2, -1, _HEAD_WIDTH))
    return projected.permute(2, 0, 3, 1, 4)


def _attend(weights: list[Any], states: Any, keys: Any) -> Any:
    queries = functional.linear(_norm(states), weights[0]).unflatten(-1, (-1, _HEAD_WIDTH))
    mixed = functional.scaled_dot_product_attention(queries.transpose(1, 2), *keys)
    return functional.linear(mixed.transpose(1, 2).flatten(2), weights[2])


def _feed_forward(weights: list[Any], states: Any) -> Any:
    hidden = functional.gelu(functional.linear(_norm(states), weights[0]))
    return functional.linear(hidden, weights[1])


def _mel_filters() -> Any:
    """Triangular filters, evenly spaced on the mel scale."""
    mels = torch.linspace(0, 2595 * math.log10(1 + _RATE / 2 / 700), _MELS + 2)
    corners = (700 * (10 ** (mels / 2595) - 1))[:, None]
    frequencies = torch.linspace(0, _RATE / 2, 201)
    rising = (frequencies - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - frequencies) / (corners[2:] - corners[1:-1])
    return torch.minimum(rising, falling).clamp(min=0)
