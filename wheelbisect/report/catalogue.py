"""What `workloads` prints: the built-in workloads, their cases, and the presets."""

from itertools import takewhile

from msgspec import Struct

from wheelbisect import bundled
from wheelbisect.plan.matrix import load_matrix
from wheelbisect.plan.workloads import read_workload
from wheelbisect.report import markup, terminal
from wheelbisect.report.result import FORMAT


class ListedWorkload(Struct):
    summary: str
    cases: list[str]
    parameters: list[str]
    dependencies: list[str]


class ListedPreset(Struct):
    summary: str
    options: dict[str, list[str]]


class Catalogue(Struct):
    format: int
    workloads: dict[str, ListedWorkload]
    presets: dict[str, ListedPreset]


def make_catalogue() -> Catalogue:
    catalogue = Catalogue(FORMAT, {}, {})
    for name, path in bundled.workloads().items():
        workload = read_workload(name, path)
        parameters = {parameter for case in workload.cases.values() for parameter in case}
        catalogue.workloads[name] = ListedWorkload(
            workload.summary,
            list(workload.cases),
            sorted(parameters - {"device"}),
            [str(requirement) for requirement in workload.requirements],
        )
    for name, path in bundled.presets().items():
        comment = takewhile(lambda line: line.startswith("#"), path.read_text().splitlines())
        summary = " ".join(line.lstrip("# ") for line in comment)
        catalogue.presets[name] = ListedPreset(summary, dict(load_matrix(name)))
    return catalogue


def catalogue_terminal(catalogue: Catalogue) -> str:
    sections = []
    for title, entries in _entries(catalogue).items():
        indent = max(map(len, entries)) + 2
        lines = [
            terminal.paragraph(line, ("" if number else name).ljust(indent))
            for name, lines in entries.items()
            for number, line in enumerate(lines)
        ]
        sections.append("\n".join([title, *lines]))
    return "\n\n".join(sections) + "\n"


def catalogue_markdown(catalogue: Catalogue) -> str:
    sections = [
        f"{title}\n\n{markup.bullets(f'{n}: ' + ' '.join(lines) for n, lines in each.items())}"
        for title, each in _entries(catalogue).items()
    ]
    return "\n\n".join(sections) + "\n"


def _entries(catalogue: Catalogue) -> dict[str, dict[str, list[str]]]:
    workloads = {
        name: [each.summary, f"Cases: {', '.join(each.cases)}."]
        + ([f"Parameters: {', '.join(each.parameters)}."] if each.parameters else [])
        for name, each in catalogue.workloads.items()
    }
    presets = {name: [each.summary] for name, each in catalogue.presets.items()}
    return {"Workloads, for --workload": workloads, "Presets, for --matrix": presets}
