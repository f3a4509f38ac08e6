/* Pooling and resizing. */
#include "ops/arguments.h"
#include "ops/spatial/pool_run.h"
#include "ops/spatial/resize_run.h"

/* Gives an axis of output 0, which has the shape so far, a new size. */
static g8_status add_sweep(g8_prepare *prepare, size_t axis, int64_t size, g8_sweeps *sweeps,
                           g8_sweep *sweep) {
    g8_tensor *y = &prepare->outputs[0];
    if (size < 0 || size > INT32_MAX || (size && !y->shape[axis]))
        return g8_reject(prepare, "axis %zu of shape %s would get the size %lld", axis,
                         g8_shape_text(prepare->inputs[0]).text, (long long)size);
    if (sweeps->count++)
        sweeps->half = (uint32_t)g8_max(sweeps->half, g8_elements(y));
    prepare->scratch = g8_mul(sweeps->half, 2 * sizeof(float));
    *sweep = (g8_sweep){(uint32_t)g8_extent(y, 0, axis), (uint32_t)y->shape[axis], (uint32_t)size,
                        (uint32_t)g8_extent(y, axis + 1, y->rank)};
    y->shape[axis] = (size_t)size;
    return g8_check_tensor(y, prepare->error);
}

/* Entry `index` of an attribute that must have `count`, each `least` or more, or else is `least`.
 */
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

static g8_status plan_window(const g8_prepare *prepare, size_t index, g8_window *window,
                             int64_t *size) {
    static const char *const PADDINGS[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    enum { GIVEN, NONE, SAME_UPPER, SAME_LOWER };
    const size_t axes = prepare->inputs[0]->rank - 2;
    const int64_t in = (int64_t)prepare->inputs[0]->shape[2 + index];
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
                         2 + index, g8_shape_text(prepare->inputs[0]).text, (long long)span);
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
        g8_window window = {.dilation = 1};
        uint32_t wanted;
        G8_TRY(read_setting(prepare, "output_shape", i, x->rank - 2, 1, &wanted));
        int64_t size = wanted;
        if (!adaptive)
            G8_TRY(plan_window(prepare, i, &window, &size));
        const bool idle =
            window.kernel == 1 && window.stride == 1 && size == (int64_t)x->shape[2 + i];
        if (idle && !params->indices && (params->sweeps.count || i + 3 < x->rank))
            continue;
        G8_TRY(add_sweep(prepare, 2 + i, size, &params->sweeps, &window.sweep));
        params->windows[params->sweeps.count - 1] = window;
    }
    if (params->indices) {
        prepare->outputs[1] = prepare->outputs[0];
        prepare->outputs[1].dtype = G8_INT64;
    }
    return G8_OK;
}

enum { SCALES = 2, SIZES = 3 };
typedef enum alignment { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC } alignment;

/* An axis's new size, and how much longer it gets, as times / over. */
typedef struct growth {
    int64_t size;
    double times, over;
} growth;

static int64_t whole_part(double size) {
    return size >= 0.0 && size <= INT32_MAX ? (int64_t)size : -1;
}

static g8_status read_growth(const g8_prepare *prepare, const g8_list *axes, growth *growths) {
    static const char *const POLICIES[] = {"stretch", "not_larger", "not_smaller"};
    const g8_tensor *x = prepare->inputs[0], *scales = g8_input(prepare, SCALES);
    const int policy = g8_choice_attribute(prepare->attributes, "keep_aspect_ratio_policy",
                                           POLICIES, G8_COUNT(POLICIES));
    g8_list sizes;
    G8_TRY(g8_read_list(prepare, SIZES, "sizes", &sizes));
    G8_TRY(g8_expect_dtype(prepare, SCALES, G8_FLOAT32, "scales"));
    const size_t scale_count = scales ? g8_elements(scales) : 0;
    if (policy < 0 || (sizes.count && scale_count) || sizes.count + scale_count != axes->count)
        return g8_reject(prepare, "it needs %zu scales or else %zu sizes, and a known policy",
                         axes->count, axes->count);
    growth common = {0};
    for (size_t i = 0; i < axes->count; i++) {
        const double in = (double)x->shape[axes->items[i]];
        if (scale_count) { /* the size is rounded as other runtimes do it: from a float product */
            const float scale = ((const float *)scales->data)[i];
            growths[i] = (growth){whole_part((float)in * scale), scale, 1.0};
        } else {
            growths[i] = (growth){sizes.items[i], (double)sizes.items[i], in};
        }
        if (!i ||
            (growths[i].times * common.over < common.times * growths[i].over) == (policy == 1))
            common = growths[i];
    }
    for (size_t i = 0; policy && i < sizes.count; i++) {
        growths[i] = common;
        growths[i].size =
            whole_part((double)x->shape[axes->items[i]] * common.times / common.over + 0.5);
    }
    return G8_OK;
}

static void align(alignment how, growth by, g8_resampling *stretch) {
    const float in = (float)stretch->sweep.in, out = (float)stretch->sweep.out;
    const float exact = in * (float)by.times / (float)by.over; /* the size before it was rounded */
    const bool centres = how <= PYTORCH;
    stretch->before = centres ? 0.5f : 0.0f;
    stretch->after = -stretch->before + (how == SYMMETRIC ? in / 2 * (1 - out / exact) : 0.0f);
    stretch->times = how == CORNERS ? in - 1 : (float)by.over;
    stretch->over = how == CORNERS ? out - 1 : (float)by.times;
    if (stretch->sweep.out == 1 && (how == CORNERS || how == PYTORCH))
        *stretch = (g8_resampling){stretch->sweep, .over = 1.0f};
}

static g8_status prepare_resize(g8_prepare *prepare) {
    static const char *const MODES[] = {"nearest", "linear"};
    static const char *const ROUNDINGS[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil"};
    static const char *const ALIGNMENTS[] = {"half_pixel", "half_pixel_symmetric",
                                             "pytorch_half_pixel", "align_corners", "asymmetric"};
    const g8_attributes attributes = prepare->attributes;
    const int mode = g8_choice_attribute(attributes, "mode", MODES, G8_COUNT(MODES));
    const int rounding =
        g8_choice_attribute(attributes, "nearest_mode", ROUNDINGS, G8_COUNT(ROUNDINGS));
    const int how = g8_choice_attribute(attributes, "coordinate_transformation_mode", ALIGNMENTS,
                                        G8_COUNT(ALIGNMENTS));
    if (mode < 0 || rounding < 0 || how < 0 || g8_int_attribute(attributes, "antialias", 0))
        return g8_fail(
            prepare->error, G8_ERROR_UNSUPPORTED,
            "gate8 resizes in the modes nearest and linear, without antialias or cropping");
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    const g8_tensor *y = g8_output_like(prepare, prepare->inputs[0]);
    g8_list axes;
    const int64_t *named = g8_ints_attribute(attributes, "axes", &axes.count);
    axes.count = named ? g8_min(axes.count, G8_COUNT(axes.items)) : y->rank;
    for (size_t i = 0; i < axes.count; i++)
        axes.items[i] = named ? named[i] : (int64_t)i;
    unsigned mask;
    G8_TRY(g8_resolve_axes(prepare, &axes, y->rank, &mask));
    growth growths[G8_MAX_RANK] = {0};
    G8_TRY(read_growth(prepare, &axes, growths));

    g8_resize_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->sampling = mode ? G8_INTERPOLATE : (uint32_t)rounding;
    /* At given sizes, a smaller input may need sweeps that this one does not. */
    const bool sized = g8_input(prepare, SIZES) && g8_elements(prepare->inputs[SIZES]);
    size_t largest = g8_elements(y);
    for (size_t i = 0; i < axes.count; i++) {
        if (growths[i].times == growths[i].over &&
            (!sized || params->sweeps.count || i + 1 < axes.count))
            continue;
        g8_resampling *stretch = &params->stretches[params->sweeps.count];
        G8_TRY(add_sweep(prepare, (size_t)axes.items[i], growths[i].size, &params->sweeps,
                         &stretch->sweep));
        align((alignment)how, growths[i], stretch);
        if (stretch->sweep.out > stretch->sweep.in)
            largest = g8_mul(largest / stretch->sweep.in, stretch->sweep.out);
    }
    if (sized)
        prepare->scratch = g8_mul(largest, 2 * sizeof(float));
    return params->sweeps.count ? G8_OK : g8_yield_view(prepare, 0, 0);
}

#define POOLS(op_name, pooling)                                                                    \
    .name = (op_name), .inputs = 1, .outputs = 1, .variant = (pooling), .prepare = prepare_pool,   \
    .runner = G8_RUNNER(g8_run_pool, g8_pool_params, "ops/spatial/pool_run")
#define WINDOW "auto_pad ceil_mode dilations kernel_shape pads strides"

static const g8_op OPS[] = {
    {POOLS("MaxPool", G8_POOL_MAX), .changes_dtype = true, .optional_outputs = 1,
     .attributes = WINDOW " storage_order"},
    {POOLS("AveragePool", G8_POOL_MEAN), .attributes = WINDOW " count_include_pad"},
    {POOLS("LpPool", G8_POOL_NORM), .attributes = WINDOW " p"},
    {POOLS("AdaptiveMaxPool", G8_POOL_MAX + ADAPTIVE), .attributes = "output_shape"},
    {POOLS("AdaptiveAveragePool", G8_POOL_MEAN + ADAPTIVE), .attributes = "output_shape"},
    {.name = "Resize",
     .inputs = 1,
     .optional_inputs = 3,
     .outputs = 1,
     .value_inputs = G8_BIT(SCALES) | G8_BIT(SIZES),
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .prepare = prepare_resize,
     .runner = G8_RUNNER(g8_run_resize, g8_resize_params, "ops/spatial/resize_run")},
};

const g8_op_family g8_spatial_ops = {OPS, G8_COUNT(OPS)};
