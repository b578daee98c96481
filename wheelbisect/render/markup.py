"""GitHub's Markdown, in which a user's text stays text and names no home folder or server."""

import re
from collections.abc import Iterable

from wheelbisect.phrases import printable
from wheelbisect.redact import mask_places
from wheelbisect.render.tables import Code, Soft, Strong, Table

_MARKUP = re.compile(r"[\\`*<>&|~$!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes links or emoji of these whatever the escaping, unless a character of no width breaks
# them up.
_REFERENCE = re.compile(r"([@#](?=\w)|\bGH-(?=\d)|\bwww(?=\.)|:(?=//|[\w+-]+:))", re.IGNORECASE)
_PUBLIC_PAGE = re.compile(
    r"https://([\w-]+\.)*(github\.com|gitlab\.com|codeberg\.org|nvidia\.com|pytorch\.org|jax\.dev"
    r"|scikit-learn\.org|numpy\.org|scipy\.org|pydata\.org|readthedocs\.io|palletsprojects\.com)/[\w./#-]*"
)
_BLOCK_START = re.compile(r"^(\d*)([#+\[=-]|(?<=\d)[.)](?=\s|$))")


def escape(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: f"\\{match[0]}", " ".join(_clean(text).split()))
    return _REFERENCE.sub(r"\1&#8203;", escaped)


def code(text: str) -> str:
    fence = _fence(text, 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{' '.join(_clean(text).splitlines())}{padding}{fence}"


def block(lines: Iterable[str], language: str = "") -> str:
    text = _clean("\n".join(lines))
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def link(url: str) -> str:
    """Any other server may be a private one."""
    return f"<{url}>" if _PUBLIC_PAGE.fullmatch(url) else escape(url)


def paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", escape(text))


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {paragraph(item)}" for item in items)


def render_table(table: Table) -> str:
    """With no padding, which would count against GitHub's limit."""
    if not table.rows:
        return ""
    header, *rows = ([_cell(text) for text in row] for row in [table.headers, *table.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def folded(summary: str, *parts: str) -> str:
    body = "\n\n".join(filter(None, parts))
    if not body:
        return ""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _cell(text: str) -> str:
    if isinstance(text, Code) and text.strip():
        return code(text).replace("|", r"\|")
    escaped = escape(text)
    if escaped and isinstance(text, Strong):
        return f"**{escaped}**"
    if escaped and isinstance(text, Soft):
        return f"*{escaped}*"
    return escaped


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _clean(text: str) -> str:
    return mask_places(printable(text))
