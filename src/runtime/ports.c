#include "runtime/ports.h"

#include <string.h>

static g8_status check_type_and_shape(const g8_port *port, const g8_tensor *tensor,
                                      g8_error *error) {
    if (!tensor->dtype)
        return port->optional ? G8_OK : g8_fail(error, G8_ERROR_INPUT, "it is missing");
    G8_TRY(g8_check_tensor(tensor, error));
    if (tensor->dtype != port->dtype)
        return g8_fail(error, G8_ERROR_INPUT, "it must be %s, not %s", g8_dtype_name(port->dtype),
                       g8_dtype_name(tensor->dtype));
    if (port->rank == G8_ANY_RANK)
        return G8_OK;
    bool fits = tensor->rank == port->rank;
    for (size_t axis = 0; fits && axis < port->rank; axis++)
        fits = port->shape[axis] == G8_FREE || (size_t)port->shape[axis] == tensor->shape[axis];
    if (!fits)
        return g8_fail(error, G8_ERROR_INPUT, "its shape must be %s, not %s",
                       g8_port_text(port).text, g8_shape_text(tensor).text);
    return G8_OK;
}

g8_status g8_check_port(g8_port_kind kind, const g8_port *port, const g8_tensor *tensor,
                        g8_error *error) {
    const g8_status status = check_type_and_shape(port, tensor, error);
    if (status != G8_OK)
        g8_locate_port(error, kind, port);
    return status;
}

g8_status g8_check_data(g8_port_kind kind, const g8_port *port, const g8_tensor *tensor,
                        g8_error *error) {
    const uintptr_t low_bits = g8_dtype_bits(port->dtype) / 8 - 1;
    if (!tensor->dtype || (tensor->data && !((uintptr_t)tensor->data & low_bits)) ||
        !g8_elements(tensor))
        return G8_OK;
    g8_error_set(error, "its data is %s", tensor->data ? "not aligned for its dtype" : "NULL");
    g8_locate_port(error, kind, port);
    return G8_ERROR_ARGUMENT;
}

static size_t declared_rank(const g8_port *port, const g8_tensor *tensor) {
    return tensor->dtype && port->rank != G8_ANY_RANK ? port->rank : 0;
}

size_t g8_named_size(const g8_graph *graph, const g8_tensor *inputs, const char *name) {
    for (size_t i = 0; *name && i < graph->port_count[G8_INPUT]; i++) {
        const g8_port *port = &graph->ports[G8_INPUT][i].port;
        for (size_t axis = 0; axis < declared_rank(port, &inputs[i]); axis++)
            if (!strcmp(port->axis_names[axis], name))
                return inputs[i].shape[axis];
    }
    return SIZE_MAX;
}

g8_status g8_check_inputs(const g8_graph *graph, const g8_tensor *inputs, g8_error *error) {
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++) {
        const g8_port *port = &graph->ports[G8_INPUT][i].port;
        G8_TRY(g8_check_port(G8_INPUT, port, &inputs[i], error));
        for (size_t axis = 0; axis < declared_rank(port, &inputs[i]); axis++) {
            const size_t size = g8_named_size(graph, inputs, port->axis_names[axis]);
            if (size != SIZE_MAX && size != inputs[i].shape[axis])
                return g8_fail(
                    error, G8_ERROR_INPUT,
                    "input '%s': axis %zu (%s) has size %zu, but an earlier axis of that "
                    "name has size %zu",
                    port->name, axis, port->axis_names[axis], inputs[i].shape[axis], size);
        }
    }
    return G8_OK;
}
