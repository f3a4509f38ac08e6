/* The table of operators. Validation, the file format and the docs' list all read it. */
#include <string.h>

#include "ops/op.h"

extern const g8_op_family g8_linear_ops, g8_conv_ops, g8_recurrent_ops, g8_embedding_ops,
    g8_contraction_ops, g8_shape_ops, g8_slicing_ops, g8_pad_ops, g8_gather_ops, g8_pattern_ops,
    g8_arithmetic_ops, g8_logic_ops, g8_batch_norm_ops, g8_reduce_ops, g8_normalize_ops,
    g8_order_ops, g8_pool_ops, g8_resize_ops, g8_spectral_ops, g8_loop_ops, g8_stream_ops,
    g8_size_ops;

static const g8_op_family *const FAMILIES[] = {
    &g8_linear_ops,     &g8_conv_ops,    &g8_recurrent_ops,  &g8_embedding_ops, &g8_contraction_ops,
    &g8_shape_ops,      &g8_slicing_ops, &g8_pad_ops,        &g8_gather_ops,    &g8_pattern_ops,
    &g8_arithmetic_ops, &g8_logic_ops,   &g8_batch_norm_ops, &g8_reduce_ops,    &g8_normalize_ops,
    &g8_order_ops,      &g8_pool_ops,    &g8_resize_ops,     &g8_spectral_ops,  &g8_loop_ops,
    &g8_stream_ops,     &g8_size_ops,
};

const g8_op *g8_op_at(size_t index) {
    for (size_t family = 0; family < G8_COUNT(FAMILIES); family++) {
        if (index < FAMILIES[family]->count)
            return &FAMILIES[family]->ops[index];
        index -= FAMILIES[family]->count;
    }
    return NULL;
}

const g8_op *g8_find_op(const char *name) {
    for (size_t family = 0; family < G8_COUNT(FAMILIES); family++)
        for (size_t i = 0; i < FAMILIES[family]->count; i++)
            if (!strcmp(FAMILIES[family]->ops[i].name, name))
                return &FAMILIES[family]->ops[i];
    return NULL;
}
