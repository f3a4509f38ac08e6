#include "ops/contraction/integer_einsum_run.h"

#include <string.h>

#include "base/sizes.h"

/* Byte offsets into the scratch. */
typedef struct layout {
    size_t gathered, rounded, weights, packed, scale, zeros;
    size_t rows, row_scale, zero_point, workspace, tile, total;
} layout;

static layout lay_out(const g8_kernels *kernels, size_t depth) {
    const size_t rows = G8_MAX_TILE_ROWS, columns = G8_INTEGER_TILE_COLUMNS;
    const size_t padded_rows = g8_round_up(rows, kernels->panel);
    const size_t padded_columns = g8_round_up(columns, kernels->panel);
    depth = g8_min(depth, G8_INTEGER_DEPTH);
    layout at = {0};
    at.gathered = g8_append(&at.total, rows * depth * sizeof(float));
    at.rounded = g8_append(&at.total, rows * depth * sizeof(int16_t));
    at.weights = g8_append(&at.total, columns * depth);
    at.packed = g8_append(&at.total, kernels->products[G8_DENSE_8].packed_size(columns, depth, 0));
    at.scale = g8_append(&at.total, padded_columns * sizeof(float));
    at.zeros = g8_append(&at.total, padded_columns * sizeof(float));
    at.rows = g8_append(&at.total, padded_rows * g8_round_up(depth, kernels->row_unit));
    at.row_scale = g8_append(&at.total, padded_rows * sizeof(float));
    at.zero_point = g8_append(&at.total, padded_rows * sizeof(int32_t));
    at.workspace = g8_append(&at.total, kernels->products[G8_DENSE_8].workspace_size(rows, depth));
    at.tile = g8_append(&at.total, rows * columns * sizeof(float));
    return at;
}

size_t g8_integer_scratch(const g8_kernels *kernels, size_t depth) {
    return lay_out(kernels, depth).total;
}

/* One task's work on the summed places [from, to) of a step. */
typedef struct job {
    const g8_kernels *kernels;
    const g8_contraction *step;
    uint8_t *scratch;
    layout at;
    size_t from, to;
} job;

static void *part(const job *work, size_t offset) {
    return work->scratch + offset;
}

static void narrow(const int16_t *restrict wide, size_t count, int8_t *restrict bytes) {
    enum { BLOCK = 16 }; /* a fixed count, which compilers vectorise at -O2 */
    size_t done = 0;
    for (; done + BLOCK <= count; done += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            bytes[done + i] = (int8_t)wide[done + i];
    for (; done < count; done++)
        bytes[done] = (int8_t)wide[done];
}

static void quantize_columns(const job *work, const g8_result_tile *tile) {
    const g8_kernels *kernels = work->kernels;
    const size_t depth = work->to - work->from, stride = work->step->columns.stride[G8_RIGHT];
    int16_t *rounded = part(work, work->at.rounded);
    int8_t *weights = part(work, work->at.weights);
    float *scale = part(work, work->at.scale);
    const size_t padded = g8_round_up(tile->columns, kernels->panel);
    memset(scale, 0, padded * sizeof(float));
    memset(part(work, work->at.zeros), 0, padded * sizeof(float));
    for (size_t first = 0; first < tile->columns; first += G8_MAX_TILE_ROWS) {
        const g8_operand_lines lines = {G8_RIGHT, tile->right + first * stride,
                                        g8_min(G8_MAX_TILE_ROWS, tile->columns - first), work->from,
                                        work->to};
        const float *columns[G8_MAX_TILE_ROWS];
        g8_point_at_lines(kernels, work->step, &lines, part(work, work->at.gathered), columns);
        for (size_t i = 0; i < lines.count; i++) {
            scale[first + i] = kernels->round_weights(columns[i], depth, 127, rounded + i * depth);
            if (!g8_is_finite(scale[first + i]))
                memset(rounded + i * depth, 0, depth * sizeof(int16_t));
        }
        narrow(rounded, lines.count * depth, weights + first * depth);
    }
    kernels->products[G8_DENSE_8].pack(weights, tile->columns, depth, part(work, work->at.packed));
}

static void multiply_tile(const job *work, const g8_result_tile *tile) {
    const g8_kernels *kernels = work->kernels;
    const g8_contraction *step = work->step;
    const size_t depth = work->to - work->from;
    const size_t down = step->rows.stride[G8_RESULT], across = step->columns.stride[G8_RESULT];
    const bool in_place = across == 1 && !work->from;
    float *dense = part(work, work->at.tile);
    const g8_gemm gemm = {.matrix = {part(work, work->at.packed), part(work, work->at.scale),
                                     part(work, work->at.zeros), depth, tile->columns},
                          .rows = {part(work, work->at.rows), g8_round_up(depth, kernels->row_unit),
                                   tile->rows, part(work, work->at.row_scale),
                                   part(work, work->at.zero_point)},
                          .out = in_place ? tile->result : dense,
                          .out_stride = in_place ? down : tile->columns,
                          .workspace = part(work, work->at.workspace)};

    const g8_operand_lines lines = {G8_LEFT, tile->left, tile->rows, work->from, work->to};
    const float *rows[G8_MAX_TILE_ROWS];
    g8_point_at_lines(kernels, step, &lines, part(work, work->at.gathered), rows);
    kernels->quantize(rows, depth, (g8_quantizer){0}, &gemm.rows);
    kernels->products[G8_DENSE_8].multiply(&gemm);

    if (work->from) {
        for (size_t row = 0; row < tile->rows; row++)
            for (size_t column = 0; column < tile->columns; column++)
                tile->result[row * down + column * across] += dense[row * tile->columns + column];
    } else if (!in_place) {
        g8_scatter_tile(kernels, step, tile, dense);
    }
}

static void contract_integers(const g8_contraction *step, const g8_call *call, size_t tasks) {
    const size_t depth = (size_t)step->sums.iterations * step->depth.size;
    job work = {.kernels = call->kernels,
                .step = step,
                .scratch = (uint8_t *)call->scratch + step->gathered_at * sizeof(float),
                .at = lay_out(call->kernels, depth)};
    for (; work.from < depth; work.from = work.to) {
        work.to = g8_min(depth, work.from + G8_INTEGER_DEPTH);
        g8_result_tiles tiles = g8_task_tiles(step, call, tasks);
        for (g8_result_tile tile, last = {0}; g8_next_result_tile(&tiles, &tile); last = tile) {
            if (tile.right != last.right || tile.columns != last.columns)
                quantize_columns(&work, &tile);
            multiply_tile(&work, &tile);
        }
    }
}

bool g8_run_integer_einsum(const void *params, const g8_call *call) {
    const g8_einsum_params *einsum = params;
    if (!einsum->step_count)
        return g8_run_einsum(params, call);
    for (size_t i = 0; i < einsum->step_count; i++)
        if (einsum->steps[i].method == G8_BY_INTEGER_GEMM)
            contract_integers(&einsum->steps[i], call, einsum->tasks);
        else
            g8_contract_floats(&einsum->steps[i], call, einsum->tasks);
    return true;
}
