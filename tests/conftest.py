import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.nvml import fake_gpu
from tests.support.tool import Tool

# A shell's background job ignores Ctrl-C, and so would the tool under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, lambda *_: None)  # nor may it inherit what nohup ignores

SLOW_FIXTURES = {"tool", "gpu"}  # which run the command line, or compile a library

# Seeded, and with no clock in the verdict.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def hermetic(request, monkeypatch, tmp_path):
    """No test reads this machine's index settings or reaches its network, unless marked."""
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path.parent / "matplotlib"))  # its list of fonts
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    if request.node.get_closest_marker("real_index"):
        return
    for name in list(os.environ):
        is_setting = name.startswith(("PIP_", "UV_")) or name.endswith("_CA_BUNDLE")
        if is_setting and name != "UV_PYTHON_DOWNLOADS":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def tool(tmp_path):
    return Tool(tmp_path)


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    return fake_gpu(tmp_path_factory.mktemp("driver"))


@pytest.hookimpl(tryfirst=True)  # before -m is applied
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
    # The longest goes first, or it would run on alone at the end.
    items.sort(key=lambda item: not item.get_closest_marker("real_index"))
