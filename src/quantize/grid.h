/* Weights that were integers once, as those of an ONNX file in QDQ form are. */
#ifndef G8_QUANTIZE_GRID_H
#define G8_QUANTIZE_GRID_H

#include "quantize/rounding.h"

/* For each channel whose weights are whole multiples of one step, and fit in 8 bits as such, writes
 * those multiples and that step over what `out` holds. It leaves other types than int8 alone, and a
 * weight that has few such channels. The weights are finite. */
void g8_keep_grids(const g8_float_weights *weights, const g8_integer_weights *out);

#endif
