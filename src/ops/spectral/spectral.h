/* The spectral operator that no file can name. */
#ifndef G8_OPS_SPECTRAL_SPECTRAL_H
#define G8_OPS_SPECTRAL_SPECTRAL_H

#include "ops/op.h"
#include "ops/spectral/fft_run.h"

/* What g8_fuse makes of a forward DFT and its neighbours. With G8_DFT_STEP it cuts its frames from
 * the last axis of a real signal, and multiplies them by any G8_DFT_WINDOW; the length is then
 * even. With two outputs it gives the real and the imaginary parts, each [..., bins, 1]. */
extern const g8_op g8_fused_dft_op;

#endif
