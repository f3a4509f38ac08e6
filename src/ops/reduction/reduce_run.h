/* Reductions. Terms are taken in the order in which they lie in the input, whatever its shape. */
#ifndef G8_OPS_REDUCTION_REDUCE_RUN_H
#define G8_OPS_REDUCTION_REDUCE_RUN_H

#include "ops/reduction/lines.h"

/* What becomes of the reduced value. */
typedef enum g8_finish {
    G8_AS_REDUCED,
    G8_AS_MEAN,
    G8_AS_ROOT,
    G8_AS_LOG,
    G8_AS_LOG_SUM_EXP
} g8_finish;

typedef struct g8_reduce_params {
    g8_lines lines;
    uint32_t reduction, finish;
    uint32_t dtype;
    /* If the reduced axes lie apart, the input is first read into scratch along `rank` axes. */
    uint32_t rank;
    struct {
        uint32_t count, stride;
    } axes[G8_MAX_RANK];
} g8_reduce_params;

g8_run_fn g8_run_reduce;

#endif
