"""A call with its tensors, and the same call in float64.

A fork server runs the imports at the top of this file ahead, so none of them may be relative.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.fx.experimental.symbolic_shapes  # which the first backward pass would import

Order = dict[str, Any]  # a line of a calls file, with its source, as `measure/sweeps.py` makes it
Tensor = Any

_MOST_SCORES = 2**23  # that the reference holds at once


class Operator:
    """Its tensors are the same in every process."""

    least_gradient = 0.0  # as a share of the largest, against which an error is measured

    def __init__(self, order: Order, device: str) -> None:
        # `torch.manual_seed` would do, but takes a millisecond over devices that are not here.
        (torch.default_generator if device == "cpu" else torch.cuda).manual_seed(0)
        self.order, self.line, self.device = order, order["line"], device
        self.is_backward = self.line.get("backward", False)
        self.names: dict[str, Any] = {"torch": torch, "device": device}
        exec(order["source"], self.names)
        self.operands = self.names["operands"]

    def forward(self) -> Tensor:
        return self.names["run"](*self.operands)

    def upstream(self, result: Tensor) -> Tensor:
        return eval(self.order["upstream"], self.names, {"result": result})

    def gradients(self, result: Tensor, upstream: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(result, self.names["learned"], upstream, retain_graph=True))

    def exact(self, upstream: Tensor | None) -> list[Tensor]:
        """The result, and with `upstream` the operands' gradients, by torch's own kernels."""
        doubles = [each.detach().double() for each in self.operands]
        learned = [each.requires_grad_() for each in self._learned(doubles)]
        with torch.backends.cudnn.flags(enabled=False):
            result = self.names["exact"](*doubles)
            if upstream is None:
                return [result]
            return [result.detach(), *torch.autograd.grad(result, learned, upstream.double())]

    def close(self) -> None:
        """Its functions refer to its tensors in a cycle, which would keep them on the card."""
        self.names.clear()

    def _learned(self, items: list[Tensor]) -> list[Tensor]:
        """Of one item for each operand, those whose gradient is checked."""
        pairs = zip(items, self.operands)
        return [item for item, own in pairs if own.requires_grad and self.is_backward]


class Attention(Operator):
    least_gradient = 1 / 8  # a smaller one is what is left of terms that cancel

    def exact(self, upstream: Tensor | None) -> list[Tensor]:
        """A few queries at a time, since all the scores of a long sequence would not fit."""
        query, key, value = (each.detach().double() for each in self.operands)
        batch, heads, _, size = query.shape
        scale = self.line.get("scale") or size**-0.5

        def by_key_head(rows: Tensor) -> Tensor:
            return rows.reshape(batch, key.shape[1], -1, rows.shape[-1])

        def by_query_head(rows: Tensor) -> Tensor:
            return rows.reshape(batch, heads, -1, rows.shape[-1])

        result = query.new_empty((*query.shape[:3], value.shape[3]))
        gradients = [torch.zeros_like(each) for each in (query, key, value) if self.is_backward]
        for rows in self._pieces():
            queries = by_key_head(query[:, :, rows]) * scale
            weights = by_key_head(self._masked(by_query_head(queries @ key.mT), rows).softmax(-1))
            own = weights @ value
            result[:, :, rows] = by_query_head(own)
            if upstream is not None:
                given = by_key_head(upstream[:, :, rows].double())
                of_scores = weights * (given @ value.mT - (given * own).sum(-1, keepdim=True))
                gradients[0][:, :, rows] = by_query_head(of_scores @ key) * scale
                gradients[1] += of_scores.mT @ queries
                gradients[2] += weights.mT @ given
        return [result, *self._learned(gradients)]

    def _pieces(self) -> Iterator[slice]:
        batch, heads, queries, _ = self.line["query"]["shape"]
        step = max(_MOST_SCORES // (batch * heads * self.line["key"]["shape"][2]), 1)
        for start in range(0, queries, step):
            yield slice(start, start + step)

    def _masked(self, scores: Tensor, rows: slice) -> Tensor:
        if self.line.get("is_causal"):
            keep = torch.ones(scores.shape[2:], dtype=torch.bool, device=self.device)
            return scores.masked_fill(~keep.tril(rows.start), -math.inf)
        if "mask" not in self.names:
            return scores
        mask = self.names["mask"].detach()
        mask = mask[..., rows, :] if mask.shape[-2] > 1 else mask
        return scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask


def make_operator(order: Order, device: str) -> Operator:
    return (Attention if order["line"]["op"] == "attention" else Operator)(order, device)
