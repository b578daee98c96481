"""What `fetch` prints."""

import shlex
from collections.abc import Sequence

from msgspec.structs import asdict

from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.fetch.wheelhouse import Filled
from wheelbisect.plan.plan import Plan
from wheelbisect.report import markup, phrases, terminal
from wheelbisect.report.preview import describe_cells
from wheelbisect.report.result import Fetched


def make_fetched(
    plan: Plan, cache: EnvironmentCache, filled: Filled, command: Sequence[str]
) -> Fetched:
    setup, cells = describe_cells(plan, cache, command)
    return Fetched(
        **asdict(setup),
        cells=cells,
        dest=str(filled.folder),
        wheels=[wheel.filename for wheel in filled.wheels],
        disk_bytes=sum((filled.folder / wheel.filename).stat().st_size for wheel in filled.wheels),
        download_bytes=filled.downloaded,
        by_url=[item.name for item in plan.settings.requirements if item.url],
    )


def fetched_terminal(fetched: Fetched) -> str:
    return terminal.bullets("Wheelhouse", _summary(fetched)) + "\n"


def fetched_markdown(fetched: Fetched) -> str:
    return markup.bullets(_summary(fetched)) + "\n"


def _summary(fetched: Fetched) -> list[str]:
    lines = [
        f"{fetched.dest} holds {phrases.counted(len(fetched.wheels), 'wheel')} for"
        f" {phrases.counted(len(fetched.cells), 'cell')}: {phrases.size(fetched.disk_bytes)},"
        f" of which {phrases.size(fetched.download_bytes)} was downloaded now.",
        *fetched.reasons,
        *(
            f"{phrases.versions(cell.versions)} is {cell.status}: {cell.detail}"
            for cell in fetched.cells
            if cell.status != "ok"
        ),
        "Copy the whole folder, and run grid or bisect with the same axes and workloads, and"
        f" --no-index --find-links {shlex.quote(fetched.dest)}",
    ]
    if fetched.by_url:
        lines.append(f"There, require {phrases.listing(fetched.by_url)} by name and not by URL.")
    return lines
