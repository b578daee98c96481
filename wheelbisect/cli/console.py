"""Progress on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Display
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from wheelbisect.progress import Progress


class _ConsoleProgress:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._task = display.add_task("planning", total=None)

    def say(self, message: str) -> None:
        self._display.console.out(message, highlight=False)

    def status(self, message: str) -> None:
        self._display.update(self._task, description=message, refresh=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A live status line on a terminal; in a log, only the lines that stay."""
    console = Console(stderr=True)
    with Display(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=1,  # drawing competes with the process being timed
        redirect_stdout=False,
        disable=not console.is_interactive,
    ) as display:
        yield _ConsoleProgress(display)
