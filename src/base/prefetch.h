/* Asking for memory early, so that it arrives while other work goes on. */
#ifndef G8_BASE_PREFETCH_H
#define G8_BASE_PREFETCH_H

#include <stddef.h>
#include <stdint.h>

/* `count` floats from `base[offset]` on, which may lie outside of any array. A core waits if more
 * than a few dozen cache lines are on their way. */
static inline void g8_prefetch(const float *base, size_t offset, size_t count) {
    const uintptr_t start = (uintptr_t)base + offset * sizeof(float);
    for (size_t at = 0; at < count * sizeof(float); at += 64)
        __builtin_prefetch((const void *)(start + at), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

#endif
