#include "runtime/executor.h"

#include <string.h>

#include "runtime/node_hook.h"

enum {
    /* Room for what a plan for smaller inputs may keep for a node, beyond the reserved one's. */
    PLAN_SLACK_PER_NODE = 1024,
    RESERVED_PLANS = 4,
    /* A plan that is larger than its nodes explain holds data, such as weights given as inputs. */
    PLAIN_PLAN_BYTES = 256 << 10,
    PLAIN_PLAN_BYTES_PER_NODE = 4096
};

static const g8_memory *memory_of(const g8_executor *executor) {
    return &executor->model->arena.memory;
}

static void make_current(g8_executor *executor, size_t index) {
    g8_bound_plan *chosen = executor->plans[index];
    for (; index > 0; index--)
        executor->plans[index] = executor->plans[index - 1];
    executor->plans[0] = chosen;
}

bool g8_executor_find_plan(g8_executor *executor, const g8_tensor *sources) {
    for (size_t i = 0; i < executor->plan_count; i++)
        if (g8_bound_plan_fits(executor->plans[i], sources)) {
            make_current(executor, i);
            return true;
        }
    return false;
}

void g8_executor_forget_plans(g8_executor *executor) {
    for (size_t i = 0; i < executor->plan_count; i++)
        executor->plans[i]->valid = false;
}

static g8_status add_plan(g8_executor *executor, g8_error *error) {
    g8_bound_plan *bound = g8_allocate_zeros(memory_of(executor), 1, sizeof *bound, error);
    if (!bound)
        return G8_ERROR_MEMORY;
    bound->arena.memory = *memory_of(executor);
    executor->plans[executor->plan_count++] = bound;
    return G8_OK;
}

static void keep_plans(g8_executor *executor, size_t count) {
    while (executor->plan_count > count) {
        g8_bound_plan *bound = executor->plans[--executor->plan_count];
        g8_arena_free(&bound->arena);
        g8_release(memory_of(executor), bound);
    }
}

/* The plan that the next one replaces, or `plan_count` for a new one. Two plans that hold data may
 * alternate, but more of them would multiply a large model's memory. */
static size_t plan_to_replace(const g8_executor *executor) {
    const size_t plain_bytes =
        PLAIN_PLAN_BYTES + executor->model->fused->node_count * PLAIN_PLAN_BYTES_PER_NODE;
    size_t large = 0;
    for (size_t i = 0; i < executor->plan_count; i++) {
        large += executor->plans[i]->arena.taken > plain_bytes;
        if (!executor->plans[i]->valid || large == 2)
            return i;
    }
    const bool full = executor->reserved || executor->plan_count == G8_KEPT_PLANS;
    return full ? executor->plan_count - 1 : executor->plan_count;
}

static g8_status take_memory(g8_executor *executor, size_t arena_size, g8_error *error) {
    const size_t bytes = g8_add(arena_size, g8_workers_size(g8_current_plan(executor)));
    return g8_buffer_grow(memory_of(executor), &executor->memory, bytes, 0, error);
}

g8_status g8_executor_plan(g8_executor *executor, const g8_tensor *sources, g8_error *error) {
    const size_t index = plan_to_replace(executor);
    if (index == executor->plan_count)
        G8_TRY(add_plan(executor, error));
    make_current(executor, index);
    g8_bound_plan *bound = executor->plans[0];
    const size_t workers = executor->observer ? 1 : g8_max(executor->pool.threads, 1);
    G8_TRY(
        g8_bound_plan_build(bound, executor->model, sources, workers, executor->observer, error));
    const g8_status status = take_memory(executor, bound->plan.arena_size, error);
    bound->valid = status == G8_OK;
    return status;
}

g8_status g8_executor_reserve(g8_executor *executor, const g8_tensor *sources, g8_error *error) {
    if (!g8_executor_find_plan(executor, sources))
        G8_TRY(g8_executor_plan(executor, sources, error));
    G8_TRY(take_memory(executor, g8_current_plan(executor)->arena_bound, error));
    const size_t room = g8_add(executor->plans[0]->arena.taken,
                               executor->model->fused->node_count * PLAN_SLACK_PER_NODE);
    g8_executor_forget_plans(executor);
    keep_plans(executor, RESERVED_PLANS);
    while (executor->plan_count < RESERVED_PLANS)
        G8_TRY(add_plan(executor, error));
    for (size_t i = 0; i < RESERVED_PLANS; i++)
        G8_TRY(g8_arena_rewind(&executor->plans[i]->arena, room, error));
    executor->reserved = true;
    return g8_executor_plan(executor, sources, error);
}

const g8_tensor *g8_executor_result(const g8_executor *executor, size_t index) {
    const g8_id id = g8_result(executor->model->fused, index);
    return &g8_current_plan(executor)->inference.facts[id].tensor;
}

typedef struct shared_step {
    const g8_bound_plan *bound;
    const g8_bound_step *step;
} shared_step;

static void work(void *argument, size_t worker) {
    const shared_step *shared = argument;
    const g8_bound_step *step = shared->step;
    g8_call call = g8_worker_call(shared->bound, step, worker);
    call.fault->what = NULL;
    for (call.task = worker; call.task < step->tasks; call.task += step->workers)
        if (!step->run(step->params, &call))
            return;
}

/* NULL if all went well. */
static const g8_fault *run_step(const g8_executor *executor, const g8_bound_step *step) {
    if (step->tasks == 1)
        return step->run(step->params, &step->call) ? NULL : step->call.fault;
    shared_step shared = {executor->plans[0], step};
    if (step->workers > 1)
        executor->pool.run(executor->pool.context, step->workers, work, &shared);
    else
        work(&shared, 0);
    for (size_t worker = 0; worker < step->workers; worker++) {
        const g8_fault *fault = g8_worker_call(shared.bound, step, worker).fault;
        if (fault->what)
            return fault;
    }
    return NULL;
}

/* The same, for a session with an observer or a hook. */
static const g8_fault *run_step_in_view(const g8_executor *executor, const g8_buffers *buffers,
                                        size_t step) {
    const g8_bound_plan *bound = executor->plans[0];
    const size_t node = bound->plan.steps[step];
    const g8_hooked_run run = {&executor->hook, bound, buffers};
    if (executor->observer)
        executor->observer->node = executor->model->fused->nodes[node].origin;
    if (executor->hook.before)
        g8_hook_before_step(&run, step);
    const g8_fault *fault = run_step(executor, &bound->steps[step]);
    if (!fault && executor->hook.after)
        g8_hook_after_step(&run, step);
    return fault;
}

g8_status g8_executor_run(g8_executor *executor, g8_buffers buffers, g8_error *error) {
    g8_bound_plan *bound = executor->plans[0];
    const g8_plan *plan = &bound->plan;
    const bool in_view = executor->observer || executor->hook.after;
    g8_bind(bound, executor->memory.data, &buffers);
    if (executor->hook.after)
        g8_hook_start(&(g8_hooked_run){&executor->hook, bound, &buffers});
    bound->jump = (g8_jump){0};
    for (size_t step = 0; step < plan->step_count; step = g8_next_step(step, &bound->jump)) {
        const g8_fault *fault = in_view ? run_step_in_view(executor, &buffers, step)
                                        : run_step(executor, &bound->steps[step]);
        if (fault) {
            const g8_status status = g8_fail_with_fault(error, fault);
            g8_locate_node(error, &executor->model->fused->nodes[plan->steps[step]]);
            return status;
        }
    }
    for (size_t i = 0; i < plan->transfer_count; i++) {
        const g8_transfer *transfer = &plan->transfers[i];
        const void *from = g8_address_of(bound, &buffers, plan->places[transfer->value]);
        void *to = g8_address_of(bound, &buffers, transfer->to);
        if (from && to)
            memcpy(to, from, transfer->bytes);
    }
    return G8_OK;
}

void g8_executor_free(g8_executor *executor) {
    keep_plans(executor, 0);
    g8_buffer_free(memory_of(executor), &executor->memory);
}
