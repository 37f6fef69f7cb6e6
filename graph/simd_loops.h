/* Included by simd.h once for each vector width. It defines LANES, TARGET and NAME. */

#define lanes NAME(vector)
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

TARGET INLINE float NAME(dot)(const float *a, const float *b, int64_t dim) {
    typedef float four __attribute__((vector_size(16)));
    lanes even = {0}, odd = {0};
    int64_t k = 0;
    for (; k + 2 * LANES <= dim; k += 2 * LANES) {
        even += *(const lanes *)(a + k) * *(const lanes *)(b + k);
        odd += *(const lanes *)(a + k + LANES) * *(const lanes *)(b + k + LANES);
    }
    union { lanes whole; four parts[LANES / 4]; } sum = {even + odd};
    four last = sum.parts[0];
    UNROLLED for (int i = 1; i < LANES / 4; i++) last += sum.parts[i];
    float total = (last[0] + last[2]) + (last[1] + last[3]);
    for (; k < dim; k++) total += a[k] * b[k];
    return total;
}

/* One bag's weighted sum over the first `blocks` * LANES columns, held in registers. */
TARGET INLINE void NAME(sum_blocks)(const float *rows, int64_t dim, const int32_t *members,
                                    const float *weights, int64_t count, int64_t rest, float *out,
                                    const int blocks) {
    lanes sums[8];
    UNROLLED for (int k = 0; k < blocks; k++) sums[k] = (lanes){0};
    for (int64_t i = 0; i < count; i++) {
        const lanes *row = (const lanes *)(rows + members[i] * dim);
        if (i + AHEAD < rest) prefetch(rows + members[i + AHEAD] * dim, blocks * LANES);
        const float weight = weights ? weights[i] : 1;
        UNROLLED for (int k = 0; k < blocks; k++) sums[k] += weight * row[k];
    }
    UNROLLED for (int k = 0; k < blocks; k++) ((lanes *)out)[k] = sums[k];
}

TARGET static void NAME(sum_rows)(const float *rows, int64_t dim, const int64_t *offsets,
                                  const int32_t *members, const float *weights, int64_t bags,
                                  float *out) {
    for (int64_t bag = 0; bag < bags; bag++, out += dim) {
        const int64_t count = offsets[bag + 1] - offsets[bag], rest = offsets[bags] - offsets[bag];
        const int32_t *m = members + offsets[bag];
        const float *w = weights ? weights + offsets[bag] : NULL;
        int64_t k = 0;
        for (; k + 8 * LANES <= dim; k += 8 * LANES)
            NAME(sum_blocks)(rows + k, dim, m, w, count, rest, out + k, 8);
        for (; k + 2 * LANES <= dim; k += 2 * LANES)
            NAME(sum_blocks)(rows + k, dim, m, w, count, rest, out + k, 2);
        for (; k < dim; k++) {
            float sum = 0;
            for (int64_t i = 0; i < count; i++) sum += (w ? w[i] : 1) * rows[m[i] * dim + k];
            out[k] = sum;
        }
    }
}

TARGET static void NAME(pair_dots)(const float *rows, int64_t dim, const int32_t *pairs,
                                   int64_t count, float *out) {
    for (int64_t i = 0; i < count; i++) {
        if (i + AHEAD < count) prefetch(rows + pairs[2 * (i + AHEAD) + 1] * dim, dim);
        out[i] = NAME(dot)(rows + pairs[2 * i] * dim, rows + pairs[2 * i + 1] * dim, dim);
    }
}

TARGET static void NAME(apply_rows)(float *table, int64_t dim, const int32_t *rows, int64_t count,
                                    const float *gradients, float *squares, float rate) {
    for (int64_t i = 0; i < count; i++) {
        float *restrict row = table + rows[i] * dim;
        const float *restrict gradient = gradients + i * dim;
        float step = rate;
        if (i + AHEAD < count) prefetch(table + rows[i + AHEAD] * dim, dim);
        if (squares) {
            squares[rows[i]] += NAME(dot)(gradient, gradient, dim) / dim;
            step /= __builtin_sqrtf(squares[rows[i]]);
        }
        for (int64_t k = 0; k < dim; k++) row[k] -= step * gradient[k];
    }
}

#undef lanes
#undef LANES
#undef TARGET
#undef NAME
