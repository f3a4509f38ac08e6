/* Every body but the integer products, and the entries of g8_kernels that they fill. A kernel set
 * includes its vector layer, defines G8_PANEL and G8_BYTE_FLIP, and includes this. The bodies are
 * static, so those that a table does not name cost nothing. */
#ifndef G8_KERNELS_BODY_ALL_H
#define G8_KERNELS_BODY_ALL_H

#include "kernels/body/floats.h"
#include "kernels/body/fourier.h"
#include "kernels/body/gates.h"
#include "kernels/body/maps.h"
#include "kernels/body/quantize_rows.h"
#include "kernels/body/quantize_windows.h"

static inline size_t no_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

/* The entries that a set with a base has for itself: see g8_inherit_kernels. */
#define G8_OWN_KERNELS                                                                             \
    .lanes = G8_LANES, .panel = G8_PANEL, .row_unit = G8_ROW_UNIT, .round_weights = round_channel, \
    .quantize = quantize_rows, .quantize_16 = quantize_rows_16, .sanitize = sanitize_row,          \
    .multiply_float_columns = multiply_float_columns, .quantize_windows = quantize_windows

#define G8_COMMON_KERNELS                                                                          \
    G8_OWN_KERNELS, .join_planes = join_planes, .multiply_float = multiply_floats,                 \
                    .multiply_depthwise = multiply_depthwise, .apply_epilogue = apply_epilogue,    \
                    .accumulate = accumulate_rows, .transpose = transpose_floats,                  \
                    .precise_gates = G8_GATE_KERNELS(precise),                                     \
                    .fast_gates = G8_GATE_KERNELS(fast), .elementwise = G8_ELEMENTWISE_KERNELS,    \
                    .fourier = G8_FOURIER_KERNELS

#endif
