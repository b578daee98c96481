"""Finds the credentials in a URL, among a job's arguments, and in variables."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from wheelbisect.redact import headers
from wheelbisect.redact.variables import is_plain, is_secret

_SECRET_FLAG = re.compile(
    r"--?((\w+-)?(auth|authorization|bearer|cookie|password|secret|api-?key)"
    r"|((auth|access|api|hf|hub)-)?token|pass)"
)
_LOGIN_FLAGS = ("-u", "-U", "-a", "--user", "--proxy-user", "--login")
_LOGIN = re.compile(r"[^\s:/]+:(?![:/])\S+")
_HOST_AND_PORT = re.compile(r"(localhost|\d+|[\w-]+\.[\w.-]+):\d{1,5}")
_NO_SECRET = re.compile(r"basic|bearer|digest|oauth2?|token|-.*|(\S+:)?\$\{?\w+\}?", re.I)
_LOGIN_VARIABLE = re.compile(r"(\w+_)?(AUTH|AUTHORIZATION|BEARER|COOKIE)", re.I)

_BEFORE_A_TOKEN = ("t", "token", "priv")
_ARCHIVES = (".whl", ".zip", ".gz", ".bz2", ".xz", ".metadata")
_HASH = re.compile(r"[\da-f-]+", re.I)
_NAMED_TOKEN = re.compile(r"secret|token(?!i[sz])", re.I)
_BUILD_TAG = re.compile(r"(cuda|cu|py|cp|torch|rocm|cxx|linux|ubuntu)\d+")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    credential = parts.password or parts.username or ""
    yield from (credential, unquote(credential))
    yield from (value for _, value in parse_qsl(parts.query))
    if parts.scheme in ("http", "https") and ".git" not in parts.path:
        for token in _in_path(parts.path):
            yield from (token, unquote(token))


def _in_path(path: str) -> Iterator[str]:
    segments = path.split("/")
    is_file = path.endswith(_ARCHIVES)
    if is_file or path.endswith(".html"):
        segments.pop()
    # A file's folders are often hashes, and Azure names its feeds by GUID.
    has_hashes = is_file or "_packaging" in segments
    for before, segment in pairwise(segments):
        if segment == "simple" or (has_hashes and _HASH.fullmatch(segment)):
            continue
        if _looks_like_token(segment) or (before in _BEFORE_A_TOKEN and not is_file):
            yield segment


def _looks_like_token(segment: str) -> bool:
    """Whether it is no name of words: a token changes case or has digits every few characters."""
    if len(segment) >= 10 and _NAMED_TOKEN.search(segment):
        return True
    if len(segment) >= 32 and _HASH.fullmatch(segment):
        return True
    for run in re.findall(r"[A-Za-z\d]{10,}", _BUILD_TAG.sub("-", segment)):
        syllables = len(_SYLLABLE.findall(run))
        if syllables >= 4 and len(run) < 4 * syllables:
            return True
        if len(run) >= 16 and not (run.isalpha() or run.isdigit()) and syllables >= 3:
            return True
    return False


def in_arguments(words: Sequence[str]) -> Iterator[str]:
    for word, following in pairwise([*words, ""]):
        flag, equals, value = word.partition("=")
        if word.startswith("-u") and len(word) > 2 and not equals:
            yield from _of_flag("-u", word[2:])
        else:
            yield from _of_flag(flag.replace("_", "-"), value if equals else following)
        inner = _shell_words(word)
        if any(each.startswith("-") for each in inner[1:]):  # as after `sh -c`
            yield from in_arguments(inner)
        else:
            for found in headers.find_values(word):
                yield from _with_parts(found)


def _shell_words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return []


def _of_flag(flag: str, value: str) -> Iterator[str]:
    if _NO_SECRET.fullmatch(value):
        return
    is_login = _LOGIN.fullmatch(value) and not _HOST_AND_PORT.fullmatch(value)
    if _SECRET_FLAG.fullmatch(flag.lower()) or (flag in _LOGIN_FLAGS and is_login):
        yield from _with_parts(value)


def in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if is_secret(name):
            yield value
        elif _LOGIN_VARIABLE.fullmatch(name):
            if is_plain(value) or _NO_SECRET.fullmatch(value):
                continue
            yield from _with_parts(value)


def _with_parts(value: str) -> Iterator[str]:
    """A credential and the parts that a job may print alone: a token, a password or a cookie."""
    yield value
    for part in re.findall(r"[ :=]([^\s:;=]{6,})(?=;|=*$)", value):
        if not is_plain(part):
            yield part
