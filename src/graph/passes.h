/* Rewrites of a valid graph. After a failure the graph is good only for freeing. */
#ifndef G8_GRAPH_PASSES_H
#define G8_GRAPH_PASSES_H

#include "graph/graph.h"

/* What a front end's graph goes through once, before it is quantized or stored: folds constants,
 * shapes and guards, and turns products with a constant operand into layers. It may reorder float
 * sums, so it never runs on a stored graph. */
g8_status g8_simplify(g8_graph *graph, g8_error *error);

/* What a copy of the stored graph goes through at each load, for speed alone. It changes no bit of
 * any result, keeps each layer's `origin`, and may use operators that no file holds. */
g8_status g8_fuse(g8_graph *graph, g8_error *error);

#endif
