"""Opens a result that was written earlier, by this release or by any before it."""

from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from wheelbisect.errors import BadInputError
from wheelbisect.report.result import FORMAT, Figure, Finding, Result

SCHEMA_FILE = Path(__file__).with_name("result.schema.json")
_LARGEST_FILE = 1024**3
_TIP = "Give a file that grid or bisect wrote with --json, or see: wheelbisect report --list"


class _Versioned(msgspec.Struct):
    format: int


def read_result(path: Path) -> tuple[Result, str]:
    """The result, and its JSON as it was written: a later release may have added keys."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise BadInputError(f"{path.name} is over 1 GiB, the limit for a result", _TIP)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInputError(f"cannot read the result: {error}", _TIP) from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"cannot read {path.name}: {error}", "Save it as UTF-8.") from None
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise BadInputError(
                f"{path.name} has format {found}, and this wheelbisect reads up to {FORMAT}",
                "Update wheelbisect.",
            )
        result = msgspec.json.decode(text, type=Result)
        _check_consistency(result)
    except (ValueError, msgspec.DecodeError, InvalidVersion, InvalidRequirement) as error:
        raise BadInputError(f"{path.name} is no result of a run: {error}", _TIP) from None
    return result, msgspec.json.format(text, indent=1) + "\n"


def _check_consistency(result: Result) -> None:
    """What the types cannot say, and an edit can break."""
    if not result.axes or result.baseline.keys() != result.axes.keys():
        raise ValueError("its baseline does not match its axes")
    for versions in (result.baseline, *(cell.versions for cell in result.cells)):
        if any(versions.get(package) not in result.axes[package] for package in result.axes):
            raise ValueError(f"the cell {versions} is not on its axes")
    ends = (end for finding in result.findings for end in (finding.before, finding.after))
    for version in (*ends, *(each for versions in result.axes.values() for each in versions)):
        Version(version)
    for pin in result.pins:
        Requirement(pin)
    figures = (f for c in result.cells for r in c.cases.values() for f in r.metrics.values())
    compared: list[Finding | Figure] = [*result.findings, *figures]
    for each in compared:
        if any(
            number is not None and number <= 0 for number in (each.ratio, *(each.interval or ()))
        ):
            raise ValueError("a ratio is not above zero")


def make_schema() -> str:
    """What SCHEMA_FILE must hold."""
    about = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "wheelbisect result",
    }
    schema = msgspec.json.encode(about | msgspec.json.schema(Result))
    return msgspec.json.format(schema, indent=1).decode() + "\n"
