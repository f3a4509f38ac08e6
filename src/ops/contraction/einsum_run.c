#include "ops/contraction/einsum_run.h"

#include <string.h>

#include "base/sizes.h"
#include "ops/movement/matrix_run.h"

/* Four outputs side by side; the compiler uses scalars where the CPU has no such vector. */
typedef float quad __attribute__((vector_size(16)));
enum { QUAD = 4, MOST_QUADS = 4 };

static size_t offset_at(const g8_loop_nest *loops, size_t iteration, size_t side) {
    size_t offset = 0;
    uint32_t rest = (uint32_t)iteration;
    for (size_t i = loops->count; rest && i--; rest /= loops->axes[i].size)
        offset += (size_t)(rest % loops->axes[i].size) * loops->axes[i].stride[side];
    return offset;
}

static const float *operand(const g8_contraction *step, const g8_call *call, size_t side) {
    static const float ONE = 1.0f;
    if (step->location[side] == G8_AT_INPUT)
        return call->inputs[step->at[side]];
    return step->location[side] == G8_AT_ONE ? &ONE : (const float *)call->scratch + step->at[side];
}

size_t g8_count_tiles(const g8_contraction *step) {
    return g8_divide_up(step->columns.size, step->tile_columns) * step->outer.iterations *
           g8_divide_up(step->rows.size, step->tile_rows);
}

g8_result_tiles g8_task_tiles(const g8_contraction *step, const g8_call *call, size_t tasks) {
    const size_t count = g8_count_tiles(step), share = g8_divide_up(count, tasks);
    float *result = step->location[G8_RESULT] == G8_AT_OUTPUT
                        ? call->outputs[0]
                        : (float *)call->scratch + step->at[G8_RESULT];
    return (g8_result_tiles){
        .step = step,
        .first = {operand(step, call, G8_LEFT), operand(step, call, G8_RIGHT), result, 0, 0},
        .next = call->task * share,
        .end = g8_min(count, (call->task + 1) * share)};
}

bool g8_next_result_tile(g8_result_tiles *tiles, g8_result_tile *tile) {
    if (tiles->next >= tiles->end)
        return false;
    const g8_contraction *step = tiles->step;
    const size_t index = tiles->next++, blocks = g8_divide_up(step->rows.size, step->tile_rows);
    const size_t row = index % blocks * step->tile_rows,
                 iteration = index / blocks % step->outer.iterations;
    const size_t column = index / blocks / step->outer.iterations * step->tile_columns;
    size_t offsets[G8_SIDES];
    for (size_t side = 0; side < G8_SIDES; side++)
        offsets[side] = offset_at(&step->outer, iteration, side) + row * step->rows.stride[side] +
                        column * step->columns.stride[side];
    *tile = (g8_result_tile){.left = tiles->first.left + offsets[G8_LEFT],
                             .right = tiles->first.right + offsets[G8_RIGHT],
                             .result = tiles->first.result + offsets[G8_RESULT],
                             .rows = g8_min(step->tile_rows, step->rows.size - row),
                             .columns = g8_min(step->tile_columns, step->columns.size - column)};
    return true;
}

/* A line of an operand is a row of these matrices, and a summed place a column. */
static g8_strides strides_of(const g8_contraction *step, size_t side) {
    const g8_contraction_axis *axis = side == G8_LEFT ? &step->rows : &step->columns;
    return (g8_strides){axis->stride[side], step->depth.stride[side]};
}

static void gather(const g8_kernels *kernels, const g8_contraction *step,
                   const g8_operand_lines *lines, float *out, g8_strides to) {
    const g8_strides from = strides_of(step, lines->side);
    for (size_t place = lines->from, run = 0; place < lines->to; place += run) {
        const size_t along = place % step->depth.size;
        const size_t offset = offset_at(&step->sums, place / step->depth.size, lines->side);
        run = g8_min(step->depth.size - along, lines->to - place);
        g8_copy_matrix(kernels, lines->first + offset + along * from.column, from, lines->count,
                       run, out + (place - lines->from) * to.column, to);
    }
}

void g8_point_at_lines(const g8_kernels *kernels, const g8_contraction *step,
                       const g8_operand_lines *lines, float *room, const float **pointers) {
    const g8_strides from = strides_of(step, lines->side), dense = {lines->to - lines->from, 1};
    const bool in_place = step->sums.iterations == 1 && from.column == 1;
    if (!in_place)
        gather(kernels, step, lines, room, dense);
    for (size_t i = 0; i < lines->count; i++)
        pointers[i] = in_place ? lines->first + i * from.row + lines->from : room + i * dense.row;
}

void g8_scatter_tile(const g8_kernels *kernels, const g8_contraction *step,
                     const g8_result_tile *tile, const float *dense) {
    g8_copy_matrix(kernels, dense, (g8_strides){tile->columns, 1}, tile->rows, tile->columns,
                   tile->result,
                   (g8_strides){step->rows.stride[G8_RESULT], step->columns.stride[G8_RESULT]});
}

static void pack_columns(const g8_kernels *kernels, const g8_contraction *step,
                         const g8_result_tile *tile, float *packed) {
    const size_t depth = (size_t)step->sums.iterations * step->depth.size, panel = kernels->panel;
    for (size_t column = 0; column < tile->columns; column += panel) {
        const g8_operand_lines lines = {G8_RIGHT,
                                        tile->right + column * step->columns.stride[G8_RIGHT],
                                        g8_min(panel, tile->columns - column), 0, depth};
        if (lines.count < panel)
            memset(packed + column * depth, 0, panel * depth * sizeof(float));
        gather(kernels, step, &lines, packed + column * depth, (g8_strides){1, panel});
    }
}

static void multiply_tiles(g8_result_tiles *tiles, const g8_call *call) {
    const g8_contraction *step = tiles->step;
    const g8_kernels *kernels = call->kernels;
    const size_t depth = (size_t)step->sums.iterations * step->depth.size;
    float *scratch = call->scratch, *zeros = scratch + step->zeros_at;
    memset(zeros, 0, g8_round_up(step->tile_columns, kernels->panel) * sizeof(float));
    const float *rows[G8_MAX_TILE_ROWS];
    for (g8_result_tile tile, last = {0}; g8_next_result_tile(tiles, &tile); last = tile) {
        if (tile.right != last.right || tile.columns != last.columns)
            pack_columns(kernels, step, &tile, scratch + step->packed_at);
        if (tile.left != last.left || tile.rows != last.rows)
            g8_point_at_lines(kernels, step,
                              &(g8_operand_lines){G8_LEFT, tile.left, tile.rows, 0, depth},
                              scratch + step->gathered_at, rows);
        const g8_matrix matrix = {scratch + step->packed_at, zeros, zeros, depth, tile.columns};
        if (step->columns.stride[G8_RESULT] == 1) {
            kernels->multiply_float(&matrix, rows, tile.rows, tile.result,
                                    step->rows.stride[G8_RESULT]);
        } else {
            kernels->multiply_float(&matrix, rows, tile.rows, scratch + step->tile_at,
                                    tile.columns);
            g8_scatter_tile(kernels, step, &tile, scratch + step->tile_at);
        }
    }
}

G8_INLINE quad load_quad(const float *first, size_t stride) {
    return (quad){first[0], first[stride], first[2 * stride], first[3 * stride]};
}

/* Sums `quads` quads of neighbouring outputs; with `quads` 0, one output. The caller passes
 * constants where it can, and inlining then makes the loads plain vector ones. */
G8_INLINE void sum_outputs(const g8_contraction *step, const float *left, size_t left_stride,
                           const float *right, size_t right_stride, float *result, size_t quads) {
    /* A lone term is added to -0, which changes no number and no zero's sign. */
    const float start = step->depth.size > 1 ? 0.0f : -0.0f;
    quad sums[MOST_QUADS];
#pragma GCC unroll 4
    for (size_t i = 0; i < MOST_QUADS; i++)
        sums[i] = (quad){start, start, start, start};
    float sum = start;
    for (size_t iteration = 0; iteration < step->sums.iterations; iteration++) {
        size_t a = iteration ? offset_at(&step->sums, iteration, G8_LEFT) : 0;
        size_t b = iteration ? offset_at(&step->sums, iteration, G8_RIGHT) : 0;
        for (size_t place = 0; place < step->depth.size; place++) {
            if (!quads)
                sum += left[a] * right[b];
#pragma GCC unroll 4
            for (size_t i = 0; i < quads; i++)
                sums[i] += load_quad(left + a + i * QUAD * left_stride, left_stride) *
                           load_quad(right + b + i * QUAD * right_stride, right_stride);
            a += step->depth.stride[G8_LEFT];
            b += step->depth.stride[G8_RIGHT];
        }
    }
    const size_t stride = step->columns.stride[G8_RESULT];
    if (!quads)
        *result = sum;
#pragma GCC unroll 4
    for (size_t i = 0; i < quads; i++) {
        const quad four = sums[i];
        if (stride == 1)
            memcpy(result + i * QUAD, &four, sizeof four);
        else
            for (size_t lane = 0; lane < QUAD; lane++)
                result[(i * QUAD + lane) * stride] = four[lane];
    }
}

G8_INLINE void sum_tile(const g8_contraction *step, const g8_result_tile *tile, size_t left_stride,
                        size_t right_stride) {
    const uint32_t *down = step->rows.stride;
    for (size_t row = 0; row < tile->rows; row++)
        for (size_t column = 0; column < tile->columns;) {
            const float *left = tile->left + row * down[G8_LEFT] + column * left_stride;
            const float *right = tile->right + row * down[G8_RIGHT] + column * right_stride;
            float *result =
                tile->result + row * down[G8_RESULT] + column * step->columns.stride[G8_RESULT];
            const size_t quads = (tile->columns - column) / QUAD;
            if (quads >= MOST_QUADS) {
                sum_outputs(step, left, left_stride, right, right_stride, result, MOST_QUADS);
                column += (size_t)MOST_QUADS * QUAD;
            } else if (quads) {
                sum_outputs(step, left, left_stride, right, right_stride, result, 1);
                column += QUAD;
            } else {
                sum_outputs(step, left, left_stride, right, right_stride, result, 0);
                column++;
            }
        }
}

void g8_contract_floats(const g8_contraction *step, const g8_call *call, size_t tasks) {
    g8_result_tiles tiles = g8_task_tiles(step, call, tasks);
    if (step->method == G8_BY_FLOAT_GEMM) {
        multiply_tiles(&tiles, call);
        return;
    }
    const size_t left = step->columns.stride[G8_LEFT], right = step->columns.stride[G8_RIGHT];
    for (g8_result_tile tile; g8_next_result_tile(&tiles, &tile);)
        if (left == 1 && right == 1)
            sum_tile(step, &tile, 1, 1);
        else if (left == 1 && right == 0)
            sum_tile(step, &tile, 1, 0);
        else
            sum_tile(step, &tile, left, right);
}

bool g8_run_einsum(const void *params, const g8_call *call) {
    const g8_einsum_params *einsum = params;
    if (!einsum->step_count)
        memset(call->outputs[0], 0, einsum->elements * sizeof(float));
    for (size_t i = 0; i < einsum->step_count; i++)
        g8_contract_floats(&einsum->steps[i], call, einsum->tasks);
    return true;
}
