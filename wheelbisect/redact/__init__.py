"""Keeps credentials out of all that is printed or stored, and the user's names out of reports."""

import json
import os
import re
import socket
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from wheelbisect.redact import credentials, headers, variables
from wheelbisect.redact.variables import is_secret as is_secret

MASK = "****"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# The query is optional so that no text is scanned twice: a job's output may be one huge word.
_URL_QUERY = re.compile(r"(://[^\s?]+\??)([^\s#'\")]+)?")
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
_remembered_words: set[str] = set()  # too short to be masked inside another word


def remember_url(url: str) -> None:
    """Mask this URL's credentials from now on, also where they appear outside it."""
    _remembered.update(credentials.in_url(url))


def remember_arguments(words: Sequence[str]) -> None:
    """Mask the credentials among a job's arguments from now on, also where it prints them."""
    for secret in credentials.in_arguments(words):
        if len(secret) >= _SHORTEST_SECRET:
            _remembered.add(secret)
        elif secret and not variables.is_plain(secret):
            _remembered_words.add(secret)


def remember_if_secret(name: str, value: str) -> None:
    if is_secret(name):
        _remembered.add(value)


def redact(text: str) -> str:
    """Masks credentials alone, so that a command, a path or a package's name still works."""
    return _mask(text, ())


def redact_job_text(text: str, keep_words: bool = False) -> str:
    """Masks credentials and the values of the user's own variables, in text that a job gave.

    `keep_words` leaves a value that is one ordinary word, as in MODE=training or LEVEL=WARNING.
    """
    own = [value for name, value in os.environ.items() if variables.is_private(name, value)]
    if keep_words:
        own = [value for value in own if not variables.is_word(value)]
    return _mask(text, own)


def _mask(text: str, private: Iterable[str]) -> str:
    secrets = {*_remembered, *private, *credentials.in_variables(os.environ)}
    spellings = set()
    for secret in secrets:
        spellings |= _spellings(secret)
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) < _SHORTEST_SECRET:
            continue
        if secret.isdigit():  # the same digits inside another number are a coincidence
            text = re.sub(rf"(?<!\d)(?<!\d\.){secret}(?!\.?\d)", MASK, text)
        else:
            text = text.replace(secret, MASK)
    for word in _remembered_words:
        text = re.sub(rf"(?<![\w./-]){re.escape(word)}(?![\w/-]|\.\w)", MASK, text)
    text = headers.replace_values(text, MASK)
    text = _URL_CREDENTIALS.sub(MASK, text)
    text = _URL_QUERY.sub(lambda url: url[1] + (MASK if url[2] else ""), text)
    return _SECRET_ASSIGNMENT.sub(rf"\1{MASK}", _QUOTED_SECRET.sub(rf"\1{MASK}", text))


@cache
def _spellings(secret: str) -> set[str]:
    """The ways in which a job may print a secret: escaped, also twice, or a line at a time."""

    def escaped(text: str) -> set[str]:
        data = text.encode(errors="surrogateescape")
        # Beside a double quote, repr escapes a single one.
        quoted = (form(text + '"')[1:-2] for form in (repr, ascii))
        plain = (form(text)[1:-1] for form in (repr, ascii, json.dumps))
        return {text, *quoted, *plain, repr(data)[2:-1], quote(data, safe=""), quote_plus(data)}

    if len(secret) < _SHORTEST_SECRET:
        return set()
    spellings = {line.strip() for line in secret.splitlines()}
    for once in escaped(secret):
        spellings |= escaped(once)
    return spellings


def anonymise(text: str) -> str:
    """Masks credentials, and this machine's home folder and name, which only it knows."""
    if not text:
        return text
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
