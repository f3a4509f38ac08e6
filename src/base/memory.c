#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_CHUNK = 8192, LARGEST_SPARE = 1 << 17 };

typedef struct g8_chunk {
    struct g8_chunk *next;
    size_t capacity;
    size_t used;
} g8_chunk;

static void *system_allocate(void *context, size_t bytes) {
    (void)context;
    return malloc(bytes);
}

static void system_release(void *context, void *block) {
    (void)context;
    free(block);
}

g8_memory g8_memory_from(const g8_options *options) {
    g8_memory memory = {{system_allocate, system_release, NULL}, g8_mul(16, (size_t)1 << 30)};
    if (options && options->allocator.allocate && options->allocator.release)
        memory.allocator = options->allocator;
    if (options && options->memory_limit)
        memory.limit = options->memory_limit;
    memory.limit = g8_min(memory.limit, SIZE_MAX / 2);
    return memory;
}

/* The byte before a block says how far the allocator's own pointer lies in front of it. */
void *g8_allocate(const g8_memory *memory, size_t bytes, g8_error *error) {
    if (bytes > memory->limit) {
        g8_error_set(error, "this needs %zu bytes at once, past the memory limit of %zu", bytes,
                     memory->limit);
        return NULL;
    }
    unsigned char *raw =
        memory->allocator.allocate(memory->allocator.context, bytes + G8_ALIGNMENT);
    if (!raw) {
        g8_error_set(error, "out of memory (%zu bytes)", bytes);
        return NULL;
    }
    const size_t shift = G8_ALIGNMENT - (uintptr_t)raw % G8_ALIGNMENT;
    raw[shift - 1] = (unsigned char)shift;
    return raw + shift;
}

void *g8_allocate_zeros(const g8_memory *memory, size_t count, size_t size, g8_error *error) {
    void *block = g8_allocate(memory, g8_mul(count, size), error);
    return block ? memset(block, 0, count * size) : NULL;
}

void g8_release(const g8_memory *memory, void *block) {
    unsigned char *bytes = block;
    if (bytes)
        memory->allocator.release(memory->allocator.context, bytes - bytes[-1]);
}

g8_status g8_buffer_grow(const g8_memory *memory, g8_buffer *buffer, size_t bytes, size_t kept,
                         g8_error *error) {
    if (buffer->data && bytes <= buffer->capacity)
        return G8_OK;
    void *data = g8_allocate(memory, bytes, error);
    if (!data)
        return bytes > memory->limit ? G8_ERROR_LIMIT : G8_ERROR_MEMORY;
    if (buffer->data)
        memcpy(data, buffer->data, kept);
    g8_release(memory, buffer->data);
    *buffer = (g8_buffer){data, bytes};
    return G8_OK;
}

void g8_buffer_free(const g8_memory *memory, g8_buffer *buffer) {
    g8_release(memory, buffer->data);
    *buffer = (g8_buffer){0};
}

static g8_chunk *add_chunk(g8_arena *arena, size_t capacity, g8_error *error) {
    g8_chunk *chunk = g8_allocate(&arena->memory, g8_add(capacity, G8_ALIGNMENT), error);
    if (chunk) {
        *chunk = (g8_chunk){.next = arena->chunks, .capacity = capacity};
        arena->chunks = chunk;
    }
    return chunk;
}

void *g8_arena_take(g8_arena *arena, size_t count, size_t size, g8_error *error) {
    const size_t bytes = g8_round_up(g8_mul(count, size), G8_ALIGNMENT);
    if (g8_add(arena->taken, bytes) > arena->memory.limit)
        return g8_allocate(&arena->memory, g8_add(arena->taken, bytes), error); /* refuses */
    g8_chunk *chunk = arena->chunks;
    if (!chunk || bytes > chunk->capacity - chunk->used) {
        const size_t spare = g8_min(g8_max(arena->taken, LEAST_CHUNK), LARGEST_SPARE);
        g8_chunk *open = chunk;
        const bool is_large = bytes > spare / 4;
        chunk = add_chunk(arena, is_large ? bytes : spare, error);
        if (!chunk)
            return NULL;
        if (is_large && open) { /* it fills its chunk, so small requests go on in the open one */
            *chunk = (g8_chunk){.next = open->next, .capacity = bytes};
            open->next = chunk;
            arena->chunks = open;
        }
    }
    void *part = (char *)chunk + G8_ALIGNMENT + chunk->used;
    chunk->used += bytes;
    arena->taken += bytes;
    return memset(part, 0, bytes);
}

void *g8_arena_copy(g8_arena *arena, const void *source, size_t count, size_t size,
                    g8_error *error) {
    void *copy = g8_arena_take(arena, count, size, error);
    return copy && count && size ? memcpy(copy, source, count * size) : copy;
}

char *g8_arena_text(g8_arena *arena, const char *text, g8_error *error) {
    return g8_arena_copy(arena, text ? text : "", text ? strlen(text) + 1 : 1, 1, error);
}

g8_status g8_arena_rewind(g8_arena *arena, size_t bytes, g8_error *error) {
    g8_chunk *chunk = arena->chunks;
    if (chunk && !chunk->next && chunk->capacity >= bytes) {
        chunk->used = 0;
        arena->taken = 0;
        return G8_OK;
    }
    g8_arena_free(arena);
    return add_chunk(arena, g8_max(bytes, LEAST_CHUNK), error) ? G8_OK : G8_ERROR_MEMORY;
}

void g8_arena_free(g8_arena *arena) {
    while (arena->chunks) {
        g8_chunk *next = arena->chunks->next;
        g8_release(&arena->memory, arena->chunks);
        arena->chunks = next;
    }
    arena->taken = 0;
}
