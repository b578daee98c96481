"""Records what a release offers and what it stores, for `test_promises.py`.

    python -m tests.promises.record CHECKOUT NAME

CHECKOUT holds the release, and `tests/promises/NAME` gets the files. Never edit those.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.tool import Tool, finish, wait_until
from tests.support.wheels import FAST, SLOW, write_slugs

# The fourth process waits while `stall` exists, so that a kill finds three finished samples.
STALL = """\
import os
import time

import slug

with open("started", "a") as started:
    print(end=".", file=started, flush=True)
    place = started.tell()
if os.path.exists("stall") and place == 4:
    os.rename("stall", "stalled")
    time.sleep(1000)
"""
MATRIX = """\
pkg = { slug = ["1.0", 1.1] }
baseline = { slug = "1.0" }
workload = ["job.py:work"]
param = { size = 3 }
Device = "cpu"
threshold = "60%"
timeout = 90
no_index = true
no-profile = true
no-fork = false
find-links = "wheels"
"""
INPUTS = {
    "job.py": f"{STALL}\n\ndef bench_work(size=1):\n    return slug.work\n",
    "script.py": f'{STALL}print("rate", 100 - 90 * slug.MINOR)\n',
    "matrix.toml": MATRIX,
}
COMMON = ["--matrix", "matrix.toml", "--cache-dir", "cache", "--format", "json"]
RATE = ["--metric", r"rate (\d+)", "--higher-is-better"]
KILLED = {
    "killed": ["bisect", *COMMON],
    "killed-command": [
        *("bisect", *COMMON[2:], "--pkg", "slug=1", "--device", "cpu", "--no-index"),
        *("--find-links", "wheels", "--no-profile", *RATE, "--", "python", "script.py"),
    ],
}
DOCUMENTS = {
    "plan": ["plan", *COMMON],
    "fetch": ["fetch", *COMMON, "--dest", "fetched"],
    "doctor": ["doctor", *COMMON],
    "workloads": ["workloads", "--format", "json"],
    "cache": ["cache", "info", *COMMON[2:]],
    "runs": ["report", "--list", *COMMON[2:]],
}
FLAGS = """
import json
from typer.main import get_command
from wheelbisect.cli.app import app

def flags(command, name=""):
    yield name, {o: "switch" if p.is_flag else "value" for p in command.params
                 if p.param_type_name == "option" for o in p.opts}
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}".strip())

print(json.dumps(dict(flags(get_command(app)))))
"""


def lay_out(tool, source):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    for name in INPUTS:
        shutil.copy(source / name, tool.folder)


def interface(checkout):
    action = yaml.safe_load((checkout / "action.yml").read_text())
    return {
        "flags": json.loads(subprocess.check_output([sys.executable, "-c", FLAGS], cwd=checkout)),
        "inputs": {
            name: [each.get("default"), each.get("required")]
            for name, each in action["inputs"].items()
        },
        "outputs": {name: each["value"] for name, each in action["outputs"].items()},
    }


def calls_file(checkout):
    """A recording's header, and the sweep's first call with each operator and key."""
    kinds = {}
    for file in sorted(checkout.glob("workloads/sweep/*.jsonl")):
        header, *calls = map(json.loads, file.read_text().splitlines())
        for call in calls:
            for key in call:
                kinds.setdefault((call["op"], key), call)
    job = {"seconds": 4, "processes": 2, "gpu_seconds": 0.5, "covered": 0.6}
    lines = map(json.dumps, [header | {"job": job}, *kinds.values()])
    return "\n".join(dict.fromkeys(lines)) + "\n"


def key_paths(value, path=""):
    """Such as `.cells[].versions`."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    inner = value.items() if isinstance(value, dict) else ()
    return {path, *(found for key, item in inner for found in key_paths(item, f"{path}.{key}"))}


def record(checkout, dest, tool):
    def start(*arguments):
        return tool.start(*arguments, PYTHONPATH=str(checkout))

    def keep_run(name):
        (run,) = tool.cache.glob("runs/*")
        shutil.move(run, dest / name / run.name)
        shutil.rmtree(dest / name / run.name / "scratch", ignore_errors=True)  # it holds paths

    dest.mkdir()
    for name, text in INPUTS.items():
        (dest / name).write_text(text)
    (dest / "calls.jsonl").write_text(calls_file(checkout))
    lay_out(tool, dest)
    finish(start("grid", *COMMON, "--json", "result.json"))
    shutil.copy(tool.folder / "result.json", dest)
    (dest / "result.schema.json").write_text(finish(start("report", "--schema")).stdout)
    documents = {name: finish(start(*words)).json for name, words in DOCUMENTS.items()}
    # What these two list depends on the machine.
    documents["doctor"] |= {"copies": [], "gpu": None, "driver": None}
    keys = {name: sorted(key_paths(document)) for name, document in documents.items()}
    found = interface(checkout) | {"keys": keys}
    (dest / "interface.json").write_text(json.dumps(found, indent=1) + "\n")
    keep_run("finished")
    for name, words in KILLED.items():
        (tool.folder / "started").unlink()
        (tool.folder / "stall").touch()
        process = start(*words)
        wait_until((tool.folder / "stalled").exists, process)
        process.kill()
        finish(process)
        (tool.folder / "stalled").unlink()
        keep_run(name)
    for file in dest.rglob("*.json*"):  # without this machine's paths
        text = file.read_text().replace(str(checkout), "/checkout")
        file.write_text(text.replace(str(tool.folder), "/job"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        record(Path(sys.argv[1]).resolve(), Path(__file__).parent / sys.argv[2], Tool(Path(folder)))
