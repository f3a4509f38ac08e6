/* The kernel set of exported C. The compiler's target chooses the instructions: Helium, the DSP
 * extension, or plain C on any other CPU. All read the same packed weights, so one export serves
 * every chip. G8_PLAIN_C forces plain C, and G8_SCALAR_FLOATS keeps floats off Helium. */
#ifndef G8_KERNELS_CORTEX_M_SET_H
#define G8_KERNELS_CORTEX_M_SET_H

#include "base/exact.h"

#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2) && !defined(G8_PLAIN_C) &&               \
    !defined(G8_SCALAR_FLOATS)
#include "kernels/cortex_m/helium_vector.h"
#else
#include "kernels/portable/vector.h"
#endif

#if defined(__ARM_FEATURE_MVE) && !defined(G8_PLAIN_C)
#include "kernels/cortex_m/helium.h"
#elif defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && !defined(G8_PLAIN_C)
#include "kernels/cortex_m/dsp.h"
#else
#include "kernels/cortex_m/plain.h"
#endif

/* The most rows that a layer multiplies at once, which keeps the arena and the stack small. */
#define G8_ROWS_AT_ONCE 4

#include "kernels/cortex_m/products.h"
#include "kernels/cortex_m/weight_only.h"

#include "kernels/body/all.h"

#endif
