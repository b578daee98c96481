"""Writes the built-in sweep: the calls of published models, and edges that are made by rule.

    python -m tools.sweep VENV

VENV has what `models.py` lists. It needs no GPU, and downloads no weights.
"""

import math
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

import wheelbisect
from tools.sweep import attention, edges
from wheelbisect.calls import Call, Convolution, Matmul, Norm, Rnn
from wheelbisect.config.calls_files import read_calls, text_of

FOLDER = Path(__file__).parents[2] / "workloads/sweep"
EDGES: dict[str, Callable[[], Iterable[Call]]] = {
    "attention": attention.calls,
    "conv": edges.convolutions,
    "gemm": edges.products,
    "norm": edges.norms,
}
_PARTS = {Convolution: "conv", Matmul: "gemm", Rnn: "gemm", Norm: "norm"}


def is_modest(call: Call) -> bool:
    """Whether its float64 reference fits a card of 8 GiB, and is quick on a slow one."""
    unfolded = 0
    if isinstance(call, Convolution):  # torch's own kernel lays out each sample's patches
        unfolded = call.products // call.input.shape[0] // call.weight.shape[0]
    return call.size <= 2**25 and unfolded <= 2**27 and math.log2(call.products) <= 36


def recorded(base: str) -> dict[str, list[Call]]:
    """Each counts once, so that no model outweighs the others."""
    parts: dict[str, list[Call]] = {name: [] for name in EDGES}
    with tempfile.TemporaryDirectory() as folder:
        file, script = Path(folder, "models.jsonl"), Path(__file__).with_name("models.py")
        found = wheelbisect.record(dest=file, base=base, command=["python", str(script)])
        if found.status != 0 or found.left_out:
            sys.exit(str(found))
        for call in read_calls(file).values():
            if type(call) in _PARTS and is_modest(call):
                parts[_PARTS[type(call)]].append(replace(call, count=1))
    return parts


if __name__ == "__main__":
    for name, calls in recorded(sys.argv[1]).items():
        text = text_of([*EDGES[name](), *calls])
        (FOLDER / f"{name}.jsonl").write_text(text)
        print(f"{name}: {len(text.splitlines()) - 1} calls")
