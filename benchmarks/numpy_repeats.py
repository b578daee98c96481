"""Repeats two real bisections: one over a known numpy regression, and one over a flat range.

    python benchmarks/numpy_repeats.py step|flat [RUNS]

Exits 1 unless every run names numpy 2.3.0 and nothing else (step), or no timing change (flat).
"""

import json
import subprocess
import sys
import time

RANGES = {"step": ("2.2..2.3", {"2.3.0"}), "flat": ("2.2.0..2.2.6", set())}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in RANGES:
        sys.exit(__doc__)
    versions, expected = RANGES[sys.argv[1]]
    command = [sys.executable, "-m", "wheelbisect", "bisect", "--pkg", f"numpy={versions}"]
    command += ["--workload", "numpy-unique:unique", "--device", "cpu", "--format", "json"]
    runs, right = int(sys.argv[2]) if len(sys.argv) > 2 else 10, 0
    for _ in range(runs):
        start = time.monotonic()
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        named = {f["after"] for f in result["findings"] if f["kind"] in ("slower", "faster")}
        right += named == expected and not any(f["untested"] for f in result["findings"])
        samples = sum(cell["samples"] for cell in result["cells"])
        cost = f"{len(result['cells'])} environments, {samples} samples"
        print(f"{result['verdict']} {sorted(named)}: {cost}, {time.monotonic() - start:.0f} s")
    print(f"right in {right} of {runs}")
    sys.exit(right < runs)


if __name__ == "__main__":
    main()
