/* Stored weights with blocks of zeros, and the sparse form in which files and checkpoints hold
 * them.
 *
 * A weight counts as a matrix, with axis 0 for its outputs and all others for its inputs. Its
 * blocks (see G8_BLOCK_OUTPUTS) are numbered row by row. The sparse form is a bit for each block,
 * the lowest first, and then the blocks whose bit is set, each whole and in the weight's dtype. */
#ifndef G8_OPS_LAYERS_SPARSITY_H
#define G8_OPS_LAYERS_SPARSITY_H

#include "base/tensor.h"
#include "kernels/kernels.h"

typedef struct g8_sparsity {
    size_t blocks;     /* 0 unless the tensor is of int4, int8 or int16, and has two axes or more */
    size_t kept;       /* those that are not all zeros */
    size_t mask_bytes; /* of the sparse form's two parts */
    size_t kept_bytes;
} g8_sparsity;

/* Whether `count` elements of an integer tensor, from `first` on, are all zero. */
bool g8_weights_are_zero(const g8_tensor *weight, size_t first, size_t count);

/* The sizes for a tensor of this dtype and shape that keeps `kept` blocks. Reads no data. */
g8_sparsity g8_sparsity_with(const g8_tensor *weight, size_t kept);
g8_sparsity g8_sparsity_of(const g8_tensor *weight);

/* Whether the sparse form saves enough to be the one that is stored. */
bool g8_is_stored_sparse(const g8_tensor *weight, g8_sparsity sparsity);
/* In the form in which it is stored. */
size_t g8_stored_bytes(const g8_tensor *tensor, g8_sparsity sparsity);

/* Writes the two parts of the sparse form, with the sizes that g8_sparsity_of gives. */
void g8_compress_blocks(const g8_tensor *weight, uint8_t *mask, void *kept);

/* The bits that are set in a mask for `blocks` blocks, or SIZE_MAX if one lies past the last. */
size_t g8_count_mask(const uint8_t *mask, size_t blocks);
/* Fills a tensor of zeros from its sparse form, whose `kept` needs no alignment. The mask must have
 * passed g8_count_mask. What a block holds past the tensor's edge is ignored. */
void g8_expand_blocks(const uint8_t *mask, const void *kept, const g8_tensor *weight);

#endif
