#include "graph/fixed_tables.h"

#include "graph/rewrite/pass.h"
#include "ops/layers/layers.h"

g8_table g8_layer_table(const g8_graph *graph, const g8_node *node) {
    const bool is_transposed = g8_node_is(node, "ConvTranspose");
    if (!is_transposed && !g8_node_is(node, "Conv") && !g8_node_is(node, "Linear"))
        return (g8_table){0};
    const g8_tensor *weight =
        g8_constant(graph, g8_node_input(node, G8_LAYER_PRODUCT + G8_SLOT_WEIGHT));
    if (!weight || weight->dtype != G8_FLOAT32 || weight->rank < 2 || !g8_elements(weight))
        return (g8_table){0};
    const size_t columns = g8_extent(weight, is_transposed ? weight->rank - 1 : 1, weight->rank);
    return (g8_table){weight->data, g8_elements(weight) / columns, columns, columns, 1};
}

g8_band g8_band_of(const g8_table *table, size_t row) {
    size_t start = 0, end = table->columns;
    while (end && g8_table_at(table, row, end - 1) == 0)
        end--;
    while (start < end && g8_table_at(table, row, start) == 0)
        start++;
    return (g8_band){(uint32_t)start, (uint32_t)(end - start)};
}

typedef enum wave { NO_SINE, FLAT, SINE } wave;

/* A sine of frequency w obeys x[n - 1] + x[n + 1] = 2 cos(w) x[n]. A window spreads its frequency
 * by about a bin, and that bounds what the best such rule leaves over. */
static wave classify(const g8_table *table, size_t row, size_t start, size_t count) {
    enum { SHORTEST = 8 };
    const double two_bins = 4 * 3.14159265 / (double)g8_max(count, 1), widest = 0.15;
    double energy = 0, cross = 0, neighbours = 0;
    size_t crossings = 0;
    for (size_t n = start + 1; n + 1 < start + count; n++) {
        const double x = (double)g8_table_at(table, row, n);
        const double before = (double)g8_table_at(table, row, n - 1);
        const double sum = before + (double)g8_table_at(table, row, n + 1);
        energy += x * x;
        cross += x * sum;
        neighbours += sum * sum;
        crossings += (x < 0) != (before < 0);
    }
    if (count < SHORTEST || !(energy > 0))
        return count ? NO_SINE : FLAT;
    const double twice_cosine = cross / energy;
    const double left_over = neighbours / energy - twice_cosine * twice_cosine;
    const double spread = two_bins < widest ? two_bins : widest, squared = spread * spread;
    const double slope_squared =
        twice_cosine * twice_cosine < 4 ? 4 - twice_cosine * twice_cosine : 0;
    if (!(left_over <= 2 * squared * (slope_squared + squared)))
        return NO_SINE;
    return crossings < 2 ? FLAT : SINE;
}

/* A row of a complex transform holds a cosine and then a sine. */
static wave classify_row(const g8_table *table, size_t row) {
    const g8_band band = g8_band_of(table, row);
    const wave whole = classify(table, row, band.start, band.width);
    if (whole != NO_SINE)
        return whole;
    const size_t half = table->columns / 2;
    const wave first = classify(table, row, 0, half);
    const wave second = first == NO_SINE ? NO_SINE : classify(table, row, half, half);
    return first < second ? first : second;
}

bool g8_has_sine_rows(const g8_table *table) {
    enum { FEWEST_ROWS = 4, MOST_SAMPLED = 64 };
    /* An odd step, so that it meets both kinds of row where they alternate. */
    const size_t step = table->rows / MOST_SAMPLED | 1, sampled = g8_divide_up(table->rows, step);
    size_t counts[SINE + 1] = {0};
    for (size_t row = 0; row < table->rows && 4 * counts[NO_SINE] <= sampled; row += step)
        counts[classify_row(table, row)]++;
    return table->rows >= FEWEST_ROWS && 4 * counts[NO_SINE] <= sampled &&
           2 * counts[SINE] >= sampled;
}

bool g8_is_filterbank(const g8_table *table) {
    enum { FEWEST_BANDS = 4, FEWEST_BINS = 16 };
    if (table->rows < FEWEST_BANDS || table->columns < FEWEST_BINS)
        return false;
    size_t weights = 0, widest = 0, last_start = 0;
    for (size_t row = 0; row < table->rows; row++) {
        const g8_band band = g8_band_of(table, row);
        for (size_t i = 0; i < band.width; i++) {
            const float weight = g8_table_at(table, row, band.start + i);
            if (weight <= 0 || !g8_is_finite(weight))
                return false;
        }
        if (band.width && band.start < last_start)
            return false;
        last_start = g8_max(last_start, band.start);
        widest = g8_max(widest, band.width);
        weights += band.width;
    }
    return widest > 1 && 3 * weights <= table->rows * table->columns;
}

const char *g8_fixed_table_reason(const g8_graph *graph, const g8_node *node) {
    const g8_table table = g8_layer_table(graph, node), transposed = g8_transposed_table(table);
    if (g8_has_sine_rows(&table) || g8_has_sine_rows(&transposed))
        return "a table of sines: rounding it would drown the quiet bins";
    return g8_is_filterbank(&table) ? "a filterbank: rounding would drown the quiet bands" : NULL;
}
