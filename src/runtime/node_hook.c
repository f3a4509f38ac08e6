#include "runtime/node_hook.h"

static g8_node_event event_of(const g8_hooked_run *run, size_t index, bool computes) {
    const g8_inference *inference = &run->bound->plan.inference;
    const g8_node *node = &inference->graph->nodes[index];
    const g8_work work = computes ? inference->nodes[index].work : (g8_work){0};
    return (g8_node_event){.index = index,
                           .name = node->name,
                           .op = node->op->name,
                           .computes = computes,
                           .integer_multiply_adds = work.integer,
                           .float_multiply_adds = work.floats,
                           .input_count = node->input_count,
                           .output_count = node->output_count,
                           .run = run};
}

/* Shows the nodes from `first` up to that of step `next`, or to the graph's end. */
static void show_free_nodes(const g8_hooked_run *run, size_t first, size_t next) {
    const g8_plan *plan = &run->bound->plan;
    const g8_graph *graph = plan->inference.graph;
    const size_t end = next < plan->step_count ? plan->steps[next] : graph->node_count;
    for (size_t index = first; index < end; index++) {
        if (plan->inference.facts[graph->nodes[index].outputs[0]].knowledge == G8_ABSENT)
            continue;
        const g8_node_event event = event_of(run, index, false);
        run->hook->after(run->hook->context, &event);
    }
}

void g8_hook_start(const g8_hooked_run *run) {
    show_free_nodes(run, 0, 0);
}

void g8_hook_before_step(const g8_hooked_run *run, size_t step) {
    const g8_node_event event = event_of(run, run->bound->plan.steps[step], true);
    run->hook->before(run->hook->context, &event);
}

void g8_hook_after_step(const g8_hooked_run *run, size_t step) {
    const g8_node_event event = event_of(run, run->bound->plan.steps[step], true);
    run->hook->after(run->hook->context, &event);
    if (!run->bound->jump.distance)
        show_free_nodes(run, event.index + 1, step + 1);
}

const char *g8_node_value(const g8_node_event *event, g8_port_kind kind, size_t index,
                          g8_tensor *tensor) {
    if (!event || !tensor)
        return NULL;
    *tensor = (g8_tensor){0};
    const g8_hooked_run *run = event->run;
    const g8_plan *plan = &run->bound->plan;
    const g8_node *node = &plan->inference.graph->nodes[event->index];
    g8_id id = G8_NONE;
    if (kind == G8_INPUT)
        id = g8_node_input(node, index);
    else if (kind == G8_OUTPUT && index < node->output_count)
        id = node->outputs[index];
    if (id == G8_NONE || plan->inference.facts[id].knowledge == G8_ABSENT)
        return NULL;
    *tensor = plan->inference.facts[id].tensor;
    const bool packed = kind == G8_INPUT && node->op->pack && g8_is_value_input(node->op, index);
    const bool gone = kind == G8_INPUT && !event->computes;
    tensor->data =
        packed || gone ? NULL : g8_address_of(run->bound, run->buffers, plan->places[id]);
    return plan->inference.graph->values[id].name;
}
