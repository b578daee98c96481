"""`-- COMMAND` as a workload of one case."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelbisect.errors import BadInputError
from wheelbisect.plan.workloads import Workload, read_script
from wheelbisect.redact import remember_if_secret

_PYTHON = re.compile(r"python[\d.]*")


def read_command(words: Sequence[str]) -> Workload:
    """The first Python file that it names gives it its name and its PEP 723 metadata."""
    words = ["python", *words] if _is_script(words[0]) else list(words)
    _check_program(words)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if equals or name.startswith("-"):
            remember_if_secret(name.replace("-", "_"), value if equals else following)
    script = next((Path(word) for word in words if _is_script(word) and Path(word).is_file()), None)
    workload = read_script(script.stem, script) if script else Workload(_name(words), Path())
    digest = hashlib.sha256(repr((words, workload.digest)).encode()).hexdigest()
    return replace(workload, digest=digest, command=tuple(words))


def _check_program(words: Sequence[str]) -> None:
    program, is_python = words[0], _PYTHON.fullmatch(Path(words[0]).name)
    if is_python and "/" in program:
        raise BadInputError(
            f"{program} is the same interpreter for every cell",
            "Write `python`, which is each cell's own. To build on a venv, add --base VENV.",
        )
    if re.match(r"\w+=", program):
        raise BadInputError(
            "the command starts with a variable", "Set it before wheelbisect, which passes it on."
        )
    if (not program or re.search(r"[\s/]", program)) and not Path(program).is_file():
        raise BadInputError(
            f"there is no program {program!r}",
            "Give the command as separate words after --. For a shell line, use: -- sh -c 'LINE'",
        )
    script = next((word for word in words[1:] if not word.startswith("-")), "")
    if is_python and "-c" not in words and _is_script(script) and not Path(script).is_file():
        raise BadInputError(f"there is no script {script}", "Check the path.")


def _is_script(word: str) -> bool:
    return word.lower().endswith(".py") and len(word) < 255 and not word.startswith("python ")


def _name(words: Sequence[str]) -> str:
    return words[2] if len(words) > 2 and words[1] == "-m" else Path(words[0]).name
