"""Makes an axis and its values safe to publish. A value may be a path, a URL or a private word."""

import re

from wheelbisect.redact.variables import is_of_a_toolchain, is_plain

_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*t?(\.?(a|b|rc|post|dev)\d+)*(\+[a-z\d.]+)?|absent")
_SETTING = re.compile(r"[\w:,.= -]*")


def public_axis(axis: str) -> str:
    if axis.startswith("$") and not is_of_a_toolchain(axis[1:]):
        return "a variable of the job's"
    return axis


def public_value(axis: str, value: str, stand_in: str) -> str:
    if not axis.startswith("$"):
        return value if _VERSION.fullmatch(value) else stand_in
    is_setting = is_of_a_toolchain(axis[1:]) and _SETTING.fullmatch(value)
    return value if is_setting or is_plain(value) or not value else stand_in
