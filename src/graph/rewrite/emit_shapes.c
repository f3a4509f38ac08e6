#include "graph/rewrite/emit_shapes.h"

g8_id g8_emit_with_integer(g8_emitter *emitter, const char *op, g8_id value, int64_t integer) {
    const g8_id inputs[] = {value, g8_emit_integers(emitter, &integer, 1)};
    return g8_emit_node(emitter, op, inputs, 2, (g8_attributes){0});
}

g8_id g8_emit_slice(g8_emitter *emitter, g8_id value, int64_t axis, int64_t start, int64_t end) {
    g8_id inputs[4] = {value};
    inputs[1] = g8_emit_integers(emitter, &start, 1);
    inputs[2] = g8_emit_integers(emitter, &end, 1);
    inputs[3] = g8_emit_integers(emitter, &axis, 1);
    return g8_emit_node(emitter, "Slice", inputs, 4, (g8_attributes){0});
}

g8_id g8_emit_reshaped(g8_emitter *emitter, g8_id value, size_t axes, g8_id sizes) {
    const int64_t end = -(int64_t)axes, zero = 0, one = 1;
    const g8_attribute leading = {"end", G8_INTS, 1, &end}, along = {"axis", G8_INTS, 1, &zero},
                       literal = {"allowzero", G8_INTS, 1, &one};
    const g8_id front = g8_emit_node(emitter, "Shape", &value, 1, (g8_attributes){&leading, 1});
    const g8_id shape =
        g8_emit_node(emitter, "Concat", (g8_id[]){front, sizes}, 2, (g8_attributes){&along, 1});
    return g8_emit_node(emitter, "Reshape", (g8_id[]){value, shape}, 2,
                        (g8_attributes){&literal, 1});
}
