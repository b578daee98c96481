"""`--with-requirements`: pip's requirements files, turned into the options that they stand for."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelbisect import nvidia
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import RunOptions
from wheelbisect.config.settings import read_axis_keys
from wheelbisect.errors import BadInputError
from wheelbisect.system.disk import read_small_text

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_SOURCES = {
    **dict.fromkeys(["-i", "--index-url"], "index-url"),
    **dict.fromkeys(["-f", "--find-links"], "find-links"),
    "--extra-index-url": "extra-index-url",
}
_HARMLESS = ("--only-binary", "--prefer-binary", "--require-hashes")
_USE_BASE = "Only wheels are installed. Install it in a venv of your own, and give that as --base."


def expand_requirement_files(options: Words) -> Words:
    """The axes' own pins are dropped, so that the output of `pip freeze` can be used as it is."""
    expanded = {key: list(words) for key, words in options.items()}
    for name in options.get("with-requirements", []):
        axes = read_axis_keys(RunOptions.of(options))
        for key, found in _read(Path(name.strip()).expanduser(), ()):
            if isinstance(found, Requirement):
                package = canonicalize_name(found.name)
                if "torch" in axes and nvidia.comes_with_torch(package):
                    continue
                if nvidia.axis_key(package) in axes:
                    found.specifier, found.url = SpecifierSet(), None
            if key != "index-url" or key not in options:
                expanded.setdefault(key, []).append(str(found))
    return expanded


def _read(path: Path, parents: tuple[Path, ...]) -> Iterator[tuple[str, str | Requirement]]:
    if path.resolve() in parents:
        raise BadInputError(f"{path.name} includes itself", "Take out that -r line.")
    text = re.sub(r"(?m)(^|[ \t])#.*", "", read_small_text(path, "requirements file"))
    for written in filter(None, map(str.strip, re.sub(r"\\[ \t]*\n", " ", text).splitlines())):
        line = re.sub(r"\$\{\w+\}", lambda match: os.path.expandvars(match[0]), written)
        flag, value = option.groups() if (option := _OPTION.fullmatch(line)) else ("", "")
        if not flag:
            yield "with", _requirement(re.split(r"\s+--hash", line)[0], path)
        elif flag in ("-r", "--requirement"):
            yield from _read(path.parent / value, (*parents, path.resolve()))
        elif flag in _SOURCES:
            yield _SOURCES[flag], value if "://" in value else str(path.parent / value)
        elif flag == "--no-index":
            yield "no-index", "true"
        elif flag not in _HARMLESS:
            tip = _USE_BASE if flag in ("-e", "--editable") else "Take that line out."
            raise BadInputError(f"{path.name}: {flag} cannot be used here", tip)


def _requirement(line: str, path: Path) -> Requirement:
    if line.endswith(".whl") and not re.match(r"[\w.\[\],-]+\s*@", line):
        url = line if "://" in line else (path.parent / line).resolve().as_uri()
        line = f"{Path(line).name.partition('-')[0]} @ {url}"
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        tip = _USE_BASE if "/" in line or line == "." else "Write it as for pip: scipy<1.15"
        raise BadInputError(f"{path.name}: {line!r} is not a requirement", tip) from None
    if requirement.url and not re.search(r"\.whl($|[#?])", requirement.url):
        raise BadInputError(f"{path.name}: {requirement.name} is not given as a wheel", _USE_BASE)
    return requirement
