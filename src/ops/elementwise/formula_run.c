#include "ops/elementwise/formula_run.h"

static size_t count_of(uint32_t varies, const g8_formula_tile *tile) {
    return (varies & G8_ALONG_ROWS ? tile->rows : 1) *
           (varies & G8_ALONG_COLUMNS ? tile->columns : 1);
}

static void run_step(const g8_elementwise_kernels *kernels, const g8_formula_step *step,
                     const float *const *places, const g8_formula_tile *tile, float *out) {
    const float *a = step->a.place == G8_IN_NUMBER ? &step->a.number : places[step->a.place];
    const float *b = step->b.place == G8_IN_NUMBER ? &step->b.number : places[step->b.place];
    const uint32_t of_a = step->a.varies, of_b = step->b.varies;
    if (step->function < G8_UNARY_END) {
        kernels->unary[step->function](a, out, count_of(of_a, tile));
    } else if (of_a == of_b || !of_a || !of_b) {
        const g8_binary_operands flat = {
            {a, 0, of_a < of_b}, {b, 0, of_b < of_a}, out, 1, count_of(of_a | of_b, tile)};
        g8_apply(kernels, (g8_function)step->function, &flat);
    } else {
        const g8_binary_operands rows = {
            {a, g8_row_stride(of_a, tile->columns), of_a == G8_ALONG_ROWS},
            {b, g8_row_stride(of_b, tile->columns), of_b == G8_ALONG_ROWS},
            out,
            tile->rows,
            tile->columns};
        g8_apply(kernels, (g8_function)step->function, &rows);
    }
}

bool g8_run_formula(const void *params, const g8_call *call) {
    const g8_formula_params *formula = params;

    const g8_formula_step *steps = g8_formula_steps(formula);
    const size_t register_size = (size_t)formula->tile_rows * formula->tile_columns;
    const float *places[G8_IN_NUMBER];
    g8_formula_tile tile = g8_first_tile(formula);
    do {
        for (size_t i = 0; i < formula->inputs; i++)
            if (call->inputs[i])
                places[i] = (const float *)call->inputs[i] + g8_tile_start(formula, &tile, i);
        for (size_t i = 0; i < formula->steps; i++) {
            float *out = i + 1 < formula->steps
                             ? (float *)call->scratch + steps[i].target * register_size
                             : (float *)call->outputs[0] + tile.offset;
            run_step(&call->kernels->elementwise, &steps[i], places, &tile, out);
            places[G8_IN_REGISTER + steps[i].target] = out;
        }
    } while (g8_next_tile(formula, &tile));
    return true;
}
