/* Finds which free size of a graph is the batch, so that its ports can call it that. */
#ifndef G8_GRAPH_BATCH_AXIS_H
#define G8_GRAPH_BATCH_AXIS_H

#include "graph/graph.h"

/* Sets `*name` to the first free size, on an input's first or second axis, that reaches an output
 * and along which no node mixes floats; or to NULL. The graph owns the name.
 *
 * This only names an axis. g8_keeps_rows_apart, which is stricter, decides whether streams join. */
g8_status g8_find_batch(const g8_graph *graph, const char **name, g8_error *error);

#endif
