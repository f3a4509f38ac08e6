/* An Embedding that reads its rows from the packed weights of the Linear that it is tied to. */
#ifndef G8_FIRMWARE_TIED_TABLE_RUN_H
#define G8_FIRMWARE_TIED_TABLE_RUN_H

#include "ops/layers/embedding_run.h"

/* Takes the Embedding's parameters, and the Linear's weights in a dense form. */
g8_run_fn g8_run_tied_table;

#endif
