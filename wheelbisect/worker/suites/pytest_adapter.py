"""Runs a pytest suite one test at a time, and lends the worker what `benchmark` is to time."""

import gc
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Optional
from unittest import SkipTest

import pytest

Lend = Callable[[Callable[[], object], Optional[Callable[[], object]], bool], None]

# Plugins that would spread, trace or time the tests stay, with their options, hooks and fixtures,
# and these settings switch them off.
_SWITCHED_OFF = {"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "looponfail": False}
_SWITCHED_OFF |= {"no_cov": True, "codspeed": False, "benchmark_cprofile": None}
_SWITCHED_OFF |= dict.fromkeys(["benchmark_disable", "benchmark_skip", "benchmark_compare"], False)
_SWITCHED_OFF |= {"benchmark_compare_fail": None}
# A marker can turn these on again, so they go once they have given their options and fixtures.
_UNREGISTERED = ("timeout", "rerunfailures", "randomly", "random_order")


class Suite:
    """Lists and runs the tests. It is also the pytest plugin that takes over the test loop."""

    def __init__(self, words: Sequence[str], scratch: str) -> None:
        self._words = ["-o", "required_plugins=", "-o", f"cache_dir={scratch}/cache"]
        self._words += ["-qq", "--capture=no", f"--basetemp={scratch}/tests", "--color=no"]
        self._words += ["--tb=native", *words]  # its own style takes longer than most tests
        self._items: dict[str, pytest.Item] = {}
        self._uncollected: dict[str, BaseException] = {}
        self._raised: list[BaseException] = []
        self._lend: Optional[Lend] = None

    def open(self, serve: Callable[[], None]) -> None:
        self._serve = serve
        os.environ.pop("PYTEST_XDIST_WORKER", None)  # of a pytest that runs the tool
        sys.path.append(str(Path.cwd()))  # as `python -m pytest` would
        status = pytest.main([*self._words], plugins=[self])
        error = self._raised[0] if self._raised else RuntimeError(f"pytest ended with {status!r}")
        if isinstance(error, pytest.UsageError) and self._uncollected:
            # A node id was not found because its file could not be collected.
            raise next(iter(self._uncollected.values()))
        raise error

    def cases(self) -> dict[str, bool]:
        """Each case's name, and whether it is timed.

        A file that cannot be collected is a case, or nobody would miss its tests.
        """
        found = {}
        for name, error in self._uncollected.items():
            if not isinstance(error, SkipTest):
                found[name] = False
        for name, item in self._items.items():
            found[name] = "benchmark" in getattr(item, "fixturenames", ())
        return found

    def run(self, name: str, lend: Lend, is_timed: bool, following: str) -> None:
        item = self._items.get(name)
        if not item:
            for place, error in self._uncollected.items():
                if name.startswith(place):
                    raise error
            if "::" in name:
                raise SkipTest("pytest does not collect it in this environment")
            return
        self._raised = []
        self._lend = lend if is_timed else None
        # The case that was to follow the last may have been left out.
        with suppress(AttributeError):
            item.session._setupstate.teardown_exact(item)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._items.get(following))
        if self._raised:
            raise min(self._raised, key=lambda error: isinstance(error, SkipTest))
        if self._lend:
            raise SkipTest("it never called its benchmark fixture")

    def _take_over(self, fixture: Any) -> None:
        """pytest-benchmark then times one call, so that the test finds its statistics."""
        pedantic = fixture.pedantic

        def lending(
            own: Any,
            target: Callable[..., Any],
            args: Sequence[Any] = (),
            kwargs: Optional[Mapping[str, Any]] = None,
            setup: Optional[Callable[[], Any]] = None,
            teardown: Optional[Callable[..., Any]] = None,
            **rounds: object,
        ) -> Any:
            lend, self._lend = self._lend, None
            if lend:
                _lend(lend, target, (args, kwargs or {}), setup, teardown)
            more = {"teardown": teardown} if teardown else {}  # which older releases lack
            return pedantic(own, target, args=args, kwargs=kwargs, setup=setup, **more)

        def call(own: Any, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return lending(own, target, args, kwargs)

        fixture.pedantic, fixture.__call__ = lending, call

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
        _switch_off(early_config.known_args_namespace)  # pytest-cov starts as early as this
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        _switch_off(config.option)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Iterator[None]:
        """Keeps the error that stops pytest from starting, which pytest would only print."""
        outcome: Any = yield
        if outcome.excinfo:
            error = outcome.excinfo[1].__cause__ or outcome.excinfo[1]
            self._raised.append(error.with_traceback(None))

    pytest_collection = pytest_cmdline_parse

    def pytest_configure(self, config: pytest.Config) -> None:
        with suppress(ImportError):
            self._take_over(import_module("pytest_benchmark.fixture").BenchmarkFixture)
        with suppress(AttributeError):  # a strict project would refuse the absent plugins' settings
            for key in config._get_unknown_ini_keys():
                config._parser.addini(key, "")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        for name in filter(plugins.has_plugin, _UNREGISTERED):
            plugins.unregister(name=name)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._uncollected[report.nodeid] = SkipTest(str(report.longrepr[-1]))  # type: ignore[index]
        elif report.failed:
            text = report.longreprtext
            print(text)
            errors = re.findall(r"(?m)^E +(.+)", text) or text.splitlines()
            self._uncollected[report.nodeid] = RuntimeError(f"cannot collect it: {errors[-1]}")

    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._items = {item.nodeid: item for item in session.items}
        gc.freeze()
        self._serve()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: "pytest.CallInfo[None]") -> Iterator[None]:
        outcome: Any = yield
        report = outcome.get_result()
        if report.skipped:
            is_expected = hasattr(report, "wasxfail")
            reason = "it is expected to fail" if is_expected else report.longrepr[-1]
            self._raised.append(SkipTest(reason))
        elif report.failed:
            error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            self._raised.append(error)


def _switch_off(options: object) -> None:
    for name, value in _SWITCHED_OFF.items():
        if hasattr(options, name):
            setattr(options, name, value)


def _lend(
    lend: Lend,
    target: Callable[..., Any],
    given: tuple[Sequence[Any], Mapping[str, Any]],
    setup: Optional[Callable[[], Any]],
    teardown: Optional[Callable[..., Any]],
) -> None:
    is_set_up = False

    def prepare() -> None:
        nonlocal given, is_set_up
        if is_set_up and teardown:
            teardown(*given[0], **given[1])
        if setup:
            given = setup() or given
        is_set_up = True

    # In `benchmark(np.unique, x)` the call is made here, where the tracer has rewritten nothing.
    tracer = sys.modules.get("_wheelbisect_")

    def call() -> object:
        function = tracer.callee(target) if tracer else target
        return function(*given[0], **given[1])

    lend(call, prepare if setup or teardown else None, True)
    if is_set_up and teardown:
        teardown(*given[0], **given[1])
