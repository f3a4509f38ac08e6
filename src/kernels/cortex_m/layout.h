/* How integer weights lie in flash.
 *
 * A panel holds four outputs: the total of each one's weights, then chunks of 16 inputs. A chunk is
 * one line of bytes for each output in turn. The last chunk's lines are only as long as they must
 * be, in whole words, and are padded with zeros. With 4-bit weights a chunk has two lines, whose
 * low halves are outputs 0 and 1, and whose high halves are outputs 2 and 3. */
#ifndef G8_KERNELS_CORTEX_M_LAYOUT_H
#define G8_KERNELS_CORTEX_M_LAYOUT_H

#include "base/exact.h"

#include <string.h>

#include "base/int4.h"
#include "kernels/body/kept_blocks.h"

#define G8_PANEL ((size_t)4)
#define G8_CHUNK ((size_t)16)
#define G8_BYTE_FLIP 0

/* The value is the count of lines in a chunk. */
typedef enum weight_form { NIBBLES = 2, BYTES = 4 } weight_form;

typedef struct __attribute__((may_alias)) panel {
    int32_t totals[G8_PANEL];
    int8_t chunks[];
} panel;

/* Each instruction set defines this function:
 *
 *   dot_panel(chunks, form, row, depth, sums)
 *
 * adds each output's products with `row` to `sums`, and returns the chunks' end. Both pointers are
 * aligned to a word, and `depth` is a multiple of 4. It reads a 4-bit weight as the high half of a
 * byte, 16 times too large, which spares the shift back. */

G8_INLINE size_t padded_depth(size_t inputs) {
    return (inputs + 3) & ~(size_t)3;
}

G8_INLINE size_t panel_size(size_t inputs, weight_form form) {
    return sizeof(panel) + form * padded_depth(inputs);
}

G8_INLINE weight_form form_of(unsigned bits) {
    return bits == 4 ? NIBBLES : BYTES;
}

G8_INLINE size_t dense_size(size_t outputs, size_t inputs, unsigned bits) {
    return g8_mul(g8_divide_up(outputs, G8_PANEL), panel_size(inputs, form_of(bits)));
}

G8_INLINE panel *panel_of(const void *packed, size_t inputs, weight_form form, size_t output) {
    return (panel *)((const char *)packed + output / G8_PANEL * panel_size(inputs, form));
}

/* An output's line of the chunk that starts at input `first`. */
G8_INLINE int8_t *line_of(panel *in, size_t inputs, weight_form form, size_t output, size_t first) {
    return in->chunks + first * form +
           output % form * padded_depth(g8_min(inputs - first, G8_CHUNK));
}

G8_INLINE void pack_dense(chosen_inputs from, unsigned bits, void *packed) {
    const weight_form form = form_of(bits);
    memset(packed, 0, dense_size(from.all.outputs, from.inputs, bits));
    for (size_t output = 0; output < from.all.outputs; output++) {
        panel *to = panel_of(packed, from.inputs, form, output);
        const size_t lane = output % G8_PANEL;
        int32_t total = 0;
        for (size_t first = 0; first < from.inputs; first += G8_CHUNK) {
            uint8_t *line = (uint8_t *)line_of(to, from.inputs, form, output, first);
            for (size_t i = 0; i < g8_min(from.inputs - first, G8_CHUNK); i++) {
                const int8_t weight = chosen_weight(from, output, first + i);
                line[i] |= (uint8_t)(form == BYTES ? weight : (weight & 15) << (lane / 2 * 4));
                total += weight;
            }
        }
        to->totals[lane] = total;
    }
}

G8_INLINE int8_t dense_weight(const void *packed, size_t inputs, unsigned bits, size_t output,
                              size_t input) {
    const weight_form form = form_of(bits);
    const int8_t *byte = line_of(panel_of(packed, inputs, form, output), inputs, form, output,
                                 input - input % G8_CHUNK) +
                         input % G8_CHUNK;
    return (int8_t)(form == BYTES ? *byte : g8_int4_at(byte, output % G8_PANEL / 2));
}

#endif
