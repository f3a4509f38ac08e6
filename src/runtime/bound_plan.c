#include "runtime/bound_plan.h"

#include <string.h>

typedef struct g8_patch {
    void **operand;
    g8_place place;
} g8_patch;

/* Each worker's memory starts with one of these, and its scratch follows. */
typedef union worker_head {
    g8_fault fault;
    char padding[G8_ALIGNMENT];
} worker_head;

static size_t worker_size(const g8_plan *plan) {
    return g8_add(sizeof(worker_head), g8_round_up(plan->scratch_size, G8_ALIGNMENT));
}

size_t g8_workers_size(const g8_plan *plan) {
    return g8_mul(plan->inference.threads, worker_size(plan));
}

g8_status g8_bound_plan_build(g8_bound_plan *bound, const g8_model *model, const g8_tensor *sources,
                              size_t workers, g8_row_observer *observer, g8_error *error) {
    const g8_graph *graph = model->fused;
    g8_arena *arena = &bound->arena;
    bound->valid = false;
    bound->memory = NULL;
    G8_TRY(g8_arena_rewind(arena, arena->taken, error));
    bound->plan.inference =
        (g8_inference){.threads = workers, .observer = observer, .arena = arena};
    G8_TRY(g8_plan_build(model, sources, &bound->plan, error));
    size_t count = 0; /* over all nodes, so that every plan of a model takes the same room */
    for (size_t i = 0; i < graph->node_count; i++)
        count += graph->nodes[i].input_count + graph->nodes[i].output_count;
    bound->operands = g8_arena_take(arena, count, sizeof *bound->operands, error);
    bound->patches = g8_arena_take(arena, count, sizeof *bound->patches, error);
    bound->steps = g8_arena_take(arena, graph->node_count, sizeof *bound->steps, error);
    bound->valid = bound->operands && bound->patches && bound->steps;
    return bound->valid ? G8_OK : G8_ERROR_MEMORY;
}

static bool same_source(const g8_fact *planned, const g8_tensor *source) {
    if (planned->tensor.dtype != source->dtype)
        return false;
    if (!source->dtype)
        return true;
    if (!g8_same_shape(&planned->tensor, source))
        return false;
    return planned->knowledge != G8_KNOWN || !g8_elements(source) ||
           (source->data && !memcmp(planned->tensor.data, source->data, g8_bytes(source)));
}

bool g8_bound_plan_fits(const g8_bound_plan *bound, const g8_tensor *sources) {
    if (!bound->valid)
        return false;
    const g8_graph *graph = bound->plan.inference.graph;
    const g8_fact *facts = bound->plan.inference.facts;
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++)
        if (!same_source(&facts[graph->ports[G8_INPUT][i].value], sources++))
            return false;
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++)
        if (!same_source(&facts[graph->ports[G8_STATE][i].value], sources++))
            return false;
    return true;
}

void *g8_address_of(const g8_bound_plan *bound, const g8_buffers *buffers, g8_place place) {
    const size_t *counts = bound->plan.inference.graph->port_count;
    void *base = NULL;
    switch (place.region) {
    case G8_NOWHERE:
        return NULL;
    case G8_IN_CONSTANT:
        base = bound->plan.inference.facts[place.index].tensor.data;
        break;
    case G8_IN_ARENA:
        base = bound->memory;
        break;
    case G8_IN_INPUT:
        base = buffers->sources[place.index].data;
        break;
    case G8_IN_STATE:
        base = buffers->sources[counts[G8_INPUT] + place.index].data;
        break;
    case G8_IN_OUTPUT:
        base = buffers->results[place.index];
        break;
    case G8_IN_NEXT:
        base = buffers->results[counts[G8_OUTPUT] + place.index];
        break;
    }
    /* An empty tensor may come without data, but to an operator NULL means absent. */
    return base ? (char *)base + place.offset : bound->memory;
}

g8_call g8_worker_call(const g8_bound_plan *bound, const g8_bound_step *step, size_t worker) {
    worker_head *head = (worker_head *)(bound->memory + bound->plan.arena_size +
                                        worker * worker_size(&bound->plan));
    g8_call call = step->call;
    call.scratch = head + 1;
    call.fault = &head->fault;
    return call;
}

static void bind_operands(g8_bound_plan *bound, const g8_id *ids, size_t count, void **operands) {
    for (size_t i = 0; i < count; i++) {
        const g8_place place = ids[i] == G8_NONE ? (g8_place){0} : bound->plan.places[ids[i]];
        if (place.region >= G8_IN_INPUT)
            bound->patches[bound->patch_count++] = (g8_patch){&operands[i], place};
        else
            operands[i] = g8_address_of(bound, NULL, place);
    }
}

static void bind_steps(g8_bound_plan *bound) {
    const g8_plan *plan = &bound->plan;
    void **inputs = bound->operands;
    bound->patch_count = 0;
    for (size_t index = 0; index < plan->step_count; index++) {
        const g8_node *node = &plan->inference.graph->nodes[plan->steps[index]];
        const g8_prepared *prepared = &plan->inference.nodes[plan->steps[index]];
        void **outputs = inputs + node->input_count;
        bind_operands(bound, node->inputs, node->input_count, inputs);
        bind_operands(bound, node->outputs, node->output_count, outputs);
        g8_bound_step *step = &bound->steps[index];
        *step = (g8_bound_step){.run = prepared->runner->run,
                                .params = prepared->params,
                                .tasks = prepared->tasks,
                                .workers = g8_min(prepared->tasks, prepared->threads),
                                .call = {.kernels = plan->inference.kernels,
                                         .inputs = (const void *const *)inputs,
                                         .outputs = outputs,
                                         .weights = prepared->weights,
                                         .observer = plan->inference.observer,
                                         .jump = &bound->jump}};
        step->call = g8_worker_call(bound, step, 0);
        inputs = outputs + node->output_count;
    }
}

void g8_bind(g8_bound_plan *bound, char *memory, const g8_buffers *buffers) {
    if (bound->memory != memory) {
        bound->memory = memory;
        bind_steps(bound);
    }
    for (size_t i = 0; i < bound->patch_count; i++)
        *bound->patches[i].operand = g8_address_of(bound, buffers, bound->patches[i].place);
}
