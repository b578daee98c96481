"""Tells from a job's own words why it failed, or that it gave up on the GPU."""

import re

_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ALLOC_FAILED|RESOURCE_EXHAUSTED", re.I)
_LIBRARY = r"lib(?:cudnn|cublas|nccl)\w*\.so"
# A framework that turns a library down by its version has found no fault in the release.
_REFUSAL = re.compile(
    "|".join(
        [
            r"Outdated \w+ installation found\.?(?:\n[\w ]+: \d+)*",  # JAX
            r"Found \w+ version \d+, but JAX was built against version \d+",
            r"Loaded runtime CuDNN library: \S+ but source was compiled with: [\d.]*\d",  # XLA
            r"cuDNN version incompatibility: .*",  # torch
            r"CUDA driver version is insufficient for CUDA runtime version",
            r"CUDNN_STATUS_(?:SUBLIBRARY_)?VERSION_MISMATCH",
            rf"CuPy failed to load {_LIBRARY}.*",
            rf"Library {_LIBRARY}\S* is not found or cannot be loaded",  # CTranslate2
            r"Requested \w+ compute type, but the target device or backend do not support.*",
            rf"Could not load library {_LIBRARY}\S*",
            # Built for another major, or for a newer minor.
            rf"{_LIBRARY}\S*: cannot open shared object file",
            r"undefined symbol: (?:cudnn|cublas|nccl)\w+",
        ]
    )
)
_FALLBACK = re.compile(
    r"CUDA backend failed to initialize.*|Jax plugin configuration error.*"
    r"|a CUDA-enabled jaxlib is not installed|Skipping registering GPU devices"
)


def is_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def refusal(text: str) -> str:
    found = _REFUSAL.search(text)
    return "; ".join(line.rstrip(".") for line in found[0].splitlines())[:500] if found else ""


def fallback(text: str) -> str:
    """JAX and TensorFlow go on with a warning, on the CPU, which would look like a slow release."""
    found = _FALLBACK.search(text)
    return f"it fell back to the CPU: {refusal(text) or found[0][:500]}" if found else ""
