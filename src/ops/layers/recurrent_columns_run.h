/* A small GRU or LSTM on many sequences of one length, with a sequence to each vector lane. Its
 * state and sums lie transposed, so that to the gates a slice is one long row. Same bits as by
 * rows. */
#ifndef G8_OPS_LAYERS_RECURRENT_COLUMNS_RUN_H
#define G8_OPS_LAYERS_RECURRENT_COLUMNS_RUN_H

#include "ops/layers/recurrent_run.h"

g8_run_fn g8_run_recurrent_columns;

#endif
