#include "ops/contraction/bag_run.h"

#include <string.h>

static int64_t integer_at(const void *data, uint32_t bits, size_t index) {
    return bits == 64 ? ((const int64_t *)data)[index] : ((const int32_t *)data)[index];
}

/* In stretches of a fixed length, which compilers turn into vector code. */
static void add_row(const float *restrict row, float weight, size_t width, float *restrict sums) {
    enum { STRETCH = 8 };
    size_t i = 0;
    for (; i + STRETCH <= width; i += STRETCH)
        for (size_t j = 0; j < STRETCH; j++)
            sums[i + j] += row[i + j] * weight;
    for (; i < width; i++)
        sums[i] += row[i] * weight;
}

/* A NaN stays. */
static void keep_larger(const float *row, size_t width, float *largest) {
    for (size_t i = 0; i < width; i++)
        if (row[i] > largest[i] || __builtin_isnan(row[i]))
            largest[i] = row[i];
}

static bool pool(const g8_bag_params *bag, const g8_call *call, size_t from, size_t to,
                 float *out) {
    const g8_table *table = &bag->table;
    const float *scales = table->bits == 32 ? NULL : call->inputs[G8_BAG_SCALES];
    const float *weights = bag->has_weights ? call->inputs[G8_BAG_WEIGHTS] : NULL;
    float *row = call->scratch;
    memset(out, 0, table->width * sizeof *out);
    size_t taken = 0;
    for (size_t i = from; i < to; i++) {
        const int64_t index = integer_at(call->inputs[G8_BAG_INDICES], bag->index_bits, i);
        if (index < 0 || index >= table->rows)
            return g8_report_fault(call, (g8_fault){"index", index, 0, (int64_t)table->rows - 1});
        if (index == bag->padding)
            continue;
        const bool starts_maximum = !taken++ && bag->mode == G8_BAG_MAX;
        g8_table_row(table, call->inputs[G8_BAG_TABLE], scales, (size_t)index,
                     starts_maximum ? out : row);
        if (bag->mode != G8_BAG_MAX)
            add_row(row, weights ? weights[i] : 1.0f, table->width, out);
        else if (!starts_maximum)
            keep_larger(row, table->width, out);
    }
    for (size_t i = 0; bag->mode == G8_BAG_MEAN && taken && i < table->width; i++)
        out[i] /= (float)taken;
    return true;
}

/* Where bag `index` starts, or past the last bag, where that one ends. */
static int64_t boundary(const g8_bag_params *bag, const g8_call *call, size_t index) {
    if (!bag->offset_count)
        return (int64_t)(bag->count / bag->bags * index);
    if (index == bag->offset_count)
        return bag->count;
    return integer_at(call->inputs[G8_BAG_OFFSETS], bag->offset_bits, index);
}

bool g8_run_bag(const void *params, const g8_call *call) {
    const g8_bag_params *bag = params;
    float *out = call->outputs[0];
    int64_t from = boundary(bag, call, 0);
    if (from)
        return g8_report_fault(call, (g8_fault){"the first offset", from, 0, 0});
    for (size_t index = 0; index < bag->bags; index++, out += bag->table.width) {
        const int64_t to = boundary(bag, call, index + 1);
        if (to < from || to > bag->count)
            return g8_report_fault(call, (g8_fault){"offset", to, from, bag->count});
        if (!pool(bag, call, (size_t)from, (size_t)to, out))
            return false;
        from = to;
    }
    return true;
}
