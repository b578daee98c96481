"""Whether two crashes tell of one fault."""

import builtins
import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_WHAT_VARIES = re.compile(r"^the process exited with status|\S*/\S*|0x\w+|\d+")
_EXCEPTION = re.compile(r"(?:the process [^:]*: )?(?:\w+\.)*([A-Z]\w*[a-z][A-Z]\w*): ")
_ALIKE = 0.85


def gist(crash: str) -> str:
    """Without its paths and numbers."""
    return _WHAT_VARIES.sub("", crash)


def is_alike(crash: str, others: Iterable[str]) -> bool:
    """They have much the same words, or the same exception of a package's own."""
    words, kind = gist(crash), _own_exception(crash)
    return any(
        (kind and kind == _own_exception(other))
        or SequenceMatcher(None, words, gist(other)).ratio() >= _ALIKE
        for other in others
    )


def _own_exception(crash: str) -> str:
    """Releases reword their messages. Packages that do not fit each other raise Python's own."""
    found = _EXCEPTION.match(crash)
    return found[1] if found and not hasattr(builtins, found[1]) else ""
