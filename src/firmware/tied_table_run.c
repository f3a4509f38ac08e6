#include "firmware/tied_table_run.h"

#include "kernels/cortex_m/layout.h"
#include "ops/layers/product_run.h"

bool g8_run_tied_table(const void *params, const g8_call *call) {
    const g8_embedding_params *embedding = params;
    const g8_product *product = call->weights;
    const g8_matrix matrix = g8_product_matrix(product, call, 0);
    const unsigned bits = product->form == G8_DENSE_4 ? 4 : 8;
    float *out = call->outputs[0];
    for (size_t i = 0; i < embedding->count; i++) {
        size_t row;
        if (!g8_read_table_index(embedding, call, i, &row))
            return false;
        for (size_t input = 0; input < matrix.inputs; input++)
            *out++ = (float)dense_weight(matrix.weights, matrix.inputs, bits, row, input) *
                     matrix.scale[row];
    }
    return true;
}
