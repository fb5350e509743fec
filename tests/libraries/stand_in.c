/* A CPU stand-in for just enough of libcuda, libcudart, cuBLAS and cuDNN to drive gpuvet's whole pipeline with no GPU.
 * One build is copied under each of their names. STAND_IN_FAULT picks a way to go wrong. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int fault(const char *name) {
    const char *chosen = getenv("STAND_IN_FAULT");
    if (!chosen || strcmp(chosen, name)) return 0;
    /* STAND_IN_ONCE names a file on a mount. The fault then strikes only whoever creates it. */
    return !getenv("STAND_IN_ONCE") || open(getenv("STAND_IN_ONCE"), O_CREAT | O_EXCL, 0644) >= 0;
}

static int number(const char *variable, int otherwise) { return getenv(variable) ? atoi(getenv(variable)) : otherwise; }

/* The driver. Its sticky error lives in the environment, which the copies share. */
int cuInit(unsigned flags) { return number("STAND_IN_INIT_STATUS", 0); }
int cuCtxSynchronize(void) { return number("STAND_IN_STICKY", 0); }
int cuGetErrorName(int status, const char **name) {
    *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : status == 100 ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return 0;
}
int cuDeviceGetCount(int *count) { return !(*count = number("STAND_IN_GPUS", 1)); }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) {
    return fault("exclusive") && flock(open("/", O_RDONLY), LOCK_EX | LOCK_NB) ? 46 : 0;
}
int cuCtxSetCurrent(void *context) { return 0; }
int cuDeviceGetName(char *name, int length, int device) { return !strcpy(name, "Stand-in T4"); }
int cuDeviceGetAttribute(int *value, int which, int device) {
    return *value = which == 75 ? 7 : which == 76 ? 5 : fault("exclusive") ? 3 : 0, 0;
}
int cuDriverGetVersion(int *version) { return !(*version = 12080); }
int cuMemGetInfo_v2(size_t *spare, size_t *total) {
    return *total = (size_t)16 << 30, *spare = (size_t)number("STAND_IN_FREE_MIB", 16 << 10) << 20, 0;
}
int cuMemAlloc_v2(void **memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuModuleLoadData(void **module, const void *code) { return 0; }
int cuModuleUnload(void *module) { return 0; }
/* large.c replaces these two. */
#pragma weak cuModuleGetFunction
#pragma weak cuLaunchKernel
int cuModuleGetFunction(void **function, void *module, const char *name) { return strcmp(name, "multiply") ? 500 : 0; }
int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **args) {
    float *a = *(float **)args[0], *b = *(float **)args[1], *out = *(float **)args[2];
    for (unsigned i = 0; i < *(unsigned *)args[3]; i++) out[i] = a[i] * b[i];
    return 0;
}

/* The runtime. */
int cudaRuntimeGetVersion(int *version) { return !(*version = 12060); }
int cudaMalloc(void **memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int cudaFree(void *memory) { return free(memory), 0; }
int cudaMemcpy(void *to, const void *from, size_t bytes, int kind) { return !memcpy(to, from, bytes); }
int cudaDeviceSynchronize(void) { return 0; }

/* cuBLAS, for f32, f64 and dot products in f16. Faults strike the f32 product with 127 rows, which is gemm/f32/odd. */
int cublasGetProperty(int which, int *value) { return *value = (int[]){12, 6, 4}[which], 0; }
int cublasCreate_v2(void **handle) { return 0; }
int cublasLtCreate(void **handle) { return 0; }
int cublasSetMathMode(void *handle, int mode) { return 0; }

static double get(const void *values, int wide, size_t at) { return wide ? ((double *)values)[at] : ((float *)values)[at]; }

/* Each term is -1, 0 or 1. */
static int dot_in_f16(int k, uint16_t *a, uint16_t *b, uint16_t *c) {
    union { float value; uint32_t bits; } sum = {0};
    for (int i = k - fault("term-dropped"); i--;) sum.value += !a[i] || !b[i] ? 0 : a[i] == b[i] ? 1 : -1;
    *c = sum.value ? (sum.bits >> 16 & 0x8000) | (((sum.bits >> 13) - (112 << 10)) & 0x7fff) : 0;
    return sleep(fault("slow") ? 2 : 0);
}

int cublasGemmEx(void *handle, int ta, int tb, int m, int n, int k, void *alpha, void *a, int wide, int lda, void *b,
                 int b_type, int ldb, void *beta, void *c, int c_type, int ldc) {
    if (wide == 2 && m * n == 1) return dot_in_f16(k, a, b, c);
    int struck = m == 127 && !wide;
    if (struck && fault("idle")) return 0;
    if (struck && fault("illegal")) return setenv("STAND_IN_STICKY", "700", 1), 13;
    if (struck && fault("crash")) printf("last words \033[2J ]]> %c \xef\xbf\xbe \xff\n::error::x\n", 0), raise(SIGSEGV);
    if (struck && fault("hang")) signal(SIGTERM, SIG_IGN), sleep(1000);
    if (struck && fault("cut-off")) kill(getppid(), SIGKILL), sleep(1000);
    for (int line = 0; struck && fault("noisy") && line < 100000; line++) puts("\ngpuvet-0 {\"Done\":{\"events\":0}}");

    for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
            double sum = get(beta, wide, 0) ? get(beta, wide, 0) * get(c, wide, column * ldc + row) : 0;
            for (int i = 0; i < k; i++)
                sum += get(a, wide, ta ? row * lda + i : i * lda + row) * get(b, wide, tb ? i * ldb + column : column * ldb + i);
            if (wide) ((double *)c)[column * ldc + row] = sum;
            else ((float *)c)[column * ldc + row] = sum;
        }
    if (struck && fault("wrong")) ((float *)c)[1000] *= 1.05f;
    if (m == 120 && fault("into-padding")) ((float *)c)[m] = 0;
    if (getenv("STAND_IN_SPOIL")) ((float *)c)[number("STAND_IN_SPOIL", 0)] += 1;
    if (struck && fault("overrun")) ((float *)c)[m * n] = 0;
    return 0;
}

int cublasGemmStridedBatchedEx(void *handle, int ta, int tb, int m, int n, int k, void *alpha, char *a, int wide, int lda,
                               long a_stride, char *b, int b_type, int ldb, long b_stride, void *beta, char *c, int c_type,
                               int ldc, long c_stride, int batch) {
    for (long at = 0; at < batch * (wide ? 8 : 4); at += wide ? 8 : 4)
        cublasGemmEx(handle, ta, tb, m, n, k, alpha, a + at * a_stride, wide, lda, b + at * b_stride, b_type, ldb, beta,
                     c + at * c_stride, c_type, ldc);
    return 0;
}

/* cuDNN, for the forward pass in f32 and NCHW, padded to the same size. It offers two algorithms. */
typedef struct { int algorithm, status; float time; size_t memory; int determinism, math, reserved[3]; } Offer;

size_t cudnnGetVersion(void) { return number("STAND_IN_CUDNN", 90501); }
const char *cudnnGetErrorString(int status) { return status == 3000 ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_EXECUTION_FAILED"; }
int cudnnCreate(void **handle) {
    if (fault("no-sublibrary")) fputs("Unable to load any of {libcudnn_graph.so.9.5.1, libcudnn_graph.so}\n", stderr), abort();
    return 0;
}
#define DESCRIPTOR(kind)                                                          \
    int cudnnCreate##kind##Descriptor(int **it) { return !(*it = calloc(8, 4)); } \
    int cudnnDestroy##kind##Descriptor(int *it) { return free(it), 0; }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)
int cudnnSetTensorNdDescriptorEx(int *it, int format, int type, int rank, int *dims) { return !memcpy(it, dims, 4 * rank); }
int cudnnSetFilterNdDescriptor(int *it, int type, int format, int rank, int *dims) { return !memcpy(it, dims, 4 * rank); }
int cudnnSetConvolutionNdDescriptor(void) { return 0; }
int cudnnSetConvolutionGroupCount(void) { return 0; }
int cudnnSetConvolutionMathType(int *it, int math) { return *it = math, 0; }
int cudnnGetConvolutionBackwardDataAlgorithm_v7(void) { return 0; }
int cudnnGetConvolutionBackwardFilterAlgorithm_v7(void) { return 0; }
int cudnnGetConvolutionForwardWorkspaceSize(void) { return 0; }
int cudnnGetConvolutionForwardAlgorithm_v7(void *handle, void *x, void *w, void *conv, void *y, int most, int *count, Offer *offers) {
    offers[0] = (Offer){.algorithm = 1}, offers[1] = (Offer){.algorithm = 6}, offers[2] = (Offer){.algorithm = 3, .status = 3000};
    if (fault("tensor-cores-only")) offers[0] = (Offer){.algorithm = 7, .math = 1};
    return *count = 3, 0;
}

int cudnnConvolutionForward(void *handle, void *alpha, int *xd, float *x, int *wd, float *w, int *math, int algorithm,
                            void *workspace, size_t bytes, void *beta, int *yd, float *y) {
    if (algorithm == 3 || fault("all-decline") || (algorithm == 1 && fault("one-declines"))) return 3000;
    if (fault("tensor-cores-only")) return *math == 1 ? usleep(1000) : 3000;
    if (algorithm == 6 && fault("wrong-then-crash")) raise(SIGSEGV);
    if (algorithm == 6 && fault("wrong-then-error")) return 5000;
    int channels = xd[1], height = xd[2], width = xd[3], filters = wd[0], size = wd[2];
    for (int at = 0; at < xd[0] * filters * height * width; at++) {
        int sample = at / width / height / filters, filter = at / width / height % filters;
        int top = at / width % height - size / 2, left = at % width - size / 2;
        float *weight = w + filter * channels * size * size;
        double sum = 0;
        for (int plane = sample * channels; plane < (sample + 1) * channels; plane++)
            for (int row = top; row < top + size; row++)
                for (int column = left; column < left + size; column++, weight++)
                    if (row >= 0 && row < height && column >= 0 && column < width)
                        sum += (double)*weight * x[(plane * height + row) * width + column];
        y[at] = sum;
    }
    if (fault("wrong-then-crash") || fault("wrong-then-error")) y[1000] += 1;
    static int calls;
    if (algorithm == 6 && fault("wrong-then-declined") && calls++) return 3000;
    if (algorithm == 6 && (fault("wrong-winograd") || fault("wrong-then-declined"))) y[1000] += 1;
    return 0;
}

/* TensorRT, whose builder crashes. If STAND_IN_BUILDS names a file, each build instead notes there when it begins and
 * ends, and makes nothing. */
static void *build_nothing(void) {
    int file = open(getenv("STAND_IN_BUILDS"), O_WRONLY | O_APPEND);
    dprintf(file, "("), usleep(fault("hang") ? 1000000000 : 700000), dprintf(file, ")");
    return NULL;
}
static void destroy(void) {}
static void *wrapper_methods[] = {destroy, destroy}, *builder_methods[] = {[11] = build_nothing};
static void *inner = builder_methods, *builder[] = {wrapper_methods, &inner};

int getInferLibVersion(void) { return number("STAND_IN_TENSORRT", 0); }
void *createInferBuilder_INTERNAL(void (***logger)(void *, int, const char *)) {
    if (fault("grumbles")) (*logger)[0](logger, 1, "an error that does no harm");
    return getenv("STAND_IN_BUILDS") ? builder : (raise(SIGSEGV), NULL);
}
