#include <string.h>

#include "fuzz.h"
#include "graph/loops.h"

void *exact_block(size_t bytes) {
    void *block = NULL;
    require(!posix_memalign(&block, G8_ALIGNMENT, bytes) && block, "the fuzzer has memory");
    return memset(block, 0x7B, bytes);
}

void *exact_copy(const void *data, size_t bytes) {
    return data ? memcpy(exact_block(bytes), data, bytes) : NULL;
}

bool same_bits(const g8_tensor *a, const g8_tensor *b) {
    if (a->dtype != b->dtype || !g8_same_shape(a, b))
        return false;
    if (!g8_bytes(a) || !memcmp(a->data, b->data, g8_bytes(a)))
        return true;
    if (a->dtype != G8_FLOAT32)
        return false;
    const uint32_t *first = a->data, *second = b->data, infinity = 0xFF000000u;
    for (size_t i = 0; i < g8_elements(a); i++)
        if (first[i] != second[i] && (first[i] << 1 <= infinity || second[i] << 1 <= infinity))
            return false;
    return true;
}

static bool run_tasks(const g8_prepared *prepared, g8_call call) {
    g8_fault fault;
    void *params = exact_copy(prepared->params, prepared->params_size);
    void *weights = exact_copy(prepared->weights, prepared->weights_size);
    call.weights = weights;
    call.fault = &fault;
    bool ran = true;
    for (call.task = prepared->tasks; ran && call.task-- > 0;) {
        call.scratch = exact_block(prepared->scratch);
        ran = prepared->runner->run(params, &call);
        free(call.scratch);
    }
    free(weights);
    free(params);
    return ran;
}

/* `blocks` has the data of each value so far, and gains that of the node's outputs. */
static bool replay_node(const g8_inference *inference, size_t index, void **blocks, g8_jump *jump) {
    const g8_node *node = &inference->graph->nodes[index];
    const g8_prepared *prepared = &inference->nodes[index];
    if (prepared->scratch > MEMORY_LIMIT)
        return false;
    for (size_t i = 0; i < node->output_count; i++)
        if (g8_bytes(&inference->facts[node->outputs[i]].tensor) > MEMORY_LIMIT)
            return false;
    void **inputs = exact_block(node->input_count * sizeof *inputs);
    void **outputs = exact_block(node->output_count * sizeof *outputs);
    for (size_t i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] == G8_NONE ? NULL : blocks[node->inputs[i]];
    for (size_t i = 0; i < node->output_count; i++) {
        const size_t bytes = g8_bytes(&inference->facts[node->outputs[i]].tensor);
        const g8_view *view = prepared->views ? &prepared->views[i] : NULL;
        void **block = &blocks[node->outputs[i]];
        if (!*block || !g8_bounds_loop(node->op)) { /* a loop's ends keep theirs between steps */
            free(*block);
            *block = view ? exact_copy((char *)inputs[view->input] + view->offset, bytes)
                          : exact_block(bytes);
        }
        outputs[i] = *block;
    }
    const g8_call call = {.kernels = inference->kernels,
                          .inputs = (const void *const *)inputs,
                          .outputs = outputs,
                          .jump = jump};
    const bool ran = prepared->views || run_tasks(prepared, call);
    free(inputs);
    free(outputs);
    return ran;
}

static g8_status infer_with(g8_inference *inference, const g8_tensor *sources, void **blocks) {
    const g8_graph *graph = inference->graph;
    g8_weights *weights;
    G8_TRY(g8_pack_weights(graph, inference->kernels, inference->arena, &weights, NULL));
    inference->weights = weights;
    G8_TRY(g8_inference_start(inference, NULL));
    bool *shape_determining =
        g8_arena_take(inference->arena, graph->value_count, sizeof(bool), NULL);
    if (!shape_determining)
        return G8_ERROR_MEMORY;
    g8_mark_shape_determining(graph, shape_determining);
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; kind != G8_OUTPUT && i < graph->port_count[kind]; i++, sources++) {
            const g8_id id = graph->ports[kind][i].value;
            g8_fact *fact = &inference->facts[id];
            *fact = (g8_fact){!sources->dtype         ? G8_ABSENT
                              : shape_determining[id] ? G8_KNOWN
                                                      : G8_SHAPED,
                              *sources};
            if (!shape_determining[id]) {
                blocks[id] = exact_copy(sources->data, g8_bytes(sources));
                fact->tensor.data = NULL;
            }
        }
    return g8_infer(inference, NULL);
}

void replay(const g8_graph *graph, const g8_kernels *kernels, size_t threads,
            const g8_tensor *sources, const g8_tensor *outputs) {
    g8_arena arena = {.memory = g8_memory_from(&(g8_options){.memory_limit = 4 * MEMORY_LIMIT})};
    g8_inference inference = {graph, kernels, .threads = threads, .arena = &arena};
    void **blocks = calloc(graph->value_count + 1, sizeof *blocks);
    require(blocks, "the fuzzer has memory");
    bool runs = infer_with(&inference, sources, blocks) == G8_OK;
    for (g8_id id = 0; runs && id < graph->value_count; id++)
        if (inference.facts[id].knowledge == G8_KNOWN)
            blocks[id] =
                exact_copy(inference.facts[id].tensor.data, g8_bytes(&inference.facts[id].tensor));
    g8_jump jump = {0};
    for (size_t i = 0; runs && i < graph->node_count;) {
        runs = !inference.nodes[i].pending || replay_node(&inference, i, blocks, &jump);
        i = jump.distance ? g8_other_end(graph, i) : i + 1;
        jump.distance = 0;
    }
    for (size_t i = 0; runs && i < graph->port_count[G8_OUTPUT]; i++) {
        const g8_id id = graph->ports[G8_OUTPUT][i].value;
        g8_tensor output = inference.facts[id].tensor;
        output.data = blocks[id];
        require(same_bits(&output, &outputs[i]),
                "kernel sets, threads, fusing and the memory plan change no bit");
    }
    for (g8_id id = 0; id < graph->value_count; id++)
        free(blocks[id]);
    free(blocks);
    g8_arena_free(&arena);
}
