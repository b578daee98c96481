"""Matrix files: the command-line options, written in TOML."""

import re
import tomllib
from pathlib import Path

from wheelbisect import nvidia
from wheelbisect.config import bundled
from wheelbisect.config.option_kinds import Pairs, Words
from wheelbisect.config.options import FetchOptions
from wheelbisect.errors import BadInputError, suggest
from wheelbisect.system.disk import read_small_text

KEYS = {key: option for key, option in FetchOptions.declared.items() if key != "matrix"}
_RANGES = (*nvidia.TITLES, "torch")
_JOBS = {"command", "workload", "pytest", "asv"}  # any one says what to run
_MERGED = [key for key, option in KEYS.items() if isinstance(option, Pairs) and option.merges]


def load_matrix(name: str) -> Words:
    """The options of a preset, or of the file at `name`."""
    path = _locate(name.strip())
    options: dict[str, list[str]] = {}
    for written, value in _parse(path).items():
        key = written.strip().lower().replace("_", "-")
        if key not in KEYS:
            raise BadInputError(f"{path.name} has the unknown key {written!r}", suggest(key, KEYS))
        if key in options:
            raise BadInputError(f"{path.name} sets {key} twice", "Keep one of the two lines.")
        words = KEYS[key].words(value, f"{path.name}: {key}")
        options[key] = [KEYS[key].anchor(word, path.parent) for word in words]
    return options


def override(matrix: Words, flags: Words) -> Words:
    """Lays the flags over a matrix's options. Where one is NAME=VALUE, they win name by name."""
    axes = {key for key in _RANGES if key in flags}
    axes.update(map(_name, flags.get("pkg", [])))
    dropped = axes.intersection(_RANGES)
    if flags.keys() & _JOBS:
        dropped |= _JOBS
    merged = {key: words for key, words in matrix.items() if key not in dropped}
    merged |= flags
    for key in _MERGED:
        given = flags.get(key, [])
        replaces_all = key == "baseline" and any(map(_is_bare, given))
        if key not in matrix or replaces_all:
            continue
        replaced = axes if key == "pkg" else set(map(_name, given))
        kept = [word for word in matrix[key] if _name(word) not in replaced]
        if given:
            kept = [word for word in kept if not _is_bare(word)]
        merged[key] = [*kept, *given]
    return merged


def _is_bare(word: str) -> bool:
    """Whether the word is a value alone, without `NAME=`."""
    return not re.search("[=<>]", word)


def _name(word: str) -> str:
    return nvidia.axis_key(re.split("[=<>!~]", word)[0])


def _locate(name: str) -> Path:
    presets = bundled.presets()
    if preset := presets.get(name.lower().replace("_", "-")):
        return preset
    path = Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    if path.suffix.lower() == ".toml" or "/" in name:
        raise BadInputError(f"there is no matrix file {name}", "Check the path.")
    raise BadInputError(f"there is no preset {name!r}", suggest(name, presets))


def _parse(path: Path) -> dict[str, object]:
    try:
        # A float keeps its spelling: as a number, `cudnn = 9.10` would be read as 9.1.
        return tomllib.loads(read_small_text(path, "matrix file"), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise BadInputError(
            f"{path.name} is not valid TOML: {error}",
            'Text goes in straight quotes: cudnn = "9.1..9.7".',
        ) from None
