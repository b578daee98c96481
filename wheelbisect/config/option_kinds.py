"""The kinds of option. Each keeps its value as the words that the command line would give.

So one parser reads flags, matrix files and keywords alike.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

from wheelbisect.errors import BadInputError, suggest

Words = Mapping[str, list[str]]  # by long option
Scalar = str | int | float | date | PathLike[str]
Several = Scalar | Sequence[Scalar]

Given = TypeVar("Given")  # what a keyword takes
Value = TypeVar("Value")  # what the code reads


@dataclass_transform(kw_only_default=True)
class Options:
    """A command's options, declared as its attributes."""

    declared: ClassVar[dict[str, "Option[Any, Any]"]] = {}  # by long option, the class's own first

    def __init_subclass__(cls) -> None:
        own = {each.key: each for each in vars(cls).values() if isinstance(each, Option)}
        group = ""
        for option in own.values():
            group = option.group or group
            option.group = group
        cls.declared = own | {key: each for key, each in cls.declared.items() if key not in own}

    def __init__(self, **keywords: object) -> None:
        self.words: dict[str, list[str]] = {}
        known = [option.keyword for option in self.declared.values()]
        for keyword, value in keywords.items():
            if keyword not in known:
                raise BadInputError(f"there is no option {keyword!r}", suggest(keyword, known))
            setattr(self, keyword, value)

    @classmethod
    def of(cls, words: Words) -> Self:
        options = cls()
        options.words = dict(words)
        return options

    def parse_all(self) -> None:
        """Parses every value now, so that a wrong one is refused before any work starts."""
        for option in self.declared.values():
            if isinstance(option, Parsed):
                option.__get__(self)

    def as_flags(self, keys: Sequence[str] | None = None) -> list[str]:
        """The options as command-line arguments, with the job's command last."""
        given = [self.declared[key] for key in keys or self.words if key in self.words]
        given.sort(key=lambda option: isinstance(option, Command))
        flags = []
        for option in given:
            flags += option.flags(self.words[option.key])
        return flags


@dataclass
class Option(Generic[Given, Value]):
    """One option: a descriptor that stores a value as words, and reads it back from them."""

    metavar: str
    help: str
    _: KW_ONLY
    default: str = ""  # a word for `Parsed`, and only a description for the other kinds
    page: str = ""  # of the docs
    group: str = ""  # its heading in --help, and that of the options declared after it
    # A word of a matrix file, with any path in it made relative to that file's folder.
    anchor: Callable[[str, Path], str] = lambda word, folder: word.strip()
    holds_versions: bool = False
    reproduced: bool = False  # whether a report's command repeats it

    repeatable: ClassVar[bool] = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.keyword = name
        self.key = name.rstrip("_").replace("_", "-")

    def __get__(self, options: Options, owner: type | None = None) -> Value:
        return self if options is None else self._read(options.words.get(self.key, []))

    def __set__(self, options: Options, value: Given | None) -> None:
        if value is None:
            return
        words = self.words(value, self.keyword)
        if words or value is False:
            options.words[self.key] = words

    def words(self, value: object, name: str) -> list[str]:
        """Turns a keyword's or a matrix file's value into words. An error calls it `name`."""
        return [self._word(value, name)]

    def flags(self, words: Sequence[str]) -> list[str]:
        flags = []
        for word in words:
            flags += [f"--{self.key}", word]
        return flags

    def _read(self, words: list[str]) -> Value:
        return cast(Value, words)

    def _word(self, value: object, name: str) -> str:
        if isinstance(value, PathLike):
            return str(fspath(value))
        if isinstance(value, float) and self.holds_versions:
            raise BadInputError(f"{name} cannot be {value!r}", "Quote it: a number 9.10 is 9.1.")
        if isinstance(value, str | int | float | date) and not isinstance(value, bool):
            return str(value)
        raise BadInputError(f"{name} cannot be {value!r}", "Write it as for the flag, in quotes.")

    def _last(self, words: list[str]) -> str | None:
        if words and not words[-1].strip():
            raise BadInputError(f"--{self.key} is empty", "Give it a value, or leave it out.")
        return words[-1].strip() if words else None


class Switch(Option[bool, bool]):
    """A flag that takes no value."""

    def __init__(self, help: str, page: str = "", reproduced: bool = False) -> None:
        super().__init__("", help, page=page, reproduced=reproduced)

    def words(self, value: object, name: str) -> list[str]:
        if not isinstance(value, bool):
            raise BadInputError(f"{name} must be true or false, without quotes")
        return ["true"] if value else []

    def flags(self, words: Sequence[str]) -> list[str]:
        return [f"--{self.key}"] if words else []

    def _read(self, words: list[str]) -> bool:
        return bool(words)


class Text(Option[Scalar, str | None]):
    """One word. If it is given several times, the last counts."""

    def _read(self, words: list[str]) -> str | None:
        return self._last(words)


class Listed(Text):
    """One word, in which commas join several values."""

    def _word(self, value: object, name: str) -> str:
        return ",".join(Option._word(self, item, name) for item in _as_list(value))


class File(Option[Scalar, Path | None]):
    """A path, in which `~` is expanded."""

    def _read(self, words: list[str]) -> Path | None:
        word = self._last(words)
        return Path(word).expanduser() if word else None


@dataclass
class Parsed(Option[Scalar, Value]):
    """One word that a function parses. It reads as None if it has neither value nor default."""

    parse: Callable[[str, str], Value]  # is given the word and the option's name

    def _read(self, words: list[str]) -> Value:
        word = self._last(words) or self.default
        return self.parse(word, self.key) if word else cast(Value, None)


def choice(allowed: str, help: str, **details: Any) -> Parsed[Any]:
    """An option that is one of `a|b|c`. The first is the default, unless another is given."""

    def parse(word: str, key: str) -> str:
        known = allowed.split("|")
        if word.lower() not in known:
            raise BadInputError(f"--{key} cannot be {word.lower()!r}", suggest(word, known))
        return word.lower()

    details.setdefault("default", allowed.partition("|")[0])
    return Parsed(allowed, help, parse, **details)


class CommaList(Option[Several, list[str]]):
    """Values that commas join into one word, read back as a list of the words given."""

    def _word(self, value: object, name: str) -> str:
        items = value if isinstance(value, list | tuple | range) else [value]
        return ",".join(Option._word(self, item, name) for item in items)


class Repeatable(Option[Several, list[str]]):
    """An option that may be given several times."""

    repeatable = True

    def words(self, value: object, name: str) -> list[str]:
        return [self._word(item, name) for item in _as_list(value)]


@dataclass
class Pairs(Option[Several | Mapping[str, Several], list[str]]):
    """A repeatable option whose words are NAME=VALUE."""

    merges: bool = True  # with a matrix file's, name by name

    repeatable = True

    def words(self, value: object, name: str) -> list[str]:
        if isinstance(value, Mapping):
            return [f"{key}={self._word(item, name)}" for key, item in value.items()]
        return [self._word(item, name) for item in _as_list(value)]

    def _word(self, value: object, name: str) -> str:
        if self.holds_versions and isinstance(value, list | tuple):
            return ",".join(self._word(item, name) for item in value)
        is_flag = isinstance(value, bool) and not self.holds_versions
        return str(value) if is_flag else super()._word(value, name)


class Argument(Repeatable):
    """A positional argument."""


class Command(Argument):
    """The job's command line, which follows `--`."""

    def words(self, value: object, name: str) -> list[str]:
        try:
            return shlex.split(value) if isinstance(value, str) else super().words(value, name)
        except ValueError as error:
            raise BadInputError(f"{name}: {error}", "Write it as a list.") from None

    def flags(self, words: Sequence[str]) -> list[str]:
        return ["--", *words] if words else []


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]
