#include "runtime/executor.h"

#include <string.h>

/* Room for what a plan for smaller inputs may keep for a node, beyond what the reserved one did. */
enum { PLAN_SLACK_PER_NODE = 1024 };

typedef struct g8_bound_step {
    g8_run_fn *run;
    const void *params;
    size_t tasks, workers;
    g8_call call;
} g8_bound_step;

typedef struct g8_patch {
    void **operand;
    g8_place place;
} g8_patch;

/* Each worker's memory starts with one of these, and its scratch follows. */
typedef union worker_head {
    g8_fault fault;
    char padding[G8_ALIGNMENT];
} worker_head;

static size_t worker_count(const g8_executor *executor) {
    return executor->observer ? 1 : g8_max(executor->pool.threads, 1);
}

static size_t worker_size(const g8_executor *executor) {
    return g8_add(sizeof(worker_head), g8_round_up(executor->plan.scratch_size, G8_ALIGNMENT));
}

static worker_head *worker_at(const g8_executor *executor, size_t worker) {
    char *workers = (char *)executor->memory.data + executor->plan.arena_size;
    return (worker_head *)(workers + worker * worker_size(executor));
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

bool g8_executor_fits(const g8_executor *executor, const g8_tensor *sources) {
    if (!executor->planned)
        return false;
    const g8_graph *graph = executor->model->fused;
    const g8_fact *facts = executor->plan.inference.facts;
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++)
        if (!same_source(&facts[graph->ports[G8_INPUT][i].value], sources++))
            return false;
    for (size_t i = 0; i < graph->port_count[G8_STATE]; i++)
        if (!same_source(&facts[graph->ports[G8_STATE][i].value], sources++))
            return false;
    return true;
}

const g8_tensor *g8_executor_result(const g8_executor *executor, size_t index) {
    const g8_id id = g8_result(executor->model->fused, index);
    return &executor->plan.inference.facts[id].tensor;
}

/* `buffers` matters only from G8_IN_INPUT on. */
static void *address_of(const g8_executor *executor, const g8_buffers *buffers, g8_place place) {
    const size_t *counts = executor->model->fused->port_count;
    void *base = NULL;
    switch (place.region) {
    case G8_NOWHERE:
        return NULL;
    case G8_IN_CONSTANT:
        base = executor->plan.inference.facts[place.index].tensor.data;
        break;
    case G8_IN_ARENA:
        base = executor->memory.data;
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
    return base ? (char *)base + place.offset : executor->memory.data;
}

static void bind_operands(g8_executor *executor, const g8_id *ids, size_t count, void **operands) {
    for (size_t i = 0; i < count; i++) {
        const g8_place place = ids[i] == G8_NONE ? (g8_place){0} : executor->plan.places[ids[i]];
        if (place.region >= G8_IN_INPUT)
            executor->patches[executor->patch_count++] = (g8_patch){&operands[i], place};
        else
            operands[i] = address_of(executor, NULL, place);
    }
}

static g8_status bind_steps(g8_executor *executor, g8_error *error) {
    const g8_plan *plan = &executor->plan;
    const g8_graph *graph = executor->model->fused;
    size_t count = 0; /* over all nodes, so that every plan of a model takes the same room */
    for (size_t i = 0; i < graph->node_count; i++)
        count += graph->nodes[i].input_count + graph->nodes[i].output_count;
    void **operands = g8_arena_take(&executor->arena, count, sizeof *operands, error);
    executor->patches = g8_arena_take(&executor->arena, count, sizeof(g8_patch), error);
    executor->steps =
        g8_arena_take(&executor->arena, graph->node_count, sizeof(g8_bound_step), error);
    if (!operands || !executor->patches || !executor->steps)
        return G8_ERROR_MEMORY;
    executor->patch_count = 0;
    worker_head *head = worker_at(executor, 0);
    for (size_t step = 0; step < plan->step_count; step++) {
        const g8_node *node = &graph->nodes[plan->steps[step]];
        const g8_prepared *prepared = &plan->inference.nodes[plan->steps[step]];
        void **outputs = operands + node->input_count;
        bind_operands(executor, node->inputs, node->input_count, operands);
        bind_operands(executor, node->outputs, node->output_count, outputs);
        const g8_call call = {executor->model->kernels,
                              (const void *const *)operands,
                              outputs,
                              prepared->weights,
                              head + 1,
                              0,
                              executor->observer,
                              &head->fault};
        executor->steps[step] =
            (g8_bound_step){prepared->runner->run, prepared->params, prepared->tasks,
                            g8_min(prepared->tasks, prepared->threads), call};
        operands = outputs + node->output_count;
    }
    return G8_OK;
}

static g8_status take_memory(g8_executor *executor, size_t arena_size, g8_error *error) {
    const size_t bytes = g8_add(arena_size, g8_mul(worker_count(executor), worker_size(executor)));
    return g8_buffer_grow(&executor->arena.memory, &executor->memory, bytes, 0, error);
}

g8_status g8_executor_plan(g8_executor *executor, const g8_tensor *sources, g8_error *error) {
    executor->planned = false;
    G8_TRY(g8_arena_rewind(&executor->arena, executor->arena.taken, error));
    executor->plan.inference = (g8_inference){.threads = worker_count(executor),
                                              .observer = executor->observer,
                                              .arena = &executor->arena};
    G8_TRY(g8_plan_build(executor->model, sources, &executor->plan, error));
    G8_TRY(take_memory(executor, executor->plan.arena_size, error));
    G8_TRY(bind_steps(executor, error));
    executor->planned = true;
    return G8_OK;
}

g8_status g8_executor_reserve(g8_executor *executor, const g8_tensor *sources, g8_error *error) {
    G8_TRY(g8_executor_plan(executor, sources, error));
    executor->planned = false;
    G8_TRY(take_memory(executor, executor->plan.arena_bound, error));
    const size_t slack = executor->model->fused->node_count * PLAN_SLACK_PER_NODE;
    G8_TRY(g8_arena_rewind(&executor->arena, g8_add(executor->arena.taken, slack), error));
    return g8_executor_plan(executor, sources, error);
}

typedef struct shared_step {
    const g8_executor *executor;
    const g8_bound_step *step;
    size_t workers;
} shared_step;

static void work(void *argument, size_t worker) {
    const shared_step *shared = argument;
    worker_head *head = worker_at(shared->executor, worker);
    g8_call call = shared->step->call;
    call.scratch = head + 1;
    call.fault = &head->fault;
    head->fault.what = NULL;
    for (call.task = worker; call.task < shared->step->tasks; call.task += shared->workers)
        if (!shared->step->run(shared->step->params, &call))
            return;
}

/* NULL if all went well. */
static const g8_fault *run_step(const g8_executor *executor, const g8_bound_step *step) {
    if (step->tasks == 1)
        return step->run(step->params, &step->call) ? NULL : step->call.fault;
    shared_step shared = {executor, step, step->workers};
    if (shared.workers > 1)
        executor->pool.run(executor->pool.context, shared.workers, work, &shared);
    else
        work(&shared, 0);
    for (size_t worker = 0; worker < shared.workers; worker++)
        if (worker_at(executor, worker)->fault.what)
            return &worker_at(executor, worker)->fault;
    return NULL;
}

g8_status g8_executor_run(g8_executor *executor, g8_buffers buffers, g8_error *error) {
    const g8_plan *plan = &executor->plan;
    const g8_node *nodes = executor->model->fused->nodes;
    for (size_t i = 0; i < executor->patch_count; i++)
        *executor->patches[i].operand = address_of(executor, &buffers, executor->patches[i].place);
    for (size_t step = 0; step < plan->step_count; step++) {
        if (executor->observer)
            executor->observer->node = nodes[plan->steps[step]].origin;
        const g8_fault *fault = run_step(executor, &executor->steps[step]);
        if (fault) {
            const g8_status status = g8_fail_with_fault(error, fault);
            g8_locate_node(error, &nodes[plan->steps[step]]);
            return status;
        }
    }
    for (size_t i = 0; i < plan->transfer_count; i++) {
        const g8_transfer *transfer = &plan->transfers[i];
        const void *from = address_of(executor, &buffers, plan->places[transfer->value]);
        void *to = address_of(executor, &buffers, transfer->to);
        if (from && to)
            memcpy(to, from, transfer->bytes);
    }
    return G8_OK;
}

void g8_executor_free(g8_executor *executor) {
    g8_buffer_free(&executor->arena.memory, &executor->memory);
    g8_arena_free(&executor->arena);
}
