/* Sums of products of tensors, and their algebra: substitution, cost, and writing out in pairs. */
#ifndef G8_GRAPH_PASSES_FORMULA_H
#define G8_GRAPH_PASSES_FORMULA_H

#include "graph/passes/writer.h"

/* The cost of a formula that cannot be split within the limit on rank. */
#define G8_IMPOSSIBLE 1e300

typedef struct g8_factor {
    g8_id value;
    g8_tensor estimate;
    const char *reader; /* the name of the node that it came with */
    bool is_constant;
} g8_factor;

/* Labels are letters. One that only the output has is an axis of size 1. */
typedef struct g8_formula {
    g8_equation equation;
    g8_factor factors[G8_MAX_OPERANDS];
} g8_formula;

g8_tensor g8_formula_shape(const g8_formula *formula);

/* Whether it sums over a constant and one other factor, and so will become a Linear layer. */
bool g8_is_layer(const g8_formula *formula);

/* Puts `source`'s factors wherever `formula` has `value`. After false, `formula` is no good. */
bool g8_substitute(g8_formula *formula, g8_id value, const g8_formula *source);

/* The work of what g8_write_formula would write, in visits to one float. */
double g8_formula_cost(const g8_formula *formula);

/* For a formula whose cost is not G8_IMPOSSIBLE. Returns its value. */
g8_id g8_write_formula(g8_writer *writer, const g8_formula *formula);

#endif
