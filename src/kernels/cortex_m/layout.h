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

#include "base/sizes.h"

#define G8_PANEL ((size_t)4)
#define G8_CHUNK ((size_t)16)
#define G8_BYTE_FLIP 0

/* The value is the count of lines in a chunk. */
typedef enum weight_form { NIBBLES = 2, BYTES = 4 } weight_form;

/* A total is 256 * high + low: 127 * G8_MAX_DEPTH fits in 24 bits. */
typedef struct __attribute__((may_alias)) panel {
    int16_t high[G8_PANEL];
    uint8_t low[G8_PANEL];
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

G8_INLINE size_t panels_size(size_t outputs, size_t inputs, weight_form form) {
    return g8_mul(g8_divide_up(outputs, G8_PANEL), panel_size(inputs, form));
}

static inline void pack_panels(const int8_t *weights, size_t outputs, size_t inputs,
                               weight_form form, void *packed) {
    memset(packed, 0, panels_size(outputs, inputs, form));
    for (size_t output = 0; output < outputs; output++, weights += inputs) {
        panel *to = (panel *)((char *)packed + output / G8_PANEL * panel_size(inputs, form));
        const size_t lane = output % G8_PANEL;
        int32_t total = 0;
        for (size_t first = 0; first < inputs; first += G8_CHUNK) {
            const size_t count = g8_min(inputs - first, G8_CHUNK);
            uint8_t *line =
                (uint8_t *)to->chunks + first * form + lane % form * padded_depth(count);
            for (size_t i = 0; i < count; i++) {
                const int8_t weight = weights[first + i];
                line[i] |= (uint8_t)(form == BYTES ? weight : (weight & 15) << (lane / 2 * 4));
                total += weight;
            }
        }
        to->high[lane] = (int16_t)(total >> 8);
        to->low[lane] = (uint8_t)total;
    }
}

#endif
