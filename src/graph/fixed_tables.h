/* Recognising weights that come from a formula of signal processing, not from training. Rounding
 * such a table leaks loud bins into quiet ones, and a logarithm behind it magnifies the leak. */
#ifndef G8_GRAPH_FIXED_TABLES_H
#define G8_GRAPH_FIXED_TABLES_H

#include "graph/graph.h"
#include "ops/spectral/filterbank_run.h"

/* A view of a matrix. */
typedef struct g8_table {
    const float *data;
    size_t rows, columns;
    size_t row_stride, column_stride;
} g8_table;

static inline float g8_table_at(const g8_table *table, size_t row, size_t column) {
    return table->data[row * table->row_stride + column * table->column_stride];
}

static inline g8_table g8_transposed_table(g8_table table) {
    return (g8_table){table.data, table.columns, table.rows, table.column_stride, table.row_stride};
}

/* The float weight of a Linear, Conv or ConvTranspose, with a row for each result of its product.
 * It has no rows for any other node. */
g8_table g8_layer_table(const g8_graph *graph, const g8_node *node);

/* Whether most rows are sine waves, under any smooth window and at any frequencies. */
bool g8_has_sine_rows(const g8_table *table);

/* From a row's first weight that is not zero to its last. */
g8_band g8_band_of(const g8_table *table, size_t row);

/* Whether the rows are narrow bands of positive weights, in rising order, as mel filters are. */
bool g8_is_filterbank(const g8_table *table);

/* Why the node's weight should stay float, for the report; NULL if it is no such table. */
const char *g8_fixed_table_reason(const g8_graph *graph, const g8_node *node);

#endif
