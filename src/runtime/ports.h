/* Checking tensors against what a model declares. Messages name the port. */
#ifndef G8_RUNTIME_PORTS_H
#define G8_RUNTIME_PORTS_H

#include "graph/graph.h"

/* Checks the dtype and the shape. */
g8_status g8_check_port(g8_port_kind kind, const g8_port *port, const g8_tensor *tensor,
                        g8_error *error);

/* Checks that a tensor which is not empty has aligned data. */
g8_status g8_check_data(g8_port_kind kind, const g8_port *port, const g8_tensor *tensor,
                        g8_error *error);

/* Checks every input against its port, and that axes of one name have one size. */
g8_status g8_check_inputs(const g8_graph *graph, const g8_tensor *inputs, g8_error *error);

/* The size of the first axis of that name among checked inputs; SIZE_MAX if there is none. */
size_t g8_named_size(const g8_graph *graph, const g8_tensor *inputs, const char *name);

#endif
