#include "graph/simplify/loops/products.h"

#include "base/int4.h"
#include "ops/elements.h"

const g8_tensor *g8_slot_of(const g8_loop_editor *loop, const g8_node *linear, size_t slot) {
    return g8_constant(loop->emitter.graph, g8_node_input(linear, G8_LAYER_PRODUCT + slot));
}

const g8_node *g8_plain_linear(const g8_loop_editor *loop, g8_id id) {
    const g8_node *linear = g8_made_by(loop, id, "Linear");
    /* The probe has checked the shapes of the slots. */
    if (!linear || !g8_probed_shape(loop, id) || g8_int_attribute(linear->attributes, "groups", 0))
        return NULL;
    for (size_t slot = 0; slot < G8_SLOTS; slot++)
        if (g8_node_input(linear, G8_LAYER_PRODUCT + slot) != G8_NONE &&
            !g8_slot_of(loop, linear, slot))
            return NULL;
    return linear;
}

uint32_t g8_activations_of(const g8_loop_editor *loop, const g8_node *linear) {
    return g8_product_activations(linear->op, linear->attributes,
                                  g8_slot_of(loop, linear, G8_SLOT_WEIGHT));
}

static bool are_equal(const g8_tensor *a, const g8_tensor *b) {
    return a && b ? g8_bytes(a) == g8_bytes(b) && !memcmp(a->data, b->data, g8_bytes(a)) : a == b;
}

/* An integer's value, or a float's bits. */
static int64_t weight_at(const g8_tensor *weight, size_t index) {
    return weight->dtype == G8_INT4 ? g8_int4_at(weight->data, index)
                                    : g8_load_element(weight->data, weight->dtype, index);
}

static void set_weight(const g8_tensor *weight, size_t index, int64_t element) {
    if (weight->dtype == G8_INT4)
        g8_int4_set(weight->data, index, (int32_t)element);
    else
        g8_store_element(weight->data, weight->dtype, index, element);
}

static bool can_negate(const g8_tensor *weight) {
    const int64_t least = -((int64_t)1 << (g8_dtype_bits(weight->dtype) - 1));
    for (size_t i = 0; weight->dtype != G8_FLOAT32 && i < g8_elements(weight); i++)
        if (weight_at(weight, i) == least)
            return false;
    return true;
}

bool g8_can_join_channels(const g8_loop_editor *loop, const g8_channels *runs, size_t count,
                          size_t width) {
    const g8_node *first = runs[0].linear;
    for (const g8_channels *run = runs; run < runs + count; run++) {
        if (!run->linear)
            return false;
        const g8_tensor *weight = g8_slot_of(loop, run->linear, G8_SLOT_WEIGHT);
        if (run->first + width > weight->shape[0] || (run->negated && !can_negate(weight)) ||
            run->linear->inputs[G8_LAYER_X] != first->inputs[G8_LAYER_X] ||
            weight->dtype != g8_slot_of(loop, first, G8_SLOT_WEIGHT)->dtype ||
            g8_activations_of(loop, run->linear) != g8_activations_of(loop, first))
            return false;
        for (size_t slot = G8_SLOT_QUANTIZER; slot < G8_SLOTS; slot++)
            if (!are_equal(g8_slot_of(loop, run->linear, slot), g8_slot_of(loop, first, slot)))
                return false;
    }
    return true;
}

/* Emits a constant of zeros, and points `tensor` at it, for the caller to fill. */
static g8_id emit_blank(g8_loop_editor *loop, g8_tensor *tensor) {
    const g8_id id = g8_emit_constant(&loop->emitter, tensor);
    if (loop->emitter.status == G8_OK)
        tensor->data = loop->emitter.graph->values[id].constant.data;
    return id;
}

/* Fills `rows` rows of `to` from row `at` on, with the run's weights from one column on. */
static void copy_weights(const g8_loop_editor *loop, const g8_channels *run, size_t column,
                         const g8_tensor *to, size_t at, size_t rows) {
    const g8_tensor *from = g8_slot_of(loop, run->linear, G8_SLOT_WEIGHT);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < to->shape[1]; i++) {
            int64_t element = weight_at(from, (run->first + row) * from->shape[1] + column + i);
            if (run->negated)
                element = from->dtype == G8_FLOAT32 ? g8_float_bits(-g8_element_as_float(element))
                                                    : -element;
            set_weight(to, (at + row) * to->shape[1] + i, element);
        }
}

static float float_at(const g8_tensor *floats, size_t index) {
    return floats ? ((const float *)floats->data)[index] : 0;
}

void g8_emit_joined_channels(g8_loop_editor *loop, const g8_channels *runs, size_t count,
                             size_t width, g8_id *slots) {
    const g8_node *first = runs[0].linear;
    for (size_t slot = 0; slot < G8_SLOTS; slot++)
        slots[slot] = g8_node_input(first, G8_LAYER_PRODUCT + slot);
    g8_tensor weight = *g8_slot_of(loop, first, G8_SLOT_WEIGHT);
    weight.shape[0] = count * width;
    weight.data = NULL;
    g8_tensor scale = {G8_FLOAT32, 1, {count * width}, NULL}, bias = scale;
    slots[G8_SLOT_WEIGHT] = emit_blank(loop, &weight);
    slots[G8_SLOT_BIAS] = emit_blank(loop, &bias);
    if (slots[G8_SLOT_SCALE] != G8_NONE)
        slots[G8_SLOT_SCALE] = emit_blank(loop, &scale);
    for (size_t r = 0; r < count && loop->emitter.status == G8_OK; r++) {
        const g8_channels *run = &runs[r];
        copy_weights(loop, run, 0, &weight, r * width, width);
        for (size_t i = 0; i < width; i++) {
            const float sum =
                float_at(g8_slot_of(loop, run->linear, G8_SLOT_BIAS), run->first + i) +
                (run->addend ? run->addend[i] : 0);
            ((float *)bias.data)[r * width + i] = run->negated ? -sum : sum;
            if (scale.data)
                ((float *)scale.data)[r * width + i] =
                    float_at(g8_slot_of(loop, run->linear, G8_SLOT_SCALE), run->first + i);
        }
    }
}

/* Fills the inputs of a Linear that sums `depth` of the node's columns, from `first` on. */
static void emit_columns(g8_loop_editor *loop, const g8_node *linear, size_t first, size_t depth,
                         g8_id *inputs) {
    g8_id *slots = inputs + G8_LAYER_PRODUCT;
    for (size_t slot = 0; slot < G8_SLOTS; slot++)
        slots[slot] = g8_node_input(linear, G8_LAYER_PRODUCT + slot);
    g8_tensor weight = *g8_slot_of(loop, linear, G8_SLOT_WEIGHT);
    weight.shape[1] = depth;
    weight.data = NULL;
    slots[G8_SLOT_WEIGHT] = emit_blank(loop, &weight);
    if (weight.data)
        copy_weights(loop, &(g8_channels){.linear = linear}, first, &weight, 0, weight.shape[0]);
    const g8_tensor *balance = g8_slot_of(loop, linear, G8_SLOT_BALANCE);
    if (balance)
        slots[G8_SLOT_BALANCE] = g8_emit_constant(
            &loop->emitter, &(g8_tensor){G8_FLOAT32, 1, {depth}, (float *)balance->data + first});
    if (first)
        slots[G8_SLOT_BIAS] = G8_NONE;
}

/* The Concat that the node reads, if one of its two parts is mapped, and each part's rows would be
 * rounded as they are now. A dynamic scale belongs to the whole row. */
static const g8_node *splittable_join(const g8_loop_editor *loop, const g8_node *linear) {
    const g8_node *join = g8_made_by(loop, linear->inputs[G8_LAYER_X], "Concat");
    if (!join || join->input_count != 2 || !g8_probed_shape(loop, join->outputs[0]))
        return NULL;
    const int64_t axis = g8_int_attribute(join->attributes, "axis", 0);
    const uint32_t activations = g8_activations_of(loop, linear);
    size_t mapped = 0;
    for (size_t i = 0; i < 2; i++) {
        const g8_tensor *part = g8_probed_shape(loop, join->inputs[i]);
        if (!part || (axis != -1 && axis != (int64_t)part->rank - 1))
            return NULL;
        g8_tensor columns = *g8_slot_of(loop, linear, G8_SLOT_WEIGHT);
        columns.shape[1] = part->shape[part->rank - 1];
        if (!columns.shape[1] ||
            g8_product_activations(linear->op, linear->attributes, &columns) != activations)
            return NULL;
        mapped += loop->values[join->inputs[i]].dependence == G8_MAPPED;
    }
    const bool is_dynamic = activations != 32 && !g8_slot_of(loop, linear, G8_SLOT_QUANTIZER);
    return mapped == 1 && !is_dynamic ? join : NULL;
}

static void split_product(g8_loop_editor *loop, const g8_node *linear, const g8_node *join) {
    const size_t begin = loop->emitter.position;
    loop->emitter.position += (size_t)(linear - &loop->nodes[loop->begin]);
    loop->emitter.name = linear->name;
    g8_id parts[2];
    for (size_t i = 0, first = 0; i < 2; i++) {
        const g8_tensor *part = g8_probed_shape(loop, join->inputs[i]);
        g8_id inputs[G8_LAYER_PRODUCT + G8_SLOTS] = {join->inputs[i]};
        emit_columns(loop, linear, first, part->shape[part->rank - 1], inputs);
        parts[i] =
            g8_emit_node(&loop->emitter, "Linear", inputs, G8_COUNT(inputs), linear->attributes);
        first += part->shape[part->rank - 1];
    }
    g8_emitter *emitter = &loop->emitter;
    const g8_id sum = g8_emit_node(emitter, "Add", parts, 2, (g8_attributes){0});
    if (emitter->status == G8_OK) {
        g8_id *old = emitter->graph->nodes[emitter->position].outputs;
        emitter->graph->nodes[emitter->position - 1].outputs[0] = *old;
        *old = sum; /* which nothing reads */
    }
    emitter->position = begin;
    loop->changed = true;
}

void g8_split_joined_product(g8_loop_editor *loop) {
    for (size_t n = loop->end; --n > loop->begin;) { /* backwards, since it inserts nodes */
        const g8_node *linear = g8_plain_linear(loop, loop->nodes[n].outputs[0]);
        const g8_node *join = linear ? splittable_join(loop, linear) : NULL;
        if (join && linear == &loop->nodes[n])
            split_product(loop, linear, join);
    }
}
