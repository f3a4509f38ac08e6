/* Loops in the list of nodes. ops/control/loop.h describes a loop's two ends.
 *
 * The nodes between them are its body. They may read any earlier value, but only the LoopEnd hands
 * theirs on. A body is planned once for all steps, so no value that changes from step to step may
 * decide a shape, a guard or packed weights. Loops nest, and both ends have the same guard. */
#ifndef G8_GRAPH_LOOPS_H
#define G8_GRAPH_LOOPS_H

#include "graph/infer.h"
#include "ops/control/loop.h"

enum { G8_MAX_LOOP_DEPTH = 8 };

/* Checks those rules, in a graph whose indices are valid. */
g8_status g8_check_loops(const g8_graph *graph, g8_error *error);

/* The index of the LoopEnd of the LoopBegin at `index`, or the other way round. */
size_t g8_other_end(const g8_graph *graph, size_t index);

/* For an output of either end: the input whose elements it holds, or G8_NONE. */
g8_id g8_loop_source(const g8_node *node, size_t output);

/* For g8_infer, once it has prepared the LoopEnd at `end`. If the loop reads only known values,
 * runs it, so that its results are known too. */
g8_status g8_compute_known_loop(g8_inference *inference, size_t end, g8_error *error);

#endif
