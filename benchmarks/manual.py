"""Runs the examples of the CPU tutorial and the API's page, as a reader would. It needs an index.

    python -m benchmarks.manual

A page's `sh` or `python` blocks run as one script, in an empty folder and from an empty cache. Each
line of its `text` blocks must be in what that prints, where `...` stands for anything.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.common import report, timed

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {"tutorial-cpu.md": ("sh", "bash", "-euc"), "python.md": ("python", sys.executable, "-c")}
IDENTITY = {
    f"GIT_{role}_{field}": "reader"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}


def blocks(page, language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (DOCS / page).read_text()))


def is_printed(line, output):
    parts = (r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
    return re.search(".*?".join(parts), output, re.DOTALL)


def follow(page, language, *interpreter):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = os.environ | IDENTITY | {"PATH": path, "XDG_CACHE_HOME": f"{folder}/cache"}
        seconds, output = timed([*interpreter, blocks(page, language)], cwd=folder, env=variables)
    expected = blocks(page, "text").splitlines()
    missing = [line for line in expected if not is_printed(line, output)]
    print(*(f"  not printed: {line}\n" for line in missing), output * bool(missing), sep="", end="")
    return report(page, f"{seconds:.0f} s", bool(expected) and not missing)


if __name__ == "__main__":
    met = [follow(page, *how) for page, how in PAGES.items()]
    sys.exit(not all(met))
