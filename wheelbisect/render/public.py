"""The part of a finding that may be shown to anyone.

It is built anew from the fields that are known to be public, so any other field stays out.
"""

import re
import sys
from collections.abc import Collection, Sequence
from pathlib import PurePath

from wheelbisect.model import IMPORT, Moved
from wheelbisect.redact.public import public_axis, public_value
from wheelbisect.result import Finding, Operation, Profile, Reproducer, Result, Shift, Workaround

# Their keywords and their kernels are never of the job's making.
_FIXED_CALL = re.compile(
    r"torch\.(?!ops\.|_|compile|autograd|jit|[\w.]*Module|[\w.]*__call__)|cudnn|cublas"
)
_LIBRARY_KERNEL = re.compile(
    r"(void |_ZN?\d+)?(at::|at_cuda|c10::|cudnn|cublas|cutlass|nccl|nvjet|cub::|thrust::|cupy_"
    r"|fmha_|magma|pytorch_flash|triton_(poi|red|per|tem)_|(sm\d+|volta|turing|ampere|hopper)_"
    r"|(vectorized_|unrolled_)?elementwise_kernel|(loop|input|gemm)_\w*fusion|Mem(cpy|set))"
)
_TEXT = re.compile(r"""'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?""")
_KEYWORD = re.compile(r"(^|, )[^,=()\[\]]+=")


def public_finding(result: Result, finding: Finding) -> Finding:
    package, profile = finding.package, finding.profile or Profile()
    modules = _modules(result, finding)
    return Finding(
        package=public_axis(package),
        kind=finding.kind,
        case=IMPORT if finding.case == IMPORT else "",
        metric=finding.metric,
        before=public_value(package, finding.before, "(A)"),
        after=public_value(package, finding.after, "(B)"),
        untested=finding.untested,
        ratio=finding.ratio,
        interval=finding.interval,
        cause=finding.cause,
        given={public_axis(a): public_value(a, v, "(C)") for a, v in finding.given.items()},
        moved=_moved(finding.moved),
        detail=_symptom(finding),
        profile=Profile(
            where=profile.where,
            gpu_seconds=profile.gpu_seconds,
            compiled_bytes=profile.compiled_bytes,
            kernels=_kernels(profile.kernels, ""),
            functions=_functions(profile.functions, modules),
            library_calls=[_operation(each, finding, modules) for each in profile.library_calls],
            unexplained=profile.unexplained,
        ),
        at_least=finding.at_least,
        operations=[_operation(each, finding, modules) for each in finding.operations],
        reproducer=_reproducer(finding.reproducer) if finding.reproducer else None,
        workarounds=[
            Workaround(
                w.setting,
                w.kind,
                w.source,
                w.cures,
                w.ratio,
                w.interval,
                _verdict(w),
                settled=w.settled,
                file=w.file,
            )
            for w in finding.workarounds
        ],
        trackers=finding.trackers,
        calls=[""] * len(finding.calls),  # whose names hold that of the user's file
        common=finding.common,
        engines=finding.engines,
        plans=finding.plans,  # of the reproducer alone
    )


def _symptom(finding: Finding) -> str:
    if finding.kind == "wrong-result" and finding.calls:
        return finding.operations[0].detail  # which is in the tool's own words
    if finding.kind == "wrong-result":
        return "its result differs"
    if not finding.ratio:
        return finding.error or "it fails"
    return "a call was still running when it was cut off" if finding.at_least else ""


def _moved(moved: Moved) -> Moved:
    public: Moved = {}
    for name, (old, new) in moved.items():
        before = public_value(name, old, "(A)") if old else old
        after = public_value(name, new, "(B)") if new else new
        public[public_axis(name)] = before, after
    return public


def _modules(result: Result, finding: Finding) -> set[str]:
    """The top-level ones that are known not to be the job's."""
    modules = {name.replace("-", "_") for name in (finding.package, *finding.moved)}
    is_whole = finding.reproducer and finding.reproducer.is_whole
    for each in finding.operations:
        # The tracer follows calls only into installed packages, but every import.
        if is_whole or not each.name.startswith("import "):
            modules.add(_top(each.name))
    own = {*result.cases.values(), "__main__"}
    if result.job:
        own |= {PurePath(file).stem for file in result.job.files}
    return modules | (set(sys.stdlib_module_names) - own)


def _top(name: str) -> str:
    return name.removeprefix("import ").partition(".")[0]


def _operation(operation: Operation, finding: Finding, modules: Collection[str]) -> Operation:
    name = operation.name
    if name.startswith("import ") and _top(name) not in modules:
        name = "import of a module"
    arguments = _TEXT.sub("str", operation.arguments)
    if not _FIXED_CALL.match(name):  # a keyword may be a column's name
        arguments = _KEYWORD.sub(r"\1", arguments)
    return Operation(
        name=name,
        arguments=arguments,
        calls=operation.calls,
        before=operation.before,
        after=operation.after,
        share=operation.share,
        bytes=operation.bytes,
        detail=_symptom(finding),
        kernels=_kernels(operation.kernels, name),
        functions=_functions(operation.functions, modules),
    )


def _kernels(kernels: Sequence[Shift], call: str) -> list[Shift]:
    """Hides the names of kernels that the job may have written, as with Triton or Numba."""
    public = []
    for kernel in kernels:
        if _FIXED_CALL.match(call) or _LIBRARY_KERNEL.match(kernel.name):
            public.append(kernel)
        else:
            public.append(Shift("another kernel", kernel.before, kernel.after))
    return public


def _functions(functions: Sequence[Shift], modules: Collection[str]) -> list[Shift]:
    return [each for each in functions if _top(each.name) in modules]


def _reproducer(found: Reproducer) -> Reproducer:
    usual = "it shows the change" if found.shows else "no script was found that shows the change"
    return Reproducer(
        shows=found.shows,
        detail=found.summary or usual,
        script=found.script,
        metric=found.metric,
        ratio=found.ratio,
        interval=found.interval,
        figures=found.figures,
        needs_inputs=found.needs_inputs,
        has_inputs=found.has_inputs,
    )


def _verdict(workaround: Workaround) -> str:
    return "" if workaround.cures else workaround.summary or "it was not found to cure it"
