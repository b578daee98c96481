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
# The marks that the tracer leaves in a step's source.
_RESULT = re.compile(r"⟦(\d+)⟧")  # what another step gives
_NUMBER = re.compile(r"⟪(-?\d+)⟫")  # an integer that may vary in a loop
_MODULE = re.compile(r"⟨(.*?)⟩")  # a module to import
_SHORT_NAMES = {"numpy": "np", "pandas": "pd", "polars": "pl", "cupy": "cp", "jax.numpy": "jnp"}
_SEEDS = {"rng.": "rng = ⟨numpy⟩.random.default_rng(0)", "⟨random⟩": "⟨random⟩.seed(0)"}


@dataclass
class Body:
    """The lines of the script's case: its set-up, the timed call, and that call's `with` items."""

    set_up: list[str] = field(default_factory=list)
    call: list[str] = field(default_factory=list)
    managers: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([*self.set_up, *self.call, *self.managers])

    @property
    def modules(self) -> list[str]:
        modules = set(_MODULE.findall(self.text))
        if self.managers:
            modules.add("torch")
        return sorted(modules)


def make_body(
    steps: Sequence[ScriptStep], chosen: Sequence[ScriptStep], suffix: str, real_inputs: bool
) -> Body:
    """Writes the `chosen` calls and the steps that they need.

    `suffix` is the attribute of a result to return.
    """
    by_number = {step.number: step for step in steps}
    groups = _loops(chosen, by_number)
    needed = _closure([group[0] for group in groups], by_number)
    uses: Counter[int] = Counter()
    for step in needed:
        uses.update(step.needs)
    made: dict[int, str] = {}  # the expression or the variable for each step's result
    body = Body(managers=chosen[0].managers)
    names = _names()
    results = []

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
            name = next(names)
            made[step.number] = name
            lines.append(f"{name} = {source}")
            if group:
                results.append(name + suffix)
        else:
            lines.append(source)  # it changes an object that a later call uses
    body.call.append(f"return {', '.join(results)}")
    body.set_up = _opening(body, chosen[0].settings, real_inputs) + body.set_up
    return body


def _opening(body: Body, settings: Sequence[str], real_inputs: bool) -> list[str]:
    """The first lines of the set-up: seeds, torch's settings, and loading the saved inputs."""
    opening = [line for sign, line in _SEEDS.items() if sign in body.text]
    if "⟨torch⟩" in body.text or settings:
        opening += ["⟨torch⟩.manual_seed(0)", *settings]
    if real_inputs:
        file = f'⟨pathlib⟩.Path(__file__).with_name("{INPUTS}")'
        opening.append(f"inputs = ⟨pickle⟩.loads({file}.read_bytes())")
    return opening


def _inlines(step: ScriptStep, needed: Sequence[ScriptStep]) -> bool:
    """Whether a step can be inlined: not into the timed call from outside, nor into a loop."""
    user = next(other for other in needed if step.number in other.needs)
    is_once = user.source.count(f"⟦{step.number}⟧") == 1 and "⟪" not in user.source
    return is_once and not step.is_input and step.is_timed == user.is_timed


def _names() -> Iterator[str]:
    yield from "abcdefghjkmpqstuvw"
    yield from (f"x{number}" for number in range(1, 10**6))


def _loops(chosen: Sequence[ScriptStep], steps: Mapping[int, ScriptStep]) -> list[list[ScriptStep]]:
    """Groups the calls that differ only in their integers, and leaves out repeats."""
    groups: dict[str, dict[str, ScriptStep]] = defaultdict(dict)
    for step in chosen:
        whole = _RESULT.sub(lambda found: _identity(steps[int(found[1])]), step.source)
        groups[_NUMBER.sub("", whole)].setdefault(whole, step)
    return [list(group.values()) for group in groups.values()][:_MOST_CALLS]


def _identity(step: ScriptStep) -> str:
    return str(step.number) if step.is_input else _RESULT.sub("", _NUMBER.sub("", step.source))


def _loop(source: str, group: Sequence[ScriptStep]) -> str:
    """Writes a group's calls as a comprehension over the first integer that varies, if one does."""
    rows = [list(map(int, _NUMBER.findall(step.source))) for step in group]
    varying = [at for at, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    positions = iter(range(len(rows[0])))

    def fill(found: re.Match[str]) -> str:
        position = next(positions)
        return "i" if varying and position == varying[0] else found[1]

    source = _NUMBER.sub(fill, source)
    if not varying:
        return source
    values = sorted({row[varying[0]] for row in rows})
    if len(values) <= _MOST_CALLS:
        return f"[{source} for i in {values}]"
    bounds = f"{values[0]}, {values[-1] + 1}"
    step = (values[-1] - values[0]) // (len(values) - 1)
    if step > 1:
        bounds += f", {step}"
    return f"[{source} for i in range({bounds})]"


def _closure(chosen: Sequence[ScriptStep], steps: Mapping[int, ScriptStep]) -> list[ScriptStep]:
    """The chosen steps, and all that they need."""
    found = {}
    waiting = list(chosen)
    while waiting:
        step = waiting.pop()
        if step.number not in found:
            found[step.number] = step
            waiting += [steps[number] for number in step.needs]
    return list(found.values())


@dataclass(frozen=True)
class Header:
    """What the script says of itself, and the environment and the device that it runs on."""

    python: str
    dependencies: Sequence[str]
    overrides: Sequence[str]
    summary: str
    device: str


def write_script(body: Body, header: Header, more_modules: Sequence[str], shows: str) -> str:
    """The script's text.

    `shows` is what it prints: `time`, `cold` time, `memory`, `value` or `import`.
    """
    main = _main(body, header.device, shows)
    modules = sorted({*_MODULE.findall("\n".join(main)), *body.modules, *more_modules})
    lines = [*opening(header), "", *_imports(modules)]
    lines += ["", "", *_case_function(body)]
    lines += ["", "", 'if __name__ == "__main__":', *_indented(main)]
    return _MODULE.sub(lambda found: _SHORT_NAMES.get(found[1], found[1]), "\n".join(lines)) + "\n"


def opening(header: Header) -> list[str]:
    """The script's metadata and its docstring."""
    lines = [
        "# /// script",
        f'# requires-python = "=={header.python}.*"',
        f"# dependencies = {json.dumps(list(header.dependencies))}",
    ]
    if header.overrides:
        lines += ["# [tool.uv]", f"# override-dependencies = {json.dumps(list(header.overrides))}"]
    return [*lines, "# ///", _docstring(header)]


def _docstring(header: Header) -> str:
    lines = textwrap.wrap(f"{header.summary} {MARK}", _WIDTH - 6, break_on_hyphens=False)
    text = "\n".join(lines).replace("\\", "/").replace('"', "'")
    return f'"""{text}"""'


def _imports(modules: Sequence[str]) -> list[str]:
    """The import statements, those of the standard library first."""
    standard = []
    others = []
    for module in modules:
        line = f"import {module}"
        if module in _SHORT_NAMES:
            line += f" as {_SHORT_NAMES[module]}"
        if module in sys.stdlib_module_names:
            standard.append(line)
        else:
            others.append(line)
    return [*standard, "", *others] if standard else others


def _case_function(body: Body) -> list[str]:
    """The `bench_` function, which sets up and returns the call to time."""
    lines = [*_indented(body.set_up), ""] if body.set_up else []
    if len(body.call) == 1 and not body.managers and ":=" not in body.call[0]:
        returned = body.call[0].removeprefix("return ")
        if not _is_one_expression(returned):
            returned = f"({returned})"
        lines.append(f"    return lambda: {returned}")
    else:
        call = body.call
        if body.managers:
            call = [f"with {', '.join(body.managers)}:", *_indented(call)]
        lines += _indented(["def call():", *_indented(call)])
        lines += ["", "    return call"]
    parameter = "device" if _takes_device(body) else ""
    return [f"def bench_{CASE}({parameter}):", *lines]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _takes_device(body: Body) -> bool:
    return "=device" in body.text


def _is_one_expression(source: str) -> bool:
    """Whether it has no comma outside brackets."""
    while True:
        shorter = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", source)
        if shorter == source:
            return "," not in source
        source = shorter


def _main(body: Body, device: str, shows: str) -> list[str]:
    """The lines that run when the file is run as a script."""
    argument = json.dumps(device) if _takes_device(body) else ""
    start = f"call = bench_{CASE}({argument})"
    if shows == "value":
        return [start, "print(call())"]
    if shows == "import":
        return ['print(f"started and imported in {⟨time⟩.process_time() * 1e3:.1f} ms")']
    on_gpu = device == "cuda" and "torch" in body.modules
    if shows == "memory":
        host = "⟨resource⟩.getrusage(⟨resource⟩.RUSAGE_SELF).ru_maxrss / 2**10"
        peak = "⟨torch⟩.cuda.max_memory_allocated() / 2**20" if on_gpu else host
        return [start, "call()", f'print(f"peak: {{{peak}:.0f}} MiB")']
    lines = []
    if shows == "cold" and device == "cuda":
        cache = "CUPY_CACHE_DIR" if "cupy" in body.modules else "CUDA_CACHE_PATH"
        lines.append(
            f'⟨os⟩.environ["{cache}"] = ⟨tempfile⟩.mkdtemp()  # it shows with an empty JIT cache'
        )
    return [*lines, start, *_timing_loop(body.modules, on_gpu)]


def _timing_loop(modules: Sequence[str], is_torch_on_gpu: bool) -> list[str]:
    if "cupy" in modules:
        wait = ["⟨cupy⟩.cuda.Device().synchronize()"]
    elif is_torch_on_gpu:
        wait = ["⟨torch⟩.cuda.synchronize()"]
    else:
        wait = []
    is_jax = any(module.startswith("jax") for module in modules)
    once = "⟨jax⟩.block_until_ready(call())" if is_jax else "call()"
    return [
        *wait,
        'for name in ("first call", "later calls"):',
        "    start, count = ⟨time⟩.perf_counter(), 0",
        '    while not count or (name != "first call" and ⟨time⟩.perf_counter() < start + 1):',
        f"        _, count = {once}, count + 1",
        *_indented(wait),
        '    print(f"{name}: {(⟨time⟩.perf_counter() - start) / count * 1e3:.4g} ms")',
    ]
