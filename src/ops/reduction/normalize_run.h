/* (x - mean) / sqrt(variance + epsilon) along rows, with the same bits as separate operators give,
 * and then a formula for the scale and the bias. */
#ifndef G8_OPS_REDUCTION_NORMALIZE_RUN_H
#define G8_OPS_REDUCTION_NORMALIZE_RUN_H

#include "ops/elementwise/formula_run.h"
#include "ops/reduction/lines.h"

/* If it `scales`, the formula's parameters follow. Their input 0 is the normalized tensor. */
typedef struct g8_normalize_params {
    g8_lines lines;
    uint32_t scales;
    uint32_t centres; /* else the mean is taken as 0 */
    uint32_t outputs; /* after y come each row's mean and the inverse of its deviation */
    float epsilon;
} g8_normalize_params;

g8_run_fn g8_run_normalize;

#endif
