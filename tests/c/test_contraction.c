/* Einsum on random equations, in buffers of the exact size, and its passes when memory runs out. */
#include "support/graph_builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/simplify/simplify.h"
#include "kernels/dispatch.h"
#include "ops/contraction/equation.h"

enum { LABELS = 4, MOST_OPERANDS = 3, ROUNDS = 400 };

static size_t below(size_t count) {
    static uint32_t state = 1;
    state = state * 1664525U + 1013904223U;
    return (state >> 8) % count;
}

typedef struct problem {
    g8_equation equation; /* its labels are those below LABELS */
    size_t sizes[LABELS];
    g8_tensor operands[MOST_OPERANDS];
} problem;

static problem random_problem(size_t count) {
    static const size_t SIZES[] = {1, 2, 4, 5, 17, 50};
    problem made = {.equation.count = count};
    for (size_t label = 0, volume = 1; label < LABELS; volume *= made.sizes[label++])
        made.sizes[label] = volume < 800 ? SIZES[below(G8_COUNT(SIZES))] : 1 + below(4);
    g8_labels used = 0;
    for (size_t i = 0; i < count; i++) {
        g8_term *term = &made.equation.operands[i];
        g8_tensor *operand = &made.operands[i];
        *operand = (g8_tensor){.dtype = G8_FLOAT32, .rank = below(4)};
        for (; term->count < operand->rank; term->count++) {
            term->labels[term->count] = (uint8_t)below(LABELS);
            operand->shape[term->count] = made.sizes[term->labels[term->count]];
        }
        float *data = operand->data = malloc(g8_bytes(operand));
        for (size_t at = 0; at < g8_elements(operand); at++)
            data[at] = (float)below(2001) / 1000.0f - 1.0f;
        used |= g8_term_labels(term);
    }
    for (size_t turn = 0; turn < 5; turn++)
        g8_term_extend(&made.equation.output, &(g8_term){1, {(uint8_t)below(LABELS)}}, used);
    for (size_t label = 0; label < LABELS; label++)
        made.sizes[label] = g8_has_label(used, label) ? made.sizes[label] : 1;
    return made;
}

static size_t place(const problem *task, const g8_term *term, const size_t *index) {
    size_t at = 0;
    for (size_t axis = 0; axis < term->count; axis++)
        at = at * task->sizes[term->labels[axis]] + index[term->labels[axis]];
    return at;
}

/* Each term may be off by `error`. */
static void expect_result(const problem *task, const float *actual, size_t count, double error) {
    double *expected = calloc(count, sizeof *expected);
    const size_t turns = task->sizes[0] * task->sizes[1] * task->sizes[2] * task->sizes[3];
    for (size_t turn = 0; turn < turns; turn++) {
        size_t index[LABELS];
        for (size_t label = 0, rest = turn; label < LABELS; rest /= task->sizes[label++])
            index[label] = rest % task->sizes[label];
        double term = 1;
        for (size_t i = 0; i < task->equation.count; i++)
            term *= ((const float *)task->operands[i]
                         .data)[place(task, &task->equation.operands[i], index)];
        expected[place(task, &task->equation.output, index)] += term;
    }
    for (size_t at = 0; at < count; at++)
        assert_true(fabs(actual[at] - expected[at]) <= error * (double)turns / (double)count);
    free(expected);
}

static g8_prepare prepared(const char *op, const problem *task, const g8_kernels *kernels,
                           g8_tensor *output) {
    const g8_equation_text text = g8_print_equation(&task->equation);
    const g8_attribute equation = {"equation", G8_TEXT, strlen(text.text), text.text};
    const g8_tensor *inputs[] = {&task->operands[0], &task->operands[1], &task->operands[2]};
    g8_prepare prepare = {.op = g8_find_op(op),
                          .attributes = {&equation, 1},
                          .inputs = inputs,
                          .input_count = task->equation.count,
                          .output_count = 1,
                          .kernels = kernels,
                          .threads = 1,
                          .arena = &built_graph->arena,
                          .outputs = output,
                          .tasks = 1};
    assert_int_equal(prepare.op->prepare(&prepare), G8_OK);
    return (g8_prepare){.op = prepare.op, .params = prepare.params, .scratch = prepare.scratch};
}

static void check(const char *op, const problem *task, const g8_kernels *kernels, double error) {
    g8_tensor output;
    const g8_prepare prepare = prepared(op, task, kernels, &output);
    void *result = malloc(g8_bytes(&output));
    void *scratch = aligned_alloc(G8_ALIGNMENT, g8_round_up(prepare.scratch + 1, G8_ALIGNMENT));
    const void *inputs[] = {task->operands[0].data, task->operands[1].data, task->operands[2].data};
    const g8_call call = {
        .kernels = kernels, .inputs = inputs, .outputs = &result, .scratch = scratch};
    assert_true(prepare.op->runner.run(prepare.params, &call));
    expect_result(task, result, g8_elements(&output), error);
    free(scratch);
    free(result);

    problem smaller = *task;
    const size_t label = below(LABELS), size = 1 + below(task->sizes[label]);
    for (size_t i = 0; i < task->equation.count; i++)
        for (size_t axis = 0; axis < task->operands[i].rank; axis++)
            if (task->equation.operands[i].labels[axis] == label)
                smaller.operands[i].shape[axis] = size;
    assert_true(prepared(op, &smaller, kernels, &output).scratch <= prepare.scratch);
}

static void einsums_are_right_and_keep_within_their_scratch(void **state) {
    (void)state;
    for (size_t round = 0; round < ROUNDS; round++) {
        const problem task = random_problem(round % 2 ? 2 : 1 + below(MOST_OPERANDS));
        for (size_t set = 0; g8_available_kernels(set); set++) {
            check("Einsum", &task, g8_available_kernels(set), 1e-5);
            if (task.equation.count == 2)
                check("IntegerEinsum", &task, g8_available_kernels(set), 1e-2);
        }
        for (size_t i = 0; i < task.equation.count; i++)
            free(task.operands[i].data);
    }
}

static void *allocate_a_few(void *left, size_t bytes) {
    return (*(size_t *)left)-- == 0 ? NULL : malloc(bytes);
}

static void release(void *context, void *block) {
    (void)context;
    free(block);
}

static g8_id einsum(const char *equation, g8_id first, g8_id second) {
    return add_attribute(NODE("Einsum", first, second),
                         (g8_attribute){"equation", G8_TEXT, strlen(equation), equation});
}

static void the_passes_report_each_failed_allocation(void **state) {
    static size_t left;
    const g8_memory memory = g8_memory_from(&(g8_options){{allocate_a_few, release, &left}, 0, 0});
    g8_status status = G8_ERROR_MEMORY;
    for (size_t granted = 0; status != G8_OK; granted++) {
        free_graph(state);
        left = SIZE_MAX;
        assert_int_equal(g8_graph_create(&memory, &built_graph, NULL), G8_OK);
        const g8_id x = add_input(G8_FREE);
        const g8_id square = add_constant((g8_tensor){G8_FLOAT32, 2, {6, 6}, NULL});
        const g8_id pairs = einsum("bfgd,fg->bfgd", einsum("bfd,bgd->bfgd", x, x), square);
        const g8_id sums = NODE("ReduceSum", pairs, add_integer(1));
        const g8_id block = add_constant((g8_tensor){G8_FLOAT32, 3, {6, 4, 2}, NULL});
        const g8_id scaled = einsum("b...gd,gdo->b...gdo", sums, block);
        finish_graph(NODE("Add", einsum("...gdo,gdo->...", scaled, block), add_number(1)));
        left = granted;
        status = g8_simplify(built_graph, NULL);
        assert_true(status == G8_OK || status == G8_ERROR_MEMORY);
        assert_true(status != G8_OK || granted > 10);
    }
    left = SIZE_MAX;
    assert_int_equal(g8_graph_validate(built_graph, NULL), G8_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(einsums_are_right_and_keep_within_their_scratch),
        GRAPH_TEST(the_passes_report_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
