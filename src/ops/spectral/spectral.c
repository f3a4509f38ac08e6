/* The operators between samples and spectra. docs/reference/transforms.md has their arithmetic.
 *
 * Frames      x [..., L, ...] -> [..., (L - size) / step + 1, ..., size], along "axis".
 *             Inputs 1 and 2 are the size and the step.
 * OverlapAdd  x [..., T, size] -> [..., (T - 1) * step + size], where input 1 is the step.
 * DFT         x [..., N, 2] -> [..., N, 2], where input 1 is N. With "onesided" 1 the signal is
 *             real: [..., N] -> [..., N / 2 + 1, 2]. With "inverse" 1 it goes the other way, and
 *             divides by N.
 * Filterbank  x [..., bins] -> [..., bands]. "bands" lists each band's first bin and its width,
 *             and input 1 holds the weights of one band after another.
 *
 * A DFT or a Filterbank that took the place of a layer has that layer's "kind", a "reason", and
 * the count of weights that it "replaced". A DFT that took the place of two names the second as its
 * "partner". */
#include "ops/spectral/spectral.h"

#include "ops/axes.h"
#include "ops/movement/copy.h"
#include "ops/spectral/fft_plan.h"
#include "ops/spectral/filterbank_run.h"
#include "ops/spectral/overlap_add_run.h"

static g8_status read_positive(const g8_prepare *prepare, size_t index, const char *role,
                               size_t most, size_t *value) {
    int64_t given = 0;
    G8_TRY(g8_read_number(prepare, index, role, &given));
    if (given < 1 || given > (int64_t)most)
        return g8_reject(prepare, "the %s must be from 1 to %zu, not %lld", role, most,
                         (long long)given);
    *value = (size_t)given;
    return G8_OK;
}

/* Input `index` of a node that `prepare` has accepted. */
static int64_t number_of(const g8_axis_query *query, size_t index) {
    return g8_integer_at(query->node->inputs[index], 0);
}

/* Gives `y` the shape of the frames of input 0. */
static g8_status shape_frames(g8_prepare *prepare, size_t axis, size_t size, size_t step,
                              g8_tensor *y) {
    const g8_tensor *x = prepare->inputs[0];
    if (x->shape[axis] < size)
        return g8_reject(prepare, "a frame takes %zu samples, but axis %zu of shape %s has fewer",
                         size, axis, g8_shape_text(x).text);
    *y = *x;
    y->data = NULL;
    y->shape[axis] = (x->shape[axis] - size) / step + 1;
    G8_TRY(g8_append_axis(prepare, y, (int64_t)size));
    return g8_check_tensor(y, prepare->error);
}

static g8_status prepare_frames(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t axis, size, step;
    G8_TRY(g8_axis_attribute(prepare, -1, x->rank, &axis));
    G8_TRY(read_positive(prepare, 1, "size", G8_MAX_ELEMENTS, &size));
    G8_TRY(read_positive(prepare, 2, "step", G8_MAX_ELEMENTS, &step));
    g8_tensor *y = g8_output_like(prepare, x);
    G8_TRY(shape_frames(prepare, axis, size, step, y));

    g8_copy copy = {.block.rank = (uint32_t)y->rank};
    for (size_t i = 0; i < y->rank; i++) {
        const size_t stride = g8_stride(x, i < x->rank ? i : axis);
        const size_t from = i == axis && y->shape[i] > 1 ? stride * step : stride;
        copy.axes[i] =
            (g8_copy_axis){(uint32_t)y->shape[i], (int32_t)from, (int32_t)g8_stride(y, i)};
    }
    return g8_copy_once(prepare, &copy);
}

static g8_axis_use frames_axes(const g8_axis_query *query) {
    if (query->input || query->axis != g8_named_axis(query, -1, query->x->rank))
        return g8_kept_if(query, !query->input);
    return (g8_axis_use){.kind = G8_AXIS_WINDOW,
                         .axis = query->axis,
                         .window = {.span = number_of(query, 1), .stride = number_of(query, 2)}};
}

/* Output 0: the shape of input 0, less its last `dropped` axes. */
static g8_tensor *leading_axes(g8_prepare *prepare, size_t dropped) {
    g8_tensor *y = g8_output_like(prepare, prepare->inputs[0]);
    y->rank -= dropped;
    return y;
}

static g8_status prepare_overlap_add(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    size_t step;
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    G8_TRY(read_positive(prepare, 1, "step", G8_MAX_ELEMENTS, &step));
    if (x->rank < 2)
        return g8_reject(prepare, "it needs frames, not shape %s", g8_shape_text(x).text);
    const size_t frames = x->shape[x->rank - 2], size = x->shape[x->rank - 1];
    const int64_t length = ((int64_t)frames - 1) * (int64_t)step + (int64_t)size;
    g8_tensor *y = leading_axes(prepare, 2);
    G8_TRY(g8_append_axis(prepare, y, length < 0 ? 0 : length));
    g8_overlap_add_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    *params =
        (g8_overlap_add_params){(uint32_t)g8_extent(x, 0, x->rank - 2), size ? (uint32_t)frames : 0,
                                (uint32_t)size, (uint32_t)step, (uint32_t)y->shape[y->rank - 1]};
    return G8_OK;
}

static g8_axis_use overlap_add_axes(const g8_axis_query *query) {
    const g8_tensor *x = query->x;
    if (query->input || query->axis + 2 != x->rank)
        return g8_kept_if(query, !query->input && query->axis + 2 < x->rank);
    return (g8_axis_use){
        .kind = G8_AXIS_SPREAD,
        .axis = query->axis,
        .window = {.span = (int64_t)x->shape[x->rank - 1], .stride = number_of(query, 1)}};
}

static g8_status pack_dft(g8_prepare *prepare) {
    size_t length;
    G8_TRY(read_positive(prepare, 1, "length", G8_LONGEST_DFT, &length));
    g8_fft_plan header;
    const bool is_real = g8_int_attribute(prepare->attributes, "onesided", 0) != 0;
    g8_fft_plan *plan = g8_packed(prepare, g8_lay_out_fft(length, is_real, &header));
    if (!plan)
        return G8_ERROR_MEMORY;
    *plan = header;
    return g8_fill_fft_tables(plan, prepare->kernels, &prepare->arena->memory, prepare->error);
}

/* The shape of one frame, as samples or as bins. */
static g8_tensor frame_shape(const g8_fft_plan *plan, bool as_bins) {
    if (plan->is_real && !as_bins)
        return (g8_tensor){G8_FLOAT32, 1, {plan->length}, NULL};
    return (g8_tensor){
        G8_FLOAT32, 2, {plan->is_real ? plan->length / 2 + 1 : plan->length, 2}, NULL};
}

static bool ends_in(const g8_tensor *x, const g8_tensor *end) {
    bool same = x->rank >= end->rank;
    for (size_t axis = 0; same && axis < end->rank; axis++)
        same = x->shape[x->rank - end->rank + axis] == end->shape[axis];
    return same;
}

static size_t frames_at_once(const g8_kernels *kernels, const g8_fft_plan *plan, size_t frames) {
    enum { MOST_BYTES = 64 << 10 }; /* far past the first-level cache, single frames are faster */
    const size_t lanes = kernels->lanes;
    const bool suits = kernels->fourier_lanes.butterflies && frames >= lanes &&
                       plan->points >= lanes && g8_fft_scratch(plan, lanes) <= MOST_BYTES;
    return suits ? lanes : 1;
}

/* Where the frames of a DFT lie in its input, and the shape that they make. */
static g8_status find_frames(g8_prepare *prepare, const g8_tensor *frame, g8_dft_params *params,
                             g8_tensor *frames) {
    const g8_tensor *x = prepare->inputs[0];
    if (!g8_input(prepare, G8_DFT_STEP)) {
        *frames = *x;
        params->input_floats = (uint32_t)g8_elements(frame);
        params->signal_frames = UINT32_MAX;
        return ends_in(x, frame)
                   ? G8_OK
                   : g8_reject(prepare, "the input has shape %s, but it must end in %s",
                               g8_shape_text(x).text, g8_shape_text(frame).text);
    }
    size_t axis, step;
    G8_TRY(g8_axis_attribute(prepare, -1, x->rank, &axis));
    G8_TRY(read_positive(prepare, G8_DFT_STEP, "step", G8_MAX_ELEMENTS, &step));
    G8_TRY(shape_frames(prepare, axis, frame->shape[0], step, frames));
    params->input_floats = (uint32_t)step;
    params->signal_frames = (uint32_t)frames->shape[axis];
    params->signal_floats = (uint32_t)x->shape[axis];
    params->windowed = g8_input(prepare, G8_DFT_WINDOW) != NULL;
    return G8_OK;
}

static g8_status prepare_dft(g8_prepare *prepare) {
    enum { WORK_OF_A_POINT = 200 }; /* in multiply-adds of an int8 product that take as long */
    const g8_fft_plan *plan = prepare->weights;
    g8_dft_params *params = g8_params(prepare, sizeof *params);
    if (!params)
        return G8_ERROR_MEMORY;
    params->inverse = g8_int_attribute(prepare->attributes, "inverse", 0) != 0;
    params->splits = prepare->output_count == 2;
    const g8_tensor in = frame_shape(plan, params->inverse);
    g8_tensor out = frame_shape(plan, !params->inverse), framed;
    if (params->splits)
        out.shape[1] = 1;
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    G8_TRY(find_frames(prepare, &in, params, &framed));
    g8_tensor *y = g8_output_like(prepare, &framed);
    y->rank -= in.rank;
    const size_t frames = g8_elements(y);
    for (size_t axis = 0; axis < out.rank; axis++)
        G8_TRY(g8_append_axis(prepare, y, (int64_t)out.shape[axis]));
    if (params->splits)
        prepare->outputs[1] = *y;
    const size_t work = g8_mul(frames, (size_t)plan->rows * plan->columns * WORK_OF_A_POINT);
    prepare->tasks = g8_worthwhile_tasks(prepare, frames, work);
    params->frames = (uint32_t)frames;
    params->task_frames = (uint32_t)g8_divide_up(frames, prepare->tasks);
    params->output_floats = (uint32_t)g8_elements(&out);
    params->width = (uint32_t)frames_at_once(prepare->kernels, plan, frames);
    prepare->scratch = g8_fft_scratch(plan, params->width);
    return G8_OK;
}

static g8_axis_use dft_axes(const g8_axis_query *query) {
    return g8_kept_if(query,
                      !query->input && query->axis + 2 < g8_max(query->x->rank, query->y->rank));
}

static g8_status prepare_filterbank(g8_prepare *prepare) {
    const g8_tensor *x = prepare->inputs[0];
    G8_TRY(g8_expect_dtype(prepare, 0, G8_FLOAT32, "input"));
    G8_TRY(g8_expect_dtype(prepare, 1, G8_FLOAT32, "weights"));
    const int64_t given = x->rank ? (int64_t)x->shape[x->rank - 1] : 0;
    const int64_t bins = g8_int_attribute(prepare->attributes, "bins", given);
    if (!given || given != bins)
        return g8_reject(prepare, "the input has shape %s, but its last size must be %lld",
                         g8_shape_text(x).text, (long long)bins);
    size_t listed;
    const int64_t *bands = g8_ints_attribute(prepare->attributes, "bands", &listed);
    if (!listed || listed % 2)
        return g8_reject(prepare, "its 'bands' must list a start and a width for each band");
    const size_t count = listed / 2;
    G8_TRY(g8_append_axis(prepare, leading_axes(prepare, 1), (int64_t)count));
    g8_filterbank_params *params = g8_params(prepare, sizeof *params + count * sizeof(g8_band));
    if (!params)
        return G8_ERROR_MEMORY;
    params->rows = (uint32_t)g8_extent(x, 0, x->rank - 1);
    params->bins = (uint32_t)bins;
    params->band_count = (uint32_t)count;
    size_t weights = 0;
    for (size_t band = 0; band < count; band++) {
        const int64_t start = bands[2 * band], width = bands[2 * band + 1];
        if (start < 0 || start > bins || width < 0 || width > bins - start)
            return g8_reject(prepare, "band %zu lies outside the %lld bins", band, (long long)bins);
        params->bands[band] = (g8_band){(uint32_t)start, (uint32_t)width};
        weights = g8_add(weights, (size_t)width);
    }
    if (weights != g8_elements(prepare->inputs[1]))
        return g8_reject(prepare, "its bands take %zu weights, not %zu", weights,
                         g8_elements(prepare->inputs[1]));
    prepare->work.floats += (uint64_t)params->rows * weights;
    return G8_OK;
}

static g8_axis_use filterbank_axes(const g8_axis_query *query) {
    return g8_kept_if(query, !query->input && query->axis + 1 < query->x->rank);
}

#define DFT                                                                                        \
    .name = "DFT", .inputs = 2, .outputs = 1,                                                      \
    .attributes = "inverse kind onesided partner reason replaced", .pack = pack_dft,               \
    .prepare = prepare_dft, .runner = G8_RUNNER(g8_run_dft, g8_dft_params, "ops/spectral/fft_run")

const g8_op g8_fused_dft_op = {DFT, .optional_inputs = 2, .optional_outputs = 1,
                               .value_inputs = G8_BIT(G8_DFT_LENGTH) | G8_BIT(G8_DFT_STEP)};

static const g8_op OPS[] = {
    {.name = "Frames",
     .inputs = 3,
     .outputs = 1,
     .value_inputs = G8_BIT(1) | G8_BIT(2),
     .attributes = "axis",
     .prepare = prepare_frames,
     .axes = frames_axes,
     .runner = G8_COPY_RUNNER},
    {.name = "OverlapAdd",
     .inputs = 2,
     .outputs = 1,
     .value_inputs = G8_BIT(1),
     .prepare = prepare_overlap_add,
     .axes = overlap_add_axes,
     .runner =
         G8_RUNNER(g8_run_overlap_add, g8_overlap_add_params, "ops/spectral/overlap_add_run")},
    {DFT, .value_inputs = G8_BIT(G8_DFT_LENGTH), .axes = dft_axes},
    {.name = "Filterbank",
     .inputs = 2,
     .outputs = 1,
     .attributes = "bands bins kind reason replaced",
     .prepare = prepare_filterbank,
     .axes = filterbank_axes,
     .runner = G8_RUNNER(g8_run_filterbank, g8_filterbank_params, "ops/spectral/filterbank_run")},
};

const g8_op_family g8_spectral_ops = {OPS, G8_COUNT(OPS)};
