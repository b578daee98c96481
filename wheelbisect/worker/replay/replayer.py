"""Checks a call against float64, and times it by its kernels."""

from __future__ import annotations

import gc
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch

from ..tracing.cupti import KernelTrace
from .operators import Operator, Order, Tensor, make_operator

Outcome = dict[str, Any]  # what the tool reads as a `CallResult`

_REPEATS = 5
_SMALL_BLOCK = 2**20  # torch's allocator keeps blocks up to this size in a pool of their own
_ALWAYS_KEPT = 2**28
_NOT_FINITE = 1e9  # as an error, which JSON can hold
_REFUSAL = re.compile(
    r"No available kernel|No viable backend|No (valid )?(execution plan|engine config)"
    r"|NOT_SUPPORTED|unable to find an engine|not implemented for|cuDNN Frontend error"
    r"|only supported on"
)
_TOO_OLD = (AttributeError, ImportError, NotImplementedError, TypeError)  # is torch, for the call
# What a call may set. A workaround under trial may have set it first.
_SETTINGS = (
    (torch.backends.cudnn, "enabled"),
    (torch.backends.cudnn, "benchmark"),
    (torch.backends.cudnn, "deterministic"),
    (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    (torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
)


class Replayer:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._device = "cuda" if on_gpu else "cpu"
        self._trace: KernelTrace | None = None
        if not on_gpu:  # beside other processes, its threads would mostly wait for each other
            torch.set_num_threads(1)
        self._settings = [(owner, name, getattr(owner, name)) for owner, name in _SETTINGS]

    def check(self, order: Order, bound: float | None) -> Outcome:
        """Makes a first call. With a `bound` on its error, holds it against float64."""
        return self._guarded(order, partial(self._check, bound=bound))

    def time(self, order: Order) -> Outcome:
        return self._guarded(order, self._time)

    def release(self) -> None:
        """Leaves the card's memory to the other processes."""
        if self._on_gpu:
            torch.cuda.empty_cache()

    def start_tracing(self) -> None:
        if self._on_gpu and not self._trace:
            self._trace = KernelTrace()

    def _guarded(self, order: Order, work: Callable[[Operator], Outcome]) -> Outcome:
        """Raises only if the process cannot go on, as after an illegal access."""
        for owner, name, value in self._settings:
            setattr(owner, name, value)
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False
        try:
            with closing(make_operator(order, self._device)) as operator:
                return work(operator)
        except torch.cuda.OutOfMemoryError:
            outcome = {"status": "out-of-memory"}
        except Exception as error:
            message = str(error).strip().partition("\n")[0]
            is_refusal = isinstance(error, _TOO_OLD) or _REFUSAL.search(message)
            outcome = {"status": "unsupported" if is_refusal else "crashed", "detail": message}
        self._wait()
        if outcome["status"] == "out-of-memory":
            gc.collect()  # its tensors are in the traceback
            self.release()
        return outcome

    def _check(self, operator: Operator, bound: float | None) -> Outcome:
        result, seconds = self._on_poison(operator, operator.forward)
        found, upstream = [result.detach()], None
        if operator.is_backward:
            upstream = operator.upstream(result)
            backward = partial(operator.gradients, result, upstream)
            gradients, more = self._on_poison(operator, backward)
            found, seconds = [*found, *gradients], seconds + more
        if bound is None:
            return {"first": seconds}
        # With dropout there is no one right result, so only what is not finite shows.
        exact = found if operator.line.get("dropout") else operator.exact(upstream)
        names = operator.order["names"]
        errors = dict(zip(names, _errors(found, exact, operator.least_gradient)))
        outcome: Outcome = {"first": seconds, "error": max(errors.values())}
        wrong = [name for name, error in errors.items() if error > bound]
        if wrong:
            # All gradients follow from the result.
            where = wrong[0] if wrong[0] == names[0] else " and ".join(wrong)
            what = "NaN" if errors[wrong[0]] == _NOT_FINITE else "wrong values"
            outcome |= {"status": "wrong-result", "detail": f"{what} in {where}"}
        return outcome

    def _on_poison(self, operator: Operator, call: Callable[[], Any]) -> tuple[Any, float]:
        """Times a call whose results and workspace start out as NaN."""
        if self._on_gpu:
            _poison(sum(each.numel() * each.element_size() for each in operator.operands))
        self._wait()
        start = perf_counter()
        answer = call()
        self._wait()
        return answer, perf_counter() - start

    def _time(self, operator: Operator) -> Outcome:
        timed: Callable[[], object] = operator.forward
        if operator.is_backward:
            result = operator.forward()
            timed = partial(operator.gradients, result, operator.upstream(result))
        timed()
        return self._by_kernels(timed, self._trace) if self._trace else _by_the_clock(timed)

    def _by_kernels(self, call: Callable[[], object], trace: KernelTrace) -> Outcome:
        self._wait()
        trace.take()
        for _ in range(_REPEATS):
            call()
        self._wait()
        kernels = trace.take()
        by_name: Counter[str] = Counter()
        for name, start, end in kernels:
            by_name[name] += end - start
        nanoseconds = sum(by_name.values()) / _REPEATS
        each, rest = divmod(len(kernels), _REPEATS)
        if each and not rest:
            repeats = (kernels[at : at + each] for at in range(0, len(kernels), each))
            nanoseconds = median(sum(end - start for _, start, end in own) for own in repeats)
        return {
            "seconds": nanoseconds / 1e9,
            "kernels": [name for name, _ in by_name.most_common()],
        }

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()


def _by_the_clock(call: Callable[[], object]) -> Outcome:
    """The CPU has no kernels to time, and its noise only ever adds."""
    times = []
    for _ in range(_REPEATS):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return {"seconds": min(times)}


def _poison(operand_bytes: int) -> None:
    """Has the allocator hold spare memory, and fills all that it has free with NaN."""
    needed = 4 * operand_bytes + 32 * _SMALL_BLOCK
    # Giving memory back to the driver is slow, and slower still beside other processes.
    most_kept = min(4 * needed, torch.cuda.get_device_properties(0).total_memory // 32)
    if torch.cuda.memory_reserved() > max(most_kept, _ALWAYS_KEPT):
        torch.cuda.empty_cache()
    sizes = [needed, *[_SMALL_BLOCK] * 8]
    spare = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    del spare
    free = []
    for segment in torch.cuda.memory_snapshot():
        for block in segment["blocks"]:
            if block["state"] == "inactive" and segment["segment_type"] == "small":
                whole, rest = divmod(block["size"], _SMALL_BLOCK)
                free += [*[_SMALL_BLOCK] * whole, rest]
            elif block["state"] == "inactive":
                free.append(block["size"])
    # Each is served from the block that fits it best. All bits set is NaN in every float type.
    held = [
        torch.full((size,), 255, dtype=torch.uint8, device="cuda") for size in sorted(free)[::-1]
    ]
    del held


def _errors(found: Sequence[Tensor], exact: Sequence[Tensor], least_gradient: float) -> list[float]:
    """Each tensor's worst row, against that row's norm, or the usual row's if that is larger.

    Over the whole tensor, one wrong row among thousands would not show.
    """
    norms = [each.double().norm(dim=-1) for each in exact]
    usual = [each.square().mean().sqrt() for each in norms]
    if len(usual) > 1:
        least = torch.stack(usual[1:]).max() * least_gradient
        usual[1:] = [each.clamp(min=least) for each in usual[1:]]
    errors = []
    for own, right, norm, floor in zip(found, exact, norms, usual):
        errors.append(((own - right).norm(dim=-1) / norm.clamp(min=floor + 1e-30)).max())
    worst: list[float] = torch.stack(errors).nan_to_num(_NOT_FINITE, _NOT_FINITE).tolist()
    return worst
