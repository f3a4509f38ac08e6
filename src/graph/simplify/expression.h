/* Sums of products of tensors, and their algebra: substitution, cost, and writing out in pairs. */
#ifndef G8_GRAPH_SIMPLIFY_EXPRESSION_H
#define G8_GRAPH_SIMPLIFY_EXPRESSION_H

#include "graph/rewrite/emitter.h"

/* The cost of an expression that cannot be split within the limit on rank. */
#define G8_IMPOSSIBLE 1e300

typedef struct g8_factor {
    g8_id value;
    g8_tensor estimate;
    const char *consumer; /* the name of the node that it came with */
    bool is_constant;
} g8_factor;

/* Labels are letters. One that only the output has is an axis of size 1. */
typedef struct g8_expression {
    g8_equation equation;
    g8_factor factors[G8_MAX_OPERANDS];
} g8_expression;

g8_tensor g8_expression_shape(const g8_expression *expression);

/* Whether it sums over a constant and one other factor, and so will become a Linear layer. */
bool g8_is_layer(const g8_expression *expression);

/* Puts `source`'s factors wherever `expression` has `value`. False leaves it no good. */
bool g8_substitute(g8_expression *expression, g8_id value, const g8_expression *source);

/* The work of what g8_emit_expression would write, in visits to one float. */
double g8_expression_cost(const g8_expression *expression);

/* For an expression whose cost is not G8_IMPOSSIBLE. Returns its value. */
g8_id g8_emit_expression(g8_emitter *emitter, const g8_expression *expression);

#endif
