/* Finding out whether several streams can run as one batch. */
#ifndef G8_GRAPH_BATCHING_H
#define G8_GRAPH_BATCHING_H

#include "graph/infer.h"

/* `alone` and `joined` are finished inferences of one stored graph: for one stream, and for `count`
 * (at least 2) such streams, each input and piece of state joined along one axis. Sets `*apart`
 * only if it is certain that each result is then the streams' own results, bit for bit, joined
 * along the one axis on which its two shapes differ. */
g8_status g8_keeps_rows_apart(const g8_inference *alone, const g8_inference *joined, size_t count,
                              bool *apart, g8_error *error);

/* The one axis on which `joined` is `count` times `alone`; SIZE_MAX if they differ otherwise. */
size_t g8_joined_axis(const g8_tensor *alone, const g8_tensor *joined, size_t count);

#endif
