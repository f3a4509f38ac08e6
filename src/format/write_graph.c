#include "format/file.h"
#include "format/header.h"

static void put_id(g8_writer *writer, g8_id id) {
    g8_put_number(writer, id == G8_NONE ? 0 : (uint64_t)id + 1);
}

static void put_ids(g8_writer *writer, const g8_id *ids, size_t count) {
    g8_put_number(writer, count);
    for (size_t i = 0; i < count; i++)
        put_id(writer, ids[i]);
}

static void put_value(g8_writer *writer, const g8_value *value) {
    g8_put_text(writer, value->name);
    g8_put_number(writer, value->constant.data != NULL);
    if (value->constant.data)
        g8_put_tensor(writer, &value->constant);
}

static void put_attribute(g8_writer *writer, const g8_attribute *attribute) {
    g8_put_text(writer, attribute->name);
    g8_put_number(writer, attribute->type);
    if (attribute->type == G8_TEXT) {
        g8_put_text(writer, attribute->data);
        return;
    }
    g8_put_number(writer, attribute->count);
    if (attribute->type == G8_FLOATS) {
        g8_put_bytes(writer, attribute->data, g8_attribute_bytes(attribute));
        return;
    }
    for (size_t i = 0; i < attribute->count; i++)
        g8_put_signed(writer, ((const int64_t *)attribute->data)[i]);
}

static void put_node(g8_writer *writer, const g8_node *node) {
    g8_put_text(writer, node->op->name);
    g8_put_text(writer, node->name);
    put_ids(writer, node->inputs, node->input_count);
    put_ids(writer, node->outputs, node->output_count);
    put_id(writer, node->guard);
    g8_put_number(writer, node->attributes.count);
    for (size_t i = 0; i < node->attributes.count; i++)
        put_attribute(writer, &node->attributes.items[i]);
}

static void put_port(g8_writer *writer, g8_port_kind kind, const g8_binding *binding) {
    const g8_port *port = &binding->port;
    g8_put_text(writer, port->name);
    g8_put_number(writer, port->dtype);
    put_id(writer, binding->value);
    if (kind == G8_INPUT)
        g8_put_number(writer, port->optional);
    if (kind == G8_STATE) {
        put_id(writer, binding->next);
        put_id(writer, binding->initial);
    }
    g8_put_number(writer, port->rank != G8_ANY_RANK);
    if (port->rank == G8_ANY_RANK)
        return;
    g8_put_number(writer, port->rank);
    for (size_t axis = 0; axis < port->rank; axis++) {
        g8_put_signed(writer, port->shape[axis]);
        g8_put_text(writer, port->axis_names[axis]);
        g8_put_number(writer, binding->example[axis]);
    }
}

size_t g8_write_graph(const g8_graph *graph, void *bytes) {
    g8_writer writer = g8_start_writing(bytes);
    g8_put_number(&writer, graph->value_count);
    g8_put_number(&writer, graph->node_count);
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++) {
        g8_put_number(&writer, graph->port_count[kind]);
        for (size_t i = 0; i < graph->port_count[kind]; i++)
            put_port(&writer, kind, &graph->ports[kind][i]);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        put_node(&writer, &graph->nodes[i]);
    for (size_t i = 0; i < graph->value_count; i++)
        put_value(&writer, &graph->values[i]);
    return g8_finish_writing(&writer, G8_HOLDS_MODEL);
}
