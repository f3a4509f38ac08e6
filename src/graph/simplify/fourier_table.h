/* Finding out whether a matrix is a DFT: each row the cosine or the sine of one bin, times a gain
 * of its own, and all under one window. */
#ifndef G8_GRAPH_SIMPLIFY_FOURIER_TABLE_H
#define G8_GRAPH_SIMPLIFY_FOURIER_TABLE_H

#include "graph/fixed_tables.h"

typedef enum g8_complex_part { G8_REAL_PART, G8_IMAGINARY_PART } g8_complex_part;

/* Rows that hold one part of consecutive bins. */
typedef struct g8_bin_run {
    g8_complex_part part;
    size_t first, count;
} g8_bin_run;

typedef struct g8_fourier_layout {
    size_t length;      /* of the DFT: the table's columns, or more */
    size_t offset;      /* the sample of the DFT that the table's first column stands for */
    g8_bin_run runs[2]; /* the second may be empty */
    bool alternates;    /* the two runs' rows take turns; else one run follows the other */
} g8_fourier_layout;

/* table[row][n] = gains[row] * window[n] * (the row's part of e^(-2 pi i * bin * (offset + n) /
 * length)) */
typedef struct g8_fourier_table {
    g8_fourier_layout layout; /* its length is 0 if the table is no DFT */
    float *gains;             /* most are exactly 1 or -1, if they are alike */
    float *window;
} g8_fourier_table;

size_t g8_bin_of_row(const g8_fourier_layout *layout, size_t row);

/* Whether the table has bins above half of the length, which a real DFT leaves out. */
bool g8_is_two_sided(const g8_fourier_layout *layout);

/* A table fits if it differs by no more than angles computed in float32 explain. One that is so
 * small that its product is as fast as an FFT never fits. Fails only for a lack of memory. */
g8_status g8_match_fourier_table(const g8_table *table, g8_arena *arena, g8_fourier_table *match,
                                 g8_error *error);

#endif
