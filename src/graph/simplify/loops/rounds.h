/* The pass of g8_simplify that moves work out of loops. */
#ifndef G8_GRAPH_SIMPLIFY_LOOPS_ROUNDS_H
#define G8_GRAPH_SIMPLIFY_LOOPS_ROUNDS_H

#include "graph/graph.h"

/* Turns a plain GRU, LSTM or RNN in a body into that layer, and computes outside the loop whatever
 * no step has to wait for. Products must be Linear nodes by now. It may reorder float sums. */
g8_status g8_simplify_loops(g8_graph *graph, g8_error *error);

#endif
