/* Finds the blocks of plain weights that a sparse form must keep. */
#ifndef G8_KERNELS_BODY_KEPT_BLOCKS_H
#define G8_KERNELS_BODY_KEPT_BLOCKS_H

#include "base/sizes.h"
#include "kernels/kernels.h"

/* `outputs` dense rows of `inputs`. */
typedef struct plain_weights {
    const int8_t *weights;
    size_t outputs, inputs;
} plain_weights;

/* The outputs of one row of blocks, from `first` on. */
static inline plain_weights block_row(plain_weights all, size_t first) {
    return (plain_weights){all.weights + first * all.inputs,
                           g8_min(all.outputs - first, G8_BLOCK_OUTPUTS), all.inputs};
}

/* Counts the blocks of one row that are not all zeros, and lists them unless `kept` is NULL. */
static inline size_t list_kept_blocks(plain_weights row, uint16_t *kept) {
    size_t count = 0;
    for (size_t first = 0; first < row.inputs; first += G8_BLOCK_INPUTS) {
        int any = 0;
        for (size_t output = 0; !any && output < row.outputs; output++)
            for (size_t i = first; i < g8_min(first + G8_BLOCK_INPUTS, row.inputs); i++)
                any |= row.weights[output * row.inputs + i];
        if (any && kept)
            kept[count] = (uint16_t)(first / G8_BLOCK_INPUTS);
        count += any != 0;
    }
    return count;
}

/* Where input `index` of the listed blocks lies among all inputs. */
static inline size_t input_behind(const uint16_t *blocks, size_t index) {
    return G8_BLOCK_INPUTS * blocks[index / G8_BLOCK_INPUTS] + index % G8_BLOCK_INPUTS;
}

/* A matrix of `inputs` inputs: those of the listed `blocks`, or with NULL all of them. */
typedef struct chosen_inputs {
    plain_weights all;
    const uint16_t *blocks;
    size_t inputs;
} chosen_inputs;

static inline int8_t chosen_weight(chosen_inputs from, size_t output, size_t index) {
    const size_t input = from.blocks ? input_behind(from.blocks, index) : index;
    if (from.blocks && input >= from.all.inputs)
        return 0;
    return from.all.weights[output * from.all.inputs + input];
}

#endif
