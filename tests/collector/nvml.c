/* A stand-in for libnvidia-ml.so.1. Types and codes follow nvml.h.
 *
 * STAND_IN_GPUS holds one entry per GPU: its utilisation, or minus the error code that all its queries give.
 * A GPU with the entry -3 (not supported) still reports memory, as one under MIG does.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, TIMEOUT = 10, MOST = 64 };
typedef struct { int index, entry; } Device;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { Device *device; unsigned long long type, data; unsigned gpu_instance, compute_instance; } Event;

static Device devices[MOST];
static unsigned count, xid;
static int noisy;

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int status(Device *device) { return device->entry < 0 ? -device->entry : OK; }
static unsigned noise(unsigned most) { return noisy ? rand() % most : 0; }

int nvmlInitWithFlags(unsigned flags) {
    char *entries = strdup(getenv("STAND_IN_GPUS"));
    count = 0;
    for (char *entry = strtok(entries, ","); entry && count < MOST; entry = strtok(NULL, ","), count++)
        devices[count] = (Device){count, atoi(entry)};
    free(entries);
    xid = number("STAND_IN_XID");
    noisy = number("STAND_IN_NOISY");
    return number("STAND_IN_INIT_ERROR");
}
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *answer) { *answer = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **answer) {
    *answer = &devices[index];
    return index >= count ? INVALID_ARGUMENT : devices[index].entry == -4 ? 4 : OK;
}
int nvmlDeviceGetIndex(Device *device, unsigned *answer) { *answer = device->index; return OK; }
int nvmlDeviceGetName(Device *device, char *answer, unsigned size) { snprintf(answer, size, "Stand-in"); return OK; }
int nvmlDeviceGetUUID(Device *device, char *answer, unsigned size) {
    snprintf(answer, size, "GPU-%dabc-def", device->index);
    return OK;
}
int nvmlDeviceGetUtilizationRates(Device *device, Utilization *answer) {
    *answer = (Utilization){device->entry - noise(30), 7 + noise(60)};
    return status(device);
}
int nvmlDeviceGetMemoryInfo(Device *device, Memory *answer) {
    *answer = (Memory){80ULL << 30, 50ULL << 30, 30ULL << 30};
    return status(device) == NOT_SUPPORTED ? OK : status(device);
}
int nvmlDeviceGetPowerUsage(Device *device, unsigned *answer) { *answer = 312400 + noise(300000); return status(device); }
int nvmlDeviceGetEnforcedPowerLimit(Device *device, unsigned *answer) { *answer = 700000; return status(device); }
int nvmlDeviceGetTemperature(Device *device, int sensor, unsigned *answer) { *answer = 61 + noise(4); return status(device); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Device *device, unsigned long long *answer) {
    *answer = 0x44;
    return status(device);
}
int nvmlDeviceGetTotalEccErrors(Device *device, int kind, int counter, unsigned long long *answer) {
    *answer = kind == 1 && counter == 0 ? 2 : 99;
    return status(device);
}
/* nvmlDeviceGetClockInfo is left out, as a function is from an old driver. */
int nvmlEventSetCreate(void **answer) { *answer = devices; return OK; }
int nvmlDeviceRegisterEvents(Device *device, unsigned long long types, void *set) { return status(device); }
int nvmlEventSetWait_v2(void *set, Event *answer, unsigned timeout_ms) {
    if (!xid) return TIMEOUT;
    *answer = (Event){&devices[count - 1], 8, xid};
    xid = 0;
    return OK;
}
