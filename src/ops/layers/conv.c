#include "ops/axes.h"
#include "ops/layers/conv_plan.h"
#include "ops/layers/conv_run.h"
#include "ops/layers/layers.h"

enum { DIRECT, TRANSPOSED };
enum { PAD_AS_GIVEN, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER };

static size_t group_count(const g8_prepare *prepare) {
    const int64_t groups = g8_int_attribute(prepare->attributes, "group", 1);
    return groups > 0 && groups <= INT32_MAX ? (size_t)groups : 0;
}

/* One output channel to each input channel. */
static bool is_depthwise(const g8_prepare *prepare) {
    const g8_tensor *weight = prepare->inputs[G8_LAYER_PRODUCT];
    return group_count(prepare) > 1 && weight->shape[0] == group_count(prepare) &&
           weight->shape[weight->rank - 1] == 1;
}

/* At stride 1, a transposed convolution that is depthwise or has one tap adds the same terms in the
 * same order as a direct one with the kernel flipped. */
static bool runs_directly(const g8_prepare *prepare) {
    const g8_tensor *weight = prepare->inputs[G8_LAYER_PRODUCT];
    size_t count;
    const int64_t *strides = g8_ints_attribute(prepare->attributes, "strides", &count);
    bool same = is_depthwise(prepare) || g8_extent(weight, 1, weight->rank - 1) == 1;
    for (size_t i = 0; i < count; i++)
        same = same && strides[i] == 1;
    return same || prepare->op->variant == DIRECT;
}

static g8_status pack_conv(g8_prepare *prepare) {
    const size_t rank = prepare->inputs[G8_LAYER_PRODUCT]->rank;
    if (rank != 3 && rank != 4)
        return g8_fail(prepare->error, G8_ERROR_UNSUPPORTED,
                       "gate8 convolves over one or two axes, but the weight has rank %zu", rank);
    const bool depthwise = is_depthwise(prepare) && runs_directly(prepare);
    if (depthwise && g8_input(prepare, G8_LAYER_PRODUCT + G8_SLOT_BALANCE))
        return g8_fail(prepare->error, G8_ERROR_MODEL, "a depthwise convolution takes no balance");
    const g8_product_options options = {.groups = depthwise ? 1 : group_count(prepare),
                                        .omits_bias = !runs_directly(prepare),
                                        .flipped = depthwise && prepare->op->variant == TRANSPOSED};
    return g8_pack_one_product(prepare, options);
}

/* Entry `index` of a list of `count`; `*value` stays as it is without the attribute. */
static g8_status read_entry(const g8_prepare *prepare, const char *name, size_t index, size_t count,
                            int64_t least, int64_t *value) {
    size_t given;
    const int64_t *list = g8_ints_attribute(prepare->attributes, name, &given);
    if (!given)
        return G8_OK;
    if (given != count || list[index] < least || list[index] > INT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "'%s' must list %zu numbers from %lld up",
                       name, count, (long long)least);
    *value = list[index];
    return G8_OK;
}

/* Every number lies within 32 bits, so that no product of two overflows. */
typedef struct axis_request {
    int64_t input, kernel, stride, dilation, before, after, extra, wanted;
    int padding;
} axis_request;

static int64_t share_before(int64_t total, int padding) {
    const int64_t half = total >= 0 ? total / 2 : -((1 - total) / 2);
    return padding == PAD_SAME_UPPER ? half : total - half;
}

static int64_t direct_output(axis_request *axis) {
    const int64_t extent = (axis->kernel - 1) * axis->dilation + 1;
    if (axis->padding >= PAD_SAME_UPPER) {
        const int64_t output = (axis->input + axis->stride - 1) / axis->stride;
        const int64_t total = (output - 1) * axis->stride + extent - axis->input;
        axis->before = total > 0 ? share_before(total, axis->padding) : 0;
        axis->after = total > 0 ? total - axis->before : 0;
    }
    const int64_t room = axis->input + axis->before + axis->after - extent;
    return room < 0 ? 0 : room / axis->stride + 1;
}

static int64_t transposed_output(axis_request *axis) {
    if (axis->input * axis->stride > INT32_MAX)
        return INT64_MAX;
    const int64_t full =
        (axis->input - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1 + axis->extra;
    if (!axis->wanted && axis->padding >= PAD_SAME_UPPER)
        axis->wanted = axis->input * axis->stride;
    if (!axis->wanted)
        return full - axis->before - axis->after;
    axis->before = full > axis->wanted ? share_before(full - axis->wanted, axis->padding) : 0;
    return axis->wanted;
}

static g8_status read_request(const g8_prepare *prepare, size_t index, size_t input,
                              axis_request *request) {
    static const char *const PADDINGS[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const g8_tensor *weight = prepare->inputs[G8_LAYER_PRODUCT];
    const size_t axes = weight->rank - 2;
    axis_request axis = {.input = (int64_t)input,
                         .kernel = (int64_t)weight->shape[1 + index],
                         .stride = 1,
                         .dilation = 1,
                         .padding = g8_choice_attribute(prepare->attributes, "auto_pad", PADDINGS,
                                                        G8_COUNT(PADDINGS))};
    if (axis.padding < 0)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "its 'auto_pad' is unknown");
    G8_TRY(read_entry(prepare, "strides", index, axes, 1, &axis.stride));
    G8_TRY(read_entry(prepare, "dilations", index, axes, 1, &axis.dilation));
    G8_TRY(read_entry(prepare, "output_padding", index, axes, 0, &axis.extra));
    G8_TRY(read_entry(prepare, "output_shape", index, axes, 1, &axis.wanted));
    if (axis.padding == PAD_AS_GIVEN) {
        G8_TRY(read_entry(prepare, "pads", index, 2 * axes, 0, &axis.before));
        G8_TRY(read_entry(prepare, "pads", axes + index, 2 * axes, 0, &axis.after));
    }
    *request = axis;
    return G8_OK;
}

static g8_status read_axis(const g8_prepare *prepare, size_t index, size_t input, uint32_t pad_mode,
                           g8_conv_axis *result) {
    axis_request axis;
    G8_TRY(read_request(prepare, index, input, &axis));
    const int64_t output =
        prepare->op->variant == DIRECT ? direct_output(&axis) : transposed_output(&axis);
    if (prepare->op->variant == TRANSPOSED && runs_directly(prepare))
        axis.before = (axis.kernel - 1) * axis.dilation - axis.before;
    const int64_t pad = axis.before > axis.after ? axis.before : axis.after;
    if (output > INT32_MAX || pad > INT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "its output or its padding is too large");
    const bool mirrors_too_far = (pad_mode == G8_PAD_REFLECT && pad >= axis.input) ||
                                 (pad_mode == G8_PAD_WRAP && pad > axis.input);
    if (output < 1 || !input || mirrors_too_far)
        return g8_fail(prepare->error, G8_ERROR_INPUT,
                       "an input of shape %s is too short for a kernel of %lld with padding %lld. "
                       "Pass a longer one",
                       g8_shape_text(prepare->inputs[G8_LAYER_X]).text, (long long)axis.kernel,
                       (long long)pad);
    *result = (g8_conv_axis){(uint32_t)input,       (uint32_t)output,        (uint32_t)axis.kernel,
                             (uint32_t)axis.stride, (uint32_t)axis.dilation, (int32_t)axis.before};
    return G8_OK;
}

/* One of G8_PAD_ZEROS and those after it; -1 if it is unknown. */
static int pad_mode_of(const g8_prepare *prepare) {
    static const char *const MODES[] = {"zeros", "reflect", "edge", "wrap"};
    return g8_choice_attribute(prepare->attributes, "pad_mode", MODES, G8_COUNT(MODES));
}

static g8_status read_geometry(g8_prepare *prepare, g8_conv_geometry *geometry) {
    const g8_product *product = prepare->weights;
    const g8_tensor *x = prepare->inputs[G8_LAYER_X], *weight = prepare->inputs[G8_LAYER_PRODUCT];
    const size_t rank = weight->rank, channels = weight->shape[rank - 1] * group_count(prepare);
    const int mode = pad_mode_of(prepare);
    if (mode < 0)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "its 'pad_mode' is unknown");
    const bool last_in = g8_int_attribute(prepare->attributes, "channels_last_in", 0) != 0;
    const bool last_out = g8_int_attribute(prepare->attributes, "channels_last_out", 0) != 0;
    G8_TRY(g8_expect_dtype(prepare, G8_LAYER_X, G8_FLOAT32, "input"));
    if (x->rank != rank || x->shape[last_in ? rank - 1 : 1] != channels)
        return g8_fail(prepare->error, G8_ERROR_INPUT,
                       "the input has shape %s, but must have %zu axes and %zu channels",
                       g8_shape_text(x).text, rank, channels);
    *geometry = (g8_conv_geometry){.height = {1, 1, 1, 1, 1, 0},
                                   .batch = (uint32_t)x->shape[0],
                                   .in_channels = (uint32_t)(channels / product->groups),
                                   .out_channels = (uint32_t)(weight->shape[0] / product->groups),
                                   .depthwise = is_depthwise(prepare) && runs_directly(prepare),
                                   .pad_mode = (uint32_t)mode,
                                   .channels_last_in = last_in,
                                   .channels_last_out = last_out};
    g8_tensor *y = &prepare->outputs[0];
    *y = (g8_tensor){.dtype = G8_FLOAT32, .rank = rank, .shape = {x->shape[0]}};
    y->shape[last_out ? rank - 1 : 1] = weight->shape[0];
    for (size_t i = 0; i < rank - 2; i++) {
        g8_conv_axis *axis = i == rank - 3 ? &geometry->width : &geometry->height;
        G8_TRY(read_axis(prepare, i, x->shape[i + (last_in ? 1 : 2)], geometry->pad_mode, axis));
        y->shape[i + (last_out ? 1 : 2)] = axis->output;
    }
    /* With one channel or one position the layouts are the same, and this one needs no copy. */
    geometry->channels_last_in |=
        channels == 1 || geometry->height.input * geometry->width.input == 1;
    geometry->channels_last_out |=
        weight->shape[0] == 1 || geometry->height.output * geometry->width.output == 1;
    return g8_check_tensor(y, prepare->error);
}

static g8_status read_epilogue(const g8_prepare *prepare, g8_conv_geometry *geometry) {
    const size_t channels = prepare->inputs[G8_LAYER_PRODUCT]->shape[0];
    for (size_t input = G8_CONV_MULTIPLIER; input < G8_CONV_INPUTS; input++)
        G8_TRY(g8_expect_floats(prepare, input, channels, "epilogue"));
    if (!g8_input(prepare, G8_CONV_MULTIPLIER) != !g8_input(prepare, G8_CONV_SHIFT))
        return g8_fail(prepare->error, G8_ERROR_MODEL, "a multiplier and a shift come together");
    geometry->multiplier_at = g8_input(prepare, G8_CONV_MULTIPLIER) ? G8_CONV_MULTIPLIER : 0;
    geometry->slope_at = g8_input(prepare, G8_CONV_SLOPE) ? G8_CONV_SLOPE : 0;
    geometry->relu = g8_int_attribute(prepare->attributes, "relu", 0) != 0;
    return G8_OK;
}

/* Only g8_fuse may set "pool", to a window's size along each axis, and "pool_averages". It sees to
 * it that the channels are last, and that the sizes are small. */
static g8_status read_pool(g8_prepare *prepare, g8_conv_geometry *geometry) {
    size_t count;
    const int64_t *sizes = g8_ints_attribute(prepare->attributes, "pool", &count);
    if (!count)
        return G8_OK;
    g8_tensor *y = &prepare->outputs[0];
    for (size_t i = 0; i < count; i++) {
        g8_conv_axis *axis = i + 1 == count ? &geometry->width : &geometry->height;
        if (axis->output < sizes[i])
            return g8_fail(prepare->error, G8_ERROR_INPUT,
                           "an input of shape %s is too short for the pool of %lld that follows. "
                           "Pass a longer one",
                           g8_shape_text(prepare->inputs[G8_LAYER_X]).text, (long long)sizes[i]);
        y->shape[1 + i] /= (size_t)sizes[i];
        axis->output -= axis->output % (uint32_t)sizes[i];
    }
    geometry->pool_height = count > 1 ? (uint32_t)sizes[0] : 1;
    geometry->pool_width = (uint32_t)sizes[count - 1];
    geometry->pool_averages = g8_int_attribute(prepare->attributes, "pool_averages", 0) != 0;
    return G8_OK;
}

static g8_status prepare_conv(g8_prepare *prepare) {
    g8_conv_geometry geometry;
    G8_TRY(read_geometry(prepare, &geometry));
    G8_TRY(read_epilogue(prepare, &geometry));
    G8_TRY(read_pool(prepare, &geometry));
    return runs_directly(prepare) ? g8_plan_conv(prepare, geometry)
                                  : g8_plan_conv_transpose(prepare, geometry);
}

static g8_axis_use conv_axes(const g8_axis_query *query) {
    const g8_prepare *node = query->node;
    if (query->input != G8_LAYER_X || query->axis < 2 ||
        g8_int_attribute(node->attributes, "channels_last_in", 0) ||
        g8_int_attribute(node->attributes, "channels_last_out", 0))
        return g8_batch_axis_only(query);
    axis_request axis;
    if (read_request(node, query->axis - 2, query->x->shape[query->axis], &axis) != G8_OK ||
        axis.wanted)
        return G8_MIXED;
    const bool direct = node->op->variant == DIRECT;
    const int64_t span = (axis.kernel - 1) * axis.dilation + 1;
    const int64_t output = direct ? direct_output(&axis) : transposed_output(&axis);
    const int64_t cut = (axis.input - 1) * axis.stride + span - axis.before - output;
    return (g8_axis_use){
        .kind = direct ? G8_AXIS_WINDOW : G8_AXIS_SPREAD,
        .axis = query->axis,
        .window = {.span = span,
                   .stride = axis.stride,
                   .before = axis.before,
                   .after = direct ? axis.after : cut,
                   .padding = (g8_padding)pad_mode_of(node),
                   .has_pads = true,
                   .follows_length = direct && axis.padding >= PAD_SAME_UPPER && axis.stride > 1}};
}

#define CONVOLUTION(own_attributes)                                                                \
    .inputs = 2, .optional_inputs = G8_CONV_INPUTS - 2, .outputs = 1,                              \
    .value_inputs = G8_PRODUCT_INPUTS(G8_LAYER_PRODUCT, 1), .pack = pack_conv,                     \
    .prepare = prepare_conv, .axes = conv_axes, .runner = G8_CONV_RUNNER,                          \
    .attributes = G8_LAYER_ATTRIBUTES " strides dilations pads group auto_pad relu "               \
                                      "channels_last_in channels_last_out " own_attributes

static const g8_op OPS[] = {
    {
        .name = "Conv",
        CONVOLUTION("pad_mode"),
        .variant = DIRECT,
        .products = {G8_LAYER_PRODUCT, 1, G8_SUMS_ALL_AXES},
    },
    {
        .name = "ConvTranspose",
        CONVOLUTION("output_padding output_shape"),
        .variant = TRANSPOSED,
        .products = {G8_LAYER_PRODUCT, 1, G8_SUMS_LAST_AXIS},
    },
};

const g8_op_family g8_conv_ops = {OPS, G8_COUNT(OPS)};
