"""The user's files that a run reads, which no output may replace."""

import os
from pathlib import Path

from wheelbisect.config.project import LOCKS
from wheelbisect.config.settings import Config

_MAY_NAME_A_FILE = ("matrix", "command", "pytest", "param", "env", "with", "target")
_OF_A_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", ".python-version", *LOCKS)


def input_files(config: Config) -> list[Path]:
    """The files that the options name. What else the job reads shows only when it runs."""
    files = [each.path for each in config.workloads if not (each.is_built_in or each.suite)]
    files += config.contents.files
    if project := config.contents.project:
        files += [project.folder / name for name in _OF_A_PROJECT]
    for key in _MAY_NAME_A_FILE:
        for word in config.options.words.get(key, []):
            for name in (word, word.partition("=")[2], word.partition("::")[0]):
                files.append(Path(os.path.expanduser(name.strip())))  # noqa: PTH111
    # Unlike pathlib's, this test takes a word that is too long for a path.
    return sorted({file.resolve() for file in files if os.path.isfile(file)})  # noqa: PTH113
