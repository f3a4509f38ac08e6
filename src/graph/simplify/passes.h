/* The passes of g8_simplify, each in the file of its name. */
#ifndef G8_GRAPH_SIMPLIFY_PASSES_H
#define G8_GRAPH_SIMPLIFY_PASSES_H

#include "graph/rewrite/pass.h"

/* Computes what does not depend on the inputs, resolves guards, and drops nodes that do nothing. */
g8_pass_fn g8_fold_constants;

/* Stores equal constants once. */
g8_pass_fn g8_merge_constants;

/* The others reorder float sums. They insert nodes, so they do not run under g8_run_pass, and
 * prune the graph themselves. */

/* Folds sums, diagonals, transposes and element-wise products into the einsums next to them where
 * that saves work, and splits what results into pairs of operands, the cheapest first. */
g8_status g8_fold_einsum_chains(g8_graph *graph, g8_error *error);

/* Turns each product with a constant into a Linear layer, which takes over a bias that is added
 * next. Where no index is summed, the constant becomes a table that is looked up whole. */
g8_status g8_lower_contractions(g8_graph *graph, g8_error *error);

/* Turns layers whose weights are Fourier tables or banks of filters into DFT and Filterbank. */
g8_status g8_lower_fixed_tables(g8_graph *graph, g8_error *error);

/* Turns a float Linear whose rows are one-hot into a lookup. */
g8_status g8_lower_one_hots(g8_graph *graph, g8_error *error);

#endif
