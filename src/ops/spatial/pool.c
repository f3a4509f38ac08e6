/* The pools that have windows. The global ones are reductions. */
#include <string.h>

#include "ops/axes.h"
#include "ops/spatial/plan_sweeps.h"
#include "ops/spatial/pool_run.h"

/* Entry `index` of an attribute that must have `count` entries of `least` or more. An absent
 * attribute gives `least`. */
static g8_status read_setting(const g8_prepare *prepare, const char *name, size_t index,
                              size_t count, uint32_t least, uint32_t *value) {
    size_t given;
    const int64_t *values = g8_ints_attribute(prepare->attributes, name, &given);
    *value = least;
    if (!given)
        return G8_OK;
    if (given != count || values[index] < least || values[index] > INT32_MAX)
        return g8_reject(prepare, "for an input of shape %s, %s must be %zu sizes of %u or more",
                         g8_shape_text(prepare->inputs[0]).text, name, count, (unsigned)least);
    *value = (uint32_t)values[index];
    return G8_OK;
}

/* The first axis that is pooled. Only g8_fuse may set "channels_last". */
static size_t first_axis(const g8_prepare *prepare) {
    return g8_int_attribute(prepare->attributes, "channels_last", 0) ? 1 : 2;
}

static g8_status plan_window(const g8_prepare *prepare, size_t index, g8_pool_window *window,
                             int64_t *size) {
    static const char *const PADDINGS[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    enum { GIVEN, NONE, SAME_UPPER, SAME_LOWER };
    const size_t axes = prepare->inputs[0]->rank - 2;
    const int64_t in = (int64_t)prepare->inputs[0]->shape[first_axis(prepare) + index];
    const int padding =
        g8_choice_attribute(prepare->attributes, "auto_pad", PADDINGS, G8_COUNT(PADDINGS));
    if (padding < 0)
        return g8_reject(prepare, "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
    G8_TRY(read_setting(prepare, "kernel_shape", index, axes, 1, &window->kernel));
    G8_TRY(read_setting(prepare, "strides", index, axes, 1, &window->stride));
    G8_TRY(read_setting(prepare, "dilations", index, axes, 1, &window->dilation));
    const int64_t stride = window->stride;
    const int64_t span = (int64_t)(window->kernel - 1) * window->dilation + 1;
    if (span > INT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "a window's span is past the limit");
    if (padding == GIVEN) {
        G8_TRY(read_setting(prepare, "pads", index, 2 * axes, 0, &window->before));
        G8_TRY(read_setting(prepare, "pads", axes + index, 2 * axes, 0, &window->after));
    } else if (padding != NONE) {
        const int64_t total = g8_clamp_integer((in - 1) / stride * stride + span - in, 0, span);
        window->before = (uint32_t)((total + (padding == SAME_LOWER)) / 2);
        window->after = (uint32_t)total - window->before;
    }
    const bool rounds_up =
        padding == GIVEN && g8_int_attribute(prepare->attributes, "ceil_mode", 0);
    const int64_t room = in + window->before + window->after - span + (rounds_up ? stride - 1 : 0);
    if (room < 0)
        return g8_reject(prepare, "axis %zu of shape %s is shorter than the window of %lld",
                         first_axis(prepare) + index, g8_shape_text(prepare->inputs[0]).text,
                         (long long)span);
    *size = room / stride + 1;
    *size -= rounds_up && (*size - 1) * stride >= in + window->before;
    return G8_OK;
}

enum { ADAPTIVE = 1 << 8 }; /* in a pool's variant */

static g8_status prepare_pool(g8_prepare *prepare) {
    const g8_tensor *x = g8_output_like(prepare, prepare->inputs[0]);
    const bool adaptive = prepare->op->variant >= ADAPTIVE;
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    if (x->rank < 3)
        return g8_reject(prepare, "it needs axes after batch and channels, but the shape is %s",
                         g8_shape_text(x).text);
    g8_pool_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->pooling = g8_int_attribute(prepare->attributes, "count_include_pad", 0)
                          ? G8_POOL_PADDED_MEAN
                          : (uint32_t)prepare->op->variant % ADAPTIVE;
    if (prepare->output_count > 1)
        params->indices = g8_int_attribute(prepare->attributes, "storage_order", 0)
                              ? G8_COLUMN_MAJOR
                              : G8_ROW_MAJOR;
    params->power = (float)g8_int_attribute(prepare->attributes, "p", 2);
    params->sweeps.half = params->pooling == G8_POOL_NORM ? (uint32_t)g8_elements(x) : 0;
    for (size_t i = 0; i < x->rank - 2; i++) {
        g8_pool_window window = {.dilation = 1};
        uint32_t wanted;
        G8_TRY(read_setting(prepare, "output_shape", i, x->rank - 2, 1, &wanted));
        int64_t size = wanted;
        if (!adaptive)
            G8_TRY(plan_window(prepare, i, &window, &size));
        const bool idle = window.kernel == 1 && window.stride == 1 &&
                          size == (int64_t)x->shape[first_axis(prepare) + i];
        if (idle && !params->indices && (params->sweeps.count || i + 3 < x->rank))
            continue;
        G8_TRY(
            g8_add_sweep(prepare, first_axis(prepare) + i, size, &params->sweeps, &window.sweep));
        params->windows[params->sweeps.count - 1] = window;
    }
    if (params->indices) {
        prepare->outputs[1] = prepare->outputs[0];
        prepare->outputs[1].dtype = G8_INT64;
    }
    return G8_OK;
}

static g8_axis_use pool_axes(const g8_axis_query *query) {
    const g8_prepare *node = query->node;
    if (query->output) /* the indices count over the whole tensor */
        return G8_MIXED;
    if (query->axis < 2)
        return g8_kept_as(query->axis);
    g8_pool_window window = {.dilation = 1};
    int64_t size;
    if (node->op->variant >= ADAPTIVE ||
        plan_window(node, query->axis - 2, &window, &size) != G8_OK)
        return G8_MIXED;
    const int64_t span = (int64_t)(window.kernel - 1) * window.dilation + 1;
    const int64_t reach =
        (size - 1) * window.stride + span - window.before - (int64_t)query->x->shape[query->axis];
    const bool rounds_up = g8_int_attribute(node->attributes, "ceil_mode", 0);
    const bool pads_itself =
        !strncmp(g8_text_attribute(node->attributes, "auto_pad", ""), "SAME", 4);
    /* A mean that leaves its padding out has another divisor at the ends. */
    if (node->op->variant == G8_POOL_MEAN &&
        (reach > window.after || ((window.before || window.after) &&
                                  !g8_int_attribute(node->attributes, "count_include_pad", 0))))
        return G8_MIXED;
    return (g8_axis_use){
        .kind = G8_AXIS_WINDOW,
        .axis = query->axis,
        .window = {.span = span,
                   .stride = window.stride,
                   .before = window.before,
                   .after = rounds_up ? g8_clamp_integer(reach, 0, span) : window.after,
                   .fill = node->op->variant == G8_POOL_MAX ? -G8_INFINITY : 0.0f,
                   .has_pads = true,
                   .follows_length = (rounds_up || pads_itself) && window.stride > 1}};
}

#define POOLS(op_name, pooling)                                                                    \
    .name = (op_name), .inputs = 1, .outputs = 1, .variant = (pooling), .prepare = prepare_pool,   \
    .axes = pool_axes, .runner = G8_RUNNER(g8_run_pool, g8_pool_params, "ops/spatial/pool_run")
#define WINDOW "auto_pad ceil_mode dilations kernel_shape pads strides"

static const g8_op OPS[] = {
    {POOLS("MaxPool", G8_POOL_MAX), .changes_dtype = true, .optional_outputs = 1,
     .attributes = WINDOW " storage_order"},
    {POOLS("AveragePool", G8_POOL_MEAN), .attributes = WINDOW " count_include_pad"},
    {POOLS("LpPool", G8_POOL_NORM), .attributes = WINDOW " p"},
    {POOLS("AdaptiveMaxPool", G8_POOL_MAX + ADAPTIVE), .attributes = "output_shape"},
    {POOLS("AdaptiveAveragePool", G8_POOL_MEAN + ADAPTIVE), .attributes = "output_shape"},
};

const g8_op_family g8_pool_ops = {OPS, G8_COUNT(OPS)};
