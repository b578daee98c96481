"""A call into a package, and the tracer through which each one passes."""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any

from . import names

MOST_CALLS = 50_000  # in one part of a recording
# Built-in functions whose work is their first argument's.
_DELEGATING = (len, list, tuple, dict, set, sum, sorted, min, max, str, repr, float, int, next)
_CALL = compile("_traced[0](*_traced[1], **_traced[2])", __file__, "eval")


class Call:
    """`form` is `function`, `method`, `attribute`, `import` or `backward`, or an operator's name.

    In all but a function and an import, the first argument is the object that is acted on.
    """

    def __init__(
        self,
        name: str,
        form: str,
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        is_torch: bool = False,
    ) -> None:
        self.name, self.form, self.function, self.is_torch = name, form, function, is_torch
        self.arguments, self.keywords = arguments, keywords
        self.text = self.outline = ""  # of the arguments
        self.caller: tuple[str, str] | None = None  # the name and text of the call around it
        self.forward: Call | None = None  # of a backward
        self.is_counted = True  # a backward has several nodes, and counts once
        self.is_void = False  # a wrapper of the torch function that it called
        self.note: Any = None  # the observer's

    def describe(self, remark: str) -> None:
        if self.forward:
            self.text, self.outline = self.forward.text, self.forward.outline
        elif self.form != "import":
            is_plain = self.form == "method" and not hasattr(type(self.arguments[0]), "shape")
            texts = names.describe_arguments(
                self.arguments[is_plain:], self.keywords, None if self.is_torch else self.function
            )
            self.text, self.outline = (text + remark for text in texts)


class Thread:
    def __init__(self) -> None:
        self.open: list[Call] = []
        self.is_busy = False  # in the tracer's own work, which must not be traced
        self.since = perf_counter()  # when the job last went on


class Observer:
    def pause(self, thread: Thread, result: object = None) -> None:
        """The job stops for the tracer. `thread.open` is still as it was."""

    def enter(self, call: Call) -> None:
        pass

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        pass


class Tracer:
    """Instrumented code calls its public methods."""

    def __init__(self, observer: Observer) -> None:
        self.observer, self.threads = observer, {threading.get_ident(): Thread()}
        self.left = 0  # calls that will still be traced
        self.is_compiling: Callable[[], bool] = bool
        self.remark: Callable[[], str] = str
        self.self_traced: tuple[type, ...] = ()  # whose objects report their own work
        self.imported: set[str] = set()

    def thread(self) -> Thread:
        ident = threading.get_ident()
        return self.threads.get(ident) or self.threads.setdefault(ident, Thread())

    def is_idle(self) -> bool:
        """torch.compile must see none of this, or it would make other graphs."""
        return self.is_compiling() or self.left <= 0 or self.thread().is_busy

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For the tracer's own work between calls, which is no time of the job's."""
        thread, started = self.thread(), perf_counter()
        thread.is_busy = True
        yield
        thread.is_busy, thread.since = False, thread.since + perf_counter() - started

    def callee(self, function: Any) -> Any:
        if self.is_idle():
            return function
        with self.aside():
            name, receiver = self._identify(function)
        if not name and not any(function is each for each in _DELEGATING):
            return function

        def traced(*arguments: Any, **keywords: Any) -> Any:
            if not name and not (arguments and self._is_packaged(arguments[0])):
                return function(*arguments, **keywords)
            form, frame = "method" if receiver else "function", sys._getframe(1)
            call = Call(
                name or function.__name__, form, function, (*receiver, *arguments), keywords
            )
            return self.run(call, _as_if_from(frame, function, arguments, keywords))

        return traced

    def operate(self, form: str, *operands: Any) -> Any:
        function = getattr(operator, form)
        if not self.is_compiling() and self.left > 0:
            for each in operands[: 1 if form.endswith("item") else 2]:
                if self._is_packaged(each) and not self.is_idle():
                    name = f"{names.class_name(type(each))}.__{form.rstrip('_')}__"
                    own = getattr(type(each), f"__{form}__", function)
                    return self.run(
                        Call(name, form, own, operands, {}), lambda: function(*operands)
                    )
        return function(*operands)

    def assign(self, value: Any, item: Any, key: Any) -> None:
        """In the order in which Python evaluates them."""
        self.operate("setitem", item, key, value)

    def attribute(self, item: Any, name: str) -> Any:
        if self.is_idle() or not self._is_packaged(item) or name in ("shape", "dtype", "ndim"):
            return getattr(item, name)
        call = Call(f"{names.class_name(type(item))}.{name}", "attribute", getattr, (item,), {})
        return self.run(call, lambda: getattr(item, name))

    def iterate(self, items: Any) -> Any:
        """A package's iterator does its work while the job's loop asks for the next item."""
        if self.is_idle():
            return items
        frame = getattr(items, "gi_frame", None) if isinstance(items, Iterator) else None
        if frame and names.in_package(home := frame.f_globals.get("__name__", "")):
            return self._each(f"{home}.{frame.f_code.co_name}", items)
        is_packaged = self._is_packaged(items) and not names.is_array(items)
        return self._each(names.class_name(type(items)), items) if is_packaged else items

    def importing(self, module: str) -> _Importing:
        return _Importing(self, module)

    def run(self, call: Call, work: Callable[[], Any]) -> Any:
        thread = self.thread()
        self.enter(thread, call)
        try:
            result = work()
        except BaseException as error:
            self.leave(thread, None, error)
            raise
        self.leave(thread, result)
        return result

    def enter(self, thread: Thread, call: Call) -> None:
        self._pause(thread)
        self.left -= 1
        if thread.open and call.is_torch and _last(thread.open[-1].name) == _last(call.name):
            thread.open[-1].is_void = thread.open[-1].form != "backward"
        call.describe(self.remark())
        call.caller = next(((c.name, c.text) for c in reversed(thread.open) if not c.is_void), None)
        thread.open.append(call)
        self.observer.enter(call)
        self._resume(thread)

    def leave(self, thread: Thread, result: object, error: BaseException | None = None) -> None:
        self._pause(thread, result)
        self.observer.leave(thread.open.pop(), result, error)
        self._resume(thread)

    def _pause(self, thread: Thread, result: object = None) -> None:
        thread.is_busy = True
        self.observer.pause(thread, result)

    def _resume(self, thread: Thread) -> None:
        thread.is_busy, thread.since = False, perf_counter()

    def _each(self, name: str, items: Any) -> Iterator[Any]:
        step = partial(next, iter(items), end := object())
        while True:
            call = Call(f"{name}.__next__", "next", next, (items,), {})
            if (item := step() if self.is_idle() else self.run(call, step)) is end:
                return
            yield item

    def _is_packaged(self, item: object) -> bool:
        kind: type = type(item)
        return bool(names.package_class(kind)) and not issubclass(
            kind, (ModuleType, type, *self.self_traced)
        )

    def _identify(self, function: Any) -> tuple[str, tuple[object, ...]]:
        """Its name, and the object whose method it is. No name unless it is a package's."""
        kind: type = type(function)
        if issubclass(kind, self.self_traced):
            return "", ()
        is_bound = kind.__name__ == "method" or kind is BuiltinFunctionType
        owner = function.__self__ if is_bound else None
        if owner is not None and not isinstance(owner, ModuleType):
            home = getattr(getattr(function, "__func__", None), "__module__", None)
            owning = owner if isinstance(owner, type) else type(owner)
            if names.is_tensor(owner) or not names.package_class(owning):
                return "", ()
            is_own = home and not names.in_package(home)
            name = f"{names.class_name(owning)}.{getattr(function, '__name__', '__call__')}"
            return ("", ()) if is_own else (name, (owner,))
        if path := names.public_path(function):
            return path, ()
        if kind.__name__ == "function" and names.in_package(
            function.__globals__.get("__name__", "")
        ):
            home = function.__globals__["__name__"].partition(".")[0]
            return f"{home}.{function.__code__.co_name}", (function,)
        if self._is_packaged(function):
            return f"{names.class_name(kind)}.__call__", (function,)
        return "", ()


class _Importing:
    def __init__(self, tracer: Tracer, module: str) -> None:
        self._tracer, self._module = tracer, module
        self._thread: Thread | None = None

    def __enter__(self) -> None:
        if self._tracer.is_compiling():
            return
        self._tracer.imported.add(self._module.partition(".")[0])
        if not self._tracer.is_idle() and self._module not in sys.modules:
            self._thread = self._tracer.thread()
            self._tracer.enter(self._thread, Call(f"import {self._module}", "import", None, (), {}))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._thread:
            self._tracer.leave(self._thread, None, error)


def _as_if_from(
    frame: FrameType, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[[], Any]:
    """Some functions read their caller's variables, as `DataFrame.query` does."""
    own = {} if frame.f_locals is frame.f_globals else frame.f_locals
    variables, shared = {**own, "_traced": (function, arguments, keywords)}, frame.f_globals
    return lambda: eval(_CALL, shared, variables)


def _last(name: str) -> str:
    return name.rpartition(".")[2]
