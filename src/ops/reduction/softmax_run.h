/* Operators that scale each line by a sum over it. */
#ifndef G8_OPS_REDUCTION_SOFTMAX_RUN_H
#define G8_OPS_REDUCTION_SOFTMAX_RUN_H

#include "ops/reduction/lines.h"

typedef enum g8_scaling { G8_SOFTMAX, G8_LOG_SOFTMAX, G8_UNIT_L1, G8_UNIT_L2 } g8_scaling;

/* Scratch has a float for each line of a part, or for G8_LOG_SOFTMAX two and the part itself. */
typedef struct g8_softmax_params {
    g8_lines lines;
    uint32_t scaling;
} g8_softmax_params;

g8_run_fn g8_run_softmax;

#endif
