"""Reads a workload without running it: a file's `bench_*` functions, or `-- COMMAND`."""

import ast
import hashlib
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import decode_source
from itertools import dropwhile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelbisect.config import bundled
from wheelbisect.config.states.declared import sources_here
from wheelbisect.errors import BadInputError
from wheelbisect.model import Parameter, Workload
from wheelbisect.redact import remember_arguments, remember_if_secret, remember_url
from wheelbisect.worker.command import PORT

PREFIX = "bench_"
_LARGEST_FILE = 16 * 2**20
_METADATA_START = re.compile(r"^#\s*///\s*script\s*$", re.MULTILINE | re.IGNORECASE)
_METADATA_END = re.compile(r"^#\s*///\s*$", re.MULTILINE)
_CONVERTIBLE = {kind.__name__: kind for kind in (bool, int, float)}

# The names of pytest's tests, and of asv's benchmarks.
_IN_A_SUITE = re.compile(r"test_|test[A-Z]|(time|timeraw|peakmem|mem|track)_")
_VARIABLE = re.compile(r"\w+=")
_PYTHON = re.compile(r"python[\d.]*")


class _OwnMetadata(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    cuda_dependencies: list[str] = []
    cudnn_dependencies: list[str] = []


class _Tools(msgspec.Struct):
    wheelbisect: _OwnMetadata = msgspec.field(default_factory=_OwnMetadata)
    uv: dict[str, Any] = {}


class _Metadata(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    dependencies: list[str] = []
    requires_python: str = ""
    tool: _Tools = msgspec.field(default_factory=_Tools)


def read_workload(name: str, path: Path) -> Workload:
    """Reads a workload file. One with no `bench_*` function is timed as a whole process."""
    script = read_script(name, path)
    try:
        tree = ast.parse(_source(path), path.name)
    except (ValueError, SyntaxError, MemoryError, RecursionError) as error:
        raise _unreadable(path, error) from None
    if not tree.body:
        raise BadInputError(f"the workload {path.name} holds no code", "Check that it was saved.")
    functions, descriptions = {}, {}
    for node in _module_functions(tree):
        if node.name.startswith(PREFIX):
            functions[node.name.removeprefix(PREFIX)] = _parameters(node.args)
            descriptions[node.name.removeprefix(PREFIX)] = _summary(node)
    if not functions:
        _refuse_if_idle(tree, path)
        return replace(script, command=("python", str(path)))
    return replace(script, functions=functions, summary=_summary(tree), descriptions=descriptions)


def _summary(node: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    return (ast.get_docstring(node) or "").partition("\n")[0]


def _refuse_if_idle(tree: ast.Module, path: Path) -> None:
    """Refuses a script that only defines tests or functions: every cell would look alike."""
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
    defined = [node for node in tree.body if isinstance(node, kinds)]
    rest = [node for node in tree.body if not isinstance(node, kinds)]
    statements = [node for node in rest if not isinstance(node, ast.Assign | ast.AnnAssign)]
    signs_of_work = {"__name__", "main", "print", "globals", *(node.name for node in defined)}
    has_loop = any(isinstance(node, ast.For | ast.While | ast.With) for node in statements)
    if has_loop or _names_in(statements) & signs_of_work:
        return
    names = {node.name for node in defined}
    for definition in defined:
        names.update(node.name for node in definition.body if isinstance(node, kinds))
    is_suite = any(_IN_A_SUITE.match(name) for name in names - _names_in(tree.body))
    runs_code = _names_in(rest) or any(node.decorator_list for node in defined)
    if is_suite or (defined and not runs_code):
        raise BadInputError(
            f"{path.name} defines {'tests or benchmarks' if is_suite else 'functions'}, but run"
            " as a script it calls none of them",
            f"Write bench_* functions, or give it as --pytest {path.name} or --asv {path.name}.",
        )


def _names_in(statements: Iterable[ast.stmt]) -> set[str]:
    names = set()
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute):
                names.add(node.attr)
    return names


def read_script(name: str, path: Path) -> Workload:
    """Reads only a script's metadata, so its code may be for a newer Python than the tool's."""
    source = _source(path)
    try:
        metadata = msgspec.convert(tomllib.loads(_metadata_text(source)), _Metadata)
        requires_python = SpecifierSet(metadata.requires_python)
        sources = sources_here(metadata.tool.uv)
    except (ValueError, msgspec.ValidationError, InvalidSpecifier) as error:
        raise BadInputError(
            f"the script metadata of {path.name} is broken: {error}",
            'Between `# /// script` and `# ///`, write: # dependencies = ["numpy"]',
        ) from None

    def requirements(texts: list[str]) -> tuple[Requirement, ...]:
        return tuple(_with_source(parse_requirement(t, path.name), sources, path) for t in texts)

    always = requirements(metadata.dependencies)
    on_gpu = requirements(metadata.tool.wheelbisect.cuda_dependencies)
    digest = hashlib.sha256(source.encode()).hexdigest()
    is_built_in = path in bundled.workloads().values()
    workload = Workload(name, path, digest, always, on_gpu, requires_python)
    settings = {**metadata.tool.uv, "sources": sources} if metadata.tool.uv else {}
    for_cudnn = requirements(metadata.tool.wheelbisect.cudnn_dependencies)
    return replace(
        workload, is_built_in=is_built_in, uv_settings=settings, cudnn_requirements=for_cudnn
    )


def _with_source(
    requirement: Requirement, sources: Mapping[str, Mapping[str, Any]], script: Path
) -> Requirement:
    source = sources.get(canonicalize_name(requirement.name))
    if source is None or "index" in source:
        return requirement
    url = source.get("url") or (script.parent / source.get("path", "")).resolve().as_uri()
    if not urlsplit(url).path.endswith(".whl"):
        raise BadInputError(
            f"{script.name} takes {requirement.name} from a source that is no wheel or index",
            "Remove it there, and name it in a file for --with-requirements, which builds it.",
        )
    extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
    return parse_requirement(f"{requirement.name}{extras} @ {url}", script.name)


def _source(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over 16 MiB, the limit")
        return decode_source(path.read_bytes())
    except (OSError, ValueError, SyntaxError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> BadInputError:
    return BadInputError(
        f"cannot read the workload {path.name}: {error}", "It must be valid Python, in UTF-8."
    )


def parse_requirement(text: str, origin: str) -> Requirement:
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        raise BadInputError(
            f"{origin}: {text!r} is not a requirement", "Write it as for pip, such as 'scipy<1.15'."
        ) from None
    remember_url(requirement.url or "")
    return requirement


def _module_functions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    """Module-level functions, also those under an `if` or a `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
        elif not isinstance(child, ast.ClassDef | ast.expr):
            yield from _module_functions(child)


def _parameters(arguments: ast.arguments) -> dict[str, Parameter]:
    positional = [*arguments.posonlyargs, *arguments.args]
    padding = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    return {
        argument.arg: Parameter(_kind(argument, default), required=default is None)
        for argument, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    }


def _kind(argument: ast.arg, default: ast.expr | None) -> type:
    """The type that a `--param` value is given: the annotation's, or else the default's."""
    if isinstance(argument.annotation, ast.Name):
        return _CONVERTIBLE.get(argument.annotation.id, str)
    nodes = ast.walk(default) if isinstance(default, ast.BinOp | ast.UnaryOp) else [default]
    found = {type(node.value) for node in nodes if isinstance(node, ast.Constant)}
    return next((kind for kind in (str, float, int, bool) if kind in found), str)


def _metadata_text(source: str) -> str:
    start = _METADATA_START.search(source)
    if not start:
        return ""
    end = _METADATA_END.search(source, start.end())
    if not end:
        raise ValueError("it has no closing line")
    return "\n".join(line[1:] for line in source[start.end() : end.start()].splitlines())


def read_command(words: Sequence[str], server: str = "") -> Workload:
    """The workload of a command, with the line that starts its server, if it has one."""
    client = _read_words(words)
    if not server:
        return client
    if PORT not in server:
        raise BadInputError(
            f"--serve has no {PORT}, and each sample's server needs a port of its own",
            f"For example: --serve 'python server.py --port {PORT}' -- python load.py {PORT}",
        )
    try:
        own = shlex.split(server)
    except ValueError as error:
        raise BadInputError(f"--serve: {error}", "Write it as for a shell.") from None
    remember_arguments(own)
    served = _read_words([*dropwhile(_VARIABLE.match, own)] or own)
    return replace(
        client,
        server=server,
        digest=hashlib.sha256(repr((client.digest, served.digest, server)).encode()).hexdigest(),
        requirements=(*client.requirements, *served.requirements),
        cuda_requirements=(*client.cuda_requirements, *served.cuda_requirements),
        requires_python=client.requires_python & served.requires_python,
        uv_settings=served.uv_settings or client.uv_settings,
    )


def _read_words(words: Sequence[str]) -> Workload:
    """Its name and metadata are those of its first Python file."""
    words = ["python", *words] if is_script(words[0]) else list(words)
    _check_program(words)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if equals or name.startswith("-"):
            remember_if_secret(name.replace("-", "_"), value if equals else following)
    script = next((Path(word) for word in words if is_script(word) and Path(word).is_file()), None)
    workload = (
        read_script(script.stem, script) if script else Workload(_command_name(words), Path())
    )
    if script and words[1:2] == [str(script)] and _PYTHON.fullmatch(words[0]):
        with suppress(SyntaxError, MemoryError, RecursionError):  # it may be for a newer Python
            _refuse_if_idle(ast.parse(_source(script)), script)
    digest = hashlib.sha256(repr((words, workload.digest)).encode()).hexdigest()
    return replace(workload, digest=digest, command=tuple(words))


def _check_program(words: Sequence[str]) -> None:
    program, is_python = words[0], _PYTHON.fullmatch(Path(words[0]).name)
    if is_python and "/" in program:
        raise BadInputError(
            f"{program} is the same interpreter for every release",
            "Write `python`, which is each environment's own. To build on a venv, add --base VENV.",
        )
    if _VARIABLE.match(program):
        raise BadInputError(
            "the command starts with a variable", "Set it before wheelbisect, which passes it on."
        )
    if (not program or re.search(r"[\s/]", program)) and not Path(program).is_file():
        raise BadInputError(
            f"there is no program {program!r}",
            "Give the command as separate words after --. For a shell line, use: -- sh -c 'LINE'",
        )
    script = next((word for word in words[1:] if not word.startswith("-")), "")
    if is_python and "-c" not in words and is_script(script) and not Path(script).is_file():
        raise BadInputError(f"there is no script {script}", "Check the path.")


def is_script(word: str) -> bool:
    return word.lower().endswith(".py") and len(word) < 255 and not word.startswith("python ")


def _command_name(words: Sequence[str]) -> str:
    return words[2] if len(words) > 2 and words[1] == "-m" else Path(words[0]).name
