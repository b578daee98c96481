"""`wheelbisect --help` against a bare typer program, taking turns.

python -m benchmarks.speed.start_up
"""

import sys
from statistics import median

from benchmarks.speed.common import TOOL, report, timed

BARE = "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: None); app()"
RUNS = 30


def main():
    commands = [*TOOL, "--help"], [sys.executable, "-c", BARE, "--help"]
    runs = [[timed(command)[0] for command in commands] for _ in range(RUNS)]
    ours, bare = map(median, zip(*runs, strict=True))
    figures = f"{ours:.3f} s, {ours / bare:.2f}x the {bare:.3f} s of bare typer"
    sys.exit(not report("--help", figures, ours <= 0.25 or ours <= 1.5 * bare))


if __name__ == "__main__":
    main()
