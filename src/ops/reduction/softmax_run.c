#include "ops/reduction/softmax_run.h"

/* Each line's log of the sum of exp(x), where its largest x is 0. The terms that are 1 stay out of
 * the sum, or they would round a small result away. `logs` has room for two results and an input.
 */
static void log_totals(const g8_elementwise_kernels *kernels, g8_lines lines, const float *x,
                       float *logs) {
    const size_t results = (size_t)lines.outer * lines.inner, count = results * lines.count;
    float *rests = logs + results, *negated = rests + results;
    kernels->unary[G8_EXP](x, negated, count);
    kernels->unary[G8_NEGATE](negated, negated, count);
    g8_reduce_lines(kernels, G8_REDUCE_SUM, lines, negated, logs);
    g8_apply_number(kernels, G8_THRESHOLD, negated, count, -1.0f);
    g8_reduce_lines(kernels, G8_REDUCE_SUM, lines, negated, rests);
    for (size_t i = 0; i < results; i++)
        logs[i] = (g8_round(rests[i] - logs[i]) - 1.0f) - rests[i];
    kernels->unary[G8_LOG1P](logs, logs, results);
}

static void softmax(const g8_elementwise_kernels *kernels, bool logarithm, g8_lines lines,
                    const float *in, float *totals, float *out) {
    g8_reduce_lines(kernels, G8_REDUCE_MAX, lines, in, totals);
    g8_apply_to_lines(kernels, G8_SUBTRACT, lines, in, totals, out);
    if (logarithm) {
        log_totals(kernels, lines, out, totals);
    } else {
        kernels->unary[G8_EXP](out, out, (size_t)lines.outer * lines.count * lines.inner);
        g8_reduce_lines(kernels, G8_REDUCE_SUM, lines, out, totals);
    }
    g8_apply_to_lines(kernels, logarithm ? G8_SUBTRACT : G8_DIVIDE, lines, out, totals, out);
}

/* A line of zeros stays one. */
static void make_unit(const g8_elementwise_kernels *kernels, bool squares, g8_lines lines,
                      const float *in, float *norms, float *out) {
    g8_reduce_lines(kernels, squares ? G8_REDUCE_SQUARES : G8_REDUCE_ABS, lines, in, norms);
    for (size_t i = 0; i < (size_t)lines.outer * lines.inner; i++)
        norms[i] = norms[i] == 0.0f ? 1.0f : squares ? g8_sqrt(norms[i]) : norms[i];
    g8_apply_to_lines(kernels, G8_DIVIDE, lines, in, norms, out);
}

bool g8_run_softmax(const void *params, const g8_call *call) {
    const g8_softmax_params *p = params;
    const g8_elementwise_kernels *kernels = &call->kernels->elementwise;
    for (size_t first = 0; first < p->lines.outer;) {
        const g8_lines part = g8_next_lines(p->lines, first);
        const size_t offset = first * part.count * part.inner;
        const float *in = (const float *)call->inputs[0] + offset;
        float *out = (float *)call->outputs[0] + offset;
        if (p->scaling <= G8_LOG_SOFTMAX)
            softmax(kernels, p->scaling == G8_LOG_SOFTMAX, part, in, call->scratch, out);
        else
            make_unit(kernels, p->scaling == G8_UNIT_L2, part, in, call->scratch, out);
        first += part.outer;
    }
    return true;
}
