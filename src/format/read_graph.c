#include <string.h>

#include "format/constants.h"
#include "format/file.h"
#include "format/header.h"

enum { MOST_ATTRIBUTES = 64 };

typedef struct parser {
    g8_decoder decoder;
    g8_graph *graph;
    g8_arena scratch; /* a node's lists, until the builder has copied them */
    size_t value_count;
} parser;

/* NULL once the decoder has failed. */
static void *take(parser *parse, size_t count, size_t size) {
    if (parse->decoder.status != G8_OK)
        return NULL;
    void *items = g8_arena_take(&parse->scratch, count, size, parse->decoder.error);
    if (!items)
        parse->decoder.status = G8_ERROR_MEMORY;
    return items;
}

static g8_id get_id(parser *parse) {
    const uint64_t number = g8_get_number(&parse->decoder, parse->value_count);
    return number ? (g8_id)(number - 1) : G8_NONE;
}

static g8_id *get_ids(parser *parse, size_t *count, const char *items) {
    *count = g8_get_count(&parse->decoder, G8_MANY, items);
    g8_id *ids = take(parse, *count, sizeof *ids);
    for (size_t i = 0; ids && i < *count; i++)
        ids[i] = get_id(parse);
    return ids;
}

static g8_attribute get_attribute(parser *parse) {
    g8_decoder *decoder = &parse->decoder;
    g8_attribute attribute = {.name = g8_get_text(decoder)};
    attribute.type = (g8_attribute_type)g8_get_number(decoder, G8_TEXT);
    if (attribute.type == G8_TEXT) {
        attribute.data = g8_get_text(decoder);
        attribute.count = strlen(attribute.data);
        return attribute;
    }
    attribute.count = g8_get_count(decoder, G8_MAX_ELEMENTS, "numbers in an attribute");
    if (attribute.type == G8_FLOATS) {
        attribute.data = g8_get_bytes(decoder, g8_attribute_bytes(&attribute));
    } else if (attribute.type == G8_INTS) {
        int64_t *numbers = take(parse, attribute.count, sizeof *numbers);
        for (size_t i = 0; numbers && i < attribute.count; i++)
            numbers[i] = g8_get_signed(decoder);
        attribute.data = numbers;
    } else {
        g8_fail_decoding(decoder, "an attribute has no type");
    }
    return attribute;
}

static g8_status read_node(parser *parse) {
    g8_decoder *decoder = &parse->decoder;
    G8_TRY(g8_arena_rewind(&parse->scratch, 0, decoder->error));
    const char *op = g8_get_text(decoder);
    g8_node node = {.op = g8_find_op(op), .origin = parse->graph->node_count};
    node.name = g8_get_text(decoder);
    node.inputs = get_ids(parse, &node.input_count, "inputs of a node");
    node.outputs = get_ids(parse, &node.output_count, "outputs of a node");
    node.guard = get_id(parse);
    const size_t count = g8_get_count(decoder, MOST_ATTRIBUTES, "attributes of a node");
    g8_attribute *attributes = take(parse, count, sizeof *attributes);
    for (size_t i = 0; attributes && i < count; i++)
        attributes[i] = get_attribute(parse);
    node.attributes = (g8_attributes){attributes, count};
    G8_TRY(decoder->status);
    if (!node.op)
        return g8_fail(decoder->error, G8_ERROR_UNSUPPORTED,
                       "%.150s: gate8 " G8_VERSION " has no operator %.100s. If a newer gate8 "
                       "wrote the file, upgrade.",
                       node.name, op);
    return g8_graph_insert_node(parse->graph, parse->graph->node_count, &node, decoder->error);
}

static g8_status read_port(parser *parse, g8_port_kind kind) {
    g8_decoder *decoder = &parse->decoder;
    g8_binding binding = {.next = G8_NONE, .initial = G8_NONE};
    g8_port *port = &binding.port;
    port->name = g8_get_text(decoder);
    port->dtype = g8_get_dtype(decoder);
    binding.value = get_id(parse);
    if (kind == G8_INPUT)
        port->optional = g8_get_number(decoder, 1);
    if (kind == G8_STATE) {
        binding.next = get_id(parse);
        binding.initial = get_id(parse);
    }
    const bool ranked = g8_get_number(decoder, 1);
    port->rank = ranked ? g8_get_count(decoder, G8_MAX_RANK, "axes") : G8_ANY_RANK;
    for (size_t axis = 0; ranked && axis < port->rank; axis++) {
        port->shape[axis] = g8_get_signed(decoder);
        port->axis_names[axis] = g8_get_text(decoder);
        binding.example[axis] = (size_t)g8_get_number(decoder, G8_MAX_ELEMENTS);
    }
    G8_TRY(decoder->status);
    return g8_graph_add_port(parse->graph, kind, &binding, decoder->error);
}

static g8_status read_fields(parser *parse) {
    g8_decoder *decoder = &parse->decoder;
    parse->value_count = g8_get_count(decoder, G8_MAX_VALUES, "values");
    const size_t node_count = g8_get_count(decoder, G8_MAX_NODES, "nodes");
    for (g8_port_kind kind = G8_INPUT; kind <= G8_STATE; kind++)
        for (size_t left = g8_get_count(decoder, G8_MAX_PORTS, "ports of one kind"); left; left--)
            G8_TRY(read_port(parse, kind));
    for (size_t i = 0; i < node_count; i++)
        G8_TRY(read_node(parse));
    for (size_t i = 0; i < parse->value_count; i++)
        G8_TRY(g8_add_value_from(decoder, g8_get_text(decoder), parse->graph));
    return g8_finish_decoding(decoder);
}

g8_status g8_read_graph(const void *bytes, size_t size, const g8_memory *memory, g8_graph **graph,
                        g8_error *error) {
    *graph = NULL;
    parser parse = {.decoder = g8_start_decoding(bytes, size, G8_HOLDS_MODEL, error),
                    .scratch = {.memory = *memory}};
    G8_TRY(parse.decoder.status);
    G8_TRY(g8_graph_create(memory, &parse.graph, error));
    const g8_status status = read_fields(&parse);
    g8_arena_free(&parse.scratch);
    if (status == G8_OK)
        *graph = parse.graph;
    else
        g8_graph_free(parse.graph);
    return status;
}
