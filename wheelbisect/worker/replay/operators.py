"""Each operator's tensors, its call, and the same call in float64.

A fork server runs the imports at the top of this file ahead, so none of them may be relative.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
import torch.fx.experimental.symbolic_shapes  # which the first backward pass would import
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Line = dict[str, Any]
Tensor = Any

_FAR_SCORE = 128  # its exponential is out of float32's range, as a massive activation's is
_LARGE = 3
_MOST_SCORES = 2**23  # that the reference holds at once


def laid_out(values: Tensor, layout: Line) -> Tensor:
    """The values in a tensor's dtype and strides. The gaps hold NaN, which nothing may read."""
    values = values.to(getattr(torch, layout["dtype"]))
    if "strides" not in layout:
        return values
    shape, strides = layout["shape"], layout["strides"]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = torch.full((span,), math.nan, dtype=values.dtype, device=values.device)
    # A size with a stride of 0 is broadcast, and can be written only once.
    once = tuple(slice(None if stride else 1) for stride in strides)
    memory.as_strided(shape, strides)[once] = values[once]
    return memory.as_strided(shape, strides)


class Operator:
    """A call with its tensors, which are the same in every process."""

    names: tuple[str, ...]  # of the operands

    def __init__(self, line: Line, device: str) -> None:
        # `torch.manual_seed` would do, but takes a millisecond over devices that are not here.
        (torch.default_generator if device == "cpu" else torch.cuda).manual_seed(0)
        self.line, self.device = line, device
        self.is_backward = line.get("backward", False)
        self.operands = [laid_out(self.values(name), line[name]) for name in self.names]
        for operand in self.operands:
            operand.requires_grad_(self.is_backward)

    def values(self, name: str) -> Tensor:
        return torch.randn(self.line[name]["shape"], device=self.device)

    def forward(self, *operands: Tensor) -> Tensor:
        raise NotImplementedError

    def exact(self, upstream: Tensor | None) -> list[Tensor]:
        """The result in float64, and with `upstream` each operand's gradient."""
        operands = [
            each.detach().double().requires_grad_(self.is_backward) for each in self.operands
        ]
        with torch.backends.cudnn.flags(enabled=False):
            result = self.forward(*operands)
            if upstream is None:
                return [result]
            return [result.detach(), *torch.autograd.grad(result, operands, upstream.double())]


class Convolution(Operator):
    names = "input", "weight"

    def values(self, name: str) -> Tensor:
        """The weights keep the result near 1, as a trained layer's do."""
        terms = math.prod(self.line["weight"]["shape"][1:]) if name == "weight" else 1
        return super().values(name) / math.sqrt(terms)

    def forward(self, *operands: Tensor) -> Tensor:
        line = self.line
        torch.backends.cudnn.allow_tf32 = line.get("tf32", False)
        function = getattr(functional, f"conv{len(line['stride'])}d")
        geometry = line["stride"], line["padding"], line["dilation"], line.get("groups", 1)
        return function(*operands, None, *geometry)


class Matmul(Operator):
    names = "left", "right"

    def values(self, name: str) -> Tensor:
        terms = self.line["right"]["shape"][-2] if name == "right" else 1
        return super().values(name) / math.sqrt(terms)

    def forward(self, *operands: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = self.line.get("tf32", False)
        return torch.matmul(*operands)


class Attention(Operator):
    names = "query", "key", "value"

    def __init__(self, line: Line, device: str) -> None:
        self.scale = line.get("scale") or line["query"]["shape"][-1] ** -0.5
        super().__init__(line, device)
        self.mask = laid_out(self._mask_values(), line["mask"]) if "mask" in line else None

    def values(self, name: str) -> Tensor:
        values, kind = super().values(name), self.line.get("values", "normal")
        if kind == "large":
            return values * _LARGE
        if kind == "normal" or name == "value":
            return values
        # The scores move as one, and rounding errors grow no larger than they are otherwise.
        if name == "query":
            return values + _FAR_SCORE / self.scale / values.shape[-1]
        return values - values.mean(-1, keepdim=True) + (-1 if kind == "negative-scores" else 1)

    def _mask_values(self) -> Tensor:
        """Every query keeps a key, without which its result is not defined."""
        layout, pattern = self.line["mask"], self.line.get("pattern")
        if not pattern:
            return torch.randn(layout["shape"], device=self.device)
        *_, queries, keys = layout["shape"]
        key = torch.arange(keys, device=self.device)
        behind = torch.arange(keys - queries, keys, device=self.device).clamp(min=0)[:, None] - key
        if pattern == "all":
            keep = key >= 0
        elif pattern == "padding":
            keep = key <= keys * 3 // 4
        elif pattern == "causal":
            keep = behind >= 0
        elif pattern == "window":
            keep = (behind >= 0) & (behind <= keys // 4)
        else:
            keep = (torch.rand(layout["shape"], device=self.device) < 0.5) | (behind == 0)
        keep = keep.expand(layout["shape"]).contiguous()
        if layout["dtype"] == "bool":
            return keep
        return torch.where(keep, 0, torch.finfo(getattr(torch, layout["dtype"])).min)

    def forward(self, *operands: Tensor) -> Tensor:
        query, key, _ = operands
        is_forced = self.line.get("backend") == "cudnn" and self.device != "cpu"
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if is_forced else nullcontext():
            return functional.scaled_dot_product_attention(
                *operands,
                attn_mask=self.mask,
                is_causal=self.line.get("is_causal", False),
                scale=self.line.get("scale"),
                enable_gqa=query.shape[1] != key.shape[1],
            )

    def exact(self, upstream: Tensor | None) -> list[Tensor]:
        """A few queries at a time, since all the scores of a long sequence would not fit."""
        query, key, value = (each.detach().double() for each in self.operands)
        batch, heads, _, _ = query.shape

        def by_key_head(rows: Tensor) -> Tensor:
            return rows.reshape(batch, key.shape[1], -1, rows.shape[-1])

        def by_query_head(rows: Tensor) -> Tensor:
            return rows.reshape(batch, heads, -1, rows.shape[-1])

        result = query.new_empty((*query.shape[:3], value.shape[3]))
        gradients = [torch.zeros_like(each) for each in (query, key, value) if self.is_backward]
        for rows in self._pieces():
            queries = by_key_head(query[:, :, rows]) * self.scale
            weights = by_key_head(self._masked(by_query_head(queries @ key.mT), rows).softmax(-1))
            own = weights @ value
            result[:, :, rows] = by_query_head(own)
            if upstream is not None:
                given = by_key_head(upstream[:, :, rows].double())
                of_scores = weights * (given @ value.mT - (given * own).sum(-1, keepdim=True))
                gradients[0][:, :, rows] = by_query_head(of_scores @ key) * self.scale
                gradients[1] += of_scores.mT @ queries
                gradients[2] += weights.mT @ given
        return [result, *gradients]

    def _pieces(self) -> Iterator[slice]:
        batch, heads, queries, _ = self.line["query"]["shape"]
        step = max(_MOST_SCORES // (batch * heads * self.line["key"]["shape"][2]), 1)
        for start in range(0, queries, step):
            yield slice(start, start + step)

    def _masked(self, scores: Tensor, rows: slice) -> Tensor:
        if self.line.get("is_causal"):
            keep = torch.ones(scores.shape[2:], dtype=torch.bool, device=self.device)
            return scores.masked_fill(~keep.tril(rows.start), -math.inf)
        if self.mask is None:
            return scores
        mask = self.mask[..., rows, :] if self.mask.shape[-2] > 1 else self.mask
        return scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask


OPERATORS = {"attention": Attention, "convolution": Convolution, "matmul": Matmul}
