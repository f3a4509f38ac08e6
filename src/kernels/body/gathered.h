/* All four forms of weights, for a set that brings only the two dense ones.
 *
 * Sparse weights have a record for each row of blocks: how many it keeps and which, and then those
 * side by side, as a dense matrix. The product gathers the activations that meet them, and hands
 * both to the dense one. The including file defines, for 8 or 4 `bits`,
 *   dense_size(outputs, inputs, bits)           a multiple of 4 bytes
 *   pack_dense(from, bits, packed)              `from` is read with chosen_weight
 *   dense_weight(packed, inputs, bits, output, input)
 *   dense_workspace(rows, inputs) and multiply_dense(gemm, bits)
 * and G8_GATHERED_ROWS, the rows that its product takes at once. */
#ifndef G8_KERNELS_BODY_GATHERED_H
#define G8_KERNELS_BODY_GATHERED_H

#include <string.h>

#include "kernels/body/kept_blocks.h"

typedef struct __attribute__((may_alias)) sparse_record {
    uint16_t count;
    uint16_t blocks[];
} sparse_record;

typedef uint32_t __attribute__((may_alias)) four_bytes;

G8_INLINE const void *record_matrix(const sparse_record *record) {
    return (const uint16_t *)record + (((size_t)record->count + 2) & ~(size_t)1);
}

G8_INLINE size_t record_inputs(const sparse_record *record) {
    return G8_BLOCK_INPUTS * record->count;
}

G8_INLINE const sparse_record *next_record(const sparse_record *record, unsigned bits) {
    return (const sparse_record *)((const char *)record_matrix(record) +
                                   dense_size(G8_BLOCK_OUTPUTS, record_inputs(record), bits));
}

/* Beside its weights, a dense matrix takes no more than one of a single input does. */
G8_INLINE size_t records_size(size_t outputs, size_t blocks, unsigned bits) {
    const size_t by_record = sizeof(uint32_t) + dense_size(G8_BLOCK_OUTPUTS, 1, bits);
    const size_t by_block = sizeof(uint16_t) + G8_BLOCK_OUTPUTS * G8_BLOCK_INPUTS * bits / 8;
    return g8_add(g8_mul(g8_divide_up(outputs, G8_BLOCK_OUTPUTS), by_record),
                  g8_mul(blocks + blocks % 2, by_block));
}

G8_INLINE void pack_records(plain_weights all, unsigned bits, sparse_record *record) {
    for (size_t first = 0; first < all.outputs; first += G8_BLOCK_OUTPUTS) {
        const plain_weights row = block_row(all, first);
        record->count = (uint16_t)list_kept_blocks(row, record->blocks);
        pack_dense((chosen_inputs){row, record->blocks, record_inputs(record)}, bits,
                   (void *)record_matrix(record));
        record = (sparse_record *)next_record(record, bits);
    }
}

G8_INLINE void unpack_dense(const void *packed, size_t outputs, size_t inputs, unsigned bits,
                            int8_t *weights) {
    for (size_t output = 0; output < outputs; output++)
        for (size_t i = 0; i < inputs; i++)
            *weights++ = dense_weight(packed, inputs, bits, output, i);
}

G8_INLINE void unpack_records(const sparse_record *record, size_t outputs, size_t inputs,
                              unsigned bits, int8_t *weights) {
    memset(weights, 0, outputs * inputs);
    for (size_t output = 0; output < outputs; output++, weights += inputs) {
        if (output && output % G8_BLOCK_OUTPUTS == 0)
            record = next_record(record, bits);
        for (size_t i = 0; i < record_inputs(record); i++)
            if (input_behind(record->blocks, i) < inputs)
                weights[input_behind(record->blocks, i)] =
                    dense_weight(record_matrix(record), record_inputs(record), bits,
                                 output % G8_BLOCK_OUTPUTS, i);
    }
}

G8_INLINE const void *skip_records(const sparse_record *record, size_t outputs, unsigned bits) {
    for (size_t first = 0; first < outputs; first += G8_BLOCK_OUTPUTS)
        record = next_record(record, bits);
    return record;
}

/* The weights that a sparse product multiplies by. */
G8_INLINE size_t kept_weights(const g8_matrix *matrix, unsigned bits) {
    const sparse_record *record = matrix->weights;
    size_t count = 0;
    for (size_t first = 0; first < matrix->outputs; first += G8_BLOCK_OUTPUTS) {
        count += g8_min(matrix->outputs - first, G8_BLOCK_OUTPUTS) * record_inputs(record);
        record = next_record(record, bits);
    }
    return count;
}

/* No set that uses this file pads its rows further. */
enum { GATHERED_UNIT = 16 };

static inline size_t gathering_workspace(size_t rows, size_t inputs) {
    return g8_add(g8_mul(g8_min(rows, G8_GATHERED_ROWS), g8_round_up(inputs, GATHERED_UNIT)),
                  dense_workspace(rows, inputs));
}

/* `height` rows from `row` on. */
G8_INLINE void multiply_some_records(const g8_gemm *gemm, size_t row, size_t height,
                                     unsigned bits) {
    const g8_matrix *whole = &gemm->matrix;
    const size_t stride = g8_round_up(whole->inputs, GATHERED_UNIT);
    const uint8_t *bytes = gemm->rows.data + row * gemm->rows.stride;
    const sparse_record *record = whole->weights;
    g8_gemm part = {.matrix = *whole,
                    .rows = {gemm->workspace, stride, height, gemm->rows.scale + row,
                             gemm->rows.zero_point + row},
                    .out = (float *)gemm->out + row * gemm->out_stride,
                    .out_stride = gemm->out_stride,
                    .workspace = (uint8_t *)gemm->workspace + height * stride,
                    .raw = gemm->raw};
    for (size_t left = whole->outputs; left; left -= part.matrix.outputs) {
        const size_t count = record->count;
        for (size_t r = 0; r < height; r++) {
            const four_bytes *from = (const four_bytes *)(bytes + r * gemm->rows.stride);
            four_bytes *to = (four_bytes *)(part.rows.data + r * stride);
            for (size_t i = 0; i < count; i++)
                to[i] = from[record->blocks[i]];
        }
        part.matrix.weights = record_matrix(record);
        part.matrix.inputs = G8_BLOCK_INPUTS * count;
        part.matrix.outputs = g8_min(left, G8_BLOCK_OUTPUTS);
        record = next_record(record, bits);
        multiply_dense(&part, bits);
        part.matrix.scale += part.matrix.outputs;
        part.matrix.bias += part.matrix.outputs;
        part.out = (float *)part.out + part.matrix.outputs;
    }
}

G8_INLINE void multiply_records(const g8_gemm *gemm, unsigned bits) {
    size_t row = 0;
    for (; row + G8_GATHERED_ROWS <= gemm->rows.count; row += G8_GATHERED_ROWS)
        multiply_some_records(gemm, row, G8_GATHERED_ROWS, bits);
    for (; G8_GATHERED_ROWS > 1 && row < gemm->rows.count; row++)
        multiply_some_records(gemm, row, 1, bits);
}

#define G8_DEFINE_FORMS(name, bits)                                                                \
    static inline size_t name##_size(size_t outputs, size_t inputs, size_t blocks) {               \
        (void)blocks;                                                                              \
        return dense_size(outputs, inputs, bits);                                                  \
    }                                                                                              \
    static inline void pack_##name(const int8_t *weights, size_t outputs, size_t inputs,           \
                                   void *packed) {                                                 \
        pack_dense((chosen_inputs){{weights, outputs, inputs}, NULL, inputs}, bits, packed);       \
    }                                                                                              \
    static inline void unpack_##name(const void *packed, size_t outputs, size_t inputs,            \
                                     int8_t *weights) {                                            \
        unpack_dense(packed, outputs, inputs, bits, weights);                                      \
    }                                                                                              \
    static inline size_t sparse_##name##_size(size_t outputs, size_t inputs, size_t blocks) {      \
        (void)inputs;                                                                              \
        return records_size(outputs, blocks, bits);                                                \
    }                                                                                              \
    static inline void pack_sparse_##name(const int8_t *weights, size_t outputs, size_t inputs,    \
                                          void *packed) {                                          \
        pack_records((plain_weights){weights, outputs, inputs}, bits, packed);                     \
    }                                                                                              \
    static inline void unpack_sparse_##name(const void *packed, size_t outputs, size_t inputs,     \
                                            int8_t *weights) {                                     \
        unpack_records(packed, outputs, inputs, bits, weights);                                    \
    }                                                                                              \
    static inline void multiply_##name(const g8_gemm *gemm) {                                      \
        multiply_dense(gemm, bits);                                                                \
    }                                                                                              \
    static inline const void *skip_##name(const void *packed, size_t outputs, size_t inputs) {     \
        return (const char *)packed + dense_size(outputs, inputs, bits);                           \
    }                                                                                              \
    static inline const void *skip_sparse_##name(const void *packed, size_t outputs,               \
                                                 size_t inputs) {                                  \
        (void)inputs;                                                                              \
        return skip_records(packed, outputs, bits);                                                \
    }                                                                                              \
    static inline void multiply_sparse_##name(const g8_gemm *gemm) {                               \
        multiply_records(gemm, bits);                                                              \
    }

G8_DEFINE_FORMS(bytes, 8)
G8_DEFINE_FORMS(nibbles, 4)

#define G8_FORM_KERNELS(name, workspace)                                                           \
    { name##_size, pack_##name, unpack_##name, workspace, multiply_##name, NULL }

/* The `products` of g8_kernels, for a set with memory to spare. */
#define G8_GATHERING_PRODUCTS                                                                      \
    {                                                                                              \
        G8_FORM_KERNELS(bytes, dense_workspace), G8_FORM_KERNELS(nibbles, dense_workspace),        \
            G8_FORM_KERNELS(sparse_bytes, gathering_workspace),                                    \
            G8_FORM_KERNELS(sparse_nibbles, gathering_workspace)                                   \
    }

#endif
