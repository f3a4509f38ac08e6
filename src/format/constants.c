#include "format/constants.h"

#include "ops/layers/sparsity.h"

enum { NO_CONTENTS, DENSE, SPARSE };
enum { FIRST_SPARSE_VERSION = 2 };

static void put_sparse(g8_encoder *encoder, const g8_tensor *weight, g8_sparsity sparsity) {
    encoder->version = FIRST_SPARSE_VERSION;
    g8_put_number(encoder, SPARSE);
    g8_put_shape(encoder, weight);
    if (encoder->bytes) {
        uint8_t *mask = encoder->bytes + encoder->size;
        g8_compress_blocks(weight, mask, mask + sparsity.mask_bytes);
    }
    encoder->size = g8_add(encoder->size, sparsity.mask_bytes + sparsity.kept_bytes);
}

void g8_put_contents(g8_encoder *encoder, const g8_tensor *constant) {
    if (!constant->data) {
        g8_put_number(encoder, NO_CONTENTS);
        return;
    }
    const g8_sparsity sparsity = g8_sparsity_of(constant);
    if (g8_is_stored_sparse(constant, sparsity)) {
        put_sparse(encoder, constant, sparsity);
        return;
    }
    g8_put_number(encoder, DENSE);
    g8_put_tensor(encoder, constant);
}

static g8_status add_sparse(g8_decoder *decoder, const char *name, g8_graph *graph) {
    const g8_tensor weight = g8_get_shape(decoder);
    G8_TRY(decoder->status);
    const g8_sparsity all = g8_sparsity_with(&weight, 0);
    if (!all.blocks)
        g8_fail_decoding(decoder, "a sparse tensor is no matrix of integer weights");
    const uint8_t *mask = g8_get_bytes(decoder, all.mask_bytes);
    G8_TRY(decoder->status);
    const size_t count = g8_count_mask(mask, all.blocks);
    if (count == SIZE_MAX)
        g8_fail_decoding(decoder, "a sparse tensor keeps a block past its last");
    const void *kept = g8_get_bytes(decoder, g8_sparsity_with(&weight, count).kept_bytes);
    G8_TRY(decoder->status);
    g8_id id;
    G8_TRY(g8_graph_add_constant(graph, name, &weight, &id, decoder->error));
    g8_expand_blocks(mask, kept, &graph->values[id].constant);
    return G8_OK;
}

g8_status g8_add_value_from(g8_decoder *decoder, const char *name, g8_graph *graph) {
    const uint64_t contents =
        g8_get_number(decoder, decoder->version < FIRST_SPARSE_VERSION ? DENSE : SPARSE);
    if (contents == SPARSE)
        return add_sparse(decoder, name, graph);
    const g8_tensor tensor = contents == DENSE ? g8_get_tensor(decoder) : (g8_tensor){0};
    G8_TRY(decoder->status);
    g8_id id;
    return contents == DENSE ? g8_graph_add_constant(graph, name, &tensor, &id, decoder->error)
                             : g8_graph_add_value(graph, name, &id, decoder->error);
}
