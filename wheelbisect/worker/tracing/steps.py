"""Writes chosen calls as source, with the calls that made their arguments and none of their data.

`⟦3⟧` stands for what step 3 gives, `⟪3⟫` for an integer that may vary in a loop.
"""

from __future__ import annotations

import enum
import json
import os
import pickle
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import inputs, names, torch_calls
from .calls import Call, Observer
from .inputs import UnwritableError
from .instrument import OPERATORS

_SIGNS = dict(OPERATORS.values())
_MOST_ITEMS = 8
_LONG_TEXT = 40


class _Seen:
    """A call that is wanted, or that may have made what a wanted one takes."""

    def __init__(self, call: Call, number: int, is_timed: bool) -> None:
        self.call, self.number, self.is_timed = call, number, is_timed
        self.context: tuple[list[str], list[str]] = [], []
        self.is_backward = False


class StepObserver(Observer):
    def __init__(self, wanted: Sequence[Sequence[str]]) -> None:
        self._wanted = [(name, arguments) for name, arguments in wanted]
        self.is_timed, self._count = False, 0
        self._found: list[tuple[int, _Seen]] = []  # with its place among the wanted
        self._torch_found: set[tuple[int, str]] = set()
        # By the id of each object: itself, and the calls that made it and then changed it.
        self._origins: dict[int, tuple[object, list[_Seen]]] = {}

    def enter(self, call: Call) -> None:
        self._count += 2  # a call's backward gets the next number
        call.note = _Seen(call, self._count, self.is_timed)

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        seen, call.note = call.note, None
        if call.is_void or call.forward:
            return
        for place, (name, arguments) in enumerate(self._wanted):
            is_named = name.removesuffix(" backward") == call.name
            is_new = not call.is_torch or (place, call.text) not in self._torch_found
            if is_named and arguments in (call.text, call.outline) and self.is_timed and is_new:
                own = seen if name == call.name else _Seen(call, seen.number + 1, True)
                own.context, own.is_backward = torch_calls.context(), name != call.name
                self._found.append((place, own))
                self._torch_found.add((place, call.text))
        if call.is_torch or call.form in ("import", "next"):
            return
        acted_on = call.arguments[0] if call.form in ("method", "setitem") else self
        if id(acted_on) in self._origins and (result is None or result is acted_on):
            self._origins[id(acted_on)][1].append(seen)
        elif _needs_origin(result):
            self._origins.setdefault(id(result), (result, [seen]))

    def write(self, folder: Path, imported: set[str], values_file: str) -> None:
        writer, problems = _Writer(self._origins, self._count), {}
        for place, seen in self._found:
            try:
                writer.step(seen).update(wanted=place)
            except UnwritableError as error:
                problems[place] = f"it takes {error}"
        if values_file:
            Path(values_file).write_bytes(writer.pickled())
        script = {"steps": list(writer.steps.values()), "problems": problems}
        callers = {place: seen.call.caller for place, seen in self._found if seen.call.caller}
        text = json.dumps({**script, "callers": callers, "imported": sorted(imported)})
        (folder / f"steps-{os.getpid()}.json").write_text(text)


def _needs_origin(item: object) -> bool:
    """Holding every array that a job makes would fill the memory."""
    is_plain = isinstance(item, (*names.SCALARS, str, bytes, list, tuple, dict, set))
    is_array = names.is_array(item) and inputs.is_data(item)
    return not (is_array or (is_plain and not names.package_class(type(item))))


class _Writer:
    def __init__(self, origins: dict[int, tuple[object, list[_Seen]]], last: int) -> None:
        self._origins, self._last = origins, last + 1
        self.steps: dict[int, dict[str, Any]] = {}
        self._inputs: dict[tuple[str, int], int] = {}
        self._real: dict[int, object] = {}
        self._texts: dict[str | bytes, str] = {}
        self._seen: _Seen
        self._needs: list[int] = []
        self._uses: Counter[str] = Counter()
        self._is_in_data = False

    def step(self, seen: _Seen) -> dict[str, Any]:
        if seen.number not in self.steps:
            outer = vars(self).get("_seen", seen), self._needs, self._uses
            self._seen, self._needs, self._uses = seen, [], Counter()
            try:
                source = self._call(seen.call)
                source = self._backward(seen.call, source) if seen.is_backward else source
                self.steps[seen.number] = {
                    **{"number": seen.number, "source": source, "needs": self._needs},
                    **{"is_timed": seen.is_timed, "settings": seen.context[0]},
                    "managers": seen.context[1],
                }
            finally:
                self._seen, self._needs, self._uses = outer
        return self.steps[seen.number]

    def pickled(self) -> bytes:
        try:
            return pickle.dumps(self._real, protocol=4)
        except Exception:  # whatever an object's own code raises
            return b""

    def _call(self, call: Call) -> str:
        if call.form == "import":
            return f"⟨{call.name.removeprefix('import ')}⟩"
        given = [self._direct(each) for each in call.arguments]
        given += [f"{name}={self._direct(each)}" for name, each in call.keywords.items()]
        member = call.name.rpartition(".")[2]
        if call.form == "function":
            module = _module_in(call.name)
            path = f"⟨{module}⟩{call.name[len(module) :]}" if module else call.name
            return f"{path}({', '.join(given)})"
        if call.form == "method":
            is_itself = call.arguments[0] is call.function
            return f"{given[0]}{f'.{member}' * (not is_itself)}({', '.join(given[1:])})"
        if call.form in _SIGNS:
            return f"({given[0]} {_SIGNS[call.form]} {given[1]})"
        forms = {"getitem": "{}[{}]", "setitem": "{}.__setitem__({}, {})", "next": "list({})"}
        return forms.get(call.form, f"{{}}.{member}").format(*given)

    def _backward(self, call: Call, source: str) -> str:
        leaves = [n for n in self._needs if getattr(self._real.get(n), "requires_grad", False)]
        if not leaves:
            raise UnwritableError("no tensor that needs a gradient")
        listed = ", ".join(f"⟦{number}⟧" for number in leaves)
        return f"⟨torch⟩.autograd.grad(out := {source}, [{listed}], ⟨torch⟩.ones_like(out))"

    def _direct(self, item: Any) -> str:
        is_number = type(item) is int or (type(item).__name__ == "int64" and not item.shape)
        return f"⟪{int(item)}⟫" if is_number else self._spell(item)

    def _spell(self, item: Any) -> str:
        kind = type(item)
        if kind in names.SCALARS:
            return f'float("{item}")' if kind is float and item - item != 0 else repr(item)
        if kind in (str, bytes):
            return self._text(item)
        if kind is slice:
            return f"slice({', '.join(map(self._spell, (item.start, item.stop, item.step)))})"
        made = [s for s in self._origins.get(id(item), (0, []))[1] if s.number < self._seen.number]
        if inputs.is_data(item):
            # A table that the timed call builds and works on may hold state, as part of the fault.
            call = self._seen.call
            is_acted_on = call.form != "function" and any(item is one for one in call.arguments[:1])
            if is_acted_on and made and made[0].is_timed and (source := self._attempt(made)):
                return source
            return self._input(item, lambda: inputs.make_data(item, self._spell))
        if path := names.public_path(item):
            return f"⟨{(module := _module_in(path))}⟩{path[len(module) :]}"
        if made:
            return self._refer(made)
        if isinstance(item, (list, tuple, set, frozenset, dict)):
            return self._container(item)
        return _constant(item)

    def _attempt(self, made: Sequence[_Seen]) -> str:
        """Not from a file or a query, which a script would lack."""
        has_text = any(isinstance(each, (str, os.PathLike)) for each in made[0].call.arguments)
        try:
            return "" if has_text else self._refer(made)
        except UnwritableError:
            return ""

    def _refer(self, made: Sequence[_Seen]) -> str:
        self._needs += [self.step(each)["number"] for each in made]
        return f"⟦{made[0].number}⟧"

    def _container(self, item: Any) -> str:
        if isinstance(item, dict):
            if len(item) > 4 * _MOST_ITEMS:
                return self._input(item, lambda: self._mapping(item))
            pairs = (f"{self._spell(key)}: {self._spell(value)}" for key, value in item.items())
            return f"{{{', '.join(pairs)}}}"
        items = list(item)
        if len(items) > _MOST_ITEMS:
            made = self._input(items, lambda: inputs.make_list(items, self._spell))
        elif isinstance(item, tuple):
            return f"({', '.join(map(self._spell, items))}{',' * (len(items) == 1)})"
        else:
            made = f"[{', '.join(map(self._spell, items))}]"
        is_list = isinstance(item, list)
        return made if is_list else f"{'tuple' if isinstance(item, tuple) else 'set'}({made})"

    def _mapping(self, item: dict[Any, Any]) -> str:
        keys, values = (inputs.make_list(list(each), self._spell) for each in (item, item.values()))
        return f"dict(zip({keys}, {values}))"

    def _text(self, text: str | bytes) -> str:
        call = self._seen.call
        if text not in self._texts:
            is_option = isinstance(text, str) and not self._is_in_data
            if is_option and (call.is_torch or names.is_word(str(text), call.function)):
                return repr(text)
            prefix, number = "b" * isinstance(text, bytes), len(self._texts) + 1
            long = f'({prefix}"text{number} " * {len(text)})[:{len(text)}]'
            self._texts[text] = long if len(text) > _LONG_TEXT else f'{prefix}"text{number}"'
        return self._input(text, lambda: self._texts[text], is_shared=True)

    def _input(self, item: object, make: Any, is_shared: bool = False) -> str:
        """Like arguments of one call get data of their own, and later calls use the same."""
        if self._is_in_data:
            return str(make())
        self._is_in_data = True
        try:
            source = make()
        finally:
            self._is_in_data = False
        self._uses[source] += not is_shared
        if (key := (source, self._uses[source])) not in self._inputs:
            self._inputs[key] = number = self._last + 1 + len(self._inputs)
            self.steps[number] = {"number": number, "source": source, "is_input": True}
            self._real[number] = item
        self._needs.append(self._inputs[key])
        return f"⟦{self._inputs[key]}⟧"


def _constant(item: Any) -> str:
    kind = type(item)
    module = kind.__module__.partition(".")[0]
    if module == "torch" and kind.__name__ in ("dtype", "memory_format", "layout", "device"):
        return repr(item.type) if kind.__name__ == "device" else f"⟨torch⟩.{str(item)[6:]}"
    if module == "numpy" and hasattr(item, "itemsize") and not getattr(item, "names", None):
        return f'⟨numpy⟩.dtype("{item}")'
    if isinstance(item, enum.Enum) and (path := names.public_path(kind)):
        return f"⟨{(module := _module_in(path))}⟩{path[len(module) :]}.{item.name}"
    if any(item is each for each in (bool, int, float, complex, str, bytes, list, dict, object)):
        return str(item.__name__)
    if kind is range:
        return repr(item)
    if module == "datetime" and kind.__name__ in ("date", "datetime", "timedelta"):
        return (
            f"⟨datetime⟩.{kind.__name__}({'1' if kind.__name__ == 'timedelta' else '2020, 1, 1'})"
        )
    if callable(item) and not names.in_package(getattr(item, "__module__", None) or ""):
        raise UnwritableError("code of the job's own")
    raise UnwritableError(f"a {names.class_name(kind)} that the job did not get from a plain call")


def _module_in(path: str) -> str:
    """The longest start of a dotted name that is a module to import."""
    module = path.rpartition(".")[0] if path not in sys.modules else path
    while module and (module not in sys.modules or module.startswith("torch.")):
        module = module.rpartition(".")[0]
    return module
