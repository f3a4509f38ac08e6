#include "quantize/quantize.h"

#include <stdio.h>
#include <string.h>

#include "quantize/grid.h"
#include "quantize/noise.h"
#include "quantize/ranges.h"

static const char *const SLOT_NAMES[G8_SLOTS] = {"", ".scale", "", ".quantizer", ".balance"};

/* What one site becomes. */
typedef struct site_plan {
    uint32_t weights; /* 0 if it is left alone */
    uint32_t activations;
    bool is_static;
    bool tuned;
    g8_id slots[G8_SLOTS];
    size_t earlier; /* the last site before it with the same weight, plus 1; or 0 */
} site_plan;

typedef struct rewrite {
    const g8_quantization *job;
    g8_sites sites; /* of the float graph */
    site_plan *plans;
    g8_graph *graph; /* the copy that is written */
    g8_arena arena;
    g8_arena scratch; /* for one site */
    g8_error *error;
} rewrite;

/* Never cut short: half a character would make a file that no reader accepts. */
static char *join(rewrite *work, const char *first, const char *between, const char *last) {
    const size_t size = strlen(first) + strlen(between) + strlen(last) + 1;
    char *text = g8_arena_take(&work->arena, size, 1, work->error);
    if (text)
        snprintf(text, size, "%s%s%s", first, between, last);
    return text;
}

static g8_status add_reason(rewrite *work, size_t index, const char *reason) {
    g8_node *node = &work->graph->nodes[index];
    const char *before = g8_text_attribute(node->attributes, "reason", "");
    if (!reason || strstr(before, reason))
        return G8_OK;
    const char *text = join(work, before, *before ? "; " : "", reason);
    if (!text)
        return G8_ERROR_MEMORY;
    const g8_attribute attribute = {"reason", G8_TEXT, strlen(text), text};
    return g8_graph_set_attribute(work->graph, node, &attribute, work->error);
}

static g8_status warn(rewrite *work, size_t site, const char *warning, bool stays_float) {
    work->job->requests[site].warning = warning;
    work->job->requests[site].stays_float = stays_float;
    return add_reason(work, work->sites.items[site].node, warning);
}

static g8_range range_of(const rewrite *work, size_t site) {
    const g8_tuner *tuner = work->job->tuner;
    return tuner ? g8_fitted_range(tuner, site) : (g8_range){G8_INFINITY, -G8_INFINITY};
}

static bool is_asked(const rewrite *work, size_t site) {
    return work->job->requests[site].weights != 32;
}

static g8_status choose_scheme(rewrite *work, size_t index) {
    if (!work->job->requests[index].is_static || work->plans[index].activations == 32)
        return G8_OK;
    const g8_range range = range_of(work, index);
    if (range.low > range.high)
        return warn(work, index, "calibration never reached it, so it is dynamic", false);
    work->plans[index].is_static = true;
    /* A later product takes a state, which rightly starts at zero. */
    if (work->sites.items[index].product == 0 && range.low == 0 && range.high == 0)
        return warn(work, index,
                    "calibration gave it only zeros, so its range is a guess of [-1, 1]", false);
    return G8_OK;
}

static g8_status choose_precision(rewrite *work, size_t index, int64_t activations) {
    g8_node *node = &work->graph->nodes[index];
    const g8_attribute attribute = {"activations", G8_INTS, 1, &activations};
    G8_TRY(g8_graph_set_attribute(work->graph, node, &attribute, work->error));
    bool sums = false, sums_integers = false;
    for (size_t site = work->sites.first[index]; site < work->sites.first[index + 1]; site++) {
        if (!is_asked(work, site))
            continue;
        site_plan *result = &work->plans[site];
        result->weights = work->job->requests[site].weights;
        g8_tensor weight = *work->sites.items[site].weight;
        weight.dtype = g8_weight_dtype(result->weights);
        result->activations = g8_product_activations(node->op, node->attributes, &weight);
        sums |= work->sites.items[site].depth != 0;
        sums_integers |= result->activations != 32;
        G8_TRY(choose_scheme(work, site));
    }
    if (sums && !sums_integers)
        return add_reason(work, index, "depthwise, or too few inputs for integer sums to pay");
    return G8_OK;
}

/* Decides on a node as a whole: either all the products that are asked for are quantized, or none.
 */
static g8_status plan_node(rewrite *work, size_t index) {
    size_t float_bytes = 0, bytes = 0, activations = 0;
    for (size_t at = work->sites.first[index]; at < work->sites.first[index + 1]; at++) {
        const g8_site *site = &work->sites.items[at];
        const g8_request *request = &work->job->requests[at];
        G8_TRY(add_reason(work, index, request->reason));
        if (!is_asked(work, at))
            continue;
        if (!site->weight)
            return warn(work, at, "its weights are computed at run time", true);
        if (site->weight->dtype != G8_FLOAT32)
            return G8_OK;
        if (site->depth > G8_MAX_DEPTH)
            return warn(work, at, "it sums over 65,536 inputs, too many for int32", true);
        g8_tensor weight = *site->weight;
        weight.dtype = g8_weight_dtype(request->weights);
        float_bytes += g8_bytes(site->weight);
        bytes += g8_bytes(&weight) + weight.shape[0] * sizeof(float);
        activations = g8_max(activations, request->activations);
    }
    if (!activations)
        return G8_OK;
    if (bytes >= float_bytes)
        return add_reason(work, index, "too small to gain: its scales would outweigh the saving");
    return choose_precision(work, index, (int64_t)activations);
}

static bool same_treatment(const rewrite *work, size_t a, size_t b) {
    const site_plan *left = &work->plans[a], *right = &work->plans[b];
    const g8_sites *sites = &work->sites;
    return left->activations == right->activations && left->is_static == right->is_static &&
           sites->items[a].representative == sites->items[b].representative;
}

/* Tuning fits a weight to its inputs, so all that share the result must be treated alike. */
static g8_status plan_sharing(rewrite *work) {
    const g8_sites *sites = &work->sites;
    const g8_tuner *tuner = work->job->tuner;
    size_t *last =
        g8_arena_take(&work->arena, sites->graph->value_count, 3 * sizeof(size_t), work->error);
    if (!last)
        return G8_ERROR_MEMORY;
    for (size_t index = 0; index < sites->count; index++) {
        site_plan *result = &work->plans[index];
        if (!result->weights)
            continue;
        const size_t id = g8_slot_value(sites, &sites->items[index], G8_SLOT_WEIGHT);
        size_t *link = &last[3 * id + result->weights / 8];
        result->earlier = *link;
        *link = index + 1;
        result->tuned = tuner && g8_site_log(tuner->observer, index)->sampled &&
                        g8_elements(sites->items[index].weight);
        if (result->earlier)
            result->tuned &= work->plans[result->earlier - 1].tuned &&
                             same_treatment(work, index, result->earlier - 1);
    }
    for (size_t index = sites->count; index-- > 0;)
        if (work->plans[index].earlier)
            work->plans[work->plans[index].earlier - 1].tuned = work->plans[index].tuned;
    return G8_OK;
}

/* A new constant for one of a site's slots, named after the float weight. */
static g8_status add_slot(rewrite *work, size_t index, size_t slot, const g8_tensor *tensor) {
    const g8_site *site = &work->sites.items[index];
    const g8_id source = g8_slot_value(&work->sites, site, G8_SLOT_WEIGHT);
    const char *name = join(work, work->sites.graph->values[source].name, "", SLOT_NAMES[slot]);
    if (!name)
        return G8_ERROR_MEMORY;
    return g8_graph_add_constant(work->graph, name, tensor, &work->plans[index].slots[slot],
                                 work->error);
}

static g8_status add_floats(rewrite *work, size_t index, size_t slot, const float *values,
                            size_t count) {
    const g8_tensor tensor = {G8_FLOAT32, 1, {count}, (void *)values};
    return add_slot(work, index, slot, &tensor);
}

static void *slot_data(const rewrite *work, size_t index, size_t slot) {
    return work->graph->values[work->plans[index].slots[slot]].constant.data;
}

static g8_status add_quantizer(rewrite *work, size_t index, g8_range range) {
    if (!work->plans[index].is_static)
        return G8_OK;
    const g8_quantizer quantizer = g8_static_quantizer(range, work->plans[index].activations);
    const float values[2] = {quantizer.scale, (float)quantizer.zero_point};
    return add_floats(work, index, G8_SLOT_QUANTIZER, values, 2);
}

static g8_precision precision_of(const site_plan *plan) {
    return (g8_precision){g8_weight_dtype(plan->weights), plan->activations, plan->is_static};
}

static g8_status require_finite(const rewrite *work, const g8_site *site) {
    if (g8_all_finite(site->weight->data, g8_elements(site->weight)))
        return G8_OK;
    return g8_fail(work->error, G8_ERROR_INPUT,
                   "its weights hold NaN or infinity. Repair them, or keep the layer as it is "
                   "with overrides={\"%s\": \"float\"}.",
                   work->graph->nodes[site->node].name);
}

static g8_status quantize_weight(rewrite *work, size_t index) {
    const g8_quantization *job = work->job;
    const g8_site *site = &work->sites.items[index];
    G8_TRY(require_finite(work, site));
    const g8_precision precision = precision_of(&work->plans[index]);
    const g8_float_weights weights = g8_site_weights(site);
    g8_tensor integers = *site->weight;
    integers.dtype = precision.weights;
    integers.data = NULL;
    G8_TRY(add_slot(work, index, G8_SLOT_WEIGHT, &integers));
    G8_TRY(add_floats(work, index, G8_SLOT_SCALE, NULL, weights.channels));
    const g8_integer_weights out = {integers.dtype, slot_data(work, index, G8_SLOT_WEIGHT),
                                    slot_data(work, index, G8_SLOT_SCALE)};
    if (!work->plans[index].tuned) {
        G8_TRY(g8_arena_rewind(&work->scratch, 0, work->error));
        G8_TRY(g8_round_nearest(job->kernels, &weights, &out, &work->scratch, work->error));
        if (job->keeps_grids)
            g8_keep_grids(&weights, &out);
        return add_quantizer(work, index, range_of(work, index));
    }
    g8_input_scaling scaling;
    G8_TRY(g8_tune_inputs(job->tuner, index, precision, &work->scratch, &scaling, work->error));
    G8_TRY(g8_tune_weights(job->tuner, index, precision, job->kernels, &work->scratch, &out,
                           work->error));
    if (scaling.balance)
        G8_TRY(add_floats(work, index, G8_SLOT_BALANCE, scaling.balance, weights.depth));
    return add_quantizer(work, index, scaling.range);
}

static g8_status share_weight(rewrite *work, size_t index) {
    site_plan *result = &work->plans[index];
    const size_t earlier = result->earlier - 1;
    const g8_id *slots = work->plans[earlier].slots;
    result->slots[G8_SLOT_WEIGHT] = slots[G8_SLOT_WEIGHT];
    result->slots[G8_SLOT_SCALE] = slots[G8_SLOT_SCALE];
    result->slots[G8_SLOT_BALANCE] = slots[G8_SLOT_BALANCE];
    if (!result->tuned)
        return add_quantizer(work, index, range_of(work, index));
    result->slots[G8_SLOT_QUANTIZER] = slots[G8_SLOT_QUANTIZER];
    return G8_OK;
}

static g8_status quantize_site(rewrite *work, size_t index) {
    const g8_site *site = &work->sites.items[index];
    site_plan *result = &work->plans[index];
    if (!result->weights)
        return G8_OK;
    for (size_t slot = 0; slot < G8_SLOTS; slot++)
        result->slots[slot] =
            slot == G8_SLOT_BIAS ? g8_slot_value(&work->sites, site, slot) : G8_NONE;
    G8_TRY(result->earlier ? share_weight(work, index) : quantize_weight(work, index));
    g8_node *node = &work->graph->nodes[site->node];
    for (size_t slot = 0; slot < G8_SLOTS; slot++) {
        const size_t input = g8_slot_index(&work->sites, site, slot);
        if (result->slots[slot] != g8_node_input(node, input))
            G8_TRY(g8_graph_set_input(work->graph, node, input, result->slots[slot], work->error));
    }
    return G8_OK;
}

static g8_status located(const rewrite *work, size_t node, g8_status status) {
    if (status != G8_OK)
        g8_locate_node(work->error, &work->sites.graph->nodes[node]);
    return status;
}

static g8_status plan_graph(rewrite *work) {
    const g8_graph *source = work->job->graph;
    if (work->job->tuner && work->job->tuner->observer->out_of_memory)
        return g8_fail(work->error, G8_ERROR_MEMORY, "out of memory during calibration");
    G8_TRY(g8_find_sites(source, &work->arena, &work->sites, work->error));
    work->plans = g8_arena_take(&work->arena, work->sites.count, sizeof(site_plan), work->error);
    if (!work->plans)
        return G8_ERROR_MEMORY;
    G8_TRY(g8_graph_copy(source, &work->graph, work->error));
    for (size_t node = 0; node < source->node_count; node++)
        if (work->sites.first[node] < work->sites.first[node + 1])
            G8_TRY(located(work, node, plan_node(work, node)));
    return plan_sharing(work);
}

static g8_status rewrite_graph(rewrite *work) {
    G8_TRY(plan_graph(work));
    for (size_t site = 0; site < work->sites.count; site++)
        G8_TRY(located(work, work->sites.items[site].node, quantize_site(work, site)));
    return g8_graph_prune(work->graph, work->error);
}

static rewrite start_rewrite(const g8_quantization *job, g8_error *error) {
    const g8_arena empty = {.memory = job->graph->arena.memory};
    return (rewrite){.job = job, .arena = empty, .scratch = empty, .error = error};
}

static void end_rewrite(rewrite *work) {
    g8_arena_free(&work->arena);
    g8_arena_free(&work->scratch);
    g8_graph_free(work->graph);
}

g8_status g8_quantize(const g8_quantization *job, g8_graph **quantized, g8_error *error) {
    rewrite work = start_rewrite(job, error);
    const g8_status status = rewrite_graph(&work);
    *quantized = NULL;
    if (status == G8_OK) {
        *quantized = work.graph;
        work.graph = NULL;
    }
    end_rewrite(&work);
    return status;
}

static g8_status estimate_site(rewrite *work, size_t index, float *noise) {
    const site_plan *plan = &work->plans[index];
    *noise = plan->weights ? -1 : 0;
    if (!plan->tuned)
        return G8_OK;
    G8_TRY(require_finite(work, &work->sites.items[index]));
    return g8_estimate_noise(work->job->tuner, index, precision_of(plan), &work->scratch, noise,
                             work->error);
}

g8_status g8_estimate_quantization(const g8_quantization *job, float *noise, g8_error *error) {
    rewrite work = start_rewrite(job, error);
    g8_status status = plan_graph(&work);
    for (size_t site = 0; status == G8_OK && site < work.sites.count; site++)
        status =
            located(&work, work.sites.items[site].node, estimate_site(&work, site, &noise[site]));
    end_rewrite(&work);
    return status;
}
