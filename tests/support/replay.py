"""Calls files, and a stand-in for the card, on which each call does what its release says."""

import json

from tests.support.wheels import write_wheel

HEADER = '{"wheelbisect_calls": 1}'

# By the length of the query: seconds, or a statement that may set `outcome`.
_CARD = """
import os, sys, time, types
BEHAVIOURS = {behaviours!r}

class Replayer:
    def __init__(self, on_gpu):
        import slug
        self.made = set()

    def check(self, order, bound):
        length = order["line"]["query"]["shape"][2]
        self.made.add(length)
        names = {{"os": os, "time": time, "outcome": {{}}}}
        if isinstance(BEHAVIOURS.get(length), str):
            exec(BEHAVIOURS[length], names)
        return names["outcome"]

    def time(self, order):
        length = order["line"]["query"]["shape"][2]
        assert length in self.made, "its plan would be built while the others wait"
        seconds = BEHAVIOURS.get(length)
        seconds = seconds if isinstance(seconds, float) else 1e-4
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


def write_calls(path, calls):
    path.write_text("\n".join([HEADER, *map(json.dumps, calls)]) + "\n")
    return path


def write_card(wheelhouse, releases, requires=()):
    """A `slug` for each dict of behaviours, and a torch that has only what is imported ahead."""
    files = {"torch/__init__.py": "import slug", "torch/fx/experimental/symbolic_shapes.py": ""}
    write_wheel(wheelhouse, "torch", "2.6.0", files, ["slug", *requires])
    for minor, behaviours in enumerate(releases):
        source = _CARD.format(behaviours=behaviours)
        write_wheel(
            wheelhouse, "slug", f"1.{minor}", {"slug.py": source, "slug.pth": "import slug"}
        )
