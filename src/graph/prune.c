#include "graph/graph.h"

#include <string.h>

static void visit_node(g8_node *node, void (*visit)(g8_id *id, g8_id *table), g8_id *table) {
    for (size_t i = 0; i < node->input_count; i++)
        visit(&node->inputs[i], table);
    for (size_t i = 0; i < node->output_count; i++)
        visit(&node->outputs[i], table);
    visit(&node->guard, table);
}

static void visit_ports(g8_graph *graph, void (*visit)(g8_id *id, g8_id *table), g8_id *table) {
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < graph->port_count[kind]; i++) {
            visit(&graph->ports[kind][i].value, table);
            visit(&graph->ports[kind][i].next, table);
            visit(&graph->ports[kind][i].initial, table);
        }
}

static void mark(g8_id *id, g8_id *used) {
    if (*id != G8_NONE)
        used[*id] = 1;
}

static void renumber(g8_id *id, g8_id *numbers) {
    if (*id != G8_NONE)
        *id = numbers[*id];
}

static bool is_metadata(const g8_value *value) {
    return value->constant.data && !strcmp(value->name, G8_METADATA_NAME);
}

/* Whether the node is a requirement that some run might fail. */
static bool may_refuse(const g8_graph *graph, const g8_node *node) {
    if (!node->op || !node->op->is_requirement)
        return false;
    const g8_tensor *known = g8_constant(graph, g8_node_input(node, 0));
    return !known || known->dtype != G8_BOOL || g8_elements(known) != 1 || !g8_integer_at(known, 0);
}

g8_status g8_graph_prune(g8_graph *graph, g8_error *error) {
    /* First says which values are used, then gives their new numbers. */
    g8_id *table =
        g8_allocate_zeros(&graph->arena.memory, graph->value_count, sizeof *table, error);
    if (!table)
        return G8_ERROR_MEMORY;
    visit_ports(graph, mark, table);
    for (size_t index = graph->node_count; index-- > 0;) {
        g8_node *node = &graph->nodes[index];
        bool needed = may_refuse(graph, node);
        for (size_t i = 0; node->op && i < node->output_count; i++)
            needed = needed || table[node->outputs[i]];
        if (needed)
            visit_node(node, mark, table);
        else
            node->op = NULL;
    }

    g8_id values = 0;
    for (g8_id id = 0; id < graph->value_count; id++) {
        if (table[id] || is_metadata(&graph->values[id])) {
            graph->values[values] = graph->values[id];
            table[id] = values++;
        } else {
            g8_graph_drop_constant(graph, id);
        }
    }
    graph->value_count = values;

    size_t nodes = 0;
    for (size_t index = 0; index < graph->node_count; index++)
        if (graph->nodes[index].op) {
            graph->nodes[nodes] = graph->nodes[index];
            visit_node(&graph->nodes[nodes++], renumber, table);
        }
    graph->node_count = nodes;
    visit_ports(graph, renumber, table);
    g8_release(&graph->arena.memory, table);
    return G8_OK;
}
