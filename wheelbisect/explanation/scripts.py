"""Puts traced calls together as `repro.py`: a workload file that also runs as a script."""

import json
import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from wheelbisect.measure.workers.recordings import ScriptStep

CASE = "repro"
INPUTS = "inputs.pickle"
MARK = "Written by wheelbisect explain."
_MOST_CALLS = 8
_WIDTH = 100
_RESULT, _NUMBER, _MODULE = re.compile(r"⟦(\d+)⟧"), re.compile(r"⟪(-?\d+)⟫"), re.compile(r"⟨(.*?)⟩")
_SHORT_NAMES = {"numpy": "np", "pandas": "pd", "polars": "pl", "cupy": "cp", "jax.numpy": "jnp"}
_SEEDS = {"rng.": "rng = ⟨numpy⟩.random.default_rng(0)", "⟨random⟩": "⟨random⟩.seed(0)"}


@dataclass
class Body:
    set_up: list[str] = field(default_factory=list)
    call: list[str] = field(default_factory=list)
    managers: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([*self.set_up, *self.call, *self.managers])

    @property
    def modules(self) -> list[str]:
        return sorted({*_MODULE.findall(self.text), *["torch"] * bool(self.managers)})


def make_body(
    steps: Sequence[ScriptStep], chosen: Sequence[ScriptStep], suffix: str, real_inputs: bool
) -> Body:
    """`chosen` are the calls to make, and `suffix` the attribute of a result to return."""
    by_number = {step.number: step for step in steps}
    groups = _loops(chosen, by_number)
    needed = _closure([group[0] for group in groups], by_number)
    uses = Counter(number for step in needed for number in step.needs)
    made: dict[int, str] = {}
    body, names, results = Body(managers=chosen[0].managers), _names(), []

    def fill(step: ScriptStep) -> str:
        return _RESULT.sub(lambda found: made[int(found[1])], step.source)

    for step in sorted(needed, key=lambda step: (not step.is_input, step.number)):
        group = next((group for group in groups if group[0] is step), None)
        source = f"inputs[{step.number}]" if step.is_input and real_inputs else fill(step)
        source = _loop(source, group) if group else _NUMBER.sub(r"\1", source)
        lines = body.call if step.is_timed else body.set_up
        is_used = any(f"⟦{step.number}⟧" in other.source for other in needed)
        is_short = len(source) <= 12 and step.is_input
        is_link = uses[step.number] == 1 and is_used and not group and len(source) < _WIDTH / 2
        if is_short or (is_link and _inlines(step, needed)):
            made[step.number] = source
        elif group and not uses[step.number]:
            results.append(source + suffix)
        elif is_used or group:
            made[step.number] = name = next(names)
            lines.append(f"{name} = {source}")
            results += [name + suffix] * bool(group)
        else:
            lines.append(source)  # it changes an object that a later call uses
    body.call.append(f"return {', '.join(results)}")
    opening = [line for sign, line in _SEEDS.items() if sign in body.text]
    if "⟨torch⟩" in body.text or chosen[0].settings:
        opening += ["⟨torch⟩.manual_seed(0)", *chosen[0].settings]
    if real_inputs:
        file = f'⟨pathlib⟩.Path(__file__).with_name("{INPUTS}")'
        opening.append(f"inputs = ⟨pickle⟩.loads({file}.read_bytes())")
    body.set_up[:0] = opening
    return body


def _inlines(step: ScriptStep, needed: Sequence[ScriptStep]) -> bool:
    """Not into the timed call from outside it, and not into a loop."""
    user = next(other for other in needed if step.number in other.needs)
    is_once = user.source.count(f"⟦{step.number}⟧") == 1 and "⟪" not in user.source
    return is_once and not step.is_input and step.is_timed == user.is_timed


def _names() -> Iterator[str]:
    yield from "abcdefghjkmpqstuvw"
    yield from (f"x{number}" for number in range(1, 10**6))


def _loops(chosen: Sequence[ScriptStep], steps: Mapping[int, ScriptStep]) -> list[list[ScriptStep]]:
    """Calls that differ only in their integers go together, and repeats are left out."""
    groups: dict[str, dict[str, ScriptStep]] = defaultdict(dict)
    for step in chosen:
        whole = _RESULT.sub(lambda found: _identity(steps[int(found[1])]), step.source)
        groups[_NUMBER.sub("", whole)].setdefault(whole, step)
    return [list(group.values()) for group in groups.values()][:_MOST_CALLS]


def _identity(step: ScriptStep) -> str:
    return str(step.number) if step.is_input else _RESULT.sub("", _NUMBER.sub("", step.source))


def _loop(source: str, group: Sequence[ScriptStep]) -> str:
    rows = [[int(number) for number in _NUMBER.findall(step.source)] for step in group]
    varying = [at for at, column in enumerate(zip(*rows, strict=True)) if len({*column}) > 1]
    places = iter(range(len(rows[0])))
    source = _NUMBER.sub(lambda found: "i" if [next(places)] == varying[:1] else found[1], source)
    if not varying:
        return source
    values = sorted({row[varying[0]] for row in rows})
    step = max((values[-1] - values[0]) // (len(values) - 1), 1)
    spread = f"range({values[0]}, {values[-1] + 1}{f', {step}' * (step > 1)})"
    return f"[{source} for i in {values if len(values) <= _MOST_CALLS else spread}]"


def _closure(chosen: Sequence[ScriptStep], steps: Mapping[int, ScriptStep]) -> list[ScriptStep]:
    found, waiting = {}, list(chosen)
    while waiting:
        if (step := waiting.pop()).number not in found:
            found[step.number] = step
            waiting += [steps[number] for number in step.needs]
    return list(found.values())


@dataclass(frozen=True)
class Header:
    python: str
    dependencies: Sequence[str]
    overrides: Sequence[str]
    summary: str
    device: str


def write_script(body: Body, header: Header, more_modules: Sequence[str], shows: str) -> str:
    """`shows` is what it prints: `time`, `cold` time, `memory`, `value` or `import`."""
    lines = ["# /// script", f'# requires-python = "=={header.python}.*"']
    lines.append(f"# dependencies = {json.dumps(list(header.dependencies))}")
    if header.overrides:
        lines += ["# [tool.uv]", f"# override-dependencies = {json.dumps(list(header.overrides))}"]
    summary = textwrap.wrap(f"{header.summary} {MARK}", _WIDTH - 6, break_on_hyphens=False)
    lines += ["# ///", '"""' + "\n".join(summary).replace("\\", "/").replace('"', "'") + '"""', ""]
    main = _main(body, header.device, shows)
    modules = sorted({*_MODULE.findall("\n".join(main)), *body.modules, *more_modules})
    for is_standard in (True, False):
        own = [m for m in modules if (m in sys.stdlib_module_names) == is_standard]
        lines += [f"import {m}" + f" as {_SHORT_NAMES.get(m)}" * (m in _SHORT_NAMES) for m in own]
        lines += [""] * (is_standard and bool(own))
    lines += ["", "", f"def bench_{CASE}({'device' * ('=device' in body.text)}):"]
    lines += [*(f"    {line}" for line in body.set_up), *[""] * bool(body.set_up)]
    if len(body.call) == 1 and not body.managers and ":=" not in body.call[0]:
        returned = body.call[0].removeprefix("return ")
        is_tuple = not _is_one_expression(returned)
        lines.append(f"    return lambda: {f'({returned})' if is_tuple else returned}")
    else:
        lines.append("    def call():")
        lines += [f"        with {', '.join(body.managers)}:"] * bool(body.managers)
        lines += [" " * (12 if body.managers else 8) + line for line in body.call]
        lines += ["", "    return call"]
    lines += ["", "", 'if __name__ == "__main__":', *(f"    {line}" for line in main)]
    return _MODULE.sub(lambda found: _SHORT_NAMES.get(found[1], found[1]), "\n".join(lines)) + "\n"


def _is_one_expression(source: str) -> bool:
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", source)) != source:
        source = shorter
    return "," not in source


def _main(body: Body, device: str, shows: str) -> list[str]:
    start = f"call = bench_{CASE}({json.dumps(device) * ('=device' in body.text)})"
    if shows == "value":
        return [start, "print(call())"]
    if shows == "import":
        return ['print(f"started and imported in {⟨time⟩.process_time() * 1e3:.1f} ms")']
    on_gpu = device == "cuda" and "torch" in body.modules
    if shows == "memory":
        host = "⟨resource⟩.getrusage(⟨resource⟩.RUSAGE_SELF).ru_maxrss / 2**10"
        peak = "⟨torch⟩.cuda.max_memory_allocated() / 2**20" if on_gpu else host
        return [start, "call()", f'print(f"peak: {{{peak}:.0f}} MiB")']
    wait = "⟨torch⟩.cuda.synchronize()" if on_gpu else ""
    wait = "⟨cupy⟩.cuda.Device().synchronize()" if "cupy" in body.modules else wait
    is_jax = any(module.startswith("jax") for module in body.modules)
    once = "⟨jax⟩.block_until_ready(call())" if is_jax else "call()"
    cache = "CUPY_CACHE_DIR" if "cupy" in body.modules else "CUDA_CACHE_PATH"
    empty = f'⟨os⟩.environ["{cache}"] = ⟨tempfile⟩.mkdtemp()  # it shows with an empty JIT cache'
    return [
        *[empty] * (shows == "cold" and device == "cuda"),
        start,
        *[wait] * bool(wait),
        'for name in ("first call", "later calls"):',
        "    start, count = ⟨time⟩.perf_counter(), 0",
        '    while not count or (name != "first call" and ⟨time⟩.perf_counter() < start + 1):',
        f"        _, count = {once}, count + 1",
        *[f"    {wait}"] * bool(wait),
        '    print(f"{name}: {(⟨time⟩.perf_counter() - start) / count * 1e3:.4g} ms")',
    ]
