"""The GitHub Action's step. Its inputs come in variables, and no shell ever reads them."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

_FILES = {
    "--markdown": "report.md",
    "--json": "result.json",
    "--csv": "result.csv",
    "--plot": "plot.png",
    "--pins": "pins.txt",
}
_BAD_INPUT = 2


def main() -> int:
    command = _choice("command", ["grid", "bisect"])
    fail_on = _choice("fail-on", ["inconclusive", "regression", "never"])
    words = _words()
    folder = Path(tempfile.mkdtemp(prefix="wheelbisect-", dir=os.environ["RUNNER_TEMP"]))
    files = []
    for flag, name in _FILES.items():
        files += [flag, str(folder / name)]
    # -P, since the checked-out project must not stand in for the tool or its dependencies.
    tool = [sys.executable, "-P", "-m", "wheelbisect", command, "--fail-on", fail_on]
    with subprocess.Popen([*tool, *files, *words]) as process:
        # A cancelled job signals only this process. The tool then writes what it knows.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: process.terminate())
    _publish(folder, process.returncode)
    return process.returncode


def _choice(name: str, allowed: list[str]) -> str:
    word = os.environ[f"INPUT_{name.upper().replace('-', '_')}"].strip().lower()
    if word not in allowed:
        _refuse(f"{name} must be one of: {', '.join(allowed)}")
    return word


def _words() -> list[str]:
    try:
        words = shlex.split("\n".join(os.environ["INPUT_ARGS"].splitlines()).replace("\\\n", " "))
    except ValueError as error:
        _refuse(f"args cannot be split into words: {error}")
    for word in words:
        if word == "--":  # the rest is the job's own command
            break
        flag = word.partition("=")[0]
        if flag in _FILES:
            _refuse(f"leave {flag} out of args: the action writes that file to its `folder` output")
    return words


def _publish(folder: Path, status: int) -> None:
    """Writes the step's summary and outputs."""
    report = folder / _FILES["--markdown"]
    stored = folder / _FILES["--json"]
    summary = f"wheelbisect gave no result, and exited with status {status}. See the log.\n"
    outputs = {"folder": str(folder), "pins": "[]"}
    if report.exists() and stored.exists():
        result = json.loads(stored.read_bytes())
        summary = report.read_text(encoding="utf-8")
        outputs["verdict"] = result["verdict"]
        outputs["pins"] = json.dumps(result["pins"])
        outputs["markdown"] = str(report)
    _append("GITHUB_STEP_SUMMARY", summary)
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def _refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(_BAD_INPUT)


if __name__ == "__main__":
    sys.exit(main())
