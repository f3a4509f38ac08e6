/* From the paths on the command line to the inputs of each call. */
#include <stdlib.h>
#include <string.h>

#include "format/file.h"
#include "job.h"
#include "npy.h"

static const g8_port *input_port(const job *work, size_t index) {
    return g8_model_port(work->model, G8_INPUT, index);
}

/* The input that NAME=path names, or `input_count` for a plain path. */
static size_t named_input(const job *work, const char *word) {
    for (size_t i = 0; i < work->input_count; i++) {
        const char *name = input_port(work, i)->name;
        if (!strncmp(word, name, strlen(name)) && word[strlen(name)] == '=')
            return i;
    }
    return work->input_count;
}

/* Named paths go first; the others then fill the remaining inputs in order. */
static g8_status match_paths(const job *work, const char **paths, g8_error *error) {
    const arguments *given = &work->given;
    if (given->input_count > work->input_count)
        return g8_fail(error, G8_ERROR_ARGUMENT, "%zu files are too many: the model takes %zu",
                       given->input_count, work->input_count);
    for (size_t i = 0; i < given->input_count; i++) {
        const size_t input = named_input(work, given->inputs[i]);
        if (input == work->input_count)
            continue;
        const char *name = input_port(work, input)->name;
        if (paths[input])
            return g8_fail(error, G8_ERROR_ARGUMENT, "input %s is given twice", name);
        paths[input] = given->inputs[i] + strlen(name) + 1;
    }
    for (size_t i = 0, next = 0; i < given->input_count; i++) {
        if (named_input(work, given->inputs[i]) != work->input_count)
            continue;
        while (paths[next])
            next++;
        paths[next] = given->inputs[i];
    }
    return G8_OK;
}

static g8_status read_input(const char *path, g8_dtype dtype, g8_tensor *tensor, g8_error *error) {
    span file;
    g8_status status = read_file(path, &file, error);
    if (status == G8_OK)
        status = npy_parse(file, dtype, tensor, error);
    free(file.data);
    if (status != G8_OK)
        g8_locate_file(error, path);
    return status;
}

/* A file with the input's own rank goes whole into every call. */
static g8_status count_calls(job *work, g8_error *error) {
    const char *counted = NULL;
    for (size_t i = 0; i < work->input_count; i++) {
        const g8_tensor *file = &work->files[i];
        const g8_port *port = input_port(work, i);
        if (!file->rank || file->rank == port->rank)
            continue;
        if (counted && file->shape[0] != work->calls)
            return g8_fail(error, G8_ERROR_INPUT, "input %s has %zu calls, but input %s has %zu",
                           counted, work->calls, port->name, file->shape[0]);
        counted = port->name;
        work->calls = file->shape[0];
        work->inputs[i].rank--;
        memcpy(work->inputs[i].shape, file->shape + 1, (file->rank - 1) * sizeof(size_t));
    }
    if (!counted)
        return g8_fail(error, G8_ERROR_INPUT,
                       "--stream needs an input with one more axis in front, which counts calls: "
                       "save numpy.stack(frames)");
    if (!work->calls)
        return g8_fail(error, G8_ERROR_INPUT, "input %s has no calls to stream", counted);
    return G8_OK;
}

g8_status read_inputs(job *work, g8_error *error) {
    const char *paths[G8_MAX_PORTS] = {0};
    G8_TRY(match_paths(work, paths, error));
    for (size_t i = 0; i < work->input_count; i++) {
        const g8_port *port = input_port(work, i);
        if (paths[i])
            G8_TRY(read_input(paths[i], port->dtype, &work->files[i], error));
        else if (!port->optional)
            return g8_fail(error, G8_ERROR_ARGUMENT, "input %s is missing: give a .npy of %s %s",
                           port->name, g8_dtype_name(port->dtype), g8_port_text(port).text);
        work->inputs[i] = work->files[i];
    }
    work->calls = 1;
    return work->given.stream ? count_calls(work, error) : G8_OK;
}

void select_call(job *work, size_t call) {
    for (size_t i = 0; i < work->input_count; i++)
        if (work->inputs[i].rank != work->files[i].rank)
            work->inputs[i].data = (char *)work->files[i].data + call * g8_bytes(&work->inputs[i]);
}
