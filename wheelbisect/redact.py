"""Keeps credentials out of all that is printed or stored, and the user's names out of reports."""

import os
import re
import socket
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_MASK = "****"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
# The query is optional so that no text is scanned twice: a job's output may be one huge word.
_URL_QUERY = re.compile(r"(://[^\s?]+\??)([^\s#'\")]+)?")
_SECRET_NAME = re.compile(
    r"TOKEN(?![A-Z])|SECRET|PASSW|CREDENTIAL|API_?KEY|ACCESS_?KEY|_KEY$", re.I
)
_SECRET_ASSIGNMENT = re.compile(r"((?:token|secret|password|api_?key)=)[^\s'\"]+", re.I)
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


def remember_if_secret(name: str, value: str) -> None:
    if _SECRET_NAME.search(name):
        _remembered.add(value)


def redact(text: str) -> str:
    from_environment = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for secret in sorted(_remembered | from_environment, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _MASK)
    text = _URL_CREDENTIALS.sub(_MASK, text)
    text = _URL_QUERY.sub(lambda url: url[1] + (_MASK if url[2] else ""), text)
    return _SECRET_ASSIGNMENT.sub(rf"\1{_MASK}", text)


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
