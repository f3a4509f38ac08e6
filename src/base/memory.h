/* Allocation through the user's allocator: blocks, buffers that grow, and arenas. All of it is
 * aligned to G8_ALIGNMENT. A function that returns NULL has written the reason to `error`. */
#ifndef G8_BASE_MEMORY_H
#define G8_BASE_MEMORY_H

#include "base/sizes.h"
#include "base/status.h"

typedef struct g8_memory {
    g8_allocator allocator;
    size_t limit;
} g8_memory;

/* `options` may be NULL. */
g8_memory g8_memory_from(const g8_options *options);

/* Not zeroed. A request past the limit fails as any other does, with its own message. */
void *g8_allocate(const g8_memory *memory, size_t bytes, g8_error *error);
void *g8_allocate_zeros(const g8_memory *memory, size_t count, size_t size, g8_error *error);
void g8_release(const g8_memory *memory, void *block);

typedef struct g8_buffer {
    void *data;
    size_t capacity;
} g8_buffer;

/* Makes room for `bytes` and keeps the first `kept`. A failure leaves the buffer as it was. */
g8_status g8_buffer_grow(const g8_memory *memory, g8_buffer *buffer, size_t bytes, size_t kept,
                         g8_error *error);
void g8_buffer_free(const g8_memory *memory, g8_buffer *buffer);

/* Many small allocations that end together. Start one as {.memory = ...}. */
typedef struct g8_arena {
    g8_memory memory;
    struct g8_chunk *chunks;
    size_t taken; /* bytes handed out since the last rewind */
} g8_arena;

/* Zeroed. As with g8_allocate, a request for no bytes succeeds and is not NULL. */
void *g8_arena_take(g8_arena *arena, size_t count, size_t size, g8_error *error);
void *g8_arena_copy(g8_arena *arena, const void *source, size_t count, size_t size,
                    g8_error *error);
char *g8_arena_text(g8_arena *arena, const char *text, g8_error *error);

/* Ends every allocation. The next `bytes` then come without a call to the allocator; this call
 * makes none either if the arena already has them in one piece. */
g8_status g8_arena_rewind(g8_arena *arena, size_t bytes, g8_error *error);
void g8_arena_free(g8_arena *arena);

#endif
