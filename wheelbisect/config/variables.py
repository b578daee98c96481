"""`--env`, and the variables that the tool must set itself."""

import csv
import re
from collections.abc import Sequence

from wheelbisect.errors import BadInputError
from wheelbisect.redact import is_secret, remember_if_secret

# By default all environments share these, so whichever ran first would pay for the others.
JIT_CACHES = (
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
JIT_CACHES_IF_SET = ("JAX_COMPILATION_CACHE_DIR",)
# Without bytecode, compiling Python would be charged to every first call.
DROPPED = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
_OURS = (*JIT_CACHES, *JIT_CACHES_IF_SET, *DROPPED, "VIRTUAL_ENV", "CUDA_VISIBLE_DEVICES")


def read_variables(words: Sequence[str]) -> dict[str, list[str]]:
    """The values of each variable in `--env`. An empty value stands for unset."""
    variables: dict[str, list[str]] = {}
    for word in words:
        match = re.fullmatch(r"\s*\$?([A-Za-z_]\w*)\s*=([^\0\r\n]*)\s*", word)
        if not match:
            raise BadInputError(
                f"--env {word.partition('=')[0]!r} is not NAME=VALUE",
                "For example: --env OMP_NUM_THREADS=1,2",
            )
        name = match[1]
        values = next(csv.reader([match[2]], skipinitialspace=True)) or [""]
        remember_if_secret(name, match[2])
        if is_secret(name):
            raise BadInputError(
                f"the values of --env go into reports, and {name} looks like a secret",
                "Set it before wheelbisect, which passes it on.",
            )
        if name in _OURS:
            raise BadInputError(
                f"wheelbisect sets {name} itself, to keep the environments apart", "Leave it out."
            )
        if name in variables:
            raise BadInputError(f"--env {name} is given twice", "Join its values with a comma.")
        variables[name] = list(dict.fromkeys(map(str.strip, values)))
    return variables
