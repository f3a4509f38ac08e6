#include "firmware/export.h"

#include <stdio.h>
#include <string.h>

#include "firmware/writers.h"
#include "runtime/session.h"
#include "runtime/weight_copies.h"

enum { LONGEST_NAME = 40, OWN_FILES = 4 };

/* The sizes of the tables on a target with 32-bit pointers. */
enum { POINTER = 4 };
#define NARROWED(type, pointers) (sizeof(type) - (pointers) * (sizeof(void *) - POINTER))

/* NAME.h would hide one of the C library's headers, or NAME_... could be a name that we use. */
static const char TAKEN_NAMES[] =
    " ASSERT COMPLEX CTYPE ERRNO FENV FLOAT INTTYPES LIMITS LOCALE MATH SETJMP SIGNAL STDARG "
    "STDBOOL STDDEF STDINT STDIO STDLIB STRING STRINGS TIME WCHAR FEATURES ENDIAN NEWLIB ARM_MVE "
    "GATE8 G8 IN OUT STATE KNOWN ";

static g8_status check_name(const char *name, g8_error *error) {
    char spaced[LONGEST_NAME + 3] = " ";
    size_t length = 0;
    for (; length < LONGEST_NAME && g8_is_word_letter(name[length]); length++)
        spaced[length + 1] = g8_capital(name[length]);
    spaced[length + 1] = ' ';
    if (name[length] || spaced[1] < 'A' || spaced[1] > 'Z')
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "'%.80s' cannot name exported C. Use a letter, then up to %d letters, "
                       "digits and underscores",
                       name, LONGEST_NAME - 1);
    if (strstr(TAKEN_NAMES, spaced))
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "'%s' cannot name exported C: it would clash with a header or a name that "
                       "the code uses. Choose another, such as '%s_net'",
                       name, name);
    return G8_OK;
}

static g8_status check_nothing_decides(const g8_model *model, const g8_tensor *inputs,
                                       g8_error *error) {
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < model->fused->port_count[kind]; i++) {
            const g8_binding *binding = &model->fused->ports[kind][i];
            if (!model->shape_determining[binding->value] || (kind == G8_INPUT && !inputs[i].dtype))
                continue;
            g8_error_set(error,
                         "its values decide a shape, a branch or a layer's weights, and exported C "
                         "fixes all of those. Make it a constant: fixed={...} for an ONNX model, "
                         "or total_length= in pad_packed_sequence");
            g8_locate_port(error, kind, &binding->port);
            return G8_ERROR_UNSUPPORTED;
        }
    return G8_OK;
}

static g8_status check_state_keeps_its_size(const g8_session *session, g8_error *error) {
    const g8_model *model = session->model;
    for (size_t i = 0; i < g8_model_count(model, G8_STATE); i++) {
        const g8_tensor *next =
            g8_executor_result(&session->executor, g8_model_count(model, G8_OUTPUT) + i);
        if (!g8_same_shape(next, &session->state[i]))
            return g8_fail(error, G8_ERROR_UNSUPPORTED,
                           "state '%s': a call changes its shape from %s to %s, and exported C has "
                           "fixed shapes. Start it at the shape that it keeps",
                           g8_model_port(model, G8_STATE, i)->name,
                           g8_shape_text(&session->state[i]).text, g8_shape_text(next).text);
    }
    return G8_OK;
}

static bool is_taken(const g8_fixed_port *ports, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (!strcmp(ports[i].macro, ports[index].macro))
            return true;
    return false;
}

/* The prefix keeps any name apart from keywords and macros. */
static void make_identifier(g8_fixed_port *ports, size_t index) {
    static const char *const PREFIXES[] = {"in", "out", "state"};
    g8_fixed_port *port = &ports[index];
    char word[LONGEST_NAME + 1] = "";
    for (size_t i = 0; i < LONGEST_NAME && port->name[i]; i++)
        word[i] = (char)(g8_is_word_letter(port->name[i]) ? port->name[i] : '_');
    uint16_t attempt = 1;
    do {
        (void)snprintf(port->identifier, sizeof port->identifier,
                       attempt == 1 ? "%s_%s" : "%s_%s_%u", PREFIXES[port->kind], word,
                       (unsigned)attempt);
        for (size_t i = 0; i < sizeof port->macro; i++)
            port->macro[i] = g8_capital(port->identifier[i]);
        attempt++;
    } while (is_taken(ports, index));
}

static g8_status fix_ports(const g8_session *session, g8_arena *arena, g8_fixed_ports *ports,
                           g8_error *error) {
    const size_t *counts = session->model->graph->port_count;
    const size_t total = counts[G8_INPUT] + counts[G8_OUTPUT] + counts[G8_STATE];
    *ports = (g8_fixed_ports){g8_arena_take(arena, total, sizeof *ports->all, error), 0,
                              &session->model->timing};
    if (!ports->all)
        return G8_ERROR_MEMORY;
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < counts[kind]; i++) {
            const g8_tensor *tensor = kind == G8_INPUT ? &session->sources[i]
                                      : kind == G8_STATE
                                          ? &session->state[i]
                                          : g8_executor_result(&session->executor, i);
            ports->all[ports->count] =
                (g8_fixed_port){.kind = kind,
                                .name = g8_model_port(session->model, kind, i)->name,
                                .tensor = *tensor};
            make_identifier(ports->all, ports->count++);
        }
    return G8_OK;
}

static void count_costs(g8_fixed_ports ports, const g8_lowered *lowered, g8_export *result) {
    result->arena_bytes = lowered->arena_bytes;
    result->constant_bytes = lowered->constant_bytes + NARROWED(g8_program, 4) +
                             lowered->step_count * NARROWED(g8_program_step, 1) +
                             lowered->operand_count * sizeof(g8_address) +
                             lowered->copy_count * sizeof(g8_program_copy);
    result->constant_bytes += NARROWED(g8_kernels, G8_ENTRY_COUNT + 1);
    result->multiply_adds = lowered->usage.multiply_adds;
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (port->kind == G8_INPUT && port->tensor.dtype && g8_flush_calls(ports))
            result->constant_bytes += g8_bytes(&port->tensor); /* the zeros that a flush feeds */
    size_t widest = 1;
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (port->kind == G8_STATE) {
            const size_t size = g8_dtype_bits(port->tensor.dtype) / 8;
            result->state_bytes = g8_round_up(result->state_bytes, size) + size * g8_c_length(port);
            widest = g8_max(widest, size);
        }
    result->state_bytes = g8_round_up(result->state_bytes, widest);
}

static g8_status write_folder(const g8_export_request *request, g8_session *session,
                              g8_folder *folder) {
    g8_error *error = folder->error;
    G8_TRY(check_nothing_decides(session->model, request->inputs, error));
    G8_TRY(g8_session_prepare(session, request->inputs, error));
    G8_TRY(check_state_keeps_its_size(session, error));
    g8_fixed_ports ports;
    g8_lowered lowered;
    G8_TRY(fix_ports(session, folder->arena, &ports, error));
    G8_TRY(g8_lower(g8_current_plan(&session->executor), session->state, folder->arena, &lowered,
                    error));
    count_costs(ports, &lowered, folder->result);

    g8_write_interface(folder, ports, &lowered);
    g8_write_program(folder, ports, &lowered);
    G8_TRY(folder->status);
    G8_TRY(g8_write_self_test(folder, ports, request->model));
    G8_TRY(g8_write_runtime(folder, request->runtime, &lowered));
    return folder->status;
}

g8_status g8_export_c(const g8_export_request *request, g8_arena *arena, g8_export *result,
                      g8_error *error) {
    G8_TRY(check_name(request->name, error));
    size_t sources = 0;
    while (request->runtime[sources].path)
        sources++;
    const size_t parts = sources + G8_ENTRY_COUNT;
    *result =
        (g8_export){.files = g8_arena_take(arena, sources + OWN_FILES, sizeof(g8_source), error),
                    .parts = g8_arena_take(arena, parts, sizeof(char *), error)};
    if (!result->files || !result->parts)
        return G8_ERROR_MEMORY;

    g8_graph *graph;
    g8_model *model;
    G8_TRY(g8_model_copy_graph(request->model, &graph, error));
    G8_TRY(g8_model_create(graph, &g8_firmware_kernels, &model, error));
    g8_folder folder = {.name = request->name, .result = result, .arena = arena, .error = error};
    g8_session *session;
    g8_status status = g8_session_create(model, &session, error);
    if (status == G8_OK)
        status = write_folder(request, session, &folder);
    g8_buffer_free(&arena->memory, &folder.text);
    g8_session_free(session);
    g8_model_free(model);
    return status;
}
