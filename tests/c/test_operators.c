/* Random nodes, most of them malformed, for every operator without weights. A node is refused with
 * a message, or else it keeps the contract of ops/op.h: it stays within buffers of the exact sizes
 * (which the sanitizers watch), writes all of its outputs, and gives the same bits in place and in
 * every kernel set. G8_TRIALS sets how many sound nodes each operator gets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/dispatch.h"
#include "ops/control/loop.h"
#include "ops/elements.h"
#include "ops/op.h"

enum { MOST_OPERANDS = 5, MOST_ATTRIBUTES = 10, MOST_BYTES = 1 << 18 };

static uint64_t seed = 1;

static size_t draw(size_t choices) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % choices;
}

static int64_t draw_integer(void) {
    static const int64_t EDGES[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, UINT32_MAX,
                                    65536,     -9,        9,         7,         6};
    return draw(12) ? (int64_t)draw(draw(2) ? 3 : 6) - !draw(3) : EDGES[draw(G8_COUNT(EDGES))];
}

static float draw_float(void) {
    const float EDGES[] = {0.0f, -0.0f, 1e-40f, 3e38f, -3e38f, 1e10f, G8_INFINITY, G8_NAN};
    return draw(10) ? (float)draw(14) / 4 - 0.5f : EDGES[draw(G8_COUNT(EDGES))];
}

typedef struct trial {
    const g8_op *op;
    g8_tensor tensors[MOST_OPERANDS], outputs[MOST_OPERANDS];
    g8_tensor shown[MOST_OPERANDS]; /* to `prepare`, which may count only on its value inputs */
    const g8_tensor *inputs[MOST_OPERANDS];
    g8_attribute attributes[MOST_ATTRIBUTES];
    int64_t integers[MOST_ATTRIBUTES][6];
    float floats[MOST_ATTRIBUTES];
    g8_arena arena;
    g8_error error;
    g8_prepare prepare;
} trial;

static void *block_of(size_t bytes, int filling) {
    void *block = malloc(g8_max(bytes, 1));
    if (!block)
        abort();
    return memset(block, filling, bytes);
}

static void draw_shape(const g8_tensor *first, bool is_list, g8_tensor *x) {
    const size_t kind = !first ? 0 : is_list ? 2 + draw(3) : draw(5);
    x->rank = kind == 1 ? first->rank
              : kind    ? draw(6) > 0
              : draw(8) ? draw(5)
                        : draw(G8_MAX_RANK + 1);
    for (size_t axis = 0; axis < x->rank; axis++) {
        x->shape[axis] = draw(16) ? 1 + draw(x->rank > 4 ? 2 : 4) : 0;
        if (kind == 1 && draw(8))
            x->shape[axis] = first->shape[axis];
        else if (kind == 2)
            x->shape[axis] = first->rank << draw(2);
        else if (kind == 3)
            x->shape[axis] = first->rank > 1 && !is_list ? first->shape[1] : 1;
    }
}

static void draw_input(trial *t, size_t index) {
    static const g8_dtype DTYPES[] = {G8_FLOAT32, G8_FLOAT32, G8_FLOAT32, G8_FLOAT32, G8_FLOAT32,
                                      G8_INT64,   G8_INT64,   G8_INT32,   G8_BOOL,    G8_BOOL,
                                      G8_INT8,    G8_UINT8,   G8_INT16,   G8_INT4};
    const bool is_list = g8_is_value_input(t->op, index);
    g8_tensor *x = &t->tensors[index];
    x->dtype = DTYPES[draw(G8_COUNT(DTYPES))];
    if (draw(4))
        x->dtype = is_list || !draw(4) ? G8_INT64 : index ? t->tensors[0].dtype : x->dtype;
    draw_shape(index ? &t->tensors[0] : NULL, is_list, x);
    x->data = block_of(g8_bytes(x), 0);
    for (size_t i = 0; x->dtype != G8_INT4 && i < g8_elements(x); i++)
        g8_store_element(x->data, x->dtype, i,
                         x->dtype == G8_FLOAT32 ? g8_float_bits(draw_float()) : draw_integer());
    t->shown[index] = *x;
    t->shown[index].data = is_list || draw(2) ? x->data : NULL;
    t->inputs[index] = index < t->op->inputs || draw(3) ? &t->shown[index] : NULL;
}

static void draw_attributes(trial *t) {
    static const char *const TEXTS[] = {"reflect", "edge",          "wrap",
                                        "linear",  "CRD",           "add",
                                        "mul",     "max",           "mean",
                                        "tanh",    "SAME_UPPER",    "SAME_LOWER",
                                        "VALID",   "align_corners", "half_pixel_symmetric",
                                        "ceil",    "not_larger",    "not_smaller",
                                        "int64",   "bool",          ""};
    static char names[256];
    strncpy(names, t->op->attributes ? t->op->attributes : "", sizeof names - 1);
    size_t n = 0;
    for (char *name = strtok(names, " "); name; name = strtok(NULL, " ")) {
        const size_t rank = t->tensors[0].rank, spatial = rank > 2 ? g8_min(rank - 2, 3) : 1;
        const size_t counts[] = {1, spatial, spatial, 2 * spatial, g8_min(rank, 6)};
        const char *text = TEXTS[draw(G8_COUNT(TEXTS))];
        t->floats[n] = draw_float();
        for (size_t i = 0; i < G8_COUNT(t->integers[n]); i++)
            t->integers[n][i] = draw_integer();
        const g8_attribute choices[] = {
            {name, G8_TEXT, strlen(text), text},
            {name, G8_FLOATS, 1, &t->floats[n]},
            {name, G8_INTS, counts[draw(G8_COUNT(counts))], t->integers[n]}};
        t->attributes[n] = choices[g8_min(draw(4), 2)];
        n += draw(4) > 0;
    }
    t->prepare.attributes = (g8_attributes){t->attributes, n};
}

/* Returns a digest of the outputs, or 0 for a refusal. Output 0 starts as input `taken`, if any. */
static uint64_t run(const trial *t, const g8_kernels *kernels, int filling, size_t taken) {
    const g8_prepare *prepare = &t->prepare;
    const void *inputs[MOST_OPERANDS] = {0};
    void *outputs[MOST_OPERANDS] = {0};
    for (size_t i = 0; i < prepare->input_count; i++)
        inputs[i] = t->inputs[i] ? t->tensors[i].data : NULL;
    for (size_t i = 0; i < prepare->output_count; i++)
        outputs[i] = block_of(g8_bytes(&t->outputs[i]), filling);
    if (taken < MOST_OPERANDS && inputs[taken] && outputs[0])
        inputs[taken] = memcpy(outputs[0], inputs[taken], g8_bytes(&t->tensors[taken]));
    void *params = memcpy(block_of(prepare->params_size, 0), prepare->params, prepare->params_size);
    g8_fault fault;
    const g8_call call = {.kernels = kernels,
                          .inputs = inputs,
                          .outputs = outputs,
                          .weights = prepare->weights,
                          .scratch = block_of(prepare->scratch, filling),
                          .fault = &fault};
    uint64_t digest = prepare->runner->run(params, &call);
    for (size_t i = 0; i < prepare->output_count; i++) {
        for (size_t at = 0; digest && at < g8_elements(&t->outputs[i]); at++) {
            const int64_t word = g8_load_element(outputs[i], t->outputs[i].dtype, at);
            const bool is_nan =
                t->outputs[i].dtype == G8_FLOAT32 && (word & INT32_MAX) > 0x7f800000;
            digest = digest * 0x100000001b3U + (is_nan ? 0 : 2 * (uint64_t)word);
        }
        free(outputs[i]);
    }
    free(call.scratch);
    free(params);
    return digest;
}

static void check_runs(const trial *t) {
    const uint64_t expected = run(t, &g8_scalar_kernels, 0x11, SIZE_MAX);
    for (size_t set = 0; g8_available_kernels(set); set++)
        if (run(t, g8_available_kernels(set), 0x6e, SIZE_MAX) != expected)
            fail_msg("%s: other bits in %s", t->op->name, g8_available_kernels(set)->name);
    for (size_t i = 0; i < t->prepare.input_count; i++)
        if (t->prepare.overwrites & G8_BIT(i) && run(t, &g8_scalar_kernels, 0, i) != expected)
            fail_msg("%s: other bits in place of input %zu", t->op->name, i);
}

/* Returns whether the node was sound, and had something to compute. */
static bool check_node(trial *t) {
    if ((t->op->pack && t->op->pack(&t->prepare) != G8_OK) ||
        t->op->prepare(&t->prepare) != G8_OK) {
        assert_true(t->error.message[0]);
        return false;
    }
    size_t bytes = 0;
    for (size_t i = 0; i < t->prepare.output_count; i++) {
        if (g8_check_tensor(&t->outputs[i], NULL) != G8_OK)
            return false;
        if (t->outputs[i].dtype != t->tensors[0].dtype && !t->op->changes_dtype)
            fail_msg("%s: its entry must set changes_dtype", t->op->name);
        bytes += g8_bytes(&t->outputs[i]);
        if (t->prepare.views) {
            const g8_view view = t->prepare.views[i];
            assert_non_null(g8_input(&t->prepare, view.input));
            assert_int_equal(t->outputs[i].dtype, t->tensors[view.input].dtype);
            assert_true(view.offset + g8_bytes(&t->outputs[i]) <=
                        g8_bytes(&t->tensors[view.input]));
        }
    }
    if (!bytes || g8_add(bytes, t->prepare.scratch) > MOST_BYTES)
        return false;
    if (!t->prepare.views && !t->outputs[0].data)
        check_runs(t);
    return true;
}

static bool try_operator(const g8_op *op) {
    trial t = {.op = op, .arena.memory = g8_memory_from(&(g8_options){.memory_limit = MOST_BYTES})};
    t.prepare = (g8_prepare){
        .op = op,
        .inputs = t.inputs,
        .input_count =
            op->inputs + draw(1 + g8_min(op->optional_inputs, MOST_OPERANDS - op->inputs)),
        .output_count = op->outputs + draw(1 + g8_min(op->optional_outputs, 2)),
        .kernels = &g8_scalar_kernels,
        .threads = 1,
        .arena = &t.arena,
        .error = &t.error,
        .outputs = t.outputs,
        .runner = &op->runner,
    };
    for (size_t i = 0; i < t.prepare.input_count; i++)
        draw_input(&t, i);
    draw_attributes(&t);
    const bool sound = check_node(&t);
    for (size_t i = 0; i < MOST_OPERANDS; i++)
        free(t.tensors[i].data);
    g8_arena_free(&t.arena);
    return sound;
}

static void any_node_is_refused_or_keeps_the_contract(void **state) {
    (void)state;
    const char *wanted = getenv("G8_TRIALS");
    const size_t trials = wanted ? strtoul(wanted, NULL, 10) : 100;
    for (size_t index = 0; g8_op_at(index); index++) {
        const g8_op *op = g8_op_at(index);
        if (op->products.count || (op->attributes && strstr(op->attributes, "equation")) ||
            !strcmp(op->name, "MatMul") || g8_bounds_loop(op))
            continue;
        size_t sound = 0;
        for (size_t tried = 0; sound < trials && tried < 200 * trials; tried++)
            sound += try_operator(op);
        if (!sound)
            fail_msg("%s: no random node was sound", op->name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_node_is_refused_or_keeps_the_contract)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
