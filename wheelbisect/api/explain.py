"""`explain`: from a stored result to the files in its folder."""

import os
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelbisect import phrases
from wheelbisect.api.outputs import OutputFiles, Result, is_among
from wheelbisect.config.option_kinds import Words
from wheelbisect.config.options import ExplainOptions
from wheelbisect.config.rerun import own_words, rerun_words, typed_indexes
from wheelbisect.config.settings import Config, read_cache_dir, read_config
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.progress import Progress
from wheelbisect.result import Finding, Reproducer
from wheelbisect.system.disk import write_whole

SCRIPT, REPORT, RESULT, INPUTS = "repro.py", "report.md", "result.json", "inputs.pickle"


@dataclass(frozen=True)
class Explained:
    result: Result
    finding: Finding
    written: list[str]


def explain(options: ExplainOptions, progress: Progress, given: Result | None = None) -> Explained:
    """A result that is `given` is left as it is."""
    from wheelbisect.analysis.stored import choose_finding
    from wheelbisect.api import commands, experiments, steps
    from wheelbisect.explanation.engines import ERRATA
    from wheelbisect.measure.history import find_result
    from wheelbisect.measure.sampler import Budget
    from wheelbisect.packages.index.stored import restore_sources

    options.parse_all()
    budget = Budget(time.monotonic(), options.budget)
    dest = _dest(options)
    outputs = OutputFiles(options)
    if len(options.run) > 1:
        raise BadInputError("explain takes one run", "Give only one.")
    if given:
        result = msgspec.json.decode(given.to_json(), type=Result)
    else:
        file = find_result(read_cache_dir(options), next(iter(options.run), None))
        outputs.spare_result(file)
        result = Result.read(file)
    inputs = result.job.paths() if result.job else []
    outputs.spare(inputs)
    for name in (SCRIPT, REPORT, RESULT, INPUTS, ERRATA):
        if is_among(dest / name, inputs):
            cause = f"--dest would overwrite {name}, which is an input of the run"
            raise BadInputError(cause, "Give another folder.")
    finding, own = choose_finding(result, options.case), own_words(options)
    with chdir(_job_folder(result)):
        edited, finding.caveats = list(_edited_files(result)), []
        config = _read_job(result, rerun_words(result, own))
        sources = restore_sources(result.indexes, typed_indexes(result), own, config)
        if edited:
            finding.caveats.append(
                f"The job has changed since the search: {phrases.listing(edited)}."
            )
            progress.say(f"warning: {finding.caveats[0]} Its calls are traced again.")
        machine = commands.check_machine(config, progress)
        machine.require_success()
        gpu = machine.summarise(bool(config.gpus)).gpu
        if gpu != result.machine.gpu:
            finding.caveats.append(f"The search ran on {result.machine.gpu}, and explain on {gpu}.")
        progress.say(
            f"Explaining {phrases.culprit(finding)}: {phrases.figure_name(result, finding)}"
        )
        arguments = result.command[1:]
        with steps.open_workspace(config, machine, arguments, progress, sources=sources) as work:
            values = experiments.experiment(work, result, finding, budget, is_stale=bool(edited))
    written = _write(dest, result, finding, values if options.save_inputs else b"")
    outputs.write(result)
    return Explained(
        result, finding, [str(options.dest / name) for name in written if options.dest]
    )


def _dest(options: ExplainOptions) -> Path:
    from wheelbisect.explanation.engines import ERRATA, ERRATA_MARK

    if not options.dest:
        raise BadInputError("explain needs a folder for its files", "Add --dest DIR.")
    dest = options.dest.absolute()
    nearest = next(folder for folder in (dest, *dest.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInputError(f"cannot write to --dest {options.dest}", "Give a writable folder.")
    if (dest / SCRIPT).exists() and not _is_ours(dest / SCRIPT):
        raise BadInputError(
            f"{options.dest / SCRIPT} is not one that explain wrote", "Give another --dest."
        )
    errata = dest / ERRATA
    if errata.exists() and f'"rule_id": "{ERRATA_MARK}"'.encode() not in errata.read_bytes():
        raise BadInputError(
            f"{options.dest / ERRATA} is not one that explain wrote", "Give another --dest."
        )
    return dest


def _is_ours(script: Path) -> bool:
    from wheelbisect.explanation.scripts import MARK

    return script.is_file() and MARK.encode() in b" ".join(script.read_bytes().split())


def _job_folder(result: Result) -> Path:
    """Where the search ran. A result from elsewhere is explained in the working folder."""
    job, here = result.job, Path.cwd()
    folders = [Path(job.folder).expanduser(), here] if job else [here]
    files = [Path(name).expanduser() for name in job.files] if job else []
    usable = (f for f in folders if f.is_dir() and all((f / file).exists() for file in files))
    return next(usable, next(folder for folder in folders if folder.is_dir()))


def _edited_files(result: Result) -> Iterator[str]:
    from wheelbisect.measure.history import file_digest

    if not result.job:
        return
    for name, digest in result.job.files.items():
        if file_digest(Path(name).expanduser()) != digest:
            yield name


def _read_job(result: Result, words: Words) -> Config:
    try:
        return read_config(words)
    except BadInputError as error:
        raise BadInputError(
            f"the run's job is gone, or has changed: {error}",
            "Restore it, or run explain in the folder that holds it.",
        ) from None


def _write(dest: Path, result: Result, finding: Finding, inputs: bytes) -> list[str]:
    """What an earlier `explain` left there must not pass for this one's."""
    from wheelbisect.explanation.engines import ERRATA
    from wheelbisect.render.upstream import render_upstream

    found = finding.reproducer or Reproducer(False, "")
    found.has_inputs = bool(inputs)
    files = {SCRIPT: found.script.encode() if found.is_whole else b"", INPUTS: inputs}
    files |= {REPORT: render_upstream(result, finding).encode(), RESULT: result.to_json().encode()}
    files[ERRATA] = "".join(each.file for each in finding.workarounds if each.cures).encode()
    try:
        dest.mkdir(parents=True, exist_ok=True)
        if (dest / SCRIPT).exists() and INPUTS.encode() in (dest / SCRIPT).read_bytes():
            (dest / INPUTS).unlink(missing_ok=True)
        (dest / SCRIPT).unlink(missing_ok=True)
        (dest / ERRATA).unlink(missing_ok=True)
        for name, content in files.items():
            if content:
                write_whole(dest / name, content)
    except OSError as error:
        raise CannotRunError(str(error), "The result is kept: see wheelbisect report.") from None
    return [name for name, content in files.items() if content]
