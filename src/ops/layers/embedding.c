#include "ops/axes.h"
#include "ops/layers/embedding_run.h"
#include "ops/layers/layers.h"

static g8_status prepare_embedding(g8_prepare *prepare) {
    G8_TRY(g8_check_weight(prepare, G8_LAYER_PRODUCT));
    const g8_tensor *indices = prepare->inputs[G8_LAYER_X];
    const g8_tensor *weight = prepare->inputs[G8_LAYER_PRODUCT];
    bool extras = weight->rank != 2;
    for (size_t slot = G8_SLOT_BIAS; slot < G8_SLOTS; slot++)
        extras = extras || g8_input(prepare, G8_LAYER_PRODUCT + slot);
    if (extras)
        return g8_fail(prepare->error, G8_ERROR_MODEL, "a table has two axes, and scales at most");
    if (indices->dtype != G8_INT32)
        G8_TRY(g8_expect_dtype(prepare, G8_LAYER_X, G8_INT64, "indices"));
    if (indices->rank == G8_MAX_RANK)
        return g8_fail(prepare->error, G8_ERROR_LIMIT, "the output's rank is past the limit of %d",
                       G8_MAX_RANK);
    g8_tensor *y = &prepare->outputs[0];
    *y = *indices;
    y->dtype = G8_FLOAT32;
    y->data = NULL;
    y->shape[y->rank++] = weight->shape[1];

    g8_embedding_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params = (g8_embedding_params){
        .table = {(uint32_t)weight->shape[0], (uint32_t)weight->shape[1],
                  (uint32_t)g8_dtype_bits(weight->dtype)},
        .count = (uint32_t)g8_elements(indices),
        .index_bits = (uint32_t)g8_dtype_bits(indices->dtype),
        .wraps = g8_int_attribute(prepare->attributes, "wrap", 0) != 0,
    };
    return G8_OK;
}

static g8_axis_use embedding_axes(const g8_axis_query *query) {
    return g8_kept_if(query, query->input == G8_LAYER_X);
}

static const g8_op OPS[] = {{
    .name = "Embedding",
    .inputs = 2,
    .optional_inputs = G8_SLOTS - 1,
    .outputs = 1,
    .attributes = G8_LAYER_ATTRIBUTES " wrap",
    .products = {G8_LAYER_PRODUCT, 1, G8_SUMS_NOTHING},
    .prepare = prepare_embedding,
    .axes = embedding_axes,
    .runner = G8_RUNNER(g8_run_embedding, g8_embedding_params, "ops/layers/embedding_run"),
}};

const g8_op_family g8_embedding_ops = {OPS, G8_COUNT(OPS)};
