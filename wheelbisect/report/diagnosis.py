"""What `doctor` prints."""

from wheelbisect.doctor.examine import Diagnosis
from wheelbisect.report import markup, phrases, terminal
from wheelbisect.report.tables import Table

_INDENT = len("warning  ")


def diagnosis_terminal(diagnosis: Diagnosis) -> str:
    lines = []
    for check in diagnosis.checks:
        lines.append(terminal.paragraph(check.message, check.status.ljust(_INDENT)))
        lines += [terminal.paragraph(tip, " " * (_INDENT + 2)) for tip in check.tip.splitlines()]
    sections = [_verdict(diagnosis), "\n".join(lines), terminal.paragraph(_machine(diagnosis))]
    return "\n\n".join(sections) + "\n"


def diagnosis_markdown(diagnosis: Diagnosis) -> str:
    rows = [[check.status, check.message, check.tip] for check in diagnosis.checks]
    table = markup.render_table(Table("Checks", ["status", "check", "next step"], rows))
    return f"**{_verdict(diagnosis)}**\n\n{table}\n\n{markup.escape(_machine(diagnosis))}\n"


def _verdict(diagnosis: Diagnosis) -> str:
    return f"This machine {'can' if diagnosis.can_run else 'cannot'} run it."


def _machine(diagnosis: Diagnosis) -> str:
    cpu, system = diagnosis.cpu, diagnosis.os
    inside = (" in WSL" if system.wsl else "") + (" in a container" if system.container else "")
    return (
        f"{system.name}{inside}, Python {diagnosis.python}, {phrases.counted(cpu.cores, 'core')} of"
        f" {cpu.model or cpu.machine}, {phrases.size(diagnosis.memory_bytes)} of memory."
    )
