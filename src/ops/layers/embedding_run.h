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

g8_run_fn g8_run_embedding;

#endif
