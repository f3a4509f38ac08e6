/* A small Linear layer on many rows, with a row to each vector lane. A row's scale then takes no
 * reduction across lanes, and few outputs waste none. Same bits as by rows. */
#ifndef G8_OPS_LAYERS_LINEAR_COLUMNS_RUN_H
#define G8_OPS_LAYERS_LINEAR_COLUMNS_RUN_H

#include "ops/layers/linear_run.h"

/* The rows of one product: a multiple of every set's lanes. */
#define G8_LINEAR_LANES 64

typedef struct g8_linear_columns_params {
    g8_linear_params by_rows; /* for a run with an observer, which needs rows */
    uint32_t inputs, results; /* in scratch, both transposed */
} g8_linear_columns_params;

g8_run_fn g8_run_linear_columns;

#endif
