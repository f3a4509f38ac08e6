/* The commonest formulas that make or use a mask, and casts, each as one plain loop over its own
 * dtypes, which compilers turn into vector code. any_dtype_run.h gives the same results for all. */
#ifndef G8_OPS_ELEMENTWISE_MASKS_RUN_H
#define G8_OPS_ELEMENTWISE_MASKS_RUN_H

#include "ops/elementwise/any_dtype_run.h"

/* The most elements in a tile. Scratch has a tile of the widest dtype for each of three inputs. */
enum { G8_MASKS_TILE = 512 };

/* Whether there is a loop for a formula whose steps and inputs are filled in. */
bool g8_has_mask_loop(const g8_formula_params *formula);

g8_run_fn g8_run_masks;

#endif
