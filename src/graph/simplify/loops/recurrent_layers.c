/* Finds a GRU, LSTM or RNN among a loop's carried values, however its gates are ordered and its
 * products are split. The layer runs in front of the loop, and its output becomes a sequence. So a
 * body with several cells becomes several layers, and one with nothing else goes away. */
#include "graph/simplify/loops/products.h"

enum { MOST_GATES = 4, MOST_TERMS = 64 };

/* What goes into a gate's activation: channels of a product of the input, and of the state. */
typedef struct gate {
    g8_channels input, hidden;
    const g8_scanned
        *outer;        /* the sequence that holds the input product, if that is made outside */
    g8_id reset;       /* a GRU's candidate: the gate that multiplies the hidden part */
    bool resets_first; /* it multiplies the state, and not the product */
} gate;

typedef struct recurrence {
    g8_loop_editor *loop;
    g8_carried *hidden, *cell; /* only an LSTM has a cell */
    size_t width;
    const char *op;
    bool relu;
    gate gates[MOST_GATES]; /* in the layer's order */
    size_t gate_count;
    size_t terms; /* that have been looked at */
} recurrence;

/* A value's part in a gate's sum: its channels from `first` on. */
typedef struct term {
    g8_id value;
    size_t first;
    const g8_scanned *outer; /* the sequence through which the search has left the body */
    bool is_reset;           /* the reset gate multiplies it */
} term;

static size_t width_of(const recurrence *r, g8_id id) {
    const g8_tensor *shape = g8_probed_shape(r->loop, id);
    return shape && shape->rank ? shape->shape[shape->rank - 1] : 0;
}

static bool is_last_axis(const recurrence *r, g8_id id, int64_t axis) {
    const g8_tensor *shape = g8_probed_shape(r->loop, id);
    return axis == -1 || (shape && axis == (int64_t)shape->rank - 1);
}

/* The input of the node that makes `id` with this operator, or G8_NONE. */
static g8_id argument_of(const recurrence *r, g8_id id, const char *op) {
    const g8_node *node = g8_made_by(r->loop, id, op);
    return node ? node->inputs[0] : G8_NONE;
}

/* Where `id` is a product or a sum of `known` and something else: that; or G8_NONE. */
static g8_id other_operand(const recurrence *r, g8_id id, const char *op, g8_id known) {
    const g8_node *node = g8_made_by(r->loop, id, op);
    for (size_t i = 0; node && i < 2; i++)
        if (node->inputs[i] == known)
            return node->inputs[1 - i];
    return G8_NONE;
}

/* The same for the operand that `inner` makes, which it stores in `made`. */
static g8_id factor_beside(const recurrence *r, g8_id id, const char *inner, g8_id *made) {
    const g8_node *node = g8_made_by(r->loop, id, "Mul");
    for (size_t i = 0; node && i < 2; i++)
        if (g8_made_by(r->loop, node->inputs[i], inner)) {
            *made = node->inputs[i];
            return node->inputs[1 - i];
        }
    return G8_NONE;
}

static bool add_constant(const recurrence *r, gate *sum, term part, const g8_tensor *constant) {
    const size_t count = g8_elements(constant);
    if (constant->dtype != G8_FLOAT32 ||
        (count != 1 && count != constant->shape[constant->rank - 1]))
        return false;
    float *addend = (float *)(part.is_reset ? sum->hidden.addend : sum->input.addend);
    for (size_t i = 0; i < r->width; i++)
        addend[i] += ((const float *)constant->data)[count == 1 ? 0 : part.first + i];
    return true;
}

static bool add_product(const recurrence *r, gate *sum, term part, const g8_node *linear) {
    const g8_id x = linear->inputs[G8_LAYER_X];
    const g8_id reset = other_operand(r, x, "Mul", r->hidden->current);
    const bool is_hidden = x == r->hidden->current || reset != G8_NONE;
    g8_channels *channels = is_hidden ? &sum->hidden : &sum->input;
    if (channels->linear || (!is_hidden && part.is_reset) ||
        (is_hidden && (sum->reset != G8_NONE) != part.is_reset))
        return false;
    if (reset != G8_NONE) {
        if (sum->reset != G8_NONE)
            return false;
        sum->reset = reset;
        sum->resets_first = true;
    } else if (!is_hidden) {
        sum->outer = part.outer;
        if (!part.outer && r->loop->values[x].dependence != G8_MAPPED)
            return false;
    }
    channels->linear = linear;
    channels->first = part.first;
    return true;
}

/* Where a Slice begins along the last axis, if it takes all of the others; or else SIZE_MAX. */
static size_t start_of_slice(const recurrence *r, const g8_node *slice) {
    const g8_tensor *lists[4]; /* starts, ends, axes and steps */
    for (size_t i = 0; i < G8_COUNT(lists); i++) {
        lists[i] = g8_constant(r->loop->emitter.graph, g8_node_input(slice, 1 + i));
        if (!lists[i] && g8_node_input(slice, 1 + i) != G8_NONE)
            return SIZE_MAX;
    }
    size_t first = 0;
    for (size_t i = 0; i < g8_elements(lists[0]); i++) {
        const int64_t start = g8_integer_at(lists[0], i);
        const int64_t axis = lists[2] ? g8_integer_at(lists[2], i) : (int64_t)i;
        const int64_t width = (int64_t)width_of(r, slice->inputs[0]);
        if ((lists[3] && g8_integer_at(lists[3], i) != 1) || start < -width)
            return SIZE_MAX;
        if (is_last_axis(r, slice->inputs[0], axis))
            first = (size_t)(start < 0 ? start + width : start);
        else if (start || g8_integer_at(lists[1], i) < INT32_MAX)
            return SIZE_MAX;
    }
    return first;
}

static size_t start_of_part(const recurrence *r, const g8_node *split, g8_id part) {
    if (!is_last_axis(r, part, g8_int_attribute(split->attributes, "axis", 0)))
        return SIZE_MAX;
    size_t first = 0;
    for (size_t i = 0; split->outputs[i] != part; i++)
        first += width_of(r, split->outputs[i]);
    return first;
}

static term with_value(term part, g8_id value) {
    part.value = value;
    return part;
}

/* Adds a term to the gate's sum; false if it is none that a layer has. It recurses at most
 * MOST_TERMS deep. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool add_term(recurrence *r, gate *sum, term part) {
    const g8_loop_editor *loop = r->loop;
    const g8_tensor *constant = g8_constant(loop->emitter.graph, part.value);
    const size_t width = width_of(r, part.value);
    if (++r->terms > MOST_TERMS ||
        (part.first + r->width > width && !(constant && g8_elements(constant) == 1)))
        return false;
    if (constant)
        return add_constant(r, sum, part, constant);
    const g8_node *node = g8_plain_linear(loop, part.value);
    if (node)
        return add_product(r, sum, part, node);
    if ((node = g8_made_by(loop, part.value, "Add")))
        return add_term(r, sum, with_value(part, node->inputs[0])) &&
               add_term(r, sum, with_value(part, node->inputs[1]));
    const g8_node *split = g8_made_by(loop, part.value, "Split");
    if ((node = split ? split : g8_made_by(loop, part.value, "Slice"))) {
        const size_t start = split ? start_of_part(r, node, part.value) : start_of_slice(r, node);
        part.first += start;
        return start != SIZE_MAX && add_term(r, sum, with_value(part, node->inputs[0]));
    }
    if ((part.outer = part.outer ? NULL : g8_sequence_of(loop, part.value)))
        return loop->values[part.value].dependence == G8_MAPPED &&
               !is_last_axis(r, part.outer->whole, part.outer->direction.axis) &&
               add_term(r, sum, with_value(part, part.outer->whole));
    if (sum->reset != G8_NONE || sum->hidden.linear)
        return false;
    part.value = factor_beside(r, part.value, "Sigmoid", &sum->reset);
    part.is_reset = true;
    return part.value != G8_NONE && !part.first && width == r->width && add_term(r, sum, part);
}

/* Reads the gate at `index` from the input of its activation, which may be G8_NONE. */
static bool read_gate(recurrence *r, size_t index, g8_id sums, bool may_reset) {
    gate *sum = &r->gates[index];
    float *addends = g8_loop_take(r->loop, 2 * r->width, sizeof *addends);
    if (!addends || sums == G8_NONE || width_of(r, sums) != r->width)
        return false;
    *sum = (gate){.input.addend = addends, .hidden.addend = addends + r->width, .reset = G8_NONE};
    r->terms = 0;
    return add_term(r, sum, (term){.value = sums}) && (sum->reset != G8_NONE) == may_reset &&
           sum->outer == r->gates[0].outer;
}

static bool read_sigmoid(recurrence *r, size_t index, g8_id value) {
    return read_gate(r, index, argument_of(r, value, "Sigmoid"), false);
}

static bool match_rnn(recurrence *r) {
    r->relu = g8_made_by(r->loop, r->hidden->next, "Relu");
    r->op = "RNN";
    r->gate_count = 1;
    return read_gate(r, 0, argument_of(r, r->hidden->next, r->relu ? "Relu" : "Tanh"), false);
}

static g8_carried *carried_with_next(const recurrence *r, g8_id next) {
    for (size_t i = 0; i < r->loop->carried_count; i++)
        if (r->loop->carried[i].next == next && &r->loop->carried[i] != r->hidden)
            return &r->loop->carried[i];
    return NULL;
}

/* c' = forget * c + input * tanh(candidate), and h' = output * tanh(c'). */
static bool match_lstm(recurrence *r) {
    g8_id squashed = G8_NONE, candidate = G8_NONE;
    const g8_id output = factor_beside(r, r->hidden->next, "Tanh", &squashed);
    r->cell = carried_with_next(r, argument_of(r, squashed, "Tanh"));
    const g8_node *sum = r->cell ? g8_made_by(r->loop, r->cell->next, "Add") : NULL;
    r->op = "LSTM";
    r->gate_count = 4;
    for (size_t i = 0; sum && i < 2; i++) {
        const g8_id forget = other_operand(r, sum->inputs[i], "Mul", r->cell->current);
        const g8_id input = factor_beside(r, sum->inputs[1 - i], "Tanh", &candidate);
        if (read_sigmoid(r, 0, input) && read_sigmoid(r, 1, forget) &&
            read_gate(r, 2, argument_of(r, candidate, "Tanh"), false) && read_sigmoid(r, 3, output))
            return true;
    }
    r->cell = NULL;
    return false;
}

static bool is_one_minus(const recurrence *r, g8_id id, g8_id value) {
    const g8_node *difference = g8_made_by(r->loop, id, "Sub");
    float one;
    return difference && difference->inputs[1] == value &&
           g8_is_number(r->loop->emitter.graph, difference->inputs[0], &one) && one == 1.0f;
}

/* A GRU's new state: `update` times one of the old state and the candidate, and the rest of the
 * other. */
typedef struct blend {
    g8_id update, candidate;
    bool keeps_candidate; /* the update gate weighs the candidate, unlike the layer's */
} blend;

/* a * h + b * n, where b is 1 - a or a is 1 - b. */
static bool read_weighted_sum(const recurrence *r, g8_id of_state, g8_id other, blend *found) {
    const g8_id a = other_operand(r, of_state, "Mul", r->hidden->current);
    const g8_id b = factor_beside(r, other, "Tanh", &found->candidate);
    found->keeps_candidate = is_one_minus(r, a, b);
    found->update = found->keeps_candidate ? b : a;
    return found->keeps_candidate || is_one_minus(r, b, a);
}

/* n + z * (h - n), or h + z * (n - h). */
static bool read_interpolation(const recurrence *r, g8_id start, g8_id other, blend *found) {
    g8_id gap = G8_NONE;
    found->update = factor_beside(r, other, "Sub", &gap);
    const g8_node *difference = g8_made_by(r->loop, gap, "Sub");
    if (!difference || difference->inputs[1] != start)
        return false;
    found->keeps_candidate = start == r->hidden->current;
    found->candidate = found->keeps_candidate ? difference->inputs[0] : start;
    return found->keeps_candidate || difference->inputs[0] == r->hidden->current;
}

static bool read_gru_gates(recurrence *r, const blend *found) {
    /* Gate 0 is read last, and then has to agree with the others. */
    if (!read_gate(r, 0, argument_of(r, found->candidate, "Tanh"), true))
        return false;
    r->gates[2] = r->gates[0];
    if (!read_sigmoid(r, 1, found->update) || !read_sigmoid(r, 0, r->gates[2].reset))
        return false;
    /* 1 - sigmoid(x) is sigmoid(-x). */
    r->gates[1].input.negated = r->gates[1].hidden.negated = found->keeps_candidate;
    return r->gates[0].outer == r->gates[2].outer;
}

static bool match_gru(recurrence *r) {
    const g8_node *sum = g8_made_by(r->loop, r->hidden->next, "Add");
    r->op = "GRU";
    r->gate_count = 3;
    for (size_t i = 0; sum && i < 2; i++) {
        blend found = {G8_NONE, G8_NONE, false};
        if ((read_weighted_sum(r, sum->inputs[i], sum->inputs[1 - i], &found) ||
             read_interpolation(r, sum->inputs[i], sum->inputs[1 - i], &found)) &&
            read_gru_gates(r, &found))
            return true;
    }
    return false;
}

/* Whether the step's input and each state have the shape [batch, width] that a layer takes. */
static bool has_rows(const recurrence *r, const g8_tensor *x) {
    const g8_tensor *hidden = g8_probed_shape(r->loop, r->hidden->current);
    const g8_tensor *cell = r->cell ? g8_probed_shape(r->loop, r->cell->current) : hidden;
    return x && cell && x->rank == 2 && x->shape[0] == hidden->shape[0] &&
           g8_same_shape(hidden, cell) && g8_probed_shape(r->loop, r->hidden->final);
}

/* The layer gives only its output and its final state, so nothing else may read the states. */
static bool is_self_contained(const recurrence *r) {
    g8_loop_editor *loop = r->loop;
    bool *ignored = g8_loop_take(loop, loop->carried_count, sizeof *ignored);
    if (!ignored)
        return false;
    ignored[r->hidden - loop->carried] = true;
    if (r->cell)
        ignored[r->cell - loop->carried] = true;
    const bool *needed = g8_find_needed(loop, r->hidden->next, ignored);
    return needed && !needed[r->hidden->current] && !(r->cell && needed[r->cell->current]);
}

/* `inputs` holds the sequence and the products already. */
static void emit_layer(const recurrence *r, const g8_node *named, g8_id *inputs, size_t input_count,
                       g8_attributes own) {
    g8_loop_editor *loop = r->loop;
    g8_emitter *emitter = &loop->emitter;
    g8_carried *states[] = {r->hidden, r->cell};
    const size_t state_count = r->cell ? 2 : 1;
    const g8_id first_axis = g8_emit_integers(emitter, &(int64_t){0}, 1);
    inputs[G8_RECURRENT_LENGTHS] = inputs[G8_RECURRENT_CELL] = G8_NONE;
    for (size_t i = 0; i < state_count; i++)
        inputs[G8_RECURRENT_HIDDEN + i] = g8_emit_node(
            emitter, "Unsqueeze", (g8_id[]){states[i]->initial, first_axis}, 2, (g8_attributes){0});
    const g8_node layer = {.op = g8_find_op(r->op),
                           .name = named->name,
                           .input_count = input_count,
                           .output_count = 1 + state_count,
                           .attributes = own};
    g8_id outputs[3];
    g8_emit_like(loop, &layer, inputs, outputs);
    if (loop->reversed && emitter->status == G8_OK)
        emitter->status = g8_graph_set_attribute(
            emitter->graph, &emitter->graph->nodes[emitter->position - 1],
            &(g8_attribute){"direction", G8_TEXT, strlen("reverse"), "reverse"}, emitter->error);
    for (size_t i = 0; i < state_count; i++)
        g8_take_over(loop, &states[i]->final,
                     g8_emit_node(emitter, "Squeeze", (g8_id[]){outputs[1 + i], first_axis}, 2,
                                  (g8_attributes){0}));
    g8_scan_in(loop, r->hidden->next, outputs[0]);
}

/* One of the layer's products: some gates' channels. */
typedef struct joined_product {
    g8_channels runs[MOST_GATES];
    size_t count;
} joined_product;

static void list_products(const recurrence *r, joined_product *products) {
    for (const gate *sum = r->gates; sum < r->gates + r->gate_count; sum++) {
        joined_product *hidden = &products[sum->resets_first ? 2 : 1];
        products[0].runs[products[0].count++] = sum->input;
        hidden->runs[hidden->count++] = sum->hidden;
    }
}

/* The one attribute "activations" that gives each product its bits; 0 if there is none. */
static int64_t common_activations(const recurrence *r, const joined_product *products) {
    for (size_t p = 0; p < G8_PRODUCTS_PER_DIRECTION && products[p].count; p++) {
        const g8_attributes asked = products[p].runs[0].linear->attributes;
        bool fits = true;
        for (size_t q = 0; q < G8_PRODUCTS_PER_DIRECTION && products[q].count; q++) {
            const g8_node *linear = products[q].runs[0].linear;
            const g8_tensor *weight = g8_slot_of(r->loop, linear, G8_SLOT_WEIGHT);
            fits = fits && g8_product_activations(linear->op, asked, weight) ==
                               g8_activations_of(r->loop, linear);
        }
        if (fits)
            return g8_int_attribute(asked, "activations", 8);
    }
    return 0;
}

/* Of what the input product reads in one step. */
static bool input_has_rows(const recurrence *r, g8_id x, const g8_scanned *outer) {
    const g8_tensor *shape = g8_probed_shape(r->loop, x);
    if (!outer)
        return has_rows(r, shape);
    const g8_tensor *sums = g8_probed_shape(r->loop, outer->whole);
    return shape && shape->rank == 3 && sums->rank == 3 && shape->shape[0] == sums->shape[0] &&
           shape->shape[1] == sums->shape[1] && has_rows(r, g8_probed_shape(r->loop, outer->part));
}

static void extract_gates(const recurrence *r) {
    g8_loop_editor *loop = r->loop;
    joined_product products[G8_PRODUCTS_PER_DIRECTION] = {0};
    list_products(r, products);
    for (size_t p = 0; p < G8_PRODUCTS_PER_DIRECTION && products[p].count; p++)
        if (!g8_can_join_channels(loop, products[p].runs, products[p].count, r->width))
            return;
    const int64_t activations = common_activations(r, products);
    const g8_scanned *outer = r->gates[0].outer;
    const g8_id x = r->gates[0].input.linear->inputs[G8_LAYER_X];
    if (!activations || !input_has_rows(r, x, outer) || !is_self_contained(r))
        return;

    const g8_node *named = r->gates[0].hidden.linear;
    g8_id inputs[G8_RECURRENT_PRODUCTS + G8_PRODUCTS_PER_DIRECTION * G8_SLOTS] = {
        outer ? g8_emit_moved_axis(loop, x, 3, outer->direction.axis, 0) : g8_all_steps(loop, x)};
    loop->emitter.name = named->name;
    size_t count = G8_RECURRENT_PRODUCTS;
    for (size_t p = 0; p < G8_PRODUCTS_PER_DIRECTION && products[p].count; p++, count += G8_SLOTS)
        g8_emit_joined_channels(loop, products[p].runs, products[p].count, r->width,
                                inputs + count);
    const g8_attribute attributes[] = {{"activations", G8_INTS, 1, &activations},
                                       {"nonlinearity", G8_TEXT, strlen("relu"), "relu"}};
    emit_layer(r, named, inputs, count, (g8_attributes){attributes, r->relu ? 2 : 1});
}

/* The node of a GRUCell, LSTMCell or RNNCell that takes the carried values through a step. */
static const g8_node *match_cell(recurrence *r) {
    static const char *const KINDS[][2] = {
        {"GRUCell", "GRU"}, {"LSTMCell", "LSTM"}, {"RNNCell", "RNN"}};
    for (size_t i = 0; i < G8_COUNT(KINDS); i++) {
        const g8_node *cell = g8_made_by(r->loop, r->hidden->next, KINDS[i][0]);
        const bool is_lstm = g8_node_is(cell, "LSTMCell");
        if (!cell || cell->outputs[0] != r->hidden->next ||
            cell->output_count != (is_lstm ? 2U : 1U) ||
            g8_node_input(cell, G8_RECURRENT_LENGTHS) != G8_NONE ||
            g8_node_input(cell, G8_RECURRENT_HIDDEN) != r->hidden->current)
            continue;
        r->op = KINDS[i][1];
        r->cell = is_lstm ? carried_with_next(r, cell->outputs[1]) : NULL;
        if (!is_lstm || (r->cell && g8_node_input(cell, G8_RECURRENT_CELL) == r->cell->current))
            return cell;
    }
    r->cell = NULL;
    return NULL;
}

static void extract_cell(const recurrence *r, const g8_node *cell) {
    g8_loop_editor *loop = r->loop;
    const g8_id x = cell->inputs[G8_RECURRENT_X];
    for (size_t i = G8_RECURRENT_PRODUCTS; i < cell->input_count; i++)
        if (cell->inputs[i] != G8_NONE && loop->values[cell->inputs[i]].dependence != G8_INVARIANT)
            return;
    if (loop->values[x].dependence != G8_MAPPED || !has_rows(r, g8_probed_shape(loop, x)) ||
        !is_self_contained(r))
        return;
    g8_id *inputs = g8_loop_take(loop, cell->input_count, sizeof *inputs);
    if (!inputs)
        return;
    memcpy(inputs, cell->inputs, cell->input_count * sizeof *inputs);
    inputs[G8_RECURRENT_X] = g8_all_steps(loop, x);
    emit_layer(r, cell, inputs, cell->input_count, cell->attributes);
}

void g8_extract_recurrent_layer(g8_loop_editor *loop) {
    for (size_t i = 0; i < loop->carried_count && !loop->may_stop && !loop->changed; i++) {
        const g8_tensor *shape = g8_probed_shape(loop, loop->carried[i].current);
        if (!shape || shape->rank != 2 || !shape->shape[1])
            continue;
        recurrence r = {.loop = loop, .hidden = &loop->carried[i], .width = shape->shape[1]};
        const g8_node *cell = match_cell(&r);
        if (cell)
            extract_cell(&r, cell);
        else if (match_lstm(&r) || match_gru(&r) || match_rnn(&r))
            extract_gates(&r);
    }
}
