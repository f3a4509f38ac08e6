/* Writing formulas, and laying them out for given shapes. */
#ifndef G8_OPS_ELEMENTWISE_FORMULA_H
#define G8_OPS_ELEMENTWISE_FORMULA_H

#include "ops/arguments.h"
#include "ops/elementwise/any_dtype_run.h"

#define G8_FORMULA_RUNNER                                                                          \
    G8_RUNNER(g8_run_formula, g8_formula_params, "ops/elementwise/formula_run")
#define G8_ANY_DTYPE_RUNNER                                                                        \
    G8_RUNNER(g8_run_any_dtype, g8_formula_params, "ops/elementwise/any_dtype_run")

/* Step i writes register i. The last step is the result, and uses every other. */
typedef struct g8_formula {
    size_t count; /* past G8_FORMULA_STEPS if it did not fit */
    g8_formula_step steps[G8_FORMULA_STEPS];
} g8_formula;

static inline g8_formula_term g8_input_term(size_t index) {
    return (g8_formula_term){.place = (uint32_t)index};
}

static inline g8_formula_term g8_number_term(float number) {
    return (g8_formula_term){.place = G8_IN_NUMBER, .number = number};
}

/* These append a step, and return its result. */
g8_formula_term g8_binary(g8_formula *formula, uint32_t function, g8_formula_term a,
                          g8_formula_term b);
g8_formula_term g8_unary(g8_formula *formula, uint32_t function, g8_formula_term x);

/* Broadcasts the node's inputs to output 0, of this dtype, and chooses the run half. */
g8_status g8_plan_formula(g8_prepare *prepare, const g8_formula *formula, g8_dtype dtype);

/* Whether each element of its output comes from the inputs' elements that broadcast there. */
bool g8_is_element_wise(const g8_op *op);

/* A node of one of arithmetic.c's operators, with its inputs as terms of a formula. */
typedef struct g8_arithmetic_node {
    const g8_op *op;
    g8_attributes attributes;
    const g8_formula_term *inputs[G8_FORMULA_INPUTS]; /* NULL for one that is absent */
    size_t input_count;
} g8_arithmetic_node;

bool g8_is_arithmetic(const g8_op *op);

/* Whether the attribute "approximate" is absent, "none" or "tanh". */
bool g8_has_valid_approximation(g8_attributes attributes);

/* Appends the operator's steps, at least one, and returns the last one's result. */
g8_formula_term g8_append_operator(g8_formula *formula, const g8_arithmetic_node *use);

#endif
