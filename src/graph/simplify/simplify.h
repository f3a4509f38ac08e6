/* What a front end's graph goes through once, before it is quantized or stored. */
#ifndef G8_GRAPH_SIMPLIFY_SIMPLIFY_H
#define G8_GRAPH_SIMPLIFY_SIMPLIFY_H

#include "graph/graph.h"

/* Folds constants, shapes and guards, and turns products with a constant operand into layers. It
 * may reorder float sums, so it never runs on a stored graph. The graph must be valid; after a
 * failure it can only be freed. */
g8_status g8_simplify(g8_graph *graph, g8_error *error);

#endif
