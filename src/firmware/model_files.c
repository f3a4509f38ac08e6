/* NAME.h and NAME.c. */
#include <string.h>

#include "firmware/writers.h"

const char *g8_c_type(g8_dtype dtype) {
    static const char *const TYPES[] = {
        [G8_FLOAT32] = "float", [G8_INT64] = "int64_t", [G8_INT32] = "int32_t",
        [G8_BOOL] = "uint8_t",  [G8_INT8] = "int8_t",   [G8_UINT8] = "uint8_t",
        [G8_INT16] = "int16_t", [G8_INT4] = "uint8_t"};
    return TYPES[dtype];
}

size_t g8_c_length(const g8_fixed_port *port) {
    return g8_max(g8_elements(&port->tensor), 1);
}

static bool is_argument(const g8_fixed_port *port) {
    return port->kind != G8_STATE && port->tensor.dtype;
}

static bool has_state(g8_fixed_ports ports) {
    return ports.count && ports.all[ports.count - 1].kind == G8_STATE;
}

static void print_description(g8_folder *folder, const g8_fixed_port *port) {
    g8_print(folder, " /* \"");
    g8_print_escaped(folder, port->name);
    g8_print(folder, "\": %s %s */\n", g8_dtype_name(port->tensor.dtype),
             g8_shape_text(&port->tensor).text);
}

/* What follows the state in a call, or in a declaration. */
static void print_arguments(g8_folder *folder, g8_fixed_ports ports, bool typed) {
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++) {
        if (is_argument(port) && typed)
            g8_print(folder, ",\n    %s%s *%s", port->kind == G8_INPUT ? "const " : "",
                     g8_c_type(port->tensor.dtype), port->identifier);
        else if (is_argument(port))
            g8_print(folder, ", %s", port->identifier);
    }
    g8_print(folder, ")");
}

static void print_state_type(g8_folder *folder, g8_fixed_ports ports) {
    g8_print(folder, "\n/* What one stream remembers between calls. It may be copied or saved. */\n"
                     "typedef struct @_state {\n");
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (port->kind == G8_STATE) {
            g8_print(folder, "    %s %s[%zu];", g8_c_type(port->tensor.dtype), port->identifier,
                     g8_c_length(port));
            print_description(folder, port);
        }
    if (!has_state(ports))
        g8_print(folder, "    char unused; /* this model has no state, so NULL will do too */\n");
    g8_print(folder, "} @_state;\n");
}

void g8_write_interface(g8_folder *folder, g8_fixed_ports ports, const g8_lowered *lowered) {
    g8_begin_file(folder);
    g8_print(folder, "#ifndef $_GATE8_H\n#define $_GATE8_H\n\n"
                     "#include <stdint.h>\n\n"
                     "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
                     "/* The elements of each array, which is dense and in row-major order. */\n");
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (is_argument(port)) {
            g8_print(folder, "#define $_%s_COUNT %zu", port->macro, g8_elements(&port->tensor));
            print_description(folder, port);
        }
    g8_print(folder, "\n#define $_ARENA_BYTES %zu\n", lowered->arena_bytes);
    print_state_type(folder, ports);
    g8_print(
        folder,
        "\n/* Starts a stream, or starts it again. */\n"
        "void @_init(@_state *state);\n\n"
        "/* Runs the model once and carries the state on. No output may overlap another argument.\n"
        " * Returns 0. If an index or a length in the data is out of range, it returns the number\n"
        " * of that step in @.c, and leaves the state as it was.\n"
        " * All streams share one static arena, so calls must not interrupt one another. */\n"
        "int @_run(@_state *state");
    print_arguments(folder, ports, true);
    g8_print(folder,
             ";\n\n/* The same in your own arena: $_ARENA_BYTES, aligned to 8. It keeps nothing\n"
             " * between calls, so several models can take turns with one. */\n"
             "int @_run_in(void *arena, @_state *state");
    print_arguments(folder, ports, true);
    g8_print(folder, ";\n");
    g8_declare_flush(folder, ports);
    g8_print(folder,
             "\n/* From @_test.c: 0 if this build gives the bits that the desktop gave. */\n"
             "int @_test(void);\n\n"
             "#ifdef __cplusplus\n}\n#endif\n#endif\n");
    g8_end_file(folder, ".h");
}

static void print_declarations(g8_folder *folder, const g8_lowered *lowered) {
    g8_print(folder, "extern const @_g8_kernels @_g8_used_kernels;\n");
    for (size_t i = 0; i < lowered->step_count; i++) {
        const char *name = lowered->steps[i].runner->name;
        size_t first = 0;
        while (strcmp(lowered->steps[first].runner->name, name) != 0)
            first++;
        if (first == i)
            g8_print(folder, "@_g8_run_fn @_%s;\n", name);
    }
}

static void print_constants(g8_folder *folder, const g8_lowered *lowered) {
    g8_print(folder,
             "\n$_WEIGHTS_ATTRIBUTE __attribute__((aligned(%zu)))\n"
             "static const uint32_t @_weights[%zu] = {\n",
             G8_FIRMWARE_ALIGNMENT, lowered->constant_bytes / sizeof(uint32_t));
    for (size_t i = 0; i < lowered->constant_count; i++) {
        const g8_firmware_constant *constant = &lowered->constants[i];
        g8_print(folder, "    /* %zu: %s of \"", constant->offset, constant->role);
        g8_print_escaped(folder, constant->owner);
        g8_print(folder, "\" */\n");
        g8_print_words(folder, constant->data, constant->bytes,
                       g8_round_up(constant->bytes, G8_FIRMWARE_ALIGNMENT));
    }
    g8_print(folder, "%s};\n", lowered->constant_count ? "" : "    0\n");
}

static void print_steps(g8_folder *folder, const g8_lowered *lowered) {
    g8_print(folder, "\nstatic const @_g8_program_step @_steps[] = {\n");
    for (size_t i = 0; i < lowered->step_count; i++) {
        const g8_lowered_step *step = &lowered->steps[i];
        const g8_program_step *fields = &step->fields;
        g8_print(folder, "    /* %zu: %s \"", i + 1, step->node->op->name);
        g8_print_escaped(folder, step->node->name);
        g8_print(folder, "\" */\n    {@_%s, %u, %u, %u, %u, %u, %u, %u},\n", step->runner->name,
                 (unsigned)fields->params, (unsigned)fields->weights, (unsigned)fields->pointers,
                 (unsigned)fields->scratch, (unsigned)fields->tasks, (unsigned)fields->inputs,
                 (unsigned)fields->outputs);
    }
    g8_print(folder, "};\n\nstatic const @_g8_address @_operands[] = {\n");
    const g8_address *operand = lowered->operands;
    for (size_t i = 0; i < lowered->step_count; i++) {
        const g8_program_step *fields = &lowered->steps[i].fields;
        g8_print(folder, "    /* %zu */", i + 1);
        for (size_t n = 0; n < (size_t)fields->inputs + fields->outputs; n++, operand++)
            g8_print(folder, " {%u, %u},", (unsigned)operand->base, (unsigned)operand->offset);
        g8_print(folder, "\n");
    }
    g8_print(folder, "};\n");
}

static void print_copies(g8_folder *folder, const g8_lowered *lowered) {
    g8_print(folder, "\nstatic const @_g8_program_copy @_copies[] = {\n");
    for (size_t i = 0; i < lowered->copy_count; i++) {
        const g8_program_copy *copy = &lowered->copies[i];
        g8_print(folder, "    {{%u, %u}, {%u, %u}, %u},\n", (unsigned)copy->from.base,
                 (unsigned)copy->from.offset, (unsigned)copy->to.base, (unsigned)copy->to.offset,
                 (unsigned)copy->bytes);
    }
    g8_print(folder, "};\n");
}

static void print_program(g8_folder *folder, const g8_lowered *lowered) {
    if (lowered->step_count)
        print_steps(folder, lowered);
    if (lowered->copy_count)
        print_copies(folder, lowered);
    g8_print(folder, "\nstatic const @_g8_program @_program = {&@_g8_used_kernels, ");
    g8_print(folder, lowered->step_count ? "@_steps, @_operands, " : "NULL, NULL, ");
    g8_print(folder, lowered->copy_count ? "@_copies, " : "NULL, ");
    g8_print(folder, "%zu, %zu};\n", lowered->step_count, lowered->copy_count);
}

static void print_init(g8_folder *folder, g8_fixed_ports ports, const g8_lowered *lowered) {
    g8_print(folder, "\nvoid @_init(@_state *state) {\n    %s;\n",
             has_state(ports) ? "memset(state, 0, sizeof *state)" : "(void)state");
    const size_t *initial = lowered->initial;
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++) {
        const size_t offset = port->kind == G8_STATE ? *initial++ : SIZE_MAX;
        if (offset != SIZE_MAX)
            g8_print(folder, "    memcpy(state->%s, @_weights + %zu, %zu);\n", port->identifier,
                     offset / sizeof(uint32_t), g8_bytes(&port->tensor));
    }
    g8_print(folder, "}\n");
}

static void print_run(g8_folder *folder, g8_fixed_ports ports) {
    g8_print(folder, "\nint @_run_in(void *arena, @_state *state");
    print_arguments(folder, ports, true);
    g8_print(folder,
             " {\n%s    void *const bases[] = {\n"
             "        NULL,\n        (void *)(uintptr_t)@_weights,\n        arena,\n",
             has_state(ports) ? "" : "    (void)state;\n");
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++) {
        static const char *const LEADS[] = {"(void *)(uintptr_t)", "", "state->"};
        if (port->tensor.dtype)
            g8_print(folder, "        %s%s,\n", LEADS[port->kind], port->identifier);
        else
            g8_print(folder, "        NULL,\n");
    }
    g8_print(folder, "    };\n    return @_g8_run_program(&@_program, bases);\n}\n\n"
                     "int @_run(@_state *state");
    print_arguments(folder, ports, true);
    g8_print(folder,
             " {\n    $_ARENA_ATTRIBUTE __attribute__((aligned(%zu)))\n"
             "    static unsigned char @_arena[$_ARENA_BYTES];\n"
             "    return @_run_in(@_arena, state",
             G8_FIRMWARE_ALIGNMENT);
    print_arguments(folder, ports, false);
    g8_print(folder, ";\n}\n");
}

void g8_write_program(g8_folder *folder, g8_fixed_ports ports, const g8_lowered *lowered) {
    g8_begin_file(folder);
    g8_print(folder, "#include \"@_g8_firmware_program_run.h\"\n\n"
                     "#include <string.h>\n\n"
                     "#include \"@.h\"\n\n"
                     "/* Define these to choose a memory: __attribute__((section(\".dtcm\"))). */\n"
                     "#ifndef $_WEIGHTS_ATTRIBUTE\n#define $_WEIGHTS_ATTRIBUTE\n#endif\n"
                     "#ifndef $_ARENA_ATTRIBUTE\n#define $_ARENA_ATTRIBUTE\n#endif\n\n");
    print_declarations(folder, lowered);
    print_constants(folder, lowered);
    print_program(folder, lowered);
    print_init(folder, ports, lowered);
    print_run(folder, ports);
    g8_define_flush(folder, ports);
    g8_end_file(folder, ".c");
}
