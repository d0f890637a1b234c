// Stands before the real OpenCL library, whose devices do the work, and misreports them.
//
// A function below fails with the code in the setting of its name. The other settings are
// `cards` and `integrated`, masks of the devices that claim to be such GPUs, `hanging`, a mask
// of those that do not answer, and `free_kib`, which is told as AMD's driver tells it.

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "control.h"

#define DEVICE_TYPE 0x1000
#define DEVICE_EXTENSIONS 0x1030
#define DEVICE_HOST_UNIFIED_MEMORY 0x1035
#define DEVICE_GLOBAL_FREE_MEMORY_AMD 0x4039
#define QUEUE_DEVICE 0x1091
#define EVENT_QUEUE 0x11D0
#define TYPE_GPU 4

int clGetEventInfo(void *event, unsigned name, size_t room, void *out, size_t *out_len);
int clGetCommandQueueInfo(void *queue, unsigned name, size_t room, void *out, size_t *out_len);

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_LAZY), #name))
#define MAY_FAIL                      \
    do {                              \
        int code = setting(__func__); \
        if (code) return code;        \
    } while (0)
#define MAY_GIVE_NOTHING                               \
    do {                                               \
        if ((*status = setting(__func__))) return NULL; \
    } while (0)

// Each device's bit in the masks, in the order in which they were first listed.
static long bit_of(void *device) {
    static void *seen[16];
    int index = 0;
    while (index < 15 && seen[index] && seen[index] != device) index++;
    seen[index] = device;
    return 1l << index;
}

static int answer(const void *value, size_t len, size_t room, void *out, size_t *out_len) {
    if (out && room < len) return -30;
    if (out) memcpy(out, value, len);
    if (out_len) *out_len = len;
    return 0;
}

int clGetDeviceIDs(void *platform, uint64_t type, unsigned room, void **devices, unsigned *count) {
    int status = REAL(clGetDeviceIDs)(platform, type, room, devices, count);
    for (unsigned index = 0; !status && devices && index < room; index++) bit_of(devices[index]);
    return status;
}

int clGetDeviceInfo(void *device, unsigned name, size_t room, void *out, size_t *out_len) {
    uint32_t integrated = (setting("integrated") & bit_of(device)) != 0;
    uint64_t gpu = integrated || setting("cards") & bit_of(device) ? TYPE_GPU : 0;
    size_t free_kib = setting("free_kib");
    static const char amd[] = "cl_amd_device_attribute_query";
    if (gpu && name == DEVICE_TYPE) return answer(&gpu, 8, room, out, out_len);
    if (gpu && name == DEVICE_HOST_UNIFIED_MEMORY) return answer(&integrated, 4, room, out, out_len);
    if (free_kib && name == DEVICE_EXTENSIONS) return answer(amd, sizeof amd, room, out, out_len);
    if (free_kib && name == DEVICE_GLOBAL_FREE_MEMORY_AMD) return answer(&free_kib, 8, room, out, out_len);
    return REAL(clGetDeviceInfo)(device, name, room, out, out_len);
}

// The kernels are built as for the real device, so that its driver finds them in its cache.
int clBuildProgram(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
    char plain[1024];
    snprintf(plain, sizeof plain, "%s", options);
    char *flag = strstr(plain, "-DON_GPU");
    if (flag) memmove(flag, flag + 8, strlen(flag + 8) + 1);
    return REAL(clBuildProgram)(program, count, devices, plain, notify, data);
}

void *clCreateContext(void *properties, unsigned count, void *devices, void *notify, void *data, int *status) {
    MAY_GIVE_NOTHING;
    return REAL(clCreateContext)(properties, count, devices, notify, data, status);
}

void *clCreateBuffer(void *context, uint64_t flags, size_t bytes, void *host, int *status) {
    MAY_GIVE_NOTHING;
    return REAL(clCreateBuffer)(context, flags, bytes, host, status);
}

void *clEnqueueMapBuffer(void *queue, void *buffer, unsigned blocking, uint64_t flags, size_t offset,
                         size_t bytes, unsigned waits, void *wait_list, void *event, int *status) {
    MAY_GIVE_NOTHING;
    return REAL(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, bytes, waits, wait_list, event, status);
}

int clEnqueueFillBuffer(void *queue, void *buffer, void *pattern, size_t pattern_len, size_t offset,
                        size_t bytes, unsigned waits, void *wait_list, void *event) {
    MAY_FAIL;
    return REAL(clEnqueueFillBuffer)(queue, buffer, pattern, pattern_len, offset, bytes, waits, wait_list, event);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned dimensions, void *offsets, void *threads,
                           void *group, unsigned waits, void *wait_list, void *event) {
    MAY_FAIL;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, threads, group, waits, wait_list, event);
}

// The commands do end, so that none is left to use memory that the caller frees.
int clWaitForEvents(unsigned count, void **events) {
    int status = REAL(clWaitForEvents)(count, events);
    void *queue = NULL, *device = NULL;
    clGetEventInfo(events[0], EVENT_QUEUE, sizeof queue, &queue, NULL);
    clGetCommandQueueInfo(queue, QUEUE_DEVICE, sizeof device, &device, NULL);
    while (setting("hanging") & bit_of(device)) usleep(10000);
    MAY_FAIL;
    return status;
}
