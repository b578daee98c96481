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
    """One call from the job into a package.

    `form` is `function`, `method`, `attribute`, `import` or `backward`, or an operator's name.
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
        self.name = name
        self.form = form
        self.function = function
        self.is_torch = is_torch
        self.arguments = arguments
        self.keywords = keywords
        self.text = ""  # the arguments, with the values of scalars
        self.outline = ""  # the same, with only their types
        self.caller: tuple[str, str] | None = None  # the name and text of the call around it
        self.forward: Call | None = None  # of a backward
        self.subject = "result"  # what it gives
        self.is_counted = True  # a backward has several nodes, and counts once
        self.is_void = False  # a wrapper of the torch function that it called
        self.note: Any = None  # the observer's

    def describe(self, remark: str) -> None:
        """Sets `text` and `outline`, each with `remark` at its end."""
        if self.forward:
            self.text = self.forward.text
            self.outline = self.forward.outline
        elif self.form != "import":
            arguments = self.arguments
            if self.form == "method" and not hasattr(type(arguments[0]), "shape"):
                arguments = arguments[1:]  # the call's name already gives the object's class
            function = None if self.is_torch else self.function
            text, outline = names.describe_arguments(arguments, self.keywords, function)
            self.text = text + remark
            self.outline = outline + remark


class Thread:
    """The tracer's state for one of the job's threads."""

    def __init__(self) -> None:
        self.open: list[Call] = []
        self.is_busy = False  # in the tracer's own work, which must not be traced
        self.since = perf_counter()  # when the job last went on


class Observer:
    """The base class of what the tracer reports each call to."""

    compares_results = False

    def pause(self, thread: Thread, result: object = None) -> None:
        """Is called when the job stops for the tracer, before `thread.open` changes."""

    def enter(self, call: Call) -> None:
        pass

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        pass


class Tracer:
    """Reports the job's calls to an observer. Instrumented code calls its public methods."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.threads = {threading.get_ident(): Thread()}
        self.left = 0  # calls that will still be traced
        self.is_compiling: Callable[[], bool] = bool
        self.remark: Callable[[], str] = str
        self.self_traced: tuple[type, ...] = ()  # whose objects report their own work
        self.imported: set[str] = set()

    def thread(self) -> Thread:
        ident = threading.get_ident()
        return self.threads.get(ident) or self.threads.setdefault(ident, Thread())

    def is_idle(self) -> bool:
        """Whether calls pass untraced. torch.compile would make other graphs if it saw tracing."""
        return self.is_compiling() or self.left <= 0 or self.thread().is_busy

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Marks the tracer's own work between calls, so that it does not count as the job's."""
        thread = self.thread()
        started = perf_counter()
        thread.is_busy = True
        yield
        thread.since += perf_counter() - started
        thread.is_busy = False

    def callee(self, function: Any) -> Any:
        """What the job calls in place of `function`: a tracing wrapper, or the function itself."""
        if self.is_idle():
            return function
        with self.aside():
            name, receiver = self._identify(function)
        if not name and not any(function is each for each in _DELEGATING):
            return function

        def traced(*arguments: Any, **keywords: Any) -> Any:
            if not name and not (arguments and self._is_packaged(arguments[0])):
                return function(*arguments, **keywords)
            form = "method" if receiver else "function"
            frame = sys._getframe(1)
            with_receiver = (*receiver, *arguments)
            call = Call(name or function.__name__, form, function, with_receiver, keywords)
            return self.run(call, _as_if_from(frame, function, arguments, keywords))

        return traced

    def operate(self, form: str, *operands: Any) -> Any:
        """Applies an operator, and traces it if an operand is a package's object."""
        function = getattr(operator, form)
        if self.is_compiling() or self.left <= 0:
            return function(*operands)
        receivers = operands[:1] if form.endswith("item") else operands[:2]
        for each in receivers:
            if self._is_packaged(each) and not self.is_idle():
                name = f"{names.class_name(type(each))}.__{form.rstrip('_')}__"
                method = getattr(type(each), f"__{form}__", function)
                call = Call(name, form, method, operands, {})
                return self.run(call, lambda: function(*operands))
        return function(*operands)

    def assign(self, value: Any, item: Any, key: Any) -> None:
        """Does `item[key] = value`. The arguments come in the order that Python evaluates them."""
        self.operate("setitem", item, key, value)

    def attribute(self, item: Any, name: str) -> Any:
        if self.is_idle() or not self._is_packaged(item) or name in ("shape", "dtype", "ndim"):
            return getattr(item, name)
        call = Call(f"{names.class_name(type(item))}.{name}", "attribute", getattr, (item,), {})
        return self.run(call, lambda: getattr(item, name))

    def iterate(self, items: Any) -> Any:
        """Wraps a package's iterator, which does its work when a loop asks for the next item."""
        if self.is_idle():
            return items
        frame = getattr(items, "gi_frame", None) if isinstance(items, Iterator) else None
        if frame:
            module = frame.f_globals.get("__name__", "")
            if names.in_package(module):
                return self._each(f"{module}.{frame.f_code.co_name}", items)
        if self._is_packaged(items) and not names.is_array(items):
            return self._each(names.class_name(type(items)), items)
        return items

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
        call.caller = _caller(thread)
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
        thread.is_busy = False
        thread.since = perf_counter()

    def _each(self, name: str, items: Any) -> Iterator[Any]:
        end = object()
        step = partial(next, iter(items), end)
        while True:
            call = Call(f"{name}.__next__", "next", next, (items,), {})
            item = step() if self.is_idle() else self.run(call, step)
            if item is end:
                return
            yield item

    def _is_packaged(self, item: object) -> bool:
        kind: type = type(item)
        if not names.package_class(kind):
            return False
        return not issubclass(kind, (ModuleType, type, *self.self_traced))

    def _identify(self, function: Any) -> tuple[str, tuple[object, ...]]:
        """A callable's name, and the object whose method it is. Only a package's has a name."""
        kind: type = type(function)
        if issubclass(kind, self.self_traced):
            return "", ()
        is_bound = kind.__name__ == "method" or kind is BuiltinFunctionType
        owner = function.__self__ if is_bound else None
        if owner is not None and not isinstance(owner, ModuleType):
            return _identify_method(function, owner)
        if path := names.public_path(function):
            return path, ()
        if kind.__name__ == "function":
            module = function.__globals__.get("__name__", "")
            if names.in_package(module):
                return f"{module.partition('.')[0]}.{function.__code__.co_name}", (function,)
        if self._is_packaged(function):
            return f"{names.class_name(kind)}.__call__", (function,)
        return "", ()


class _Importing:
    """A context manager that traces an import statement as a call."""

    def __init__(self, tracer: Tracer, module: str) -> None:
        self._tracer = tracer
        self._module = module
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


def _identify_method(method: Any, owner: object) -> tuple[str, tuple[object, ...]]:
    module = getattr(getattr(method, "__func__", None), "__module__", None)
    owner_class = owner if isinstance(owner, type) else type(owner)
    if names.is_tensor(owner) or not names.package_class(owner_class):
        return "", ()
    if module and not names.in_package(module):  # the job defines it, in a subclass
        return "", ()
    return f"{names.class_name(owner_class)}.{getattr(method, '__name__', '__call__')}", (owner,)


def _caller(thread: Thread) -> tuple[str, str] | None:
    """The name and text of the innermost open call that is not a mere wrapper."""
    for call in reversed(thread.open):
        if not call.is_void:
            return call.name, call.text
    return None


def _as_if_from(
    frame: FrameType, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[[], Any]:
    """Binds a call to the variables of `frame`, which the likes of `DataFrame.query` read."""
    local_names = {} if frame.f_locals is frame.f_globals else frame.f_locals
    variables = {**local_names, "_traced": (function, arguments, keywords)}
    global_names = frame.f_globals
    return lambda: eval(_CALL, global_names, variables)


def _last(name: str) -> str:
    return name.rpartition(".")[2]
