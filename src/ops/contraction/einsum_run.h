/* The run half of Einsum and MatMul: a list of contractions, each of one or two strided operands.
 *
 * Every sum starts from zero and takes its terms in the row-major order of the summed indices, as
 * the first operand has them. No method, size, block or kernel set changes that order. */
#ifndef G8_OPS_CONTRACTION_EINSUM_RUN_H
#define G8_OPS_CONTRACTION_EINSUM_RUN_H

#include "ops/run.h"

enum { G8_LEFT, G8_RIGHT, G8_RESULT, G8_SIDES };
enum { G8_MAX_LOOPS = 8, G8_MAX_TILE_ROWS = 48 };

/* Strides count floats, and are 0 on a side that does not have the axis. */
typedef struct g8_contraction_axis {
    uint32_t size;
    uint32_t stride[G8_SIDES];
} g8_contraction_axis;

/* Nested loops, the outermost first, that run `iterations` times in all. */
typedef struct g8_loop_nest {
    uint32_t count;
    uint32_t iterations;
    g8_contraction_axis axes[G8_MAX_LOOPS];
} g8_loop_nest;

typedef enum g8_contraction_method {
    G8_BY_LOOPS,
    G8_BY_FLOAT_GEMM,
    G8_BY_INTEGER_GEMM
} g8_contraction_method;

/* Where a side's floats lie. */
typedef enum g8_operand_location {
    G8_AT_INPUT,
    G8_AT_SCRATCH,
    G8_AT_OUTPUT,
    G8_AT_ONE
} g8_operand_location;

/* The result's axes are `outer`, `rows` and `columns`; the summed ones, `sums` and then `depth`. In
 * a GEMM the rows belong to the left side alone and the columns to the right. */
typedef struct g8_contraction {
    uint32_t method;
    uint32_t location[G8_SIDES];
    uint32_t at[G8_SIDES]; /* which input, or how many floats into the scratch */
    g8_loop_nest outer;
    g8_contraction_axis rows;
    g8_contraction_axis columns;
    g8_loop_nest sums;
    g8_contraction_axis depth;
    uint32_t tile_rows;
    uint32_t tile_columns;
    /* A GEMM's parts of the scratch, in floats. */
    uint32_t gathered_at;
    uint32_t packed_at;
    uint32_t zeros_at;
    uint32_t tile_at;
} g8_contraction;

typedef struct g8_einsum_params {
    uint32_t elements; /* of the output, which is zeros if there are no steps */
    uint32_t tasks;
    uint32_t step_count;
    g8_contraction steps[];
} g8_einsum_params;

g8_run_fn g8_run_einsum;

/* What follows is shared with the integer GEMM. */

/* The unit of work: a block of rows and columns, at one iteration of the outer loops. */
typedef struct g8_result_tile {
    const float *left;
    const float *right;
    float *result;
    size_t rows;
    size_t columns;
} g8_result_tile;

/* The tiles [next, end) that are left for one task. Neighbours share their columns if they can. */
typedef struct g8_result_tiles {
    const g8_contraction *step;
    g8_result_tile first;
    size_t next;
    size_t end;
} g8_result_tiles;

size_t g8_count_tiles(const g8_contraction *step);
g8_result_tiles g8_task_tiles(const g8_contraction *step, const g8_call *call, size_t tasks);
bool g8_next_result_tile(g8_result_tiles *tiles, g8_result_tile *tile);

/* `count` rows (left) or columns (right) from `first` on, over the summed places [from, to). */
typedef struct g8_operand_lines {
    size_t side;
    const float *first;
    size_t count;
    size_t from;
    size_t to;
} g8_operand_lines;

/* Points `pointers` at each line's floats, dense: where they lie, or else in `room`. */
void g8_point_at_lines(const g8_kernels *kernels, const g8_contraction *step,
                       const g8_operand_lines *lines, float *room, const float **pointers);

/* Writes a tile's dense rows to their places in the result. */
void g8_scatter_tile(const g8_kernels *kernels, const g8_contraction *step,
                     const g8_result_tile *tile, const float *dense);

/* Runs this task's share of a step whose method is not the integer GEMM. */
void g8_contract_floats(const g8_contraction *step, const g8_call *call, size_t tasks);

#endif
