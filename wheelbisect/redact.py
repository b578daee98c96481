"""Keeps credentials out of all that is printed or stored, and the user's names out of reports."""

import json
import os
import re
import socket
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

MASK = "****"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# The query is optional so that no text is scanned twice: a job's output may be one huge word.
_URL_QUERY = re.compile(r"(://[^\s?]+\??)([^\s#'\")]+)?")
_SECRET_NAME = re.compile(
    r"TOKEN(?![A-Z])|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|_KEY$"
    # As words, and not the shell's own PWD.
    r"|(?!^PWD$)(?:(?<![A-Z])|(?-i:(?<=[a-z])(?=P[a-z])))(?:PASS|PWD|PAT)(?![A-Z])",
    re.I,
)
_NAMES_IN_TEXT = r"(?:token|secret|password|passphrase|api_?key|_(?:pass|pwd|pat))"
_SECRET_ASSIGNMENT = re.compile(rf"({_NAMES_IN_TEXT}=)(?!\d+\.\d+\b)[^\s'\"]+", re.I)
# As in the repr of a dictionary or an object. Past its first characters the value is read in lazy
# runs: a repeated group costs memory for each character, and a possessive one fails on 3.11.2.
_QUOTED_SECRET = re.compile(
    rf"""({_NAMES_IN_TEXT}(?:=|['"]: ?)b?(['"]))"""
    r"(?:\\.|(?!\2)[^\\\n]){6}[^\\\n]*?(?:\\.[^\\\n]*?)*?(?=\2)",
    re.I,
)
# Masking a shorter value wherever it stands would garble ordinary text.
_SHORTEST_SECRET = 6

_HOME = re.compile(r"(?<![\w.~-])((/mnt/[a-z])?/(home|Users)/[^/\s'\"`:,;)]+|/root(?![\w.-]))")
_URL_HOST = re.compile(r"(?<=://)[^/\s'\"`)]+")

_remembered: set[str] = set()


def remember_url(url: str) -> None:
    """Mask this URL's credentials from now on, also where they appear outside it."""
    parts = urlsplit(url)
    credential = parts.password or parts.username or ""
    _remembered.update({credential, unquote(credential)})
    _remembered.update(value for _, value in parse_qsl(parts.query))


@cache
def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember_if_secret(name: str, value: str) -> None:
    if is_secret(name):
        _remembered.add(value)


def redact(text: str) -> str:
    from_environment = {value for name, value in os.environ.items() if is_secret(name)}
    spellings = {each for secret in _remembered | from_environment for each in _spellings(secret)}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    text = _URL_CREDENTIALS.sub(MASK, text)
    text = _URL_QUERY.sub(lambda url: url[1] + (MASK if url[2] else ""), text)
    return _SECRET_ASSIGNMENT.sub(rf"\1{MASK}", _QUOTED_SECRET.sub(rf"\1{MASK}", text))


@cache
def _spellings(secret: str) -> set[str]:
    """As a job may print it: escaped, also twice, or a line of it at a time."""

    def escaped(text: str) -> set[str]:
        data = text.encode(errors="surrogateescape")
        # Beside a double quote, repr escapes a single one.
        quoted = (form(text + '"')[1:-2] for form in (repr, ascii))
        plain = (form(text)[1:-1] for form in (repr, ascii, json.dumps))
        return {text, *quoted, *plain, repr(data)[2:-1], quote(data, safe=""), quote_plus(data)}

    if len(secret) < _SHORTEST_SECRET:
        return set()
    lines = map(str.strip, secret.splitlines())
    return {*lines, *(again for once in escaped(secret) for again in escaped(once))}


def anonymise(text: str) -> str:
    """Also takes out this machine's home folder and name, which only this machine knows."""
    text = redact(text)
    home, host = Path.home(), socket.gethostname()
    for folder in {home, home.resolve()} - {Path("/")}:
        text = re.sub(rf"(?<![\w.~-]){re.escape(str(folder))}(?![\w-])", "~", text)
    for name in dict.fromkeys([host, host.partition(".")[0]]):
        text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])(\.[\w-]+)*", "HOST", text)
    return text


def mask_places(text: str) -> str:
    """Takes out what is a home folder or a server's name on any machine."""
    return _URL_HOST.sub("HOST", _HOME.sub("~", text))


def mask_files(text: str) -> str:
    """Takes out every path, for a text that goes to strangers."""
    return re.sub(r"""[^\s'"`(=]*/[^\s'"`),]*[\w/]""", "PATH", text)
