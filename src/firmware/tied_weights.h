/* Finds the layers of a plan that share a matrix, which flash then holds once. */
#ifndef G8_FIRMWARE_TIED_WEIGHTS_H
#define G8_FIRMWARE_TIED_WEIGHTS_H

#include "runtime/plan.h"

/* The first step that is a Linear with the same packed matrix as `step`, a Linear or an Embedding.
 * `step` itself if it is that one, or if there is none. */
size_t g8_step_holding_matrix(const g8_plan *plan, size_t step);

/* The run half of an Embedding whose matrix another step holds. */
extern const g8_runner g8_tied_table_runner;

#endif
