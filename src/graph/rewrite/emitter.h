/* Emits the nodes that replace one node, in front of it. After a failure every call does nothing,
 * so a rewrite reads as a formula and checks `status` once, in g8_finish_emitting. */
#ifndef G8_GRAPH_REWRITE_EMITTER_H
#define G8_GRAPH_REWRITE_EMITTER_H

#include "graph/graph.h"
#include "ops/contraction/equation.h"

typedef struct g8_emitter {
    g8_graph *graph;
    size_t position;  /* of the node that is being replaced */
    const char *name; /* of the next node; at first, that node's */
    g8_id guard;      /* of every node emitted */
    g8_id last;       /* the output of the last node emitted */
    g8_status status;
    g8_error *error;
} g8_emitter;

g8_emitter g8_start_emitting(g8_graph *graph, size_t position, g8_error *error);

g8_id g8_emit_constant(g8_emitter *emitter, const g8_tensor *tensor);
g8_id g8_emit_integers(g8_emitter *emitter, const int64_t *values, size_t count);

/* A node with one output, which it returns. */
g8_id g8_emit_node(g8_emitter *emitter, const char *op, const g8_id *inputs, size_t input_count,
                   g8_attributes attributes);

/* An Einsum; or a Transpose, or nothing, where that does the same. */
g8_id g8_emit_einsum(g8_emitter *emitter, const g8_equation *equation, const g8_id *operands);

/* Makes `result` the value `output`, and marks the replaced node for pruning. */
g8_status g8_finish_emitting(g8_emitter *emitter, g8_id result, g8_id output);

#endif
