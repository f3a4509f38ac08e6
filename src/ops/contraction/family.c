#include "ops/contraction/family.h"

#include "ops/contraction/bag_run.h"
#include "ops/contraction/equation.h"
#include "ops/contraction/integer_einsum_run.h"
#include "ops/layers/product.h"

#define FLOAT_RUNNER G8_RUNNER(g8_run_einsum, g8_einsum_params, "ops/contraction/einsum_run")

static const g8_op OPS[] = {
    {.name = "MatMul",
     .inputs = 2,
     .outputs = 1,
     .attributes = "",
     .prepare = g8_prepare_matmul,
     .runner = FLOAT_RUNNER},
    {.name = "Einsum",
     .inputs = 1,
     .optional_inputs = G8_MAX_OPERANDS - 1,
     .outputs = 1,
     .attributes = "equation",
     .prepare = g8_prepare_einsum,
     .runner = FLOAT_RUNNER},
    {.name = "IntegerEinsum",
     .inputs = 2,
     .outputs = 1,
     .attributes = "equation",
     .variant = G8_INTEGER_EINSUM,
     .prepare = g8_prepare_einsum,
     .runner =
         G8_RUNNER(g8_run_integer_einsum, g8_einsum_params, "ops/contraction/integer_einsum_run")},
    {.name = "EmbeddingBag",
     .inputs = 2,
     .optional_inputs = G8_BAG_WEIGHTS - 1,
     .outputs = 1,
     .attributes = G8_LAYER_ATTRIBUTES " mode padding_idx include_last_offset",
     .products = {G8_BAG_TABLE, 1, G8_SUMS_NOTHING},
     .prepare = g8_prepare_bag,
     .runner = G8_RUNNER(g8_run_bag, g8_bag_params, "ops/contraction/bag_run")},
};

const g8_op_family g8_contraction_ops = {OPS, G8_COUNT(OPS)};
