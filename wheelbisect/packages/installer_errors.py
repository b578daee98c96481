"""uv and pip say why they failed only in words. These become typed errors here, and only here."""

import re

from wheelbisect.errors import BadInputError, CannotRunError, Error, UninstallableError
from wheelbisect.packages.index.network import NetworkError
from wheelbisect.redact import redact
from wheelbisect.system.disk import DiskFullError, says_full

_STATUS = re.compile(
    r"(?:error|status(?: code)?|HTTP|responses?)\W{1,3}([45]\d\d)\b|\b(401) Unauth", re.I
)
_BROKEN_LINK = re.compile(
    r"error sending request|connection ?(error|refused|reset|closed|aborted|broken)|timed out"
    r"|error decoding response body|error reading a body|end of file before message|dns error"
    r"|Incomplete ?(Read|download)|Max retries exceeded|Network is unreachable"
    r"|hash mismatch|DO NOT MATCH THE HASHES",
    re.IGNORECASE,
)

# Only these are the wheel's own fault. Anything else must stop the run: it says nothing about the
# release.
_BROKEN_WHEEL = re.compile(
    r"invalid (zip|package format|wheel)|wheel .*is invalid|BadZipFile|central directory"
    r"|\.dist-info|requires a different Python|not a supported wheel",
    re.IGNORECASE,
)
_NO_SOLUTION = re.compile("No solution found|Failed to read|conflicting URLs")
_NOT_FOUND = re.compile(r"([\w.-]+) was not found in the package registry")
_NO_WHEEL = re.compile(r"([\w.-]+)===?\S+ has no (?:usable )?wheels")
_NAMED = re.compile(r"(?:depends on|versions of|require|Because) ([A-Za-z0-9][\w.-]*\w)")
_LONGEST_SUMMARY = 600


class NoSolutionError(UninstallableError):
    def __init__(self, summary: str) -> None:
        super().__init__(summary)
        self.not_found: list[str] = _NOT_FOUND.findall(summary)
        self.without_wheels: set[str] = set(_NO_WHEEL.findall(summary))
        self.named: list[str] = [*self.not_found, *_NAMED.findall(summary)]  # and a few plain words


def resolving_error(output: str) -> CannotRunError:
    step, summary = "uv could not resolve", _summarise(output)
    if fault := _fault_of_the_machine(step, output):
        return fault
    if _NO_SOLUTION.search(output):
        return NoSolutionError(summary)
    return CannotRunError(f"{step}: {summary}", "Check the network and the index settings.")


def building_error(output: str) -> CannotRunError:
    step, summary = "could not build an environment", _summarise(output)
    if fault := _fault_of_the_machine(step, output):
        return fault
    if _BROKEN_WHEEL.search(output) and "Permission denied" not in output:
        return UninstallableError(summary)
    tip = "Fix that, and run again with --resume: finished builds and samples are kept."
    return CannotRunError(f"{step}: {summary}", tip)


def source_error(name: str, output: str) -> Error:
    step = f"{name} has no wheel, and could not be built"
    tip = "Check its name and version, or install it in a venv and give that as --good or --base."
    if fault := _fault_of_the_machine(step, output):
        return fault
    return BadInputError(f"{step}: {_summarise(output)}", tip)


def _fault_of_the_machine(step: str, output: str) -> CannotRunError | None:
    if says_full(output):
        return DiskFullError(f"{step}: the disk filled up")
    line = " ".join(output.split())
    found = _STATUS.search(line)
    if found or _BROKEN_LINK.search(line):
        status = int(found[1] or found[2]) if found else None
        return NetworkError(f"{step}: {_summarise(output)}", status)
    return None


def _summarise(output: str) -> str:
    """An installer's error as one line."""
    text = re.split(r"(?im)^\s*(?:error:|\N{MULTIPLICATION SIGN})", redact(output), maxsplit=1)[-1]
    line = " ".join(re.sub(r"[\u2500-\u257f\u25b6]+|\bcause:", " ", text).split())
    return line if len(line) <= _LONGEST_SUMMARY else line[:_LONGEST_SUMMARY] + " ..."
