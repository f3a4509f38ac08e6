/* Operators that depend on the order along a line: the best elements, and running sums. */
#ifndef G8_OPS_REDUCTION_ORDER_RUN_H
#define G8_OPS_REDUCTION_ORDER_RUN_H

#include "ops/reduction/lines.h"

typedef struct g8_ranking_params {
    g8_lines lines;
    uint32_t dtype;
    uint32_t largest;
    uint32_t last_wins; /* a tie */
    uint32_t kept;      /* TopK's k; scratch has a g8_candidate for each */
} g8_ranking_params;

typedef struct g8_candidate {
    int64_t key, index;
} g8_candidate;

typedef struct g8_running_sum_params {
    g8_lines lines;
    uint32_t dtype;
    uint32_t exclusive, reverse;
    uint32_t gives_total; /* only a wide sum can */
} g8_running_sum_params;

/* A wide running sum is kept in a double, as PyTorch keeps it, and each output is rounded from
 * that. Its second output holds the last double as this many floats along the axis, whose sum is
 * exact. Put in front of more input, they let it go on with the same bits. */
enum { G8_TOTAL_PARTS = 3 };

/* NaN wins, as in NumPy and PyTorch. */
g8_run_fn g8_run_best;
/* Sorted. NaN counts as the largest. */
g8_run_fn g8_run_top;
g8_run_fn g8_run_running_sum, g8_run_wide_running_sum;

#endif
