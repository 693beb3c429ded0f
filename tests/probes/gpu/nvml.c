/* A stand-in for libnvidia-ml.so.1, scripted by the file at $NVML_SCRIPT, which each call reads afresh.
 *
 * A line is "GPU.KEY VALUE...", where GPU is an index, or -1 for the driver. A value is a number, "!N" to fail
 * with code N, or "hang" to block until the script changes. A missing key is "not supported", and the key
 * "all" overrides a GPU's others. Each key asked for is appended to $NVML_CALLS, if that is set.
 * With -DOLD_DRIVER it has the old API names only, and otherwise the new ones only.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, DRIVER = -1, SIZE = 512 };
#define INDEX(handle) ((int)(long)(handle) - 1)
#define HANDLE(index) ((void *)(long)((index) + 1))

static int find(int gpu, const char *key, char *value) {
    char script[16384] = "\n", name[64], *line;
    FILE *file = fopen(getenv("NVML_SCRIPT"), "r");
    if (!file) return 0;
    script[1 + fread(script + 1, 1, sizeof script - 2, file)] = 0;
    fclose(file);
    snprintf(name, sizeof name, "\n%d.all ", gpu);
    if (!(line = strstr(script, name))) {
        snprintf(name, sizeof name, "\n%d.%s ", gpu, key);
        if (!(line = strstr(script, name))) return 0;
    }
    line += strlen(name);
    snprintf(value, SIZE, "%.*s", (int)strcspn(line, "\n"), line);
    return 1;
}

static int ask(int gpu, const char *key, char *value) {
    FILE *calls = getenv("NVML_CALLS") ? fopen(getenv("NVML_CALLS"), "a") : NULL;
    if (calls) fprintf(calls, "%d.%s\n", gpu, key), fclose(calls);
    while (find(gpu, key, value)) {
        if (strcmp(value, "hang")) return value[0] == '!' ? atoi(value + 1) : OK;
        usleep(20000);
    }
    return NOT_SUPPORTED;
}

/* Gives the key's numbers, and how many there are. */
static int ask_all(int gpu, const char *key, u64 *numbers, unsigned *count) {
    char value[SIZE], *at = value, *end;
    int status = ask(gpu, key, value);
    for (*count = 0; !status && (numbers[*count] = strtoull(at, &end, 10), end != at); at = end) ++*count;
    return status;
}

#define ASK(gpu, key) u64 n[SIZE]; unsigned count; int status = ask_all(gpu, key, n, &count); if (status) return status
#define GET(name, key, type, ...) \
    int nvmlDeviceGet##name(void *gpu, ##__VA_ARGS__, type *out) { ASK(INDEX(gpu), key); *out = n[0]; return OK; }

int nvmlInitWithFlags(unsigned flags) { ASK(DRIVER, "init"); return OK; }
int nvmlShutdown(void) { ASK(DRIVER, "shutdown"); return OK; }
const char *nvmlErrorString(int code) { return "Scripted error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { strcpy(out, "570.86"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ASK(DRIVER, "count"); *out = n[0]; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { ASK(index, "mig"); *out = HANDLE(index); return OK; }
int nvmlDeviceGetName(void *gpu, char *out, unsigned size) { char name[SIZE]; strcpy(out, find(INDEX(gpu), "name", name) ? name : "Stand-in"); return OK; }
int nvmlDeviceGetMigMode(void *gpu, unsigned *now, unsigned *next) { ASK(INDEX(gpu), "mig"); *now = *next = n[0]; return OK; }

GET(UtilizationRates, "util", unsigned)
GET(ClockInfo, "clock", unsigned, int kind)
GET(MaxClockInfo, "top_clock", unsigned, int kind)
GET(PowerUsage, "power_mw", unsigned)
GET(EnforcedPowerLimit, "cap_mw", unsigned)
GET(PowerManagementDefaultLimit, "default_cap_mw", unsigned)
GET(PerformanceState, "pstate", unsigned)
GET(CurrPcieLinkGeneration, "gen", unsigned)
GET(CurrPcieLinkWidth, "width", unsigned)
GET(MaxPcieLinkGeneration, "top_gen", unsigned)
GET(MaxPcieLinkWidth, "top_width", unsigned)
GET(TotalEccErrors, "ecc", u64, int kind, int counter)

/* "processes" and "use" are pairs: a pid, then its MB or its share. */
struct process { unsigned pid; u64 bytes; unsigned instance, compute_instance; };
static int processes(void *gpu, unsigned *room, struct process *out) {
    ASK(INDEX(gpu), "processes");
    if (*room < count / 2) return *room = count / 2, INSUFFICIENT_SIZE;
    for (*room = 0; *room < count / 2; ++*room) out[*room] = (struct process){n[2 * *room], n[2 * *room + 1] << 20};
    return OK;
}

struct use { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; };
int nvmlDeviceGetProcessUtilization(void *gpu, struct use *out, unsigned *room, u64 since) {
    ASK(INDEX(gpu), "use");
    if (!count) return NOT_FOUND;
    if (*room < count / 2) return *room = count / 2, INSUFFICIENT_SIZE;
    for (*room = 0; *room < count / 2; ++*room) out[*room] = (struct use){n[2 * *room], since + 1, n[2 * *room + 1]};
    return OK;
}

/* "samples" are the use in each 0.2 s so far. The first call gives the room that they need. */
struct sample { u64 time, value; };
int nvmlDeviceGetSamples(void *gpu, int kind, u64 since, int *type, unsigned *room, struct sample *out) {
    ASK(INDEX(gpu), "samples");
    if (!out) return *room = count, OK;
    for (*room = 0; since + *room < count; ++*room) out[*room] = (struct sample){since + *room + 1, n[since + *room]};
    return *room ? OK : NOT_FOUND;
}

#ifdef OLD_DRIVER
GET(Temperature, "temp", unsigned, int sensor)
GET(CurrentClocksThrottleReasons, "reasons", u64)
int nvmlDeviceGetComputeRunningProcesses_v2(void *gpu, unsigned *room, struct process *out) { return processes(gpu, room, out); }
int nvmlDeviceGetMemoryInfo(void *gpu, u64 *out) { ASK(INDEX(gpu), "memory"); out[0] = 24576ULL << 20; out[2] = n[0] << 20; return OK; }
#else
int nvmlDeviceGetTemperatureV(void *gpu, int *out) { ASK(INDEX(gpu), "temp"); out[2] = n[0]; return OK; }
GET(CurrentClocksEventReasons, "reasons", u64)
int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *room, struct process *out) { return processes(gpu, room, out); }
int nvmlDeviceGetMemoryInfo_v2(void *gpu, u64 *out) { ASK(INDEX(gpu), "memory"); out[1] = 24576ULL << 20; out[4] = n[0] << 20; return OK; }
#endif

/* "xids" are pairs of a GPU and an Xid. Each is delivered once. */
struct event { void *gpu; u64 type, data; };
int nvmlEventSetCreate(void **out) { *out = HANDLE(0); return OK; }
int nvmlEventSetFree(void *set) { return OK; }
int nvmlDeviceRegisterEvents(void *gpu, u64 types, void *set) { ASK(INDEX(gpu), "events"); return OK; }
int nvmlEventSetWait_v2(void *set, struct event *out, unsigned timeout_ms) {
    static unsigned delivered;
    ASK(DRIVER, "xids");
    if (delivered >= count) return usleep(1000 * timeout_ms), TIMEOUT;
    *out = (struct event){HANDLE(n[delivered]), 8, n[delivered + 1]};
    delivered += 2;
    return OK;
}
