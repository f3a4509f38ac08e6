#include "ops/arguments.h"
#include "ops/contraction/bag_run.h"
#include "ops/contraction/family.h"
#include "ops/layers/product.h"

_Static_assert(G8_BAG_OFFSETS == G8_BAG_TABLE + G8_SLOTS, "the offsets follow the product's slots");

static g8_status check_table(const g8_prepare *prepare) {
    G8_TRY(g8_check_weight(prepare, G8_BAG_TABLE));
    for (size_t slot = G8_SLOT_BIAS; slot < G8_SLOTS; slot++)
        if (prepare->inputs[G8_BAG_TABLE]->rank != 2 || g8_input(prepare, G8_BAG_TABLE + slot))
            return g8_fail(prepare->error, G8_ERROR_MODEL,
                           "a table has two axes, and scales at most");
    return G8_OK;
}

static g8_status count_bags(const g8_prepare *prepare, size_t *bags) {
    const g8_tensor *indices = prepare->inputs[G8_BAG_INDICES];
    const g8_tensor *offsets = g8_input(prepare, G8_BAG_OFFSETS);
    G8_TRY(g8_expect_indices(prepare, G8_BAG_INDICES, "indices"));
    G8_TRY(g8_expect_indices(prepare, G8_BAG_OFFSETS, "offsets"));
    if (offsets ? indices->rank != 1 || offsets->rank != 1 : indices->rank != 2)
        return g8_reject(
            prepare,
            "the indices have shape %s: pass a row for each bag and no offsets, or one "
            "list of indices and one of offsets",
            g8_shape_text(indices).text);
    *bags = (offsets ? offsets : indices)->shape[0];
    if (offsets && g8_int_attribute(prepare->attributes, "include_last_offset", 0) && !(*bags)--)
        return g8_reject(prepare, "with include_last_offset, pass at least one offset");
    return G8_OK;
}

static g8_status check_sample_weights(const g8_prepare *prepare, int mode) {
    const g8_tensor *weights = g8_input(prepare, G8_BAG_WEIGHTS);
    G8_TRY(g8_expect_dtype(prepare, G8_BAG_WEIGHTS, G8_FLOAT32, "per-sample weights"));
    if (weights && mode != G8_BAG_SUM)
        return g8_reject(prepare, "per-sample weights need the mode \"sum\"");
    if (weights && !g8_same_shape(weights, prepare->inputs[G8_BAG_INDICES]))
        return g8_reject(
            prepare, "the per-sample weights have shape %s, and must have the indices' shape %s",
            g8_shape_text(weights).text, g8_shape_text(prepare->inputs[G8_BAG_INDICES]).text);
    return G8_OK;
}

g8_status g8_prepare_bag(g8_prepare *prepare) {
    static const char *const MODES[] = {"sum", "mean", "max"};
    const int mode = g8_choice_attribute(prepare->attributes, "mode", MODES, G8_COUNT(MODES));
    if (mode < 0)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "the mode must be sum, mean or max");
    size_t bags = 0;
    G8_TRY(check_table(prepare));
    G8_TRY(count_bags(prepare, &bags));
    G8_TRY(check_sample_weights(prepare, mode));
    const g8_tensor *indices = prepare->inputs[G8_BAG_INDICES];
    const g8_tensor *table = prepare->inputs[G8_BAG_TABLE];
    const g8_tensor *offsets = g8_input(prepare, G8_BAG_OFFSETS);
    const int64_t padding = g8_int_attribute(prepare->attributes, "padding_idx", -1);
    if (padding < -1 || padding >= (int64_t)table->shape[0])
        return g8_fail(prepare->error, G8_ERROR_MODEL, "padding_idx must be a row, or -1 for none");

    prepare->outputs[0] = (g8_tensor){G8_FLOAT32, 2, {bags, table->shape[1]}, NULL};
    prepare->scratch = g8_mul(table->shape[1], sizeof(float));
    g8_bag_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_bag_params){
        .table = {(uint32_t)table->shape[0], (uint32_t)table->shape[1],
                  (uint32_t)g8_dtype_bits(table->dtype)},
        .mode = (uint32_t)mode,
        .count = (uint32_t)g8_elements(indices),
        .index_bits = (uint32_t)g8_dtype_bits(indices->dtype),
        .bags = (uint32_t)bags,
        .offset_count = offsets ? (uint32_t)offsets->shape[0] : 0,
        .offset_bits = offsets ? (uint32_t)g8_dtype_bits(offsets->dtype) : 0,
        .has_weights = g8_input(prepare, G8_BAG_WEIGHTS) != NULL,
        .padding = (int32_t)padding,
    };
    return G8_OK;
}
