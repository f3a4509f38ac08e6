#include "ops/indexing/patterns_run.h"

#include <string.h>

#include "ops/elements.h"

bool g8_run_triangle(const void *params, const g8_call *call) {
    const g8_triangle_params *p = params;
    const size_t row_size = (size_t)p->columns * p->element_size;
    const size_t rows = (size_t)p->matrices * p->rows;
    char *out = call->outputs[0];
    if (out != call->inputs[0])
        memcpy(out, call->inputs[0], rows * row_size);
    for (size_t row = 0; row < rows; row++, out += row_size) {
        const int64_t edge = (int64_t)(row % p->rows) + p->diagonal + !p->upper;
        const size_t left = (edge < 0            ? 0
                             : edge > p->columns ? p->columns
                                                 : (size_t)edge) *
                            p->element_size;
        memset(p->upper ? out : out + left, 0, p->upper ? left : row_size - left);
    }
    return true;
}

bool g8_run_one_hot(const void *params, const g8_call *call) {
    const g8_one_hot_params *p = params;
    const int64_t depth = p->depth;
    const int64_t off = g8_load_element(call->inputs[2], p->dtype, 0);
    const int64_t on = g8_load_element(call->inputs[2], p->dtype, 1);
    for (size_t i = 0; i < (size_t)p->outer * p->depth * p->inner; i++)
        g8_store_element(call->outputs[0], p->dtype, i, off);
    for (size_t i = 0; i < (size_t)p->outer * p->inner; i++) {
        int64_t index = g8_load_element(call->inputs[0], p->index_dtype, i);
        index = p->index_dtype == G8_FLOAT32 ? g8_truncate(g8_element_as_float(index)) : index;
        index += index < 0 ? depth : 0;
        if (index >= 0 && index < depth)
            g8_store_element(call->outputs[0], p->dtype,
                             (i / p->inner * p->depth + (size_t)index) * p->inner + i % p->inner,
                             on);
    }
    return true;
}

bool g8_run_reversal(const void *params, const g8_call *call) {
    const g8_reversal_params *p = params;
    const size_t bytes = (size_t)p->slab * p->element_size;
    for (size_t sequence = 0; sequence < p->sequences; sequence++) {
        const int64_t length = g8_load_element(call->inputs[1], p->length_dtype, sequence);
        if (length < 0 || length > p->steps)
            return g8_report_fault(call, (g8_fault){"length", length, 0, p->steps});
        const size_t first = sequence * p->sequence_stride;
        for (size_t step = 0; step < p->steps; step++) {
            const size_t source = step < (size_t)length ? (size_t)length - 1 - step : step;
            memcpy((char *)call->outputs[0] + (first + step * p->step_stride) * bytes,
                   (const char *)call->inputs[0] + (first + source * p->step_stride) * bytes,
                   bytes);
        }
    }
    return true;
}
