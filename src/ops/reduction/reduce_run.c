#include "ops/reduction/reduce_run.h"

#include "ops/elements.h"

static void line_up(const g8_reduce_params *p, const g8_call *call) {
    uint32_t position[G8_MAX_RANK] = {0};
    for (size_t to = 0, from = 0; to < (size_t)p->lines.outer * p->lines.count; to++) {
        g8_store_element(call->scratch, p->dtype, to,
                         g8_load_element(call->inputs[0], p->dtype, from));
        for (size_t axis = p->rank; axis-- > 0;) {
            from += p->axes[axis].stride;
            if (++position[axis] < p->axes[axis].count)
                break;
            from -= (size_t)p->axes[axis].stride * p->axes[axis].count;
            position[axis] = 0;
        }
    }
}

static int64_t join_integers(uint32_t reduction, int64_t result, int64_t x) {
    switch (reduction) {
    case G8_REDUCE_SQUARES:
        return g8_wrapping_add(result, g8_wrapping_multiply(x, x));
    case G8_REDUCE_ABS:
        return g8_wrapping_add(result, g8_wrapping_multiply(x, x < 0 ? -1 : 1));
    case G8_REDUCE_PRODUCT:
        return g8_wrapping_multiply(result, x);
    case G8_REDUCE_MIN:
        return x < result ? x : result;
    case G8_REDUCE_MAX:
        return x > result ? x : result;
    default:
        return g8_wrapping_add(result, x);
    }
}

static int64_t integer_identity(const g8_reduce_params *p) {
    static const int64_t LARGEST[] = {
        [G8_INT64] = INT64_MAX, [G8_INT32] = INT32_MAX, [G8_BOOL] = 1,
        [G8_INT8] = INT8_MAX,   [G8_UINT8] = UINT8_MAX, [G8_INT16] = INT16_MAX};
    if (p->reduction == G8_REDUCE_MAX)
        return p->dtype == G8_BOOL || p->dtype == G8_UINT8 ? 0 : -LARGEST[p->dtype] - 1;
    return p->reduction == G8_REDUCE_MIN ? LARGEST[p->dtype] : p->reduction == G8_REDUCE_PRODUCT;
}

static void reduce_integers(const g8_reduce_params *p, const void *in, void *out) {
    const size_t count = p->lines.count, inner = p->lines.inner;
    for (size_t line = 0; line < p->lines.outer * inner; line++) {
        const size_t first = line / inner * count * inner + line % inner;
        int64_t result = integer_identity(p);
        for (size_t i = 0; i < count; i++)
            result = join_integers(p->reduction, result,
                                   g8_load_element(in, p->dtype, first + i * inner));
        g8_store_element(out, p->dtype, line,
                         p->finish == G8_AS_MEAN && count ? result / (int64_t)count : result);
    }
}

/* `out` has each line's largest. `spare` has room for the input, which it may be, and the output.
 */
static void log_sum_exp(const g8_elementwise_kernels *kernels, g8_lines lines, const float *in,
                        float *spare, float *out) {
    const size_t results = (size_t)lines.outer * lines.inner;
    float *sums = spare + results * lines.count;
    for (size_t i = 0; i < results; i++)
        out[i] = g8_is_finite(out[i]) ? out[i] : 0.0f;
    if (lines.count)
        g8_apply_to_lines(kernels, G8_SUBTRACT, lines, in, out, spare);
    kernels->unary[G8_EXP](spare, spare, results * lines.count);
    g8_reduce_lines(kernels, G8_REDUCE_SUM, lines, spare, sums);
    kernels->unary[G8_LOG](sums, sums, results);
    for (size_t i = 0; i < results; i++)
        out[i] += sums[i];
}

bool g8_run_reduce(const void *params, const g8_call *call) {
    const g8_reduce_params *p = params;
    const g8_elementwise_kernels *kernels = &call->kernels->elementwise;
    const void *in = p->rank ? call->scratch : call->inputs[0];
    if (p->rank)
        line_up(p, call);
    if (p->dtype != G8_FLOAT32) {
        reduce_integers(p, in, call->outputs[0]);
        return true;
    }
    float *out = call->outputs[0];
    const size_t results = (size_t)p->lines.outer * p->lines.inner;
    g8_reduce_lines(kernels, (g8_reduction)p->reduction, p->lines, p->lines.count ? in : out, out);
    if (p->finish == G8_AS_MEAN)
        g8_apply_number(kernels, G8_DIVIDE, out, results, (float)p->lines.count);
    else if (p->finish == G8_AS_LOG_SUM_EXP)
        log_sum_exp(kernels, p->lines, in, call->scratch, out);
    else if (p->finish != G8_AS_REDUCED)
        kernels->unary[p->finish == G8_AS_ROOT ? G8_SQRT : G8_LOG](out, out, results);
    return true;
}
