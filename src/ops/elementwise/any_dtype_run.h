/* Formulas over elements of any dtype (ops/elements.h): integers, bools, comparisons and casts. Of
 * g8_function it has what g8_any_dtype_supports names, on integers, which wrap. */
#ifndef G8_OPS_ELEMENTWISE_ANY_DTYPE_RUN_H
#define G8_OPS_ELEMENTWISE_ANY_DTYPE_RUN_H

#include "ops/elementwise/formula_run.h"

/* The most elements in a tile. */
enum { G8_ANY_DTYPE_TILE = 64 };

typedef enum g8_any_dtype_function {
    G8_EQUAL = G8_BINARY_END,
    G8_LESS,
    G8_LESS_OR_EQUAL,
    G8_REMAINDER, /* with the sign of a */
    G8_MODULO,    /* with the sign of b */
    /* The same five on floats, in the same order, and the power. */
    G8_FLOAT_EQUAL,
    G8_FLOAT_LESS,
    G8_FLOAT_LESS_OR_EQUAL,
    G8_FLOAT_REMAINDER,
    G8_FLOAT_MODULO,
    G8_FLOAT_POWER,
    G8_KEEP_IF, /* b ? a : 0 */
    G8_DROP_IF, /* b ? 0 : a */
    G8_DIFFERS,
    G8_TO_FLOAT,
    G8_TO_INTEGER
} g8_any_dtype_function;

static inline bool g8_any_dtype_supports(uint32_t function) {
    return function <= G8_RELU || (function >= G8_ADD && function <= G8_PRELU) ||
           function == G8_POWER || function >= G8_EQUAL;
}

/* A term's `number` stands for its bits. Scratch has two tiles before the registers. */
g8_run_fn g8_run_any_dtype;

#endif
