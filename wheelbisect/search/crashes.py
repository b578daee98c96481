"""Whether two crashes tell of one fault."""

import builtins
import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_WHAT_VARIES = re.compile(r"^the process exited with status|\S*/\S*|0x\w+|\d+")
_EXCEPTION = re.compile(r"(?:the process [^:]*: )?(?:\w+\.)*([A-Z]\w*[a-z][A-Z]\w*): ")
_ALIKE = 0.85


def is_alike(crash: str, others: Iterable[str]) -> bool:
    """They have the same words, whatever their paths and numbers, or a package's own exception."""
    words, kind = _WHAT_VARIES.sub("", crash), _own_exception(crash)
    return any(
        (kind and kind == _own_exception(other))
        or SequenceMatcher(None, words, _WHAT_VARIES.sub("", other)).ratio() >= _ALIKE
        for other in others
    )


def _own_exception(crash: str) -> str:
    """Releases reword their messages. Packages that do not fit each other raise Python's own."""
    found = _EXCEPTION.match(crash)
    return found[1] if found and not hasattr(builtins, found[1]) else ""
