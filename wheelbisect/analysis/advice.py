"""What to do about an axis that no requirement can pin: a variable, or the Python."""

import shlex
from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.model import PYTHON, is_setting, shown
from wheelbisect.result import Install, Result


def advise_settings(result: Result) -> Iterator[Install]:
    """The first value, unless another is confirmed better, and worse in nothing."""
    if result.verdict == "inconclusive":
        return
    for axis in filter(is_setting, result.axes):
        findings = [finding for finding in result.findings if finding.package == axis]
        if not findings:
            continue
        worse = {finding.after for finding in findings if not finding.is_gain}
        gains = [finding for finding in findings if finding.after not in worse]
        if gains:
            reason = min(gains, key=lambda finding: finding.ratio or 0)
            verb, value = "Use", reason.after
        else:
            reason = next(finding for finding in findings if not finding.is_gain)
            verb, value = "Keep", reason.before
        remark = (
            f"{verb} {_setting(axis, value)}. From {shown(reason.before)} to {shown(reason.after)},"
            f" {phrases.figure_name(result, reason)}: {phrases.change(result, reason)}."
        )
        yield Install("python" if axis == PYTHON else "env", remark, [_command(axis, value)])


def _setting(axis: str, value: str) -> str:
    if axis == PYTHON:
        return f"{axis} {value}"
    return f"{axis[1:]}={shlex.quote(value)}" if value else f"{axis[1:]} unset"


def _command(axis: str, value: str) -> str:
    if axis == PYTHON:
        return f"uv venv --python {shlex.quote(value.split()[0])}"
    return f"export {_setting(axis, value)}" if value else f"unset {axis[1:]}"
