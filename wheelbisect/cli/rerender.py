"""`report`, which needs no GPU, no index and no environment."""

import sys

from wheelbisect.cli.outputs import CHECK_STATUS, Outputs
from wheelbisect.errors import BadInputError
from wheelbisect.plan.matrix import Options
from wheelbisect.plan.settings import read_cache_dir
from wheelbisect.report.past_runs import make_past_runs, past_runs_markdown, past_runs_terminal
from wheelbisect.report.stored import SCHEMA_FILE, read_result
from wheelbisect.runs.history import find_result, list_runs


def run_report(flags: Options) -> int:
    given, cache_dir = flags.get("run", []), read_cache_dir(flags)
    if len(given) + ("list" in flags) + ("schema" in flags) > 1:
        raise BadInputError("report takes one run, or --list, or --schema", "Give only one.")
    outputs = Outputs(flags, of_result="list" not in flags)
    if "schema" in flags:
        sys.stdout.write(SCHEMA_FILE.read_text())
        return 0
    if "list" in flags:
        outputs.write(make_past_runs(list_runs(cache_dir)), past_runs_terminal, past_runs_markdown)
        return 0
    file = find_result(cache_dir, given[0] if given else None)
    outputs.spare(file)
    result, stored = read_result(file)
    outputs.write_result(result, stored)
    return CHECK_STATUS[result.verdict] if "check" in flags else 0
