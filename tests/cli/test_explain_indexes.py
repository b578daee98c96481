"""`explain` installs from where its run did, or stops."""

import json
import shutil

import pytest

from tests.support.indexes import LOGIN, job, lock_text, release, stranger, without_login
from tests.support.server import serve_index


@pytest.fixture
def default(tool, monkeypatch):
    """The paths that the default index was asked for. It has a stranger's `inhouse`."""
    paths = []
    stranger(tool.folder / "public", "inhouse", "1.0", "2.0")
    release(tool.wheelhouse, "inhouse", "1.0")
    release(tool.wheelhouse, "inhouse", "2.0", ok=False)
    with serve_index(tool.folder / "public", faults=lambda path, _: paths.append(path)) as url:
        monkeypatch.setenv("PIP_INDEX_URL", url)
        yield paths


def search(tool, *options, **variables):
    common = "--pkg=inhouse=1..", "--cache-dir=cache", "--device=cpu", "--no-profile"
    outcome = tool.run("bisect", *common, "--json=run.json", *options, *job("inhouse"), **variables)
    assert "inhouse>=1.0,<2.0" in outcome.stdout, outcome.stderr
    assert LOGIN not in (tool.folder / "run.json").read_text()


def explain(tool, *options, **variables):
    shutil.rmtree(tool.cache / "answers", ignore_errors=True)
    return tool.run("explain", "run.json", "--dest=out", *options, **variables)


def forget_indexes(tool):
    """As an earlier release wrote it."""
    result = json.loads((tool.folder / "run.json").read_text())
    result.pop("indexes", None)
    (tool.folder / "run.json").write_text(json.dumps(result))


@pytest.mark.parametrize("is_old", [False, True])
def test_masked_login_is_asked_for_or_found_in_the_settings(tool, default, is_old):
    asked = []
    with serve_index(
        tool.wheelhouse, credentials=LOGIN, faults=lambda p, _: asked.append(p)
    ) as url:
        search(tool, f"--index-url={url}")
        if is_old:
            forget_indexes(tool)
        asked.clear()
        for options in ([], ["--find-links=public"]):
            refused = explain(tool, *options)
            assert (refused.status, "as --index-url" in refused.stderr, asked) == (2, True, [])
        assert explain(tool, f"--index-url={url}").status == 0
        assert explain(tool, PIP_EXTRA_INDEX_URL=url).status == 0
    assert not default


def test_token_in_the_path_is_asked_for_too(tool, default):
    token = "4f9c2d7a" * 4
    with serve_index(tool.wheelhouse) as url:
        url = url.replace("/simple", f"/{token}/simple")
        search(tool, f"--index-url={url}")
        assert token not in (tool.folder / "run.json").read_text()
        refused = explain(tool)
        assert (refused.status, "as --index-url" in refused.stderr) == (2, True)
        assert explain(tool, PIP_EXTRA_INDEX_URL=url).status == 0
    assert not default


def test_earlier_result_that_names_no_index_asks_for_it(tool, default):
    with serve_index(tool.wheelhouse) as url:
        search(tool, PIP_INDEX_URL=url)
        forget_indexes(tool)
        refused = explain(tool)
        assert (refused.status, "with --index-url" in refused.stderr) == (2, True)
        assert explain(tool, f"--index-url={url}").status == 0
    assert not default


@pytest.mark.parametrize("origin", ["variable", "matrix", "requirements", "lock"])
def test_index_is_kept_wherever_the_run_had_it_from(tool, default, origin):
    file = tool.folder / "gone.toml"
    with serve_index(tool.wheelhouse) as url:
        texts = {"matrix": f'index-url = "{url}"', "requirements": f"-i {url}"}
        file.write_text(texts.get(origin, lock_text("uv", {"inhouse": ("1.0", url)})))
        if origin == "variable":
            search(tool, PIP_INDEX_URL=url)
        else:
            search(tool, "--matrix" if origin == "matrix" else "--with-requirements", file.name)
        file.unlink()
        (tool.folder / "more").mkdir()
        outcome = explain(tool, "--find-links=more")
    assert (outcome.status, default) == (0, []), outcome.stderr


def test_login_of_a_locks_index_is_given_as_an_extra_index(tool, default):
    with serve_index(tool.wheelhouse, credentials=LOGIN) as url:
        (tool.folder / "lock").write_text(lock_text("uv", {"inhouse": ("1.0", without_login(url))}))
        search(tool, "--with-requirements=lock", f"--extra-index-url={url}")
        assert "as --extra-index-url" in explain(tool).stderr
        assert explain(tool, f"--extra-index-url={url}").status == 0
    assert not default


def test_login_of_a_states_own_index_is_asked_for(tool, default):
    asked = []
    with serve_index(
        tool.wheelhouse, credentials=LOGIN, faults=lambda p, _: asked.append(p)
    ) as url:
        (tool.folder / "good").write_text(f"--index-url {url}\ninhouse==1.0")
        (tool.folder / "bad").write_text(lock_text("uv", {"inhouse": ("2.0", without_login(url))}))
        options = "--good=good", "--bad=bad", "--cache-dir=cache", "--device=cpu", "--no-profile"
        tool.run("bisect", *options, "--json=run.json", *job("inhouse"))
        assert explain(tool).status == 0
        (tool.folder / "good").write_text(f"--index-url {without_login(url)}\ninhouse==1.0")
        asked.clear()
        refused = explain(tool)
        assert (refused.status, "as --extra-index-url" in refused.stderr, asked) == (2, True, [])
        assert explain(tool, f"--extra-index-url={url}").status == 0
    assert not default


def test_folder_that_is_gone_stops_it_until_another_is_named(tool, default):
    with serve_index(tool.folder / "empty") as url:
        search(tool, "--find-links=wheels", PIP_INDEX_URL=url)
        tool.wheelhouse.rename(tool.folder / "moved")
        for options in ([], [f"--extra-index-url={url}"]):
            refused = explain(tool, *options)
            assert (refused.status, "with --find-links" in refused.stderr) == (2, True)
        assert explain(tool, "--find-links=moved").status == 0
    assert not default
