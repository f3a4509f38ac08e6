#include <string.h>

#include "graph/loops.h"

typedef struct checker {
    const g8_graph *graph;
    bool *defined; /* by value */
    g8_error *error;
} checker;

static g8_status define(const checker *check, g8_id id) {
    if (id >= check->graph->value_count)
        return g8_fail(check->error, G8_ERROR_MODEL, "it sets a value that does not exist");
    if (check->defined[id])
        return g8_fail(check->error, G8_ERROR_MODEL, "value '%s' is set twice",
                       check->graph->values[id].name);
    check->defined[id] = true;
    return G8_OK;
}

static g8_status use(const checker *check, g8_id id) {
    if (id >= check->graph->value_count)
        return g8_fail(check->error, G8_ERROR_MODEL, "it needs a value that does not exist");
    if (!check->defined[id])
        return g8_fail(check->error, G8_ERROR_MODEL, "value '%s' is read before anything sets it",
                       check->graph->values[id].name);
    return G8_OK;
}

static g8_status check_attributes(const g8_node *node, g8_error *error) {
    for (size_t i = 0; i < node->attributes.count; i++) {
        const char *name = node->attributes.items[i].name;
        if (!g8_lists_word(node->op->attributes, name))
            return g8_fail(error, G8_ERROR_UNSUPPORTED, "gate8 does not support its attribute '%s'",
                           name);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (!strcmp(node->attributes.items[earlier].name, name))
                return g8_fail(error, G8_ERROR_MODEL, "attribute '%s' is given twice", name);
    }
    return G8_OK;
}

static g8_status check_node(const checker *check, const g8_node *node) {
    const g8_op *op = node->op;
    if (node->input_count < op->inputs || node->input_count - op->inputs > op->optional_inputs)
        return g8_fail(check->error, G8_ERROR_MODEL, "it takes %zu to %zu inputs, not %zu",
                       op->inputs, op->inputs + op->optional_inputs, node->input_count);
    if (node->output_count < op->outputs || node->output_count - op->outputs > op->optional_outputs)
        return g8_fail(check->error, G8_ERROR_MODEL, "it has %zu to %zu outputs, not %zu",
                       op->outputs, op->outputs + op->optional_outputs, node->output_count);
    G8_TRY(check_attributes(node, check->error));
    if (node->guard != G8_NONE)
        G8_TRY(use(check, node->guard));
    for (size_t i = 0; i < node->input_count; i++)
        if (i < op->inputs || node->inputs[i] != G8_NONE)
            G8_TRY(use(check, node->inputs[i]));
    for (size_t i = 0; i < node->output_count; i++)
        G8_TRY(define(check, node->outputs[i]));
    return G8_OK;
}

static g8_status check_declaration(const g8_port *port, g8_port_kind kind, g8_error *error) {
    if (!g8_dtype_name(port->dtype) || port->dtype == G8_INT4)
        return g8_fail(error, G8_ERROR_MODEL, "a port cannot have dtype %d", (int)port->dtype);
    if (port->optional && kind != G8_INPUT)
        return g8_fail(error, G8_ERROR_MODEL, "only an input can be optional");
    if (port->rank == G8_ANY_RANK)
        return kind == G8_STATE ? g8_fail(error, G8_ERROR_MODEL, "state needs a rank") : G8_OK;
    for (size_t axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] < G8_FREE || port->shape[axis] > INT32_MAX)
            return g8_fail(error, G8_ERROR_MODEL, "%lld is no size", (long long)port->shape[axis]);
    const g8_tensor least = g8_port_shape(port, 1);
    return g8_check_tensor(&least, error);
}

static g8_status check_initial(const checker *check, const g8_binding *state) {
    if (state->initial == G8_NONE)
        return G8_OK;
    G8_TRY(use(check, state->initial));
    const g8_tensor *initial = g8_constant(check->graph, state->initial);
    const g8_port *port = &state->port;
    bool fits = initial && initial->dtype == port->dtype && initial->rank == port->rank;
    for (size_t axis = 0; fits && axis < port->rank; axis++)
        fits = port->shape[axis] == G8_FREE || (size_t)port->shape[axis] == initial->shape[axis];
    if (!fits)
        return g8_fail(check->error, G8_ERROR_MODEL,
                       "its initial value must be a %s constant of shape %s",
                       g8_dtype_name(port->dtype), g8_port_text(port).text);
    return G8_OK;
}

/* What can be checked before the nodes have been. */
static g8_status check_source(const checker *check, g8_port_kind kind, size_t index) {
    const g8_binding *ports = check->graph->ports[kind];
    for (size_t earlier = 0; earlier < index; earlier++)
        if (!strcmp(ports[earlier].port.name, ports[index].port.name))
            return g8_fail(check->error, G8_ERROR_MODEL, "two have this name");
    G8_TRY(check_declaration(&ports[index].port, kind, check->error));
    G8_TRY(check_initial(check, &ports[index]));
    return kind == G8_OUTPUT ? G8_OK : define(check, ports[index].value);
}

static g8_status check_result(const checker *check, g8_port_kind kind, size_t index) {
    const g8_binding *binding = &check->graph->ports[kind][index];
    return use(check, kind == G8_STATE ? binding->next : binding->value);
}

static g8_status check_ports(const checker *check,
                             g8_status (*check_port)(const checker *, g8_port_kind, size_t)) {
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < check->graph->port_count[kind]; i++) {
            const g8_status status = check_port(check, kind, i);
            if (status != G8_OK) {
                g8_locate_port(check->error, kind, &check->graph->ports[kind][i].port);
                return status;
            }
        }
    return G8_OK;
}

static g8_status check_graph(const checker *check) {
    const g8_graph *graph = check->graph;
    for (g8_id id = 0; id < graph->value_count; id++)
        check->defined[id] = g8_constant(graph, id) != NULL;
    G8_TRY(check_ports(check, check_source));
    for (size_t i = 0; i < graph->node_count; i++) {
        if (!graph->nodes[i].op)
            return g8_fail(check->error, G8_ERROR_MODEL, "node %zu has no operator", i);
        const g8_status status = check_node(check, &graph->nodes[i]);
        if (status != G8_OK) {
            g8_locate_node(check->error, &graph->nodes[i]);
            return status;
        }
    }
    G8_TRY(check_ports(check, check_result));
    return g8_check_loops(graph, check->error);
}

g8_status g8_graph_validate(const g8_graph *graph, g8_error *error) {
    const g8_memory *memory = &graph->arena.memory;
    const checker check = {graph, g8_allocate(memory, graph->value_count, error), error};
    if (!check.defined)
        return G8_ERROR_MEMORY;
    const g8_status status = check_graph(&check);
    g8_release(memory, check.defined);
    return status;
}
