/* The passes over MatMul and Einsum. Both reorder float sums, and prune after themselves. */
#ifndef G8_GRAPH_SIMPLIFY_CONTRACTIONS_H
#define G8_GRAPH_SIMPLIFY_CONTRACTIONS_H

#include "graph/graph.h"

/* Folds sums, diagonals, transposes and element-wise products into the einsums next to them where
 * that saves work, and splits what results into pairs of operands, the cheapest first. */
g8_status g8_fold_einsum_chains(g8_graph *graph, g8_error *error);

/* Turns each product with a constant into a Linear layer, which takes over a bias that is added
 * next. Where no index is summed, the constant becomes a table that is looked up whole. */
g8_status g8_lower_contractions(g8_graph *graph, g8_error *error);

#endif
