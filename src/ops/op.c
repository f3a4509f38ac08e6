#include "ops/op.h"

#include <string.h>

/* Waking a sleeping thread takes about as long as a million multiply-adds. */
enum { LEAST_TASK_WORK = 4 << 20 };
/* Shapes and the like are computed even when the allowance is spent. */
enum { FREE_KNOWN_BYTES = 256 };

bool g8_lists_word(const char *words, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = words; at && *at; at += strspn(at, " ")) {
        const size_t span = strcspn(at, " ");
        if (span == length && !memcmp(at, word, length))
            return true;
        at += span;
    }
    return false;
}

void *g8_params(g8_prepare *prepare, size_t bytes) {
    void *params = g8_arena_take(prepare->arena, bytes, 1, prepare->error);
    prepare->params = params;
    prepare->params_size = bytes;
    return params;
}

g8_view *g8_views(g8_prepare *prepare) {
    prepare->views =
        g8_arena_take(prepare->arena, prepare->output_count, sizeof(g8_view), prepare->error);
    return prepare->views;
}

void *g8_packed(g8_prepare *prepare, size_t bytes) {
    void *packed = g8_arena_take(prepare->arena, bytes, 1, prepare->error);
    prepare->weights = packed;
    prepare->weights_size = bytes;
    return packed;
}

void *g8_known_output(g8_prepare *prepare, size_t index) {
    g8_tensor *output = &prepare->outputs[index];
    if (g8_check_tensor(output, prepare->error) != G8_OK)
        return NULL;
    const size_t bytes = g8_bytes(output);
    if (prepare->allowance && bytes > FREE_KNOWN_BYTES) {
        prepare->declined = bytes > *prepare->allowance;
        if (prepare->declined)
            return NULL;
        *prepare->allowance -= bytes;
    }
    output->data = g8_arena_take(prepare->arena, bytes, 1, prepare->error);
    return output->data;
}

g8_status g8_expect_dtype(const g8_prepare *prepare, size_t index, g8_dtype dtype,
                          const char *role) {
    const g8_tensor *input = g8_input(prepare, index);
    if (input && input->dtype != dtype)
        return g8_fail(prepare->error, G8_ERROR_INPUT, "the %s must be %s, not %s", role,
                       g8_dtype_name(dtype), g8_dtype_name(input->dtype));
    return G8_OK;
}

size_t g8_worthwhile_tasks(const g8_prepare *prepare, size_t pieces, size_t work) {
    return g8_max(1, g8_min(g8_min(prepare->threads, pieces), work / LEAST_TASK_WORK));
}
