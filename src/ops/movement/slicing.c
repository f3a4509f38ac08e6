/* Operators that cut, join, repeat and reorder axes. */
#include "ops/axes.h"
#include "ops/movement/copy.h"

typedef struct slice {
    int64_t start, end, step;
} slice;

/* The elements that a slice takes along one axis. */
typedef struct selection {
    int64_t first, step;
    size_t count;
} selection;

static selection select_along(slice range, int64_t size) {
    if (size == 0)
        return (selection){0, 1, 0};
    const int64_t step = g8_clamp_integer(range.step, -size, size);
    const int64_t last = step > 0 ? size : size - 1;
    const int64_t start =
        g8_clamp_integer(range.start < 0 ? range.start + size : range.start, 0, last);
    const int64_t end =
        g8_clamp_integer(range.end < 0 ? range.end + size : range.end, step > 0 ? 0 : -1, last);
    const int64_t count = (end - start + step - (step > 0 ? 1 : -1)) / step;
    return (selection){start, step, count > 0 ? (size_t)count : 0};
}

/* Applies inputs 1 to 4 to the shape `x`, for each of its axes, and shapes the output. */
static g8_status read_slice(g8_prepare *prepare, const g8_tensor *x, selection *taken) {
    g8_list starts, ends, axes, steps;
    G8_TRY(g8_read_list(prepare, 1, "starts", &starts));
    G8_TRY(g8_read_list(prepare, 2, "ends", &ends));
    G8_TRY(g8_read_list(prepare, 3, "axes", &axes));
    G8_TRY(g8_read_list(prepare, 4, "steps", &steps));
    for (; !g8_input(prepare, 3) && axes.count < starts.count; axes.count++)
        axes.items[axes.count] = (int64_t)axes.count;
    for (; !g8_input(prepare, 4) && steps.count < starts.count; steps.count++)
        steps.items[steps.count] = 1;
    if (ends.count != starts.count || axes.count != starts.count || steps.count != starts.count)
        return g8_reject(prepare, "starts, ends, axes and steps must have one length");
    unsigned mask;
    G8_TRY(g8_resolve_axes(prepare, &axes, x->rank, &mask));

    for (size_t axis = 0; axis < x->rank; axis++)
        taken[axis] = (selection){0, 1, x->shape[axis]};
    for (size_t i = 0; i < axes.count; i++) {
        const size_t axis = (size_t)axes.items[i];
        if (steps.items[i] == 0)
            return g8_reject(prepare, "the step on axis %zu is 0", axis);
        taken[axis] = select_along((slice){starts.items[i], ends.items[i], steps.items[i]},
                                   (int64_t)x->shape[axis]);
    }
    g8_tensor *y = g8_output_like(prepare, x);
    for (size_t axis = 0; axis < x->rank; axis++)
        y->shape[axis] = taken[axis].count;
    return G8_OK;
}

static g8_copy copy_selected(const g8_tensor *x, const selection *taken, const g8_tensor *y) {
    g8_copy copy = g8_copy_between(x, y, y);
    for (size_t axis = 0; axis < x->rank; axis++) {
        copy.axes[axis].count = (uint32_t)taken[axis].count;
        copy.block.from += (uint32_t)(taken[axis].first * copy.axes[axis].from);
        copy.axes[axis].from = (int32_t)(copy.axes[axis].from * taken[axis].step);
    }
    return copy;
}

static g8_status prepare_slice(g8_prepare *prepare) {
    selection taken[G8_MAX_RANK] = {{0}};
    G8_TRY(read_slice(prepare, prepare->inputs[0], taken));
    const g8_copy copy = copy_selected(prepare->inputs[0], taken, &prepare->outputs[0]);
    return g8_copy_once(prepare, &copy);
}

static g8_status prepare_split(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    const g8_tensor *sizes = g8_input(prepare, 1);
    const size_t parts = prepare->output_count;
    size_t axis;
    G8_TRY(g8_axis_attribute(prepare, 0, x->rank, &axis));
    G8_TRY(g8_expect_indices(prepare, 1, "sizes"));
    if (sizes && g8_elements(sizes) != parts)
        return g8_reject(prepare, "%zu sizes are given for %zu outputs", g8_elements(sizes), parts);

    g8_output_like(prepare, x);
    G8_TRY(g8_copies_begin(prepare, parts, x->rank));
    size_t done = 0;
    for (size_t part = 0; part < parts; part++) {
        const size_t left = x->shape[axis] - done;
        const int64_t size = sizes ? g8_integer_at(sizes, part)
                                   : (int64_t)g8_min(g8_divide_up(x->shape[axis], parts), left);
        if (size < 0 || size > (int64_t)left || (part == parts - 1 && size != (int64_t)left))
            return g8_reject(prepare, "the sizes do not add up to axis %zu of shape %s", axis,
                             g8_shape_text(x).text);
        g8_tensor *y = &prepare->outputs[part];
        *y = prepare->outputs[0];
        y->shape[axis] = (size_t)size;
        g8_copy copy = g8_copy_between(x, y, y);
        copy.block.output = (uint32_t)part;
        copy.block.from = (uint32_t)done * g8_stride(x, axis);
        g8_copies_add(prepare, &copy);
        done += (size_t)size;
    }
    return g8_copies_end(prepare);
}

/* The shape of input 0 joined with those from `second` on. */
static g8_status join_shapes(const g8_prepare *prepare, size_t second, size_t *axis,
                             g8_tensor *whole) {
    *whole = *prepare->inputs[0];
    G8_TRY(g8_axis_attribute(prepare, 0, whole->rank, axis));
    for (size_t i = second; i < prepare->input_count; i++) {
        if (!prepare->inputs[i])
            return g8_reject(prepare, "input %zu is missing", i - second + 1);
        G8_TRY(g8_expect_dtype(prepare, i, whole->dtype, "other inputs, like the first,"));
        g8_tensor part = *prepare->inputs[i];
        part.shape[*axis] = whole->shape[*axis];
        if (!g8_same_shape(&part, whole))
            return g8_reject(prepare, "shapes %s and %s do not join on axis %zu",
                             g8_shape_text(prepare->inputs[0]).text,
                             g8_shape_text(prepare->inputs[i]).text, *axis);
        whole->shape[*axis] = g8_add(whole->shape[*axis], prepare->inputs[i]->shape[*axis]);
    }
    return g8_check_tensor(whole, prepare->error);
}

static g8_status prepare_concat(g8_prepare *prepare) {
    g8_tensor whole;
    size_t axis;
    G8_TRY(join_shapes(prepare, 1, &axis, &whole));
    const g8_tensor *y = g8_output_like(prepare, &whole);
    G8_TRY(g8_copies_begin(prepare, prepare->input_count, y->rank));
    size_t done = 0;
    for (size_t i = 0; i < prepare->input_count; i++) {
        g8_copy copy = g8_copy_between(prepare->inputs[i], y, prepare->inputs[i]);
        copy.block.input = (uint32_t)i;
        copy.block.to = (uint32_t)done * g8_stride(y, axis);
        g8_copies_add(prepare, &copy);
        done += prepare->inputs[i]->shape[axis];
    }
    return g8_copies_end(prepare);
}

static g8_status prepare_concat_slice(g8_prepare *prepare) {
    g8_tensor whole;
    size_t axis;
    selection taken[G8_MAX_RANK] = {{0}};
    G8_TRY(join_shapes(prepare, G8_SLICE_INPUTS, &axis, &whole));
    size_t count;
    const int64_t *ranks = g8_ints_attribute(prepare->attributes, "ranks", &count);
    if ((int64_t)whole.rank < ranks[0] || (int64_t)whole.rank > ranks[1])
        return g8_reject(prepare, "shape %s does not have the axes that lead to this slice",
                         g8_shape_text(&whole).text);
    G8_TRY(read_slice(prepare, &whole, taken));
    const g8_tensor *y = &prepare->outputs[0];
    const size_t first = (size_t)taken[axis].first, end = first + taken[axis].count;
    G8_TRY(g8_copies_begin(prepare, prepare->input_count, y->rank));
    for (size_t i = 0, start = 0; i < prepare->input_count; i = i ? i + 1 : G8_SLICE_INPUTS) {
        const g8_tensor *part = prepare->inputs[i];
        const size_t from = g8_max(first, start), to = g8_min(end, start + part->shape[axis]);
        if (from < to) {
            taken[axis] = (selection){(int64_t)(from - start), 1, to - from};
            g8_copy copy = copy_selected(part, taken, y);
            copy.block.input = (uint32_t)i;
            copy.block.to = (uint32_t)(from - first) * g8_stride(y, axis);
            g8_copies_add(prepare, &copy);
        }
        start += part->shape[axis];
    }
    return g8_copies_end(prepare);
}

/* Reads input 0 as if it had the shape of `x`, with the axes in this order. */
static g8_status copy_permuted(g8_prepare *prepare, const g8_tensor *x, const int64_t *order) {
    g8_copy copy = {.block.rank = (uint32_t)x->rank};
    size_t stride = 1;
    for (size_t axis = x->rank; axis-- > 0;) {
        const size_t source = (size_t)order[axis];
        copy.axes[axis] = (g8_copy_axis){(uint32_t)x->shape[source], (int32_t)g8_stride(x, source),
                                         (int32_t)stride};
        stride *= x->shape[source];
    }
    return g8_copy_once(prepare, &copy);
}

static g8_status prepare_transpose(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t count;
    const int64_t *given = g8_ints_attribute(prepare->attributes, "perm", &count);
    if (count && count != x->rank)
        return g8_reject(prepare, "perm has %zu axes, but the input has shape %s", count,
                         g8_shape_text(x).text);
    g8_list order = {.count = x->rank};
    for (size_t axis = 0; axis < x->rank; axis++)
        order.items[axis] = count ? given[axis] : (int64_t)(x->rank - 1 - axis);
    unsigned mask;
    G8_TRY(g8_resolve_axes(prepare, &order, x->rank, &mask));
    g8_tensor *y = g8_output_like(prepare, x);
    for (size_t axis = 0; axis < x->rank; axis++)
        y->shape[axis] = x->shape[order.items[axis]];
    return copy_permuted(prepare, x, order.items);
}

static g8_status prepare_expand(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    g8_list sizes;
    G8_TRY(g8_read_list(prepare, 1, "shape", &sizes));
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = x->dtype});
    for (size_t axis = 0; axis < sizes.count; axis++)
        G8_TRY(g8_append_axis(prepare, y, sizes.items[axis]));
    G8_TRY(g8_broadcast(prepare, y, x));
    g8_copy copy = g8_copy_between(y, y, y);
    const size_t added = y->rank - x->rank;
    for (size_t axis = 0; axis < y->rank; axis++) {
        const bool repeats = axis < added || x->shape[axis - added] == 1;
        copy.axes[axis].from = repeats ? 0 : (int32_t)g8_stride(x, axis - added);
    }
    return g8_copy_once(prepare, &copy);
}

static g8_status prepare_tile(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    g8_list repeats;
    G8_TRY(g8_read_list(prepare, 1, "repeats", &repeats));
    if (repeats.count != x->rank)
        return g8_reject(prepare, "%zu repeats are given for shape %s", repeats.count,
                         g8_shape_text(x).text);
    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = x->dtype});
    for (size_t axis = 0; axis < x->rank; axis++) {
        repeats.items[axis] = g8_clamp_integer(repeats.items[axis], -1, UINT32_MAX);
        G8_TRY(g8_append_axis(prepare, y, repeats.items[axis] * (int64_t)x->shape[axis]));
    }
    g8_copy copy = g8_copy_between(x, y, x);
    for (size_t axis = 0; axis < x->rank; axis++)
        copy.axes[copy.block.rank++] = (g8_copy_axis){
            (uint32_t)repeats.items[axis], 0, (int32_t)(x->shape[axis] * g8_stride(y, axis))};
    return g8_copy_once(prepare, &copy);
}

enum { TO_SPACE, TO_DEPTH };

static g8_status prepare_blocks(g8_prepare *prepare) {
    static const char *const MODES[] = {"DCR", "CRD"};
    static const int64_t ORDERS[2][2][6] = {
        [TO_SPACE] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}},
        [TO_DEPTH] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}},
    };
    const g8_tensor *x = prepare->inputs[0];
    const bool to_space = prepare->op->variant == TO_SPACE;
    const int mode = g8_choice_attribute(prepare->attributes, "mode", MODES, G8_COUNT(MODES));
    const int64_t given = g8_int_attribute(prepare->attributes, "blocksize", 0);
    if (mode < 0 || given < 1 || given > INT16_MAX || x->rank != 4)
        return g8_reject(prepare, "it needs an input of rank 4, a positive blocksize, and the mode "
                                  "DCR or CRD");
    const size_t b = (size_t)given;
    const size_t n = x->shape[0], c = x->shape[1], h = x->shape[2], w = x->shape[3];
    if (to_space ? c % (b * b) : h % b || w % b)
        return g8_reject(prepare, "shape %s does not divide into blocks of %zu",
                         g8_shape_text(x).text, b);
    g8_tensor split = {x->dtype, 6, {n, c, h / b, b, w / b, b}, NULL};
    g8_tensor y = {x->dtype, 4, {n, g8_mul(c, b * b), h / b, w / b}, NULL};
    if (to_space) {
        const size_t depth = c / (b * b);
        split = (g8_tensor){x->dtype, 6, {n, mode ? depth : b, b, mode ? b : depth, h, w}, NULL};
        y = (g8_tensor){x->dtype, 4, {n, depth, g8_mul(h, b), g8_mul(w, b)}, NULL};
    }
    G8_TRY(g8_check_tensor(g8_output_like(prepare, &y), prepare->error));
    return copy_permuted(prepare, &split, ORDERS[prepare->op->variant][mode]);
}

static g8_axis_use slice_axes(const g8_axis_query *query) {
    if (query->input)
        return G8_MIXED;
    const g8_tensor *steps = g8_input(query->node, 4);
    const size_t count = g8_elements(query->node->inputs[1]);
    const size_t place = g8_place_among_axes(query, 3, count);
    const bool forward = place == count || !steps || g8_integer_at(steps, place) > 0;
    return g8_kept_if(query,
                      forward && query->x->shape[query->axis] == query->y->shape[query->axis]);
}

static g8_axis_use transpose_axes(const g8_axis_query *query) {
    size_t count;
    const int64_t *order = g8_ints_attribute(query->node->attributes, "perm", &count);
    for (size_t axis = 0; axis < count; axis++)
        if (order[axis] + (order[axis] < 0 ? (int64_t)count : 0) == (int64_t)query->axis)
            return g8_kept_as(axis);
    return g8_kept_as(query->x->rank - 1 - query->axis);
}

static g8_axis_use tile_axes(const g8_axis_query *query) {
    return g8_kept_if(query,
                      !query->input && g8_integer_at(query->node->inputs[1], query->axis) == 1);
}

#define MOVES(op_name, function)                                                                   \
    .name = (op_name), .outputs = 1, .prepare = (function), .runner = G8_COPY_RUNNER

#define SLICE_LISTS (G8_BIT(1) | G8_BIT(2) | G8_BIT(3) | G8_BIT(4))

const g8_op g8_concat_slice_op = {MOVES("ConcatSlice", prepare_concat_slice), .inputs = 3,
                                  .optional_inputs = G8_MANY - 3, .value_inputs = SLICE_LISTS,
                                  .attributes = "axis ranks"};

static const g8_op OPS[] = {
    {MOVES("Slice", prepare_slice), .axes = slice_axes, .inputs = 3, .optional_inputs = 2,
     .value_inputs = SLICE_LISTS},
    {MOVES("Split", prepare_split), .axes = g8_axes_but_named_or_first, .inputs = 1,
     .optional_inputs = 1, .optional_outputs = G8_MANY - 1, .value_inputs = G8_BIT(1),
     .attributes = "axis num_outputs"},
    {MOVES("Concat", prepare_concat), .axes = g8_axes_but_named_or_first, .inputs = 1,
     .optional_inputs = G8_MANY - 1, .attributes = "axis"},
    {MOVES("Transpose", prepare_transpose), .axes = transpose_axes, .inputs = 1,
     .attributes = "perm"},
    {MOVES("Expand", prepare_expand), .axes = g8_broadcast_axes, .shape_inputs = G8_BIT(1),
     .inputs = 2, .value_inputs = G8_BIT(1)},
    {MOVES("Tile", prepare_tile), .axes = tile_axes, .inputs = 2, .value_inputs = G8_BIT(1)},
    {MOVES("DepthToSpace", prepare_blocks), .inputs = 1, .attributes = "blocksize mode",
     .axes = g8_batch_axis_only, .variant = TO_SPACE},
    {MOVES("SpaceToDepth", prepare_blocks), .inputs = 1, .attributes = "blocksize mode",
     .axes = g8_batch_axis_only, .variant = TO_DEPTH},
};

const g8_op_family g8_slicing_ops = {OPS, G8_COUNT(OPS)};
