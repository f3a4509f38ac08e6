/* Layers take over the transposes, scalings and activations next to them. */
#include "graph/fuse/passes.h"
#include "ops/layers/layers.h"

/* Whether it is a Transpose that has `rank` axes, in this order. `node` may be NULL. */
static bool transposes(const g8_node *node, const int64_t *order, size_t rank) {
    size_t count = 0;
    const int64_t *perm =
        g8_node_is(node, "Transpose") ? g8_ints_attribute(node->attributes, "perm", &count) : NULL;
    bool same = count == rank;
    for (size_t axis = 0; same && axis < rank; axis++)
        same = perm[axis] == order[axis];
    return same;
}

static g8_status set_flag(g8_pass *pass, g8_node *node, const char *name, int64_t value) {
    return g8_set_ints(pass, node, name, &value, 1);
}

static bool has_flag(const g8_node *node, const char *name) {
    return g8_int_attribute(node->attributes, name, 0) != 0;
}

/* The layer takes over the output of the node that alone reads its own. */
static void absorb(g8_pass *pass, g8_node *layer, g8_node *consumer) {
    layer->outputs[0] = consumer->outputs[0];
    pass->uses[layer->outputs[0]].producer = layer;
    consumer->op = NULL;
}

/* The node's first input becomes that of the node before it. */
static void read_past(g8_pass *pass, g8_node *node, const g8_node *before) {
    node->inputs[0] = before->inputs[0];
    pass->uses[before->inputs[0]].count++;
}

typedef struct convolution {
    g8_pass *pass;
    g8_node *node;
    size_t rank, channels;
} convolution;

/* Adds an input of the epilogue, for the caller to fill. */
static g8_status add_channels(const convolution *conv, size_t index, float **values) {
    g8_graph *graph = conv->pass->graph;
    g8_id id;
    G8_TRY(g8_graph_add_constant(graph, conv->node->name,
                                 &(g8_tensor){G8_FLOAT32, 1, {conv->channels}, NULL}, &id,
                                 conv->pass->error));
    *values = graph->values[id].constant.data;
    return g8_graph_set_input(graph, conv->node, index, id, conv->pass->error);
}

/* A number for each channel. */
typedef struct per_channel {
    const float *data; /* NULL if there is none */
    size_t step;
} per_channel;

static g8_status set_channels(const convolution *conv, size_t index, per_channel source) {
    float *values;
    G8_TRY(add_channels(conv, index, &values));
    for (size_t c = 0; c < conv->channels; c++)
        values[c] = source.data[c * source.step];
    return G8_OK;
}

/* The consumer's other operand, if the consumer is this operator and that varies only by channel.
 */
static per_channel operand_of(const convolution *conv, const g8_node *consumer, const char *name) {
    if (!g8_node_is(consumer, name))
        return (per_channel){0};
    const bool first = consumer->inputs[0] == conv->node->outputs[0];
    const g8_tensor *operand = g8_constant(conv->pass->graph, consumer->inputs[first]);
    if (!operand || operand->dtype != G8_FLOAT32 || operand->rank > conv->rank ||
        (!first && g8_node_is(consumer, "PRelu")))
        return (per_channel){0};
    const size_t count = g8_elements(operand);
    const bool by_channel = count == conv->channels && operand->rank + 1 >= conv->rank &&
                            operand->shape[operand->rank + 1 - conv->rank] == count;
    return (per_channel){count == 1 || by_channel ? operand->data : NULL, count > 1};
}

static g8_status absorb_batch_norm(const convolution *conv, g8_node *norm) {
    enum { SCALE, BIAS, MEAN, VARIANCE, COUNT };
    const float *given[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        const g8_tensor *constant = g8_constant(conv->pass->graph, norm->inputs[1 + i]);
        if (!constant || constant->dtype != G8_FLOAT32 || g8_elements(constant) != conv->channels ||
            has_flag(norm, "training_mode"))
            return G8_OK;
        given[i] = constant->data;
    }
    float *multiplier, *shift;
    G8_TRY(add_channels(conv, G8_CONV_MULTIPLIER, &multiplier));
    G8_TRY(add_channels(conv, G8_CONV_SHIFT, &shift));
    const float epsilon = g8_float_attribute(norm->attributes, "epsilon", 1e-5f);
    for (size_t c = 0; c < conv->channels; c++) {
        multiplier[c] = given[SCALE][c] / g8_sqrt(given[VARIANCE][c] + epsilon);
        shift[c] = given[BIAS][c] - given[MEAN][c] * multiplier[c];
    }
    absorb(conv->pass, conv->node, norm);
    return G8_OK;
}

static g8_status absorb_scaling(const convolution *conv) {
    static const float ONE = 1.0f, NOTHING = -0.0f; /* these change no float */
    g8_node *consumer = g8_only_consumer(conv->pass, conv->node);
    if (g8_node_is(consumer, "BatchNormalization"))
        return absorb_batch_norm(conv, consumer);
    const per_channel multiplier = operand_of(conv, consumer, "Mul");
    if (multiplier.data) {
        absorb(conv->pass, conv->node, consumer);
        consumer = g8_only_consumer(conv->pass, conv->node);
    }
    const per_channel shift = operand_of(conv, consumer, "Add");
    if (shift.data)
        absorb(conv->pass, conv->node, consumer);
    if (!multiplier.data && !shift.data)
        return G8_OK;
    G8_TRY(set_channels(conv, G8_CONV_MULTIPLIER,
                        multiplier.data ? multiplier : (per_channel){&ONE, 0}));
    return set_channels(conv, G8_CONV_SHIFT, shift.data ? shift : (per_channel){&NOTHING, 0});
}

static g8_status absorb_activation(const convolution *conv) {
    g8_node *consumer = g8_only_consumer(conv->pass, conv->node);
    const per_channel slope = operand_of(conv, consumer, "PRelu");
    if (slope.data) {
        G8_TRY(set_channels(conv, G8_CONV_SLOPE, slope));
    } else if (g8_node_is(consumer, "LeakyRelu")) {
        const float alpha = g8_float_attribute(consumer->attributes, "alpha", 0.01f);
        G8_TRY(set_channels(conv, G8_CONV_SLOPE, (per_channel){&alpha, 0}));
    } else if (g8_node_is(consumer, "Relu")) {
        G8_TRY(set_flag(conv->pass, conv->node, "relu", 1));
    } else {
        return G8_OK;
    }
    absorb(conv->pass, conv->node, consumer);
    return G8_OK;
}

/* The rank of a convolution's input; 0 for another node, or one that is not fit to be fused. */
static size_t convolution_rank(const g8_pass *pass, const g8_node *node) {
    if (!g8_node_is(node, "Conv") && !g8_node_is(node, "ConvTranspose"))
        return 0;
    const g8_tensor *weight = g8_constant(pass->graph, g8_node_input(node, G8_LAYER_PRODUCT));
    if (!weight || weight->rank < 3 || weight->rank > 4 || node->input_count > G8_CONV_MULTIPLIER ||
        has_flag(node, "relu") || has_flag(node, "channels_last_out"))
        return 0;
    return weight->rank;
}

static g8_status fuse_convolution(g8_pass *pass, g8_node *node) {
    static const int64_t TO_FIRST[2][4] = {{0, 2, 1}, {0, 3, 1, 2}};
    const g8_tensor *weight = g8_constant(pass->graph, node->inputs[G8_LAYER_PRODUCT]);
    const convolution conv = {pass, node, weight->rank, weight->shape[0]};
    const g8_node *before = g8_producer(pass, node->inputs[G8_LAYER_X], node);
    if (transposes(before, TO_FIRST[conv.rank - 3], conv.rank) &&
        !has_flag(node, "channels_last_in")) {
        read_past(pass, node, before);
        G8_TRY(set_flag(pass, node, "channels_last_in", 1));
    }
    G8_TRY(absorb_scaling(&conv));
    return absorb_activation(&conv);
}

/* A recurrent layer between two swaps of batch and time takes the other layout. */
static g8_status fuse_recurrent(g8_pass *pass, g8_node *node) {
    static const int64_t SWAP[] = {1, 0, 2};
    const g8_node *before = g8_producer(pass, node->inputs[G8_RECURRENT_X], node);
    g8_node *after = g8_only_consumer(pass, node);
    const bool has_tape = node->output_count > (g8_node_is(node, "LSTM") ? 3U : 2U);
    if (has_tape || !transposes(before, SWAP, 3) ||
        (!transposes(after, SWAP, 3) && pass->uses[node->outputs[0]].count))
        return G8_OK;
    read_past(pass, node, before);
    if (after)
        absorb(pass, node, after);
    return set_flag(pass, node, "batch_first", !has_flag(node, "batch_first"));
}

/* A Transpose of a Transpose reads the first one's input. */
static g8_status fuse_transposes(g8_pass *pass, g8_node *node) {
    const g8_node *before = g8_producer(pass, node->inputs[0], node);
    if (!g8_node_is(before, "Transpose"))
        return G8_OK;
    size_t rank, first_rank;
    const int64_t *second = g8_ints_attribute(node->attributes, "perm", &rank);
    const int64_t *first = g8_ints_attribute(before->attributes, "perm", &first_rank);
    if (!rank || rank != first_rank || rank > G8_MAX_RANK)
        return G8_OK;
    int64_t both[G8_MAX_RANK];
    for (size_t axis = 0; axis < rank; axis++) {
        if ((uint64_t)second[axis] >= rank)
            return G8_OK;
        both[axis] = first[second[axis]];
    }
    read_past(pass, node, before);
    return g8_set_ints(pass, node, "perm", both, rank);
}

g8_status g8_fuse_into_layers(g8_pass *pass) {
    for (size_t n = 0; n < pass->graph->node_count; n++) {
        g8_node *node = &pass->graph->nodes[n];
        if (convolution_rank(pass, node))
            G8_TRY(fuse_convolution(pass, node));
        else if (g8_node_is(node, "GRU") || g8_node_is(node, "LSTM") || g8_node_is(node, "RNN"))
            G8_TRY(fuse_recurrent(pass, node));
        else if (g8_node_is(node, "Transpose"))
            G8_TRY(fuse_transposes(pass, node));
    }
    return G8_OK;
}
