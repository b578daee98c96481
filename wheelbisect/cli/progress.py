"""Progress on standard error: one bar on a terminal, and a line for each stage in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wheelbisect.phrases import printable
from wheelbisect.progress import Lines, Progress, Stage
from wheelbisect.redact import redact

if TYPE_CHECKING:
    from rich.console import Console


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        # One write, since builds report from several threads.
        yield Lines(lambda line: print(line + "\n", end="", file=sys.stderr, flush=True))
        return
    from rich.console import Console  # which a log need not wait for

    bar = Bar(Console(stderr=True))
    with bar.display:
        yield bar


class Bar:
    """It fills where a stage's samples are known beforehand, and pulses where they are not."""

    def __init__(self, console: "Console") -> None:
        from rich import progress

        self._deadline = math.inf
        self._stage, self._samples, self._seconds = Stage(""), 0, 0.0
        self.display = progress.Progress(
            progress.TimeElapsedColumn(),
            progress.BarColumn(bar_width=16),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=1,  # drawing competes with the process being timed
            redirect_stdout=False,
        )
        self._task = self.display.add_task("", total=None)

    def set_budget(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or math.inf)

    def say(self, message: str) -> None:
        self.display.console.out(redact(message), highlight=False)

    def status(self, message: str) -> None:
        self.display.update(self._task, description=printable(redact(message)), refresh=True)

    def stage(self, stage: Stage) -> None:
        if stage.title != self._stage.title:
            self._samples, self._seconds = 0, 0.0
        self._stage = stage
        # rich cannot take a total back, so the task is set directly.
        task = self.display.tasks[0]
        task.total = self._samples + stage.samples_left if stage.samples_left > 0 else None
        task.completed = self._samples
        self.status(", ".join(filter(None, [stage.title, stage.detail, self._time_left()])))

    def advance(self, samples: int, seconds: float) -> None:
        self._samples += samples
        self._seconds += seconds

    def _time_left(self) -> str:
        """Of this stage, and only by its own samples."""
        if self._stage.samples_left <= 0 or not self._samples:
            return ""
        left = self._stage.samples_left * self._seconds / self._samples
        left = min(left, self._deadline - time.monotonic())
        return f"about {left:.0f} s left of this" if left >= 1 else ""
