/* Changes a file as a graph, which gets past the decoder far more often than changing bytes does.
 */
#include <math.h>
#include <string.h>

#include "format/file.h"
#include "format/header.h"
#include "fuzz.h"
#include "graph/fuse/fuse.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

enum { LONGEST_LIST = 2 * G8_MAX_RANK + 1, LARGEST_CONSTANT = 4096 };

typedef void mutation(g8_graph *graph, g8_node *node, uint64_t *seed);

static int64_t any_integer(uint64_t *seed) {
    static const int64_t EDGES[] = {15,        16,         17,        63,        64,
                                    65,        1000,       65536,     1 << 30,   INT32_MAX,
                                    INT32_MIN, UINT32_MAX, 1LL << 32, 1LL << 62, INT64_MAX,
                                    INT64_MIN, -INT64_MAX};
    return pick(seed, 4) ? (int64_t)pick(seed, 10) - 3 : EDGES[pick(seed, G8_COUNT(EDGES))];
}

static float any_float(uint64_t *seed) {
    static const float EDGES[] = {0, -0.0f, 1, -1, 0.5f, 2, 1e-30f, 3e38f, 3e9f, INFINITY, NAN};
    return EDGES[pick(seed, G8_COUNT(EDGES))];
}

static size_t any_size(uint64_t *seed) {
    static const size_t EDGES[] = {7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 65, 1 << 20, INT32_MAX};
    return pick(seed, 3) ? pick(seed, 6) : EDGES[pick(seed, G8_COUNT(EDGES))];
}

static g8_dtype any_dtype(uint64_t *seed) {
    return (g8_dtype)(G8_FLOAT32 + pick(seed, pick(seed, 2) ? G8_BOOL : G8_INT4));
}

static g8_id any_value(const g8_graph *graph, uint64_t *seed) {
    return pick(seed, 8) ? (g8_id)pick(seed, graph->value_count) : G8_NONE;
}

static const g8_op *any_operator(uint64_t *seed) {
    size_t count = 0;
    while (g8_op_at(count))
        count++;
    return g8_op_at(pick(seed, count));
}

static void change_operator(g8_graph *graph, g8_node *node, uint64_t *seed) {
    (void)graph;
    node->op = any_operator(seed);
    node->attributes.count = 0;
    node->input_count = g8_min(node->input_count, node->op->inputs + node->op->optional_inputs);
}

static void change_input(g8_graph *graph, g8_node *node, uint64_t *seed) {
    const size_t index = pick(seed, node->input_count + 2);
    if (pick(seed, 16))
        g8_graph_set_input(graph, node, index, any_value(graph, seed), NULL);
    else
        node->guard = any_value(graph, seed);
}

static void change_attribute(g8_graph *graph, g8_node *node, uint64_t *seed) {
    static const char *const WORDS[] = {
        "reflect", "edge",    "wrap",          "constant", "SAME_UPPER", "SAME_LOWER",
        "VALID",   "reverse", "bidirectional", "relu",     "tanh",       "add",
        "mul",     "max",     "mean",          "ij,jk",    "...ii->i",   ""};
    const char *names = node->op->attributes ? node->op->attributes : "";
    const char *start = names + pick(seed, strlen(names));
    while (start > names && start[-1] != ' ')
        start--;
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, " "), start);

    int64_t integers[LONGEST_LIST];
    g8_attribute attribute = {name, G8_INTS, 1 + pick(seed, pick(seed, 8) ? 4 : LONGEST_LIST),
                              integers};
    for (size_t i = 0; i < attribute.count; i++)
        integers[i] = any_integer(seed);
    const g8_attribute *old = g8_find_attribute(node->attributes, name, G8_INTS);
    const float real = any_float(seed);
    const char *word = WORDS[pick(seed, G8_COUNT(WORDS))];
    if (old && old->count && pick(seed, 4)) {
        ((int64_t *)old->data)[pick(seed, old->count)] = integers[0];
        return;
    }
    if (!pick(seed, 6))
        attribute = (g8_attribute){name, G8_FLOATS, 1, &real};
    else if (!pick(seed, 5))
        attribute = (g8_attribute){name, G8_TEXT, strlen(word), word};
    g8_graph_set_attribute(graph, node, &attribute, NULL);
}

static void change_element(const g8_tensor *constant, uint64_t *seed) {
    const size_t width = g8_max(g8_dtype_bits(constant->dtype) / 8, 1);
    const int64_t integer = constant->dtype == G8_BOOL ? (int64_t)pick(seed, 2) : any_integer(seed);
    const float real = any_float(seed);
    if (g8_bytes(constant))
        memcpy((char *)constant->data + width * pick(seed, g8_bytes(constant) / width),
               constant->dtype == G8_FLOAT32 ? (const void *)&real : &integer, width);
}

/* Gives the constant this type and shape, and its old bytes over and over. */
static void recast(g8_graph *graph, g8_id id, g8_tensor changed) {
    static unsigned char bytes[LARGEST_CONSTANT];
    const g8_tensor *old = g8_constant(graph, id);
    const size_t had = g8_bytes(old), mask = changed.dtype == G8_BOOL ? 1 : 255;
    if (g8_bytes(&changed) > sizeof bytes)
        return;
    for (size_t i = 0; i < g8_bytes(&changed); i++)
        bytes[i] = had ? (unsigned char)(((unsigned char *)old->data)[i % had] & mask) : 0;
    changed.data = bytes;
    g8_graph_set_constant(graph, id, &changed, NULL);
}

static void change_constant(g8_graph *graph, g8_node *node, uint64_t *seed) {
    const g8_id id = g8_node_input(node, pick(seed, node->input_count));
    if (!g8_constant(graph, id))
        return;
    g8_tensor changed = *g8_constant(graph, id);
    if (pick(seed, 2)) {
        change_element(&changed, seed);
        return;
    }
    if (!pick(seed, 4))
        changed.dtype = any_dtype(seed);
    else if (!pick(seed, 4))
        changed.rank = pick(seed, G8_MAX_RANK + 1);
    else
        changed.shape[pick(seed, changed.rank)] = any_size(seed);
    recast(graph, id, changed);
}

static void change_port(g8_graph *graph, g8_node *node, uint64_t *seed) {
    (void)node;
    const g8_port_kind kind = pick(seed, 3) ? G8_INPUT : (g8_port_kind)pick(seed, 3);
    if (!graph->port_count[kind])
        return;
    g8_binding *binding = &graph->ports[kind][pick(seed, graph->port_count[kind])];
    const size_t axis = pick(seed, g8_min(binding->port.rank, G8_MAX_RANK));
    if (kind == G8_OUTPUT)
        binding->value = any_value(graph, seed);
    else if (!pick(seed, 6))
        binding->port.dtype = any_dtype(seed);
    else if (!pick(seed, 5))
        binding->port.rank = pick(seed, G8_MAX_RANK + 1);
    else if (!pick(seed, 8))
        binding->port.optional = true;
    else if (!pick(seed, 8))
        binding->next = any_value(graph, seed);
    else
        binding->port.shape[axis] = pick(seed, 2) ? G8_FREE : (int64_t)any_size(seed);
    binding->example[axis] = any_size(seed);
    if (binding->port.shape[axis] == G8_FREE && pick(seed, 2))
        binding->port.axis_names[axis] = "batch";
}

/* Changes one size wherever it stands, or a gate's multiple of it, so that the graph still fits. */
static void change_size(g8_graph *graph, g8_node *node, uint64_t *seed) {
    (void)node;
    const size_t from = 1 + pick(seed, 8), to = any_size(seed) % 100, gates = pick(seed, 2) ? 4 : 1;
    for (g8_id id = 0; id < graph->value_count; id++) {
        g8_tensor changed = graph->values[id].constant;
        for (size_t axis = 0; axis < changed.rank; axis++)
            if (changed.shape[axis] % from == 0 && changed.shape[axis] / from <= gates)
                changed.shape[axis] = changed.shape[axis] / from * to;
        if (changed.data)
            recast(graph, id, changed);
    }
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t i = 0; i < graph->port_count[kind] * G8_MAX_RANK; i++) {
            g8_binding *binding = &graph->ports[kind][i / G8_MAX_RANK];
            if (binding->port.shape[i % G8_MAX_RANK] == (int64_t)from)
                binding->port.shape[i % G8_MAX_RANK] = (int64_t)to;
            if (binding->example[i % G8_MAX_RANK] == from)
                binding->example[i % G8_MAX_RANK] = to;
        }
}

/* Puts any operator, or a copy of the node, between the node and those that read its output. */
static void add_node(g8_graph *graph, g8_node *node, uint64_t *seed) {
    g8_id inputs[LONGEST_LIST], output, between;
    if (!node->output_count || node->input_count > LONGEST_LIST ||
        g8_graph_add_value(graph, "", &between, NULL) != G8_OK)
        return;
    g8_node added = *node;
    if (pick(seed, 4))
        added = (g8_node){.op = any_operator(seed), .name = "", .guard = G8_NONE};
    added.input_count = g8_min(g8_max(added.input_count, added.op->inputs), LONGEST_LIST);
    for (size_t i = 0; i < added.input_count; i++)
        inputs[i] = i && pick(seed, 3) ? g8_node_input(node, i) : between;
    output = node->outputs[0];
    node->outputs[0] = between;
    added.inputs = inputs;
    added.outputs = &output;
    added.output_count = 1;
    g8_graph_insert_node(graph, (size_t)(node - graph->nodes) + 1, &added, NULL);
}

/* A file may hold what only fusing is meant to make. */
static bool fuse(g8_graph *graph) {
    return g8_graph_validate(graph, NULL) == G8_OK && g8_fuse(graph, NULL) == G8_OK;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned first_seed) {
    static mutation *const MUTATIONS[] = {change_operator,  change_input,    change_attribute,
                                          change_attribute, change_constant, change_constant,
                                          change_port,      change_port,     change_size,
                                          add_node,         add_node};
    const g8_memory memory = g8_memory_from(&(g8_options){.memory_limit = MEMORY_LIMIT});
    uint64_t seed = first_seed;
    g8_graph *graph = NULL;
    if (size >= G8_HEADER_SIZE && pick(&seed, 5))
        g8_read_graph(
            data, g8_finish_encoding(&(g8_encoder){data, size, G8_FORMAT_VERSION}, G8_HOLDS_MODEL),
            &memory, &graph, NULL);
    size_t written = 0;
    if (graph && (pick(&seed, 16) || fuse(graph)) && graph->node_count && graph->value_count) {
        mutation *mutate = MUTATIONS[pick(&seed, G8_COUNT(MUTATIONS))];
        mutate(graph, &graph->nodes[pick(&seed, graph->node_count)], &seed);
        if (g8_write_graph(graph, NULL) <= room)
            written = g8_write_graph(graph, data);
    }
    g8_graph_free(graph);
    return written ? written : LLVMFuzzerMutate(data, size, room);
}
