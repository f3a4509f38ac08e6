/* Quantizing one product with the help of its observed input rows. */
#ifndef G8_QUANTIZE_TUNING_H
#define G8_QUANTIZE_TUNING_H

#include "quantize/rounding.h"

/* docs/guides/accuracy.md measures each. These numbers are those of gate8.quantizer.Method. */
typedef enum g8_tuning_method {
    G8_CLIP = 1,
    G8_BALANCE = 2,
    G8_ROUND_FOR_DATA = 4
} g8_tuning_method;

typedef struct g8_tuning {
    const g8_kernels *kernels;
    g8_float_weights weights;          /* finite, and not empty */
    const g8_observation *observation; /* with a sample */
    unsigned methods;                  /* of g8_tuning_method */
    uint32_t activations;              /* 8, 16, or 32 for float */
    bool is_static;
    g8_arena *arena; /* holds the results too */

    g8_integer_weights out; /* the caller's; filled in */
    const float *balance;   /* by input, or NULL for none */
    g8_range range;         /* for a static scale */
} g8_tuning;

g8_status g8_tune(g8_tuning *tuning, g8_error *error);

#endif
