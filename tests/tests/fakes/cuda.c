// Stands in for NVIDIA's libcuda.so.1: one card of 8 GiB, which copies memory but runs no kernel.
//
// A function fails with the code in the setting of its name. The other settings are `taken`,
// the bytes that other programs hold, `driver_version`, `architecture` and `mig`, which makes it a
// MIG device with that byte throughout its UUID.

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "control.h"

#define TOTAL (8l << 30)
#define CONTEXT (300l << 20)
#define OUT_OF_MEMORY 2
#define INVALID_CONTEXT 201

// Read by the tests.
atomic_long fake_live_objects;
unsigned long fake_last_launch[9];

static atomic_long allocated;
static _Thread_local void *current;
static char object;

static long free_bytes(void) { return TOTAL - CONTEXT - setting("taken") - allocated; }
static long setting_or(const char *name, long otherwise) { return setting(name) ?: otherwise; }

#define MAY_FAIL                       \
    do {                               \
        int code = setting(__func__);  \
        if (code) return code;         \
    } while (0)
#define IN_CONTEXT                            \
    do {                                      \
        if (!current) return INVALID_CONTEXT; \
        MAY_FAIL;                             \
    } while (0)

static int create(void **handle) { *handle = &object; fake_live_objects++; return 0; }
static int destroy(void) { fake_live_objects--; return 0; }

int cuInit(unsigned flags) { MAY_FAIL; return 0; }
int cuDriverGetVersion(int *version) { *version = setting_or("driver_version", 99000); return 0; }
int cuGetErrorName(int code, const char **name) {
    *name = code == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
    return *name ? 0 : 1;
}

int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int len, int device) { snprintf(name, len, "Fake card"); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xa0, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, setting_or("mig", 0xa0), 16); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    long architecture = setting_or("architecture", 86);
    *value = attribute == 75 ? architecture / 10 : attribute == 76 ? architecture % 10 : 4;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    MAY_FAIL;
    return free_bytes() < 0 ? OUT_OF_MEMORY : create(context);
}
int cuDevicePrimaryCtxRelease_v2(int device) { return destroy(); }
int cuCtxSetCurrent(void *context) { current = context; return 0; }

int cuModuleLoadDataEx(void **module, const void *image, unsigned count, void *options, void *values) {
    IN_CONTEXT;
    return create(module);
}
int cuModuleUnload(void *module) { IN_CONTEXT; return destroy(); }
int cuModuleGetFunction(void **function, void *module, const char *name) {
    IN_CONTEXT;
    *function = &object;
    return 0;
}
int cuFuncGetAttribute(int *value, int attribute, void *function) { IN_CONTEXT; *value = 32; return 0; }
int cuFuncSetAttribute(void *function, int attribute, int value) {
    IN_CONTEXT;
    return value < -1 || value > 100 ? 1 : 0;
}
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                   unsigned **parameters, void **extra) {
    IN_CONTEXT;
    unsigned long seen[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                            *parameters[0], stream == &object && !extra};
    memcpy(fake_last_launch, seen, sizeof seen);
    return 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    IN_CONTEXT;
    *available = free_bytes(), *total = TOTAL;
    return 0;
}
// A buffer's size is kept just before it.
int cuMemAlloc_v2(long **address, size_t bytes) {
    IN_CONTEXT;
    long *block = (long)bytes > free_bytes() ? NULL : malloc(sizeof(long) + bytes);
    if (!block) return OUT_OF_MEMORY;
    *block = bytes, *address = block + 1;
    allocated += bytes;
    fake_live_objects++;
    return 0;
}
int cuMemFree_v2(long *address) {
    IN_CONTEXT;
    allocated -= address[-1];
    free(address - 1);
    return destroy();
}
int cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    if (!(*start = malloc(bytes))) return OUT_OF_MEMORY;
    fake_live_objects++;
    return 0;
}
int cuMemFreeHost(void *start) { IN_CONTEXT; free(start); return destroy(); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    IN_CONTEXT;
    memcpy(to, from, bytes);
    return 0;
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    IN_CONTEXT;
    memcpy(to, from, bytes);
    return 0;
}
int cuMemsetD32Async(unsigned *address, unsigned value, size_t words, void *stream) {
    IN_CONTEXT;
    while (words--) *address++ = value;
    return 0;
}

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { IN_CONTEXT; return create(stream); }
int cuStreamDestroy_v2(void *stream) { IN_CONTEXT; return destroy(); }
int cuStreamSynchronize(void *stream) { IN_CONTEXT; return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { IN_CONTEXT; return 0; }

int cuEventCreate(void **event, unsigned flags) { IN_CONTEXT; return create(event); }
int cuEventRecord(void *event, void *stream) { IN_CONTEXT; return 0; }
int cuEventSynchronize(void *event) { IN_CONTEXT; return 0; }
int cuEventDestroy_v2(void *event) { IN_CONTEXT; return destroy(); }
