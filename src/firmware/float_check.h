/* Stops the build if the compiler may rewrite float arithmetic. clang has no macro for most such
 * flags, so each is found by an expression that becomes a constant only under it. */
#ifndef G8_FIRMWARE_FLOAT_CHECK_H
#define G8_FIRMWARE_FLOAT_CHECK_H

#include "base/exact.h"

/* Never defined. */
void g8_needs_ieee_floats_so_remove_fast_math_flags(void);

#define G8_IS_KNOWN(x) (__builtin_constant_p(x) && (x))

/* Compiles to nothing. `unknown` must be a value that the compiler cannot know. */
G8_INLINE void g8_require_ieee_floats(uint32_t unknown) {
    const float x = g8_bits_float(unknown);
    const bool reorders = g8_float_bits((x + 0x1p23f) + 1.0f) == g8_float_bits(x + 0x1.000002p23f);
    const bool takes_reciprocals = g8_float_bits(x / 3.0f) == g8_float_bits(x * (1.0f / 3.0f));
    const bool drops_signs_of_zero = g8_float_bits(x + 0.0f) == unknown;
    const bool knows_no_nan = !__builtin_isnan(x), knows_no_infinity = !__builtin_isinf(x);
    if (G8_IS_KNOWN(reorders) || G8_IS_KNOWN(takes_reciprocals) ||
        G8_IS_KNOWN(drops_signs_of_zero) || G8_IS_KNOWN(knows_no_nan) ||
        G8_IS_KNOWN(knows_no_infinity))
        g8_needs_ieee_floats_so_remove_fast_math_flags();
}

#endif
