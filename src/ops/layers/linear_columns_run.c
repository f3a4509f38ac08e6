#include "ops/layers/linear_columns_run.h"

#include <string.h>

#include "base/sizes.h"

bool g8_run_linear_columns(const void *params, const g8_call *call) {
    const g8_linear_columns_params *p = params;
    if (call->observer)
        return g8_run_linear(&p->by_rows, call);
    const g8_product *product = call->weights;
    const g8_kernels *kernels = call->kernels;
    const size_t inputs = product->inputs, outputs = product->outputs;
    const size_t start = call->task * p->by_rows.task_rows;
    const size_t end = g8_min(start + p->by_rows.task_rows, p->by_rows.rows);
    const float *x = call->inputs[0];
    float *y = call->outputs[0], *columns = g8_scratch_at(call, p->inputs);
    g8_columns job = {.matrix = g8_product_matrix(product, call, 0),
                      .quantizer = product->quantizer,
                      .balance = g8_product_balance(product, call),
                      .in = columns,
                      .out = g8_scratch_at(call, p->results)};
    for (size_t first = start; first < end; first += G8_LINEAR_LANES) {
        const size_t rows = g8_min(end - first, G8_LINEAR_LANES);
        job.count = g8_round_up(rows, kernels->lanes);
        if (rows < job.count)
            memset(columns, 0, inputs * job.count * sizeof(float));
        kernels->transpose(x + first * inputs, inputs, rows, inputs, columns, job.count);
        kernels->multiply_columns(&job);
        if (outputs == 1)
            memcpy(y + first, job.out, rows * sizeof(float));
        else
            kernels->transpose(job.out, job.count, outputs, rows, y + first * outputs, outputs);
    }
    return true;
}
