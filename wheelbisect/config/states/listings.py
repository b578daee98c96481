"""What people paste into issues: `pip list`, as a table or as JSON, and `conda list`."""

import re
from contextlib import suppress

import msgspec

_TABLE = re.compile(r"^[ \t]*Package\s+Version\b.*$", re.MULTILINE | re.IGNORECASE)
_CONDA_TABLE = re.compile(r"^#\s*Name\s+Version\s+Build\b", re.MULTILINE)
_ROW = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s+(\d\S*)(?:\s+(?:\d\S*)?\s*(/.*\S)?)?\s*")
_NO_ROW = re.compile(r"[\s`~-]*|\s*```.*|\s*(\[notice\]|WARNING:|DEPRECATION:).*")


class _Listed(msgspec.Struct):
    name: str
    version: str
    editable_project_location: str = ""


def as_requirements(text: str) -> str:
    """A listing as the lines of a requirements file. Any other text stays as it is."""
    if _CONDA_TABLE.search(text):
        raise ValueError("it is the output of conda list, whose packages are not all wheels")
    lines = [line for line in text.splitlines() if not _NO_ROW.fullmatch(line)]
    with suppress(msgspec.DecodeError):
        return "\n".join(map(_line, msgspec.json.decode("\n".join(lines), type=list[_Listed])))
    heading = next((at for at, line in enumerate(lines) if _TABLE.match(line)), None)
    if heading is None:
        return text
    found = []
    for line in lines[heading + 1 :]:
        row = _ROW.fullmatch(line)
        if not row:
            raise ValueError(f"{line.strip()[:80]!r} is no row of pip list")
        is_editable = "editable" in lines[heading].lower()
        found.append(_line(_Listed(row[1], row[2], (is_editable and row[3]) or "")))
    return "\n".join(found)


def _line(package: _Listed) -> str:
    if package.editable_project_location:
        return f"-e {package.editable_project_location}#egg={package.name}"
    return f"{package.name}=={package.version}"
