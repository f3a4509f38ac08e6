#include "graph/simplify/expression.h"

#include <string.h>

/* How many of a GEMM's multiply-adds take as long as one visit to a float in a plain loop. */
static const double GEMM_SPEED = 8;
static const size_t NO_FACTOR = G8_MAX_OPERANDS;

/* The labels of the output and of all factors but two. */
static g8_labels needed_without(const g8_equation *equation, size_t first, size_t second) {
    g8_labels labels = g8_term_labels(&equation->output);
    for (size_t i = 0; i < equation->count; i++)
        if (i != first && i != second)
            labels |= g8_term_labels(&equation->operands[i]);
    return labels;
}

static g8_labels factor_labels(const g8_equation *equation) {
    g8_labels labels = 0;
    for (size_t i = 0; i < equation->count; i++)
        labels |= g8_term_labels(&equation->operands[i]);
    return labels;
}

/* Two factors, or one if `second` is NO_FACTOR, and the size that they give each label. */
typedef struct pair {
    size_t first, second;
    g8_labels wide[2]; /* the labels along which each is not broadcast */
    size_t sizes[G8_LABELS];
} pair;

static void note_sizes(const g8_expression *expression, size_t factor, size_t *sizes,
                       g8_labels *wide) {
    const g8_term *term = &expression->equation.operands[factor];
    for (size_t axis = 0; axis < term->count; axis++) {
        const size_t label = term->labels[axis];
        const size_t size = expression->factors[factor].estimate.shape[axis];
        sizes[label] = g8_max(sizes[label], size);
        *wide |= size > 1 ? g8_label(label) : 0;
    }
}

static pair pair_of(const g8_expression *expression, size_t first, size_t second) {
    pair both = {.first = first, .second = second};
    note_sizes(expression, first, both.sizes, &both.wide[0]);
    if (second != NO_FACTOR)
        note_sizes(expression, second, both.sizes, &both.wide[1]);
    return both;
}

static g8_tensor shape_of(const g8_term *term, const size_t *sizes) {
    g8_tensor tensor = {.dtype = G8_FLOAT32, .rank = term->count};
    for (size_t axis = 0; axis < term->count; axis++)
        tensor.shape[axis] = g8_max(sizes[term->labels[axis]], 1);
    return tensor;
}

g8_tensor g8_expression_shape(const g8_expression *expression) {
    size_t sizes[G8_LABELS] = {0};
    g8_labels wide = 0;
    for (size_t i = 0; i < expression->equation.count; i++)
        note_sizes(expression, i, sizes, &wide);
    return shape_of(&expression->equation.output, sizes);
}

bool g8_is_layer(const g8_expression *expression) {
    const g8_equation *equation = &expression->equation;
    return equation->count == 2 &&
           expression->factors[0].is_constant != expression->factors[1].is_constant &&
           (g8_term_labels(&equation->operands[0]) & g8_term_labels(&equation->operands[1]) &
            ~g8_term_labels(&equation->output));
}

static void remove_factor(g8_expression *expression, size_t factor) {
    const size_t behind = --expression->equation.count - factor;
    memmove(&expression->factors[factor], &expression->factors[factor + 1],
            behind * sizeof(g8_factor));
    memmove(&expression->equation.operands[factor], &expression->equation.operands[factor + 1],
            behind * sizeof(g8_term));
}

/* A diagonal needs equal sizes, which an operand that was being broadcast does not have. */
static bool diagonals_are_square(const g8_term *term, const g8_tensor *estimate) {
    for (size_t axis = 0; axis < term->count; axis++)
        for (size_t other = 0; other < axis; other++)
            if (term->labels[axis] == term->labels[other] &&
                estimate->shape[axis] != estimate->shape[other])
                return false;
    return true;
}

static bool substitute_factor(g8_expression *expression, size_t factor,
                              const g8_expression *source) {
    g8_equation *equation = &expression->equation;
    if (equation->count - 1 + source->equation.count > G8_MAX_OPERANDS)
        return false;
    /* The source's output labels become the consumer's, and its summed ones get unused letters. */
    uint8_t renamed[G8_LABELS];
    memset(renamed, G8_ELLIPSIS, sizeof renamed);
    for (size_t axis = 0; axis < source->equation.output.count; axis++)
        renamed[source->equation.output.labels[axis]] = equation->operands[factor].labels[axis];
    g8_labels taken = needed_without(equation, NO_FACTOR, NO_FACTOR);
    remove_factor(expression, factor);
    for (size_t i = 0; i < source->equation.count; i++) {
        g8_term term = source->equation.operands[i];
        for (size_t axis = 0; axis < term.count; axis++) {
            uint8_t *label = &renamed[term.labels[axis]];
            if (*label == G8_ELLIPSIS && !g8_take_letter(&taken, label))
                return false;
            term.labels[axis] = *label;
        }
        if (!diagonals_are_square(&term, &source->factors[i].estimate))
            return false;
        expression->factors[equation->count] = source->factors[i];
        equation->operands[equation->count++] = term;
    }
    return true;
}

bool g8_substitute(g8_expression *expression, g8_id value, const g8_expression *source) {
    for (size_t i = expression->equation.count; i--;)
        if (expression->factors[i].value == value && !substitute_factor(expression, i, source))
            return false;
    return true;
}

static double volume(const pair *both, g8_labels labels) {
    double count = 1;
    for (size_t label = 0; label < G8_LETTERS; label++)
        if (g8_has_label(labels, label))
            count *= (double)both->sizes[label];
    return count;
}

/* The labels of a pair's product: in the order of the output or of a factor that will meet it,
 * since loops then run along both. False if they are too many. */
static bool product_term(const g8_equation *equation, const pair *both, g8_term *term) {
    g8_labels own = g8_term_labels(&equation->operands[both->first]);
    if (both->second != NO_FACTOR)
        own |= g8_term_labels(&equation->operands[both->second]);
    const g8_labels kept = own & needed_without(equation, both->first, both->second);
    *term = (g8_term){0};
    for (size_t i = 0; equation->count > 2 && i < equation->count; i++)
        if (i != both->first && i != both->second &&
            !(kept & ~g8_term_labels(&equation->operands[i])))
            g8_term_extend(term, &equation->operands[i], kept);
    if (equation->count <= 2)
        return g8_term_extend(term, &equation->output, kept);
    return g8_term_extend(term, &equation->operands[both->first], kept) &&
           g8_term_extend(term, &equation->operands[both->second], kept);
}

static double pair_cost(const g8_expression *expression, const pair *both) {
    g8_term term;
    if (!product_term(&expression->equation, both, &term))
        return G8_IMPOSSIBLE;
    const g8_labels kept = g8_term_labels(&term), left = both->wide[0], right = both->wide[1];
    const g8_labels summed = left & right & ~kept, outer = (left | right) & kept;
    const bool is_gemm = summed && (left & ~right & kept) && (right & ~left & kept);
    return volume(both, left) + volume(both, right) + volume(both, outer) +
           volume(both, outer | summed) / (is_gemm ? GEMM_SPEED : 1);
}

static pair cheapest_pair(const g8_expression *expression, double *cost) {
    pair best = pair_of(expression, 0, expression->equation.count > 1 ? 1 : NO_FACTOR);
    *cost = pair_cost(expression, &best);
    for (size_t second = 2; second < expression->equation.count; second++)
        for (size_t first = 0; first < second; first++) {
            const pair both = pair_of(expression, first, second);
            const double its_cost = pair_cost(expression, &both);
            if (its_cost < *cost) {
                *cost = its_cost;
                best = both;
            }
        }
    return best;
}

/* Replaces the pair with its product, which it also writes if there is a emitter. */
static void multiply_pair(g8_expression *expression, const pair *both, g8_emitter *emitter) {
    g8_equation *equation = &expression->equation, step = {0};
    const size_t members[2] = {both->first, both->second};
    const char *own_name = emitter ? emitter->name : NULL;
    g8_id operands[2];
    for (; step.count < 2 && members[step.count] != NO_FACTOR; step.count++) {
        const g8_factor *factor = &expression->factors[members[step.count]];
        step.operands[step.count] = equation->operands[members[step.count]];
        operands[step.count] = factor->value;
        if (emitter && factor->is_constant) /* the layer is reported under the user's name for it */
            emitter->name = factor->consumer;
    }
    product_term(equation, both, &step.output);
    equation->operands[both->first] = step.output;
    g8_factor *product = &expression->factors[both->first];
    *product = (g8_factor){.value = G8_NONE, .estimate = shape_of(&step.output, both->sizes)};
    if (emitter && g8_use_letters(&step, G8_ELLIPSIS))
        product->value = g8_emit_einsum(emitter, &step, operands);
    if (both->second != NO_FACTOR)
        remove_factor(expression, both->second);
    if (emitter)
        emitter->name = own_name;
}

/* Multiplies until one factor is left, and returns the cost. */
static double multiply_out(g8_expression *expression, g8_emitter *emitter) {
    double total = 0;
    do {
        double cost;
        const pair best = cheapest_pair(expression, &cost);
        if (cost >= G8_IMPOSSIBLE)
            return G8_IMPOSSIBLE;
        total += cost;
        multiply_pair(expression, &best, emitter);
    } while (expression->equation.count > 1);
    return total;
}

double g8_expression_cost(const g8_expression *expression) {
    g8_expression rest = *expression;
    return multiply_out(&rest, NULL);
}

g8_id g8_emit_expression(g8_emitter *emitter, const g8_expression *expression) {
    g8_expression rest = *expression;
    multiply_out(&rest, emitter);
    const g8_term *output = &expression->equation.output;
    int64_t new_axes[G8_MAX_RANK];
    size_t count = 0;
    for (size_t axis = 0; axis < output->count; axis++)
        if (!g8_has_label(factor_labels(&expression->equation), output->labels[axis]))
            new_axes[count++] = (int64_t)axis;
    if (!count)
        return rest.factors[0].value;
    const g8_id inputs[] = {rest.factors[0].value, g8_emit_integers(emitter, new_axes, count)};
    return g8_emit_node(emitter, "Unsqueeze", inputs, 2, (g8_attributes){0});
}
