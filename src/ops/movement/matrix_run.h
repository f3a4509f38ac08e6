/* Copying and clearing a matrix of floats with any strides, by the quickest way that they allow. */
#ifndef G8_OPS_MOVEMENT_MATRIX_RUN_H
#define G8_OPS_MOVEMENT_MATRIX_RUN_H

#include "ops/run.h"

/* In floats: from one row to the next, and from one column to the next. */
typedef struct g8_strides {
    size_t row, column;
} g8_strides;

void g8_copy_matrix(const g8_kernels *kernels, const float *in, g8_strides from, size_t rows,
                    size_t columns, float *out, g8_strides to);

/* One of the strides is 1. */
void g8_clear_matrix(size_t rows, size_t columns, float *out, g8_strides to);

#endif
