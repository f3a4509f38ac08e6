/* The part of NAME.h and NAME.c that ends a stream: the delays, and NAME_flush. */
#include "firmware/writers.h"

static const g8_port_timing *timing_of(g8_fixed_ports ports, const g8_fixed_port *port) {
    const g8_fixed_port *first = port;
    while (first > ports.all && first[-1].kind == port->kind)
        first--;
    return &ports.timing->ports[port->kind][port - first];
}

/* The frames of input in a call; 0 if the model knows of no time axis. */
static size_t call_frames(g8_fixed_ports ports) {
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (port->kind == G8_INPUT && timing_of(ports, port)->axis != G8_NO_AXIS)
            return port->tensor.shape[timing_of(ports, port)->axis];
    return 0;
}

size_t g8_flush_calls(g8_fixed_ports ports) {
    const size_t frames = call_frames(ports);
    if (!ports.timing->has_end || !frames)
        return 0;
    return g8_max(g8_divide_up((size_t)(ports.timing->tail[0] * ports.timing->chunk), frames), 1);
}

static void print_outputs(g8_folder *folder, g8_fixed_ports ports, bool typed) {
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++)
        if (port->kind == G8_OUTPUT && typed)
            g8_print(folder, ",\n    %s *%s", g8_c_type(port->tensor.dtype), port->identifier);
        else if (port->kind == G8_OUTPUT)
            g8_print(folder, ", %s", port->identifier);
    g8_print(folder, ")");
}

void g8_declare_flush(g8_folder *folder, g8_fixed_ports ports) {
    if (!call_frames(ports))
        return;
    g8_print(folder, "\n/* Along each output's time axis: the frames of zeros that come first, and "
                     "the frames that\n * are still to come when the signal ends. */\n");
    for (const g8_fixed_port *port = ports.all; port < ports.all + ports.count; port++) {
        if (port->kind != G8_OUTPUT)
            continue;
        const g8_frame_timing frames = timing_of(ports, port)->frames;
        g8_print(folder, "#define $_%s_DELAY %d\n#define $_%s_TAIL %lld\n", port->macro,
                 (int)frames.lag, port->macro, (long long)frames.lag + frames.length.offset);
    }
    g8_print(folder, "#define $_FLUSH_CALLS %zu\n", g8_flush_calls(ports));
    if (!g8_flush_calls(ports))
        return;
    g8_print(
        folder,
        "\n/* Ends the signal: call it $_FLUSH_CALLS times. It fills the outputs as @_run does, "
        "with\n"
        " * zeros after the tail, and the last call starts the stream again. Returns -1 if the "
        "signal\n"
        " * is too short for the model, or else as @_run does. */\nint @_flush(@_state *state");
    print_outputs(folder, ports, true);
    g8_print(folder, ";\nint @_flush_in(void *arena, @_state *state");
    print_outputs(folder, ports, true);
    g8_print(folder, ";\n");
}

static void print_flush(g8_folder *folder, g8_fixed_ports ports, bool own_arena) {
    const g8_fixed_port *clock = ports.all;
    while (clock->kind != G8_STATE)
        clock++;
    clock += ports.timing->clock;
    g8_print(folder, own_arena ? "\nint @_flush_in(void *arena, @_state *state"
                               : "\nint @_flush(@_state *state");
    print_outputs(folder, ports, true);
    g8_print(
        folder,
        " {\n    int64_t *const clock = state->%s;\n    if (clock[0] < %lld)\n        return -1;\n"
        "    if (!clock[1])\n        clock[1] = clock[0];\n    const int status = ",
        clock->identifier, (long long)ports.timing->shortest);
    g8_print(folder, own_arena ? "@_run_in(arena, state" : "@_run(state");
    for (const g8_fixed_port *port = ports.all; port->kind == G8_INPUT; port++)
        if (port->tensor.dtype)
            g8_print(folder, ", @_no_%s", port->identifier);
    print_outputs(folder, ports, false);
    g8_print(
        folder,
        ";\n    if (clock[0] - clock[1] >= %zu)\n        @_init(state);\n    return status;\n}\n",
        g8_flush_calls(ports) * call_frames(ports));
}

void g8_define_flush(g8_folder *folder, g8_fixed_ports ports) {
    if (!g8_flush_calls(ports))
        return;
    g8_print(folder, "\n");
    for (const g8_fixed_port *port = ports.all; port->kind == G8_INPUT; port++)
        if (port->tensor.dtype)
            g8_print(folder, "static const %s @_no_%s[%zu] = {0};\n", g8_c_type(port->tensor.dtype),
                     port->identifier, g8_c_length(port));
    print_flush(folder, ports, false);
    print_flush(folder, ports, true);
}
