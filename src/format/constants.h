/* The contents of a value in a .g8 file: none, a tensor, or the blocks that a sparse weight keeps.
 */
#ifndef G8_FORMAT_CONSTANTS_H
#define G8_FORMAT_CONSTANTS_H

#include "format/bytes.h"
#include "graph/graph.h"

/* `constant` has no data for a value that is none. */
void g8_put_contents(g8_encoder *encoder, const g8_tensor *constant);

/* Adds a value of this name to the graph, with the contents that follow. */
g8_status g8_add_value_from(g8_decoder *decoder, const char *name, g8_graph *graph);

#endif
