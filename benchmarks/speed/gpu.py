"""Whole runs on a GPU with default settings, and with their environments built.

    python -m benchmarks.speed.gpu WHEELHOUSE FOLDER [NAME...]

The wheelhouse holds torch, transformers and two releases of cuDNN that differ. `grid` and `bisect`
run the default functions over 11 replicas of them, and `flat` bisects those of the older one.
`script` and `half-the-card` run jobs of `benchmarks/jobs` on the two real releases. `states`
starts from two freezes that differ in those and in replicas of five small packages, and builds its
mixes as it goes. `variable` tries a switch on the newer release. `whisper`, `attention` and
`generate` go on to `explain`. `jax` and `cupy` take TF32 away from a job on top of this Python's
own environment. FOLDER gets the cache, the replicas, and each run's result and timed log.
"""

import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uv import find_uv_bin

from benchmarks.replicas import replicate
from benchmarks.speed.common import TOOL, report, timed
from wheelbisect.config.options import RunOptions
from wheelbisect.config.settings import read_config
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import UvInstaller
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.range_plan import open_plan
from wheelbisect.packages.target import Target
from wheelbisect.progress import Silent
from wheelbisect.system.gpu import find_gpu

COPIES = 7, 4  # of the older release and of the newer, each with its original
MOST_SECONDS = {"grid": 100, "bisect": 90}
WHISPER = "transcribe:whisper"
HELD, BYSTANDERS = ("torch", "numpy"), ("filelock", "fsspec", "jinja2", "networkx", "sympy")
JOBS = Path(__file__).parents[1] / "jobs"


class Bench:
    def __init__(self, wheelhouse, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.links = [wheelhouse, folder / "replicas"]
        self.wheels = sorted(wheelhouse.glob("nvidia_cudnn_cu*"), key=parts)
        self.real = ",".join(wheel.name.split("-")[1] for wheel in self.wheels)
        self.minors = ["{}.{}".format(*parts(wheel)) for wheel in self.wheels]
        self.links[1].mkdir(parents=True, exist_ok=True)

    def replicate(self):
        if not any((replicas := self.links[1]).glob("nvidia_cudnn*")):
            with ThreadPoolExecutor() as pool:
                for wheel, copies in zip(self.wheels, COPIES, strict=True):
                    *release, build = parts(wheel)
                    for number in range(1, copies):
                        version = ".".join(map(str, [*release, build + number]))
                        pool.submit(replicate, wheel, replicas, version)

    def build(self, options, imports):
        config = read_config({"cache-dir": [str(self.cache)], **options})
        sources = Sources((), tuple(folder.as_uri() for folder in self.links))
        with open_plan(config, sources, Target(find_gpu(0)), Silent()) as plan:
            installer = UvInstaller(plan.uv, Silent())
            cache = EnvironmentCache(self.cache, installer, plan.toolchain.python)
            first, *others = (plan.recipe(cell).wheels.values() for cell in plan.cells)
            if not cache.is_built(first):
                timed([cache.get(first).python, "-I", "-c", imports])
                cache.give_bytecode(cache.get(first), first)
            with ThreadPoolExecutor() as pool:
                list(pool.map(cache.get, others))

    def run(self, name, mode, imports="import torch", **given):
        if not given.keys() & {"workload", "command", "good"}:
            given["skip"] = "sweep"  # which `benchmarks.speed.sweep` measures
        """The seconds and the result."""
        options = RunOptions(**given)
        if options.cudnn:
            self.build(options.words, imports)
        seconds, result = self.call(name, mode, *options.as_flags())
        keys = "before", "after", "case", "metric", "ratio", "interval"
        for finding in result["findings"]:
            print(" ", *map(finding.get, keys), flush=True)
        return seconds, result

    def explain(self, name, *options):
        """The seconds, and the finding that it took."""
        given = self.folder / f"{name}.json", "--dest", self.folder / name, *options
        seconds, result = self.call(f"{name}-explained", "explain", *given)
        return seconds, next(finding for finding in result["findings"] if finding["reproducer"])

    def call(self, name, mode, *arguments):
        file, start = self.folder / f"{name}.json", time.monotonic()
        command = [*TOOL, mode, "--no-index", "--json", file, "--cache-dir", self.cache]
        command += [*(f"--find-links={each}" for each in self.links), *arguments]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as tool,
            file.with_suffix(".log").open("w", buffering=1) as log,
        ):
            log.writelines(f"{time.monotonic() - start:6.1f} {x.decode()}" for x in tool.stdout)
        if tool.returncode:
            sys.exit(file.with_suffix(".log").read_text())
        return time.monotonic() - start, json.loads(file.read_text())


def parts(wheel):
    return [int(part) for part in wheel.name.split("-")[1].split(".")]


def search(bench, mode):
    bench.replicate()
    seconds, result = bench.run(mode, mode, cudnn="..".join(bench.minors))
    cases = (case for cell in result["cells"] for case in cell["cases"].values())
    figures = (case["metrics"].get("steady") for case in cases)
    answers = [each["answer"] for each in figures if each and each["ratio"]]
    unresolved = answers.count("unresolved")
    named = {(finding["after"], *finding["untested"]) for finding in result["findings"]}
    right = named == {(bench.real.split(",")[1],)} and result["verdict"] == "regression"
    text = f"{seconds:.0f} s, {'right' if right else 'WRONG'}, {unresolved} of {len(answers)}"
    is_settled = mode == "bisect" or unresolved <= 0.02 * len(answers)
    met = right and seconds <= MOST_SECONDS[mode] and is_settled
    return report(mode, f"{text} steady comparisons unresolved", met)


def settle(bench, name, verdicts, most_seconds=math.inf, **options):
    seconds, result = bench.run(name, "bisect", **options)
    met = result["verdict"] in verdicts and seconds <= most_seconds
    met &= "regression" in verdicts or not result["findings"]
    return report(name, f"{result['verdict']} in {seconds:.0f} s", met)


def states(bench):
    """The bad one has the newer cuDNN, and the same small packages under later versions."""
    wheels = {wheel.name.split("-")[0].lower(): wheel for wheel in bench.links[0].glob("*.whl")}
    good, bad = ([f"{name}=={wheels[name].name.split('-')[1]}" for name in HELD] for _ in "gb")
    for name in BYSTANDERS:
        version = wheels[name].name.split("-")[1]
        replicate(wheels[name], bench.links[1], f"{version}.post9")
        good.append(f"{name}=={version}")
        bad.append(f"{name}=={version}.post9")
    for side, lines, wheel in zip(("good", "bad"), (good, bad), bench.wheels, strict=True):
        lines.append("{}=={}".format(*wheel.name.split("-")))
        (bench.folder / f"{side}.txt").write_text("\n".join(lines))
    files = {side: bench.folder / f"{side}.txt" for side in ("good", "bad")}
    seconds, result = bench.run("states", "bisect", **files, workload=WHISPER)
    cudnn = bench.wheels[0].name.split("-")[0].replace("_", "-")
    text = f"{result['culprits']} among {len(result['changed'])} in {seconds:.0f} s"
    return report("states", text, result["culprits"] == [[cudnn]])


def variable(bench):
    options = {"cudnn": bench.real.split(",")[1], "env": "TORCH_CUDNN_SDPA_DEPRIORITIZED=,1"}
    seconds, result = bench.run("variable", "bisect", **options, workload=WHISPER)
    gains = {(f["metric"], f["after"]) for f in result["findings"] if f["kind"] == "faster"}
    met = bool(gains & {("first", "1"), ("cold", "1")})
    return report("variable", f"faster at {sorted(gains)} in {seconds:.0f} s", met)


def flat(bench):
    bench.replicate()
    return settle(bench, "flat", ["clean"], cudnn=bench.minors[0])


def explained(bench, name, most_seconds, least_ratio, must_cure):
    seconds, finding = bench.explain(name)
    found, calls = finding["reproducer"], finding["operations"]
    if found["shows"]:
        by_hand(bench, name)
    cures = [each["setting"] for each in finding["workarounds"] if each["cures"]]
    lines = len(found["script"].splitlines())
    met = calls and calls[0]["name"].endswith("scaled_dot_product_attention") and found["shows"]
    met = met and found["ratio"] >= least_ratio and lines <= 40 and seconds <= most_seconds
    text = f"{finding['case']} {finding['metric']} in {seconds:.0f} s: {lines} lines show"
    return report(
        name, f"{text} {found['ratio']}x; cured by {cures}", met and (cures or not must_cure)
    )


def by_hand(bench, name):
    """As its reader would run the script: with uv alone, on each release."""
    script, (good, bad) = bench.folder / name / "repro.py", bench.real.split(",")
    (other := script.with_name("other.py")).write_text(script.read_text().replace(bad, good))
    for version, file in ((good, other), (bad, script)):
        command = [find_uv_bin(), "run", "-q", "--no-index", "--find-links", bench.links[0], file]
        _, printed = timed(command, env=os.environ | {"UV_CACHE_DIR": str(bench.cache / "uv")})
        print(f"  uv run, {version}: {'; '.join(printed.splitlines())}", flush=True)


def whisper(bench):
    seconds, result = bench.run("whisper", "grid", cudnn=bench.real)
    print(f"  the grid took {seconds:.0f} s; not compared: {[*result['uncompared']]}", flush=True)
    return explained(bench, "whisper", 120, 1.5, must_cure=True)


def attention(bench):
    options = {"cudnn": bench.real, "workload": "transcribe:attention", "threshold": "2%"}
    bench.run("attention", "bisect", **options)
    return explained(bench, "attention", math.inf, 1.02, must_cure=False)


def generate(bench):
    bench.run(
        *("generate", "bisect", "import torch; from transformers import LlamaForCausalLM"),
        cudnn=bench.real,
        with_=["torch", "transformers"],
        metric=r"([\d.]+) tokens/s",
        higher_is_better=True,
        command=["python", JOBS / "generate.py"],
    )
    return explained(bench, "generate", math.inf, 1.05, must_cure=True)


def library_calls(bench, name, job, variable, sizes):
    _, result = bench.run(name, "bisect", base=sys.prefix, env=variable, workload=JOBS / job)
    steady = next(finding for finding in result["findings"] if finding["metric"] == "steady")
    calls = [f"{c['name']}({c['arguments']})" for c in steady["profile"]["library_calls"]]
    return report(name, "; ".join(calls), any(all(s in call for s in sizes) for call in calls))


SCENARIOS = {
    "whisper": whisper,
    "attention": attention,
    "generate": generate,
    "jax": lambda bench: library_calls(
        bench, "jax", "jax_layers.py", "NVIDIA_TF32_OVERRIDE=,0", ("32,128,56,48", "256,128,3,3")
    ),
    "cupy": lambda bench: library_calls(
        bench, "cupy", "cupy_products.py", "CUPY_TF32=1,0", ("3072", "5120", "7168")
    ),
    "states": states,
    "variable": variable,
    "grid": lambda bench: search(bench, "grid"),
    "bisect": lambda bench: search(bench, "bisect"),
    "flat": flat,
    "script": lambda bench: settle(
        *(bench, "script", ["clean", "regression"], 90),
        imports="import torch; from transformers import WhisperModel",
        cudnn=bench.real,
        with_=["torch", "transformers"],
        metric=r"([\d.]+) it/s",
        higher_is_better=True,
        command=["python", JOBS / "whisper_encoder.py"],
    ),
    "half-the-card": lambda bench: settle(
        bench, "half-the-card", ["clean"], cudnn=bench.real, workload=JOBS / "half_the_card.py"
    ),
}


def main():
    wanted = sys.argv[3:] or list(SCENARIOS)
    if len(sys.argv) < 3 or not {*wanted} <= {*SCENARIOS}:
        sys.exit(__doc__)
    bench = Bench(*(Path(name).resolve() for name in sys.argv[1:3]))
    met = [SCENARIOS[name](bench) for name in wanted]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
