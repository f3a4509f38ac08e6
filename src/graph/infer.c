#include "graph/infer.h"

#include "graph/loops.h"

#include <string.h>

static g8_fact declared_fact(const g8_port *port) {
    if (port->optional || port->rank == G8_ANY_RANK)
        return (g8_fact){0};
    for (size_t axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] == G8_FREE)
            return (g8_fact){0};
    return (g8_fact){G8_SHAPED, g8_port_shape(port, 0)};
}

g8_status g8_inference_start(g8_inference *inference, g8_error *error) {
    const g8_graph *graph = inference->graph;
    inference->facts = g8_arena_take(inference->arena, graph->value_count, sizeof(g8_fact), error);
    inference->nodes =
        g8_arena_take(inference->arena, graph->node_count, sizeof(g8_prepared), error);
    if (!inference->facts || !inference->nodes)
        return G8_ERROR_MEMORY;
    for (g8_id id = 0; id < graph->value_count; id++)
        if (g8_constant(graph, id) || (inference->weights && g8_is_packed_only(&graph->values[id])))
            inference->facts[id] = (g8_fact){G8_KNOWN, graph->values[id].constant};
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++)
            inference->facts[graph->ports[kind][i].value] =
                declared_fact(&graph->ports[kind][i].port);
    return G8_OK;
}

size_t g8_allowance_for(const g8_graph *graph) {
    size_t bytes = (size_t)8 << 20;
    for (g8_id id = 0; id < graph->value_count; id++)
        if (g8_constant(graph, id))
            bytes = g8_add(bytes, g8_mul(g8_bytes(g8_constant(graph, id)), 2));
    return bytes;
}

static g8_prepare start_preparing(const g8_node *node, const g8_kernels *kernels, g8_arena *arena,
                                  g8_error *error) {
    return (g8_prepare){.op = node->op,
                        .attributes = node->attributes,
                        .input_count = node->input_count,
                        .output_count = node->output_count,
                        .kernels = kernels,
                        .threads = 1,
                        .tasks = 1,
                        .runner = &node->op->runner,
                        .arena = arena,
                        .error = error};
}

static g8_status pack_node(const g8_graph *graph, const g8_node *node, g8_prepare *prepare) {
    const g8_tensor **inputs =
        g8_arena_take(prepare->arena, node->input_count, sizeof *inputs, prepare->error);
    if (!inputs)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!g8_is_value_input(node->op, i) || node->inputs[i] == G8_NONE)
            continue;
        inputs[i] = g8_constant(graph, node->inputs[i]);
        if (!inputs[i])
            return G8_OK;
    }
    prepare->inputs = inputs;
    return node->op->pack(prepare);
}

static bool same_attributes(g8_attributes first, g8_attributes second) {
    for (size_t i = 0; first.count == second.count && i < first.count; i++) {
        const g8_attribute *one = &first.items[i], *other = &second.items[i];
        if (strcmp(one->name, other->name) != 0 || one->type != other->type ||
            one->count != other->count ||
            memcmp(one->data, other->data, g8_attribute_bytes(one)) != 0)
            return false;
    }
    return first.count == second.count;
}

/* Whether `pack` sees the same in both, as it does in the steps of an unrolled loop. */
static bool pack_alike(const g8_node *first, const g8_node *second) {
    if (first->op != second->op || first->input_count != second->input_count ||
        first->output_count != second->output_count)
        return false;
    for (size_t i = 0; i < first->input_count; i++)
        if (g8_is_value_input(first->op, i) && first->inputs[i] != second->inputs[i])
            return false;
    return same_attributes(first->attributes, second->attributes);
}

/* Notes the node as the last reader of its first weight, and returns the one before, or NULL. */
static const g8_node *swap_last_reader(const g8_node *node, const g8_node **last_readers) {
    const g8_id weight = g8_node_input(node, node->op->products.first);
    if (!node->op->products.count || weight == G8_NONE)
        return NULL;
    const g8_node *earlier = last_readers[weight];
    last_readers[weight] = node;
    return earlier;
}

g8_status g8_pack_weights(const g8_graph *graph, const g8_kernels *kernels, g8_arena *arena,
                          g8_weights **weights, g8_error *error) {
    *weights = g8_arena_take(arena, graph->node_count, sizeof **weights, error);
    const g8_node **last_readers =
        g8_arena_take(arena, graph->value_count, sizeof *last_readers, error);
    if (!*weights || !last_readers)
        return G8_ERROR_MEMORY;
    for (size_t index = 0; index < graph->node_count; index++) {
        const g8_node *node = &graph->nodes[index];
        if (!node->op->pack)
            continue;
        const g8_node *earlier = swap_last_reader(node, last_readers);
        if (earlier && pack_alike(earlier, node)) {
            (*weights)[index] = (*weights)[earlier - graph->nodes];
            continue;
        }
        g8_prepare prepare = start_preparing(node, kernels, arena, error);
        const g8_status status = pack_node(graph, node, &prepare);
        if (status != G8_OK) {
            g8_locate_node(error, node);
            return status;
        }
        (*weights)[index] = (g8_weights){prepare.weights, prepare.weights_size};
    }
    return G8_OK;
}

static g8_knowledge knowledge_of(const g8_inference *inference, g8_id id) {
    return id == G8_NONE ? G8_ABSENT : inference->facts[id].knowledge;
}

/* The most that the node's inputs let us find out about its outputs. */
static g8_knowledge best_knowledge(const g8_inference *inference, const g8_node *node) {
    g8_knowledge most = g8_bounds_loop(node->op) ? G8_SHAPED : G8_KNOWN;
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_knowledge known = knowledge_of(inference, node->inputs[i]);
        if (known == G8_ABSENT && i < node->op->inputs)
            return G8_ABSENT;
        if (known == G8_UNKNOWN || (known == G8_SHAPED && g8_is_value_input(node->op, i)))
            most = G8_UNKNOWN;
        else if (known == G8_SHAPED && most == G8_KNOWN)
            most = G8_SHAPED;
    }
    return most;
}

static void set_output_knowledge(g8_inference *inference, const g8_node *node,
                                 g8_knowledge knowledge) {
    for (size_t i = 0; i < node->output_count; i++)
        inference->facts[node->outputs[i]] = (g8_fact){.knowledge = knowledge};
}

static g8_status compute_now(const g8_inference *inference, const g8_node *node,
                             g8_prepare *prepare, g8_arena *temporary) {
    g8_arena *arena = inference->arena;
    const void **inputs = g8_arena_take(arena, node->input_count, sizeof *inputs, prepare->error);
    void **outputs = g8_arena_take(arena, node->output_count, sizeof *outputs, prepare->error);
    if (!inputs || !outputs)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < node->input_count; i++)
        inputs[i] = prepare->inputs[i] ? prepare->inputs[i]->data : NULL;
    for (size_t i = 0; i < node->output_count; i++) {
        outputs[i] = g8_known_output(prepare, i);
        if (!outputs[i])
            return G8_ERROR_MEMORY;
    }
    prepare->declined = prepare->allowance && prepare->scratch > *prepare->allowance;
    void *scratch =
        prepare->declined ? NULL : g8_arena_take(temporary, prepare->scratch, 1, prepare->error);
    if (!scratch)
        return G8_ERROR_MEMORY;
    g8_fault fault;
    g8_call call = {inference->kernels,  inputs, outputs, prepare->weights, scratch, 0,
                    inference->observer, &fault, NULL};
    if (call.observer)
        call.observer->node = node->origin;
    for (; call.task < prepare->tasks; call.task++)
        if (!prepare->runner->run(prepare->params, &call))
            return g8_fail_with_fault(prepare->error, &fault);
    return G8_OK;
}

/* Gives data to those outputs that can have it already. */
static g8_status find_values(const g8_inference *inference, const g8_node *node,
                             g8_prepare *prepare, g8_knowledge most, g8_arena *temporary) {
    bool empty = true;
    for (size_t i = 0; i < node->output_count; i++) {
        G8_TRY(g8_check_tensor(&prepare->outputs[i], prepare->error));
        empty = empty && !g8_elements(&prepare->outputs[i]);
    }
    if (prepare->outputs[0].data && !prepare->views)
        return G8_OK;
    if (!empty && !prepare->views)
        return most == G8_KNOWN ? compute_now(inference, node, prepare, temporary) : G8_OK;
    for (size_t i = 0; i < node->output_count; i++) {
        if (empty) {
            if (!g8_known_output(prepare, i))
                return G8_ERROR_MEMORY;
            continue;
        }
        char *source = prepare->inputs[prepare->views[i].input]->data;
        prepare->outputs[i].data = source ? source + prepare->views[i].offset : NULL;
    }
    return G8_OK;
}

/* Packs if it must, prepares, and computes what it can. Packed weights and scratch go into
 * `temporary`. */
static g8_status run_prepare(const g8_inference *inference, const g8_node *node,
                             g8_prepare *prepare, g8_knowledge most, g8_arena *temporary) {
    if (node->op->pack && !prepare->weights) {
        prepare->arena = temporary;
        G8_TRY(node->op->pack(prepare));
        prepare->arena = inference->arena;
    }
    prepare->threads = g8_max(inference->threads, 1);
    G8_TRY(node->op->prepare(prepare));
    return find_values(inference, node, prepare, most, temporary);
}

/* `run_prepare` for a pass, within its allowance. */
static g8_status run_prepare_leanly(const g8_inference *inference, const g8_node *node,
                                    g8_prepare *prepare, g8_knowledge most) {
    g8_arena temporary = {.memory = inference->arena->memory};
    prepare->allowance = inference->allowance;
    const g8_status status = run_prepare(inference, node, prepare, most, &temporary);
    g8_arena_free(&temporary);
    prepare->weights = NULL;
    for (size_t i = 0; prepare->declined && i < node->output_count; i++)
        prepare->outputs[i].data = NULL;
    return prepare->declined ? G8_OK : status;
}

static g8_status prepare_node(g8_inference *inference, size_t index, g8_knowledge most,
                              g8_error *error) {
    const g8_node *node = &inference->graph->nodes[index];
    g8_prepare prepare = start_preparing(node, inference->kernels, inference->arena, error);
    const g8_tensor **inputs =
        g8_arena_take(prepare.arena, node->input_count, sizeof *inputs, error);
    prepare.outputs = g8_arena_take(prepare.arena, node->output_count, sizeof(g8_tensor), error);
    if (!inputs || !prepare.outputs)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < node->input_count; i++)
        if (knowledge_of(inference, node->inputs[i]) != G8_ABSENT)
            inputs[i] = &inference->facts[node->inputs[i]].tensor;
    prepare.inputs = inputs;
    if (inference->weights) {
        prepare.weights = inference->weights[index].data;
        prepare.weights_size = inference->weights[index].size;
    }
    G8_TRY(inference->allowance ? run_prepare_leanly(inference, node, &prepare, most)
                                : run_prepare(inference, node, &prepare, most, inference->arena));

    bool pending = false;
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_tensor *output = &prepare.outputs[i];
        inference->facts[node->outputs[i]] =
            (g8_fact){output->data ? G8_KNOWN : G8_SHAPED, *output};
        pending = pending || !output->data;
    }
    inference->nodes[index] = (g8_prepared){
        .pending = pending,
        .runner = prepare.runner,
        .params = prepare.params,
        .params_size = prepare.params_size,
        .weights = prepare.weights,
        .weights_size = prepare.weights_size,
        .scratch = prepare.scratch,
        .tasks = prepare.tasks,
        .threads = prepare.threads,
        .work = prepare.work,
        .views = prepare.views,
        .overwrites = prepare.overwrites,
    };
    memcpy(inference->nodes[index].updates, prepare.updates, sizeof prepare.updates);
    return G8_OK;
}

static g8_status infer_node(g8_inference *inference, size_t index, g8_error *error) {
    const g8_node *node = &inference->graph->nodes[index];
    g8_knowledge most = best_knowledge(inference, node);
    if (node->op->is_requirement && inference->ignores_requirements)
        most = G8_UNKNOWN;
    const bool guarded = node->guard != G8_NONE;
    const g8_fact guard = guarded ? inference->facts[node->guard] : (g8_fact){0};
    if (guard.knowledge == G8_KNOWN) {
        if (guard.tensor.dtype != G8_BOOL || g8_elements(&guard.tensor) != 1)
            return g8_fail(error, G8_ERROR_MODEL, "its condition must be one bool");
        most = g8_integer_at(&guard.tensor, 0) ? most : G8_ABSENT;
    } else if (guard.knowledge == G8_ABSENT) {
        most = G8_ABSENT;
    } else if (guarded) {
        /* The branch may never be taken: fold its weights, and let nothing else in it fail. */
        const g8_status status =
            most == G8_KNOWN ? prepare_node(inference, index, most, error) : G8_ERROR_INPUT;
        if (status != G8_OK)
            set_output_knowledge(inference, node, G8_UNKNOWN);
        return status == G8_ERROR_MEMORY ? status : G8_OK;
    }
    if (most == G8_SHAPED || most == G8_KNOWN)
        return prepare_node(inference, index, most, error);
    set_output_knowledge(inference, node, most);
    return G8_OK;
}

g8_status g8_infer(g8_inference *inference, g8_error *error) {
    for (size_t index = 0; index < inference->graph->node_count; index++) {
        g8_status status = infer_node(inference, index, error);
        if (status == G8_OK && g8_ends_loop(inference->graph->nodes[index].op) &&
            inference->nodes[index].pending && !inference->allowance)
            status = g8_compute_known_loop(inference, index, error);
        if (status != G8_OK) {
            g8_locate_node(error, &inference->graph->nodes[index]);
            return status;
        }
    }
    return G8_OK;
}

g8_axis_use g8_axis_use_of(const g8_inference *inference, const g8_node *node, size_t input,
                           size_t axis, size_t output) {
    if (node->op->reads_shapes_only)
        return G8_IGNORED;
    if (!node->op->axes)
        return G8_MIXED;
    const g8_tensor *inputs[64] = {0};
    g8_prepare prepare = start_preparing(node, inference->kernels, NULL, NULL);
    prepare.inputs = inputs;
    prepare.input_count = g8_min(node->input_count, G8_COUNT(inputs));
    for (size_t i = 0; i < prepare.input_count; i++)
        if (knowledge_of(inference, node->inputs[i]) != G8_ABSENT)
            inputs[i] = &inference->facts[node->inputs[i]].tensor;
    return node->op->axes(&(g8_axis_query){&prepare, input, axis, output,
                                           &inference->facts[node->inputs[input]].tensor,
                                           &inference->facts[node->outputs[output]].tensor});
}

void g8_mark_shape_determining(const g8_graph *graph, bool *shape_determining) {
    for (size_t index = graph->node_count; index-- > 0;) {
        const g8_node *node = &graph->nodes[index];
        bool needed = false;
        for (size_t i = 0; i < node->output_count; i++)
            needed =
                needed || (shape_determining[node->outputs[i]] && !node->op->reads_shapes_only);
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != G8_NONE && (needed || g8_is_value_input(node->op, i)))
                shape_determining[node->inputs[i]] = true;
        if (node->guard != G8_NONE)
            shape_determining[node->guard] = true;
    }
}

g8_status g8_fail_with_fault(g8_error *error, const g8_fault *fault) {
    return g8_fail(error, G8_ERROR_INPUT, "%s %lld is out of range: it must lie in [%lld, %lld]",
                   fault->what, (long long)fault->value, (long long)fault->low,
                   (long long)fault->high);
}
