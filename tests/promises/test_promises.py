"""What was written against a release keeps working, and what a release stored still opens.

Each folder here was written by the release that it is named after, through `record.py`.
"""

import json
import shutil
from pathlib import Path

import jsonschema
import msgspec
import pytest
from packaging.version import Version
from unearth import Link

from tests.promises.record import COMMON, DOCUMENTS, KILLED, interface, key_paths, lay_out
from tests.support.results import holds
from tests.support.tool import CHECKOUT
from wheelbisect.config.calls_files import read_calls
from wheelbisect.config.calls_files import read_header as read_calls_header
from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.envs.installers import UvInstaller
from wheelbisect.measure.journal import METHOD, read_header
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.uv import Python
from wheelbisect.progress import Silent

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/interface.json"))
CALLS_FILES = sorted(Path(__file__).parent.glob("*/calls.jsonl"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tool):
    lay_out(tool, request.param)
    return request.param


def read(path):
    return json.loads(path.read_text())


def test_commands_flags_and_the_action_are_all_there(release):
    promised, now = read(release / "interface.json"), interface(CHECKOUT)
    assert holds(now, {key: promised[key] for key in now})
    required = {name for name, (_, is_required) in now["inputs"].items() if is_required}
    assert required <= promised["inputs"].keys()


def test_matrix_file_gives_the_same_answer_and_every_json_keeps_its_keys(release, tool):
    old, new = read(release / "result.json"), tool.run("grid", *COMMON, "--check")
    assert new.status == 1
    same = ("format", "axes", "baseline", "threshold", "cases", "verdict", "pins", "installs")
    assert holds(new.json, {key: old[key] for key in same})
    assert key_paths(old) <= key_paths(new.json)
    jsonschema.validate(new.json, read(release / "result.schema.json"))
    for name, keys in read(release / "interface.json")["keys"].items():
        assert {*keys} <= key_paths(tool.run(*DOCUMENTS[name]).json), name


def test_result_file_and_finished_run_open_whole(release, tool):
    shutil.copytree(release / "finished", tool.cache / "runs")
    (run,), stored = tool.cache.glob("runs/*"), read(release / "result.json")
    (listed,) = tool.run(*DOCUMENTS["runs"]).json["runs"]
    assert holds(listed, {"run": run.name, "state": "finished", "pins": stored["pins"]})
    for given in ([release / "result.json"], [run.name], [run], []):
        outcome = tool.run("report", *given, *COMMON[2:], "--check", "--markdown", "report.md")
        assert (outcome.status, outcome.json) == (1, stored)
        assert stored["pins"][0] in (tool.folder / "report.md").read_text()


@pytest.mark.parametrize("name", KILLED)
def test_killed_run_resumes_and_keeps_its_samples(release, tool, name):
    command, *options = KILLED[name]
    # An environment's key and the project's hold this machine's paths, so a run here lends its own.
    tool.run(command, *options)
    here = {str(e["slot"]["cell"]): e["slot"]["environment"] for e in tool.samples()}
    project = read_header(next(tool.cache.glob("runs/*"))).project
    shutil.rmtree(tool.cache / "runs")
    shutil.copytree(release / name, tool.cache / "runs")
    (journal,) = tool.cache.glob("runs/*/journal.jsonl")
    for slot in (entry["slot"] for entry in tool.samples()):
        journal.write_text(
            journal.read_text().replace(slot["environment"], here[str(slot["cell"])])
        )
    if stored := read_header(journal.parent).project:
        journal.write_text(journal.read_text().replace(stored, project))
    kept = tool.samples()

    outcome = tool.run(command, "--resume", *options)
    assert outcome.boundaries == {("slug", "slower", "1.0", "1.1")}
    assert tool.samples()[: len(kept)] == kept != []
    is_outdated = kept[0]["slot"].get("method", 1) < METHOD
    notice = f"An earlier release took the samples in {journal.parent}"
    assert (notice in outcome.stderr) == is_outdated
    assert ("Resuming with" in outcome.stderr) != is_outdated
    if is_outdated:
        claimed = sum(cell["samples"] for cell in outcome.json["cells"])
        assert claimed <= len(tool.samples()) - len(kept)


@pytest.mark.parametrize("file", CALLS_FILES, ids=lambda file: file.parent.name)
def test_calls_file_opens_whole(file):
    found = [read_calls_header(file), *read_calls(file).values()]
    stored = list(map(json.loads, file.read_text().splitlines()))
    assert json.loads(msgspec.json.encode(found)) == stored


def test_an_environment_keeps_the_key_under_which_journals_know_it(tmp_path):
    python = Python(Version("3.12.0"), Path("/no-such-folder/python"))
    wheel = Wheel.from_link(Link("https://a.test/slug-1.0-py3-none-any.whl#sha256=00"))
    cache = EnvironmentCache(tmp_path, UvInstaller(None, Silent()), python)
    assert cache.key([wheel]) == "a71a76887be8dda2d600"
