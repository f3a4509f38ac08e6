/* The spectral operator that no file can name. */
#ifndef G8_OPS_SPECTRAL_SPECTRAL_H
#define G8_OPS_SPECTRAL_SPECTRAL_H

#include "ops/op.h"

/* What g8_fuse makes of a forward DFT and the two slices that take its parts. Its outputs are
 * theirs: the real and the imaginary parts, each [..., bins, 1]. */
extern const g8_op g8_split_dft_op;

#endif
