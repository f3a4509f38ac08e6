/* A graph as a .g8 file. docs/reference/format.md specifies it. */
#ifndef G8_FORMAT_FILE_H
#define G8_FORMAT_FILE_H

#include "graph/graph.h"

/* Returns the size of the graph's file, and writes it to `bytes` unless that is NULL. */
size_t g8_write_graph(const g8_graph *graph, void *bytes);

/* Checks the header and each field. The graph is still to be validated; `*graph` is NULL after a
 * failure. */
g8_status g8_read_graph(const void *bytes, size_t size, const g8_memory *memory, g8_graph **graph,
                        g8_error *error);

/* Puts the path in front of the message: its end, if it is long. */
void g8_locate_file(g8_error *error, const char *path);

#endif
