#include "format/constants.h"
#include "format/file.h"
#include "format/header.h"

static void put_id(g8_encoder *encoder, g8_id id) {
    g8_put_number(encoder, id == G8_NONE ? 0 : (uint64_t)id + 1);
}

static void put_ids(g8_encoder *encoder, const g8_id *ids, size_t count) {
    g8_put_number(encoder, count);
    for (size_t i = 0; i < count; i++)
        put_id(encoder, ids[i]);
}

static void put_value(g8_encoder *encoder, const g8_value *value) {
    g8_put_text(encoder, value->name);
    g8_put_contents(encoder, &value->constant);
}

static void put_attribute(g8_encoder *encoder, const g8_attribute *attribute) {
    g8_put_text(encoder, attribute->name);
    g8_put_number(encoder, attribute->type);
    if (attribute->type == G8_TEXT) {
        g8_put_text(encoder, attribute->data);
        return;
    }
    g8_put_number(encoder, attribute->count);
    if (attribute->type == G8_FLOATS) {
        g8_put_bytes(encoder, attribute->data, g8_attribute_bytes(attribute));
        return;
    }
    for (size_t i = 0; i < attribute->count; i++)
        g8_put_signed(encoder, ((const int64_t *)attribute->data)[i]);
}

static void put_node(g8_encoder *encoder, const g8_node *node) {
    g8_put_text(encoder, node->op->name);
    g8_put_text(encoder, node->name);
    put_ids(encoder, node->inputs, node->input_count);
    put_ids(encoder, node->outputs, node->output_count);
    put_id(encoder, node->guard);
    g8_put_number(encoder, node->attributes.count);
    for (size_t i = 0; i < node->attributes.count; i++)
        put_attribute(encoder, &node->attributes.items[i]);
}

static void put_port(g8_encoder *encoder, g8_port_kind kind, const g8_binding *binding) {
    const g8_port *port = &binding->port;
    g8_put_text(encoder, port->name);
    g8_put_number(encoder, port->dtype);
    put_id(encoder, binding->value);
    if (kind == G8_INPUT)
        g8_put_number(encoder, port->optional);
    if (kind == G8_STATE) {
        put_id(encoder, binding->next);
        put_id(encoder, binding->initial);
    }
    g8_put_number(encoder, port->rank != G8_ANY_RANK);
    if (port->rank == G8_ANY_RANK)
        return;
    g8_put_number(encoder, port->rank);
    for (size_t axis = 0; axis < port->rank; axis++) {
        g8_put_signed(encoder, port->shape[axis]);
        g8_put_text(encoder, port->axis_names[axis]);
        g8_put_number(encoder, binding->example[axis]);
    }
}

size_t g8_write_graph(const g8_graph *graph, void *bytes) {
    g8_encoder encoder = g8_start_encoding(bytes);
    g8_put_number(&encoder, graph->value_count);
    g8_put_number(&encoder, graph->node_count);
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++) {
        g8_put_number(&encoder, graph->port_count[kind]);
        for (size_t i = 0; i < graph->port_count[kind]; i++)
            put_port(&encoder, kind, &graph->ports[kind][i]);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        put_node(&encoder, &graph->nodes[i]);
    for (size_t i = 0; i < graph->value_count; i++)
        put_value(&encoder, &graph->values[i]);
    return g8_finish_encoding(&encoder, G8_HOLDS_MODEL);
}
