"""`cache info`, `cache prune` and `cache clean`."""

import math

from wheelbisect.cli.outputs import Outputs
from wheelbisect.errors import BadInputError
from wheelbisect.plan.matrix import Options, one
from wheelbisect.plan.quantities import parse_age, parse_size
from wheelbisect.plan.settings import read_cache_dir
from wheelbisect.report.storage import storage_markdown, storage_terminal
from wheelbisect.storage.contents import Contents
from wheelbisect.storage.pruning import Pruner
from wheelbisect.storage.summary import summarise


def run_cache(action: str, flags: Options) -> int:
    contents, outputs = Contents(read_cache_dir(flags)), Outputs(flags)
    age, size = one(flags, "older-than"), one(flags, "max-size")
    if action == "prune" and not (age or size):
        raise BadInputError("prune needs a limit", "Add --older-than 30d or --max-size 20GiB.")
    if contents.folder.is_file():
        raise BadInputError(f"--cache-dir {contents.folder} is a file", "Give a folder.")
    seconds = parse_age(age) if age else None
    most = parse_size(size, "--max-size") if size else math.inf
    pruner = Pruner(contents, results="results" in flags)
    if action != "info" and contents.holds_anything():
        excess = summarise(contents).total_bytes - most if size else 0
        pruner.prune(seconds, math.inf if action == "clean" else excess)
    summary = summarise(contents)
    if action != "info":
        summary.freed_bytes = max(pruner.freed, 0)
        summary.removed, summary.skipped = dict(+pruner.removed), dict(+pruner.in_use)
    if summary.total_bytes > most:
        summary.warnings.append("The rest is in use, or is results, which go only with --results.")
    outputs.write(summary, storage_terminal, storage_markdown)
    return 0
