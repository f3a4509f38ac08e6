/* Follows the arithmetic that a graph does on shapes, so that the rules know each bound of a slice,
 * each pad and each target shape as a function of the clip's length. */
#include "graph/stream/streamer.h"
#include "ops/control/sizes.h"
#include "ops/elements.h"

enum { MOST_ELEMENTS = 64, MOST_INPUTS = 16 };

double g8_number_at(const g8_tensor *tensor, size_t index) {
    return tensor->dtype == G8_FLOAT32 ? (double)((const float *)tensor->data)[index]
                                       : (double)g8_integer_at(tensor, index);
}

bool g8_is_one_value(const g8_tensor *tensor) {
    const size_t element = g8_dtype_bits(tensor->dtype) / 8;
    return g8_elements(tensor) &&
           !memcmp(tensor->data, (const char *)tensor->data + element, g8_bytes(tensor) - element);
}

g8_size g8_size_at(const g8_streamer *s, g8_id id, size_t index) {
    const g8_note *note = g8_note_of(s, id);
    const g8_tensor *probed = g8_probed(s->probe, id);
    if (!probed || index >= g8_elements(probed))
        return G8_UNKNOWN_SIZE;
    if (note->sizes)
        return note->sizes[index];
    if (note->role != G8_STATIC)
        return G8_UNKNOWN_SIZE;
    if (!probed->data || note->input || note->from_state || note->from_other_sizes)
        return (g8_size){.kind = G8_SIZE_OTHER};
    return g8_fixed_size(g8_number_at(probed, index));
}

static g8_size size_of_axis(g8_streamer *s, g8_id id, size_t axis) {
    const g8_note *note = g8_note_of(s, id);
    const bool varies = g8_axis_varies(s, id, axis);
    if ((note->role != G8_FRAMES && note->role != G8_UNIFORM) || axis != note->frames.axis)
        return varies ? (g8_size){.kind = G8_SIZE_OTHER}
                      : g8_fixed_size((double)g8_probed(s->probe, id)->shape[axis]);
    if (varies)
        return G8_UNKNOWN_SIZE;
    return g8_size_times(&s->algebra, g8_padded_length(s, &note->frames),
                         (double)(note->frames.outer * note->frames.inner));
}

static void read_shape(g8_streamer *s, g8_size *sizes, size_t count) {
    const g8_id id = s->node->inputs[0];
    const int64_t rank = (int64_t)g8_probed(s->probe, id)->rank;
    if (g8_node_is(s->node, "Size")) {
        sizes[0] = g8_fixed_size(1);
        for (size_t axis = 0; axis < (size_t)rank; axis++)
            sizes[0] = g8_size_product(&s->algebra, sizes[0], size_of_axis(s, id, axis));
        return;
    }
    const int64_t start = g8_int_attribute(s->node->attributes, "start", 0);
    for (size_t i = 0; i < count; i++)
        sizes[i] = size_of_axis(s, id, (size_t)g8_larger(start < 0 ? start + rank : start, 0) + i);
}

static g8_size negation(g8_size_algebra *algebra, g8_size truth) {
    return g8_size_difference(algebra, g8_fixed_size(1), truth);
}

static g8_size differs(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return g8_size_sum(algebra, g8_size_is_less(algebra, a, b), g8_size_is_less(algebra, b, a));
}

static g8_size is_equal(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return negation(algebra, differs(algebra, a, b));
}

static g8_size is_greater(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return g8_size_is_less(algebra, b, a);
}

static g8_size is_at_most(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return negation(algebra, g8_size_is_less(algebra, b, a));
}

static g8_size is_at_least(g8_size_algebra *algebra, g8_size a, g8_size b) {
    return negation(algebra, g8_size_is_less(algebra, a, b));
}

static g8_size negative(g8_size_algebra *algebra, g8_size size) {
    return g8_size_times(algebra, size, -1);
}

static const struct {
    const char *op;
    g8_size (*function)(g8_size_algebra *, g8_size);
} UNARY[] = {
    {"Neg", negative}, {"Not", negation}, {"Floor", g8_size_floor}, {"Ceil", g8_size_ceil}};

static const struct {
    const char *op;
    g8_size (*function)(g8_size_algebra *, g8_size, g8_size);
} BINARY[] = {
    {"Add", g8_size_sum},    {"Sub", g8_size_difference}, {"Mul", g8_size_product},
    {"Min", g8_size_min},    {"Max", g8_size_max},        {"And", g8_size_min},
    {"Or", g8_size_max},     {"Equal", is_equal},         {"Less", g8_size_is_less},
    {"Greater", is_greater}, {"LessOrEqual", is_at_most}, {"GreaterOrEqual", is_at_least},
};

static g8_size choice(g8_size_algebra *algebra, g8_size condition, g8_size yes, g8_size no) {
    if (condition.kind != G8_SIZE_FIXED)
        return g8_size_sum(
            algebra, no, g8_size_product(algebra, condition, g8_size_difference(algebra, yes, no)));
    g8_size chosen = condition.number != 0 ? yes : no;
    chosen.holds_from = g8_larger(chosen.holds_from, condition.holds_from);
    return chosen;
}

/* One element of an element-wise node's result. Returns false if there is no rule. */
static bool compute(g8_streamer *s, const g8_size *x, g8_size *result) {
    const g8_node *node = s->node;
    g8_size_algebra *algebra = &s->algebra;
    const g8_dtype dtype = g8_probed(s->probe, node->outputs[0])->dtype;
    for (size_t i = 0; i < G8_COUNT(UNARY); i++)
        if (g8_node_is(node, UNARY[i].op)) {
            *result = UNARY[i].function(algebra, x[0]);
            return true;
        }
    for (size_t i = 0; i < G8_COUNT(BINARY) && node->input_count == 2; i++)
        if (g8_node_is(node, BINARY[i].op)) {
            *result = BINARY[i].function(algebra, x[0], x[1]);
            return true;
        }
    if (g8_node_is(node, "Div")) {
        const g8_size ratio = g8_size_ratio(algebra, x[0], x[1]);
        *result = dtype == G8_FLOAT32 ? ratio : g8_size_truncated(algebra, ratio);
    } else if (g8_node_is(node, "Mod")) {
        const g8_size ratio = g8_size_ratio(algebra, x[0], x[1]);
        const g8_size whole = g8_int_attribute(node->attributes, "fmod", 0)
                                  ? g8_size_truncated(algebra, ratio)
                                  : g8_size_floor(algebra, ratio);
        *result = g8_size_difference(algebra, x[0], g8_size_product(algebra, whole, x[1]));
    } else if (g8_node_is(node, "Where")) {
        *result = choice(algebra, x[0], x[1], x[2]);
    } else if (g8_node_is(node, "Cast") && dtype == G8_BOOL) {
        *result = differs(algebra, x[0], g8_fixed_size(0));
    } else if (g8_node_is(node, "Cast") && g8_dtype_bits(dtype) >= 32) {
        const bool rounds =
            dtype != G8_FLOAT32 && g8_probed(s->probe, node->inputs[0])->dtype == G8_FLOAT32;
        *result = rounds ? g8_size_truncated(algebra, x[0]) : x[0];
    } else {
        return false;
    }
    return true;
}

static g8_size formula_step(g8_size_algebra *algebra, int64_t step, g8_size a, g8_size b) {
    static g8_size (*const ROUNDINGS[G8_SIZE_STEPS])(g8_size_algebra *, g8_size) = {
        [G8_SIZE_FLOOR] = g8_size_floor,
        [G8_SIZE_CEIL] = g8_size_ceil,
        [G8_SIZE_TRUNC] = g8_size_truncated};
    static g8_size (*const OPERATIONS[G8_SIZE_STEPS])(g8_size_algebra *, g8_size, g8_size) = {
        [G8_SIZE_ADD] = g8_size_sum,     [G8_SIZE_SUB] = g8_size_difference,
        [G8_SIZE_MUL] = g8_size_product, [G8_SIZE_DIV] = g8_size_ratio,
        [G8_SIZE_MIN] = g8_size_min,     [G8_SIZE_MAX] = g8_size_max,
        [G8_SIZE_EQ] = is_equal,         [G8_SIZE_LT] = g8_size_is_less,
        [G8_SIZE_LE] = is_at_most};
    if (OPERATIONS[step])
        return OPERATIONS[step](algebra, a, b);
    if (ROUNDINGS[step])
        return ROUNDINGS[step](algebra, b);
    return g8_follows_length(b) || b.holds_from ? G8_UNKNOWN_SIZE
                                                : (g8_size){.kind = G8_SIZE_OTHER};
}

/* The program is sound, since the probe has run it. */
static g8_size run_formula(g8_streamer *s) {
    size_t count, depth = 0;
    const int64_t *program = g8_ints_attribute(s->node->attributes, "program", &count);
    g8_size stack[G8_FORMULA_STACK] = {0};
    for (size_t at = 0; at < count; at++) {
        if (program[at] == G8_SIZE_INPUT) {
            stack[depth++] = g8_size_at(s, s->node->inputs[program[++at]], 0);
        } else if (program[at] == G8_SIZE_NUMBER) {
            stack[depth] = g8_fixed_size(0);
            memcpy(&stack[depth++].number, &program[++at], sizeof(double));
        } else {
            const g8_size top = stack[depth - 1];
            depth -= program[at] >= G8_SIZE_ADD;
            stack[depth - 1] = formula_step(&s->algebra, program[at], stack[depth - 1], top);
        }
    }
    return stack[0];
}

static bool compute_each(g8_streamer *s, g8_size *sizes, size_t count) {
    const g8_node *node = s->node;
    if (g8_node_is(node, "SizeFormula")) {
        sizes[0] = run_formula(s);
        return true;
    }
    if (g8_node_is(node, "ReduceProd") && count == 1) {
        sizes[0] = g8_fixed_size(1);
        for (size_t i = 0; i < g8_elements(g8_probed(s->probe, node->inputs[0])); i++)
            sizes[0] = g8_size_product(&s->algebra, sizes[0], g8_size_at(s, node->inputs[0], i));
        return true;
    }
    for (size_t element = 0; element < count; element++) {
        g8_size operands[MOST_INPUTS];
        for (size_t i = 0; i < node->input_count; i++) {
            const g8_tensor *x = g8_probed(s->probe, node->inputs[i]);
            if (!x || (g8_elements(x) != 1 && g8_elements(x) != count))
                return false;
            operands[i] = g8_size_at(s, node->inputs[i], g8_elements(x) == 1 ? 0 : element);
        }
        if (!compute(s, operands, &sizes[element]))
            return false;
    }
    return true;
}

static bool is_fixed(const g8_streamer *s, g8_id id) {
    for (size_t i = 0; i < g8_elements(g8_probed(s->probe, id)); i++)
        if (g8_size_at(s, id, i).kind != G8_SIZE_FIXED || g8_size_at(s, id, i).holds_from)
            return false;
    return true;
}

/* For a node that only moves elements: numbers them, and lets the operator move the numbers. */
static bool move_each(g8_streamer *s, g8_size *sizes, size_t count) {
    const g8_node *node = s->node;
    const size_t data_inputs = g8_node_is(node, "Concat") ? node->input_count : 1;
    int64_t *numbers = g8_stream_take(s, (size_t)MOST_INPUTS * MOST_ELEMENTS, sizeof *numbers);
    if (!numbers)
        return false;
    for (size_t i = node->input_count; i-- > 0;) {
        const g8_id id = node->inputs[i];
        if (!g8_probed(s->probe, id))
            continue;
        g8_fact *fact = &s->spare_facts[id];
        *fact = s->probe->base.facts[id];
        /* One value cannot both hold the numbers and say where they go. */
        if (i >= data_inputs && (id == node->inputs[0] || !is_fixed(s, id)))
            return false;
        if (i >= data_inputs)
            continue;
        fact->tensor.dtype = G8_INT64;
        fact->tensor.data = numbers + i * MOST_ELEMENTS;
        for (size_t k = 0; k < MOST_ELEMENTS; k++)
            numbers[i * MOST_ELEMENTS + k] = (int64_t)(i * MOST_ELEMENTS + k);
    }
    g8_node unguarded = *node;
    unguarded.guard = G8_NONE;
    g8_graph alone = *s->source;
    alone.nodes = &unguarded;
    alone.node_count = 1;
    g8_prepared prepared;
    g8_inference inference = s->probe->base;
    inference.graph = &alone;
    inference.weights = NULL;
    inference.facts = s->spare_facts;
    inference.nodes = &prepared;
    if (g8_infer(&inference, NULL) != G8_OK)
        return false;
    for (size_t k = 0; k < count; k++) {
        const size_t number = (size_t)g8_integer_at(&s->spare_facts[node->outputs[0]].tensor, k);
        sizes[k] = g8_size_at(s, node->inputs[number / MOST_ELEMENTS], number % MOST_ELEMENTS);
    }
    return true;
}

static bool is_small_and_known(const g8_streamer *s, g8_id id) {
    const g8_tensor *tensor = g8_probed(s->probe, id);
    return !tensor || (tensor->data && g8_elements(tensor) <= MOST_ELEMENTS);
}

/* The elements of the node's output; NULL if they cannot be followed. */
static g8_size *follow(g8_streamer *s) {
    const g8_node *node = s->node;
    bool small = node->output_count == 1 && node->input_count <= MOST_INPUTS &&
                 is_small_and_known(s, node->outputs[0]);
    for (size_t i = 0; i < node->input_count && !node->op->reads_shapes_only; i++)
        small = small && is_small_and_known(s, node->inputs[i]);
    const size_t count = g8_elements(g8_probed(s->probe, node->outputs[0]));
    g8_size *sizes = small ? g8_stream_take(s, count, sizeof *sizes) : NULL;
    if (!sizes)
        return NULL;
    if (node->op->reads_shapes_only) {
        read_shape(s, sizes, count);
        return sizes;
    }
    const bool moves = g8_lists_word(
        "Identity Reshape Flatten Squeeze Unsqueeze Gather Slice Concat Transpose Expand",
        node->op->name);
    return (moves ? move_each(s, sizes, count) : compute_each(s, sizes, count)) ? sizes : NULL;
}

/* A result in which the length has cancelled out would be another for a chunk: store it. */
static g8_id emit_as_constant(g8_streamer *s, g8_tensor tensor, const g8_size *sizes) {
    int64_t room[MOST_ELEMENTS];
    for (size_t i = 0; i < g8_elements(&tensor); i++)
        g8_store_element(room, tensor.dtype, i,
                         tensor.dtype == G8_FLOAT32 ? g8_float_bits((float)sizes[i].number)
                                                    : g8_whole_number(sizes[i].number));
    tensor.data = room;
    return g8_emit_constant(&s->out, &tensor);
}

static void note_sizes(g8_streamer *s, g8_size *sizes, bool from_length) {
    g8_note *note = g8_note_of(s, s->node->outputs[0]);
    const g8_tensor *probed = g8_probed(s->probe, s->node->outputs[0]);
    note->sizes = sizes;
    note->from_other_sizes = false;
    for (size_t i = 0; i < g8_elements(probed); i++) {
        note->role = g8_follows_length(sizes[i]) ? G8_SIZES : note->role;
        note->from_other_sizes |= sizes[i].kind == G8_SIZE_OTHER;
        from_length = from_length || sizes[i].holds_from;
        if (sizes[i].kind == G8_SIZE_FIXED && !from_length) /* with the operator's own rounding */
            sizes[i].number = g8_number_at(probed, i);
    }
    if (note->role == G8_STATIC && !note->from_other_sizes)
        note->frames.value =
            from_length ? emit_as_constant(s, *probed, sizes) : g8_emit_constant(&s->out, probed);
}

void g8_rely_on_inputs(g8_streamer *s) {
    for (size_t i = 0; i < s->node->input_count; i++) {
        const g8_tensor *x = g8_probed(s->probe, s->node->inputs[i]);
        const g8_size *sizes = x ? g8_note_of(s, s->node->inputs[i])->sizes : NULL;
        for (size_t k = 0; sizes && k < g8_elements(x); k++)
            g8_rely_on(s, sizes[k]);
    }
}

void g8_stream_sizes(g8_streamer *s) {
    const g8_node *node = s->node;
    bool from_shapes = node->op->reads_shapes_only, from_length = false, shaped_by_length = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const g8_note *note =
            g8_probed(s->probe, node->inputs[i]) ? g8_note_of(s, node->inputs[i]) : NULL;
        from_shapes = from_shapes || (note && note->sizes);
        from_length = from_length || (note && note->role == G8_SIZES);
        shaped_by_length =
            shaped_by_length || (note && note->role == G8_SIZES && g8_is_value_input(node->op, i));
    }
    g8_emit_as_is(s);
    g8_size *sizes = from_shapes ? follow(s) : NULL;
    if (sizes) {
        note_sizes(s, sizes, from_length);
        return;
    }
    if (shaped_by_length)
        g8_refuse_stream(s, "the shape of its result depends on the clip's length");
    g8_rely_on_inputs(s);
    for (size_t i = 0; from_length && i < node->output_count; i++)
        g8_note_of(s, node->outputs[i])->role = G8_SIZES;
}

/* Whether the graph takes a row of some constant for each frame. */
static bool has_table_of_positions(const g8_streamer *s) {
    for (const g8_node *node = s->node; node < s->source->nodes + s->source->node_count; node++) {
        const bool cuts = g8_node_is(node, "Slice") && g8_constant(s->source, node->inputs[0]);
        const g8_tensor *rows = cuts && s->time ? g8_probed(s->probe, node->outputs[0]) : NULL;
        for (size_t axis = 0; rows && axis < rows->rank; axis++)
            if (g8_axis_follows(s->probe, s->time, node->outputs[0], axis))
                return true;
    }
    return false;
}

/* Emits the requirement at hand, as one that the signal so far is no longer than the plan's. */
static void emit_limit(g8_streamer *s) {
    const g8_id clock = g8_stream_clock(s), zero = g8_emit_integer(s, 0);
    const g8_id frames = G8_EMIT(s, "Mul", s->chunks, g8_emit_integer(s, s->plan.chunk));
    const g8_id so_far = G8_EMIT(s, "Add", g8_emit_crop(s, clock, 0, 0, 1), frames);
    const g8_id end = g8_emit_crop(s, clock, 0, 1, 0);
    const g8_id has_ended = G8_EMIT(s, "Greater", end, zero);
    const g8_id length = G8_EMIT(s, "Where", has_ended, end, so_far);
    g8_emit_on(s, G8_EMIT(s, "LessOrEqual", length, g8_emit_integer(s, s->plan.longest)));
}

void g8_stream_requirement(g8_streamer *s) {
    const g8_size holds = g8_size_at(s, s->node->inputs[0], 0);
    if (holds.kind == G8_SIZE_OTHER) {
        g8_emit_as_is(s);
        return;
    }
    if (holds.kind == G8_SIZE_FIXED && holds.number == 0 && holds.holds_from > 1 &&
        (!s->plan.longest || holds.holds_from <= s->plan.longest) && has_table_of_positions(s)) {
        s->plan.longest = holds.holds_from - 1;
        s->plan.limited_by = s->node;
        g8_restart(s);
    }
    if (s->plan.limited_by == s->node)
        emit_limit(s);
    if (!g8_has_formula(holds) || g8_size_offset(holds, 0) == 0)
        g8_refuse_stream(s, "a signal may go on for any time, but %s",
                         g8_text_attribute(s->node->attributes, "message",
                                           "the model has a condition on its length"));
    s->any_length = s->any_length && holds.kind == G8_SIZE_FIXED;
    s->shortest = g8_larger(s->shortest, holds.holds_from);
}

uint32_t g8_timed_elements(const g8_streamer *s, g8_id list) {
    uint32_t mask = 0;
    for (size_t i = 0; i < g8_elements(g8_probed(s->probe, list)); i++)
        mask |= (uint32_t)g8_follows_length(g8_size_at(s, list, i)) << i;
    return mask;
}

g8_id g8_emit_list(g8_streamer *s, g8_id list, uint32_t replaced, const g8_id *replacements) {
    g8_id elements[2 * G8_MAX_RANK];
    const size_t count = g8_elements(g8_probed(s->probe, list));
    for (size_t i = 0; i < count; i++) {
        const g8_size size = g8_size_at(s, list, i);
        if (replaced >> i & 1)
            elements[i] = *replacements++;
        else if (size.kind == G8_SIZE_FIXED)
            elements[i] = g8_emit_integer(s, g8_whole_number(size.number));
        else if (size.kind == G8_SIZE_OTHER)
            elements[i] = G8_EMIT(s, "Gather", g8_note_of(s, list)->frames.value,
                                  g8_emit_integer(s, (int64_t)i));
        else
            g8_refuse_stream(s, "it treats two axes by the clip's length");
    }
    return g8_emit_node(&s->out, "Concat", elements, count,
                        (g8_attributes){&G8_INT_ATTRIBUTE("axis", 0), 1});
}
