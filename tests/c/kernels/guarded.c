/* Operands for the harness. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

enum { SLOTS = 24, SLOT_BYTES = 16 << 20 };

/* Each slot lies between two pages that fault, and is mapped once. */
static char *slots[SLOTS];
static size_t taken;

uint32_t random_bits(trial *t) {
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(t->random >> 32);
}

static char *map_slot(void) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *all = mmap(NULL, SLOT_BYTES + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || mprotect(all + page, SLOT_BYTES, PROT_READ | PROT_WRITE)) {
        perror("mmap");
        exit(2);
    }
    return all + page;
}

void *guarded_block(const trial *t, size_t bytes) {
    if (taken == SLOTS || bytes > SLOT_BYTES) {
        fputs("a case asks for too much memory\n", stderr);
        exit(2);
    }
    if (!slots[taken])
        slots[taken] = map_slot();
    return memset(slots[taken++] + (t->guard_front ? 0 : SLOT_BYTES - bytes), 0xa5, bytes);
}

float *guarded_floats(trial *t, size_t count, float size) {
    static const float ODD[] = {NAN,    -NAN,    INFINITY, -INFINITY, 0.0f,   -0.0f, 1e-13f,
                                1e-12f, -1e-40f, 3e38f,    -3e38f,    100.0f, -90.0f};
    float *values = guarded_block(t, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((int32_t)random_bits(t) >> 8) * 0x1p-23f * size;
    for (size_t i = 0; t->hostile && i < count; i += 200) {
        const size_t at = (size_t)((uint64_t)random_bits(t) * count >> 32);
        values[at] = ODD[random_bits(t) % G8_COUNT(ODD)];
    }
    return values;
}

void release_blocks(void) {
    taken = 0;
}
