"""The options that would run a stored result's job again, in the same environments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheelbisect.config.matrix import load_matrix, override
from wheelbisect.config.option_kinds import Switch, Words
from wheelbisect.config.options import ExplainOptions, RunOptions
from wheelbisect.errors import BadInputError
from wheelbisect.redact import MASK
from wheelbisect.result import Result

_INDEX_KEYS = ("index-url", "extra-index-url", "find-links", "no-index")
_OF_THE_MACHINE = re.compile("|".join([*_INDEX_KEYS, "executor", "slurm-.*", "cache-dir"]))
_PATH_KEYS = ("find-links", "index-url", "extra-index-url", "cache-dir")


def own_words(options: ExplainOptions) -> dict[str, list[str]]:
    """Those that a run takes too, with paths that hold in any folder."""
    words = {k: w for k, w in options.words.items() if k in (*_INDEX_KEYS, "cache-dir", "param")}
    for key in words.keys() & _PATH_KEYS:
        words[key] = [RunOptions.declared[key].anchor(word, Path.cwd()) for word in words[key]]
    return words


def rerun_words(result: Result, own: Words) -> Words:
    """In the run's own folder. An index whose credentials were masked must be given again."""
    typed = _parse(result.command)
    with suppress(BadInputError):  # the file is gone, and the rest of it is in `reproduce`
        typed = override(load_matrix(typed["matrix"][-1]), typed) if "matrix" in typed else typed
    words = dict(_parse(result.reproduce) if result.reproduce else typed)
    for key, given in typed.items():
        is_replaced = key in _INDEX_KEYS and own.keys() & _INDEX_KEYS
        if _OF_THE_MACHINE.fullmatch(key) and not is_replaced:
            words[key] = [word for word in given if MASK not in word and _is_there(key, word)]
    unwanted = ("matrix", "budget", "no-profile", "cpu-reference")
    merged = override({key: w for key, w in words.items() if w and key not in unwanted}, own)
    if masked := [key for key, given in merged.items() if any(MASK in word for word in given)]:
        raise BadInputError(
            f"the run's --{masked[0]} held a secret, which its result does not",
            "Give a --param again. Otherwise have the job read the secret from a variable.",
        )
    return merged


def _is_there(key: str, word: str) -> bool:
    is_folder = key in ("find-links", "cache-dir") and "://" not in word
    return not is_folder or Path(word).expanduser().exists()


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
