/* Copies every other 32-bit word: one part of complex numbers, or a line at a stride of 2. */
#ifndef G8_OPS_MOVEMENT_EVERY_OTHER_H
#define G8_OPS_MOVEMENT_EVERY_OTHER_H

#include <stdint.h>
#include <string.h>

static inline void g8_copy_every_other(char *to, const char *from, size_t count) {
    typedef uint32_t words __attribute__((vector_size(16), aligned(4), may_alias));
    size_t at = 0;
#pragma GCC unroll 2
    for (; at + 4 < count; at += 4) { /* the word after the last may not be there */
        const words low = *(const words *)(from + 8 * at),
                    high = *(const words *)(from + 8 * at + 16);
        *(words *)(to + 4 * at) = (words){low[0], low[2], high[0], high[2]};
    }
    for (; at < count; at++)
        memcpy(to + 4 * at, from + 8 * at, 4);
}

#endif
