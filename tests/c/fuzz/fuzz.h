/* What the fuzzer's files share. */
#ifndef G8_TESTS_FUZZ_H
#define G8_TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "runtime/model.h"

/* Small enough that whatever loads also runs quickly. */
#define MEMORY_LIMIT ((size_t)256 << 10)

static inline void require(bool holds, const char *promise) {
    if (holds)
        return;
    fprintf(stderr, "broken promise: %s\n", promise);
    abort();
}

static inline size_t pick(uint64_t *seed, size_t choices) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return choices ? (size_t)(*seed >> 33) % choices : 0;
}

/* Aligned, full of garbage, and not a byte longer, so that AddressSanitizer sees any overrun. */
void *exact_block(size_t bytes);
/* NULL for NULL. */
void *exact_copy(const void *data, size_t bytes);

/* Runs a graph without the memory plan, with each operand, parameter block and scratch area in an
 * exact block. `sources` are the inputs, then the state. Requires the bits of `outputs`, unless the
 * graph does not run within the limits. */
void replay(const g8_graph *graph, const g8_kernels *kernels, size_t threads,
            const g8_tensor *sources, const g8_tensor *outputs);

/* All NaNs count as equal. */
bool same_bits(const g8_tensor *a, const g8_tensor *b);

#endif
