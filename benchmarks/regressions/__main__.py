"""Public regressions, each bisected as by a user who knows only the range. It needs an index.

    python -m benchmarks.regressions [--keep FOLDER] [NAME...]

Each runs once, on the CPU, with `--budget 120s`. A run is right if it names the report's release,
for the report's kind of change, and it gives a pin that shuts out that release. Any
other release that it names as worse is listed: the reports say nothing of those. FOLDER keeps the
cache and the results; without it, the cache starts empty.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.speed.common import TOOL, report

HERE = Path(__file__).parent
TRUTHS = tomllib.loads((HERE / "truths.toml").read_text())


def bisect(name, truth, folder):
    job, file = HERE / f"jobs/{name}.py", folder / f"{name}.json"
    command = [*TOOL, "bisect", "--device=cpu", "--budget=120s", f"--json={file}"]
    command += [f"--cache-dir={folder / 'cache'}", f"--pkg={truth['range']}"]
    command += [each.format(job=job) for each in truth.get("options", ["--workload={job}"])]
    file.unlink(missing_ok=True)
    with file.with_suffix(".log").open("w") as log:
        subprocess.run(command, stdout=log, stderr=log)
    return json.loads(file.read_text()) if file.exists() else None


def judge(truth, result):
    """Whether it is right, and what it said."""
    if not result:
        return False, "no result"
    worse = [f for f in result["findings"] if f["kind"] not in ("faster", "fixed")]
    found = [
        f
        for f in worse
        if (f["kind"], f["case"]) == (truth["kind"], truth.get("case", f["case"]))
        and f["after"] in truth["first"]
        and {*f["untested"]} <= {*truth["first"]}
    ]
    pins = [Requirement(pin).specifier for pin in result["pins"]]
    is_safe = bool(pins) and not any(bad in pins[0] for bad in truth["first"])
    others = [
        f"{f['after']} {f['case']} {f['kind']}" for f in worse if f["after"] not in truth["first"]
    ]
    is_right = bool(found) and is_safe
    said = [result["verdict"], *(f"{f['after']} {f['kind']}" for f in found[:1]), *result["pins"]]
    also = f"; also {', '.join(others)}" if others else ""
    return is_right, ", ".join(said) + also


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(TRUTHS))
    given, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (given.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        for name in given.names or TRUTHS:
            start = time.monotonic()
            is_right, said = judge(TRUTHS[name], bisect(name, TRUTHS[name], folder))
            met.append(report(name, f"{time.monotonic() - start:.0f} s, {said}", is_right))
    print(f"right in {sum(met)} of {len(met)}")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
