/* A GRU or an LSTM in the least memory, for firmware. It takes one sequence at a time, keeps the
 * state where it is to end up, and works through the gates in sections (see g8_product_options). */
#ifndef G8_OPS_LAYERS_RECURRENT_SECTIONS_RUN_H
#define G8_OPS_LAYERS_RECURRENT_SECTIONS_RUN_H

#include "ops/layers/recurrent_layout.h"

/* A task is a direction. `slices` and `chunk_rows` of its parameters are not used. */
g8_run_fn g8_run_recurrent_sections;

#endif
