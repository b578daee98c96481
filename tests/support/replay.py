"""Calls files, and a stand-in for the card, on which each call does what its release says."""

import json

from tests.support.wheels import write_wheel

HEADER = '{"wheelbisect_calls": 1}'

# By the length of the first operand: seconds, or statements that may set `outcome` or `seconds`.
_CARD = """
import os, sys, time, types
BEHAVIOURS = {behaviours!r}

def length_of(order):
    return (order["line"].get("query") or order["line"]["input"])["shape"][2]

class Replayer:
    def __init__(self, on_gpu):
        import slug
        assert not hasattr(slug, "listens"), "CUPTI would write into the first one's freed buffers"
        slug.listens = True
        self.made = {{}}

    def check(self, order, bound):
        own = BEHAVIOURS.get(length_of(order), 1e-4)
        names = {{"os": os, "time": time, "outcome": {{}}, "seconds": 1e-4}}
        exec(own if isinstance(own, str) else f"seconds = {{own}}", names)
        self.made[length_of(order)] = names["seconds"]
        return {{"first": 1e-3, **names["outcome"]}}

    def time(self, order):
        assert length_of(order) in self.made, "its plan would be built while the others wait"
        seconds = self.made[length_of(order)]
        return {{"seconds": seconds, "kernels": [f"kernel_{{seconds}}_a"]}}

    def release(self): pass
    def start_tracing(self): pass

module = types.ModuleType("replayer")
module.Replayer = Replayer
sys.modules["_wheelbisect_worker.replay.replayer"] = module
"""
NAN = "outcome = {'status': 'wrong-result', 'detail': 'NaN in the result'}"


def tensor(*shape, dtype="bfloat16", **more):
    return {"shape": shape, "dtype": dtype, **more}


def attention(length=8, **more):
    operands = dict.fromkeys(("query", "key", "value"), tensor(1, 1, length, 8))
    return {"op": "attention", **operands, **more}


MATMUL = {"op": "matmul", "left": tensor(4, 8), "right": tensor(8, 2)}
CONVOLUTION = {"op": "convolution", "input": tensor(1, 4, 9), "weight": tensor(2, 4, 3)}
CONVOLUTION |= {"stride": [1], "padding": [0], "dilation": [1]}
PLAN = (
    "[cudnn_frontend] CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR : ConvFwd_eng{}_k2=0_k13=1, numeric"
)


def write_calls(path, calls, **header):
    path.write_text("\n".join(map(json.dumps, [json.loads(HEADER) | header, *calls])) + "\n")
    return path


def write_card(wheelhouse, releases, requires=()):
    """A `slug` for each dict of behaviours, and a torch that has only what is imported ahead."""
    torch = "import slug, types\nnames = types.SimpleNamespace\n"
    torch += "backends = names(cudnn=names(benchmark=False))"
    files = {"torch/__init__.py": torch, "torch/fx/experimental/symbolic_shapes.py": ""}
    write_wheel(wheelhouse, "torch", "2.6.0", files, ["slug", *requires])
    for minor, behaviours in enumerate(releases):
        source = _CARD.format(behaviours=behaviours)
        write_wheel(
            wheelhouse, "slug", f"1.{minor}", {"slug.py": source, "slug.pth": "import slug"}
        )
