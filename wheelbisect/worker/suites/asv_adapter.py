"""Runs the `time_*` and `peakmem_*` benchmarks of an asv suite, by asv's rules."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any, NamedTuple, Optional
from unittest import SkipTest

Lend = Callable[[Callable[[], object], Optional[Callable[[], object]]], None]

_NAME = re.compile(r"(time|peakmem)_.+|(Time|PeakMem)[A-Z_].+")


class Benchmark(NamedTuple):
    module: ModuleType
    owner: Optional[type]
    name: str
    params: tuple[object, ...]

    def sources(self) -> list[Any]:
        """Where its attributes are looked for, in order. Each run has a new instance."""
        owners = [self.owner()] if self.owner else []
        return [getattr([*owners, self.module][0], self.name), *owners, self.module]


class Suite:
    def __init__(self, words: Sequence[str], scratch: str) -> None:
        self._given, self._pattern, self._scratch = Path(words[0]), words[1], scratch
        self._root = self._given if self._given.is_dir() else self._given.parent
        while self._root.with_name("__init__.py").exists():
            self._root = self._root.parent
        self._caches: dict[object, tuple[str, list[object]]] = {}

    def open(self, serve: object) -> None:
        sys.path.insert(0, str(self._root.parent))

    def cases(self) -> dict[str, bool]:
        """A module that cannot be imported is a case, or its benchmarks would go unmissed."""
        found: dict[str, bool] = {}
        for file in sorted(self._given.rglob("*.py")) if self._given.is_dir() else [self._given]:
            module = ".".join(file.relative_to(self._root).with_suffix("").parts)
            try:
                names = [name for name, _ in self._benchmarks(module)]
            except Exception:
                traceback.print_exc()
                words = re.findall(rb"\w+", self._pattern.encode())
                is_meant = all(word in module.encode() + file.read_bytes() for word in words)
                found |= {module: False} if is_meant or "|" in self._pattern else {}
            else:
                found |= {n: True for n in names if re.search(self._pattern, n.replace("::", "."))}
        return found

    def run(self, name: str, lend: Lend, is_timed: bool, following: str) -> None:
        module, colons, _ = name.partition("::")
        if benchmark := dict(self._benchmarks(module)).get(name):
            home = Path.cwd()
            try:
                self._run(benchmark, lend if is_timed else None)
            finally:
                os.chdir(home)
        elif colons:
            raise SkipTest("the suite does not define it in this environment")

    def _run(self, benchmark: Benchmark, lend: Optional[Lend]) -> None:
        function, *_ = sources = benchmark.sources()
        skipped = _first(sources, "skip_params", ())
        if _first(sources, "skip_benchmark", False) or benchmark.params in skipped:
            raise SkipTest("the suite marks it as skipped")
        arguments = [*self._cached(benchmark, sources), *benchmark.params]
        is_set_up = False

        def call_each(name: str, among: Sequence[Any]) -> None:
            for source in among:
                if step := getattr(source, name.lower(), None) or getattr(source, name, None):
                    step(*arguments)

        def prepare() -> None:
            nonlocal is_set_up
            call_each("tearDown", sources if is_set_up else [])
            try:
                call_each("setUp", sources[::-1])
            except NotImplementedError as error:
                raise SkipTest(f"its setup declines it: {error}".rstrip(": ")) from None
            is_set_up = True

        prepare()
        if lend:  # `number = 1` is how a suite asks for a set-up before each call
            lend(
                lambda: function(*arguments), prepare if _first(sources, "number", 0) == 1 else None
            )
        else:
            function(*arguments)
        call_each("tearDown", sources)

    def _cached(self, benchmark: Benchmark, sources: Sequence[Any]) -> list[object]:
        """As in asv, it works in a temporary folder, where `setup_cache` may leave files."""
        make = _first(sources, "setup_cache", None)
        if (key := (getattr(make, "__func__", make), benchmark.owner)) not in self._caches:
            os.chdir(folder := mkdtemp(dir=self._scratch))
            cached = make() if make else None
            self._caches[key] = folder, [] if cached is None else [cached]
        os.chdir(self._caches[key][0])
        return self._caches[key][1]

    def _benchmarks(self, name: str) -> Iterator[tuple[str, Benchmark]]:
        module = import_module(f"{self._root.name}.{name}".removesuffix(".__init__"))
        for title, member in list(vars(module).items()):
            if title.startswith("_") or getattr(member, "__module__", None) != module.__name__:
                continue
            owner = member if inspect.isclass(member) and not inspect.isabstract(member) else None
            for method in filter(_NAME.fullmatch, dir(owner) if owner else [title]):
                if inspect.isroutine(getattr(owner or module, method)):
                    plain = Benchmark(module, owner, method, ())
                    stem = f"{name}::{title}.{method}" if owner else f"{name}::{method}"
                    for text, params in _combinations(_first(plain.sources(), "params", [])):
                        yield stem + text, plain._replace(params=params)


def _combinations(params: Any) -> Iterator[tuple[str, tuple[object, ...]]]:
    """One list of values stands for one parameter."""
    lists, seen = list(params), set()
    lists = [lists] if lists and not isinstance(lists[0], (list, tuple)) else lists
    for number, values in enumerate(product(*lists)):
        texts = (re.sub(r" at 0x\w+", "", " ".join(repr(value).split()))[:40] for value in values)
        text = f"({', '.join(texts)})" if values else ""
        yield f"{text} #{number}" if text in seen else text, values
        seen.add(text)


def _first(sources: Sequence[Any], name: str, default: object) -> Any:
    return next((getattr(each, name) for each in sources if hasattr(each, name)), default)
