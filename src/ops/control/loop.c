/* LoopBegin and LoopEnd. Validation has checked that their operands match in number. */
#include "ops/control/loop.h"

#include "ops/arguments.h"
#include "ops/axes.h"

size_t g8_carried_count(g8_attributes attributes) {
    const int64_t count = g8_int_attribute(attributes, "carried", 0);
    return count < 0 || count > (int64_t)G8_MANY ? G8_MANY + 1 : (size_t)count;
}

static int64_t entry_or_zero(g8_attributes attributes, const char *name, size_t index) {
    size_t count;
    const int64_t *entries = g8_ints_attribute(attributes, name, &count);
    return index < count ? entries[index] : 0;
}

g8_scan_direction g8_scan_direction_at(g8_attributes attributes, size_t index) {
    return (g8_scan_direction){entry_or_zero(attributes, "axes", index),
                               entry_or_zero(attributes, "reversed", index) != 0};
}

static g8_status expect_present(const g8_prepare *prepare, size_t first) {
    for (size_t i = first; i < prepare->input_count; i++)
        if (!prepare->inputs[i])
            return g8_reject(prepare, "its input %zu is missing", i);
    return g8_expect_whole_bytes(prepare);
}

/* `parts` counts the carried values too. */
static g8_loop_params *start_params(g8_prepare *prepare, size_t parts) {
    g8_loop_params *params = g8_params(prepare, sizeof *params + parts * sizeof(g8_loop_part));
    if (params) {
        params->carried = (uint32_t)g8_carried_count(prepare->attributes);
        params->scanned = (uint32_t)parts - params->carried;
    }
    return params;
}

static g8_loop_part *part_at(g8_loop_params *params, size_t index) {
    return (g8_loop_part *)(params + 1) + index;
}

/* Of a step's tensor, whose sequence or stack has the steps in front of this axis. */
static g8_loop_part part_of(const g8_tensor *tensor, size_t axis, bool reversed) {
    return (g8_loop_part){(uint32_t)g8_extent(tensor, 0, axis),
                          (uint32_t)g8_extent(tensor, axis, tensor->rank), g8_element_size(tensor),
                          reversed};
}

static g8_tensor without_data(const g8_tensor *tensor) {
    g8_tensor shape = *tensor;
    shape.data = NULL;
    return shape;
}

/* `*count` is negative until a length is known. */
static g8_status prepare_slice(g8_prepare *prepare, g8_loop_params *params, size_t index,
                               int64_t *count) {
    const g8_tensor *sequence = prepare->inputs[G8_BEGIN_INITIAL + index];
    const g8_scan_direction scan =
        g8_scan_direction_at(prepare->attributes, index - params->carried);
    size_t axis;
    G8_TRY(g8_resolve_axis(prepare, scan.axis, sequence->rank, &axis));
    if (*count >= 0 && (size_t)*count != sequence->shape[axis])
        return g8_reject(prepare, "the loop has %lld steps, but runs along axis %zu of shape %s",
                         (long long)*count, axis, g8_shape_text(sequence).text);
    *count = (int64_t)sequence->shape[axis];
    g8_tensor *slice = &prepare->outputs[G8_BEGIN_CURRENT + index];
    *slice = (g8_tensor){.dtype = sequence->dtype};
    for (size_t i = 0; i < sequence->rank; i++)
        if (i != axis)
            slice->shape[slice->rank++] = sequence->shape[i];
    *part_at(params, index) = part_of(slice, axis, scan.reversed);
    return G8_OK;
}

static g8_status read_limit(const g8_prepare *prepare, g8_loop_params *params) {
    const g8_tensor *limit = prepare->inputs[G8_BEGIN_LIMIT];
    G8_TRY(g8_expect_indices(prepare, G8_BEGIN_LIMIT, "limit"));
    if (limit && g8_elements(limit) != 1)
        return g8_reject(prepare, "the limit must be one number");
    params->limit_dtype = limit ? limit->dtype : 0;
    return G8_OK;
}

static g8_status prepare_begin(g8_prepare *prepare) {
    G8_TRY(expect_present(prepare, G8_BEGIN_INITIAL));
    const size_t parts = prepare->input_count - G8_BEGIN_INITIAL;
    g8_loop_params *params = start_params(prepare, parts);
    if (!params)
        return G8_ERROR_MEMORY;
    G8_TRY(read_limit(prepare, params));
    int64_t count = -1;
    G8_TRY(g8_read_number(prepare, G8_BEGIN_COUNT, "count", &count));
    if (prepare->inputs[G8_BEGIN_COUNT] && count < 0)
        return g8_reject(prepare, "a loop cannot have %lld steps", (long long)count);
    for (size_t i = 0; i < params->carried; i++) {
        const g8_tensor *initial = prepare->inputs[G8_BEGIN_INITIAL + i];
        prepare->outputs[G8_BEGIN_CURRENT + i] = without_data(initial);
        *part_at(params, i) = part_of(initial, 0, false);
    }
    for (size_t i = params->carried; i < parts; i++)
        G8_TRY(prepare_slice(prepare, params, i, &count));
    if (count > (int64_t)G8_MAX_STEPS)
        return g8_fail(prepare->error, G8_ERROR_LIMIT,
                       "the loop has %lld steps, and the limit is %zu. Stream the input in parts",
                       (long long)count, G8_MAX_STEPS);
    params->distance = 1;
    params->count = (uint32_t)(count < 0 ? G8_MAX_STEPS : (size_t)count);
    prepare->outputs[G8_BEGIN_STEPS] = count < 0 ? (g8_tensor){G8_INT64, 1, {0}, NULL}
                                                 : (g8_tensor){G8_INT64, 2, {params->count}, NULL};
    prepare->outputs[G8_BEGIN_STEP] = (g8_tensor){.dtype = G8_INT64};
    return G8_OK;
}

static g8_status prepare_final(g8_prepare *prepare, g8_loop_params *params, size_t index) {
    const g8_tensor *current = prepare->inputs[G8_END_CURRENT + index];
    const g8_tensor *next = prepare->inputs[G8_END_CURRENT + params->carried + index];
    if (current->dtype != next->dtype || !g8_same_shape(current, next))
        return g8_reject(prepare,
                         "a step turns carried value %zu from %s %s into %s %s. Start it with the "
                         "type and shape that it keeps",
                         index, g8_dtype_name(current->dtype), g8_shape_text(current).text,
                         g8_dtype_name(next->dtype), g8_shape_text(next).text);
    prepare->outputs[G8_END_FINAL + index] = without_data(current);
    *part_at(params, index) = part_of(current, 0, false);
    return G8_OK;
}

static g8_status prepare_stack(g8_prepare *prepare, g8_loop_params *params, size_t index) {
    const g8_tensor *item = prepare->inputs[G8_END_CURRENT + params->carried + index];
    const g8_scan_direction scan =
        g8_scan_direction_at(prepare->attributes, index - params->carried);
    size_t axis;
    G8_TRY(g8_resolve_axis(prepare, scan.axis, item->rank + 1, &axis));
    g8_tensor *stack = &prepare->outputs[G8_END_FINAL + index];
    *stack = (g8_tensor){.dtype = item->dtype};
    for (size_t i = 0; i <= item->rank; i++) {
        const size_t size = i == axis ? params->count : item->shape[i < axis ? i : i - 1];
        G8_TRY(g8_append_axis(prepare, stack, (int64_t)size));
    }
    *part_at(params, index) = part_of(item, axis, scan.reversed);
    return G8_OK;
}

static g8_status prepare_end(g8_prepare *prepare) {
    G8_TRY(expect_present(prepare, G8_END_CURRENT));
    const size_t parts = prepare->output_count - G8_END_FINAL;
    g8_loop_params *params = start_params(prepare, parts);
    if (!params)
        return G8_ERROR_MEMORY;
    const g8_tensor *steps = prepare->inputs[G8_END_STEPS], *go_on = prepare->inputs[G8_END_GO_ON];
    if (go_on && (go_on->dtype != G8_BOOL || g8_elements(go_on) != 1))
        return g8_reject(prepare, "the condition for going on must be one bool");
    params->distance = -1;
    params->must_stop = steps->rank == 1;
    params->count = (uint32_t)(params->must_stop ? G8_MAX_STEPS : steps->shape[0]);
    if (params->must_stop && (!go_on || params->scanned))
        return g8_reject(prepare, "a loop with no count needs a condition, and can stack nothing");
    prepare->outputs[G8_END_TAKEN] = (g8_tensor){.dtype = G8_INT64};
    for (size_t i = 0; i < parts; i++)
        G8_TRY(i < params->carried ? prepare_final(prepare, params, i)
                                   : prepare_stack(prepare, params, i));
    return G8_OK;
}

static size_t scanned_axis(const g8_axis_query *query, size_t index, size_t rank) {
    const int64_t axis = g8_scan_direction_at(query->node->attributes, index).axis;
    return (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
}

/* These two answer for one step. That an axis is kept through all steps follows only if each next
 * value has it where the current one does. */
static g8_axis_use begin_axes(const g8_axis_query *query) {
    if (query->input < G8_BEGIN_INITIAL)
        return G8_MIXED;
    const size_t index = query->input - G8_BEGIN_INITIAL;
    const size_t carried = g8_carried_count(query->node->attributes);
    const size_t along =
        index < carried ? G8_NO_AXIS : scanned_axis(query, index - carried, query->x->rank);
    if (query->axis == along)
        return G8_MIXED;
    if (query->output != G8_BEGIN_CURRENT + index)
        return G8_IGNORED;
    return g8_kept_as(query->axis < along ? query->axis : query->axis - 1);
}

static g8_axis_use end_axes(const g8_axis_query *query) {
    if (query->input < G8_END_CURRENT)
        return G8_MIXED;
    const size_t carried = g8_carried_count(query->node->attributes);
    const size_t place = query->input - G8_END_CURRENT;
    const size_t index = place < carried ? place : place - carried;
    if (query->output != G8_END_FINAL + index)
        return G8_IGNORED;
    const size_t along =
        index < carried ? G8_NO_AXIS : scanned_axis(query, index - carried, query->y->rank);
    return g8_kept_as(query->axis < along ? query->axis : query->axis + 1);
}

const g8_op g8_loop_ends[2] = {
    {.name = "LoopBegin",
     .optional_inputs = G8_MANY,
     .outputs = G8_BEGIN_CURRENT,
     .optional_outputs = G8_MANY - G8_BEGIN_CURRENT,
     .value_inputs = G8_BIT(G8_BEGIN_COUNT),
     .attributes = "carried axes reversed",
     .changes_dtype = true,
     .prepare = prepare_begin,
     .axes = begin_axes,
     .runner = G8_RUNNER(g8_run_loop_begin, g8_loop_params, "ops/control/loop_run")},
    {.name = "LoopEnd",
     .inputs = G8_END_GO_ON,
     .optional_inputs = G8_MANY - G8_END_GO_ON,
     .outputs = G8_END_FINAL,
     .optional_outputs = G8_MANY - G8_END_FINAL,
     .attributes = "carried axes reversed",
     .changes_dtype = true,
     .prepare = prepare_end,
     .axes = end_axes,
     .runner = G8_RUNNER(g8_run_loop_end, g8_loop_params, "ops/control/loop_run")},
};

const g8_op_family g8_loop_ops = {g8_loop_ends, G8_COUNT(g8_loop_ends)};
