/* Walks a graph once, prepares each node, and computes whatever does not depend on the data. A
 * session does this for each new set of input shapes; passes do it knowing less, to fold. */
#ifndef G8_GRAPH_INFER_H
#define G8_GRAPH_INFER_H

#include "graph/graph.h"
#include "ops/axes.h"

typedef enum g8_knowledge {
    G8_UNKNOWN, /* not even whether it will be there */
    G8_ABSENT,
    G8_SHAPED, /* dtype and shape; `data` is NULL */
    G8_KNOWN   /* the value too */
} g8_knowledge;

typedef struct g8_fact {
    g8_knowledge knowledge;
    g8_tensor tensor;
} g8_fact;

/* What is left to do for a node at run time: nothing if `pending` is false. */
typedef struct g8_prepared {
    bool pending;
    const g8_runner *runner;
    const void *params;
    size_t params_size;
    const void *weights;
    size_t weights_size;
    size_t scratch;
    size_t tasks;
    size_t threads; /* that the tasks are worth */
    g8_work work;
    const g8_view *views;
    uint64_t overwrites;
    uint8_t updates[G8_MOST_UPDATES];
} g8_prepared;

/* A node's weights in a kernel set's layout; NULL if it has none, or they are not constants. */
typedef struct g8_weights {
    const void *data;
    size_t size;
} g8_weights;

typedef struct g8_inference {
    const g8_graph *graph; /* valid */
    const g8_kernels *kernels;
    const g8_weights *weights; /* by node, from g8_pack_weights; NULL to pack on the way */
    size_t threads;
    g8_row_observer *observer; /* sees the nodes that are computed here; or NULL */
    g8_arena *arena;           /* holds all that this yields */
    g8_fact *facts;            /* by value */
    g8_prepared *nodes;        /* by node */
    /* For a pass, which runs no node later. It bounds the bytes of the values that are computed
     * here; one that does not fit is only shaped. Packed weights are not kept. NULL otherwise. */
    size_t *allowance;
    bool ignores_requirements; /* for a pass that asks about sizes which it has made up */
} g8_inference;

/* An allowance in proportion to the graph's constants, so that a small file takes little memory. */
size_t g8_allowance_for(const g8_graph *graph);

/* Makes `facts` and `nodes`. Constants are known, and inputs and state are shaped where their ports
 * fix every size. The caller may then say more about those. */
g8_status g8_inference_start(g8_inference *inference, g8_error *error);
g8_status g8_infer(g8_inference *inference, g8_error *error);

/* What a node does to an axis of an input, as seen in one of its outputs. The inference must have
 * prepared the node. */
g8_axis_use g8_axis_use_of(const g8_inference *inference, const g8_node *node, size_t input,
                           size_t axis, size_t output);

/* Packs every node whose weights are constants, into `arena`. Like nodes share one block. */
g8_status g8_pack_weights(const g8_graph *graph, const g8_kernels *kernels, g8_arena *arena,
                          g8_weights **weights, g8_error *error);

/* Marks, by value, those whose contents decide a shape, a guard or packed weights. */
void g8_mark_shape_determining(const g8_graph *graph, bool *shape_determining);

/* Turns a run's fault into a message. */
g8_status g8_fail_with_fault(g8_error *error, const g8_fault *fault);

#endif
