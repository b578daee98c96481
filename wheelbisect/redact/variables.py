"""Which variables hold a secret, which are the user's own, and which any machine may have."""

import re
from functools import cache

_SECRET_NAME = re.compile(
    r"TOKEN(?![A-Z])|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|_KEY$"
    # As words, and not the shell's own PWD.
    r"|(?!^PWD$)(?:(?<![A-Z])|(?-i:(?<=[a-z])(?=P[a-z])))(?:PASS|PWD|PAT)(?![A-Z])",
    re.I,
)
_OF_THE_SYSTEM = re.compile(
    r"_|HOME|(MAN|INFO|C|LIBRARY_|PKG_CONFIG_|MODULE)?PATH|(OLD)?PWD|SHELL|USER|LOGNAME|HOSTNAME"
    r"|LANG(UAGE)?|TZ|TE?MP(DIR)?|(COLOR)?TERM|EDITOR|VISUAL|PAGER|DISPLAY|MAIL|HOSTTYPE|container"
    r"|PS\d|DEBIAN_FRONTEND|\w+_CA_(BUNDLE|CERTS)|VIRTUAL_ENV\w*|(?i:no_proxy)"
    r"|(LC|LS|XDG|TERM|BASH|SSL_CERT|DBUS|WSL|GITHUB|RUNNER|SLURMD?|LMOD|CONDA|MAMBA|PYENV|PIP|UV"
    r"|PYTEST|WHEELBISECT)_\w+"
)
_OF_A_TOOLCHAIN = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD)FLAGS|MPL\w+|PYTHON\w*|GLIBC_TUNABLES|HF_(HOME|HUB_\w+)"
    r"|(LD|MALLOC|CUDA|CUDNN|CUBLAS|CUBLASLT|NCCL|NVIDIA|NV|NVPL|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|NPY"
    r"|NUMEXPR|NUMBA|TORCH|PYTORCH|TORCHINDUCTOR|TORCHDYNAMO|ATEN|ONEDNN|DNNL|TRITON|CUPY|JAX|XLA"
    r"|TF|KERAS|CT2|POLARS|RAYON|TOKENIZERS|RUST|CMAKE)_\w+"
)
# A longer number may be an account's or a telephone's, and four dotted ones an address.
_PLAIN = re.compile(
    r"-?\d{1,7}(\.\d+)?(e[-+]?\d+)?|\d{1,3}0+"
    r"|v?\d{1,4}\.\d{1,3}\.\d{1,3}([.+-]?(a|b|rc|dev|post|cu)\d+)?"
    r"|true|false|yes|no|on|off|none|auto|default|enabled?|disabled?",
    re.I,
)


@cache
def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_plain(value: str) -> bool:
    """Whether it is a small or round number, a version or a boolean, which any text may hold."""
    return bool(_PLAIN.fullmatch(value.strip()))


def is_word(value: str) -> bool:
    """Whether it is one ordinary word. A name, with a capital and then small letters, is not."""
    return bool(re.fullmatch(r"[a-z]{1,15}|[A-Z]{1,15}", value))


def is_of_a_toolchain(name: str) -> bool:
    return bool(_OF_A_TOOLCHAIN.fullmatch(name))


def is_private(name: str, value: str) -> bool:
    return not (_OF_THE_SYSTEM.fullmatch(name) or is_of_a_toolchain(name) or is_plain(value))
