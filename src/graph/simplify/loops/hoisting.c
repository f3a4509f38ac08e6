/* A product over all steps at once reads its weights once, and fills whole tiles. A row has the
 * same bits in any batch, so these rewrites change none. */
#include "graph/simplify/loops/editor.h"
#include "ops/elementwise/formula.h"
#include "ops/layers/layers.h"

/* How an operator that is not element-wise takes one more axis in front of its first input. */
typedef struct mapping_rule {
    const char *names;
    bool has_axis; /* the attribute; where it counts from the front, it moves up */
    int default_axis;
    size_t axes_input; /* the same for an input that lists axes; or 0 */
} mapping_rule;

static const mapping_rule RULES[] = {
    {"Linear Embedding Identity", false, 0, 0},
    {"Split Concat", true, 0, 0},
    {"Softmax LogSoftmax LayerNormalization RMSNormalization", true, -1, 0},
    {"Squeeze Unsqueeze", false, 0, 1},
    {"Slice", false, 0, 3},
};

static const mapping_rule *rule_for(const g8_op *op) {
    for (size_t i = 0; i < G8_COUNT(RULES); i++)
        if (g8_lists_word(RULES[i].names, op->name))
            return &RULES[i];
    return NULL;
}

static bool is_mapped(const g8_loop_editor *loop, g8_id id) {
    return id < loop->value_count && loop->values[id].dependence == G8_MAPPED;
}

static bool input_can_map(const g8_loop_editor *loop, const g8_node *node, size_t index) {
    const g8_id id = node->inputs[index];
    if (g8_is_element_wise(node->op)) /* the steps' axes must meet when it broadcasts */
        return !is_mapped(loop, id) ||
               g8_probed_shape(loop, id)->rank == g8_probed_shape(loop, node->outputs[0])->rank;
    return is_mapped(loop, id) == (index == 0 || g8_node_is(node, "Concat"));
}

bool g8_can_map(const g8_loop_editor *loop, const g8_node *node) {
    const mapping_rule *rule = rule_for(node->op);
    if ((!rule && !g8_is_element_wise(node->op)) || node->guard != loop->nodes[loop->begin].guard)
        return false;
    /* A step that is not run may hold an index that is out of range. */
    if (loop->may_stop && g8_node_is(node, "Embedding"))
        return false;
    const g8_id axes = rule && rule->axes_input ? g8_node_input(node, rule->axes_input) : G8_NONE;
    if (rule && rule->axes_input && !g8_constant(loop->emitter.graph, axes))
        return false;
    for (size_t i = 0; i < node->output_count; i++) {
        const g8_tensor *shape = g8_probed_shape(loop, node->outputs[i]);
        if (!shape || shape->rank == G8_MAX_RANK)
            return false;
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (!input_can_map(loop, node, i))
            return false;
    return true;
}

static g8_id emit_later_axes(g8_loop_editor *loop, g8_id listed) {
    const g8_tensor *axes = g8_constant(loop->emitter.graph, listed);
    int64_t moved[G8_MAX_RANK];
    const size_t count = g8_min(g8_elements(axes), G8_MAX_RANK);
    for (size_t i = 0; i < count; i++)
        moved[i] = g8_integer_at(axes, i) + (g8_integer_at(axes, i) >= 0);
    return g8_emit_integers(&loop->emitter, moved, count);
}

static g8_id all_steps_of_operand(g8_loop_editor *loop, g8_id id) {
    if (!is_mapped(loop, id))
        return id;
    const g8_scanned *sequence = g8_sequence_of(loop, id);
    if (loop->values[id].all_steps == G8_NONE && sequence)
        loop->values[id].all_steps =
            g8_emit_moved_axis(loop, sequence->whole, g8_probed_shape(loop, id)->rank + 1,
                               sequence->direction.axis, 0);
    return loop->values[id].all_steps;
}

static void map_node(g8_loop_editor *loop, const g8_node *node) {
    g8_id *inputs = g8_loop_take(loop, node->input_count + node->output_count, sizeof *inputs);
    if (!inputs)
        return;
    for (size_t i = 0; i < node->input_count; i++)
        inputs[i] = all_steps_of_operand(loop, node->inputs[i]);
    const mapping_rule *rule = rule_for(node->op);
    if (rule && rule->axes_input)
        inputs[rule->axes_input] = emit_later_axes(loop, inputs[rule->axes_input]);
    g8_id *outputs = inputs + node->input_count;
    g8_emit_like(loop, node, inputs, outputs);
    for (size_t i = 0; i < node->output_count; i++)
        loop->values[node->outputs[i]].all_steps = outputs[i];
    g8_emitter *emitter = &loop->emitter;
    if (rule && rule->has_axis && emitter->status == G8_OK) {
        int64_t axis = g8_int_attribute(node->attributes, "axis", rule->default_axis);
        axis += axis >= 0;
        emitter->status =
            g8_graph_set_attribute(emitter->graph, &emitter->graph->nodes[emitter->position - 1],
                                   &(g8_attribute){"axis", G8_INTS, 1, &axis}, emitter->error);
    }
}

/* It maps every mapped node up to the value's, and leaves those that nothing reads to pruning. */
g8_id g8_all_steps(g8_loop_editor *loop, g8_id value) {
    const g8_node *last = loop->values[value].producer;
    for (const g8_node *node = &loop->nodes[loop->begin + 1]; node <= last; node++)
        if (is_mapped(loop, node->outputs[0]) &&
            loop->values[node->outputs[0]].all_steps == G8_NONE)
            map_node(loop, node);
    return all_steps_of_operand(loop, value);
}

static g8_id emit_reversed(g8_loop_editor *loop, g8_id all_steps) {
    static const int64_t SLICE[] = {-1, INT64_MIN, 0, -1}; /* start, end, axis and step */
    g8_id inputs[1 + G8_COUNT(SLICE)] = {all_steps};
    for (size_t i = 0; i < G8_COUNT(SLICE); i++)
        inputs[1 + i] = g8_emit_integers(&loop->emitter, &SLICE[i], 1);
    return g8_emit_node(&loop->emitter, "Slice", inputs, G8_COUNT(inputs), (g8_attributes){0});
}

static void hoist_stack(g8_loop_editor *loop, g8_scanned *stack) {
    g8_id all_steps = g8_all_steps(loop, stack->part);
    if (stack->direction.reversed != loop->reversed)
        all_steps = emit_reversed(loop, all_steps);
    const size_t rank = g8_probed_shape(loop, stack->whole)->rank;
    g8_take_over(loop, &stack->whole,
                 g8_emit_moved_axis(loop, all_steps, rank, 0, stack->direction.axis));
}

/* A product gains most. Element-wise work saves a call in each step, unless it broadcasts: then all
 * its steps would take more memory than their inputs. */
static bool is_worth_hoisting(const g8_loop_editor *loop, const g8_node *node) {
    const g8_tensor *result = g8_probed_shape(loop, node->outputs[0]);
    for (size_t i = 0; g8_is_element_wise(node->op) && i < node->input_count; i++)
        if (is_mapped(loop, node->inputs[i]) &&
            g8_same_shape(g8_probed_shape(loop, node->inputs[i]), result))
            return true;
    return node->op->products.count;
}

void g8_hoist_mapped(g8_loop_editor *loop) {
    for (g8_scanned *stack = loop->stacks; stack < loop->stacks + loop->stack_count; stack++)
        if (!loop->may_stop && is_mapped(loop, stack->part) && g8_probed_shape(loop, stack->whole))
            hoist_stack(loop, stack);
    for (size_t n = loop->begin + 1; n < loop->end && loop->emitter.status == G8_OK; n++) {
        const g8_id value = loop->nodes[n].outputs[0];
        if (is_mapped(loop, value) && is_worth_hoisting(loop, &loop->nodes[n]))
            g8_scan_in(loop, value, g8_all_steps(loop, value));
    }
}

static bool can_sink(const g8_loop_editor *loop, const g8_scanned *stack, const g8_node *linear) {
    const g8_tensor *shape = g8_probed_shape(loop, stack->whole);
    if (!linear || !shape || loop->values[stack->part].uses != 1 ||
        g8_int_attribute(linear->attributes, "groups", 0) || stack->direction.axis == -1 ||
        stack->direction.axis == (int64_t)shape->rank - 1)
        return false;
    for (size_t i = G8_LAYER_PRODUCT; i < linear->input_count; i++)
        if (linear->inputs[i] != G8_NONE &&
            loop->values[linear->inputs[i]].dependence != G8_INVARIANT)
            return false;
    return true;
}

void g8_sink_product(g8_loop_editor *loop) {
    g8_emitter *emitter = &loop->emitter;
    g8_graph *graph = emitter->graph;
    for (g8_scanned *stack = loop->stacks; stack < loop->stacks + loop->stack_count; stack++) {
        const g8_node *linear = g8_made_by(loop, stack->part, "Linear");
        if (loop->may_stop || emitter->status != G8_OK || !can_sink(loop, stack, linear))
            continue;
        const size_t after = g8_other_end(graph, emitter->position) + 1;
        emitter->status = g8_graph_insert_node(graph, after, linear, emitter->error);
        if (emitter->status != G8_OK)
            return;
        g8_node *sunk = &graph->nodes[after];
        sunk->guard = loop->nodes[loop->begin].guard;
        sunk->outputs[0] = stack->whole;
        stack->part = linear->inputs[G8_LAYER_X];
        emitter->status = g8_graph_add_value(graph, linear->name, &stack->whole, emitter->error);
        sunk->inputs[G8_LAYER_X] = stack->whole;
        loop->changed = true;
    }
}
