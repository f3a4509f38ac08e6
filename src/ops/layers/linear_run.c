#include "ops/layers/linear_run.h"

#include "base/sizes.h"

bool g8_run_linear(const void *params, const g8_call *call) {
    const g8_linear_params *linear = params;
    const g8_product *product = call->weights;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    const float **rows = g8_scratch_at(call, linear->pointers);
    const size_t groups = product->groups, start = call->task * linear->task_rows;
    const size_t end = g8_min(start + linear->task_rows, linear->rows);
    for (size_t first = start; first < end; first += linear->block_rows) {
        g8_product_job job = {.rows = rows,
                              .count = g8_min(end - first, linear->block_rows),
                              .out_stride = groups * product->outputs};
        for (; job.group < groups; job.group++) {
            for (size_t i = 0; i < job.count; i++)
                rows[i] = x + ((first + i) * groups + job.group) * product->inputs;
            job.out = y + (first * groups + job.group) * product->outputs;
            g8_product_run(product, &linear->scratch, call, &job);
        }
    }
    return true;
}
