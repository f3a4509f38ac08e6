#include "kernels/cortex_m/set.h"

#include "firmware/kernel_usage.h"

#include "ops/elements.h"

/* A kernel takes no context, so its calls are recorded by thread. NULL while a model is planned. */
static _Thread_local g8_kernel_usage *current;

static void note(size_t entry, uint64_t multiply_adds) {
    if (!current)
        return;
    current->called[entry] = true;
    current->multiply_adds += multiply_adds;
}

static uint64_t work_of(const g8_matrix *matrix, size_t rows) {
    return (uint64_t)rows * matrix->inputs * matrix->outputs;
}

#define G8_RECORD_VOID(id, body, parameters, arguments, work)                                      \
    static void recording_##id parameters {                                                        \
        note(G8_ENTRY_##id, work);                                                                 \
        body arguments;                                                                            \
    }
#define G8_RECORD_VALUE(id, body, type, parameters, arguments)                                     \
    static type recording_##id parameters {                                                        \
        note(G8_ENTRY_##id, 0);                                                                    \
        return body arguments;                                                                     \
    }

// clang-format off
#define G8_RECORD_SIZE(id, body) G8_RECORD_VALUE(id, body, size_t, (size_t a, size_t b), (a, b))
#define G8_RECORD_PACKED_SIZE(id, body) G8_RECORD_VALUE(id, body, size_t, \
    (size_t a, size_t b, size_t c), (a, b, c))
#define G8_RECORD_SKIP(id, body) G8_RECORD_VALUE(id, body, const void *, \
    (const void *a, size_t b, size_t c), (a, b, c))
#define G8_RECORD_ROUND(id, body) G8_RECORD_VALUE(id, body, float, \
    (const float *a, size_t b, int32_t c, int16_t *d), (a, b, c, d))
#define G8_RECORD_PACK(id, body) G8_RECORD_VOID(id, body, \
    (const int8_t *a, size_t b, size_t c, void *d), (a, b, c, d), 0)
#define G8_RECORD_UNPACK(id, body) G8_RECORD_VOID(id, body, \
    (const void *a, size_t b, size_t c, int8_t *d), (a, b, c, d), 0)
#define G8_RECORD_QUANTIZE(id, body) G8_RECORD_VOID(id, body, \
    (const float *const *a, size_t b, g8_quantizer c, const g8_rows *d), (a, b, c, d), 0)
#define G8_RECORD_CLEAN(id, body) G8_RECORD_VOID(id, body, \
    (const float *a, const float *b, size_t c, float *d), (a, b, c, d), 0)
#define G8_RECORD_MULTIPLY(id, body) G8_RECORD_VOID(id, body, \
    (const g8_gemm *a), (a), work_of(&a->matrix, a->rows.count))
#define G8_RECORD_MULTIPLY_SPARSE_8(id, body) G8_RECORD_VOID(id, body, \
    (const g8_gemm *a), (a), (uint64_t)a->rows.count * kept_weights(&a->matrix, 8))
#define G8_RECORD_MULTIPLY_SPARSE_4(id, body) G8_RECORD_VOID(id, body, \
    (const g8_gemm *a), (a), (uint64_t)a->rows.count * kept_weights(&a->matrix, 4))
#define G8_RECORD_JOIN(id, body) G8_RECORD_VOID(id, body, (const g8_planes *a, float *b), (a, b), 0)
#define G8_RECORD_MULTIPLY_FLOAT(id, body) G8_RECORD_VOID(id, body, \
    (const g8_matrix *a, const float *const *b, size_t c, float *d, size_t e), \
    (a, b, c, d, e), work_of(a, c))
#define G8_RECORD_DEPTHWISE(id, body) G8_RECORD_VOID(id, body, \
    (const g8_matrix *a, const g8_taps *b, const float *const *c, size_t d, float *e, size_t f), \
    (a, b, c, d, e, f), work_of(a, d))
#define G8_RECORD_WEIGHT_ONLY(id, body) G8_RECORD_VOID(id, body, \
    (const g8_weight_only *a), (a), work_of(&a->matrix, a->count))
#define G8_RECORD_FINISH(id, body) G8_RECORD_VOID(id, body, \
    (const g8_epilogue *a, float *b, size_t c, size_t d, size_t e), (a, b, c, d, e), 0)
#define G8_RECORD_MOVE_ROWS(id, body) G8_RECORD_VOID(id, body, \
    (const float *a, size_t b, size_t c, size_t d, float *e, size_t f), (a, b, c, d, e, f), 0)
#define G8_RECORD_BUTTERFLIES(id, body) G8_RECORD_VOID(id, body, (const g8_butterflies *a), (a), 0)
#define G8_RECORD_COMPLEX_PRODUCT(id, body) G8_RECORD_VOID(id, body, \
    (const g8_complex_product *a), (a), 0)
#define G8_RECORD_COMPLEX_COPY(id, body) G8_RECORD_VOID(id, body, (const g8_complex_copy *a), (a), 0)
#define G8_RECORD_STEP(id, body) G8_RECORD_VOID(id, body, (const g8_cell_step *a), (a), 0)
#define G8_RECORD_UNARY(id, body) G8_RECORD_VOID(id, body, \
    (const float *a, float *b, size_t c), (a, b, c), 0)
#define G8_RECORD_BINARY(id, body) G8_RECORD_VOID(id, body, (const g8_binary_operands *a), (a), 0)
#define G8_RECORD_REDUCE(id, body) G8_RECORD_VOID(id, body, \
    (const float *a, size_t b, size_t c, size_t d, float *e), (a, b, c, d, e), 0)
// clang-format on

#define G8_DEFINE_RECORDING(id, member, body, signature) G8_RECORD_##signature(id, body)
#define G8_POINT_AT_RECORDING(id, member, body, signature) .member = recording_##id,
#define G8_NAME_ENTRY(id, member, body, signature) {#member, #body},

G8_ENTRIES(G8_DEFINE_RECORDING)

_Static_assert(sizeof(g8_kernels) - offsetof(g8_kernels, products) ==
                   G8_ENTRY_COUNT * sizeof(void (*)(void)),
               "list each function of g8_kernels in firmware/kernel_entries.h");

const g8_kernels g8_firmware_kernels = {.name = "firmware",
                                        .panel = G8_PANEL,
                                        .row_unit = G8_CHUNK,
                                        .most_rows = G8_ROWS_AT_ONCE,
                                        .block_costs = {100, 50, 112, 56}, /* in flash */
                                        G8_ENTRIES(G8_POINT_AT_RECORDING)};

static const char *const NAMES[][2] = {G8_ENTRIES(G8_NAME_ENTRY)};

const char *g8_entry_member(size_t entry) {
    return NAMES[entry][0];
}

const char *g8_entry_body(size_t entry) {
    return NAMES[entry][1];
}

static bool is_free_integer(const g8_fact *fact) {
    return fact->knowledge == G8_SHAPED && fact->tensor.dtype != G8_FLOAT32;
}

bool g8_takes_integers(const g8_plan *plan, const g8_node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != G8_NONE && is_free_integer(&plan->inference.facts[node->inputs[i]]))
            return true;
    return false;
}

/* Zeros, but for known values, and for integers, which are all `integer`. */
static g8_status make_operands(const g8_plan *plan, const g8_id *ids, size_t count, int64_t integer,
                               g8_arena *arena, void ***operands, g8_error *error) {
    *operands = g8_arena_take(arena, count, sizeof **operands, error);
    if (!*operands)
        return G8_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const g8_fact *fact = ids[i] == G8_NONE ? NULL : &plan->inference.facts[ids[i]];
        if (!fact || fact->knowledge == G8_ABSENT)
            continue;
        void *data = fact->tensor.data;
        if (!data)
            data = g8_arena_take(arena, g8_bytes(&fact->tensor), 1, error);
        if (!data)
            return G8_ERROR_MEMORY;
        for (size_t at = 0; is_free_integer(fact) && at < g8_elements(&fact->tensor); at++)
            g8_store_element(data, fact->tensor.dtype, at, integer);
        (*operands)[i] = data;
    }
    return G8_OK;
}

/* A refusal is no failure here: another integer will get further. */
static g8_status try_node(const g8_plan *plan, size_t index, int64_t integer, g8_arena *arena,
                          g8_kernel_usage *usage, g8_error *error) {
    const g8_node *node = &plan->inference.graph->nodes[index];
    const g8_prepared *prepared = &plan->inference.nodes[index];
    void **inputs, **outputs;
    G8_TRY(make_operands(plan, node->inputs, node->input_count, integer, arena, &inputs, error));
    G8_TRY(make_operands(plan, node->outputs, node->output_count, 0, arena, &outputs, error));
    g8_fault fault;
    g8_call call = {.kernels = &g8_firmware_kernels,
                    .inputs = (const void *const *)inputs,
                    .outputs = outputs,
                    .weights = prepared->weights,
                    .scratch = g8_arena_take(arena, prepared->scratch, 1, error),
                    .fault = &fault};
    if (!call.scratch)
        return G8_ERROR_MEMORY;
    current = usage;
    while (call.task < prepared->tasks && prepared->runner->run(prepared->params, &call))
        call.task++;
    current = NULL;
    return G8_OK;
}

/* The integers to try are 0, 1 and each size of the first input, which gives full lengths. */
static size_t list_integers(const g8_plan *plan, const g8_node *node, size_t *integers) {
    size_t count = 0;
    integers[count++] = 0;
    if (!g8_takes_integers(plan, node))
        return count;
    integers[count++] = 1;
    const g8_tensor *first =
        node->inputs[0] == G8_NONE ? NULL : &plan->inference.facts[node->inputs[0]].tensor;
    for (size_t axis = 0; first && axis < first->rank; axis++)
        integers[count++] = first->shape[axis];
    return count;
}

g8_status g8_record_kernel_usage(const g8_plan *plan, size_t step, g8_kernel_usage *usage,
                                 g8_error *error) {
    size_t integers[2 + G8_MAX_RANK];
    const size_t index = plan->steps[step];
    const size_t count = list_integers(plan, &plan->inference.graph->nodes[index], integers);
    const uint64_t before = usage->multiply_adds;
    uint64_t most = before;
    g8_status status = G8_OK;
    for (size_t i = 0; status == G8_OK && i < count; i++) {
        g8_arena arena = {.memory = plan->inference.arena->memory};
        usage->multiply_adds = before;
        status = try_node(plan, index, (int64_t)integers[i], &arena, usage, error);
        most = usage->multiply_adds > most ? usage->multiply_adds : most;
        g8_arena_free(&arena);
    }
    usage->multiply_adds = most;
    return status;
}
