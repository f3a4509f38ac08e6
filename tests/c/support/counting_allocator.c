#include "counting_allocator.h"

#include <stdlib.h>
#include <string.h>

static void *counted_allocate(void *context, size_t bytes) {
    allocation_counter *counter = context;
    char *block = ++counter->requests == counter->refused ? NULL : malloc(bytes + 1);
    if (!block)
        return NULL;
    counter->live++;
    return memset(block + 1, 0xA5, bytes);
}

static void counted_release(void *context, void *block) {
    allocation_counter *counter = context;
    counter->live--;
    free((char *)block - 1);
}

g8_options options_for(allocation_counter *counter) {
    return (g8_options){.allocator = {counted_allocate, counted_release, counter}};
}
