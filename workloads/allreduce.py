# /// script
# dependencies = ["torch>=2.2"]
# ///
"""Collectives over message sizes: NCCL across the visible GPUs, or gloo ranks on the CPU.

The timed process is rank 0. It starts the others from this file, and tells them each call's work.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import distributed

Call = Callable[[], object]
_KIB = 2**10
_MIB = 2**20
_CPU_RANKS = 2
_CPU_BYTES = 4 * _MIB
_REPEATS = 10  # for each call, so that telling the other ranks is a small part of it


def bench_allreduce_4kib(device: str, ranks: int = 0) -> Call:
    return _run_as_rank_0(device, ranks, "allreduce", 4 * _KIB)


def bench_allreduce_1mib(device: str, ranks: int = 0) -> Call:
    return _run_as_rank_0(device, ranks, "allreduce", 1 * _MIB)


def bench_allreduce_128mib(device: str, ranks: int = 0) -> Call:
    return _run_as_rank_0(device, ranks, "allreduce", 128 * _MIB)


def bench_allgather_16mib(device: str, ranks: int = 0) -> Call:
    return _run_as_rank_0(device, ranks, "allgather", 16 * _MIB)


def bench_broadcast_16mib(device: str, ranks: int = 0) -> Call:
    return _run_as_rank_0(device, ranks, "broadcast", 16 * _MIB)


def _run_as_rank_0(device: str, ranks: int, collective: str, size: int) -> Call:
    """Prepares a collective on every rank, and returns the call that runs it from rank 0."""
    if device == "cpu" and "WHEELBISECT_CPU_REFERENCE" not in os.environ:
        size = min(size, _CPU_BYTES)
    usual = _CPU_RANKS if device == "cpu" else torch.cuda.device_count()
    if device != "cpu" and ranks > usual:
        raise ValueError(f"ranks={ranks} needs that many GPUs, and {usual} are visible")
    followers = _start(device, ranks or usual)

    def tell(verb: str) -> None:
        for follower in followers:
            print(verb, collective, size, file=follower.stdin, flush=True)

    tell("prepare")
    run = _prepare(device, collective, size)

    def call() -> object:
        tell("run")
        return run()

    return call


@cache
def _start(device: str, ranks: int) -> "list[subprocess.Popen[str]]":
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):  # all ranks are on this machine
        os.environ.setdefault(name, "lo")
    with tempfile.TemporaryDirectory() as folder:
        commands = (
            [sys.executable, __file__, device, str(rank), str(ranks), folder]
            for rank in range(1, ranks)
        )
        followers = [subprocess.Popen(each, stdin=subprocess.PIPE, text=True) for each in commands]
        _join(device, 0, ranks, folder)
    return followers


def _join(device: str, rank: int, ranks: int, folder: str) -> None:
    if device != "cpu":
        torch.cuda.set_device(rank)
    backend = "gloo" if device == "cpu" else "nccl"
    store = f"file://{folder}/store"
    distributed.init_process_group(backend, init_method=store, rank=rank, world_size=ranks)
    # The ranks meet through the store, so this must come before its folder goes.
    distributed.all_reduce(torch.zeros(1, device=device))


def _prepare(device: str, collective: str, size: int) -> Call:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    source = (torch.arange(size // 4, device=device) % 7 + rank).float()
    buffer = torch.empty_like(source)
    gathered = []
    if collective == "allgather":
        gathered = [torch.empty_like(source) for _ in range(ranks)]
    step: Any = {
        "allreduce": lambda: distributed.all_reduce(buffer),
        "allgather": lambda: distributed.all_gather(gathered, buffer),
        "broadcast": lambda: distributed.broadcast(buffer, ranks - 1),
    }[collective]

    def run() -> object:
        buffer.copy_(source)
        for _ in range(_REPEATS):
            step()
        return gathered or buffer

    return run


def _follow(device: str, rank: int, ranks: int, folder: str) -> None:
    """Runs another rank: does what rank 0 tells it, until rank 0 ends and so closes the pipe."""
    _join(device, rank, ranks, folder)
    for verb, collective, size in map(str.split, sys.stdin):
        if verb == "prepare":
            run = _prepare(device, collective, int(size))
        else:
            run()
    os._exit(0)  # torch's own exit would wait for rank 0


if __name__ == "__main__":
    _follow(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
