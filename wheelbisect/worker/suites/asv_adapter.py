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

Lend = Callable[[Callable[[], object], Optional[Callable[[], object]], bool], None]

_NAME = re.compile(r"(time|peakmem)_.+|(Time|PeakMem)[A-Z_].+")


class Benchmark(NamedTuple):
    """One benchmark function or method, with one combination of its parameters."""

    module: ModuleType
    owner: Optional[type]
    name: str
    params: tuple[object, ...]

    def sources(self) -> list[Any]:
        """The objects on which its attributes are looked for, in order: the function first."""
        if not self.owner:
            return [getattr(self.module, self.name), self.module]
        instance = self.owner()  # each run has a new one
        return [getattr(instance, self.name), instance, self.module]


class Suite:
    """Lists and runs the benchmarks. `words` are their folder or file, and a pattern of names."""

    def __init__(self, words: Sequence[str], scratch: str) -> None:
        self._given = Path(words[0])
        self._pattern = words[1]
        self._scratch = scratch
        self._root = self._given if self._given.is_dir() else self._given.parent
        while self._root.with_name("__init__.py").exists():
            self._root = self._root.parent
        self._caches: dict[object, tuple[str, list[object]]] = {}

    def open(self, serve: object) -> None:
        sys.path.insert(0, str(self._root.parent))

    def cases(self) -> dict[str, bool]:
        """Each case's name, and whether it is timed.

        A module that cannot be imported is a case, or nobody would miss its benchmarks.
        """
        found: dict[str, bool] = {}
        files = sorted(self._given.rglob("*.py")) if self._given.is_dir() else [self._given]
        for file in files:
            module = ".".join(file.relative_to(self._root).with_suffix("").parts)
            try:
                names = [name for name, _ in self._benchmarks(module)]
            except Exception:
                traceback.print_exc()
                if self._may_match(module, file):
                    found[module] = False
                continue
            for name in names:
                if re.search(self._pattern, name.replace("::", ".")):
                    found[name] = True
        return found

    def _may_match(self, module: str, file: Path) -> bool:
        """Whether the pattern could select a benchmark of a module, to judge by its text."""
        words = re.findall(rb"\w+", self._pattern.encode())
        has_words = all(word in module.encode() + file.read_bytes() for word in words)
        return has_words or "|" in self._pattern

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
        sources = benchmark.sources()
        function = sources[0]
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
            if is_set_up:
                call_each("tearDown", sources)
            try:
                call_each("setUp", sources[::-1])
            except NotImplementedError as error:
                raise SkipTest(f"its setup declines it: {error}".rstrip(": ")) from None
            is_set_up = True

        def call() -> None:
            try:
                function(*arguments)
            except NotImplementedError as error:
                if type(error).__name__ == "SkipNotImplemented":  # asv-runner may be absent
                    raise SkipTest(f"it declines to run: {error}".rstrip(": ")) from None
                raise

        prepare()
        if lend:
            # As in asv, each batch of calls has a set-up of its own, so what is cached counts.
            lend(call, prepare, _first(sources, "number", 0) == 1)
        else:
            call()
        call_each("tearDown", sources)

    def _cached(self, benchmark: Benchmark, sources: Sequence[Any]) -> list[object]:
        """The arguments that `setup_cache` gives, which is called only once.

        As in asv, this changes to a temporary folder, where `setup_cache` may leave files.
        """
        make = _first(sources, "setup_cache", None)
        key = getattr(make, "__func__", make), benchmark.owner
        if key not in self._caches:
            folder = mkdtemp(dir=self._scratch)
            os.chdir(folder)
            cached = make() if make else None
            self._caches[key] = (folder, [] if cached is None else [cached])
        folder, arguments = self._caches[key]
        os.chdir(folder)
        return arguments

    def _benchmarks(self, name: str) -> Iterator[tuple[str, Benchmark]]:
        module = import_module(f"{self._root.name}.{name}".removesuffix(".__init__"))
        for title, member in list(vars(module).items()):
            if title.startswith("_") or getattr(member, "__module__", None) != module.__name__:
                continue
            owner = member if inspect.isclass(member) and not inspect.isabstract(member) else None
            candidates = dir(owner) if owner else [title]
            for method in filter(_NAME.fullmatch, candidates):
                if inspect.isroutine(getattr(owner or module, method)):
                    plain = Benchmark(module, owner, method, ())
                    stem = f"{name}::{title}.{method}" if owner else f"{name}::{method}"
                    for text, params in _combinations(_first(plain.sources(), "params", [])):
                        yield stem + text, plain._replace(params=params)


def _combinations(params: Any) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Each combination of the parameters' values, with a unique label."""
    lists = list(params)
    if lists and not isinstance(lists[0], (list, tuple)):  # the values of a single parameter
        lists = [lists]
    seen = set()
    for number, values in enumerate(product(*lists)):
        text = f"({', '.join(map(_label, values))})" if values else ""
        label = f"{text} #{number}" if text in seen else text
        yield label, values
        seen.add(text)


def _label(value: object) -> str:
    """A short repr on one line, without the addresses that differ between processes."""
    one_line = " ".join(repr(value).split())
    return re.sub(r" at 0x\w+", "", one_line)[:40]


def _first(sources: Sequence[Any], name: str, default: object) -> Any:
    return next((getattr(each, name) for each in sources if hasattr(each, name)), default)
