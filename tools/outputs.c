/* From the outputs of each call to files, or to the terminal. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "format/file.h"
#include "job.h"
#include "npy.h"

enum { LONGEST_STEM = 200, SHOWN_VALUES = 6 };

typedef struct file_name {
    char text[LONGEST_STEM + 32];
} file_name;

static const char *output_name(const job *work, size_t index) {
    return g8_model_port(work->model, G8_OUTPUT, index)->name;
}

static g8_status stack(const job *work, const g8_tensor *output, g8_tensor *stacked,
                       g8_error *error) {
    if (output->rank == G8_MAX_RANK)
        return g8_fail(error, G8_ERROR_LIMIT, "one more axis would pass the limit of %d",
                       G8_MAX_RANK);
    *stacked = (g8_tensor){output->dtype, output->rank + 1, {work->calls}, NULL};
    memcpy(stacked->shape + 1, output->shape, output->rank * sizeof(size_t));
    return G8_OK;
}

static g8_status keep_output(job *work, size_t index, size_t call, g8_error *error) {
    const g8_tensor *output = &work->outputs[index];
    g8_tensor *result = &work->results[index];
    g8_tensor whole = *output;
    if (work->given.stream)
        G8_TRY(stack(work, output, &whole, error));
    if (!call) {
        *result = whole;
        result->data = NULL;
        G8_TRY(resize(&result->data, g8_bytes(result), error));
    }
    if (!g8_same_shape(&whole, result))
        return g8_fail(error, G8_ERROR_INPUT, "its shape changes to %s, so it cannot be stacked",
                       g8_shape_text(output).text);
    if (g8_bytes(output))
        memcpy((char *)result->data + call * g8_bytes(output), output->data, g8_bytes(output));
    return G8_OK;
}

g8_status keep_outputs(job *work, size_t call, g8_error *error) {
    for (size_t i = 0; i < work->output_count; i++) {
        const g8_status status = keep_output(work, i, call, error);
        if (status != G8_OK) {
            g8_error_locate(error, "output %s", output_name(work, i));
            return status;
        }
    }
    return G8_OK;
}

/* A name from a model never leaves the folder, hides its file or upsets a file system. */
static file_name stem_of(const char *name) {
    file_name stem = {"_"};
    for (size_t i = 0; name[i] && i < LONGEST_STEM; i++) {
        const bool plain = isalnum((unsigned char)name[i]) || (i && strchr(".-", name[i]));
        stem.text[i] = (char)(plain ? name[i] : '_');
    }
    return stem;
}

/* An output whose stem an earlier one has, in any case, adds "+" and its own index. */
static file_name name_file(const job *work, size_t index) {
    file_name name = stem_of(output_name(work, index));
    bool taken = false;
    for (size_t earlier = 0; earlier < index; earlier++)
        taken = taken || !strcasecmp(name.text, stem_of(output_name(work, earlier)).text);
    const size_t length = strlen(name.text);
    if (taken)
        snprintf(name.text + length, sizeof name.text - length, "+%zu", index);
    return name;
}

static g8_status write_result(const job *work, size_t index, const g8_tensor *result,
                              const char *suffix, g8_error *error) {
    const size_t room =
        strlen(work->given.folder) + sizeof(file_name) + strlen(suffix) + sizeof "/.npy";
    void *path = NULL;
    G8_TRY(resize(&path, room, error));
    snprintf(path, room, "%s/%s%s.npy", work->given.folder, name_file(work, index).text, suffix);
    npy_header header = npy_header_of(result);
    const span parts[] = {{header.bytes, header.size}, {result->data, g8_bytes(result)}};
    const g8_status status = write_file(path, parts, G8_COUNT(parts), error);
    if (status == G8_OK)
        printf("%s: %s %s\n", (char *)path, g8_dtype_name(result->dtype),
               g8_shape_text(result).text);
    else
        g8_locate_file(error, path);
    free(path);
    return status;
}

g8_status write_results(const job *work, const g8_tensor *results, const char *suffix,
                        g8_error *error) {
    const g8_status status = make_folders(work->given.folder, error);
    if (status != G8_OK) {
        g8_locate_file(error, work->given.folder);
        return status;
    }
    for (size_t i = 0; i < work->output_count; i++)
        G8_TRY(write_result(work, i, &results[i], suffix, error));
    return G8_OK;
}

void print_results(const job *work, const g8_tensor *results, const char *suffix) {
    for (size_t i = 0; i < work->output_count; i++) {
        const g8_tensor *result = &results[i];
        printf("%s%s: %s %s", output_name(work, i), suffix, g8_dtype_name(result->dtype),
               g8_shape_text(result).text);
        for (size_t at = 0; at < g8_min(g8_elements(result), SHOWN_VALUES); at++) {
            if (result->dtype == G8_FLOAT32)
                printf(" %g", (double)((const float *)result->data)[at]);
            else
                printf(" %lld", (long long)g8_integer_at(result, at));
        }
        puts(g8_elements(result) > SHOWN_VALUES ? " ..." : "");
    }
}
