"""What `plan` prints: the cells, the held versions and the cost."""

from collections.abc import Sequence

from msgspec.structs import asdict

from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.plan.archives import read_all_sizes
from wheelbisect.plan.plan import Plan
from wheelbisect.report import markup, phrases, terminal
from wheelbisect.report.conclude import describe_setup
from wheelbisect.report.result import PlannedCell, Preview, Setup
from wheelbisect.report.tables import Table


def describe_cells(
    plan: Plan, cache: EnvironmentCache, command: Sequence[str]
) -> tuple[Setup, list[PlannedCell]]:
    recipes = {cell: plan.recipe(cell) for cell in plan.cells}
    first = next(cell for cell, recipe in recipes.items() if recipe.wheels)
    cells = [
        PlannedCell(
            versions=dict(cell),
            status=recipe.status,
            detail=recipe.detail,
            caveat=recipe.caveat,
            moved=plan.moved(first, cell) if recipe.wheels else {},
            built=cache.is_built(recipe.wheels.values()),
        )
        for cell, recipe in recipes.items()
    ]
    setup = describe_setup(plan, command)
    setup.fixed = {n: v for n, v in setup.fixed.items() if not any(n in c.moved for c in cells)}
    return setup, cells


def make_preview(plan: Plan, cache: EnvironmentCache, command: Sequence[str]) -> Preview:
    setup, cells = describe_cells(plan, cache, command)
    installed = [wheel for cell in plan.cells for wheel in plan.recipe(cell).wheels.values()]
    installed = [wheel for wheel in installed if not wheel.is_local]
    distinct = list(dict.fromkeys(installed))
    sizes = read_all_sizes(plan.index.client, distinct)
    download = sum(size.download for size in sizes.values())
    if plan.settings.installer == "uv":
        disk = sum(size.unpacked for size in sizes.values())  # environments are hardlinks
    else:
        disk = download + sum(sizes[wheel].unpacked for wheel in installed if wheel in sizes)
    return Preview(
        **asdict(setup),
        cells=cells,
        download_bytes=download,
        disk_bytes=disk,
        unsized_wheels=[wheel.filename for wheel in distinct if wheel not in sizes],
    )


def preview_terminal(preview: Preview) -> str:
    sections = [
        terminal.bullets("Plan", _summary(preview)),
        terminal.render_table(_cells_table(preview)),
        terminal.bullets(
            "Held in every cell", [", ".join(_held(preview))] if preview.fixed else []
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def preview_markdown(preview: Preview) -> str:
    held = [f"Held in every cell: {', '.join(_held(preview))}"] if preview.fixed else []
    table = markup.render_table(_cells_table(preview))
    return f"{markup.bullets([*_summary(preview), *held])}\n\n{table}\n"


def _held(preview: Preview) -> list[str]:
    return [f"{package}=={version}" for package, version in preview.fixed.items()]


def _summary(preview: Preview) -> list[str]:
    workloads = ", ".join(dict.fromkeys(preview.cases.values()))
    cost = (
        f"With an empty cache: {phrases.size(preview.download_bytes)} to download,"
        f" {phrases.size(preview.disk_bytes)} on disk."
    )
    if preview.unsized_wheels:
        cost += (
            f" Not counted, as their size is unknown: {phrases.listing(preview.unsized_wheels)}."
        )
    cases = phrases.counted(len(preview.cases), "case")
    return [
        f"{phrases.counted(len(preview.cells), 'cell')}, each running {cases} of {workloads}.",
        *preview.reasons,
        cost,
    ]


def _cells_table(preview: Preview) -> Table:
    rows = []
    for cell in preview.cells:
        state = cell.status if cell.status != "ok" else "built" if cell.built else "to build"
        moved = cell.moved and f"moves {phrases.moved_text(cell.moved)}"
        remark = "; ".join(filter(None, [cell.detail, cell.caveat, moved or ""]))
        rows.append([*cell.versions.values(), state, remark])
    return Table("Cells", [*preview.axes, "state", "remark"], rows)
