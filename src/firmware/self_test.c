/* NAME_test.c: made-up inputs, and the outputs that the desktop's model gives for them. */
#include <string.h>

#include "firmware/writers.h"
#include "ops/elements.h"

/* A model with a delay first gives only zeros, so it takes more calls. */
enum { CALLS_WITH_STATE = 3, MOST_SILENT_CALLS = 32 };

/* Nothing says which inputs a model can take, so these are tried in turn. */
typedef struct input_range {
    float least;     /* floats lie in [least, 1) */
    int64_t integer; /* every integer is this */
} input_range;

static const input_range INPUT_RANGES[] = {{-1.0f, 1}, {0.0625f, 1}, {-1.0f, 0}, {0.0625f, 0}};

typedef enum outcome { REFUSED, NOT_FINITE, FINITE } outcome;

typedef struct recorder {
    const g8_model *model;
    g8_fixed_ports ports; /* the inputs and the outputs */
    size_t calls;
    char **records;     /* by port: its data in each call */
    g8_tensor *tensors; /* by port: the call at hand */
    g8_error *error;
} recorder;

static void generate_input(const g8_tensor *tensor, input_range how, uint32_t *seed) {
    for (size_t i = 0; i < g8_elements(tensor); i++) {
        *seed = *seed * 1664525U + 1013904223U;
        const float number = how.least + (1.0f - how.least) * (float)(*seed >> 8) * 0x1p-24f;
        const int64_t word = tensor->dtype == G8_FLOAT32 ? g8_float_bits(number)
                             : tensor->dtype == G8_BOOL  ? *seed >> 31
                                                         : how.integer;
        g8_store_element(tensor->data, tensor->dtype, i, word);
    }
}

static bool is_finite(const g8_tensor *tensor) {
    for (size_t i = 0; tensor->dtype == G8_FLOAT32 && i < g8_elements(tensor); i++)
        if (!g8_is_finite(((const float *)tensor->data)[i]))
            return false;
    return true;
}

static size_t bytes_of(const g8_fixed_port *port) {
    return port->tensor.dtype ? g8_bytes(&port->tensor) : 0;
}

static g8_status record(const recorder *r, input_range how, outcome *result) {
    const size_t inputs = g8_model_count(r->model, G8_INPUT);
    g8_session *session;
    g8_status status = g8_session_create(r->model, &session, r->error);
    uint32_t seed = 1;
    *result = FINITE;
    for (size_t call = 0; status == G8_OK && call < r->calls; call++) {
        for (size_t i = 0; i < r->ports.count; i++) {
            r->tensors[i] = r->ports.all[i].tensor;
            r->tensors[i].data = r->records[i] + call * bytes_of(&r->ports.all[i]);
            if (i < inputs && r->tensors[i].dtype)
                generate_input(&r->tensors[i], how, &seed);
        }
        status = g8_session_run_into(session, r->tensors, inputs, r->tensors + inputs,
                                     r->ports.count - inputs, r->error);
        for (size_t i = inputs; status == G8_OK && i < r->ports.count; i++)
            *result = is_finite(&r->tensors[i]) ? *result : NOT_FINITE;
    }
    g8_session_free(session);
    if (status != G8_ERROR_INPUT)
        return status;
    *result = REFUSED;
    return G8_OK;
}

static g8_status record_best(const recorder *r, outcome *result) {
    size_t best = 0;
    outcome most = REFUSED;
    for (size_t i = 0; i < G8_COUNT(INPUT_RANGES); i++) {
        G8_TRY(record(r, INPUT_RANGES[i], result));
        if (*result == FINITE)
            return G8_OK;
        best = *result > most ? i : best;
        most = *result > most ? *result : most;
    }
    return record(r, INPUT_RANGES[best], result);
}

/* As words, which give every float's bits exactly. */
static void print_record(g8_folder *folder, const recorder *r, size_t index) {
    const g8_fixed_port *port = &r->ports.all[index];
    const size_t bytes = r->calls * bytes_of(port), words = g8_max(g8_divide_up(bytes, 4), 1);
    g8_print(folder,
             "\nstatic const union {\n    uint32_t words[%zu];\n    %s calls[%zu][%zu];\n"
             "} known_%s = {{\n",
             words, g8_c_type(port->tensor.dtype), r->calls, g8_c_length(port), port->identifier);
    g8_print_words(folder, r->records[index], bytes, 4 * words);
    g8_print(folder, "}};\n");
}

static void print_comparison(g8_folder *folder) {
    g8_print(
        folder,
        "\n/* Compares bits, but all NaNs count as equal. */\n"
        "static int differs(const void *found, const void *known, size_t bytes, int floats) {\n"
        "    for (size_t at = 0; floats && at < bytes; at += 4) {\n"
        "        uint32_t a, b;\n"
        "        memcpy(&a, (const char *)found + at, 4);\n"
        "        memcpy(&b, (const char *)known + at, 4);\n"
        "        if (a != b && (a << 1 <= 0xff000000U || b << 1 <= 0xff000000U))\n"
        "            return 1;\n"
        "    }\n"
        "    return !floats && memcmp(found, known, bytes) != 0;\n"
        "}\n");
}

static void print_calls(g8_folder *folder, const recorder *r, bool refused) {
    const g8_fixed_port *end = r->ports.all + r->ports.count;
    g8_print(folder, "    for (int call = 0; call < %zu; call++) {\n        if (@_run(&state",
             r->calls);
    for (const g8_fixed_port *port = r->ports.all; port < end; port++)
        if (port->tensor.dtype)
            g8_print(folder, port->kind == G8_INPUT ? ", known_%s.calls[call]" : ", %s",
                     port->identifier);
    g8_print(folder, "))\n            return %s;\n", refused ? "0" : "call + 1");
    for (const g8_fixed_port *port = r->ports.all; !refused && port < end; port++)
        if (port->kind == G8_OUTPUT)
            g8_print(folder,
                     "        if (differs(%s, known_%s.calls[call], %zu, %d))\n"
                     "            return call + 1;\n",
                     port->identifier, port->identifier, bytes_of(port),
                     port->tensor.dtype == G8_FLOAT32);
    g8_print(folder, "    }\n    return %d;\n", refused);
}

static void print_test(g8_folder *folder, const recorder *r, bool refused) {
    g8_begin_file(folder);
    g8_print(folder, refused ? "/* The model refuses every made-up input, so this test knows no "
                               "outputs. It checks the refusal. */\n"
                             : "/* Checks that this build gives the desktop's bits. */\n");
    g8_print(folder, "#include <string.h>\n\n#include \"@.h\"\n");
    bool compares = false;
    for (size_t i = 0; i < r->ports.count; i++) {
        const g8_fixed_port *port = &r->ports.all[i];
        compares = compares || (port->kind == G8_OUTPUT && !refused);
        if (port->kind == G8_OUTPUT ? !refused : port->tensor.dtype != 0)
            print_record(folder, r, i);
    }
    if (compares)
        print_comparison(folder);
    g8_print(folder, "\nint @_test(void) {\n    static @_state state;\n");
    for (const g8_fixed_port *port = r->ports.all; port < r->ports.all + r->ports.count; port++)
        if (port->kind == G8_OUTPUT)
            g8_print(folder, "    static %s %s[%zu];\n", g8_c_type(port->tensor.dtype),
                     port->identifier, g8_c_length(port));
    g8_print(folder, "    @_init(&state);\n");
    print_calls(folder, r, refused);
    g8_print(folder,
             "}\n\n"
             "/* Makes the folder a program of its own. Any other main takes its place. */\n"
             "#ifndef G8_NO_TEST_MAIN\n"
             "#ifndef _WIN32\n__attribute__((weak))\n#endif\n"
             "int main(void) {\n    return @_test();\n}\n#endif\n");
    g8_end_file(folder, "_test.c");
}

g8_status g8_write_self_test(g8_folder *folder, g8_fixed_ports ports, const g8_model *model) {
    const size_t states = g8_model_count(model, G8_STATE), count = ports.count - states;
    const recorder r = {model,
                        {ports.all, count, ports.timing},
                        states ? CALLS_WITH_STATE + g8_min(g8_flush_calls(ports), MOST_SILENT_CALLS)
                               : 1,
                        g8_arena_take(folder->arena, count, sizeof *r.records, folder->error),
                        g8_arena_take(folder->arena, count, sizeof *r.tensors, folder->error),
                        folder->error};
    if (!r.records || !r.tensors)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        r.records[i] = g8_arena_take(folder->arena, r.calls, bytes_of(&ports.all[i]), r.error);
        if (!r.records[i])
            return G8_ERROR_MEMORY;
    }
    outcome result;
    G8_TRY(record_best(&r, &result));
    print_test(folder, &r, result == REFUSED);
    return G8_OK;
}
