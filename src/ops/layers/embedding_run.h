#ifndef G8_OPS_LAYERS_EMBEDDING_RUN_H
#define G8_OPS_LAYERS_EMBEDDING_RUN_H

#include "ops/run.h"

/* A table is read where it is stored, and never packed. */
typedef struct g8_table {
    uint32_t rows, width;
    uint32_t bits; /* 4, 8 or 16; 32 for float */
} g8_table;

typedef struct g8_embedding_params {
    g8_table table;
    uint32_t count; /* of indices */
    uint32_t index_bits;
    uint32_t wraps;
} g8_embedding_params;

/* Writes one row as floats: integer * scale. */
void g8_table_row(const g8_table *table, const void *weights, const float *scales, size_t row,
                  float *out);

/* Gives the row that the call's index `at` names, unless it is out of range. */
static inline bool g8_read_table_index(const g8_embedding_params *embedding, const g8_call *call,
                                       size_t at, size_t *row) {
    const int64_t rows = embedding->table.rows, least = embedding->wraps ? -rows : 0;
    const int64_t index = embedding->index_bits == 64 ? ((const int64_t *)call->inputs[0])[at]
                                                      : ((const int32_t *)call->inputs[0])[at];
    *row = (size_t)(index < 0 ? index + rows : index);
    return (index >= least && index < rows) ||
           g8_report_fault(call, (g8_fault){"index", index, least, rows - 1});
}

g8_run_fn g8_run_embedding;

#endif
