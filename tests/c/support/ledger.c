#include "ledger.h"

#include <stdlib.h>
#include <string.h>

static void *ledger_allocate(void *context, size_t bytes) {
    ledger *book = context;
    char *block = ++book->requests == book->refused ? NULL : malloc(bytes + 1);
    if (!block)
        return NULL;
    book->live++;
    return memset(block + 1, 0xA5, bytes);
}

static void ledger_release(void *context, void *block) {
    ledger *book = context;
    book->live--;
    free((char *)block - 1);
}

g8_options options_for(ledger *book) {
    return (g8_options){.allocator = {ledger_allocate, ledger_release, book}};
}
