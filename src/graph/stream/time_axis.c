/* Finds the axis of the inputs that is time, by what the nodes do to each axis. A wrong choice
 * cannot give wrong results, since the pass proves whatever it streams along the axis that it is
 * given. */
#include "graph/loops.h"
#include "graph/stream/streamer.h"

/* How many nodes treat an axis in each of these ways, the surest sign first. */
enum { RECURS, PADS_IN_FRONT, RUNS_ALONG, SIGNS };

typedef struct candidate {
    g8_time_axis time;
    size_t signs[SIGNS];
} candidate;

bool g8_is_recurrent_layer(const g8_node *node) {
    return g8_node_is(node, "GRU") || g8_node_is(node, "LSTM") || g8_node_is(node, "RNN");
}

static size_t steps_axis(const g8_node *layer) {
    return g8_int_attribute(layer->attributes, "batch_first", 0) != 0;
}

bool g8_takes_one_step(const g8_probe *probe, const g8_node *node) {
    return g8_is_recurrent_layer(node) && g8_probed(probe, node->outputs[0]) &&
           g8_probed(probe, node->inputs[0])->shape[steps_axis(node)] == 1 &&
           g8_axis_use_of(&probe->base, node, 0, steps_axis(node), 0).kind == G8_AXIS_SCANNED;
}

size_t g8_time_axis_of(const g8_time_axis *time, const g8_port *input) {
    for (size_t axis = 0; time->kind == G8_FREE_TIME && axis < input->rank; axis++)
        if (input->shape[axis] == G8_FREE && !strcmp(input->axis_names[axis], time->size->name))
            return axis;
    const bool has_it = time->kind == G8_FIXED_TIME && time->axis < input->rank &&
                        input->shape[time->axis] == (int64_t)time->length;
    return has_it ? time->axis : G8_NO_AXIS;
}

/* Where the output has the input's axis, for this search: a cut or a pad does not lose it. */
static size_t follow(const g8_probe *probe, const g8_node *node, size_t input, size_t axis,
                     size_t output, size_t *signs) {
    const g8_tensor *x = g8_probed(probe, node->inputs[input]),
                    *y = g8_probed(probe, node->outputs[output]);
    const g8_axis_use use = g8_axis_use_of(&probe->base, node, input, axis, output);
    const bool is_window = (use.kind == G8_AXIS_WINDOW || use.kind == G8_AXIS_SPREAD) &&
                           (use.window.span > 1 || use.window.stride > 1);
    const bool is_steps = g8_is_recurrent_layer(node) && !input && axis == steps_axis(node);
    const bool loops = g8_loop_scans(probe, node, input, axis);
    const bool is_cut = use.kind == G8_AXIS_MIXED &&
                        g8_lists_word("Pad Slice Concat", node->op->name) &&
                        !g8_is_value_input(node->op, input);
    if (!output) {
        const bool covers =
            use.window.before >= use.window.span - 1 || use.window.before > use.window.after;
        signs[RECURS] += loops || (is_steps && use.kind == G8_AXIS_SCANNED);
        signs[PADS_IN_FRONT] += (use.kind == G8_AXIS_WINDOW && use.window.before && covers) ||
                                (is_cut && y->shape[axis] > x->shape[axis]);
        signs[RUNS_ALONG] += is_window || is_steps || use.kind == G8_AXIS_SCANNED;
    }
    if (use.kind == G8_AXIS_RESHAPED)
        return g8_axis_after_reshape(y, g8_extent(x, 0, axis + 1) / g8_max(x->shape[axis], 1));
    if (is_cut || (is_steps && !output))
        return axis;
    return use.kind == G8_AXIS_MIXED || use.kind == G8_AXIS_IGNORED ? G8_NO_AXIS : use.axis;
}

/* A free size is wherever an axis changes with it. */
static size_t axis_with(const g8_probe *probe, const g8_free_size *size, g8_id id) {
    for (size_t axis = 0; axis < g8_probed(probe, id)->rank; axis++)
        if (g8_axis_follows(probe, size, id, axis))
            return axis;
    return G8_NO_AXIS;
}

/* `axes` has room for each value. */
static void count_signs(const g8_probe *probe, candidate *one, size_t *axes) {
    const g8_graph *graph = probe->graph;
    for (g8_id id = 0; id < graph->value_count; id++)
        axes[id] = G8_NO_AXIS;
    for (size_t i = 0; i < graph->port_count[G8_INPUT]; i++)
        axes[graph->ports[G8_INPUT][i].value] =
            g8_time_axis_of(&one->time, &graph->ports[G8_INPUT][i].port);
    for (const g8_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (size_t output = 0;
             output < node->output_count && g8_probed(probe, node->outputs[output]); output++) {
            size_t *found = &axes[node->outputs[output]];
            for (size_t i = 0; i < node->input_count && *found == G8_NO_AXIS; i++)
                if (node->inputs[i] != G8_NONE && axes[node->inputs[i]] != G8_NO_AXIS)
                    *found = follow(probe, node, i, axes[node->inputs[i]], output, one->signs);
            /* A free size shows where it is, unless a slice has capped it. */
            const size_t shown = one->time.size
                                     ? axis_with(probe, one->time.size, node->outputs[output])
                                     : G8_NO_AXIS;
            *found = shown == G8_NO_AXIS ? *found : shown;
        }
}

/* Above 0 if the first has the surer signs. */
static int compare_signs(const candidate *a, const candidate *b) {
    for (size_t sign = 0; sign < SIGNS; sign++)
        if (a->signs[sign] != b->signs[sign])
            return a->signs[sign] > b->signs[sign] ? 1 : -1;
    return 0;
}

/* Of two with the same signs, the one on the later axis: a batch comes first. */
static candidate best_free_axis(g8_probe *probe, size_t *axes) {
    candidate best = {0};
    for (g8_free_size *size = probe->sizes; size < probe->sizes + probe->size_count; size++) {
        candidate one = {.time = {.kind = G8_FREE_TIME, .size = size}};
        if (!size->can_vary)
            continue;
        count_signs(probe, &one, axes);
        const int order = best.time.size ? compare_signs(&one, &best) : 1;
        if (order > 0 || (!order && size->axis > best.time.size->axis))
            best = one;
    }
    return best;
}

/* None, unless it has surer signs than every other. */
static candidate best_fixed_axis(const g8_probe *probe, size_t *axes) {
    candidate best = {0};
    bool is_tied = false;
    for (size_t i = 0; i < probe->graph->port_count[G8_INPUT]; i++) {
        const g8_port *port = &probe->graph->ports[G8_INPUT][i].port;
        for (size_t axis = 0; axis < port->rank; axis++) {
            candidate one = {
                .time = {.kind = G8_FIXED_TIME, .axis = axis, .length = (size_t)port->shape[axis]}};
            if (port->shape[axis] < 2 || g8_time_axis_of(&best.time, port) == axis)
                continue;
            count_signs(probe, &one, axes);
            const int order = compare_signs(&one, &best);
            is_tied = !order || (order < 0 && is_tied);
            best = order > 0 ? one : best;
        }
    }
    return is_tied ? (candidate){0} : best;
}

g8_status g8_find_time_axis(g8_probe *probe, g8_time_axis *time, g8_error *error) {
    const g8_graph *graph = probe->graph;
    size_t *axes = g8_arena_take(probe->arena, graph->value_count, sizeof *axes, error);
    if (!axes)
        return G8_ERROR_MEMORY;
    const candidate free = best_free_axis(probe, axes), fixed = best_fixed_axis(probe, axes);
    bool has_one_step = false, has_recurrence = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        has_one_step = has_one_step || g8_takes_one_step(probe, &graph->nodes[n]);
        has_recurrence = has_recurrence || g8_is_recurrent_layer(&graph->nodes[n]) ||
                         g8_begins_loop(graph->nodes[n].op);
    }
    const bool free_has_signs = compare_signs(&free, &(candidate){0}) > 0;
    /* Without signs, a free axis may be the batch of a model whose length is fixed. */
    const size_t place = free.time.size ? free.time.size->axis : 0;
    const bool may_be_batch = !place || (place == 1 && probe->size_count == 1 && has_recurrence);
    const bool free_is_likely =
        free.time.size && (!may_be_batch || (!has_recurrence && !fixed.time.kind));
    if (!free_has_signs && has_one_step)
        *time = (g8_time_axis){.kind = G8_ONE_STEP};
    else
        *time = free_has_signs || free_is_likely ? free.time : fixed.time;
    return G8_OK;
}
