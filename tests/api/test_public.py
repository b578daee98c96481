import json
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wheelbisect
from tests.promises.record import key_paths
from tests.support.server import closed_port
from tests.support.tool import CHECKOUT
from tests.support.wheels import FAST, SLOW, write_slugs
from wheelbisect.api import steps
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.packages.index import network


@pytest.fixture
def job(tool):
    write_slugs(tool.wheelhouse, [FAST, SLOW])
    return {
        **{"pkg": {"slug": "1"}, "workload": tool.workload, "device": "cpu", "threshold": "60%"},
        **{"no_index": True, "find_links": tool.wheelhouse, "cache_dir": tool.cache},
        "no_profile": True,
    }


def callers_state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, dict(os.environ), Path.cwd(), random.getstate(), threading.active_count()


def test_twice_and_off_the_main_thread_it_leaves_the_caller_alone(tool, job, capfd):
    before, lines = callers_state(), []
    first = wheelbisect.bisect(**job)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(wheelbisect.grid, **job, progress=lines.append).result()
    assert callers_state() == before
    assert capfd.readouterr() == ("", "")
    assert any(line.startswith("Samples and logs go to") for line in lines)
    for result in (first, second):
        assert (result.verdict, result.findings[0].after) == ("regression", "1.1")
        assert result.pins == ["slug>=1.0,<1.1"]
        assert result.pins[0] in result.to_markdown() == result._repr_markdown_()
        assert pickle.loads(pickle.dumps(result)) == result
    assert wheelbisect.load(cache_dir=tool.cache) == second
    printed = tool.measure("grid", "--pkg", "slug=1").json
    assert list(json.loads(second.to_json())) == list(printed)
    assert ".findings[].after" in key_paths(json.loads(second.to_json()))


def test_plan_needs_no_run_and_writes_its_files(tool, job):
    preview = wheelbisect.plan(**job, json=tool.folder / "plan.json")
    assert preview.axes == {"slug": ["1.0", "1.1"]}
    assert (tool.folder / "plan.json").read_text() == preview.to_json()
    assert "2 environments" in str(preview)


def test_a_keyword_switches_off_what_a_matrix_file_switched_on(tool, job):
    (matrix := tool.folder / "m.toml").write_text("higher-is-better = true")
    with pytest.raises(wheelbisect.BadInputError, match="needs --metric"):
        wheelbisect.plan(**job, matrix=matrix)
    assert wheelbisect.plan(**job, matrix=matrix, higher_is_better=False).cells


def test_load_keeps_the_keys_of_a_later_release_until_the_result_is_edited(tmp_path):
    stored = json.loads((CHECKOUT / "tests/render/format-1.json").read_text()) | {"later": 1}
    (file := tmp_path / "result.json").write_text(json.dumps(stored))
    result = wheelbisect.load(file, csv=tmp_path / "result.csv")
    assert json.loads(result.to_json()) == stored
    assert (tmp_path / "result.csv").read_bytes().decode() == result.to_csv()
    result.pins = []
    assert json.loads(result.to_json())["pins"] == []


def test_a_bad_range_raises_and_prints_nothing(capfd):
    with pytest.raises(wheelbisect.Error, match="reversed") as raised:
        wheelbisect.bisect(pkg={"numpy": "2.3..2.2"}, device="cpu")
    assert capfd.readouterr() == ("", "")
    assert "2.2..2.3" in "".join(traceback.format_exception(raised.value))


def test_a_job_that_never_runs_raises_with_what_is_known(tool, job):
    tool.workload.write_text("import absent\n\ndef bench_work():\n    pass\n")
    with pytest.raises(wheelbisect.IncompleteRunError, match="absent") as raised:
        wheelbisect.grid(**job)
    assert {cell.status for cell in raised.value.result.cells} == {"crashed"}
    assert pickle.loads(pickle.dumps(raised.value)).result == raised.value.result


def test_an_error_shows_no_credential(job, monkeypatch):
    monkeypatch.setattr(network, "PAUSES", ())
    index = f"http://me:{'hunter' + '2'}@127.0.0.1:{closed_port()}/simple"
    with pytest.raises(wheelbisect.CannotRunError, match="cannot list") as raised:
        wheelbisect.plan(**job | {"no_index": False, "index_url": index})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_fault_of_our_own_is_an_error_too(job, monkeypatch):
    monkeypatch.setattr(steps, "preview", lambda work: 1 / 0)
    with pytest.raises(wheelbisect.Error, match="internal error: ZeroDivisionError"):
        wheelbisect.plan(**job)


def test_ctrl_c_reaches_the_caller_and_the_run_is_kept(tool, job, monkeypatch):
    monkeypatch.setattr(ProcessSampler, "take", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        wheelbisect.grid(**job)
    assert wheelbisect.load(cache_dir=tool.cache).stopped == "interrupted"


def test_importing_it_loads_no_dependency():
    code = "import sys; old = {*sys.modules}; import wheelbisect; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=CHECKOUT, text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"wheelbisect"}
