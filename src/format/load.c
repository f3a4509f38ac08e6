/* From a path or from memory to a model. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "format/file.h"
#include "format/header.h"
#include "kernels/dispatch.h"
#include "runtime/weight_copies.h"

/* A header may claim any size, so memory is taken only as fast as bytes arrive. */
#define FIRST_READ ((size_t)64 << 20)
#define LONGEST_SHOWN_PATH ((size_t)190)

static g8_status refuse_unreadable(g8_error *error) {
    return g8_fail(error, G8_ERROR_FILE, "cannot be read: %s", strerror(errno));
}

/* Reads up to one byte past the declared size, so that a file that goes on is noticed. */
static g8_status read_all(FILE *file, const g8_memory *memory, g8_buffer *buffer, size_t *size,
                          g8_error *error) {
    G8_TRY(g8_buffer_grow(memory, buffer, G8_HEADER_SIZE, 0, error));
    *size = fread(buffer->data, 1, G8_HEADER_SIZE, file);
    if (ferror(file))
        return refuse_unreadable(error);
    uint64_t declared;
    G8_TRY(g8_read_header(buffer->data, *size, G8_HOLDS_MODEL, &declared, error));
    const size_t wanted = declared < SIZE_MAX ? (size_t)declared + 1 : SIZE_MAX;
    while (*size < wanted && !feof(file)) {
        const size_t room = g8_min(wanted, g8_max(FIRST_READ, g8_mul(*size, 4)));
        G8_TRY(g8_buffer_grow(memory, buffer, room, *size, error));
        *size += fread((char *)buffer->data + *size, 1, room - *size, file);
        if (ferror(file))
            return refuse_unreadable(error);
    }
    return G8_OK;
}

/* The path may name a pipe. Messages leave it to the caller. */
static g8_status read_graph_file(const char *path, const g8_memory *memory, g8_graph **graph,
                                 g8_error *error) {
    *graph = NULL;
    FILE *file = fopen(path, "rb");
    if (!file)
        return refuse_unreadable(error);
    g8_buffer buffer = {0};
    size_t size;
    g8_status status = read_all(file, memory, &buffer, &size, error);
    fclose(file);
    if (status == G8_OK)
        status = g8_read_graph(buffer.data, size, memory, graph, error);
    g8_buffer_free(memory, &buffer);
    return status;
}

void g8_locate_file(g8_error *error, const char *path) {
    const size_t length = strlen(path);
    const size_t cut = length > LONGEST_SHOWN_PATH ? length - LONGEST_SHOWN_PATH : 0;
    g8_error_locate(error, "%s%s", cut ? "..." : "", path + cut);
}

static g8_status start_loading(const void *source, const g8_options *options, g8_model **model,
                               const g8_kernels **kernels, g8_error *error) {
    if (model)
        *model = NULL;
    if (!source || !model)
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "loading needs a source and a place for the model");
    if (options && !options->allocator.allocate != !options->allocator.release)
        return g8_fail(error, G8_ERROR_ARGUMENT, "an allocator needs both of its functions");
    return g8_choose_kernels(options ? options->isa : NULL, kernels, error);
}

/* Takes `graph` over, even if it fails. */
static g8_status finish_loading(g8_graph *graph, const g8_kernels *kernels, g8_model **model,
                                g8_error *error) {
    G8_TRY(g8_model_create(graph, kernels, model, error));
    const g8_status status = g8_drop_stored_weights(*model, error);
    if (status != G8_OK) {
        g8_model_free(*model);
        *model = NULL;
    }
    return status;
}

g8_status g8_model_load(const char *path, const g8_options *options, g8_model **model,
                        g8_error *error) {
    const g8_kernels *kernels;
    G8_TRY(start_loading(path, options, model, &kernels, error));
    const g8_memory memory = g8_memory_from(options);
    g8_graph *graph;
    g8_status status = read_graph_file(path, &memory, &graph, error);
    if (status == G8_OK)
        status = finish_loading(graph, kernels, model, error);
    if (status != G8_OK)
        g8_locate_file(error, path);
    return status;
}

g8_status g8_model_load_memory(const void *bytes, size_t size, const g8_options *options,
                               g8_model **model, g8_error *error) {
    const g8_kernels *kernels;
    G8_TRY(start_loading(bytes, options, model, &kernels, error));
    const g8_memory memory = g8_memory_from(options);
    g8_graph *graph;
    G8_TRY(g8_read_graph(bytes, size, &memory, &graph, error));
    return finish_loading(graph, kernels, model, error);
}
