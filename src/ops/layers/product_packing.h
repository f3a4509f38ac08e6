/* A product's stored weights, on their way into the form that the kernels read, and back. */
#ifndef G8_OPS_LAYERS_PRODUCT_PACKING_H
#define G8_OPS_LAYERS_PRODUCT_PACKING_H

#include "ops/layers/product.h"

/* Sets the form of a product of integers to the one that costs these kernels the least, and returns
 * the bytes of one plane of one group. */
size_t g8_choose_weight_form(const g8_kernels *kernels, const g8_tensor *weight,
                             g8_product *product);

/* Writes the weights into the block, which is zeroed. */
g8_status g8_product_pack(const g8_prepare *prepare, const g8_product *product, void *block);

/* Whether the packed weights are integers, with their scales beside them. */
static inline bool g8_keeps_scales(const g8_product *product) {
    return product->activations != 32 || product->weight_only_bits;
}

/* False for integer weights that meet float activations. */
static inline bool g8_can_unpack(const g8_product *product) {
    return product->activations != 32 || !product->quantized;
}

/* Fills `weight`, which has the stored weight's dtype and shape, with what was packed. */
g8_status g8_product_unpack(const g8_product *product, const void *block, const g8_kernels *kernels,
                            const g8_memory *memory, const g8_tensor *weight, g8_error *error);

#endif
