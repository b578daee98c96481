"""Runs tests with plain pytest in the user's own environment, to see whose fault a failure is."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wheelbisect.config.settings import Config
from wheelbisect.system.processes import start_guarded, stop_guarded

# pytest's ids start at its root folder, which only it knows, so a plugin picks the tests.
_PLUGIN = """
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.nodeid in {ids!r}]

def pytest_runtest_logreport(report):
    if report.failed:
        with open({file!r}, "a") as file:
            print(report.nodeid, file=file)

pytest_collectreport = pytest_runtest_logreport
"""


def failing_for_the_user(config: Config, ids: Sequence[str]) -> set[str]:
    """None are, where no environment of theirs is known."""
    python = _own_python(config)
    words = next(each.suite for each in config.workloads if each.suite and each.name == "pytest")
    if not python:
        return set()
    with TemporaryDirectory() as folder:
        failed = Path(folder, "failed")
        failed.touch()
        Path(folder, "only_these.py").write_text(_PLUGIN.format(ids=set(ids), file=str(failed)))
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
        variables = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        variables["COVERAGE_FILE"] = f"{folder}/coverage"
        command = [str(python), "-m", "pytest", "-p", "only_these", "-o", f"cache_dir={folder}"]
        command += ["--continue-on-collection-errors", *words]
        run = start_guarded(command, variables, subprocess.DEVNULL)
        try:
            with suppress(subprocess.TimeoutExpired):
                run.wait(config.options.timeout)
        finally:
            stop_guarded(run)
        # xdist adds a test's group to its id.
        lines = failed.read_text().splitlines()
        return {*lines, *(re.sub(r"@[^\]]*$", "", line) for line in lines)}


def _own_python(config: Config) -> Path | None:
    project = config.contents.project
    folders: list[Path | str | None] = [s.base.prefix for s in config.contents.states if s.base]
    folders += [config.base, project.folder / ".venv" if project else None]
    folders += [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), ".venv"]
    pythons = (Path(folder, "bin/python") for folder in folders if folder)
    return next((each.absolute() for each in pythons if each.exists()), None)
