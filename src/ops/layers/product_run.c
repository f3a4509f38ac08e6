#include "ops/layers/product_run.h"

static const float *const *sanitize_rows(const g8_product *product,
                                         const g8_product_scratch *scratch, const g8_call *call,
                                         const g8_product_job *job) {
    const float *balance = g8_product_balance(product, call);
    const float **rows = g8_scratch_at(call, scratch->pointers);
    float *sanitized = g8_scratch_at(call, scratch->sanitized);
    const size_t depth = product->inputs;
    for (size_t first = 0, end; first < job->count; first = end) {
        /* Without a balance, rows that follow one another in memory are as one. */
        end = first;
        do
            rows[end] = sanitized + end * depth;
        while (++end < job->count && !balance && job->rows[end] == job->rows[end - 1] + depth);
        call->kernels->sanitize(job->rows[first], balance, (end - first) * depth,
                                sanitized + first * depth);
    }
    return rows;
}

/* With 16 bits on either side: the sums of each pair of byte planes, joined afterwards. */
static void multiply_planes(const g8_product *product, int32_t *sums, const g8_call *call,
                            const g8_product_job *job, g8_gemm *gemm) {
    const size_t row_planes = product->activations / 8;
    const size_t plane_sums = gemm->rows.count * product->outputs;
    gemm->out_stride = product->outputs;
    gemm->raw = true;
    for (size_t plane = 0; plane < product->planes; plane++) {
        gemm->out = sums + plane * plane_sums;
        call->kernels->products[product->form].multiply(gemm);
        gemm->matrix.weights = (const char *)gemm->matrix.weights + product->plane_size;
    }
    g8_planes planes = {.weight_scale = gemm->matrix.scale,
                        .bias = gemm->matrix.bias,
                        .row_scale = gemm->rows.scale,
                        .row_planes = row_planes,
                        .rows = job->count,
                        .outputs = product->outputs,
                        .out_stride = job->out_stride};
    for (size_t a = 0; a < row_planes; a++)
        for (size_t w = 0; w < product->planes; w++)
            planes.sums[a][w] = sums + w * plane_sums + a * product->outputs;
    call->kernels->join_planes(&planes, job->out);
}

/* Shows the rows to the observer, and returns them as the product takes them. */
static inline const float *const *take_rows(const g8_product *product,
                                            const g8_product_scratch *scratch, const g8_call *call,
                                            const g8_product_job *job) {
    if (call->observer) {
        const g8_observed_rows observed = {product->index, job->group, job->rows, job->count,
                                           product->inputs};
        call->observer->observe(call->observer, &observed);
    }
    return product->sanitizes ? sanitize_rows(product, scratch, call, job) : job->rows;
}

void g8_product_quantize(const g8_product *product, const g8_product_scratch *scratch,
                         const g8_call *call, const g8_product_job *job, g8_gemm *gemm) {
    const g8_kernels *kernels = call->kernels;
    const float *const *rows = take_rows(product, scratch, call, job);
    const size_t spare = kernels->row_unit - 1; /* the unit is a power of two */
    *gemm = (g8_gemm){.matrix = g8_product_matrix(product, call, job->group),
                      .rows = {.data = g8_scratch_at(call, scratch->bytes),
                               .stride = (product->inputs + spare) & ~spare,
                               .count = job->count * (product->activations / 8),
                               .scale = g8_scratch_at(call, scratch->scales),
                               .zero_point = g8_scratch_at(call, scratch->zero_points)},
                      .out = job->out,
                      .out_stride = job->out_stride,
                      .workspace = g8_scratch_at(call, scratch->workspace),
                      .backward = job->backward};
    if (job->windows)
        kernels->quantize_windows(job->windows, product->quantizer, &gemm->rows);
    else if (product->activations == 8)
        kernels->quantize(rows, product->inputs, product->quantizer, &gemm->rows);
    else
        kernels->quantize_16(rows, product->inputs, product->quantizer, &gemm->rows);
}

void g8_product_run(const g8_product *product, const g8_product_scratch *scratch,
                    const g8_call *call, const g8_product_job *job) {
    if (product->activations == 32) {
        const g8_matrix matrix = g8_product_matrix(product, call, job->group);
        const float *const *rows = take_rows(product, scratch, call, job);
        if (product->weight_only_bits)
            call->kernels->multiply_weight_only(&(g8_weight_only){matrix, product->weight_only_bits,
                                                                  NULL, 0, rows, job->count,
                                                                  job->out, job->out_stride});
        else
            call->kernels->multiply_float(&matrix, rows, job->count, job->out, job->out_stride);
        return;
    }
    g8_gemm gemm;
    g8_product_quantize(product, scratch, call, job, &gemm);
    if (product->activations == 8 && product->planes == 1)
        call->kernels->products[product->form].multiply(&gemm);
    else
        multiply_planes(product, g8_scratch_at(call, scratch->sums), call, job, &gemm);
}
