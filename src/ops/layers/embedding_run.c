#include "ops/layers/embedding_run.h"

#include <string.h>

#include "base/int4.h"

/* In stretches of a fixed length, which compilers turn into vector code. */
static void scale_bytes(const int8_t *restrict bytes, float scale, size_t count,
                        float *restrict out) {
    enum { STRETCH = 16 };
    size_t i = 0;
    for (; i + STRETCH <= count; i += STRETCH)
        for (size_t j = 0; j < STRETCH; j++)
            out[i + j] = (float)bytes[i + j] * scale;
    for (; i < count; i++)
        out[i] = (float)bytes[i] * scale;
}

void g8_table_row(const g8_table *table, const void *weights, const float *scales, size_t row,
                  float *out) {
    const size_t width = table->width, first = row * width;
    if (table->bits == 32)
        memcpy(out, (const float *)weights + first, width * sizeof *out);
    else if (table->bits == 8)
        scale_bytes((const int8_t *)weights + first, scales[row], width, out);
    else if (table->bits == 4)
        for (size_t i = 0; i < width; i++)
            out[i] = (float)g8_int4_at(weights, first + i) * scales[row];
    else
        for (size_t i = 0; i < width; i++)
            out[i] = (float)((const int16_t *)weights)[first + i] * scales[row];
}

bool g8_run_embedding(const void *params, const g8_call *call) {
    const g8_embedding_params *embedding = params;
    const g8_table *table = &embedding->table;
    const float *scales = table->bits == 32 ? NULL : call->inputs[2];
    float *out = call->outputs[0];
    for (size_t i = 0; i < embedding->count; i++, out += table->width) {
        size_t row;
        if (!g8_read_table_index(embedding, call, i, &row))
            return false;
        g8_table_row(table, call->inputs[1], scales, row, out);
    }
    return true;
}
