/* Every integer product of a set that defines what panels.h asks for, and the entries of g8_kernels
 * that they fill. */
#ifndef G8_KERNELS_BODY_PANEL_PRODUCTS_H
#define G8_KERNELS_BODY_PANEL_PRODUCTS_H

#include "kernels/body/columns.h"
#include "kernels/body/fourier_lanes.h"
#include "kernels/body/nibbles.h"
#include "kernels/body/quantize_windows.h"
#include "kernels/body/sequence.h"
#include "kernels/body/sparse.h"
#include "kernels/body/tiles.h"

/* Each takes the form's `workspace_size` and `multiply`. */
#define G8_DENSE_8_BY(...)                                                                         \
    .products[G8_DENSE_8] = {panels_size, pack_panels, unpack_panels, __VA_ARGS__, NULL}
#define G8_DENSE_4_BY(...)                                                                         \
    .products[G8_DENSE_4] = {nibbles_size, pack_nibbles, unpack_nibbles, __VA_ARGS__, NULL}
#define G8_SPARSE_8_BY(...)                                                                        \
    .products[G8_SPARSE_8] = {sparse_bytes_size, pack_sparse_bytes, unpack_sparse_bytes,           \
                              __VA_ARGS__, NULL}
#define G8_SPARSE_4_BY(...)                                                                        \
    .products[G8_SPARSE_4] = {sparse_nibbles_size, pack_sparse_nibbles, unpack_sparse_nibbles,     \
                              __VA_ARGS__, NULL}

#define G8_THIN_KERNELS                                                                            \
    .quantize_band = quantize_band, .multiply_columns = multiply_columns,                          \
    .find_column_extremes = find_column_extremes, .run_sequence = run_sequence,                    \
    .fourier_lanes = G8_FOURIER_LANE_KERNELS

#define G8_SPARSE_KERNELS                                                                          \
    G8_SPARSE_8_BY(no_workspace, multiply_sparse_bytes),                                           \
        G8_SPARSE_4_BY(no_workspace, multiply_sparse_nibbles)

/* For a set that has nothing but vi_dot. */
#define G8_PANEL_KERNELS                                                                           \
    .block_costs = {100, 90, 150, 170}, G8_THIN_KERNELS,                                           \
    G8_DENSE_8_BY(no_workspace, multiply_by_dots),                                                 \
    G8_DENSE_4_BY(nibbles_workspace, multiply_nibbles), G8_SPARSE_KERNELS

#endif
