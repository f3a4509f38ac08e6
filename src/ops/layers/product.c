#include "ops/layers/product.h"

#include "ops/layers/product_packing.h"

size_t g8_product_depth(const g8_op *op, const g8_tensor *weight) {
    if (op->products.sums == G8_SUMS_NOTHING || weight->rank < 2)
        return 0;
    return g8_extent(weight, op->products.sums == G8_SUMS_LAST_AXIS ? weight->rank - 1 : 1,
                     weight->rank);
}

uint32_t g8_product_activations(const g8_op *op, g8_attributes attributes,
                                const g8_tensor *weight) {
    if (weight->dtype == G8_FLOAT32 || g8_product_depth(op, weight) < G8_LEAST_DEPTH)
        return 32;
    const bool depthwise =
        g8_int_attribute(attributes, "group", 1) > 1 && weight->shape[weight->rank - 1] == 1;
    return depthwise ? 32 : (uint32_t)g8_int_attribute(attributes, "activations", 8);
}

g8_status g8_expect_floats(const g8_prepare *prepare, size_t index, size_t count,
                           const char *role) {
    const g8_tensor *input = g8_input(prepare, index);
    G8_TRY(g8_expect_dtype(prepare, index, G8_FLOAT32, role));
    if (input && (input->rank != 1 || input->shape[0] != count))
        return g8_fail(prepare->error, G8_ERROR_MODEL, "the %s must have shape (%zu), not %s", role,
                       count, g8_shape_text(input).text);
    return G8_OK;
}

g8_status g8_check_weight(const g8_prepare *prepare, size_t first) {
    const g8_tensor *weight = g8_input(prepare, first + G8_SLOT_WEIGHT);
    if (!weight || weight->rank < 2 || !g8_elements(weight))
        return g8_fail(prepare->error, G8_ERROR_MODEL,
                       "a weight is missing, empty, or has fewer than two axes");
    const bool integer =
        weight->dtype == G8_INT4 || weight->dtype == G8_INT8 || weight->dtype == G8_INT16;
    if (!integer)
        G8_TRY(g8_expect_dtype(prepare, first + G8_SLOT_WEIGHT, G8_FLOAT32, "weight"));
    if (integer != (g8_input(prepare, first + G8_SLOT_SCALE) != NULL))
        return g8_fail(prepare->error, G8_ERROR_MODEL,
                       "an integer weight needs scales, and a float one takes none");
    G8_TRY(g8_expect_floats(prepare, first + G8_SLOT_SCALE, weight->shape[0], "weight's scale"));
    return g8_expect_floats(prepare, first + G8_SLOT_BIAS, weight->shape[0], "bias");
}

static g8_status read_quantizer(const g8_prepare *prepare, g8_product *product) {
    const size_t slot = g8_first_slot(prepare, product->index) + G8_SLOT_QUANTIZER;
    G8_TRY(g8_expect_floats(prepare, slot, 2, "static scale and zero point"));
    if (!g8_input(prepare, slot) || product->activations == 32)
        return G8_OK;
    const float *given = prepare->inputs[slot]->data;
    const float low = product->activations == 8 ? -128.0f : 0.0f;
    const float high = product->activations == 8 ? 127.0f : 0.0f;
    if (!(given[0] >= G8_SCALE_FLOOR && given[0] <= 0x1p126f && given[1] >= low &&
          given[1] <= high && given[1] == g8_round(given[1])))
        return g8_fail(prepare->error, G8_ERROR_MODEL,
                       "%g and %g are no scale and zero point for %u-bit activations",
                       (double)given[0], (double)given[1], (unsigned)product->activations);
    product->quantizer = (g8_quantizer){given[0], (int32_t)given[1]};
    return G8_OK;
}

/* A few weights take less flash as floats than the code that would scale them. */
static uint32_t weight_only_bits(const g8_kernels *kernels, const g8_tensor *weight) {
    enum { FEW_WEIGHTS = 256 };
    if (!kernels->multiply_weight_only || weight->dtype == G8_FLOAT32 ||
        g8_elements(weight) < FEW_WEIGHTS)
        return 0;
    return weight->dtype == G8_INT4 ? 4 : weight->dtype == G8_INT8 ? 8 : 16;
}

static g8_status place_parts(const g8_prepare *prepare, g8_product *product, bool balanced,
                             size_t *total) {
    const g8_tensor *weight = prepare->inputs[g8_first_slot(prepare, product->index)];
    size_t plane_size = g8_mul(g8_mul(product->padded, product->inputs), sizeof(float));
    if (product->weight_only_bits)
        plane_size = g8_divide_up(plane_size, 32 / product->weight_only_bits);
    if (product->activations != 32)
        plane_size = g8_choose_weight_form(prepare->kernels, weight, product);
    plane_size =
        g8_round_up(plane_size, prepare->kernels->panel > 1 ? G8_ALIGNMENT : sizeof(float));
    const size_t by_channel = g8_mul(g8_mul(product->groups, product->padded), sizeof(float));
    product->plane_size = (uint32_t)plane_size;
    product->bias_at = (uint32_t)g8_append(total, by_channel);
    product->scale_at = (uint32_t)g8_append(total, g8_keeps_scales(product) ? by_channel : 0);
    if (balanced)
        product->balance_at = (uint32_t)g8_append(total, g8_mul(product->inputs, sizeof(float)));
    product->weights_at =
        (uint32_t)g8_append(total, g8_mul(plane_size, g8_mul(product->groups, product->planes)));
    if (*total > UINT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "its weights are past the limit of 4 GiB");
    return G8_OK;
}

g8_status g8_product_layout(const g8_prepare *prepare, size_t index, g8_product_options options,
                            g8_product *product, size_t *total) {
    const size_t first = g8_first_slot(prepare, index);
    G8_TRY(g8_check_weight(prepare, first));
    const g8_tensor *weight = prepare->inputs[first];
    const size_t depth = options.flipped ? g8_extent(weight, 1, weight->rank)
                                         : g8_product_depth(prepare->op, weight);
    if (!depth || !options.groups || weight->shape[0] % options.groups)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "%zu channels do not split into %zu groups",
                       weight->shape[0], options.groups);
    const int64_t asked = g8_int_attribute(prepare->attributes, "activations", 8);
    if (asked != 8 && asked != 16 && asked != 32)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "activations must have 8, 16 or 32 bits");
    const uint32_t activations = g8_product_activations(prepare->op, prepare->attributes, weight);
    if (activations != 32 && depth > G8_MAX_DEPTH)
        return g8_fail(prepare->error, G8_ERROR_LIMIT,
                       "an integer product sums at most %d inputs, not %zu", G8_MAX_DEPTH, depth);
    G8_TRY(g8_expect_floats(prepare, first + G8_SLOT_BALANCE, depth, "balance"));

    const bool balanced = g8_input(prepare, first + G8_SLOT_BALANCE) != NULL;
    const bool quantized = weight->dtype != G8_FLOAT32;
    const size_t outputs = g8_elements(weight) / depth / options.groups;
    *product = (g8_product){
        .index = (uint32_t)index,
        .groups = (uint32_t)options.groups,
        .inputs = (uint32_t)depth,
        .outputs = (uint32_t)outputs,
        .padded = (uint32_t)g8_round_up(outputs, prepare->kernels->panel),
        .quantized = quantized,
        .activations = activations,
        .weight_only_bits = activations == 32 ? weight_only_bits(prepare->kernels, weight) : 0,
        .planes = activations != 32 && weight->dtype == G8_INT16 ? 2 : 1,
        .sanitizes = balanced || (activations == 32 && (quantized || options.sanitizes)),
        .flipped = options.flipped,
        .gates = (uint32_t)options.gates,
        .has_bias = !options.omits_bias && g8_input(prepare, first + G8_SLOT_BIAS),
    };
    G8_TRY(read_quantizer(prepare, product));
    if (options.omits_bias && g8_input(prepare, first + G8_SLOT_BIAS))
        product->kept_bias_at = g8_reserve_floats(total, weight->shape[0], 1);
    return place_parts(prepare, product, balanced, total);
}

g8_status g8_pack_one_product(g8_prepare *prepare, g8_product_options options) {
    g8_product product;
    size_t total = sizeof product;
    G8_TRY(g8_product_layout(prepare, 0, options, &product, &total));
    g8_product *block = g8_packed(prepare, total);
    if (!block)
        return G8_ERROR_MEMORY;
    *block = product;
    return g8_product_pack(prepare, &product, block);
}

g8_product_scratch g8_product_reserve(const g8_product *product, const g8_kernels *kernels,
                                      size_t rows, size_t *total) {
    g8_product_scratch scratch = {0};
    if (product->sanitizes) {
        scratch.sanitized = g8_reserve_floats(total, rows, product->inputs);
        scratch.pointers = (uint32_t)g8_append(total, g8_mul(rows, G8_POINTER_ROOM));
    }
    if (product->activations == 32)
        return scratch;
    const size_t planes = g8_mul(rows, product->activations / 8);
    scratch.bytes =
        (uint32_t)g8_append(total, g8_mul(planes, g8_round_up(product->inputs, kernels->row_unit)));
    scratch.scales = g8_reserve_floats(total, planes, 1);
    scratch.zero_points = g8_reserve_floats(total, planes, 1);
    if (product->activations == 16 || product->planes == 2)
        scratch.sums = g8_reserve_floats(total, g8_mul(planes, product->planes), product->outputs);
    scratch.workspace = (uint32_t)g8_append(
        total, kernels->products[product->form].workspace_size(planes, product->inputs));
    return scratch;
}

uint32_t g8_reserve_floats(size_t *total, size_t rows, size_t width) {
    return (uint32_t)g8_append(total, g8_mul(g8_mul(rows, width), sizeof(float)));
}

g8_status g8_set_scratch(g8_prepare *prepare, size_t total) {
    prepare->scratch = total;
    if (total > UINT32_MAX)
        return g8_fail(prepare->error, G8_ERROR_LIMIT,
                       "its scratch memory is past the limit of 4 GiB");
    return G8_OK;
}

size_t g8_cap_rows(const g8_kernels *kernels, size_t rows) {
    return kernels->most_rows ? g8_min(rows, kernels->most_rows) : rows;
}

size_t g8_product_block_rows(const g8_product *product, const g8_kernels *kernels) {
    /* Enough rows to pay for reading the weights; few enough for their bytes to stay in cache. */
    return g8_cap_rows(kernels, product->inputs <= 1024 ? 96 : 48);
}
