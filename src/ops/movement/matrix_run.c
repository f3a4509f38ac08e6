#include "ops/movement/matrix_run.h"

#include <string.h>

#include "ops/movement/every_other.h"

/* Not by memcpy, whose string instructions are slow at some alignments on AMD's cores. */
static void copy_runs(const g8_kernels *kernels, const float *in, size_t in_stride, size_t runs,
                      size_t length, float *out, size_t out_stride) {
    g8_unary_fn *const copy = kernels->elementwise.unary[G8_COPY];
    if (in_stride == length && out_stride == length) {
        copy(in, out, runs * length);
        return;
    }
    for (size_t run = 0; run < runs; run++)
        copy(in + run * in_stride, out + run * out_stride, length);
}

void g8_copy_matrix(const g8_kernels *kernels, const float *in, g8_strides from, size_t rows,
                    size_t columns, float *out, g8_strides to) {
    if (columns > 1 && from.column == 1 && to.column == 1)
        copy_runs(kernels, in, from.row, rows, columns, out, to.row);
    else if (rows > 1 && from.row == 1 && to.row == 1)
        copy_runs(kernels, in, from.column, columns, rows, out, to.column);
    else if (rows > 1 && columns > 1 && from.column == 1 && to.row == 1)
        kernels->transpose(in, from.row, rows, columns, out, to.column);
    else if (rows > 1 && columns > 1 && from.row == 1 && to.column == 1)
        kernels->transpose(in, from.column, columns, rows, out, to.row);
    else if (from.row == 2 && to.row == 1)
        for (size_t column = 0; column < columns; column++, in += from.column, out += to.column)
            g8_copy_every_other((char *)out, (const char *)in, rows);
    else if (rows > columns)
        for (size_t column = 0; column < columns; column++, in += from.column, out += to.column)
            for (size_t row = 0; row < rows; row++)
                out[row * to.row] = in[row * from.row];
    else
        for (size_t row = 0; row < rows; row++, in += from.row, out += to.row)
            for (size_t column = 0; column < columns; column++)
                out[column * to.column] = in[column * from.column];
}

void g8_clear_matrix(size_t rows, size_t columns, float *out, g8_strides to) {
    if (to.column == 1 && to.row == columns)
        memset(out, 0, rows * columns * sizeof *out);
    else if (to.column == 1)
        for (size_t row = 0; row < rows; row++)
            memset(out + row * to.row, 0, columns * sizeof *out);
    else if (rows == 1)
        for (size_t column = 0; column < columns; column++)
            out[column * to.column] = 0.0f;
    else
        for (size_t column = 0; column < columns; column++)
            memset(out + column * to.column, 0, rows * sizeof *out);
}
