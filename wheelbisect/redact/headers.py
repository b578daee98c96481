"""Finds the credentials in HTTP headers, however a text spells them. Each search is linear."""

import base64
import re
from collections.abc import Iterator

_NAME = (
    r"(?:(?<!-)(?:proxy-|set-|x-(?:\w{1,20}-)?)?(?:authorization|cookie)|api[-_]?key"
    r"|(?:auth|access|private|security|session|csrf|xsrf|api|refresh)[-_]?token"
    r"|(?:auth|access|secret|subscription)-key|client-secret"
    r"|x-(?:\w{1,20}-){0,3}(?:token|key|secret|auth|password|signature))"
)
# As in a dictionary or a pair. The quotes may be escaped, as in JSON inside a string.
_QUOTED = re.compile(
    rf"""{_NAME}\\{{0,3}}['"] ?[:,] ?\[?b?(?P<quote>\\{{0,3}}['"])"""
    r"(?P<value>[^\n]*?)(?=(?<!\\)(?P=quote)|\n|\Z)",
    re.I,
)
_LINE = re.compile(
    rf"(?:\b|(?<=\\n)){_NAME}:(?!:)[ \t]*(?P<value>[^\s'][^\r\n]*?)"
    r"(?=\\[rn]|[\r\n]|(?<!=)'|\Z)",
    re.I,
)
_BEARER = re.compile(
    r"\b(?!(?-i:bearer +[a-z]{1,15})(?![\w~+/=-]|\.\w))"  # as in prose
    r"bearer +(?!(?:tokens?|auth\w*|scheme|headers?|realm|error)(?![\w-]))"
    r"(?P<value>[\w~+/-][\w.~+/=-]*)",
    re.I,
)
_BASIC = re.compile(r"\bbasic +(?P<value>[a-z\d+/]{4,}={0,2})", re.I)
_SCHEME = r"(?:bearer|basic|token|digest|negotiate|apikey)"
# Code that fills in the secret as it runs holds none, and must stay fit to run.
_PLACEHOLDER = re.compile(rf"""(?:{_SCHEME} *|\w+=)?(?:\$\w+|\$?\{{\w*\}}|%s)?(?:"|\Z)""", re.I)


def replace_values(text: str, mask: str) -> str:
    def replace(found: re.Match[str]) -> str:
        if not _is_credential(found):
            return found[0]
        return found[0].removesuffix(found["value"]) + mask

    for pattern in (_QUOTED, _LINE, _BEARER, _BASIC):
        text = pattern.sub(replace, text)
    return text


def find_values(text: str) -> Iterator[str]:
    for pattern in (_QUOTED, _LINE, _BEARER, _BASIC):
        for found in pattern.finditer(text):
            if _is_credential(found):
                yield found["value"]


def _is_credential(found: re.Match[str]) -> bool:
    value = found["value"]
    if found.re is _BASIC:  # an ordinary word too
        return _is_login(value)
    if found.re is _LINE:
        value = value.lstrip('"')
    return not _PLACEHOLDER.match(value)


def _is_login(value: str) -> bool:
    try:
        login = base64.b64decode(value + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()
