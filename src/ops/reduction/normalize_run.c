#include "ops/reduction/normalize_run.h"

bool g8_run_normalize(const void *params, const g8_call *call) {
    const g8_normalize_params *p = params;
    const g8_elementwise_kernels *kernels = &call->kernels->elementwise;
    const float count = (float)p->lines.count;
    float *means = p->outputs > 1 ? call->outputs[1] : NULL;
    float *inverses = p->outputs > 2 ? call->outputs[2] : NULL;
    float *totals = call->scratch;
    for (size_t first = 0; first < p->lines.outer;) {
        const g8_lines part = g8_next_lines(p->lines, first);
        const float *in = (const float *)call->inputs[0] + first * part.count;
        float *out = (float *)call->outputs[0] + first * part.count;
        if (p->centres) {
            float *mean = means ? means + first : totals;
            g8_reduce_lines(kernels, G8_REDUCE_SUM, part, in, mean);
            for (size_t i = 0; i < part.outer; i++)
                mean[i] /= count;
            g8_apply_to_lines(kernels, G8_SUBTRACT, part, in, mean, out);
            in = out;
        }
        g8_reduce_lines(kernels, G8_REDUCE_SQUARES, part, in, totals);
        for (size_t i = 0; i < part.outer; i++)
            totals[i] = g8_sqrt(totals[i] / count + p->epsilon);
        g8_apply_to_lines(kernels, G8_DIVIDE, part, in, totals, out);
        for (size_t i = 0; inverses && i < part.outer; i++)
            inverses[first + i] = 1.0f / totals[i];
        first += part.outer;
    }

    if (!p->scales)
        return true;
    const g8_formula_params *formula = (const g8_formula_params *)(p + 1);
    const void *inputs[] = {call->outputs[0], call->inputs[1],
                            formula->inputs > 2 ? call->inputs[2] : NULL};
    g8_call scaling = *call;
    scaling.inputs = inputs;
    return g8_run_formula(formula, &scaling);
}
