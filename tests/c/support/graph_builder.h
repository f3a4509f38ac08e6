/* Writing a small graph as nested calls. */
#ifndef G8_TESTS_SUPPORT_GRAPH_BUILDER_H
#define G8_TESTS_SUPPORT_GRAPH_BUILDER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "graph/graph.h"

/* The graph that is being written. */
extern g8_graph *built_graph;

/* Starts an empty one, and frees it. */
int start_graph(void **state);
int free_graph(void **state);
#define GRAPH_TEST(name) cmocka_unit_test_setup_teardown(name, start_graph, free_graph)

/* Float32, of shape (batch, 6, 4). */
g8_id add_input(int64_t batch);
g8_id add_constant(g8_tensor tensor);
g8_id add_number(float value);
/* A list of one. */
g8_id add_integer(int64_t value);

g8_id add_node(const char *op, g8_id *inputs, size_t count);
#define NODE(op, ...)                                                                              \
    add_node(op, (g8_id[]){__VA_ARGS__}, sizeof((g8_id[]){__VA_ARGS__}) / sizeof(g8_id))

/* These give an attribute to the last node, whose output `made` is, and return that. */
g8_id add_attribute(g8_id made, g8_attribute attribute);
g8_id add_ints(g8_id made, const char *name, const int64_t *values, size_t count);

/* Makes `result` the output, and validates. */
void finish_graph(g8_id result);

#endif
