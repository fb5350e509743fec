/* Linked with stand_in.c, this adds gpuvet's own kernels, run on the CPU from their source, and several GPUs. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fault(const char *name) { return getenv("STAND_IN_FAULT") && !strcmp(getenv("STAND_IN_FAULT"), name); }

#define KERNEL static void
#define INLINE static inline
#define THREAD 0
#define THREADS 1
#define __popc __builtin_popcount
#define BITS(From, To, value) ((union { From from; To to; }){value}).to
#define __uint_as_float(bits) BITS(unsigned, float, bits)
#define __float_as_uint(value) BITS(float, unsigned, value)
#define __longlong_as_double(bits) BITS(unsigned long long, double, bits)
#define atomicAdd(place, value) (*(place) += (value))
#define atomicMin(place, value) (*(place) = (value) < *(place) ? (value) : *(place))
#define atomicMax(place, value) (*(place) = (value) > *(place) ? (value) : *(place))
#include "../../src/probe/bindings/reference/kernels.cu"

int cuMemsetD8_v2(void *to, unsigned char byte, size_t bytes) { return !memset(to, byte, bytes); }
int cuModuleGetFunction(const char **function, void *module, const char *name) { return !(*function = name); }

#define ARGUMENT(index, Type) (*(Type *)arguments[index])
#define RANGE ARGUMENT(0, u64), ARGUMENT(1, u64)
int cuLaunchKernel(const char *name, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **arguments) {
    /* That fault computes nothing, for work that is too large for a CPU. */
    if (fault("tensor-cores-only") && ARGUMENT(1, u64) > 1 << 19) return 0;
    if (!strcmp(name, "fill")) fill(RANGE, ARGUMENT(2, Tensor), ARGUMENT(3, void *));
    if (!strcmp(name, "accumulate")) accumulate(RANGE, ARGUMENT(2, Contraction), ARGUMENT(3, u32), ARGUMENT(4, int *));
    if (!strcmp(name, "compare") && !fault("blind-reference"))
        compare(RANGE, ARGUMENT(2, Contraction), ARGUMENT(3, void *), ARGUMENT(4, int *), ARGUMENT(5, float), ARGUMENT(6, float),
                ARGUMENT(7, Report *));
    return 0;
}

int cudaSetDevice(int device) { return 0; }
int cudaDeviceCanAccessPeer(int *can, int from, int to) { return *can = from + to == 1, 0; }
int cudaDeviceEnablePeerAccess(int peer, unsigned flags) { return 0; }
int cudaMemcpyPeer(void *to, int target, void *from, int source, size_t bytes) {
    return source == 2 && target == 1 && fault("peer-idle") ? 0 : !memcpy(to, from, bytes);
}

/* NCCL. Each rank leaves its part of each collective in a file, and waits for the others'. */
typedef struct { char path[128]; } Meeting;
static Meeting meeting;
static int rank, ranks, calls;

int ncclGetVersion(int *version) { return !(*version = 22707); }
const char *ncclGetErrorString(int status) { return "internal error"; }
int ncclGetUniqueId(Meeting *made) { return !mkdtemp(strcpy(made->path, "/dev/shm/nccl-XXXXXX")); }
int ncclCommInitRank(void **communicator, int count, Meeting place, int own) {
    meeting = place, ranks = count, rank = own;
    return rank == 1 && fault("rank-fails") ? 3 : 0;
}

int ncclAllGather(const float *own, float *all, size_t count) {
    char path[200];
    sprintf(path, "%s/%d-%d", meeting.path, ++calls, rank);
    write(creat(path, 0600), own, 4 * count);
    for (int other = 0; other < ranks; other++) {
        sprintf(path, "%s/%d-%d", meeting.path, calls, other);
        int file;
        while ((file = open(path, O_RDONLY)) < 0) usleep(1000);
        while (pread(file, all + other * count, 4 * count, 0) < (ssize_t)(4 * count)) usleep(1000);
    }
    return 0;
}

int ncclAllReduce(const float *own, float *sum, size_t count) {
    float *all = malloc(4 * count * ranks);
    ncclAllGather(own, all, count);
    memset(sum, 0, 4 * count);
    for (size_t at = 0; at < count * (ranks - (rank == 1 && fault("rank-dropped"))); at++) sum[at % count] += all[at];
    return free(all), 0;
}
