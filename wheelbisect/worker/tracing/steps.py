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
        self.call = call
        self.number = number
        self.is_timed = is_timed
        self.settings: list[str] = []  # with `managers`, torch's state during the call
        self.managers: list[str] = []
        self.is_backward = False


class StepObserver(Observer):
    """Finds the wanted calls, and remembers which calls made the objects that they take."""

    def __init__(self, wanted: Sequence[Sequence[str]]) -> None:
        self._wanted = [(name, arguments) for name, arguments in wanted]
        self.is_timed = False
        self._count = 0
        self._found: list[tuple[int, _Seen]] = []  # with its place among the wanted
        self._torch_found: set[tuple[int, str]] = set()
        # By the id of each object: itself, and the calls that made it and then changed it.
        self._origins: dict[int, tuple[object, list[_Seen]]] = {}

    def enter(self, call: Call) -> None:
        self._count += 2  # a call's backward gets the next number
        call.note = _Seen(call, self._count, self.is_timed)

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        seen = call.note
        call.note = None
        if call.is_void or call.forward:
            return
        self._keep_if_wanted(seen)
        self._note_origin(seen, result)

    def _keep_if_wanted(self, seen: _Seen) -> None:
        call = seen.call
        for place, (name, arguments) in enumerate(self._wanted):
            is_named = name.removesuffix(" backward") == call.name
            is_new = not call.is_torch or (place, call.text) not in self._torch_found
            if is_named and arguments in (call.text, call.outline) and self.is_timed and is_new:
                is_backward = name != call.name
                found = _Seen(call, seen.number + 1, is_timed=True) if is_backward else seen
                found.settings, found.managers = torch_calls.context()
                found.is_backward = is_backward
                self._found.append((place, found))
                self._torch_found.add((place, call.text))

    def _note_origin(self, seen: _Seen, result: object) -> None:
        """Remembers that a call changed the object that it acted on, or else made its result."""
        call = seen.call
        if call.is_torch or call.form in ("import", "next"):
            return
        if call.form in ("method", "setitem"):
            acted_on = call.arguments[0]
            if id(acted_on) in self._origins and (result is None or result is acted_on):
                self._origins[id(acted_on)][1].append(seen)
                return
        if _needs_origin(result):
            self._origins.setdefault(id(result), (result, [seen]))

    def write(self, folder: Path, imported: set[str], values_file: str) -> None:
        writer = _Writer(self._origins, self._count)
        problems = {}
        for place, seen in self._found:
            try:
                writer.step(seen).update(wanted=place)
            except UnwritableError as error:
                problems[place] = f"it takes {error}"
        if values_file:
            Path(values_file).write_bytes(writer.pickled())
        script = {
            "steps": list(writer.steps.values()),
            "problems": problems,
            "callers": {place: seen.call.caller for place, seen in self._found if seen.call.caller},
            "imported": sorted(imported),
        }
        (folder / f"steps-{os.getpid()}.json").write_text(json.dumps(script))


def _needs_origin(item: object) -> bool:
    """Whether to remember the call that made it. Holding every array would fill the memory."""
    is_plain = isinstance(item, (*names.SCALARS, str, bytes, list, tuple, dict, set))
    is_array = names.is_array(item) and inputs.is_data(item)
    return not (is_array or (is_plain and not names.package_class(type(item))))


class _Writer:
    """Turns calls into numbered steps of source. Their data becomes steps of its own: inputs."""

    def __init__(self, origins: dict[int, tuple[object, list[_Seen]]], last: int) -> None:
        self._origins = origins
        self._last = last + 1
        self.steps: dict[int, dict[str, Any]] = {}
        self._inputs: dict[tuple[str, int], int] = {}
        self._real: dict[int, object] = {}
        self._texts: dict[str | bytes, str] = {}
        self._is_in_data = False
        # Of the step that is being written:
        self._seen: _Seen
        self._needs: list[int] = []
        self._uses: Counter[str] = Counter()

    def step(self, seen: _Seen) -> dict[str, Any]:
        """The step for a call. The steps that it needs are written along with it."""
        if seen.number in self.steps:
            return self.steps[seen.number]
        outer_seen = getattr(self, "_seen", seen)
        outer_needs = self._needs
        outer_uses = self._uses
        self._seen = seen
        self._needs = []
        self._uses = Counter()
        try:
            source = self._call(seen.call)
            if seen.is_backward:
                source = self._backward(seen.call, source)
            self.steps[seen.number] = {
                "number": seen.number,
                "source": source,
                "needs": self._needs,
                "is_timed": seen.is_timed,
                "settings": seen.settings,
                "managers": seen.managers,
            }
        finally:
            self._seen = outer_seen
            self._needs = outer_needs
            self._uses = outer_uses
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
            callee = given[0] if call.arguments[0] is call.function else f"{given[0]}.{member}"
            return f"{callee}({', '.join(given[1:])})"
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
        """Source for one of a call's own arguments, where an integer is marked as able to vary."""
        is_number = type(item) is int or (type(item).__name__ == "int64" and not item.shape)
        return f"⟪{int(item)}⟫" if is_number else self._spell(item)

    def _spell(self, item: Any) -> str:
        """Source for any value."""
        kind = type(item)
        if kind in names.SCALARS:
            return f'float("{item}")' if kind is float and item - item != 0 else repr(item)
        if kind in (str, bytes):
            return self._text(item)
        if kind is slice:
            return f"slice({', '.join(map(self._spell, (item.start, item.stop, item.step)))})"
        _, history = self._origins.get(id(item), (None, []))
        made = [each for each in history if each.number < self._seen.number]
        if inputs.is_data(item):
            return self._data(item, made)
        if path := names.public_path(item):
            return _with_module_marked(path)
        if made:
            return self._refer(made)
        if isinstance(item, (list, tuple, set, frozenset, dict)):
            return self._container(item)
        return _constant(item)

    def _data(self, item: Any, made: Sequence[_Seen]) -> str:
        # A table that the timed call builds and works on may hold state, as part of the fault.
        call = self._seen.call
        is_acted_on = call.form != "function" and call.arguments and call.arguments[0] is item
        if is_acted_on and made and made[0].is_timed:
            source = self._try_to_refer(made)
            if source:
                return source
        return self._input(item, lambda: inputs.make_data(item, self._spell))

    def _try_to_refer(self, made: Sequence[_Seen]) -> str:
        """Like `_refer`, but empty if a script could not repeat it, as with a file or a query."""
        has_text = any(isinstance(each, (str, os.PathLike)) for each in made[0].call.arguments)
        try:
            return "" if has_text else self._refer(made)
        except UnwritableError:
            return ""

    def _refer(self, made: Sequence[_Seen]) -> str:
        """A reference to an object, whose history of calls the current step then needs."""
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
            comma = "," if len(items) == 1 else ""
            return f"({', '.join(map(self._spell, items))}{comma})"
        else:
            made = f"[{', '.join(map(self._spell, items))}]"
        if isinstance(item, list):
            return made
        return f"tuple({made})" if isinstance(item, tuple) else f"set({made})"

    def _mapping(self, item: dict[Any, Any]) -> str:
        keys = inputs.make_list(list(item), self._spell)
        values = inputs.make_list(list(item.values()), self._spell)
        return f"dict(zip({keys}, {values}))"

    def _text(self, text: str | bytes) -> str:
        """Source for a string: an option as it is, and a placeholder for the user's data."""
        call = self._seen.call
        if text not in self._texts:
            is_option = isinstance(text, str) and not self._is_in_data
            if is_option and (call.is_torch or names.is_word(str(text), call.function)):
                return repr(text)
            prefix = "b" if isinstance(text, bytes) else ""
            word = f"text{len(self._texts) + 1}"
            if len(text) > _LONG_TEXT:
                self._texts[text] = f'({prefix}"{word} " * {len(text)})[:{len(text)}]'
            else:
                self._texts[text] = f'{prefix}"{word}"'
        return self._input(text, lambda: self._texts[text], is_shared=True)

    def _input(self, item: object, make: Any, is_shared: bool = False) -> str:
        """A reference to an input step, whose source `make` gives.

        Similar arguments of one call each get data of their own, and later calls use the same.
        """
        if self._is_in_data:
            return str(make())
        self._is_in_data = True
        try:
            source = make()
        finally:
            self._is_in_data = False
        if not is_shared:
            self._uses[source] += 1
        key = source, self._uses[source]
        if key not in self._inputs:
            number = self._last + 1 + len(self._inputs)
            self._inputs[key] = number
            self.steps[number] = {"number": number, "source": source, "is_input": True}
            self._real[number] = item
        self._needs.append(self._inputs[key])
        return f"⟦{self._inputs[key]}⟧"


def _constant(item: Any) -> str:
    """Source for a dtype, an enum member or the like. Any other object is unwritable."""
    kind = type(item)
    module = kind.__module__.partition(".")[0]
    if module == "torch" and kind.__name__ in ("dtype", "memory_format", "layout", "device"):
        return repr(item.type) if kind.__name__ == "device" else f"⟨torch⟩.{str(item)[6:]}"
    if module == "numpy" and hasattr(item, "itemsize") and not getattr(item, "names", None):
        return f'⟨numpy⟩.dtype("{item}")'
    if isinstance(item, enum.Enum) and names.public_path(kind):
        return f"{_with_module_marked(names.public_path(kind))}.{item.name}"
    if any(item is each for each in (bool, int, float, complex, str, bytes, list, dict, object)):
        return str(item.__name__)
    if kind is range:
        return repr(item)
    if module == "datetime" and kind.__name__ in ("date", "datetime", "timedelta"):
        arguments = "1" if kind.__name__ == "timedelta" else "2020, 1, 1"
        return f"⟨datetime⟩.{kind.__name__}({arguments})"
    if callable(item) and not names.in_package(getattr(item, "__module__", None) or ""):
        raise UnwritableError("code of the job's own")
    raise UnwritableError(f"a {names.class_name(kind)} that the job did not get from a plain call")


def _with_module_marked(path: str) -> str:
    module = _module_in(path)
    return f"⟨{module}⟩{path[len(module) :]}"


def _module_in(path: str) -> str:
    """The longest start of a dotted name that is a module to import."""
    module = path.rpartition(".")[0] if path not in sys.modules else path
    while module and (module not in sys.modules or module.startswith("torch.")):
        module = module.rpartition(".")[0]
    return module
