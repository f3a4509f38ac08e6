/* A layer whose weight is a Fourier table becomes a DFT, and one whose weight is a bank of filters
 * a Filterbank. The new node keeps the layer's name and kind, for the report and for overrides. */
#include "graph/simplify/fourier_table.h"
#include "graph/simplify/layer_rows.h"
#include "graph/simplify/passes.h"

typedef struct lowering {
    g8_emitter emitter;
    g8_arena *arena;
    g8_layer_rows layer;
    g8_table table;
    const char *kind;
} lowering;

static bool start_lowering(g8_graph *graph, size_t index, g8_arena *arena, g8_error *error,
                           lowering *work) {
    const g8_node *node = &graph->nodes[index];
    *work = (lowering){g8_start_emitting(graph, index, error), arena,
                       .table = g8_layer_table(graph, node)};
    if (!work->table.rows)
        return false;
    work->kind = g8_text_attribute(node->attributes, "kind", node->op->name);
    return g8_read_layer_rows(graph, node, &work->layer);
}

static g8_attribute text(const char *name, const char *value) {
    return (g8_attribute){name, G8_TEXT, strlen(value), value};
}

static g8_id emit_floats(g8_emitter *emitter, const float *values, size_t count) {
    return g8_emit_constant(emitter, &(g8_tensor){G8_FLOAT32, 1, {count}, (void *)values});
}

static g8_id emit_scaled(g8_emitter *emitter, g8_id x, const float *factors, size_t count) {
    size_t ones = 0;
    while (ones < count && factors[ones] == 1)
        ones++;
    if (ones == count)
        return x;
    const g8_id inputs[] = {x, emit_floats(emitter, factors, count)};
    return g8_emit_node(emitter, "Mul", inputs, 2, (g8_attributes){0});
}

static g8_id emit_padded(g8_emitter *emitter, g8_id x, int64_t axis, size_t before, size_t after) {
    if (!before && !after)
        return x;
    g8_id inputs[4] = {x, G8_NONE, G8_NONE};
    inputs[1] = g8_emit_integers(emitter, (int64_t[]){(int64_t)before, (int64_t)after}, 2);
    inputs[3] = g8_emit_integers(emitter, &axis, 1);
    return g8_emit_node(emitter, "Pad", inputs, 4, (g8_attributes){0});
}

static g8_id emit_part(g8_emitter *emitter, g8_id pairs, g8_complex_part part) {
    const g8_id column = g8_emit_slice(emitter, pairs, -1, part, part + 1);
    return g8_emit_with_integer(emitter, "Squeeze", column, -1);
}

static g8_id emit_joined(g8_emitter *emitter, g8_id first, g8_id second) {
    const int64_t last = -1;
    const g8_attribute along = {"axis", G8_INTS, 1, &last};
    return g8_emit_node(emitter, "Concat", (g8_id[]){first, second}, 2, (g8_attributes){&along, 1});
}

/* `partner` names another layer that the transform serves, or is NULL. */
static g8_id emit_dft(lowering *work, g8_id x, const g8_fourier_layout *layout, int64_t inverse,
                      const char *partner) {
    const int64_t length = (int64_t)layout->length, onesided = !g8_is_two_sided(layout);
    const int64_t replaced = (int64_t)(work->table.rows * work->table.columns);
    const g8_attribute attributes[] = {{"onesided", G8_INTS, 1, &onesided},
                                       {"replaced", G8_INTS, 1, &replaced},
                                       {"inverse", G8_INTS, 1, &inverse},
                                       text("kind", work->kind),
                                       text("reason", "a Fourier table, computed as an FFT"),
                                       text("partner", partner ? partner : "")};
    const g8_id inputs[] = {x, g8_emit_integers(&work->emitter, &length, 1)};
    return g8_emit_node(&work->emitter, "DFT", inputs, 2,
                        (g8_attributes){attributes, G8_COUNT(attributes) - !partner});
}

static size_t count_bins(const g8_fourier_layout *layout) {
    return g8_is_two_sided(layout) ? layout->length : layout->length / 2 + 1;
}

/* Yields [..., bins, 2]. */
static g8_id emit_spectrum(lowering *work, const g8_fourier_table *match, const char *partner) {
    g8_emitter *emitter = &work->emitter;
    const size_t samples = work->table.columns, offset = match->layout.offset;
    g8_id x = emit_scaled(emitter, g8_emit_rows(emitter, &work->layer), match->window, samples);
    x = emit_padded(emitter, x, -1, offset, match->layout.length - samples - offset);
    if (g8_is_two_sided(&match->layout))
        x = emit_padded(emitter, g8_emit_with_integer(emitter, "Unsqueeze", x, -1), -1, 0, 1);
    return emit_dft(work, x, &match->layout, 0, partner);
}

static g8_id emit_bins(g8_emitter *emitter, g8_id x, int64_t axis, const g8_fourier_layout *layout,
                       g8_bin_run run) {
    if (run.count == count_bins(layout))
        return x;
    return g8_emit_slice(emitter, x, axis, (int64_t)run.first, (int64_t)(run.first + run.count));
}

static g8_id emit_run(g8_emitter *emitter, g8_id spectrum, const g8_fourier_layout *layout,
                      size_t index) {
    const g8_bin_run run = layout->runs[index];
    return emit_bins(emitter, emit_part(emitter, spectrum, run.part), -1, layout, run);
}

static g8_status finish_with_gains(lowering *work, g8_id y, const float *gains) {
    y = emit_scaled(&work->emitter, y, gains, work->table.rows);
    return g8_finish_layer(&work->emitter, &work->layer, y);
}

static g8_status lower_analysis(lowering *work, const g8_fourier_table *match) {
    g8_emitter *emitter = &work->emitter;
    const g8_fourier_layout *layout = &match->layout;
    const g8_id spectrum = emit_spectrum(work, match, NULL);
    if (layout->alternates) {
        const int64_t rows = (int64_t)work->table.rows;
        const g8_id pairs = emit_bins(emitter, spectrum, -2, layout, layout->runs[0]);
        const g8_id sizes = g8_emit_integers(emitter, &rows, 1);
        return finish_with_gains(work, g8_emit_reshaped(emitter, pairs, 2, sizes), match->gains);
    }
    g8_id y = emit_run(emitter, spectrum, layout, 0);
    if (layout->runs[1].count)
        y = emit_joined(emitter, y, emit_run(emitter, spectrum, layout, 1));
    return finish_with_gains(work, y, match->gains);
}

/* The next layer that multiplies the same rows by a table of the same shape. */
static bool find_partner(const lowering *work, lowering *partner) {
    g8_graph *graph = work->emitter.graph;
    const g8_node *node = &graph->nodes[work->emitter.position];
    for (size_t index = work->emitter.position + 1; index < graph->node_count; index++)
        if (graph->nodes[index].op == node->op && graph->nodes[index].guard == node->guard &&
            start_lowering(graph, index, work->arena, work->emitter.error, partner) &&
            g8_have_same_rows(&work->layer, &partner->layer) &&
            partner->table.rows == work->table.rows &&
            partner->table.columns == work->table.columns)
            return true;
    return false;
}

/* Cosines in one layer and sines in another share a transform, and their window. */
static g8_status lower_with_partner(lowering *work, bool *lowered) {
    lowering partner;
    if (!find_partner(work, &partner))
        return G8_OK;
    g8_table both = work->table;
    const size_t count = both.rows * both.columns;
    float *stacked = g8_arena_take(work->arena, count, 2 * sizeof(float), work->emitter.error);
    if (!stacked)
        return G8_ERROR_MEMORY;
    memcpy(stacked, work->table.data, count * sizeof(float));
    memcpy(stacked + count, partner.table.data, count * sizeof(float));
    both.data = stacked;
    both.rows *= 2;
    g8_fourier_table match;
    G8_TRY(g8_match_fourier_table(&both, work->arena, &match, work->emitter.error));
    const g8_fourier_layout *layout = &match.layout;
    *lowered = layout->length && !layout->alternates && layout->runs[0].count == work->table.rows;
    if (!*lowered)
        return G8_OK;
    const size_t distance = partner.emitter.position - work->emitter.position;
    const g8_id spectrum = emit_spectrum(work, &match, partner.emitter.name);
    G8_TRY(finish_with_gains(work, emit_run(&work->emitter, spectrum, layout, 0), match.gains));
    partner.emitter.position = work->emitter.position + distance;
    return finish_with_gains(&partner, emit_run(&partner.emitter, spectrum, layout, 1),
                             match.gains + work->table.rows);
}

/* The layer's inputs in their places among [..., bins, 2]. */
static g8_id emit_pairs(g8_emitter *emitter, g8_id x, const g8_fourier_layout *layout) {
    const g8_bin_run *runs = layout->runs;
    const size_t bins = count_bins(layout);
    if (layout->alternates) {
        const g8_id sizes = g8_emit_integers(emitter, (int64_t[]){(int64_t)runs->count, 2}, 2);
        return emit_padded(emitter, g8_emit_reshaped(emitter, x, 1, sizes), -2, runs->first,
                           bins - runs->first - runs->count);
    }
    g8_id parts[2] = {G8_NONE, G8_NONE};
    for (size_t i = 0; i < 2 && runs[i].count; i++) {
        const int64_t split = (int64_t)runs[0].count;
        g8_id part = x;
        if (runs[1].count)
            part = g8_emit_slice(emitter, x, -1, i ? split : 0, i ? INT64_MAX : split);
        part = emit_padded(emitter, part, -1, runs[i].first, bins - runs[i].first - runs[i].count);
        parts[runs[i].part] = g8_emit_with_integer(emitter, "Unsqueeze", part, -1);
    }
    if (runs[1].count)
        return emit_joined(emitter, parts[G8_REAL_PART], parts[G8_IMAGINARY_PART]);
    return emit_padded(emitter, parts[runs->part], -1, runs->part, 1 - runs->part);
}

/* An inverse DFT divides by its length, and a real one counts each inner bin twice. */
static g8_status lower_synthesis(lowering *work, const g8_fourier_table *match) {
    g8_emitter *emitter = &work->emitter;
    const g8_fourier_layout *layout = &match->layout;
    const size_t inputs = work->table.columns, samples = work->table.rows;
    const bool is_real = !g8_is_two_sided(layout);
    for (size_t i = 0; is_real && i < inputs; i++)
        if (2 * g8_bin_of_row(layout, i) % layout->length == 0)
            match->gains[i] *= 2;
    for (size_t n = 0; n < samples; n++)
        match->window[n] *= (float)layout->length * (is_real ? 0.5f : 1.0f);
    const g8_id x = emit_scaled(emitter, g8_emit_rows(emitter, &work->layer), match->gains, inputs);
    g8_id y = emit_dft(work, emit_pairs(emitter, x, layout), layout, 1, NULL);
    y = is_real ? y : emit_part(emitter, y, G8_REAL_PART);
    if (samples < layout->length)
        y = g8_emit_slice(emitter, y, -1, (int64_t)layout->offset,
                          (int64_t)(layout->offset + samples));
    return finish_with_gains(work, y, match->window);
}

static g8_status lower_filterbank(lowering *work) {
    const g8_table *table = &work->table;
    g8_emitter *emitter = &work->emitter;
    int64_t *bands = g8_arena_take(work->arena, table->rows, 2 * sizeof *bands, emitter->error);
    float *weights =
        g8_arena_take(work->arena, table->rows * table->columns, sizeof *weights, emitter->error);
    if (!bands || !weights)
        return G8_ERROR_MEMORY;
    size_t count = 0;
    for (size_t row = 0; row < table->rows; row++) {
        const g8_band band = g8_band_of(table, row);
        bands[2 * row] = band.start;
        bands[2 * row + 1] = band.width;
        for (size_t i = 0; i < band.width; i++)
            weights[count++] = g8_table_at(table, row, band.start + i);
    }
    const int64_t bins = (int64_t)table->columns, replaced = bins * (int64_t)table->rows;
    const g8_attribute attributes[] = {{"bands", G8_INTS, 2 * table->rows, bands},
                                       {"bins", G8_INTS, 1, &bins},
                                       {"replaced", G8_INTS, 1, &replaced},
                                       text("kind", work->kind),
                                       text("reason", "a filterbank, stored without its zeros")};
    const g8_id rows = g8_emit_rows(emitter, &work->layer);
    const g8_id y =
        g8_emit_node(emitter, "Filterbank", (g8_id[]){rows, emit_floats(emitter, weights, count)},
                     2, (g8_attributes){attributes, G8_COUNT(attributes)});
    return g8_finish_layer(emitter, &work->layer, y);
}

static g8_status lower_layer(lowering *work) {
    if (g8_is_filterbank(&work->table))
        return lower_filterbank(work);
    g8_error *error = work->emitter.error;
    g8_fourier_table match;
    G8_TRY(g8_match_fourier_table(&work->table, work->arena, &match, error));
    if (match.layout.length) {
        bool lowered = false;
        if (!match.layout.runs[1].count)
            G8_TRY(lower_with_partner(work, &lowered));
        return lowered ? G8_OK : lower_analysis(work, &match);
    }
    const g8_table transposed = g8_transposed_table(work->table);
    G8_TRY(g8_match_fourier_table(&transposed, work->arena, &match, error));
    return match.layout.length ? lower_synthesis(work, &match) : G8_OK;
}

g8_status g8_lower_fixed_tables(g8_graph *graph, g8_error *error) {
    g8_status status = G8_OK;
    for (size_t index = 0; status == G8_OK && index < graph->node_count; index++) {
        g8_arena arena = {.memory = graph->arena.memory};
        lowering work;
        if (start_lowering(graph, index, &arena, error, &work))
            status = lower_layer(&work);
        g8_arena_free(&arena);
    }
    return status == G8_OK ? g8_graph_prune(graph, error) : status;
}
