/* The table of operators. Validation, the file format and the docs' list all read it. */
#include <string.h>

#include "ops/op.h"

extern const g8_op_family g8_linear_ops, g8_conv_ops, g8_recurrent_ops, g8_embedding_ops,
    g8_contraction_ops;

static const g8_op_family *const FAMILIES[] = {
    &g8_linear_ops, &g8_conv_ops, &g8_recurrent_ops, &g8_embedding_ops, &g8_contraction_ops,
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
