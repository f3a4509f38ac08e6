/* The operator that g8_fuse makes of several element-wise ones. No file can name it. */
#ifndef G8_OPS_ELEMENTWISE_CHAIN_H
#define G8_OPS_ELEMENTWISE_CHAIN_H

#include "ops/elementwise/formula.h"

#define G8_CHAIN_INPUTS ((size_t)8)

/* The one that requires this many inputs, all float32. */
const g8_op *g8_chain_op(size_t input_count);

/* Its one attribute, which points into `formula`. */
g8_attribute g8_chain_attribute(const g8_formula *formula);

#endif
