"""From a result to text or a picture. Reaches no index, process or GPU."""

from msgspec import Struct

from wheelbisect.result import Result, to_json


def render(answer: Struct, form: str) -> str:
    """`form` is json, table or markdown, and for a result also verbose, csv or pins."""
    if form == "json":
        return to_json(answer)
    from wheelbisect.render import documents, markdown, pins, spreadsheet, terminal

    if not isinstance(answer, Result):
        return documents.render_document(answer, as_markdown=form == "markdown")
    return {
        "table": terminal.render_terminal,
        "verbose": terminal.render_verbose,
        "markdown": markdown.render_markdown,
        "csv": spreadsheet.render_csv,
        "pins": pins.render_pins,
    }[form](answer)
