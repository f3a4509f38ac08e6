/* One run of a pass: the use-def analysis that it starts with, and the edits that passes share.
 * Nodes are rewritten where they stand and never inserted, so indices hold until the pass ends. */
#ifndef G8_GRAPH_REWRITE_PASS_H
#define G8_GRAPH_REWRITE_PASS_H

#include <string.h>

#include "graph/infer.h"

typedef struct g8_uses {
    g8_node *producer;   /* NULL for a constant, an input or state */
    g8_node *consumer;   /* the last one */
    const g8_node *loop; /* the LoopBegin of the innermost body that holds the producer */
    size_t count;        /* of uses as an input, a guard or a port */
} g8_uses;

typedef struct g8_pass {
    g8_graph *graph;
    size_t value_count; /* when the pass began; the values that it adds are not covered */
    g8_arena *arena;
    g8_error *error;
    g8_inference inference; /* started: it knows the constants and the ports */
    size_t allowance;       /* that of the inference */
    g8_uses *uses;          /* by value */
    g8_id *replacements;    /* by value: what takes its place when the pass ends; at first itself */
} g8_pass;

typedef g8_status g8_pass_fn(g8_pass *pass);

/* Analyses the graph, runs the pass, applies its replacements and prunes. */
g8_status g8_run_pass(g8_graph *graph, g8_pass_fn *run, g8_error *error);

/* Adds one node's outputs to the facts, as if it had this guard. A failure leaves them unknown. */
g8_status g8_infer_node(g8_pass *pass, const g8_node *node, g8_id guard);

/* The same for every node whose guard is known, so these facts hold on every run. Only a lack of
 * memory is a failure: the rest is for a run to report. */
g8_status g8_infer_static(g8_pass *pass);

/* Calls g8_infer_static, and yields, by value, whether it is sure to be float32 at any sizes. NULL
 * for a lack of memory. */
const bool *g8_find_floats(g8_pass *pass);

/* Points the node's inputs and guard at their replacements. */
void g8_apply_replacements(const g8_pass *pass, g8_node *node);

/* `node` may be NULL. */
static inline bool g8_node_is(const g8_node *node, const char *name) {
    return node && node->op && !strcmp(node->op->name, name);
}

/* Inferring packs weights, so a pass first looks whether it has anything to do. */
size_t g8_count_nodes(const g8_graph *graph, bool (*counts)(const g8_op *op));

/* The value's tensor if at least its shape is known; else NULL. */
const g8_tensor *g8_shape_of(const g8_pass *pass, g8_id id);

/* The node that makes `id`, if it runs whenever `user` does and in the same loop; else NULL. */
g8_node *g8_producer(const g8_pass *pass, g8_id id, const g8_node *user);

/* The one use of the node's first output, if that is a node with the same guard; else NULL. */
g8_node *g8_only_consumer(const g8_pass *pass, const g8_node *node);

/* Whether it is a float32 constant of one element; if so, sets `*number`. */
bool g8_is_number(const g8_graph *graph, g8_id id, float *number);

/* Gives the node another operator and other inputs, and no attributes. */
g8_status g8_rewrite(g8_pass *pass, g8_node *node, const g8_op *op, const g8_id *inputs,
                     size_t count);

g8_status g8_set_ints(g8_pass *pass, g8_node *node, const char *name, const int64_t *values,
                      size_t count);

#endif
