#include "quantize/grid.h"

#include "base/exact.h"

/* In steps. The float arithmetic that made a weight, and that here, err by far less. */
static const float TOLERANCE = 1e-4f;

static bool lies_on_grid(const float *values, size_t count, float step) {
    for (size_t i = 0; i < count; i++) {
        const float steps = values[i] / step;
        if (g8_abs(steps - g8_round(steps)) > TOLERANCE)
            return false;
    }
    return true;
}

/* The largest step that will do, or 0. */
static float find_step(const float *values, size_t count) {
    float largest = 0.0f;
    for (size_t i = 0; i < count; i++)
        largest = g8_abs(values[i]) > largest ? g8_abs(values[i]) : largest;
    for (int32_t multiple = 1; multiple <= g8_weight_limit(G8_INT8); multiple++) {
        const float step = largest / (float)multiple;
        if (step >= G8_SCALE_FLOOR && lies_on_grid(values, count, step))
            return step;
    }
    return 0.0f;
}

/* A short channel may lie on a grid by chance, but not a quarter of some from all over. */
static bool was_integer(const float *data, size_t channels, size_t width) {
    enum { SAMPLES = 16 };
    size_t found = 0;
    for (size_t sample = 0; sample < SAMPLES; sample++)
        found += find_step(data + sample * channels / SAMPLES * width, width) != 0.0f;
    return found >= SAMPLES / 4;
}

void g8_keep_grids(const g8_float_weights *weights, const g8_integer_weights *out) {
    if (out->dtype != G8_INT8 || !weights->channels)
        return;
    const size_t width = weights->rows / weights->channels * weights->depth;
    if (!was_integer(weights->data, weights->channels, width))
        return;
    for (size_t channel = 0; channel < weights->channels; channel++) {
        const float *values = weights->data + channel * width;
        const float step = find_step(values, width);
        if (step == 0.0f)
            continue;
        int8_t *integers = (int8_t *)out->data + channel * width;
        for (size_t i = 0; i < width; i++)
            integers[i] = (int8_t)g8_round(values[i] / step);
        out->scales[channel] = step;
    }
}
