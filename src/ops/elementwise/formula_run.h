/* Formulas: a few steps of element-wise arithmetic over inputs that broadcast. Every element-wise
 * operator is one, and so is a fused chain of them.
 *
 * The output is a stack of planes of rows and columns, cut into tiles small enough that a step's
 * result stays in cache. A step works only along the axes on which its operands vary. */
#ifndef G8_OPS_ELEMENTWISE_FORMULA_RUN_H
#define G8_OPS_ELEMENTWISE_FORMULA_RUN_H

#include "ops/run.h"

enum { G8_FORMULA_INPUTS = 32, G8_FORMULA_STEPS = 48 };

/* Where a term lies: below G8_IN_REGISTER, in that input. */
enum { G8_IN_REGISTER = G8_FORMULA_INPUTS, G8_IN_NUMBER = G8_IN_REGISTER + G8_FORMULA_STEPS };

enum { G8_ALONG_COLUMNS = 1, G8_ALONG_ROWS = 2 };

typedef struct g8_formula_term {
    uint32_t place;
    uint32_t varies; /* G8_ALONG_ bits */
    float number;
} g8_formula_term;

/* A function of one operand has it twice. The last step writes the output. */
typedef struct g8_formula_step {
    uint32_t function;
    uint32_t target; /* a register */
    g8_formula_term a, b;
} g8_formula_step;

typedef struct g8_formula_input {
    uint32_t dtype;
    uint32_t varies;
} g8_formula_input;

/* What follows it: the steps, the inputs, and for each axis of the stack of planes, innermost
 * first, its size and then each input's stride. */
typedef struct g8_formula_params {
    uint32_t steps, inputs, stack_rank;
    uint32_t planes, rows, columns;
    uint32_t tile_rows, tile_columns; /* a tile has whole rows, or part of one */
    uint32_t dtype;                   /* of the output */
} g8_formula_params;

typedef struct g8_formula_tile {
    size_t plane, row, column;
    size_t rows, columns;
    size_t offset; /* in the output */
} g8_formula_tile;

G8_INLINE const g8_formula_step *g8_formula_steps(const g8_formula_params *formula) {
    return (const g8_formula_step *)(formula + 1);
}

G8_INLINE const g8_formula_input *g8_formula_inputs(const g8_formula_params *formula) {
    return (const g8_formula_input *)(g8_formula_steps(formula) + formula->steps);
}

G8_INLINE g8_formula_tile g8_first_tile(const g8_formula_params *formula) {
    return (g8_formula_tile){.rows = formula->tile_rows, .columns = formula->tile_columns};
}

/* Returns false after the last. */
G8_INLINE bool g8_next_tile(const g8_formula_params *formula, g8_formula_tile *tile) {
    tile->offset += tile->rows * tile->columns;
    tile->column += tile->columns;
    if (tile->column == formula->columns) {
        tile->column = 0;
        tile->row += tile->rows;
    }
    if (tile->row == formula->rows) {
        tile->row = 0;
        tile->plane++;
    }
    const size_t rows = formula->rows - tile->row, columns = formula->columns - tile->column;
    tile->rows = rows < formula->tile_rows ? rows : formula->tile_rows;
    tile->columns = columns < formula->tile_columns ? columns : formula->tile_columns;
    return tile->plane < formula->planes;
}

/* The distance between rows of something that varies so. */
G8_INLINE size_t g8_row_stride(uint32_t varies, size_t columns) {
    return !(varies & G8_ALONG_ROWS) ? 0 : varies & G8_ALONG_COLUMNS ? columns : 1;
}

/* The element of an input at which the tile starts. Its part of the tile is dense. */
G8_INLINE size_t g8_tile_start(const g8_formula_params *formula, const g8_formula_tile *tile,
                               size_t input) {
    const uint32_t varies = g8_formula_inputs(formula)[input].varies;
    const uint32_t *axis = (const uint32_t *)(g8_formula_inputs(formula) + formula->inputs);
    size_t start = tile->row * g8_row_stride(varies, formula->columns) +
                   (varies & G8_ALONG_COLUMNS ? tile->column : 0);
    for (uint32_t rest = (uint32_t)tile->plane; rest; rest /= axis[0], axis += 1 + formula->inputs)
        start += (size_t)(rest % axis[0]) * axis[1 + input];
    return start;
}

/* For float32 throughout, and the functions of g8_function. */
g8_run_fn g8_run_formula;

#endif
