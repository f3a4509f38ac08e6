/* Resize. */
#include <string.h>

#include "ops/axes.h"
#include "ops/spatial/plan_sweeps.h"
#include "ops/spatial/resize_run.h"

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
        G8_TRY(g8_add_sweep(prepare, (size_t)axes.items[i], growths[i].size, &params->sweeps,
                            &stretch->sweep));
        align((alignment)how, growths[i], stretch);
        if (stretch->sweep.out > stretch->sweep.in)
            largest = g8_mul(largest / stretch->sweep.in, stretch->sweep.out);
    }
    if (sized)
        prepare->scratch = g8_mul(largest, 2 * sizeof(float));
    return params->sweeps.count ? G8_OK : g8_yield_view(prepare, 0, 0);
}

/* Only a factor says the same at every size. With a whole one, the nearest input is repeated. */
static g8_axis_use resize_axes(const g8_axis_query *query) {
    const g8_attributes attributes = query->node->attributes;
    const g8_tensor *scales = g8_input(query->node, SCALES);
    if (query->input || !scales || g8_elements(scales) != query->x->rank ||
        g8_find_attribute(attributes, "axes", G8_INTS))
        return G8_MIXED;
    const float scale = ((const float *)scales->data)[query->axis];
    if (scale == 1.0f)
        return g8_kept_as(query->axis);
    const bool repeats =
        !strcmp(g8_text_attribute(attributes, "mode", "nearest"), "nearest") &&
        !strcmp(g8_text_attribute(attributes, "nearest_mode", ""), "floor") &&
        !strcmp(g8_text_attribute(attributes, "coordinate_transformation_mode", ""), "asymmetric");
    const int64_t times = whole_part(scale);
    if (!repeats || times < 1 || (float)times != scale)
        return G8_MIXED;
    return (g8_axis_use){
        .kind = G8_AXIS_SPREAD, .axis = query->axis, .window = {.span = times, .stride = times}};
}

static const g8_op OPS[] = {
    {.name = "Resize",
     .inputs = 1,
     .optional_inputs = 3,
     .outputs = 1,
     .value_inputs = G8_BIT(SCALES) | G8_BIT(SIZES),
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .prepare = prepare_resize,
     .axes = resize_axes,
     .runner = G8_RUNNER(g8_run_resize, g8_resize_params, "ops/spatial/resize_run")},
};

const g8_op_family g8_resize_ops = {OPS, G8_COUNT(OPS)};
