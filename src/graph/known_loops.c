/* Runs a loop during inference. That is how the number of steps that a loop took can decide a
 * shape: all that it reads is then part of the plan's key, and known. */
#include "graph/loops.h"

typedef struct known_loop {
    g8_inference *inference;
    size_t begin, end;
    void **data;    /* by value */
    g8_call *calls; /* by node, from `begin` */
    g8_error *error;
} known_loop;

/* Whether each operand of the loop is known, or computed by the loop itself. */
static bool reads_only_known(const known_loop *loop, bool *inside) {
    const g8_inference *inference = loop->inference;
    for (size_t n = loop->begin; n <= loop->end; n++) {
        const g8_node *node = &inference->graph->nodes[n];
        if (!inference->nodes[n].pending)
            continue;
        for (size_t i = 0; i < node->input_count; i++) {
            const g8_id id = node->inputs[i];
            if (id != G8_NONE && inference->facts[id].knowledge == G8_SHAPED && !inside[id])
                return false;
        }
        for (size_t i = 0; i < node->output_count; i++)
            inside[node->outputs[i]] = true;
    }
    return true;
}

static void *data_of(const known_loop *loop, g8_id id) {
    if (id == G8_NONE)
        return NULL;
    return loop->data[id] ? loop->data[id] : loop->inference->facts[id].tensor.data;
}

/* Gives each output memory of its own, unless it is a view. */
static g8_status bind_node(const known_loop *loop, size_t index) {
    const g8_inference *inference = loop->inference;
    const g8_node *node = &inference->graph->nodes[index];
    const g8_prepared *prepared = &inference->nodes[index];
    void **inputs = g8_arena_take(inference->arena, node->input_count + node->output_count,
                                  sizeof *inputs, loop->error);
    void *scratch = g8_arena_take(inference->arena, prepared->scratch, 1, loop->error);
    if (!inputs || !scratch)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < node->input_count; i++)
        inputs[i] = data_of(loop, node->inputs[i]);
    void **outputs = inputs + node->input_count;
    for (size_t i = 0; i < node->output_count; i++) {
        const size_t bytes = g8_bytes(&inference->facts[node->outputs[i]].tensor);
        outputs[i] = prepared->views
                         ? (char *)inputs[prepared->views[i].input] + prepared->views[i].offset
                         : g8_arena_take(inference->arena, bytes, 1, loop->error);
        if (!outputs[i])
            return G8_ERROR_MEMORY;
        loop->data[node->outputs[i]] = outputs[i];
    }
    loop->calls[index - loop->begin] = (g8_call){.kernels = inference->kernels,
                                                 .inputs = (const void *const *)inputs,
                                                 .outputs = outputs,
                                                 .weights = prepared->weights,
                                                 .scratch = scratch,
                                                 .observer = inference->observer};
    return G8_OK;
}

static g8_status run_loop(const known_loop *loop) {
    const g8_graph *graph = loop->inference->graph;
    g8_fault fault;
    g8_jump jump = {0};
    for (size_t n = loop->begin; n <= loop->end;) {
        const g8_prepared *prepared = &loop->inference->nodes[n];
        g8_call call = loop->calls[n - loop->begin];
        call.fault = &fault;
        call.jump = &jump;
        if (call.observer)
            call.observer->node = graph->nodes[n].origin;
        for (; prepared->pending && !prepared->views && call.task < prepared->tasks; call.task++)
            if (!prepared->runner->run(prepared->params, &call))
                return g8_fail_with_fault(loop->error, &fault);
        n = jump.distance ? g8_other_end(graph, n) : n + 1;
        jump.distance = 0;
    }
    return G8_OK;
}

static g8_status compute(const known_loop *loop) {
    g8_inference *inference = loop->inference;
    for (size_t n = loop->begin; n <= loop->end; n++)
        if (inference->nodes[n].pending)
            G8_TRY(bind_node(loop, n));
    G8_TRY(run_loop(loop));
    for (size_t n = loop->begin; n <= loop->end; n++)
        inference->nodes[n].pending = false;
    const g8_node *end = &inference->graph->nodes[loop->end];
    for (size_t i = 0; i < end->output_count; i++) {
        g8_fact *fact = &inference->facts[end->outputs[i]];
        fact->knowledge = G8_KNOWN;
        fact->tensor.data = loop->data[end->outputs[i]];
    }
    return G8_OK;
}

static bool starts_from_known(const g8_inference *inference, const g8_node *begin) {
    for (size_t i = 0; i < begin->input_count; i++)
        if (begin->inputs[i] != G8_NONE &&
            inference->facts[begin->inputs[i]].knowledge == G8_SHAPED)
            return false;
    return true;
}

g8_status g8_compute_known_loop(g8_inference *inference, size_t end, g8_error *error) {
    const g8_graph *graph = inference->graph;
    known_loop loop = {inference, g8_other_end(graph, end), end, NULL, NULL, error};
    if (!starts_from_known(inference, &graph->nodes[loop.begin]))
        return G8_OK;
    bool *inside = g8_arena_take(inference->arena, graph->value_count, sizeof *inside, error);
    if (!inside)
        return G8_ERROR_MEMORY;
    if (!reads_only_known(&loop, inside))
        return G8_OK;
    loop.data = g8_arena_take(inference->arena, graph->value_count, sizeof(void *), error);
    loop.calls = g8_arena_take(inference->arena, end + 1 - loop.begin, sizeof(g8_call), error);
    return loop.data && loop.calls ? compute(&loop) : G8_ERROR_MEMORY;
}
