"""`--pytest` and `--asv`. One case stands in for a suite, until an environment lists its own."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from wheelbisect import worker
from wheelbisect.errors import BadInputError
from wheelbisect.model import Case, Workload
from wheelbisect.system.disk import read_small_text

_ADAPTERS = Path(worker.__file__).with_name("suites")


def read_suites(pytest: Sequence[str], asv: str | None) -> Iterator[Workload]:
    if pytest:
        yield _suite(
            "pytest", [word for each in pytest for word in _pytest_words(each)], ["pytest"]
        )
    if asv:
        place, _, pattern = (part.strip() for part in asv.partition("::"))
        folder = _asv_folder(Path(place).expanduser())
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInputError(f"--asv: {pattern!r} is no regular expression: {error}") from None
        files = folder.rglob("*.py") if folder.is_dir() else [folder]
        needs = ["asv-runner"] * any(b"asv_runner" in file.read_bytes() for file in files)
        yield _suite("asv", [str(folder), pattern], needs)


def _suite(name: str, words: Sequence[str], needs: Sequence[str]) -> Workload:
    digest, requirements = hashlib.sha256(repr(words).encode()), tuple(map(Requirement, needs))
    path = _ADAPTERS / f"{name}_adapter.py"
    return Workload(name, path, digest.hexdigest(), requirements, suite=tuple(words))


def _pytest_words(argument: str) -> list[str]:
    if (argument := argument.strip()).startswith("-"):
        try:
            return shlex.split(argument)
        except ValueError as error:
            raise BadInputError(f"--pytest {argument}: {error}") from None
    place, colons, node = argument.partition("::")
    if not place or not (path := Path(place).expanduser()).exists():
        raise BadInputError(f"--pytest {place!r} does not exist", "Give a path, or a node id.")
    return [f"{path}{colons}{node}"]


def _asv_folder(given: Path) -> Path:
    """It may be the benchmarks, a part of them, or the folder of asv.conf.json."""
    if not given.exists():
        raise BadInputError(f"--asv {given} does not exist", "Give the folder of the benchmarks.")
    is_settings = given.name.startswith("asv.conf.")
    for file in [given] if is_settings else sorted(given.glob("asv.conf.json*"))[:1]:
        # It is JSON with comments.
        named = re.search(
            r'(?m)^[^/\n]*"benchmark_dir"\s*:\s*"(.*?)"', read_small_text(file, "file")
        )
        given = file.parent / (named[1] if named else "benchmarks")
    if not (given.suffix == ".py" or any(given.rglob("*.py"))):
        raise BadInputError(f"{given} holds no Python file", "Give the folder of the benchmarks.")
    return given.resolve()


def listed_cases(stand_in: Case, found: Mapping[str, bool], skips: Sequence[str]) -> list[Case]:
    """`found` says of each `FILE::NAME` whether it is timed. A name that is unique is enough."""
    prefix = f"{stand_in.workload.name}:"
    left_out = [skip.strip()[len(prefix) :] for skip in skips if skip.strip().startswith(prefix)]
    if unmatched := [text for text in left_out if not any(text in each for each in found)]:
        raise BadInputError(f"--skip {prefix}{unmatched[0]} is part of no case's name", "Check it.")
    uses = Counter(each.partition("::")[2] for each in found)
    return [
        replace(
            stand_in,
            name=short if (short := each.partition("::")[2]) and uses[short] == 1 else each,
            function=each,
            is_timed=is_timed and stand_in.is_timed,
        )
        for each, is_timed in found.items()
        if not any(text in each for text in left_out)
    ]
