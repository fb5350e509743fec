/* Makes the operands of a GEMM or a convolution of any size on the GPU, and checks every element of its result.
 *
 * Each value is -1, 0 or 1, and comes from a hash of its place. One hash gives 32 neighbours along the axis that is summed
 * over, so 32 products take two population counts, and the reference reads no memory that a library could have spoiled.
 *
 * compile.py makes kernels.ptx from this file. It is also C, so that tests can run it on a CPU. mod.rs mirrors its structs. */
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define INLINE static __device__ __forceinline__
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#endif

typedef unsigned u32;
typedef unsigned long long u64;

/* An operand's INNER axis is summed over. The result's OUTER and INNER are the two operands' OUTER. */
enum { GROUP, OUTER, INNER, DEPTH, HEIGHT, WIDTH, AXES };
enum { F64, F32, F16, BF16, INT32, BYTE };

/* Beyond `size`, up to `extent`, is padding. */
typedef struct {
    u64 stride[AXES];
    u32 size[AXES], extent[AXES];
    /* Each axis has its own, so that an index that wraps at 32 bits finds other values. */
    u32 multiplier[AXES];
    /* One value in 2^thinning is not zero. */
    u32 key, thinning, format, unused;
    u64 one, minus_one;
} Tensor;

/* The result at p takes b at t times a at (p * step + t * reach + offset) / divisor, where that is whole and inside a. */
typedef struct {
    int step, reach, offset, divisor;
} Window;

typedef struct {
    Tensor a, b, out;
    Window window[3];
    /* Among how many threads `accumulate` shares the depth, height, width and words of a sum. */
    u32 lanes[4];
    int beta, unused;
} Contraction;

typedef struct {
    u64 wrong, first;
    /* The bits that were found and the value that was expected, if only one element was looked at. */
    u64 found;
    int expected;
    /* The bits of the largest ratio of an error to its bound. */
    u32 worst;
} Report;

#define POISON 0x7f7f7f7f7f7f7f7fULL

INLINE u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x7feb352dU;
    x = (x ^ x >> 15) * 0x846ca68bU;
    return x ^ x >> 16;
}

INLINE u32 words(const Tensor *t) { return (t->size[INNER] + 31) / 32; }

/* What a place's first four coordinates add to its hash. */
INLINE u32 row(const Tensor *t, u32 group, u32 outer, u32 z, u32 y) {
    const u32 *by = t->multiplier;
    return t->key + group * by[GROUP] + outer * by[OUTER] + z * by[DEPTH] + y * by[HEIGHT];
}

INLINE u32 signs(const Tensor *t, u32 row, u32 x, u32 word) {
    return mix(row + x * t->multiplier[WIDTH] + word * t->multiplier[INNER]);
}

INLINE u32 present(const Tensor *t, u32 hash) {
    u32 mask = ~0U;
#pragma unroll 1
    for (u32 round = 0; round < t->thinning; round++) mask &= hash = mix(hash + 0x9e3779b9U);
    return mask;
}

INLINE int value(const Tensor *t, const u32 *at) {
    u32 hash = signs(t, row(t, at[GROUP], at[OUTER], at[DEPTH], at[HEIGHT]), at[WIDTH], at[INNER] / 32);
    u32 bit = 1U << at[INNER] % 32;
    return present(t, hash) & bit ? (hash & bit ? -1 : 1) : 0;
}

/* Finds an element's coordinates, and says whether it is a part of the tensor or padding. */
INLINE int locate(const Tensor *t, u64 index, u32 *at) {
    int inside = 1;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        at[axis] = t->extent[axis] == 1 ? 0 : index / t->stride[axis] % t->extent[axis];
        inside &= at[axis] < t->size[axis];
    }
    return inside;
}

/* Where a is read along one axis. It is past the end if nothing is. */
INLINE u32 source(const Window *w, u32 place, u32 tap, int is_plain) {
    int at = place * w->step + tap * w->reach + w->offset;
    if (is_plain || w->divisor == 1) return at;
    return at >= 0 && (u32)at % w->divisor == 0 ? (u32)at / w->divisor : ~0U;
}

/* Whether a sum has one word for each tap, no zeros and no divisor. The largest outputs' sums are such. */
INLINE int has_plain_sums(const Contraction *c) {
    int divisors = c->window[0].divisor | c->window[1].divisor | c->window[2].divisor;
    return words(&c->a) == 1 && !c->a.thinning && !c->b.thinning && divisors == 1;
}

/* The terms of one element that fall to a lane. `is_plain` is a constant, which gives plain sums a shorter loop. */
INLINE int sum(const Contraction *c, const u32 *at, const u32 *lane, const u32 *lanes, int is_plain) {
    const Tensor *a = &c->a, *b = &c->b;
    int total = 0;
#pragma unroll 1
    for (u32 tz = lane[0]; tz < b->size[DEPTH]; tz += lanes[0]) {
        u32 z = source(&c->window[0], at[DEPTH], tz, is_plain);
        if (z >= a->size[DEPTH]) continue;
#pragma unroll 1
        for (u32 ty = lane[1]; ty < b->size[HEIGHT]; ty += lanes[1]) {
            u32 y = source(&c->window[1], at[HEIGHT], ty, is_plain);
            if (y >= a->size[HEIGHT]) continue;
            u32 row_a = row(a, at[GROUP], at[OUTER], z, y), row_b = row(b, at[GROUP], at[INNER], tz, ty);
#pragma unroll 1
            for (u32 tx = lane[2]; tx < b->size[WIDTH]; tx += lanes[2]) {
                u32 x = source(&c->window[2], at[WIDTH], tx, is_plain);
                if (x >= a->size[WIDTH]) continue;
#pragma unroll 1
                for (u32 word = lane[3]; word < (is_plain ? 1 : words(a)); word += lanes[3]) {
                    u32 left = signs(a, row_a, x, word), right = signs(b, row_b, tx, word);
                    u32 rest = a->size[INNER] - 32 * word, terms = rest < 32 ? (1U << rest) - 1 : ~0U;
                    if (!is_plain) terms &= present(a, left) & present(b, right);
                    total += __popc(terms) - 2 * __popc(terms & (left ^ right));
                }
            }
        }
    }
    return total;
}

INLINE u64 load(const void *data, u64 index, u32 format) {
    if (format == F64) return ((const u64 *)data)[index];
    if (format == F32 || format == INT32) return ((const u32 *)data)[index];
    return ((const unsigned short *)data)[index];
}

/* An infinity or a NaN in f16 comes out as 65536 or more, which is as wrong. */
INLINE float distance(u64 bits, u32 format, int expected) {
    if (format == F64) return __longlong_as_double(bits) - expected;
    if (format == INT32) return (long long)(int)bits - expected;
    if (format == F16) return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 5.192296858534828e33f - expected;
    return __uint_as_float(format == BF16 ? bits << 16 : bits) - expected;
}

KERNEL fill(u64 begin, u64 end, const Tensor t, void *data) {
    for (u64 index = begin + THREAD; index < end; index += THREADS) {
        u32 at[AXES];
        u64 bits = POISON;
        if (locate(&t, index, at)) {
            int it = value(&t, at);
            bits = it > 0 ? t.one : it < 0 ? t.minus_one : 0;
        }
        if (t.format == F64) ((u64 *)data)[index] = bits;
        else if (t.format == F32 || t.format == INT32) ((u32 *)data)[index] = bits;
        else if (t.format == BYTE) ((unsigned char *)data)[index] = bits;
        else ((unsigned short *)data)[index] = bits;
    }
}

/* For a result with too few elements to fill the GPU: each thread adds one lane of one element to `sums`. */
KERNEL accumulate(u64 begin, u64 end, const Contraction c, u32 elements, int *sums) {
    for (u64 index = begin + THREAD; index < end; index += THREADS) {
        u32 at[AXES], lane[4], element = (u32)index % elements, rest = (u32)index / elements;
#pragma unroll
        for (int axis = 0; axis < 4; axis++) lane[axis] = rest % c.lanes[axis], rest /= c.lanes[axis];
        if (locate(&c.out, element, at)) atomicAdd(&sums[element], sum(&c, at, lane, c.lanes, 0));
    }
}

/* An element may be off by relative * |expected| + absolute, and padding must still be poison. `sums` may be null. */
KERNEL compare(u64 begin, u64 end, const Contraction c, const void *data, const int *sums, float relative, float absolute,
               Report *report) {
    const u32 lane[4] = {0, 0, 0, 0}, lanes[4] = {1, 1, 1, 1};
    u64 wrong = 0, first = ~0ULL;
    float worst = 0;
    for (u64 index = begin + THREAD; index < end; index += THREADS) {
        u32 at[AXES];
        u64 bits = load(data, index, c.out.format);
        int expected = 0, is_right;
        if (locate(&c.out, index, at)) {
            expected = sums ? sums[index] : has_plain_sums(&c) ? sum(&c, at, lane, lanes, 1) : sum(&c, at, lane, lanes, 0);
            if (c.beta) expected += c.beta * value(&c.out, at);
            float error = fabsf(distance(bits, c.out.format, expected)), bound = relative * fabsf(expected) + absolute;
            is_right = error <= bound;
            if (is_right && error > 0) worst = fmaxf(worst, error / bound);
        } else {
            is_right = bits == POISON >> (c.out.format == F64 ? 0 : c.out.format == F16 || c.out.format == BF16 ? 48 : 32);
        }
        if (!is_right && !wrong++) first = index;
        if (end - begin == 1) report->found = bits, report->expected = expected;
    }
    if (wrong) atomicAdd(&report->wrong, wrong), atomicMin(&report->first, first);
    if (worst > 0) atomicMax(&report->worst, __float_as_uint(worst));
}
