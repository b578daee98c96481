"""A tiny C library with cuDNN's file names, its version call and its way of loading."""

import os
import shutil
import subprocess

import pytest

from tests.support.wheels import write_wheel

needs_compiler = pytest.mark.skipif(
    not shutil.which("cc") and not os.environ.get("CI"), reason="needs a C compiler"
)

SHIM = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
size_t cudnnGetVersion(void) { return 90000 + MINOR * 100 + PATCH; }
int cudnnConvolve(void) {
    static int (*kernel)(void);
    const char *patterns[] = {"%s.%d.%d", "%s.%d", "%s"};
    for (int i = 0; i < 3 && !kernel; i++) {
        char name[64];
        snprintf(name, sizeof name, patterns[i], "libcudnn_ops.so.9", MINOR, PATCH);
        void *library = dlopen(name, RTLD_NOW);
        if (library) kernel = dlsym(library, "kernel");
    }
    if (!kernel) abort();
    return kernel();
}
int cudnnOpsVersionCheck(void) { return cudnnConvolve() < 0; }
"""
KERNELS = "#include <unistd.h>\nint kernel(void) { usleep(MICROSECONDS); return MINOR; }\n"
WORKLOAD = """
import ctypes
cudnn = ctypes.CDLL("libcudnn.so.9")

def bench_convolve():
    return lambda: cudnn.cudnnConvolve() > 0

def bench_idle():
    return lambda: cudnn.cudnnGetVersion() > 0
"""


def compile_library(path, source, soname, *link, **defines):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [f"-D{name}={value}" for name, value in defines.items()]
    command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{soname}", "-o", path]
    subprocess.run([*command, *flags, *link, "-ldl"], input=source, text=True, check=True)
    return path


def compile_cudnn(folder, version, seconds=0.002):
    _, minor, patch, *_ = version.split(".")
    defines = {"MINOR": minor, "PATCH": patch, "MICROSECONDS": round(seconds * 1e6)}
    sources = {"libcudnn.so.9": SHIM, "libcudnn_ops.so.9": KERNELS}
    return [compile_library(folder / name, text, name, **defines) for name, text in sources.items()]


def compile_framework(path, cudnn_folder):
    """A library that belongs in PACKAGE/lib, and has an RPATH to the cuDNN wheel beside it."""
    source = "int cudnnConvolve(void);\nint run(void) { return cudnnConvolve() > 0; }\n"
    rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/cudnn/lib"
    return compile_library(path, source, path.name, rpath, f"-L{cudnn_folder}", "-l:libcudnn.so.9")


def write_cudnn(wheelhouse, version, seconds=0.002, really=None):
    libraries = compile_cudnn(wheelhouse.parent / f"build-{version}", really or version, seconds)
    files = {f"nvidia/cudnn/lib/{path.name}": path.read_bytes() for path in libraries}
    write_wheel(wheelhouse, "nvidia-cudnn-cu12", version, files)


def install_system_cudnn(folder, version):
    """As NVIDIA's system packages lay it out: full versions, and links for the short names."""
    for path in compile_cudnn(folder, version):
        full = path.with_name(path.name.removesuffix("9") + ".".join(version.split(".")[:3]))
        path.rename(full)
        path.symlink_to(full)
    return folder
