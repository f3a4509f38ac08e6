/* The range that a static scale covers. */
#ifndef G8_QUANTIZE_RANGES_H
#define G8_QUANTIZE_RANGES_H

#include "quantize/observer.h"

/* A weak input's extremes say less about other data than those of all inputs together do. So one
 * that balancing has raised keeps room to grow by this factor. */
#define G8_BALANCE_HEADROOM 2.0f

/* Covers a finite range and zero, in 8 bits, or in 16 bits about zero. A range of zeros alone
 * counts as [-1, 1], where a hidden state lies. */
g8_quantizer g8_static_quantizer(g8_range range, uint32_t bits);

/* The values that a static scale takes without clipping them. */
g8_range g8_quantizer_span(float scale, float zero_point, uint32_t bits);

/* The extremes of the inputs. One whose `balance` (if not NULL) is above 1 counts times that, and
 * times G8_BALANCE_HEADROOM. */
g8_range g8_balanced_range(const g8_observation *observation, const float *balance, size_t depth);

/* The 8-bit range within the extremes whose rounding and clipping cost the least squared error,
 * where that of each input counts `importance` times. Both arrays have `depth` values. A
 * row's error counts relative to its energy: quiet passages matter to a network too. */
g8_status g8_least_error_range(const g8_observation *observation, const float *balance,
                               const double *importance, size_t depth, g8_arena *arena,
                               g8_range *range, g8_error *error);

#endif
