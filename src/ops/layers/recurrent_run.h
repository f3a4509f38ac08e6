/* A recurrent layer runs each direction and each slice of the batch as a task. A slice is sorted by
 * length, so that the sequences still running are always its first rows. The input products of many
 * steps are made at once; then each step is one hidden product and one kernel for the gates. */
#ifndef G8_OPS_LAYERS_RECURRENT_RUN_H
#define G8_OPS_LAYERS_RECURRENT_RUN_H

#include "ops/layers/recurrent_layout.h"

/* In scratch, one for each row of the slice. */
typedef struct g8_sequence {
    uint32_t index, length;
} g8_sequence;

g8_run_fn g8_run_recurrent;

#endif
