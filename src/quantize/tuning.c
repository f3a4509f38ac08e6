#include "quantize/tuning.h"

#include <string.h>

#include "quantize/balance.h"
#include "quantize/ranges.h"

/* 16 bits can spare two for data that is louder than the calibration's. */
#define HEADROOM_16 4.0f
/* Other data soon passes the extremes of a few values. So an 8-bit range gains this much for each
 * halving of their count, which gives Gaussian inputs about the least error. */
#define HEADROOM_PER_HALVING 0.08f
enum { ENOUGH_VALUES = 1 << 14, MOST_HALVINGS = 8 };
/* A scale for each row has steps about this much finer than one for all rows. */
#define DYNAMIC_GAIN 4

/* The result for one site at one precision. */
typedef struct g8_tuned {
    g8_precision precision;
    g8_input_scaling scaling;
    g8_integer_weights rounded; /* for the data; `data` is NULL until that has been done */
    struct g8_tuned *next;
} g8_tuned;

/* One site's inputs and weights, with memory for the work on them. */
typedef struct site_problem {
    g8_float_weights weights;
    g8_observation observation;
    float *balance; /* by input; ones where there is none */
    g8_arena *scratch;
} site_problem;

g8_status g8_tuner_create(const g8_observer *observer, unsigned methods, g8_hold_back hold_back,
                          g8_tuner **tuner, g8_error *error) {
    g8_arena arena = {.memory = observer->arena.memory};
    *tuner = g8_arena_take(&arena, 1, sizeof(g8_tuner), error);
    g8_tuned **results = g8_arena_take(&arena, observer->sites.count, sizeof(g8_tuned *), error);
    hold_back.spans =
        g8_arena_copy(&arena, hold_back.spans, hold_back.span_count, sizeof(g8_span), error);
    if (!*tuner || !results || !hold_back.spans) {
        g8_arena_free(&arena);
        *tuner = NULL;
        return G8_ERROR_MEMORY;
    }
    **tuner = (g8_tuner){observer, methods, hold_back, results, arena};
    return G8_OK;
}

void g8_tuner_free(g8_tuner *tuner) {
    if (!tuner)
        return;
    g8_arena arena = tuner->arena; /* which holds the tuner itself */
    g8_arena_free(&arena);
}

g8_range g8_fitted_range(const g8_tuner *tuner, size_t site) {
    return g8_logged_range(g8_site_log(tuner->observer, site), &tuner->hold_back);
}

g8_float_weights g8_site_weights(const g8_site *site) {
    const g8_tensor *weight = site->weight;
    const size_t depth = site->depth ? site->depth : g8_extent(weight, 1, weight->rank);
    const size_t rows = depth ? g8_elements(weight) / depth : 0;
    return (g8_float_weights){weight->data, weight->shape[0], rows, depth};
}

static g8_status pose(const g8_tuner *tuner, size_t site, g8_arena *scratch, site_problem *problem,
                      g8_error *error) {
    G8_TRY(g8_arena_rewind(scratch, 0, error));
    problem->weights = g8_site_weights(&tuner->observer->sites.items[site]);
    problem->scratch = scratch;
    problem->balance = g8_arena_take(scratch, problem->weights.depth, sizeof(float), error);
    if (!problem->balance)
        return G8_ERROR_MEMORY;
    for (size_t input = 0; input < problem->weights.depth; input++)
        problem->balance[input] = 1;
    return g8_fitted_rows(g8_site_log(tuner->observer, site), &tuner->hold_back, scratch,
                          &problem->observation, error);
}

/* `balance` may be NULL. */
static g8_status apply_balance(site_problem *problem, const float *balance, g8_error *error) {
    g8_float_weights *weights = &problem->weights;
    if (!balance)
        return G8_OK;
    float *data =
        g8_arena_take(problem->scratch, weights->rows, weights->depth * sizeof(float), error);
    if (!data)
        return G8_ERROR_MEMORY;
    for (size_t first = 0; first < weights->rows * weights->depth; first += weights->depth)
        for (size_t input = 0; input < weights->depth; input++)
            data[first + input] = weights->data[first + input] / balance[input];
    weights->data = data;
    memcpy(problem->balance, balance, weights->depth * sizeof(float));
    return G8_OK;
}

static g8_status choose_balance(g8_tuner *tuner, const site_problem *problem, g8_tuned *result,
                                g8_error *error) {
    const g8_precision precision = result->precision;
    if (!(tuner->methods & G8_BALANCE) || precision.activations != 8 ||
        !problem->observation.sampled)
        return G8_OK;
    const g8_resolution resolution = {g8_weight_limit(precision.weights),
                                      127.5 * (precision.is_static ? 1 : DYNAMIC_GAIN)};
    bool worthwhile;
    G8_TRY(g8_choose_balance(&problem->weights, &problem->observation, resolution, problem->scratch,
                             problem->balance, &worthwhile, error));
    if (!worthwhile)
        return G8_OK;
    result->scaling.balance = g8_arena_copy(&tuner->arena, problem->balance, problem->weights.depth,
                                            sizeof(float), error);
    return result->scaling.balance ? G8_OK : G8_ERROR_MEMORY;
}

static g8_range widened(g8_range range, float factor) {
    const g8_range wider = {range.low * factor, range.high * factor};
    return g8_is_finite(wider.low) && g8_is_finite(wider.high) ? wider : range;
}

/* The logarithm is linear within each halving, so that no library's rounding enters. */
static float headroom_8(uint64_t values) {
    float halvings = 0;
    for (; halvings < MOST_HALVINGS && 2 * values <= ENOUGH_VALUES; values *= 2)
        halvings++;
    if (halvings < MOST_HALVINGS && values < ENOUGH_VALUES)
        halvings += 2 * (1 - (float)values / ENOUGH_VALUES);
    return 1 + HEADROOM_PER_HALVING * halvings;
}

static g8_status choose_range(const g8_tuner *tuner, site_problem *problem, g8_tuned *result,
                              g8_error *error) {
    const g8_precision precision = result->precision;
    const size_t depth = problem->weights.depth;
    g8_range *range = &result->scaling.range;
    *range = g8_balanced_range(&problem->observation, problem->balance, depth);
    if (precision.activations == 16)
        *range = widened(*range, HEADROOM_16);
    if (precision.activations != 8 || !precision.is_static || !(tuner->methods & G8_CLIP) ||
        !problem->observation.sampled)
        return G8_OK;
    double *importance = g8_arena_take(problem->scratch, depth, sizeof(double), error);
    if (!importance)
        return G8_ERROR_MEMORY;
    G8_TRY(apply_balance(problem, result->scaling.balance, error));
    g8_weight_energy(&problem->weights, importance);
    G8_TRY(g8_least_error_range(&problem->observation, problem->balance, importance, depth,
                                problem->scratch, range, error));
    *range = widened(*range, headroom_8(problem->observation.rows * depth));
    return G8_OK;
}

static g8_tuned **results_of(const g8_tuner *tuner, size_t site) {
    return &tuner->results[tuner->observer->sites.items[site].representative];
}

static bool same_precision(g8_precision first, g8_precision second) {
    return first.weights == second.weights && first.activations == second.activations &&
           first.is_static == second.is_static;
}

/* Finds the result for a precision, or else makes it, with its scaling. */
static g8_status result_for(g8_tuner *tuner, size_t site, g8_precision precision, g8_arena *scratch,
                            g8_tuned **found, g8_error *error) {
    g8_tuned **list = results_of(tuner, site);
    for (*found = *list; *found; *found = (*found)->next)
        if (same_precision((*found)->precision, precision))
            return G8_OK;
    g8_tuned result = {.precision = precision, .next = *list};
    site_problem problem;
    G8_TRY(pose(tuner, site, scratch, &problem, error));
    G8_TRY(choose_balance(tuner, &problem, &result, error));
    G8_TRY(choose_range(tuner, &problem, &result, error));
    *found = g8_arena_copy(&tuner->arena, &result, 1, sizeof result, error);
    if (!*found)
        return G8_ERROR_MEMORY;
    *list = *found;
    return G8_OK;
}

g8_status g8_tune_inputs(g8_tuner *tuner, size_t site, g8_precision precision, g8_arena *scratch,
                         g8_input_scaling *scaling, g8_error *error) {
    g8_tuned *result;
    G8_TRY(result_for(tuner, site, precision, scratch, &result, error));
    *scaling = result->scaling;
    return G8_OK;
}

static bool same_balance(const float *first, const float *second, size_t depth) {
    if (!first || !second)
        return first == second;
    for (size_t input = 0; input < depth; input++)
        if (first[input] != second[input])
            return false;
    return true;
}

/* Rounding depends on the weights' bits and on the balance alone, so precisions can share it. */
static const g8_integer_weights *known_rounding(const g8_tuner *tuner, size_t site,
                                                const g8_tuned *wanted) {
    const size_t depth = tuner->observer->sites.items[site].depth;
    for (const g8_tuned *other = *results_of(tuner, site); other; other = other->next)
        if (other->rounded.data && other->precision.weights == wanted->precision.weights &&
            same_balance(other->scaling.balance, wanted->scaling.balance, depth))
            return &other->rounded;
    return NULL;
}

g8_status g8_tune_weights(g8_tuner *tuner, size_t site, g8_precision precision,
                          const g8_kernels *kernels, g8_arena *scratch,
                          const g8_integer_weights *out, g8_error *error) {
    g8_tensor integers = *tuner->observer->sites.items[site].weight;
    integers.dtype = precision.weights;
    const size_t bytes = g8_bytes(&integers), channels = integers.shape[0];
    g8_tuned *result;
    G8_TRY(result_for(tuner, site, precision, scratch, &result, error));
    const g8_integer_weights *known = known_rounding(tuner, site, result);
    if (known) {
        memcpy(out->data, known->data, bytes);
        memcpy(out->scales, known->scales, channels * sizeof(float));
        return G8_OK;
    }
    site_problem problem;
    G8_TRY(pose(tuner, site, scratch, &problem, error));
    G8_TRY(apply_balance(&problem, result->scaling.balance, error));
    if (!(tuner->methods & G8_ROUND_FOR_DATA) || precision.weights == G8_INT16 ||
        !problem.observation.sampled)
        return g8_round_nearest(kernels, &problem.weights, out, scratch, error);
    G8_TRY(g8_round_for_sample(&problem.weights, &problem.observation, problem.balance, out,
                               scratch, error));
    const g8_integer_weights kept = {
        precision.weights, g8_arena_copy(&tuner->arena, out->data, bytes, 1, error),
        g8_arena_copy(&tuner->arena, out->scales, channels, sizeof(float), error)};
    if (!kept.data || !kept.scales)
        return G8_ERROR_MEMORY;
    result->rounded = kept;
    return G8_OK;
}
