/* Building, copying and freeing graphs. */
#include "graph/graph.h"

#include <stdatomic.h>
#include <string.h>

/* A constant's data lies G8_ALIGNMENT bytes after the count of the graphs that hold it. */
static atomic_size_t *holders_of(void *data) {
    return (atomic_size_t *)((char *)data - G8_ALIGNMENT);
}

void g8_graph_drop_constant(g8_graph *graph, g8_id id) {
    g8_tensor *constant = &graph->values[id].constant;
    if (constant->data && atomic_fetch_sub(holders_of(constant->data), 1) == 1)
        g8_release(&graph->arena.memory, holders_of(constant->data));
    *constant = (g8_tensor){0};
}

g8_status g8_graph_create(const g8_memory *memory, g8_graph **graph, g8_error *error) {
    *graph = g8_allocate_zeros(memory, 1, sizeof **graph, error);
    if (!*graph)
        return G8_ERROR_MEMORY;
    (*graph)->arena.memory = *memory;
    /* These are never written. They stand in for NULL, to which not even 0 may be added. */
    static g8_node no_nodes[1];
    static g8_binding no_ports[1];
    (*graph)->nodes = no_nodes;
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        (*graph)->ports[kind] = no_ports;
    return G8_OK;
}

void g8_graph_free(g8_graph *graph) {
    if (!graph)
        return;
    const g8_memory memory = graph->arena.memory;
    for (g8_id id = 0; id < graph->value_count; id++)
        g8_graph_drop_constant(graph, id);
    g8_arena_free(&graph->arena);
    g8_release(&memory, graph);
}

/* The list, moved if it had no room for one more item; NULL on failure. */
static void *with_room(g8_graph *graph, void *items, size_t count, size_t *capacity, size_t size,
                       g8_error *error) {
    if (count < *capacity)
        return items;
    const size_t larger = g8_max(2 * count, 8);
    void *moved = g8_arena_take(&graph->arena, larger, size, error);
    if (!moved)
        return NULL;
    *capacity = larger;
    return count ? memcpy(moved, items, count * size) : moved;
}

static g8_status check_count(size_t count, size_t limit, const char *what, g8_error *error) {
    if (count > limit)
        return g8_fail(error, G8_ERROR_LIMIT, "past the limit of %zu %s", limit, what);
    return G8_OK;
}

g8_status g8_graph_add_value(g8_graph *graph, const char *name, g8_id *id, g8_error *error) {
    G8_TRY(check_count(graph->value_count + 1, G8_MAX_VALUES, "values", error));
    g8_value *values = with_room(graph, graph->values, graph->value_count, &graph->value_capacity,
                                 sizeof *values, error);
    if (!values)
        return G8_ERROR_MEMORY;
    graph->values = values;
    const char *copy = g8_arena_text(&graph->arena, name, error);
    if (!copy)
        return G8_ERROR_MEMORY;
    *id = (g8_id)graph->value_count++;
    values[*id] = (g8_value){.name = copy};
    return G8_OK;
}

g8_status g8_graph_set_constant(g8_graph *graph, g8_id id, const g8_tensor *tensor,
                                g8_error *error) {
    G8_TRY(g8_check_tensor(tensor, error));
    g8_tensor constant = *tensor;
    const size_t bytes = g8_bytes(tensor);
    char *block = g8_allocate(&graph->arena.memory, g8_add(bytes, G8_ALIGNMENT), error);
    if (!block)
        return G8_ERROR_MEMORY;
    constant.data = block + G8_ALIGNMENT;
    atomic_init(holders_of(constant.data), 1);
    if (tensor->data)
        memcpy(constant.data, tensor->data, bytes);
    else
        memset(constant.data, 0, bytes);
    g8_graph_drop_constant(graph, id);
    graph->values[id].constant = constant;
    return G8_OK;
}

g8_status g8_graph_add_constant(g8_graph *graph, const char *name, const g8_tensor *tensor,
                                g8_id *id, g8_error *error) {
    const g8_tensor source = *tensor; /* it may lie in `values` */
    G8_TRY(g8_graph_add_value(graph, name, id, error));
    return g8_graph_set_constant(graph, *id, &source, error);
}

static g8_status copy_attribute(g8_graph *graph, const g8_attribute *source, g8_attribute *copy,
                                g8_error *error) {
    const size_t bytes = g8_attribute_bytes(source);
    const char *name = g8_arena_text(&graph->arena, source->name, error);
    void *data = g8_arena_take(&graph->arena, g8_add(bytes, 1), 1, error);
    if (!name || !data)
        return G8_ERROR_MEMORY;
    if (bytes)
        memcpy(data, source->data, bytes);
    *copy = (g8_attribute){name, source->type, source->count, data};
    return G8_OK;
}

g8_status g8_graph_insert_node(g8_graph *graph, size_t position, const g8_node *node,
                               g8_error *error) {
    G8_TRY(check_count(graph->node_count + 1, G8_MAX_NODES, "nodes", error));
    G8_TRY(check_count(g8_max(node->input_count, node->output_count), G8_MANY,
                       "inputs or outputs of a node", error));
    g8_arena *arena = &graph->arena;
    g8_node copy = *node;
    g8_attribute *items = g8_arena_take(arena, node->attributes.count, sizeof *items, error);
    copy.name = g8_arena_text(arena, node->name, error);
    copy.inputs = g8_arena_copy(arena, node->inputs, node->input_count, sizeof(g8_id), error);
    copy.outputs = g8_arena_copy(arena, node->outputs, node->output_count, sizeof(g8_id), error);
    if (!items || !copy.name || !copy.inputs || !copy.outputs)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < node->attributes.count; i++)
        G8_TRY(copy_attribute(graph, &node->attributes.items[i], &items[i], error));
    copy.attributes.items = items;

    g8_node *nodes = with_room(graph, graph->nodes, graph->node_count, &graph->node_capacity,
                               sizeof *nodes, error);
    if (!nodes)
        return G8_ERROR_MEMORY;
    memmove(nodes + position + 1, nodes + position, (graph->node_count - position) * sizeof *nodes);
    nodes[position] = copy;
    graph->nodes = nodes;
    graph->node_count++;
    return G8_OK;
}

g8_status g8_graph_add_port(g8_graph *graph, g8_port_kind kind, const g8_binding *binding,
                            g8_error *error) {
    G8_TRY(check_count(graph->port_count[kind] + 1, G8_MAX_PORTS, "ports of a kind", error));
    g8_binding copy = *binding;
    const size_t rank = copy.port.rank == G8_ANY_RANK ? 0 : copy.port.rank;
    G8_TRY(check_count(rank, G8_MAX_RANK, "axes", error));
    copy.port.name = g8_arena_text(&graph->arena, binding->port.name, error);
    if (!copy.port.name)
        return G8_ERROR_MEMORY;
    for (size_t axis = 0; axis < G8_MAX_RANK; axis++) {
        const char **name = &copy.port.axis_names[axis];
        *name = axis < rank && *name ? g8_arena_text(&graph->arena, *name, error) : "";
        if (!*name)
            return G8_ERROR_MEMORY;
    }
    if (kind != G8_STATE)
        copy.next = copy.initial = G8_NONE;
    g8_binding *ports = with_room(graph, graph->ports[kind], graph->port_count[kind],
                                  &graph->port_capacity[kind], sizeof *ports, error);
    if (!ports)
        return G8_ERROR_MEMORY;
    ports[graph->port_count[kind]++] = copy;
    graph->ports[kind] = ports;
    return G8_OK;
}

g8_status g8_graph_set_input(g8_graph *graph, g8_node *node, size_t index, g8_id id,
                             g8_error *error) {
    if (index >= node->input_count) {
        g8_id *inputs = g8_arena_take(&graph->arena, index + 1, sizeof *inputs, error);
        if (!inputs)
            return G8_ERROR_MEMORY;
        for (size_t i = 0; i < index; i++)
            inputs[i] = g8_node_input(node, i);
        node->inputs = inputs;
        node->input_count = index + 1;
    }
    node->inputs[index] = id;
    return G8_OK;
}

g8_status g8_graph_add_output(g8_graph *graph, g8_node *node, g8_error *error) {
    g8_id *outputs = g8_arena_take(&graph->arena, node->output_count + 1, sizeof *outputs, error);
    if (!outputs)
        return G8_ERROR_MEMORY;
    G8_TRY(g8_graph_add_value(graph, node->name, &outputs[node->output_count], error));
    node->outputs = memcpy(outputs, node->outputs, node->output_count++ * sizeof *outputs);
    return G8_OK;
}

g8_status g8_graph_set_attribute(g8_graph *graph, g8_node *node, const g8_attribute *attribute,
                                 g8_error *error) {
    g8_attribute *items =
        g8_arena_take(&graph->arena, node->attributes.count + 1, sizeof *items, error);
    if (!items)
        return G8_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i].name, attribute->name) != 0)
            items[count++] = node->attributes.items[i];
    G8_TRY(copy_attribute(graph, attribute, &items[count], error));
    node->attributes = (g8_attributes){items, count + 1};
    return G8_OK;
}

static g8_status copy_contents(const g8_graph *source, g8_graph *graph, g8_error *error) {
    for (size_t i = 0; i < source->value_count; i++) {
        g8_id id;
        G8_TRY(g8_graph_add_value(graph, source->values[i].name, &id, error));
        graph->values[id].constant = source->values[i].constant;
        if (source->values[i].constant.data)
            atomic_fetch_add(holders_of(source->values[i].constant.data), 1);
    }
    for (size_t i = 0; i < source->node_count; i++)
        G8_TRY(g8_graph_insert_node(graph, i, &source->nodes[i], error));
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < source->port_count[kind]; i++)
            G8_TRY(g8_graph_add_port(graph, kind, &source->ports[kind][i], error));
    return G8_OK;
}

g8_status g8_graph_copy(const g8_graph *source, g8_graph **graph, g8_error *error) {
    G8_TRY(g8_graph_create(&source->arena.memory, graph, error));
    const g8_status status = copy_contents(source, *graph, error);
    if (status != G8_OK) {
        g8_graph_free(*graph);
        *graph = NULL;
    }
    return status;
}

g8_tensor g8_port_shape(const g8_port *port, size_t free_size) {
    g8_tensor tensor = {.dtype = port->dtype, .rank = port->rank};
    for (size_t axis = 0; axis < port->rank; axis++)
        tensor.shape[axis] = port->shape[axis] == G8_FREE ? free_size : (size_t)port->shape[axis];
    return tensor;
}

void g8_locate_node(g8_error *error, const g8_node *node) {
    if (*node->name)
        g8_error_locate(error, "%s (%s)", node->name, node->op->name);
    else
        g8_error_locate(error, "%s", node->op->name);
}

void g8_locate_port(g8_error *error, g8_port_kind kind, const g8_port *port) {
    static const char *const KINDS[] = {"input", "output", "state"};
    g8_error_locate(error, "%s '%s'", KINDS[kind], port->name);
}
