"""Matrix files: the command-line options, written in TOML."""

import os
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelbisect import bundled, nvidia
from wheelbisect.errors import BadInputError, suggest

# Every option as a list of the words that the command line would give for it.
Options = Mapping[str, list[str]]

_RANGES = ("cudnn", "cublas", "nccl", "torch")
_KEYED = ("pkg", "param", "baseline")
_REPEATABLE = (
    *(*_KEYED, "workload", "skip", "with", "with-requirements", "extra-index-url", "find-links"),
    *("command", "slurm-option"),
)
_SWITCHES = (
    "no-index",
    "check",
    "resume",
    "higher-is-better",
    "cpu-reference",
    "no-profile",
    "no-fork",
)
_SINGLE = (
    *("cuda", "per", "python", "device", "threshold", "timeout", "budget", "index-url"),
    *("installer", "cache-dir", "format", "json", "markdown", "metric", "tolerance", "base"),
    *("dest", "target", "csv", "pins", "plot", "gpus", "executor"),
    *(f"slurm-{name}" for name in ("partition", "time", "gres", "cpus", "mem", "jobs")),
)
KEYS = (*_RANGES, *_REPEATABLE, *_SWITCHES, *_SINGLE)
_LARGEST_FILE = 1024 * 1024


def load_matrix(name: str) -> Options:
    """The options of a preset, or of the file at `name`."""
    path = _locate(name.strip())
    options: dict[str, list[str]] = {}
    for written, value in _parse(path).items():
        key = written.strip().lower().replace("_", "-")
        if key not in KEYS:
            raise BadInputError(f"{path.name} has the unknown key {written!r}", suggest(key, KEYS))
        if key in options:
            raise BadInputError(f"{path.name} sets {key} twice", "Keep one of the two lines.")
        words = _words(key, value, path)
        options[key] = [_anchor(key, word, path.parent) for word in words]
    return options


def override(matrix: Options, flags: Options) -> Options:
    """Flags win. Where an option is NAME=VALUE, they win name by name."""
    axes = {*(key for key in _RANGES if key in flags), *map(_name, flags.get("pkg", []))}
    merged = {key: words for key, words in matrix.items() if key not in axes or key not in _RANGES}
    if "command" in flags or "workload" in flags:  # either one says what to run
        merged = {key: words for key, words in merged.items() if key not in ("command", "workload")}
    merged |= flags
    for key in _KEYED:
        given = flags.get(key, [])
        if key in matrix and (key != "baseline" or not any(map(_is_bare, given))):
            replaced = axes if key == "pkg" else set(map(_name, given))
            kept = [
                w for w in matrix[key] if _name(w) not in replaced and not (given and _is_bare(w))
            ]
            merged[key] = [*kept, *given]
    return merged


def one(options: Options, key: str) -> str | None:
    if not options.get(key):
        return None
    if not (word := options[key][-1].strip()):
        raise BadInputError(f"--{key} is empty", "Give it a value, or leave it out.")
    return word


def choice(options: Options, key: str, allowed: Sequence[str]) -> str:
    """One of `allowed`; the first is the default."""
    word = (one(options, key) or allowed[0]).lower()
    if word not in allowed:
        raise BadInputError(f"--{key} cannot be {word!r}", suggest(word, allowed))
    return word


def read_small_text(path: Path, kind: str) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise BadInputError(f"{path.name} is over 1 MiB, the limit for a {kind}")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInputError(f"cannot read the {kind}: {error}", "Check the path.") from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"cannot read {path.name}: {error}", "Save it as UTF-8.") from None


def _is_bare(word: str) -> bool:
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


def _words(key: str, value: object, path: Path) -> list[str]:
    def word(item: object) -> str:
        if isinstance(item, list) and key in (*_RANGES, "pkg", "gpus"):
            return ",".join(map(word, item))
        if isinstance(item, str | int) and (key == "param" or not isinstance(item, bool)):
            return str(item)
        raise BadInputError(
            f"{path.name}: {key} cannot be {item!r}", "Write it as for the flag, in quotes."
        )

    if key in _SWITCHES:
        if not isinstance(value, bool):
            raise BadInputError(f"{path.name}: {key} must be true or false, without quotes")
        return ["true"] if value else []
    if key in (*_KEYED, "slurm-option") and isinstance(value, dict):
        return [f"{name}={word(item)}" for name, item in value.items()]
    if key in _REPEATABLE and isinstance(value, list):
        return [word(item) for item in value]
    if key == "command":
        try:
            return shlex.split(word(value))
        except ValueError as error:
            raise BadInputError(f"{path.name}: command: {error}", "Write it as a list.") from None
    return [word(value)]


def _anchor(key: str, word: str, folder: Path) -> str:
    """A path that a matrix file reads from is relative to that file."""
    if key == "command":
        is_file = re.search("[./]", word) and os.path.isfile(folder / word)  # noqa: PTH113
        return str(folder / word) if is_file else word
    word = word.strip() if key not in ("param", "metric") else word
    if key in (*_RANGES, "baseline"):
        # Each folder in the list, which may follow `NAME=`.
        folders = re.compile(r"(?:^|(?<=[,=]))\s*([^,=]*/[^,]*)")
        return folders.sub(lambda found: str(folder / Path(found[1].strip()).expanduser()), word)
    is_path = (
        (key in ("workload", "skip") and ".py" in word.lower())
        or (key in ("find-links", "index-url", "extra-index-url") and "://" not in word)
        or (key == "python" and "/" in word)
        or key in ("cache-dir", "with-requirements", "base", "target")
    )
    return str(folder / Path(word).expanduser()) if is_path else word
