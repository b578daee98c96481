"""The options that would run a stored result's job again, in the same environments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from wheelbisect.config.matrix import load_matrix, override
from wheelbisect.config.option_kinds import Switch, Words
from wheelbisect.config.options import ExplainOptions, RunOptions
from wheelbisect.config.states import SavedFile, State, markers_for
from wheelbisect.config.states.requirements import read_requirements
from wheelbisect.errors import BadInputError
from wheelbisect.redact import MASK
from wheelbisect.result import Result

_INDEX_KEYS = ("index-url", "extra-index-url", "find-links", "no-index")
_OF_THE_MACHINE = re.compile("executor|slurm-.*|cache-dir")
_PATH_KEYS = ("find-links", "index-url", "extra-index-url", "cache-dir")


def own_words(options: ExplainOptions) -> dict[str, list[str]]:
    """The options of `explain` that a run takes too, with paths that hold in any folder."""
    words = {k: w for k, w in options.words.items() if k in (*_INDEX_KEYS, "cache-dir", "param")}
    for key in words.keys() & _PATH_KEYS:
        words[key] = [RunOptions.declared[key].anchor(word, Path.cwd()) for word in words[key]]
    return words


def typed_indexes(result: Result) -> Words:
    """The run's index flags, over the lines of those of its files that are still there."""
    typed, lines = _typed(result), State("")
    for name in typed.get("with-requirements", []):
        with suppress(BadInputError):  # it is gone, or of another kind
            file = SavedFile(Path(name).expanduser().resolve())
            read_requirements(lines, file, markers_for(Version(result.python)))
    words: dict[str, list[str]] = {}
    for key, word in lines.index_options:
        words.setdefault(key, []).append(word)
    for key in typed.keys() & _INDEX_KEYS:
        words[key] = [*words.get(key, []), *typed[key]]
    return words


def rerun_words(result: Result, own: Words) -> Words:
    """The options that repeat the run in its folder. The only index flags are those in `own`."""
    typed = _typed(result)
    words = dict(_parse(result.reproduce) if result.reproduce else typed)
    for key, given in typed.items():
        if _OF_THE_MACHINE.fullmatch(key):
            words[key] = [word for word in given if MASK not in word and _is_there(key, word)]
    unwanted = ("matrix", "budget", "no-profile", "cpu-reference", *_INDEX_KEYS)
    merged = override({key: w for key, w in words.items() if w and key not in unwanted}, own)
    for key, given in merged.items():
        if any(MASK in word for word in given):
            raise BadInputError(
                f"the run's --{key} held a secret, which its result does not",
                "Give a --param again. Otherwise have the job read the secret from a variable.",
            )
    return merged


def _typed(result: Result) -> Words:
    """The options that the run was given, over those of its matrix file."""
    typed = _parse(result.command)
    if "matrix" in typed:
        with suppress(BadInputError):  # the file is gone, and the rest of it is in `reproduce`
            return override(load_matrix(typed["matrix"][-1]), typed)
    return typed


def _is_there(key: str, word: str) -> bool:
    return key != "cache-dir" or Path(word).expanduser().exists()


def _parse(command: Sequence[str]) -> Words:
    words: dict[str, list[str]] = {}
    for key, word in _pairs(iter(command[2:])):
        words.setdefault(key, []).append(re.sub(r"^~(?=/)", lambda _: str(Path.home()), word))
    return words


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        key, equals, value = word.removeprefix("--").partition("=")
        if word == "--":
            yield from (("command", each) for each in words)
        elif key not in RunOptions.declared:
            raise BadInputError(
                f"the run used {word}, which is unknown here", "Update wheelbisect."
            )
        elif isinstance(RunOptions.declared[key], Switch):
            yield key, "true"
        else:
            yield key, value if equals else next(words, "")
