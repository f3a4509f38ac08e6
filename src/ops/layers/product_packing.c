#include "ops/layers/product_packing.h"

#include <string.h>

#include "base/int4.h"
#include "ops/layers/sparsity.h"

/* The row of the stored weight behind an output. A transposed convolution has several rows to a
 * channel, one for each tap: they are stored by channel, and packed by tap. */
static size_t stored_row(const g8_product *product, size_t taps, size_t group, size_t output) {
    if (product->gates) {
        const size_t width = product->outputs / product->gates,
                     section = product->gates * G8_SECTION_UNITS;
        const size_t first = output / section * G8_SECTION_UNITS,
                     units = g8_min(width - first, G8_SECTION_UNITS);
        return output % section / units * width + first + output % section % units;
    }
    const size_t channels = product->outputs / taps;
    return group * product->outputs +
           (taps == 1 ? output : output % channels * taps + output / channels);
}

static size_t taps_of(const g8_product *product, const g8_tensor *weight) {
    return (size_t)product->groups * product->outputs / weight->shape[0];
}

static size_t count_kept_blocks(const g8_product *product, const g8_tensor *weight, size_t group) {
    const size_t taps = taps_of(product, weight), inputs = product->inputs;
    size_t count = 0;
    for (size_t first = 0; first < product->outputs; first += G8_BLOCK_OUTPUTS) {
        size_t starts[G8_BLOCK_OUTPUTS];
        const size_t rows = g8_min(product->outputs - first, G8_BLOCK_OUTPUTS);
        for (size_t i = 0; i < rows; i++)
            starts[i] = stored_row(product, taps, group, first + i) * inputs;
        for (size_t at = 0; at < inputs; at += G8_BLOCK_INPUTS) {
            const size_t width = g8_min(inputs - at, G8_BLOCK_INPUTS);
            size_t row = 0;
            while (row < rows && g8_weights_are_zero(weight, starts[row] + at, width))
                row++;
            count += row < rows;
        }
    }
    return count;
}

/* The quantizer never writes -8, but a file may hold it. */
static bool fits_4_bit_forms(const g8_tensor *weight) {
    if (weight->dtype != G8_INT4)
        return false;
    const uint8_t *bytes = weight->data;
    const size_t count = g8_bytes(weight);
    for (size_t i = 0; i < count; i++)
        if ((bytes[i] & 0x0f) == 0x08 || (bytes[i] & 0xf0) == 0x80)
            return false;
    return true;
}

size_t g8_choose_weight_form(const g8_kernels *kernels, const g8_tensor *weight,
                             g8_product *product) {
    /* Such a matrix has little to save, and the kernels for thin layers take only one form. */
    enum { THIN_INPUTS = 64, THIN_OUTPUTS = 32 };
    const size_t outputs = product->outputs, inputs = product->inputs;
    product->form = G8_DENSE_8;
    if (kernels->multiply_columns && (inputs <= THIN_INPUTS || outputs <= THIN_OUTPUTS))
        return kernels->products[G8_DENSE_8].packed_size(outputs, inputs, 0);

    size_t kept = 0; /* the groups share a form and a size */
    for (size_t group = 0; group < product->groups; group++)
        kept = g8_max(kept, count_kept_blocks(product, weight, group));
    const uint64_t rows = g8_divide_up(outputs, G8_BLOCK_OUTPUTS);
    const uint64_t dense = rows * g8_divide_up(inputs, G8_BLOCK_INPUTS);
    const uint64_t sparse = kept + rows; /* starting a row costs about one block more */
    const uint16_t *costs = kernels->block_costs;
    const bool small = fits_4_bit_forms(weight);
    const g8_weight_form dense_form = small ? G8_DENSE_4 : G8_DENSE_8;
    const g8_weight_form sparse_form = small ? G8_SPARSE_4 : G8_SPARSE_8;
    product->form =
        sparse * costs[sparse_form] < dense * costs[dense_form] ? sparse_form : dense_form;
    return kernels->products[product->form].packed_size(outputs, inputs, kept);
}

/* For float activations: floats, with any scales multiplied in, or else the integers as stored. */
static void pack_columns(const g8_product *product, const g8_tensor *weight, const float *scale,
                         size_t panel, size_t group, void *to) {
    const size_t taps = taps_of(product, weight), inputs = product->inputs;
    for (size_t output = 0; output < product->outputs; output++) {
        const size_t row = stored_row(product, taps, group, output);
        size_t place = output / panel * panel * inputs + output % panel;
        for (size_t i = 0; i < inputs; i++, place += panel) {
            const size_t at = row * inputs + (product->flipped ? inputs - 1 - i : i);
            if (!scale)
                ((float *)to)[place] = ((const float *)weight->data)[at];
            else if (!product->weight_only_bits)
                ((float *)to)[place] = (float)g8_integer_at(weight, at) * scale[row / taps];
            else if (weight->dtype == G8_INT4)
                g8_int4_set(to, place, g8_int4_at(weight->data, at));
            else if (weight->dtype == G8_INT8)
                ((int8_t *)to)[place] = ((const int8_t *)weight->data)[at];
            else
                ((int16_t *)to)[place] = ((const int16_t *)weight->data)[at];
        }
    }
}

/* Writes `count` weights as bytes; 16-bit ones as two planes, weight = 255 * high + low. Returns
 * whether they lie within their limit. */
static bool to_bytes(const g8_tensor *weight, size_t first, size_t count, int8_t *low,
                     size_t plane_size) {
    if (weight->dtype == G8_INT8)
        return !memchr(memcpy(low, (const int8_t *)weight->data + first, count), 0x80, count);
    if (weight->dtype == G8_INT4) {
        for (size_t i = 0; i < count; i++)
            low[i] = (int8_t)g8_int4_at(weight->data, first + i);
        return true;
    }
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        const int32_t value = ((const int16_t *)weight->data)[first + i];
        const int32_t high = (value + (value < 0 ? -127 : 127)) / 255;
        fits = fits && value >= -G8_WEIGHT16_MAX && value <= G8_WEIGHT16_MAX;
        low[i] = (int8_t)(value - 255 * high);
        low[plane_size + i] = (int8_t)high;
    }
    return fits;
}

static g8_status refuse_weights(const g8_prepare *prepare) {
    return g8_fail(prepare->error, G8_ERROR_MODEL,
                   "8-bit weights must lie within 127 of zero, and 16-bit ones within %d",
                   G8_WEIGHT16_MAX);
}

static g8_status pack_integers(const g8_prepare *prepare, const g8_product *product,
                               const g8_tensor *weight, char *to) {
    const size_t taps = taps_of(product, weight), inputs = product->inputs;
    const size_t count = product->outputs * inputs;
    const g8_product_kernels *kernels = &prepare->kernels->products[product->form];
    if (weight->dtype == G8_INT8 && taps == 1 &&
        !product->gates) { /* they lie as packing takes them */
        const int8_t *rows = weight->data;
        if (memchr(rows, 0x80, product->groups * count))
            return refuse_weights(prepare);
        for (size_t group = 0; group < product->groups; group++)
            kernels->pack(rows + group * count, product->outputs, inputs,
                          to + group * product->plane_size);
        return G8_OK;
    }
    int8_t *planes =
        g8_allocate(&prepare->arena->memory, g8_mul(count, product->planes), prepare->error);
    if (!planes)
        return G8_ERROR_MEMORY;
    bool fits = true;
    for (size_t group = 0; fits && group < product->groups; group++) {
        for (size_t output = 0; fits && output < product->outputs; output++)
            fits = to_bytes(weight, stored_row(product, taps, group, output) * inputs, inputs,
                            planes + output * inputs, count);
        for (size_t plane = 0; fits && plane < product->planes; plane++, to += product->plane_size)
            kernels->pack(planes + plane * count, product->outputs, inputs, to);
    }
    g8_release(&prepare->arena->memory, planes);
    return fits ? G8_OK : refuse_weights(prepare);
}

g8_status g8_product_pack(const g8_prepare *prepare, const g8_product *product, void *block) {
    const g8_tensor *const *slots = prepare->inputs + g8_first_slot(prepare, product->index);
    const g8_tensor *weight = slots[G8_SLOT_WEIGHT];
    const float *scales = product->quantized ? slots[G8_SLOT_SCALE]->data : NULL;
    const size_t taps = taps_of(product, weight);
    char *bytes = block;
    for (size_t group = 0; group < product->groups; group++) {
        float *bias = (float *)(bytes + product->bias_at) + group * product->padded;
        float *scale = (float *)(bytes + product->scale_at) + group * product->padded;
        for (size_t output = 0; output < product->outputs; output++) {
            const size_t channel = stored_row(product, taps, group, output) / taps;
            if (product->has_bias)
                bias[output] = ((const float *)slots[G8_SLOT_BIAS]->data)[channel];
            if (scales && g8_keeps_scales(product))
                scale[output] = scales[channel];
        }
    }
    if (product->kept_bias_at)
        memcpy(bytes + product->kept_bias_at, slots[G8_SLOT_BIAS]->data,
               g8_bytes(slots[G8_SLOT_BIAS]));
    if (product->balance_at)
        memcpy(bytes + product->balance_at, slots[G8_SLOT_BALANCE]->data,
               product->inputs * sizeof(float));
    if (product->activations != 32)
        return pack_integers(prepare, product, weight, bytes + product->weights_at);
    for (size_t group = 0; group < product->groups; group++)
        pack_columns(product, weight, scales, prepare->kernels->panel, group,
                     bytes + product->weights_at + group * product->plane_size);
    return G8_OK;
}

/* The inverse of `to_bytes`. 4-bit weights must start as zeros. */
static void from_bytes(const int8_t *low, size_t plane_size, size_t first, size_t count,
                       const g8_tensor *weight) {
    if (weight->dtype == G8_INT8) {
        memcpy((int8_t *)weight->data + first, low, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        if (weight->dtype == G8_INT4)
            g8_int4_set(weight->data, first + i, low[i]);
        else
            ((int16_t *)weight->data)[first + i] = (int16_t)(255 * low[plane_size + i] + low[i]);
}

static void unpack_floats(const g8_product *product, const float *from, size_t panel, size_t group,
                          const g8_tensor *weight) {
    const size_t taps = taps_of(product, weight), inputs = product->inputs;
    for (size_t output = 0; output < product->outputs; output++) {
        float *row = (float *)weight->data + stored_row(product, taps, group, output) * inputs;
        const float *column = from + output / panel * panel * inputs + output % panel;
        for (size_t i = 0; i < inputs; i++)
            row[product->flipped ? inputs - 1 - i : i] = column[i * panel];
    }
}

g8_status g8_product_unpack(const g8_product *product, const void *block, const g8_kernels *kernels,
                            const g8_memory *memory, const g8_tensor *weight, g8_error *error) {
    const size_t taps = taps_of(product, weight), inputs = product->inputs;
    const size_t count = product->outputs * inputs;
    const char *from = (const char *)block + product->weights_at;
    if (product->activations == 32) {
        for (size_t group = 0; group < product->groups; group++, from += product->plane_size)
            unpack_floats(product, (const float *)from, kernels->panel, group, weight);
        return G8_OK;
    }
    int8_t *planes = g8_allocate(memory, g8_mul(count, product->planes), error);
    if (!planes)
        return G8_ERROR_MEMORY;
    memset(weight->data, 0, g8_bytes(weight));
    for (size_t group = 0; group < product->groups; group++) {
        for (size_t plane = 0; plane < product->planes; plane++, from += product->plane_size)
            kernels->products[product->form].unpack(from, product->outputs, inputs,
                                                    planes + plane * count);
        for (size_t output = 0; output < product->outputs; output++)
            from_bytes(planes + output * inputs, count,
                       stored_row(product, taps, group, output) * inputs, inputs, weight);
    }
    g8_release(memory, planes);
    return G8_OK;
}
