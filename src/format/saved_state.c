/* A stream's state as checked bytes. docs/format.md specifies them. */
#include <string.h>

#include "format/header.h"
#include "runtime/model.h"

static g8_status put_state(g8_session *session, void *bytes, size_t *size, g8_error *error) {
    const g8_model *model = g8_session_model(session);
    const bool started = !g8_session_is_fresh(session);
    g8_writer writer = g8_start_writing(bytes);
    g8_put_number(&writer, started);
    g8_put_number(&writer, g8_model_count(model, G8_STATE));
    for (size_t i = 0; i < g8_model_count(model, G8_STATE); i++) {
        g8_put_text(&writer, g8_model_port(model, G8_STATE, i)->name);
        if (started) {
            g8_tensor state;
            G8_TRY(g8_session_get_state(session, i, &state, error));
            g8_put_tensor(&writer, &state);
        }
    }
    *size = g8_finish_writing(&writer, G8_HOLDS_STATE);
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

static g8_status restore(g8_session *session, g8_reader *reader, g8_arena *arena) {
    const g8_model *model = g8_session_model(session);
    const bool started = g8_get_number(reader, 1);
    const size_t count = g8_get_count(reader, G8_MAX_PORTS, "pieces of state");
    G8_TRY(reader->status);
    if (count != g8_model_count(model, G8_STATE))
        return g8_fail(reader->error, G8_ERROR_INPUT,
                       "saved from another model: it has %zu pieces of state, and this model %zu",
                       count, g8_model_count(model, G8_STATE));
    g8_tensor *states = g8_arena_take(arena, count, sizeof *states, reader->error);
    if (!states)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *name = g8_get_text(reader), *wanted = g8_model_port(model, G8_STATE, i)->name;
        if (started)
            states[i] = g8_get_tensor(reader);
        G8_TRY(reader->status);
        if (strcmp(name, wanted) != 0)
            return g8_fail(reader->error, G8_ERROR_INPUT,
                           "saved from another model: it has state '%s' where this model has '%s'",
                           name, wanted);
        states[i].data = /* aligned, which the caller's bytes need not be */
            g8_arena_copy(arena, states[i].data, g8_bytes(&states[i]), 1, reader->error);
        if (!states[i].data)
            return G8_ERROR_MEMORY;
    }
    G8_TRY(g8_finish_reading(reader));
    if (started)
        return g8_session_set_state(session, states, count, reader->error);
    g8_session_reset(session);
    return G8_OK;
}

g8_status g8_session_restore_state(g8_session *session, const void *bytes, size_t size,
                                   g8_error *error) {
    if (!session || !bytes)
        return g8_fail(error, G8_ERROR_ARGUMENT, "g8_session_restore_state: a pointer is NULL");
    g8_reader reader = g8_start_reading(bytes, size, G8_HOLDS_STATE, error);
    g8_arena arena = {.memory = g8_session_model(session)->arena.memory};
    const g8_status status = restore(session, &reader, &arena);
    g8_arena_free(&arena);
    return status;
}
