"""Follows a printed way to install the pins, as its reader would."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.venvs import make_venv


def run_install(install, folder, question, **variables):
    """Returns what the Python code `question` then prints in the fresh venv."""
    venv = folder / "venv"
    make_venv(venv)
    pip = venv / "bin/pip"
    pip.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{venv}" "$@"\n')
    pip.chmod(0o755)
    if install["file"]:
        (folder / install["file"]).write_text("\n".join(install["lines"]))
    path = f"{venv / 'bin'}:{Path(find_uv_bin()).parent}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(venv), **variables}
    variables.pop("UV_NO_CONFIG", None)
    for command in install["commands"]:
        subprocess.run(["sh", "-c", command], cwd=folder, env=variables, check=True, stdout=2)
    return subprocess.check_output([venv / "bin/python", "-c", question], text=True).strip()
