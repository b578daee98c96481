"""What to do about an axis that no requirement can pin: a variable, or the Python."""

import shlex
from collections.abc import Iterator

from wheelbisect import phrases
from wheelbisect.model import PYTHON, is_setting, shown
from wheelbisect.result import Install, Result


def advise_settings(result: Result) -> Iterator[Install]:
    """The first value, unless another is confirmed better, and worse in nothing."""
    for axis in filter(is_setting, result.axes if result.verdict != "inconclusive" else ()):
        findings = [finding for finding in result.findings if finding.package == axis]
        losses = [finding for finding in findings if not finding.is_gain]
        gains = [f for f in findings if all(f.after != loss.after for loss in losses)]
        if not findings:
            continue
        lead = min(gains, key=lambda finding: finding.ratio or 0) if gains else losses[0]
        value = lead.after if gains else lead.before
        remark = (
            f"{'Use' if gains else 'Keep'} {_setting(axis, value)}. From {shown(lead.before)} to"
            f" {shown(lead.after)}, {phrases.figure_name(result, lead)}: {phrases.change(lead)}."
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
