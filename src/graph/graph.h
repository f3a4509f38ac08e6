/* A model as data: values, and nodes in an order in which they can run.
 *
 * A value is a constant, an input, a piece of state, or the output of exactly one node. It may be
 * absent on a given run: an optional input that was left out, or the output of a node that was
 * skipped. A node is skipped when its guard is absent or false, or when it lacks a required input.
 * Both branches of an ONNX `If` lie in the one list, under
 * guards that are decided when the shapes are. A loop is a stretch of that list too: see
 * graph/loops.h. */
#ifndef G8_GRAPH_GRAPH_H
#define G8_GRAPH_GRAPH_H

#include "ops/op.h"

#define G8_NONE UINT32_MAX
#define G8_MAX_NODES ((size_t)65536)
#define G8_MAX_VALUES ((size_t)1 << 20)
#define G8_MAX_PORTS ((size_t)1024) /* of each kind */

/* A constant of this name holds the model's metadata. No node reads it, and pruning keeps it. */
#define G8_METADATA_NAME "gate8.metadata"

typedef uint32_t g8_id; /* of a value: its index */

typedef struct g8_value {
    const char *name;
    g8_tensor constant; /* `data` is NULL unless it is one. Graphs share it: never write to it */
} g8_value;

typedef struct g8_node {
    const g8_op *op;  /* NULL marks it for g8_graph_prune */
    const char *name; /* nodes of one layer share the layer's name */
    g8_id *inputs;    /* G8_NONE for one left out */
    size_t input_count;
    g8_id *outputs;
    size_t output_count;
    g8_attributes attributes;
    g8_id guard;   /* one bool, or G8_NONE */
    size_t origin; /* in a fused graph, the node's index in the stored one */
} g8_node;

/* Ties a port to values. State is read from `value`, and takes `next` after each run. It starts as
 * the constant `initial`, repeated along free axes where that has size 1, or as zeros (G8_NONE). A
 * free size of state follows the input axis of the same name, else `initial`, else it is 1. */
typedef struct g8_binding {
    g8_port port;
    g8_id value;
    g8_id next;
    g8_id initial;
    size_t example[G8_MAX_RANK]; /* the sizes that an input had at export; 0 where unknown */
} g8_binding;

typedef struct g8_graph {
    g8_arena arena; /* holds all but the constants' data */
    g8_value *values;
    size_t value_count, value_capacity;
    g8_node *nodes;
    size_t node_count, node_capacity;
    g8_binding *ports[3]; /* by g8_port_kind */
    size_t port_count[3], port_capacity[3];
} g8_graph;

g8_status g8_graph_create(const g8_memory *memory, g8_graph **graph, g8_error *error);
/* Shares the constants' data. Values and nodes keep their indices. */
g8_status g8_graph_copy(const g8_graph *source, g8_graph **graph, g8_error *error);
void g8_graph_free(g8_graph *graph);

/* The builder copies all that it is given. Adding moves `values`, `nodes` or `ports`; a node's
 * `inputs`, `outputs` and attributes stay where they are. */
g8_status g8_graph_add_value(g8_graph *graph, const char *name, g8_id *id, g8_error *error);
/* With `tensor->data` NULL it is zeros, for the caller to fill before anyone copies the graph. */
g8_status g8_graph_add_constant(g8_graph *graph, const char *name, const g8_tensor *tensor,
                                g8_id *id, g8_error *error);
/* Turns a value into a constant, or gives a constant new contents. */
g8_status g8_graph_set_constant(g8_graph *graph, g8_id id, const g8_tensor *tensor,
                                g8_error *error);
/* Turns a constant back into a plain value. */
void g8_graph_drop_constant(g8_graph *graph, g8_id id);
/* `position` is at most `node_count`. Remember `.guard = G8_NONE`. */
g8_status g8_graph_insert_node(g8_graph *graph, size_t position, const g8_node *node,
                               g8_error *error);
g8_status g8_graph_add_port(g8_graph *graph, g8_port_kind kind, const g8_binding *binding,
                            g8_error *error);
/* Lengthens the node's inputs with G8_NONE if it must. */
g8_status g8_graph_set_input(g8_graph *graph, g8_node *node, size_t index, g8_id id,
                             g8_error *error);
/* Gives the node one more output, a new value. */
g8_status g8_graph_add_output(g8_graph *graph, g8_node *node, g8_error *error);
/* Adds it, or replaces the one of its name. */
g8_status g8_graph_set_attribute(g8_graph *graph, g8_node *node, const g8_attribute *attribute,
                                 g8_error *error);

/* G8_NONE past the node's last. */
static inline g8_id g8_node_input(const g8_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index] : G8_NONE;
}

/* NULL for G8_NONE, and for a value that is no constant. */
static inline const g8_tensor *g8_constant(const g8_graph *graph, g8_id id) {
    return id != G8_NONE && graph->values[id].constant.data ? &graph->values[id].constant : NULL;
}

/* Whether it is a weight that only its model's packed form still holds: see g8_model_copy_graph. */
static inline bool g8_is_packed_only(const g8_value *value) {
    return value->constant.dtype && !value->constant.data;
}

/* The values that leave a run: each output, and then what each piece of state becomes. */
static inline size_t g8_result_count(const g8_graph *graph) {
    return graph->port_count[G8_OUTPUT] + graph->port_count[G8_STATE];
}

static inline g8_id g8_result(const g8_graph *graph, size_t index) {
    const size_t outputs = graph->port_count[G8_OUTPUT];
    return index < outputs ? graph->ports[G8_OUTPUT][index].value
                           : graph->ports[G8_STATE][index - outputs].next;
}

/* The dtype and shape of a port that has a rank, with `free_size` for each free size. */
g8_tensor g8_port_shape(const g8_port *port, size_t free_size);

/* Drops marked nodes, nodes whose outputs nobody needs, and unused values; renumbers the rest. */
g8_status g8_graph_prune(g8_graph *graph, g8_error *error);

/* Checks the structure: indices, order, counts, attribute names and ports. Types and shapes are
 * checked by each operator, once they are known. */
g8_status g8_graph_validate(const g8_graph *graph, g8_error *error);

/* Each puts a name in front of the message. */
void g8_locate_port(g8_error *error, g8_port_kind kind, const g8_port *port);
void g8_locate_node(g8_error *error, const g8_node *node);

#endif
