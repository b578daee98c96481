"""Whole runs of the default workloads on a GPU, with their environments built.

    python -m benchmarks.speed.gpu WHEELHOUSE FOLDER [forks] [grid] [bisect]

The wheelhouse holds torch and two releases of cuDNN that differ. `forks` compares forked samples
with fresh ones on those two. `grid` and `bisect` run over 11 replicas of them. FOLDER gets the
cache, the replicas, and each run's result, journal and timed log.
"""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.replicas import replicate
from benchmarks.speed.common import TOOL, journal_entries, report, timed
from wheelbisect.config.settings import read_config
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import UvInstaller
from wheelbisect.model import METRICS
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.plan import open_plan
from wheelbisect.packages.target import Target
from wheelbisect.progress import Silent
from wheelbisect.system.gpu import find_gpu

COPIES = 7, 4  # of the older release and of the newer, each with its original
MOST_SECONDS = {"grid": 240, "bisect": 150}


class Bench:
    def __init__(self, wheelhouse, folder):
        self.folder, self.cache, self.links = folder, folder / "cache", [wheelhouse]
        self.wheels = sorted(wheelhouse.glob("nvidia_cudnn_cu*"), key=parts)
        self.range = "..".join("{}.{}".format(*parts(wheel)) for wheel in self.wheels)

    def add_replicas(self):
        if (replicas := self.folder / "replicas") not in self.links:
            self.links.append(replicas)
        if not replicas.exists():
            replicas.mkdir(parents=True)
            with ThreadPoolExecutor() as pool:
                for wheel, copies in zip(self.wheels, COPIES, strict=True):
                    *release, build = parts(wheel)
                    for number in range(1, copies):
                        version = ".".join(map(str, [*release, build + number]))
                        pool.submit(replicate, wheel, replicas, version)

    def build(self):
        config = read_config({"cudnn": [self.range], "cache-dir": [str(self.cache)]})
        sources = Sources((), tuple(folder.as_uri() for folder in self.links))
        with open_plan(config, sources, Target(find_gpu(0)), Silent()) as plan:
            installer = UvInstaller(plan.uv, Silent())
            cache = EnvironmentCache(self.cache, installer, plan.toolchain.python)
            first, *others = (plan.recipe(cell).wheels.values() for cell in plan.cells)
            if not cache.is_built(first):
                timed([cache.get(first).python, "-I", "-c", "import torch"])
                cache.give_bytecode(cache.get(first), first)
            with ThreadPoolExecutor() as pool:
                list(pool.map(cache.get, others))

    def run(self, name, *arguments):
        """The seconds, the result and the samples. Prints where the time went."""
        file, start = self.folder / f"{name}.json", time.monotonic()
        command = [*TOOL, *arguments, "--cudnn", self.range, "--no-index", "--json", file]
        command += ["--cache-dir", self.cache, *(f"--find-links={each}" for each in self.links)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as tool:
            lines = [(time.monotonic() - start, line.decode()) for line in tool.stderr]
        seconds = time.monotonic() - start
        log = "".join(f"{at:6.1f} {line}" for at, line in lines)
        file.with_suffix(".log").write_text(log)
        if tool.returncode:
            sys.exit(log)
        shutil.copy(max(self.cache.glob("runs/*/journal.jsonl")), file.with_suffix(".jsonl"))
        samples = [entry["sample"] for entry in journal_entries(self.cache)]
        planning = next(at for at, line in lines if "round" in line)
        profiling = seconds - next((at for at, line in lines if "Profiling" in line), seconds)
        own, whole = (
            sum(each.get(key, 0) for each in samples) for key in ("own_seconds", "seconds")
        )
        print(
            f"{name}: {seconds:.0f} s = planning {planning:.0f} + {len(samples)} samples' set-up"
            f" and calls {own:.0f} + their overhead {whole - own:.0f} + profiles {profiling:.0f}"
            f" + imports and the rest {seconds - planning - whole - profiling:.0f}"
        )
        result = json.loads(file.read_text())
        print(*sorted(findings(result)), sep="\n", flush=True)
        return seconds, result, samples


def parts(wheel):
    return [int(part) for part in wheel.name.split("-")[1].split(".")]


def findings(result):
    keys = "before", "after", "case", "metric", "kind"
    return {" ".join(finding[key] for key in keys) for finding in result["findings"]}


def figures(result, metrics=METRICS):
    cases = (case for cell in result["cells"] for case in cell["cases"].values())
    return [case["metrics"][name] for case in cases for name in metrics if name in case["metrics"]]


def steady(result):
    return figures(result, ["steady"])


def unresolved_share(figures):
    answers = [each["answer"] for each in figures if each["ratio"]]
    return answers.count("unresolved") / len(answers)


def overhead(name, samples):
    samples = [each for each in samples if "cases" in each]
    sized = [(len(s["cases"]), s["seconds"] - s.get("own_seconds", 0)) for s in samples]
    beyond, most = [seconds for _, seconds in sized], max(sized)[0]
    full = [seconds for cases, seconds in sized if cases == most]
    text = f"median {median(beyond):.2f} s, and {median(full):.2f} s with all {most} cases"
    return report(f"{name}, a sample's overhead", text, median(full) <= 0.6)


def forks(bench):
    bench.build()
    # whisper's steady change lies so near this threshold that it takes minutes to settle.
    options = "grid", "--threshold=2%", "--skip=transcribe:whisper"
    _, forked, samples = bench.run("forked", *options)
    met = overhead("forked", samples)
    _, fresh, _ = bench.run("fresh", *options, "--no-fork", "--no-profile")
    pairs = zip(steady(forked), steady(fresh), strict=True)
    gaps = sorted(abs(one["median"] / other["median"] - 1) for one, other in pairs)
    same = findings(forked) == findings(fresh)
    text = f"{sum(gap <= 0.02 for gap in gaps)} of {len(gaps)} steady medians within 2%, the"
    text += f" farthest {gaps[-1]:.1%}; {'the same' if same else 'other'} findings"
    return report("forked against fresh", text, gaps[-1] <= 0.02 and same) and met


def search(bench, mode):
    bench.add_replicas()
    bench.build()
    seconds, result, samples = bench.run(mode, mode)
    unresolved = unresolved_share(steady(result))
    step = bench.wheels[1].name.split("-")[1]
    right = {finding["after"] for finding in result["findings"]} == {step}
    text = f"{seconds:.0f} s, {'right' if right else 'WRONG'}, {unresolved:.1%} of steady"
    text += f" comparisons unresolved, and {unresolved_share(figures(result)):.1%} of all"
    met = right and seconds <= MOST_SECONDS[mode] and (mode == "bisect" or unresolved <= 0.05)
    return all([overhead(mode, samples), report(mode, text, met)])


def main():
    wanted = sys.argv[3:] or ["forks", *MOST_SECONDS]
    if len(sys.argv) < 3 or not {*wanted} <= {"forks", *MOST_SECONDS}:
        sys.exit(__doc__)
    bench = Bench(*(Path(name).resolve() for name in sys.argv[1:3]))
    met = [forks(bench)] if "forks" in wanted else []
    met += [search(bench, mode) for mode in MOST_SECONDS if mode in wanted]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
