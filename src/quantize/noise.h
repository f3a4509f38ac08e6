/* How much noise a precision adds to one product's sums, worked out from its observed rows without
 * running the model. It ranks products and precisions; only a run can tell what reaches an output.
 */
#ifndef G8_QUANTIZE_NOISE_H
#define G8_QUANTIZE_NOISE_H

#include "quantize/tuning.h"

/* The noise's energy as a share of the sums', from 0 to 1, over all observed rows: those that the
 * tuner holds back, and outliers, too. It is the mean of that share for all rows together, which
 * shows clipping, and for each row alone, which shows quiet rows that drown. The site is as
 * g8_tune_inputs needs it. */
g8_status g8_estimate_noise(g8_tuner *tuner, size_t site, g8_precision precision, g8_arena *scratch,
                            float *share, g8_error *error);

#endif
