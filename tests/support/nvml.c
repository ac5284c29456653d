/* A stand-in for libnvidia-ml.so.1. Each answer is read from a file in $NVML_STANDIN, which machine.py writes.
 *
 * A handle is a number: 100 * (index + 1) for a GPU, plus index + 1 for a MIG device. The file "<handle>.<key>"
 * holds an answer, and "<handle>.error" a code with which every call fails. Handle 0 is the system.
 *
 * While the library is open it holds every GPU, as NVML does: it keeps a shared lock on the file "attached", which
 * a reset needs for itself. Handles do not outlast a shutdown.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10 };
typedef unsigned long handle;
typedef unsigned long long u64;

/* A handle's digits above SESSION say in which opening of the library it was given out. */
#define SESSION 100000
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int users, attached;
static handle session;

static FILE *open_key(handle h, const char *key, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%lu.%s", getenv("NVML_STANDIN"), h % SESSION, key);
    return fopen(path, mode);
}

static int injected(handle h) {
    int code = OK;
    FILE *file = open_key(h / 100 * 100, "error", "r");
    if (file) {
        if (fscanf(file, "%d", &code) != 1) abort();
        fclose(file);
    }
    return code;
}

static int failure(handle h) { return !users || (h && h / SESSION != session) ? UNINITIALIZED : injected(h); }

int nvmlInitWithFlags(unsigned flags) {
    int code = injected(0);
    pthread_mutex_lock(&mutex);
    if (!code && !users++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/attached", getenv("NVML_STANDIN"));
        flock(attached = open(path, O_RDONLY | O_CLOEXEC), LOCK_SH);
        session++;
    }
    pthread_mutex_unlock(&mutex);
    return code;
}

int nvmlShutdown(void) {
    pthread_mutex_lock(&mutex);
    if (users && !--users) close(attached);
    pthread_mutex_unlock(&mutex);
    return OK;
}

static int get(handle h, const char *key, const char *format, ...) {
    int code = failure(h);
    if (code) return code;
    FILE *file = open_key(h, key, "r");
    if (!file) return NOT_SUPPORTED;
    va_list targets;
    va_start(targets, format);
    if (vfscanf(file, format, targets) < 1) abort();
    va_end(targets);
    fclose(file);
    return OK;
}

/* Whether a GPU or MIG device is there is told by a key that each of them has. */
static int found(handle h, const char *key, handle *out) {
    int code = get(*out = h, key, "%d", &(int){0});
    return code == NOT_SUPPORTED ? NOT_FOUND : code;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return get(0, "driver", "%79s", out); }
int nvmlSystemGetCudaDriverVersion(int *out) { return get(0, "cuda", "%d", out); }
int nvmlDeviceGetCount_v2(unsigned *out) { return get(0, "count", "%u", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) {
    unsigned skipped; /* a GPU that has left the bus, so that the later ones move up */
    if (get(0, "unlisted", "%u", &skipped) == OK && index >= skipped) index++;
    return found(session * SESSION + 100 * (index + 1), "present", out);
}
int nvmlDeviceGetUUID(handle h, char *out, unsigned size) { return get(h, "uuid", "%95s", out); }
int nvmlDeviceGetName(handle h, char *out, unsigned size) { return get(h, "name", "%95[^\n]", out); }
int nvmlDeviceGetMinorNumber(handle h, unsigned *out) { return get(h, "minor", "%u", out); }
int nvmlDeviceGetBrand(handle h, unsigned *out) { return get(h, "brand", "%u", out); }
int nvmlDeviceGetArchitecture(handle h, unsigned *out) { return get(h, "architecture", "%u", out); }
int nvmlDeviceGetCudaComputeCapability(handle h, int *a, int *b) { return get(h, "capability", "%d.%d", a, b); }
int nvmlDeviceGetMemoryInfo(handle h, u64 *total_free_used) { return get(h, "memory", "%llu", total_free_used); }
int nvmlDeviceGetAddressingMode(handle h, unsigned *version_value) { return get(h, "addressing", "%u", version_value + 1); }

struct pci { char legacy_id[16]; unsigned numbers[5]; char id[32]; };
int nvmlDeviceGetPciInfo_v3(handle h, struct pci *out) { return get(h, "bus", "%31s", out->id); }

int nvmlDeviceGetMigMode(handle h, unsigned *now, unsigned *pending) { return get(h, "mig", "%u %u", now, pending); }
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *out) { *out = 7; return failure(h); }
int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned index, handle *out) {
    unsigned code;
    return get(h, "mig_error", "%u", &code) == OK ? code : found(h + index + 1, "gi", out);
}
int nvmlDeviceGetGpuInstanceId(handle h, unsigned *out) { return get(h, "gi", "%u", out); }
int nvmlDeviceGetComputeInstanceId(handle h, unsigned *out) { return get(h, "ci", "%u", out); }

/* A GPU instance is represented by its first MIG device. */
int nvmlDeviceGetGpuInstanceById(handle h, unsigned wanted, handle *out) {
    unsigned id;
    for (*out = h + 1; *out <= h + 7; ++*out)
        if (get(*out, "gi", "%u", &id) == OK && id == wanted) return OK;
    return NOT_FOUND;
}

struct instance { handle device; unsigned id, profile, start, size; };
int nvmlGpuInstanceGetInfo(handle h, struct instance *out) {
    return get(h, "placement", "%u %u %u", &out->profile, &out->start, &out->size);
}

struct profile { unsigned version, id, p2p, slices, instances, sms, copy, dec, enc, jpeg, ofa; u64 mib; char name[96]; };
int nvmlDeviceGetGpuInstanceProfileInfoV(handle h, unsigned constant, struct profile *p) {
    char key[32];
    snprintf(key, sizeof key, "profile%u", constant);
    return get(h, key, "%u %u %u %u %u %u %u %llu %95[^\n]",
               &p->id, &p->sms, &p->copy, &p->dec, &p->enc, &p->jpeg, &p->ofa, &p->mib, p->name);
}

struct attributes { unsigned sms, engines[5], gpu_slices, compute_slices; u64 mib; };
int nvmlDeviceGetAttributes_v2(handle h, struct attributes *out) {
    return get(h, "attributes", "%u %u %u", &out->sms, &out->gpu_slices, &out->compute_slices);
}

struct field { unsigned id, scope; long long timestamp, latency; unsigned type, code; union { unsigned ui; u64 ull; } value; };
int nvmlDeviceGetFieldValues(handle h, int count, struct field *fields) {
    for (int i = 0; i < count; i++)
        fields[i].code = fields[i].id == 230 ? get(h, "action", "%u", &fields[i].value.ui) : NOT_SUPPORTED;
    return failure(h);
}

/* Events are the lines of "<handle>.events". As with NVML, a set sees only those after its registration. */
struct set { handle device; FILE *events; };
struct event { handle device; u64 type, data; unsigned gi, ci; };

int nvmlDeviceGetSupportedEventTypes(handle h, u64 *out) { return get(h, "event_types", "%llu", out); }
int nvmlEventSetCreate(struct set **out) { *out = calloc(1, sizeof **out); return OK; }

int nvmlDeviceRegisterEvents(handle h, u64 types, struct set *set) {
    int code = failure(h);
    if (code) return code;
    if (types != 8 || set->events || !(set->events = open_key(h, "events", "r"))) return NOT_SUPPORTED;
    set->device = h;
    fseek(set->events, 0, SEEK_END);
    FILE *mark = open_key(h, "registered", "w");
    if (mark) fclose(mark);
    return OK;
}

int nvmlEventSetWait_v2(struct set *set, struct event *out, unsigned milliseconds) {
    for (unsigned waited = 0; waited < milliseconds; waited += POLL_MS, usleep(POLL_MS * 1000)) {
        char line[64];
        clearerr(set->events);
        if (fgets(line, sizeof line, set->events) && sscanf(line, "%llu %u", &out->data, &out->gi) == 2) {
            out->device = set->device;
            out->type = 8;
            return OK;
        }
        int code = failure(set->device);
        if (code) return code;
    }
    return TIMEOUT;
}

int nvmlEventSetFree(struct set *set) {
    if (set->events) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%lu.registered", getenv("NVML_STANDIN"), set->device % SESSION);
        unlink(path);
        fclose(set->events);
    }
    free(set);
    return OK;
}
