/* A stream's state as checked bytes. docs/reference/format.md specifies them. */
#include <string.h>

#include "format/header.h"
#include "runtime/model.h"

static g8_status put_state(g8_session *session, void *bytes, size_t *size, g8_error *error) {
    const g8_model *model = g8_session_model(session);
    const bool started = !g8_session_is_fresh(session);
    g8_encoder encoder = g8_start_encoding(bytes);
    g8_put_number(&encoder, started);
    g8_put_number(&encoder, g8_model_count(model, G8_STATE));
    for (size_t i = 0; i < g8_model_count(model, G8_STATE); i++) {
        g8_put_text(&encoder, g8_model_port(model, G8_STATE, i)->name);
        if (started) {
            g8_tensor state;
            G8_TRY(g8_session_get_state(session, i, &state, error));
            g8_put_tensor(&encoder, &state);
        }
    }
    *size = g8_finish_encoding(&encoder, G8_HOLDS_STATE);
    return G8_OK;
}

g8_status g8_session_save_state(g8_session *session, void *bytes, size_t capacity, size_t *size,
                                g8_error *error) {
    if (!session || !size)
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_save_state: a pointer is NULL");
    G8_TRY(put_state(session, NULL, size, error));
    if (bytes && capacity < *size)
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "the state needs %zu bytes, but there is room for %zu", *size, capacity);
    return bytes ? put_state(session, bytes, size, error) : G8_OK;
}

static g8_status restore(g8_session *session, g8_decoder *decoder, g8_arena *arena) {
    const g8_model *model = g8_session_model(session);
    const bool started = g8_get_number(decoder, 1);
    const size_t count = g8_get_count(decoder, G8_MAX_PORTS, "pieces of state");
    G8_TRY(decoder->status);
    if (count != g8_model_count(model, G8_STATE))
        return g8_fail(decoder->error, G8_ERROR_INPUT,
                       "saved from another model: it has %zu pieces of state, and this model %zu",
                       count, g8_model_count(model, G8_STATE));
    g8_tensor *states = g8_arena_take(arena, count, sizeof *states, decoder->error);
    if (!states)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *name = g8_get_text(decoder), *wanted = g8_model_port(model, G8_STATE, i)->name;
        if (started)
            states[i] = g8_get_tensor(decoder);
        G8_TRY(decoder->status);
        if (strcmp(name, wanted) != 0)
            return g8_fail(decoder->error, G8_ERROR_INPUT,
                           "saved from another model: it has state '%s' where this model has '%s'",
                           name, wanted);
        states[i].data = /* aligned, which the caller's bytes need not be */
            g8_arena_copy(arena, states[i].data, g8_bytes(&states[i]), 1, decoder->error);
        if (!states[i].data)
            return G8_ERROR_MEMORY;
    }
    G8_TRY(g8_finish_decoding(decoder));
    if (started)
        return g8_session_set_state(session, states, count, decoder->error);
    g8_session_reset(session);
    return G8_OK;
}

g8_status g8_session_restore_state(g8_session *session, const void *bytes, size_t size,
                                   g8_error *error) {
    if (!session || !bytes)
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_restore_state: a pointer is NULL");
    g8_decoder decoder = g8_start_decoding(bytes, size, G8_HOLDS_STATE, error);
    g8_arena arena = {.memory = g8_session_model(session)->arena.memory};
    const g8_status status = restore(session, &decoder, &arena);
    g8_arena_free(&arena);
    return status;
}
