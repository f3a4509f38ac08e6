/* The range that a static scale covers. */
#ifndef G8_QUANTIZE_RANGES_H
#define G8_QUANTIZE_RANGES_H

#include "quantize/observer.h"

/* Covers a finite range and zero, in 8 bits, or in 16 bits about zero. A range of zeros alone
 * counts as [-1, 1], where a hidden state lies. */
g8_quantizer g8_static_quantizer(g8_range range, uint32_t bits);

/* The values that a static scale takes without clipping them. */
g8_range g8_quantizer_span(float scale, float zero_point, uint32_t bits);

/* The extremes of the inputs, each times its `balance` if that is not NULL. */
g8_range g8_balanced_range(const g8_observation *seen, const float *balance, size_t depth);

/* The 8-bit range within the extremes whose rounding and clipping cost the least squared error,
 * where that of each input counts `importance` times. Both arrays have `depth` values. */
g8_status g8_least_error_range(const g8_observation *seen, const float *balance,
                               const double *importance, size_t depth, g8_arena *arena,
                               g8_range *range, g8_error *error);

#endif
