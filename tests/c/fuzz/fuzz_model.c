/* Loads any bytes as a model, with the header made good, and runs whatever loads. */
#include <execinfo.h>
#include <math.h>
#include <string.h>

#include "format/file.h"
#include "format/header.h"
#include "fuzz.h"
#include "graph/batch_axis.h"
#include "graph/state_pairs.h"
#include "graph/stream/stream.h"
#include "kernels/dispatch.h"
#include "ops/layers/sparsity.h"
#include "runtime/weight_copies.h"

enum { MOST_PORTS = 32, LARGEST_INPUT = 32 << 10, CALLERS = 8 };

static size_t requests;
static size_t refused; /* the request for memory that fails, counted from 1; or 0 */

/* While `listing`, the requests whose callers have never been refused. */
static bool listing;
static size_t untried[1024], untried_count;

static void list_if_untried(void) {
    static bool tried[1 << 20];
    void *callers[CALLERS] = {0};
    backtrace(callers, CALLERS);
    uint64_t path = 0;
    for (size_t i = 0; i < CALLERS; i++)
        path = path * 1000003 + (uintptr_t)callers[i];
    bool *seen = &tried[pick(&path, sizeof tried)];
    if (!*seen && untried_count < G8_COUNT(untried)) {
        *seen = true;
        untried[untried_count++] = requests;
    }
}

static bool grants(g8_error *error) {
    if (++requests == refused)
        g8_error_set(error, "out of memory");
    if (listing)
        list_if_untried();
    return requests != refused;
}

static void *allocate(void *context, size_t bytes) {
    (void)context;
    return grants(NULL) ? malloc(bytes) : NULL;
}

static void release(void *context, void *block) {
    (void)context;
    free(block);
}

void *__real_g8_arena_take(g8_arena *arena, size_t count, size_t size, g8_error *error);
void *__real_g8_arena_copy(g8_arena *arena, const void *source, size_t count, size_t size,
                           g8_error *error);
char *__real_g8_arena_text(g8_arena *arena, const char *text, g8_error *error);

void *__wrap_g8_arena_take(g8_arena *arena, size_t count, size_t size, g8_error *error) {
    return grants(error) ? __real_g8_arena_take(arena, count, size, error) : NULL;
}

void *__wrap_g8_arena_copy(g8_arena *arena, const void *source, size_t count, size_t size,
                           g8_error *error) {
    return grants(error) ? __real_g8_arena_copy(arena, source, count, size, error) : NULL;
}

char *__wrap_g8_arena_text(g8_arena *arena, const char *text, g8_error *error) {
    return grants(error) ? __real_g8_arena_text(arena, text, error) : NULL;
}

static bool succeeded(g8_status status, g8_error *error) {
    require(status == G8_OK || *error->message, "a failure has a message");
    *error->message = 0;
    return status == G8_OK;
}

static void fill(const g8_tensor *tensor, uint64_t *seed) {
    static const float ODD_FLOATS[] = {0, -0.0f, 1e-20f, 3e38f, -1e10f, INFINITY, -INFINITY, NAN};
    static const int64_t ODD_INTEGERS[] = {-1, -2, 2, 3, 100, INT32_MAX, INT64_MAX, INT64_MIN};
    const size_t rarity = pick(seed, 4) ? SIZE_MAX : 8, width = g8_dtype_bits(tensor->dtype) / 8;
    for (size_t i = 0; i < g8_elements(tensor); i++) {
        const bool odd = !pick(seed, rarity) && tensor->dtype != G8_BOOL;
        const int64_t integer = odd ? ODD_INTEGERS[pick(seed, 8)] : (int64_t)pick(seed, 2);
        const float real = odd ? ODD_FLOATS[pick(seed, 8)] : (float)pick(seed, 999) / 250 - 2;
        memcpy((char *)tensor->data + i * width,
               tensor->dtype == G8_FLOAT32 ? (const void *)&real : &integer, width);
    }
}

/* Free sizes are the example's. An input that would be too large is left out. */
static g8_tensor make_input(const g8_binding *binding, uint64_t *seed) {
    const g8_port *port = &binding->port;
    g8_tensor input = {port->dtype, port->rank == G8_ANY_RANK ? 0 : port->rank, {0}, NULL};
    for (size_t axis = 0; axis < input.rank; axis++)
        input.shape[axis] =
            port->shape[axis] == G8_FREE ? binding->example[axis] : (size_t)port->shape[axis];
    if (g8_bytes(&input) > LARGEST_INPUT || (port->optional && !pick(seed, 3)))
        return (g8_tensor){0};
    input.data = exact_block(g8_bytes(&input));
    fill(&input, seed);
    return input;
}

static bool run_once(const g8_model *model, g8_session *session, const g8_tensor *inputs,
                     g8_tensor *outputs) {
    g8_error error = {""};
    return succeeded(g8_session_run(session, inputs, g8_model_count(model, G8_INPUT), outputs,
                                    g8_model_count(model, G8_OUTPUT), &error),
                     &error);
}

/* Runs twice. For the second run, the stored graph on portable C and the fused one on the best
 * kernels must both agree. `sources` has room for the state after the inputs. */
static bool run_and_replay(const g8_model *model, const g8_model *whole, g8_session *session,
                           g8_tensor *sources) {
    static g8_tensor outputs[MOST_PORTS];
    if (!run_once(model, session, sources, outputs))
        return false;
    g8_tensor *states = sources + g8_model_count(model, G8_INPUT);
    for (size_t i = 0; i < g8_model_count(model, G8_STATE); i++) {
        require(!g8_session_get_state(session, i, &states[i], NULL), "a stream shows its state");
        states[i].data = exact_copy(states[i].data, g8_bytes(&states[i]));
    }
    const bool ran = run_once(model, session, sources, outputs);
    if (ran && !refused && !listing) {
        replay(whole->graph, &g8_scalar_kernels, 1, sources, outputs);
        replay(whole->fused, model->kernels, 3, sources, outputs);
    }
    for (size_t i = 0; i < g8_model_count(model, G8_STATE); i++)
        free(states[i].data);
    return ran;
}

/* A state that was saved restores; with one byte changed, it restores or is refused. */
static void save_and_restore(g8_session *session, uint64_t *seed) {
    static unsigned char saved[LARGEST_INPUT];
    g8_encoder encoder = {saved, 0, 1};
    if (g8_session_save_state(session, saved, sizeof saved, &encoder.size, NULL) != G8_OK)
        return;
    const g8_status status = g8_session_restore_state(session, saved, encoder.size, NULL);
    require(status == G8_OK || status == G8_ERROR_MEMORY, "a saved state restores");
    saved[G8_HEADER_SIZE + pick(seed, g8_min(encoder.size - G8_HEADER_SIZE, 24))] ^=
        (unsigned char)(1 << pick(seed, 8));
    g8_session_restore_state(session, saved, g8_finish_encoding(&encoder, G8_HOLDS_STATE), NULL);
}

/* Two fresh streams, stepped together, get the bits that one gets alone. */
static void run_two_streams(const g8_model *model, g8_session *const *sessions,
                            const g8_tensor *inputs) {
    static g8_tensor twice[2 * MOST_PORTS], together[2 * MOST_PORTS], alone[MOST_PORTS];
    const size_t count = g8_model_count(model, G8_INPUT);
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    memcpy(twice, inputs, count * sizeof *inputs);
    memcpy(twice + count, inputs, count * sizeof *inputs);
    g8_error error = {""};
    g8_session_reset(sessions[0]);
    if (!succeeded(g8_run_streams(sessions[2], sessions, 2, twice, together, &error), &error))
        return;
    g8_session_reset(sessions[2]);
    if (run_once(model, sessions[2], inputs, alone))
        for (size_t i = 0; i < 2 * outputs; i++)
            require(same_bits(&together[i], &alone[i % outputs]), "batching changes no bit");
}

/* `whole` is the same model with its stored weights. */
static void run_model(const g8_model *model, const g8_model *whole, uint64_t seed) {
    static g8_tensor sources[2 * MOST_PORTS];
    const size_t inputs = g8_model_count(model, G8_INPUT);
    const size_t output_count = g8_model_count(model, G8_OUTPUT);
    if (g8_max(g8_max(inputs, output_count), g8_model_count(model, G8_STATE)) > MOST_PORTS)
        return;
    for (size_t i = 0; i < inputs; i++)
        sources[i] = make_input(&model->graph->ports[G8_INPUT][i], &seed);
    g8_error error = {""};
    g8_session *sessions[3] = {0};
    bool runs = true;
    for (size_t i = 0; i < G8_COUNT(sessions); i++)
        runs = runs && succeeded(g8_session_create(model, &sessions[i], &error), &error);
    if (runs && pick(&seed, 2))
        succeeded(g8_session_reserve(sessions[0], sources, inputs, &error), &error);
    if (runs && run_and_replay(model, whole, sessions[0], sources)) {
        save_and_restore(sessions[0], &seed);
        run_two_streams(model, sessions, sources);
        static g8_tensor tails[MOST_PORTS];
        const size_t last = pick(&seed, 2) ? inputs : 0;
        succeeded(g8_session_flush(sessions[0], sources, last, tails, output_count, &error),
                  &error);
    }
    for (size_t i = 0; i < G8_COUNT(sessions); i++)
        g8_session_free(sessions[i]);
    for (size_t i = 0; i < inputs; i++)
        free(sources[i].data);
}

/* What carry=True and state="auto" do to a file. */
static void stream_model(const g8_model *model, uint64_t seed) {
    static g8_state_pair pairs[MOST_PORTS];
    g8_error error = {""};
    const char *batch;
    succeeded(g8_find_batch(model->graph, &batch, &error), &error);
    if (g8_model_count(model, G8_INPUT) <= MOST_PORTS)
        succeeded(g8_find_state_pairs(model->graph, pairs, &error), &error);
    g8_graph *graph;
    g8_model *streaming;
    size_t cause;
    if (succeeded(g8_make_streaming(model->graph, &graph, &cause, &error), &error) &&
        succeeded(g8_model_create(graph, model->kernels, &streaming, &error), &error)) {
        run_model(streaming, streaming, seed);
        g8_model_free(streaming);
    }
}

static bool is_saved_as(const g8_graph *graph, const unsigned char *bytes, size_t size) {
    const size_t written = g8_write_graph(graph, NULL);
    unsigned char *again = exact_block(written);
    g8_write_graph(graph, again);
    /* Every input is given the latest version, but a model is written in the oldest that does. */
    g8_finish_encoding(&(g8_encoder){again, written, G8_FORMAT_VERSION}, G8_HOLDS_MODEL);
    const bool same = written == size && !memcmp(again, bytes, size);
    free(again);
    return same;
}

/* A file may hold such a weight in either form, and the writer picks one. */
static bool may_be_sparse(const g8_graph *graph) {
    for (g8_id id = 0; id < graph->value_count; id++)
        if (g8_constant(graph, id) && g8_sparsity_of(g8_constant(graph, id)).blocks)
            return true;
    return false;
}

static void load_and_run(const unsigned char *bytes, size_t size, uint64_t seed) {
    const g8_options options = {{allocate, release, NULL}, MEMORY_LIMIT, NULL};
    g8_model *model;
    g8_error error = {""};
    requests = 0;
    if (!succeeded(g8_model_load_memory(bytes, size, &options, &model, &error), &error))
        return;
    g8_graph *graph;
    g8_model *whole;
    if (succeeded(g8_model_copy_graph(model, &graph, &error), &error) &&
        succeeded(g8_model_create(graph, model->kernels, &whole, &error), &error)) {
        require(is_saved_as(whole->graph, bytes, size) || may_be_sparse(whole->graph),
                "a model is saved as it was loaded");
        run_model(model, whole, seed);
        stream_model(whole, seed);
        g8_model_free(whole);
    }
    g8_model_free(model);
}

/* Now and then a request for memory fails. With GATE8_FUZZ_EXHAUST set, each fails in turn, once
 * for each chain of calls that leads to it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < G8_HEADER_SIZE)
        return 0;
    const g8_encoder file = {exact_copy(data, size), size, G8_FORMAT_VERSION};
    g8_finish_encoding(&file, G8_HOLDS_MODEL);
    uint64_t seed;
    memcpy(&seed, file.bytes + 8, sizeof seed); /* the version and the checksum */
    listing = getenv("GATE8_FUZZ_EXHAUST");
    load_and_run(file.bytes, size, seed);
    if (!listing && !pick(&(uint64_t){seed}, 8))
        untried[untried_count++] = 1 + (seed >> 32) % (requests + 1);
    for (listing = false; untried_count;) {
        refused = untried[--untried_count];
        load_and_run(file.bytes, size, seed);
    }
    refused = 0;
    free(file.bytes);
    return 0;
}
