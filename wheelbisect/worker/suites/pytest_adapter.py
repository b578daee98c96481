"""Runs a pytest suite one test at a time, with a `benchmark` fixture that the worker times."""

import gc
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Optional
from unittest import SkipTest

import pytest

Lend = Callable[[Callable[[], object], Optional[Callable[[], object]]], None]

# These would time, trace, spread or shuffle the tests themselves.
_REPLACED = ("benchmark", "codspeed", "cov", "pytest_cov", "xdist", "xdist.looponfail", "timeout")
_ALSO_LEFT_OUT = ("randomly", "random_order", "rerunfailures")
_THEIR_OPTIONS = re.compile(
    r"-n(\d*|auto|logical)|--(benchmark-[\w-]+|codspeed[\w-]*|(no-)?cov[\w-]*|numprocesses|dist"
    r"|maxprocesses|timeout[\w-]*|random[\w-]+|reruns[\w-]*)(=.*)?"
)
_THEIR_MARKERS = ("benchmark", "timeout", "xdist_group", "flaky", "no_cover")


class Benchmark:
    """A replacement for pytest-benchmark's fixture. It ignores the rounds and timers asked for."""

    def __init__(self, name: str, lend: Optional[Lend]) -> None:
        self.name = name
        self.fullname = name
        self.group = None
        self.stats = None
        self.extra_info: dict[str, object] = {}
        self.enabled = False  # so that a test asks for no statistics
        self.disabled = True
        self.lend = lend

    def __call__(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.pedantic(target, args, kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Optional[Mapping[str, Any]] = None,
        setup: Optional[Callable[[], Any]] = None,
        teardown: Optional[Callable[..., Any]] = None,
        **ignored: object,
    ) -> Any:
        given = (args, kwargs or {})
        is_set_up = False

        def prepare() -> None:
            nonlocal given, is_set_up
            if is_set_up and teardown:
                teardown(*given[0], **given[1])
            if setup:
                given = setup() or given
            is_set_up = True

        def call() -> Any:
            return target(*given[0], **given[1])

        if lend := self.lend:
            self.lend = None
            lend(call, prepare if setup or teardown else None)
        prepare()
        result = call()
        if teardown:
            teardown(*given[0], **given[1])
        return result


class Suite:
    """Lists and runs the tests. It is also the pytest plugin that takes over the test loop."""

    def __init__(self, words: Sequence[str], scratch: str) -> None:
        self._words: list[str] = []
        for name in (*_REPLACED, *_ALSO_LEFT_OUT):
            self._words += ["-p", f"no:{name}"]
        self._words += ["-o", "required_plugins=", "-o", f"cache_dir={scratch}/cache"]
        self._words += ["-qq", "--capture=no", f"--basetemp={scratch}/tests", "--color=no"]
        self._words += ["--tb=native", *words]  # its own style takes longer than most tests
        self._items: dict[str, pytest.Item] = {}
        self._uncollected: dict[str, BaseException] = {}
        self._raised: list[BaseException] = []
        self._lend: Optional[Lend] = None
        self._fixture: Optional[Benchmark] = None

    def open(self, serve: Callable[[], None]) -> None:
        self._serve = serve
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
        self._fixture = None
        self._lend = lend if is_timed else None
        # The case that was to follow the last may have been left out.
        with suppress(AttributeError):
            item.session._setupstate.teardown_exact(item)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._items.get(following))
        if self._raised:
            raise min(self._raised, key=lambda error: isinstance(error, SkipTest))
        if is_timed and (not self._fixture or self._fixture.lend):
            raise SkipTest("it never called its benchmark fixture")

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        self._fixture = Benchmark(request.node.name, self._lend)
        return self._fixture

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        with suppress(ImportError):  # a conftest may implement them
            pluginmanager.add_hookspecs(import_module("pytest_benchmark.hookspec"))

    def pytest_load_initial_conftests(self, args: list[str]) -> None:
        """Drops the blocked plugins' options from the project's own, which come before ours."""
        for at in reversed(range(len(args) - len(self._words))):
            if _THEIR_OPTIONS.fullmatch(args[at]):
                has_value = not args[at + 1].startswith("-")
                count = 2 if has_value else 1
                del args[at : at + count]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Iterator[None]:
        """Keeps the error that stops pytest from starting, which pytest would only print."""
        outcome: Any = yield
        if outcome.excinfo:
            error = outcome.excinfo[1].__cause__ or outcome.excinfo[1]
            self._raised.append(error.with_traceback(None))

    pytest_collection = pytest_cmdline_parse

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _THEIR_MARKERS:
            config.addinivalue_line("markers", marker)
        with suppress(AttributeError):  # a strict project would refuse the absent plugins' settings
            for key in config._get_unknown_ini_keys():
                config._parser.addini(key, "")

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
