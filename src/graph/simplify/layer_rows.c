#include "graph/simplify/layer_rows.h"

#include "graph/rewrite/pass.h"
#include "ops/axes.h"
#include "ops/layers/layers.h"

/* One of a list of `count` attributes; -1 if the list is malformed. */
static int64_t entry_of(const g8_node *node, const char *name, size_t index, size_t count,
                        int64_t fallback) {
    size_t given;
    const int64_t *list = g8_ints_attribute(node->attributes, name, &given);
    if (!given)
        return fallback;
    return given == count && list[index] >= 0 && list[index] <= INT32_MAX ? list[index] : -1;
}

/* Whether the node has no setting that this file does not know how to keep. */
static bool is_plain(const g8_node *node) {
    const char *known =
        G8_LAYER_ATTRIBUTES " auto_pad dilations group output_padding pad_mode pads strides";
    for (size_t i = 0; i < node->attributes.count; i++)
        if (!g8_lists_word(known, node->attributes.items[i].name))
            return false;
    for (size_t i = G8_LAYER_PRODUCT + 1; i < node->input_count; i++)
        if (node->inputs[i] != G8_NONE && i != G8_LAYER_PRODUCT + G8_SLOT_BIAS)
            return false;
    return g8_int_attribute(node->attributes, "group", 1) == 1 &&
           g8_lists_word("NOTSET VALID", g8_text_attribute(node->attributes, "auto_pad", "NOTSET"));
}

/* The taps may lie along one axis. The others must pass through unchanged. */
static bool read_axes(const g8_node *node, const g8_tensor *weight, g8_layer_rows *layer) {
    const size_t axes = weight->rank - 2;
    const bool is_padded =
        strcmp(g8_text_attribute(node->attributes, "auto_pad", ""), "VALID") != 0;
    for (size_t i = 0; i < axes; i++) {
        const int64_t stride = entry_of(node, "strides", i, axes, 1);
        const int64_t before = entry_of(node, "pads", i, 2 * axes, 0);
        const int64_t after = entry_of(node, "pads", axes + i, 2 * axes, 0);
        if (stride < 1 || before < 0 || after < 0 || (!is_padded && before + after) ||
            entry_of(node, "dilations", i, axes, 1) != 1 ||
            entry_of(node, "output_padding", i, axes, 0))
            return false;
        if (weight->shape[1 + i] == 1 && stride == 1 && !before && !after)
            continue;
        if (layer->axis)
            return false;
        layer->axis = 2 + i;
        layer->taps = (int64_t)weight->shape[1 + i];
        layer->stride = stride;
        layer->before = before;
        layer->after = after;
    }
    return true;
}

bool g8_read_layer_rows(const g8_graph *graph, const g8_node *node, g8_layer_rows *layer) {
    const g8_tensor *weight = g8_constant(graph, node->inputs[G8_LAYER_PRODUCT + G8_SLOT_WEIGHT]);
    const char *mode = g8_text_attribute(node->attributes, "pad_mode", "zeros");
    *layer = (g8_layer_rows){.x = node->inputs[G8_LAYER_X],
                             .bias = g8_node_input(node, G8_LAYER_PRODUCT + G8_SLOT_BIAS),
                             .rank = weight->rank,
                             .pad_mode = strcmp(mode, "zeros") ? mode : "constant"};
    if (!is_plain(node) || layer->x == G8_NONE)
        return false;
    if (g8_node_is(node, "Linear"))
        return weight->rank == 2;
    if (weight->rank < 3 || weight->rank > 4 || !read_axes(node, weight, layer))
        return false;
    if (!layer->axis) {
        layer->source = G8_ROWS_OF_CHANNELS;
        return true;
    }
    if (g8_node_is(node, "Conv")) {
        layer->source = G8_ROWS_OF_FRAMES;
        return weight->shape[weight->rank - 1] == 1;
    }
    layer->source = G8_ROWS_OVERLAPPED;
    return weight->shape[0] == 1 && layer->axis + 1 == layer->rank;
}

bool g8_have_same_rows(const g8_layer_rows *a, const g8_layer_rows *b) {
    return a->x == b->x && a->source == b->source && a->rank == b->rank && a->axis == b->axis &&
           a->taps == b->taps && a->stride == b->stride && a->before == b->before &&
           a->after == b->after && !strcmp(a->pad_mode, b->pad_mode);
}

/* Moves axis `from` of `rank` axes to `to`. */
static g8_id emit_moved(g8_emitter *emitter, g8_id value, size_t rank, size_t from, size_t to) {
    int64_t order[G8_MAX_RANK];
    for (size_t axis = 0, other = 0; axis < rank; axis++) {
        other += axis != to && other == from;
        order[axis] = (int64_t)(axis == to ? from : other++);
    }
    const g8_attribute perm = {"perm", G8_INTS, rank, order};
    return g8_emit_node(emitter, "Transpose", &value, 1, (g8_attributes){&perm, 1});
}

/* Without the channel, which also makes sure that there is only one. */
static g8_id emit_frames(g8_emitter *emitter, const g8_layer_rows *layer) {
    const int64_t axis = layer->axis + 1 == layer->rank ? -1 : -2;
    g8_id x = g8_emit_with_integer(emitter, "Squeeze", layer->x, 1);
    if (layer->before || layer->after) {
        const g8_attribute mode = {"mode", G8_TEXT, strlen(layer->pad_mode), layer->pad_mode};
        g8_id inputs[4] = {x, G8_NONE, G8_NONE};
        inputs[1] = g8_emit_integers(emitter, (int64_t[]){layer->before, layer->after}, 2);
        inputs[3] = g8_emit_integers(emitter, &axis, 1);
        x = g8_emit_node(emitter, "Pad", inputs, 4, (g8_attributes){&mode, 1});
    }
    const g8_attribute along = {"axis", G8_INTS, 1, &axis};
    const g8_id size = g8_emit_integers(emitter, &layer->taps, 1);
    const g8_id step = g8_emit_integers(emitter, &layer->stride, 1);
    return g8_emit_node(emitter, "Frames", (g8_id[]){x, size, step}, 3, (g8_attributes){&along, 1});
}

g8_id g8_emit_rows(g8_emitter *emitter, const g8_layer_rows *layer) {
    if (layer->source == G8_ROWS_AS_GIVEN)
        return layer->x;
    if (layer->source == G8_ROWS_OF_FRAMES)
        return emit_frames(emitter, layer);
    return emit_moved(emitter, layer->x, layer->rank, 1, layer->rank - 1);
}

g8_status g8_finish_layer(g8_emitter *emitter, const g8_layer_rows *layer, g8_id products) {
    g8_id y = products;
    if (layer->source == G8_ROWS_OVERLAPPED) {
        y = g8_emit_with_integer(emitter, "OverlapAdd", y, layer->stride);
        if (layer->before || layer->after)
            y = g8_emit_slice(emitter, y, -1, layer->before,
                              layer->after ? -layer->after : INT64_MAX);
        y = g8_emit_with_integer(emitter, "Unsqueeze", y, 1);
    }
    if (layer->bias != G8_NONE)
        y = g8_emit_node(emitter, "Add", (g8_id[]){y, layer->bias}, 2, (g8_attributes){0});
    if (layer->source == G8_ROWS_OF_CHANNELS || layer->source == G8_ROWS_OF_FRAMES)
        y = emit_moved(emitter, y, layer->rank, layer->rank - 1, 1);
    return g8_finish_emitting(emitter, y, emitter->graph->nodes[emitter->position].outputs[0]);
}
