#include "ops/reduction/softmax_run.h"

static void softmax(const g8_elementwise_kernels *kernels, bool logarithm, g8_lines lines,
                    const float *in, float *totals, float *out) {
    const size_t results = (size_t)lines.outer * lines.inner;
    float *powers = logarithm ? totals + results : out;
    g8_fold_lines(kernels, G8_FOLD_MAX, lines, in, totals);
    g8_apply_to_lines(kernels, G8_SUBTRACT, lines, in, totals, out);
    kernels->unary[G8_EXP](out, powers, results * lines.count);
    g8_fold_lines(kernels, G8_FOLD_SUM, lines, powers, totals);
    if (logarithm)
        kernels->unary[G8_LOG](totals, totals, results);
    g8_apply_to_lines(kernels, logarithm ? G8_SUBTRACT : G8_DIVIDE, lines, out, totals, out);
}

/* A line of zeros stays one. */
static void make_unit(const g8_elementwise_kernels *kernels, bool squares, g8_lines lines,
                      const float *in, float *norms, float *out) {
    g8_fold_lines(kernels, squares ? G8_FOLD_SQUARES : G8_FOLD_SIZES, lines, in, norms);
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
