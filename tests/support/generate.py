"""Writes what is derived from the source: `python -m tests.support.generate`."""

import re
from pathlib import Path

from wheelbisect.config.option_kinds import Argument
from wheelbisect.config.options import RunOptions
from wheelbisect.render import render
from wheelbisect.result import read_result

USAGE = Path(__file__).parents[2] / "docs/usage.md"
GOLDEN = Path(__file__).parents[1] / "render/golden"


def option_row(option):
    is_argument = isinstance(option, Argument)
    flag = option.metavar.strip("[]") if is_argument else f"--{option.key} {option.metavar}"
    name = f"`{flag.strip()}`"
    name = f"[{name}]({option.page.removeprefix(USAGE.name)})" if option.page else name
    text = f"{option.help} Repeatable." if option.repeatable and not is_argument else option.help
    text = f"{text} ({option.default})" if option.default else text
    return " | ".join(["", *(t.replace("|", r"\|") for t in (name, text)), ""])


def usage_page():
    rows = "".join(f"{option_row(each).strip()}\n" for each in RunOptions.declared.values())
    table = r"(?m)(^\| option \| meaning, and default \|\n\|[-|]+\n)(\|.*\n)*"
    page, found = re.subn(table, lambda match: match[1] + rows, USAGE.read_text())
    assert found == 1
    return page


def golden_reports():
    reports = {}
    for file in sorted(GOLDEN.glob("*.json")):
        result, _ = read_result(file)
        for suffix, form in {".txt": "table", ".md": "markdown", ".csv": "csv"}.items():
            reports[file.with_suffix(suffix)] = render(result, form).replace("\r\n", "\n")
    return reports


if __name__ == "__main__":
    USAGE.write_text(usage_page())
    for file, text in golden_reports().items():
        file.write_text(text)
