/* The inner loops of the CPU kernels, compiled for each vector width and chosen at run time. */

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { AHEAD = 6 }; /* rows that are on their way from memory */

INLINE void prefetch(const float *row, int64_t dim) {
    UNROLLED for (int64_t k = 0; k < dim; k += 16) __builtin_prefetch(row + k);
}

static void simd_take_rows(const float *table, int64_t dim, const int32_t *rows, int64_t count,
                           float *out) {
    for (int64_t i = 0; i < count; i++) {
        if (i + AHEAD < count) prefetch(table + rows[i + AHEAD] * dim, dim);
        memcpy(out + i * dim, table + rows[i] * dim, dim * sizeof(float));
    }
}

#define LANES 4
#define TARGET
#define NAME(name) name##_baseline
#include "simd_loops.h"

#if defined(__x86_64__)
#define LANES 8
#define TARGET __attribute__((target("avx2,fma")))
#define NAME(name) name##_avx2
#include "simd_loops.h"

#define LANES 16
#define TARGET __attribute__((target("avx512f,fma")))
#define NAME(name) name##_avx512
#include "simd_loops.h"

#define BEST(name)                                                            \
    (__builtin_cpu_supports("avx512f")                                 ? name##_avx512 \
     : __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? name##_avx2   \
                                                                       : name##_baseline)
#else
#define BEST(name) name##_baseline
#endif

#define simd_sum_rows BEST(sum_rows)
#define simd_pair_dots BEST(pair_dots)
#define simd_apply_rows BEST(apply_rows)
