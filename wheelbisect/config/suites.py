"""Reads `--pytest` and `--asv`. One case stands in for a suite, until its own are listed."""

import hashlib
import os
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
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_ADDOPTS = re.compile(r"(?m)^\s*addopts\s*=(.*(?:\n(?:[\s\"'#-].*|))*)")
# The plugins that the adapter switches off, each with the signs that a suite needs it to start.
_PLUGINS = {
    "pytest-benchmark": r"[(,]\s*benchmark\s*[,:)]|mark\.benchmark|pytest_benchmark|--benchmark-"
    r"|[\"']benchmark(_disable)?[\"']",
    "pytest-xdist": r"xdist(_group|\.|\s+import)|import xdist|\b(worker_id|testrun_uid)\s*[,:)]"
    r"|pytest_(xdist|configure_node|testnode)|[\s\"']-n[\s\"',=]*(\d|auto|logical)"
    r"|--(dist|numprocesses|maxprocesses|max-worker-restart)\b",
    "pytest-cov": r"--(no-)?cov\b|no_cover",
    "pytest-timeout": r"--timeout|mark\.timeout",
    "pytest-rerunfailures": r"--(reruns|only-rerun|rerun-except)|mark\.flaky",
    "pytest-randomly": r"--randomly-",
    "pytest-random-order": r"--random-order",
    "pytest-codspeed": r"--codspeed|pytest_codspeed|codspeed_benchmark",
}


def read_suites(pytest: Sequence[str], asv: str | None) -> Iterator[Workload]:
    if pytest:
        words = []
        for argument in pytest:
            words += _pytest_words(argument)
        yield _suite("pytest", words, ["pytest", *_plugins(words)])
    if asv:
        place, _, pattern = (part.strip() for part in asv.partition("::"))
        folder = _asv_folder(Path(place).expanduser())
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInputError(f"--asv: {pattern!r} is no regular expression: {error}") from None
        files = folder.rglob("*.py") if folder.is_dir() else [folder]
        uses_runner = any(b"asv_runner" in file.read_bytes() for file in files)
        yield _suite("asv", [str(folder), pattern], ["asv-runner"] if uses_runner else [])


def _suite(name: str, words: Sequence[str], needs: Sequence[str]) -> Workload:
    digest = hashlib.sha256(repr(words).encode())
    requirements = tuple(map(Requirement, needs))
    path = _ADAPTERS / f"{name}_adapter.py"
    return Workload(name, path, digest.hexdigest(), requirements, suite=tuple(words))


def _plugins(words: Sequence[str]) -> list[str]:
    """Those that the suite's options, settings, conftests or tests use."""
    places = [Path(word.partition("::")[0]).absolute() for word in words if word[:1] != "-"]
    files: set[Path] = set()
    for place in list(filter(os.path.exists, places)) or [Path.cwd()]:
        files.add(place)
        for folder in (place, *place.parents):
            files.update(folder / name for name in (*_SETTINGS, "conftest.py"))
        files.update(_test_files(place))
    texts = [f" {' '.join(words)} {os.environ.get('PYTEST_ADDOPTS', '')}"]
    for file in filter(os.path.isfile, files):
        text = file.read_text(errors="replace")
        texts.append(text if file.suffix == ".py" else " ".join(_ADDOPTS.findall(text)))
    return [name for name, signs in _PLUGINS.items() if re.search(signs, "\n".join(texts))]


def _test_files(place: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(place):
        folders[:] = [each for each in folders if each[0] != "." and each != "site-packages"]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _pytest_words(argument: str) -> list[str]:
    argument = argument.strip()
    if argument.startswith("-"):
        try:
            return shlex.split(argument)
        except ValueError as error:
            raise BadInputError(f"--pytest {argument}: {error}") from None
    place, colons, node = argument.partition("::")
    path = Path(place).expanduser()
    if not place or not path.exists():
        raise BadInputError(f"--pytest {place!r} does not exist", "Give a path, or a node id.")
    return [f"{path}{colons}{node}"]


def _asv_folder(given: Path) -> Path:
    """Finds the benchmarks, given their folder, a part of it, or asv.conf.json or its folder."""
    if not given.exists():
        raise BadInputError(f"--asv {given} does not exist", "Give the folder of the benchmarks.")
    is_settings = given.name.startswith("asv.conf.")
    settings_files = [given] if is_settings else sorted(given.glob("asv.conf.json*"))
    if settings_files:
        file = settings_files[0]
        text = read_small_text(file, "file")  # JSON with comments, which `json` cannot read
        named = re.search(r'(?m)^[^/\n]*"benchmark_dir"\s*:\s*"(.*?)"', text)
        given = file.parent / (named[1] if named else "benchmarks")
    if not (given.suffix == ".py" or any(given.rglob("*.py"))):
        raise BadInputError(f"{given} holds no Python file", "Give the folder of the benchmarks.")
    return given.resolve()


def listed_cases(stand_in: Case, found: Mapping[str, bool], skips: Sequence[str]) -> list[Case]:
    """The cases that replace a suite's stand-in, less the skipped ones.

    `found` says of each `FILE::NAME` whether it is timed. A unique NAME goes without its file.
    """
    prefix = f"{stand_in.workload.name}:"
    left_out = [skip.strip()[len(prefix) :] for skip in skips if skip.strip().startswith(prefix)]
    for text in left_out:
        if not any(text in each for each in found):
            raise BadInputError(f"--skip {prefix}{text} is part of no case's name", "Check it.")
    uses = Counter(each.partition("::")[2] for each in found)
    cases = []
    for full_name, is_timed in found.items():
        if any(text in full_name for text in left_out):
            continue
        short = full_name.partition("::")[2]
        name = short if short and uses[short] == 1 else full_name
        cases.append(
            replace(
                stand_in, name=name, function=full_name, is_timed=is_timed and stand_in.is_timed
            )
        )
    return cases
