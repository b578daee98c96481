"""A fake GPU: a tiny C library with NVML's name, whose answers come from variables.

A file of the same name in the folder FAKE_STATE wins, so that an answer can change during a run.
"""

import os

from tests.support.cudnn import compile_library

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
typedef unsigned long long bytes;
static long number(const char *name, long usual) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_STATE") ?: "/dev/null", name);
    FILE *file = fopen(path, "r");
    long value = getenv(name) ? atol(getenv(name)) : usual;
    if (file) fscanf(file, "%ld", &value), fclose(file);
    return value;
}
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "an error"; }
int nvmlDeviceGetCount_v2(int *count) { *count = number("FAKE_CARDS", 1); return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetHandleByUUID(char *uuid, long *card) {
    *card = atol(uuid + 4);
    return number("FAKE_ERROR", 0);
}
int nvmlDeviceGetUUID(long card, char *text, int size) {
    sprintf(text, "GPU-%ld%s", card, getenv("FAKE_TAG") ?: "");
    return 0;
}
int nvmlDeviceGetName(long card, char *text, int size) {
    sprintf(text, card == number("FAKE_ODD_CARD", 0) ? "Odd card" : "Fake card");
    return 0;
}
int nvmlSystemGetDriverVersion(char *text, int size) {
    sprintf(text, "1.2.%ld", number("FAKE_DRIVER", 3));
    return 0;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(long card, bytes *reasons) {
    *reasons = number("FAKE_THROTTLE", 0);
    return 0;
}
int nvmlSystemGetCudaDriverVersion(int *cuda) { *cuda = number("FAKE_CUDA", 13) * 1000; return 0; }
int nvmlDeviceGetCudaComputeCapability(long card, int *major, int *minor) {
    *major = number("FAKE_SM", 90) / 10, *minor = number("FAKE_SM", 90) % 10;
    return 0;
}
int nvmlDeviceGetMemoryInfo(long card, bytes *info) {
    info[0] = (bytes)number("FAKE_MIB", 8192) << 20;
    info[2] = (bytes)number("FAKE_USED_MIB", 0) << 20;
    info[1] = info[0] - info[2];
    return number("FAKE_MEMORY_ERROR", 0);
}
int nvmlDeviceGetUtilizationRates(long card, int *rates) {
    rates[0] = number("FAKE_BUSY", 0);
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long card, int *count, int *list) {
    *count = !!number("FAKE_PID", 0);
    if (*count && !list) return 7; /* the list is too short */
    if (*count) list[0] = number("FAKE_PID", 0);
    return 0;
}
"""


def fake_gpu(folder):
    """The variables under which a process finds it."""
    compile_library(folder / "libnvidia-ml.so.1", SOURCE, "libnvidia-ml.so.1")
    tag = os.environ.get("PYTEST_XDIST_WORKER", "")  # else tests would wait for each other's GPU
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0,1", "FAKE_TAG": f"-{tag}"}
