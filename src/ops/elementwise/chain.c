#include "ops/elementwise/chain.h"

#include <string.h>

#include "ops/axes.h"

g8_attribute g8_chain_attribute(const g8_formula *formula) {
    return (g8_attribute){"steps", G8_FLOATS,
                          formula->count * sizeof(g8_formula_step) / sizeof(float), formula->steps};
}

static g8_status prepare_chain(g8_prepare *prepare) {
    for (size_t i = 0; i < prepare->input_count; i++)
        G8_TRY(g8_expect_dtype(prepare, i, G8_FLOAT32, "input"));
    const g8_attribute *steps = g8_find_attribute(prepare->attributes, "steps", G8_FLOATS);
    g8_formula formula = {.count = g8_attribute_bytes(steps) / sizeof(g8_formula_step)};
    memcpy(formula.steps, steps->data, g8_attribute_bytes(steps));
    return g8_plan_formula(prepare, &formula, G8_FLOAT32);
}

#define CHAIN(count)                                                                               \
    {                                                                                              \
        .name = "Arithmetic", .inputs = (count), .outputs = 1, .attributes = "steps",              \
        .prepare = prepare_chain, .axes = g8_broadcast_axes, .runner = G8_FORMULA_RUNNER           \
    }

const g8_op *g8_chain_op(size_t input_count) {
    static const g8_op OPS[G8_CHAIN_INPUTS] = {CHAIN(1), CHAIN(2), CHAIN(3), CHAIN(4),
                                               CHAIN(5), CHAIN(6), CHAIN(7), CHAIN(8)};
    return &OPS[input_count - 1];
}
