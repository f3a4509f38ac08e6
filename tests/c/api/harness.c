#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned next_random(unsigned *seed) {
    *seed = *seed * 1664525u + 1013904223u;
    return *seed >> 16;
}

frame make_frame(size_t batch, size_t steps, unsigned seed) {
    float *x = malloc(batch * steps * WIDTH * sizeof *x);
    int64_t *tokens = malloc(batch * steps * sizeof *tokens);
    int64_t *lengths = malloc(batch * sizeof *lengths);
    if (!x || !tokens || !lengths)
        abort();
    for (size_t i = 0; i < batch * steps * WIDTH; i++)
        x[i] = (float)next_random(&seed) / 16384 - 2;
    for (size_t i = 0; i < batch * steps; i++)
        tokens[i] = next_random(&seed) % VOCABULARY;
    for (size_t i = 0; i < batch; i++)
        lengths[i] = (int64_t)(1 + next_random(&seed) % steps);
    return (frame){{[X] = {G8_FLOAT32, 3, {batch, steps, WIDTH}, x},
                    [TOKENS] = {G8_INT64, 2, {batch, steps}, tokens},
                    [LENGTHS] = {G8_INT64, 1, {batch}, lengths}}};
}

void free_frame(frame *made) {
    for (size_t i = 0; i < INPUTS; i++)
        free(made->inputs[i].data);
}

g8_model *load_kept(allocation_counter *counter) {
    const g8_options options = options_for(counter);
    g8_model *model;
    g8_error error;
    if (g8_model_load(KEPT_FILE, counter ? &options : NULL, &model, &error) != G8_OK)
        fail_msg("%s", error.message);
    return model;
}

g8_session *new_session(const g8_model *model) {
    g8_session *session;
    assert_ok(g8_session_create(model, &session, NULL));
    return session;
}

unsigned char *read_whole(const char *path, size_t *size) {
    enum { ROOM = 1 << 20 };
    unsigned char *bytes = malloc(ROOM);
    FILE *file = fopen(path, "rb");
    if (!bytes || !file)
        abort();
    *size = fread(bytes, 1, ROOM, file);
    fclose(file);
    return bytes;
}

size_t bytes_of(const g8_tensor *tensor) {
    size_t bytes = tensor->dtype == G8_INT64 ? sizeof(int64_t) : sizeof(float);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        bytes *= tensor->shape[axis];
    return bytes;
}

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * 0x100000001B3u;
    }
    return hash;
}

uint64_t digest(const g8_tensor *tensors, size_t count) {
    uint64_t hash = 1;
    for (const g8_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        hash = mix(hash, tensor->shape, tensor->rank * sizeof *tensor->shape);
        hash = mix(hash, tensor->data, bytes_of(tensor));
    }
    return hash;
}

uint64_t state_digest(g8_session *session) {
    g8_tensor states[STATES];
    for (size_t i = 0; i < STATES; i++)
        assert_ok(g8_session_get_state(session, i, &states[i], NULL));
    return digest(states, STATES);
}

uint64_t step(g8_session *session, const frame *given) {
    g8_tensor outputs[OUTPUTS];
    const g8_status status = g8_session_run(session, given->inputs, INPUTS, outputs, OUTPUTS, NULL);
    return status == G8_OK ? digest(outputs, OUTPUTS) : 0;
}

void assert_says(const g8_error *error, const char *words) {
    if (!strstr(error->message, words))
        fail_msg("\"%s\" does not say \"%s\"", error->message, words);
}
