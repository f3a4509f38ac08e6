/* The operators that sum over many elements of their operands.
 *
 * MatMul, Einsum  as in ONNX, for float32.
 * IntegerEinsum   an Einsum of two operands quantized at each call: see integer_einsum_run.h.
 * EmbeddingBag    as in PyTorch: indices [bags, L], or [N] with offsets [bags], -> [bags, D]. Its
 *                 table is a product, as Embedding's is; bag_run.h lists the inputs.
 */
#ifndef G8_OPS_CONTRACTION_FAMILY_H
#define G8_OPS_CONTRACTION_FAMILY_H

#include "ops/op.h"

enum { G8_FLOAT_EINSUM, G8_INTEGER_EINSUM }; /* variants */

g8_status g8_prepare_einsum(g8_prepare *prepare);
g8_status g8_prepare_matmul(g8_prepare *prepare);
g8_status g8_prepare_bag(g8_prepare *prepare);

#endif
