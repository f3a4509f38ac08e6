/* Pad: negative pads crop first. What is left is copied, and the borders then grow from it, from
 * the last axis to the first. */
#include "ops/axes.h"
#include "ops/movement/copy.h"

typedef enum pad_mode { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;
enum { VALUE = 2, COPIES_PER_AXIS = 6 };

/* One side of one axis. Position 0 is the last that is filled; `outward` leads to the border. */
typedef struct border {
    g8_copy slab; /* of the output onto itself, at that position */
    size_t axis;
    int64_t outward;
} border;

/* Fills `count` positions from `to` outward, reading from position `from` on in steps of `step`. */
static g8_copy stretch(const border *side, int64_t to, int64_t count, int64_t from, int64_t step) {
    g8_copy copy = side->slab;
    const int64_t stride = copy.axes[side->axis].to * side->outward;
    const int64_t lowest = side->outward < 0 ? count - 1 : 0;
    copy.block.from = (uint32_t)(copy.block.to + (from + lowest * step) * stride);
    copy.block.to = (uint32_t)(copy.block.to + (to + lowest) * stride);
    copy.axes[side->axis].count = (uint32_t)count;
    copy.axes[side->axis].from *= (int32_t)step;
    return copy;
}

static void add_constant(g8_prepare *prepare, const border *side, int64_t width) {
    const g8_tensor *value = g8_input(prepare, VALUE);
    g8_copy copy = stretch(side, 1, width, 0, 0);
    copy.block.input = value && g8_elements(value) ? VALUE : G8_FROM_ZERO;
    copy.block.from = 0;
    for (size_t axis = 0; axis < copy.block.rank; axis++)
        copy.axes[axis].from = 0;
    g8_copies_add(prepare, &copy);
}

/* Repeats the `period` positions that end at `done`, up to position `width`. */
static void add_periods(g8_prepare *prepare, const border *side, int64_t done, int64_t width,
                        int64_t period) {
    const int64_t whole = (width - done) / period;
    const int64_t from = done + 1 - period;
    if (whole) {
        const int64_t lowest = side->outward < 0 ? whole - 1 : 0;
        g8_copy copy = stretch(side, done + 1 + lowest * period, period, from, 1);
        copy.axes[copy.block.rank++] =
            (g8_copy_axis){(uint32_t)whole, 0, (int32_t)(period * copy.axes[side->axis].to)};
        g8_copies_add(prepare, &copy);
    }
    done += whole * period;
    const g8_copy rest = stretch(side, done + 1, width - done, from, 1);
    g8_copies_add(prepare, &rest);
}

static void add_border(g8_prepare *prepare, pad_mode mode, const border *side, int64_t width,
                       int64_t size) {
    if (mode == CONSTANT) {
        add_constant(prepare, side, width);
    } else if (mode == EDGE || size < 2) {
        const g8_copy copy = stretch(side, 1, width, 0, 0);
        g8_copies_add(prepare, &copy);
    } else if (mode == WRAP) {
        add_periods(prepare, side, 0, width, size);
    } else {
        const int64_t mirrored = width < size - 1 ? width : size - 1;
        const g8_copy copy = stretch(side, 1, mirrored, -1, -1);
        g8_copies_add(prepare, &copy);
        add_periods(prepare, side, mirrored, width, 2 * (size - 1));
    }
}

static g8_status read_pads(const g8_prepare *prepare, int64_t *before, int64_t *after) {
    const size_t rank = prepare->inputs[0]->rank;
    g8_list pads, axes;
    G8_TRY(g8_read_list(prepare, 1, "pads", &pads));
    G8_TRY(g8_read_list(prepare, 3, "axes", &axes));
    for (; !g8_input(prepare, 3) && axes.count < rank; axes.count++)
        axes.items[axes.count] = (int64_t)axes.count;
    unsigned mask;
    G8_TRY(g8_resolve_axes(prepare, &axes, rank, &mask));
    if (pads.count != 2 * axes.count)
        return g8_reject(prepare, "%zu axes need %zu pads, not %zu", axes.count, 2 * axes.count,
                         pads.count);
    for (size_t i = 0; i < pads.count; i++) {
        if (pads.items[i] < -INT32_MAX || pads.items[i] > INT32_MAX)
            return g8_fail(prepare->error, G8_ERROR_LIMIT, "a pad of %lld is past the limit",
                           (long long)pads.items[i]);
    }
    for (size_t i = 0; i < axes.count; i++) {
        before[axes.items[i]] = pads.items[i];
        after[axes.items[i]] = pads.items[axes.count + i];
    }
    return G8_OK;
}

static g8_status prepare_pad(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    const int mode = g8_choice_attribute(prepare->attributes, "mode", g8_padding_names,
                                         G8_COUNT(g8_padding_names));
    if (mode < 0)
        return g8_reject(prepare, "the mode must be constant, reflect, edge or wrap");
    G8_TRY(g8_expect_dtype(prepare, VALUE, x->dtype, "value, like the input,"));
    int64_t before[G8_MAX_RANK] = {0}, after[G8_MAX_RANK] = {0};
    G8_TRY(read_pads(prepare, before, after));

    g8_tensor *y = g8_output_like(prepare, &(g8_tensor){.dtype = x->dtype});
    g8_tensor kept = *x;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const int64_t size = (int64_t)x->shape[axis];
        G8_TRY(g8_append_axis(prepare, y, before[axis] + size + after[axis]));
        kept.shape[axis] = (size_t)g8_clamp_integer(size + (before[axis] < 0 ? before[axis] : 0) +
                                                        (after[axis] < 0 ? after[axis] : 0),
                                                    0, size);
    }
    G8_TRY(g8_copies_begin(prepare, 1 + COPIES_PER_AXIS * x->rank, x->rank + 1));
    if (!g8_elements(y))
        return G8_OK;
    if (mode != CONSTANT && !g8_elements(&kept))
        return g8_reject(prepare, "an empty input can be padded only with a constant");

    g8_copy inside = g8_copy_between(x, y, &kept);
    border side = {.slab = g8_copy_between(y, y, &kept)};
    for (size_t axis = 0; axis < x->rank; axis++) {
        inside.block.from += before[axis] < 0 ? (uint32_t)-before[axis] * g8_stride(x, axis) : 0;
        before[axis] = g8_clamp_integer(before[axis], 0, (int64_t)y->shape[axis]);
        inside.block.to += (uint32_t)before[axis] * g8_stride(y, axis);
    }
    g8_copies_add(prepare, &inside);

    side.slab.block.input = G8_FROM_OUTPUT;
    uint32_t corner = inside.block.to;
    for (size_t axis = x->rank; axis-- > 0;) {
        const int64_t size = (int64_t)kept.shape[axis];
        side.axis = axis;
        side.outward = -1;
        side.slab.block.to = corner;
        add_border(prepare, (pad_mode)mode, &side, before[axis], size);
        side.outward = 1;
        side.slab.block.to = corner + (uint32_t)(size - 1) * g8_stride(y, axis);
        add_border(prepare, (pad_mode)mode, &side, (int64_t)y->shape[axis] - before[axis] - size,
                   size);
        corner -= (uint32_t)before[axis] * g8_stride(y, axis);
        side.slab.axes[axis].count = (uint32_t)y->shape[axis];
    }
    return g8_copies_end(prepare);
}

static g8_axis_use pad_axes(const g8_axis_query *query) {
    int64_t before[G8_MAX_RANK] = {0}, after[G8_MAX_RANK] = {0};
    if (query->input || read_pads(query->node, before, after) != G8_OK)
        return G8_MIXED;
    return g8_kept_if(query, !before[query->axis] && !after[query->axis]);
}

static const g8_op OPS[] = {
    {.name = "Pad",
     .inputs = 2,
     .optional_inputs = 2,
     .outputs = 1,
     .value_inputs = G8_BIT(1) | G8_BIT(3),
     .attributes = "mode",
     .prepare = prepare_pad,
     .axes = pad_axes,
     .runner = G8_COPY_RUNNER},
};

const g8_op_family g8_pad_ops = {OPS, G8_COUNT(OPS)};
