"""A fake GPU's profiler: a tiny C library with CUPTI's name, its calls and its kernel record."""

from tests.support.cudnn import compile_library
from tests.support.wheels import write_wheel

SOURCE = r"""
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
typedef struct { uint32_t kind; char a[12]; uint64_t start, end; char b[72]; char *name; } Record;
static void (*lend)(Record **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, Record *, size_t, size_t);
static Record *buffer;
static size_t size, most, count;
static uint64_t now = 1, enabled;
int cuptiActivityRegisterCallbacks(void *a, void *b) { lend = a, complete = b; return 0; }
int cuptiActivityEnable(int kind) { enabled = 1; return 0; }
int cuptiActivityDisable(int kind) { enabled = 0; return 0; }
int cuptiActivityFlushAll(int flags) {
    if (buffer) complete(0, 0, buffer, size, count * sizeof(Record));
    buffer = 0, count = 0;
    return 0;
}
int cuptiActivityGetNextRecord(Record *records, size_t filled, Record **record) {
    *record = *record ? *record + 1 : records;
    return (char *)*record < (char *)records + filled ? 0 : 12;
}
void launch(char *name, int microseconds) {
    usleep(microseconds);
    if (!enabled) return;
    if (!buffer) lend(&buffer, &size, &most);
    buffer[count++] = (Record){10, {}, now, now + microseconds * 1000ull, {}, strdup(name)};
    now += microseconds * 1000ull;
}
"""
LAUNCHER = """
import ctypes, pathlib
launch = ctypes.CDLL(str(pathlib.Path(__file__).parent / "nvidia/cupti/lib/libcupti.so.12")).launch
"""


def write_cupti(wheelhouse):
    """The wheel `kernels`, whose `launch(name, microseconds)` stands for a kernel."""
    library = compile_library(wheelhouse.parent / "libcupti.so.12", SOURCE, "libcupti.so.12")
    files = {"nvidia/cupti/lib/libcupti.so.12": library.read_bytes(), "kernels.py": LAUNCHER}
    write_wheel(wheelhouse, "kernels", "1.0", files)
