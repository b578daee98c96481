"""Keeps credentials out of everything that is printed or stored."""

import os
import re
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
