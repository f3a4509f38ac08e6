/* From floats to integers. The including file defines G8_BYTE_FLIP: 0 if its products take signed
 * activations, or 0x80 if they take them unsigned, with 128 added. A row's bytes past its depth
 * may hold anything: they meet only zero weights. */
#ifndef G8_KERNELS_BODY_QUANTIZE_ROWS_H
#define G8_KERNELS_BODY_QUANTIZE_ROWS_H

#include "kernels/body/math.h"
#include "kernels/kernels.h"

#define G8_ROW_UNIT (4 * G8_LANES)

#ifndef G8_ROWS_AT_ONCE /* a multiple of G8_LANES; fewer save stack */
#define G8_ROWS_AT_ONCE 16
#endif

/* Up to this inverse of a scale, whatever flushing would make zero rounds to zero anyway. */
#define G8_COARSE_INVERSE (0.25f / G8_TINY)

/* With such a scale, one addition does for flushing: it changes no float of G8_TINY or more, and
 * leaves no subnormal, which some CPUs multiply very slowly. */
G8_INLINE vf vf_off_subnormals(vf x) {
    return vf_add(x, vf_set(0x1p-70f));
}

/* Extremes as bits, by lane. Integer comparisons of the bits order floats of one sign, and rank NaN
 * above all. Zero counts as a value. */
typedef struct lane_extremes {
    vi high, low;
} lane_extremes;

G8_INLINE lane_extremes no_extremes(void) {
    return (lane_extremes){vi_set(0), vi_set(INT32_MIN)};
}

G8_INLINE lane_extremes widened(lane_extremes so_far, vi high, vi low) {
    return (lane_extremes){vi_max(so_far.high, high), vi_max_unsigned(so_far.low, low)};
}

G8_INLINE lane_extremes widened_by_two(lane_extremes so_far, const float *first,
                                       const float *second) {
    const vi a = vf_bits(vf_load(first)), b = vf_bits(vf_load(second));
    return widened(so_far, vi_max(a, b), vi_max_unsigned(a, b));
}

G8_INLINE lane_extremes widened_by_row(lane_extremes so_far, const float *row, size_t depth) {
    size_t at = 0;
    for (; at + 2 * G8_LANES <= depth; at += 2 * G8_LANES)
        so_far = widened_by_two(so_far, row + at, row + at + G8_LANES);
    for (; at < depth; at += G8_LANES) {
        const vi bits = vf_bits(vf_load_some(row + at, g8_min(depth - at, G8_LANES)));
        so_far = widened(so_far, bits, bits);
    }
    return so_far;
}

/* The largest value, and the size of the most negative one. */
G8_INLINE void reduce_extremes(lane_extremes found, int32_t extremes[2]) {
    vi_largest_of_each(found.high, vi_xor(found.low, vi_set(INT32_MIN)), extremes);
}

G8_INLINE void find_extremes(const float *row, size_t depth, int32_t extremes[2]) {
    reduce_extremes(widened_by_row(no_extremes(), row, depth), extremes);
}

/* What turns each of a few rows into integers. */
typedef struct row_scales {
    float inverse[G8_ROWS_AT_ONCE];
    int32_t zero_point[G8_ROWS_AT_ONCE];
    float scale[G8_ROWS_AT_ONCE];
} row_scales;

/* The dynamic scale of 8 bits, for flushed extremes. */
G8_INLINE vf scale_of_range(vf high, vf low) {
    const vf step = vf_set(1.0f / 255.0f);
    return vf_max(vf_add(vf_mul(high, step), vf_mul(low, step)), vf_set(G8_SCALE_FLOOR));
}

G8_INLINE void compute_scales(vf high, vf low, g8_quantizer quantizer, size_t bits, size_t at,
                              row_scales *scales) {
    high = vf_flush(high);
    low = vf_flush(low);
    const vf zero_or_nan = vf_add(vf_sub(high, high), vf_sub(low, low));
    vf scale = vf_set(quantizer.scale);
    if (quantizer.scale == 0.0f && bits == 8)
        scale = scale_of_range(high, low);
    else if (quantizer.scale == 0.0f)
        scale = vf_max(vf_mul(vf_max(high, low), vf_set(1.0f / G8_ACTIVATION16_MAX)),
                       vf_set(G8_SCALE_FLOOR));
    const vf inverse = vf_div(vf_set(1.0f), scale);
    vi zero_point = vi_set(quantizer.zero_point);
    if (quantizer.scale == 0.0f && bits == 8) {
        /* These bounds matter only for a row with a NaN. */
        const vf steps = vf_min(vf_max(vf_mul(low, inverse), vf_set(0.0f)), vf_set(255.0f));
        zero_point = vi_sub(vf_to_int(steps), vi_set(128));
    }
    vf_store(scales->inverse + at, inverse);
    vi_store(scales->zero_point + at, zero_point);
    vf_store(scales->scale + at, vf_add(scale, zero_or_nan));
}

G8_INLINE void find_scales(const float *const *rows, size_t count, size_t depth,
                           g8_quantizer quantizer, size_t bits, row_scales *scales) {
    int32_t extremes[2];
    if (count == 1) { /* spares the trip through memory, on the critical path of a recurrence */
        find_extremes(rows[0], depth, extremes);
        compute_scales(vf_from_bits(vi_set(extremes[0])), vf_from_bits(vi_set(extremes[1])),
                       quantizer, bits, 0, scales);
        return;
    }
    int32_t high[G8_ROWS_AT_ONCE] = {0}, low[G8_ROWS_AT_ONCE] = {0};
    for (size_t row = 0; row < count; row++) {
        find_extremes(rows[row], depth, extremes);
        high[row] = extremes[0];
        low[row] = extremes[1];
    }
    for (size_t at = 0; at < count; at += G8_LANES)
        compute_scales(vf_from_bits(vi_load(high + at)), vf_from_bits(vi_load(low + at)), quantizer,
                       bits, at, scales);
}

/* round(x * inverse). A static scale lets that grow without bound, so it is held within `limit`. A
 * limit of 0 is for a dynamic scale whose inverse is at most G8_COARSE_INVERSE. */
G8_INLINE vi to_steps(vf x, vf inverse, float limit) {
    if (limit == 0.0f)
        return vf_to_int(vf_mul(vf_off_subnormals(x), inverse));
    return vf_to_int(vf_clamp(vf_mul(vf_flush(x), inverse), -limit, limit));
}

/* The four vectors from `at` on, with zeros past the row's end. */
G8_INLINE void unit_to_steps(const float *row, size_t left, vf inverse, float limit, vi steps[4]) {
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const size_t at = i * G8_LANES;
        steps[i] = vi_set(0);
        if (at < left)
            steps[i] =
                to_steps(vf_load_some(row + at, g8_min(left - at, G8_LANES)), inverse, limit);
    }
}

G8_INLINE void unit_to_bytes(const float *row, size_t left, vf inverse, vi zero_point, float limit,
                             uint8_t *out) {
    vi steps[4];
    unit_to_steps(row, left, inverse, limit, steps);
    vi_store_bytes(out, steps, zero_point, G8_BYTE_FLIP);
}

G8_INLINE void row_to_bytes(const float *row, size_t depth, vf inverse, vi zero_point, float limit,
                            uint8_t *out) {
    size_t at = 0;
    for (; at + G8_ROW_UNIT <= depth; at += G8_ROW_UNIT)
        unit_to_bytes(row + at, G8_ROW_UNIT, inverse, zero_point, limit, out + at);
    if (at < depth)
        unit_to_bytes(row + at, depth - at, inverse, zero_point, limit, out + at);
}

/* Whether to_steps may take a limit of 0. */
G8_INLINE bool needs_no_limit(g8_quantizer quantizer, float inverse) {
    return quantizer.scale == 0.0f && inverse <= G8_COARSE_INVERSE;
}

static inline void quantize_rows(const float *const *rows, size_t depth, g8_quantizer quantizer,
                                 const g8_rows *shared) {
    const g8_rows out = *shared;
    for (size_t first = 0; first < out.count; first += G8_ROWS_AT_ONCE) {
        const size_t count = g8_min(out.count - first, G8_ROWS_AT_ONCE);
        row_scales scales;
        find_scales(rows + first, count, depth, quantizer, 8, &scales);
        for (size_t i = 0, row = first; i < count; i++, row++) {
            const vf inverse = vf_set(scales.inverse[i]);
            const vi zero_point = vi_set(scales.zero_point[i]);
            if (needs_no_limit(quantizer, scales.inverse[i]))
                row_to_bytes(rows[row], depth, inverse, zero_point, 0.0f,
                             out.data + row * out.stride);
            else
                row_to_bytes(rows[row], depth, inverse, zero_point, 256.0f,
                             out.data + row * out.stride);
            out.scale[row] = scales.scale[i];
            out.zero_point[row] = scales.zero_point[i] + G8_BYTE_FLIP;
        }
    }
}

/* q = 256 * high + (low + 128), with both planes in [-128, 127]. */
static inline void row_to_planes(const float *row, size_t depth, float inverse, uint8_t *low_plane,
                                 uint8_t *high_plane) {
    for (size_t at = 0; at < depth; at += G8_ROW_UNIT) {
        vi low[4], high[4];
        unit_to_steps(row + at, depth - at, vf_set(inverse), G8_ACTIVATION16_MAX, low);
        G8_UNROLL
        for (size_t i = 0; i < 4; i++) {
            high[i] = vi_shift_right(low[i], 8);
            low[i] = vi_and(low[i], vi_set(255));
        }
        vi_store_bytes(low_plane + at, low, vi_set(-128), G8_BYTE_FLIP);
        vi_store_bytes(high_plane + at, high, vi_set(0), G8_BYTE_FLIP);
    }
}

static inline void quantize_rows_16(const float *const *rows, size_t depth, g8_quantizer quantizer,
                                    const g8_rows *out) {
    for (size_t first = 0; first < out->count / 2; first += G8_ROWS_AT_ONCE) {
        const size_t count = g8_min(out->count / 2 - first, G8_ROWS_AT_ONCE);
        row_scales scales;
        find_scales(rows + first, count, depth, quantizer, 16, &scales);
        for (size_t i = 0; i < count; i++) {
            const size_t low = 2 * (first + i), high = low + 1;
            row_to_planes(rows[first + i], depth, scales.inverse[i], out->data + low * out->stride,
                          out->data + high * out->stride);
            out->scale[low] = out->scale[high] = scales.scale[i];
            out->zero_point[low] = G8_BYTE_FLIP - 128;
            out->zero_point[high] = G8_BYTE_FLIP;
        }
    }
}

G8_INLINE void sanitize_some(const float *row, const float *balance, size_t at, size_t count,
                             float *out) {
    vf x = vf_flush(vf_load_some(row + at, count));
    x = vf_add(x, vf_sub(x, x));
    if (balance)
        x = vf_mul(x, vf_load_some(balance + at, count));
    vf_store_some(out + at, x, count);
}

static inline void sanitize_row(const float *row, const float *balance, size_t depth, float *out) {
    size_t at = 0;
    for (; at + G8_LANES <= depth; at += G8_LANES)
        sanitize_some(row, balance, at, G8_LANES, out);
    if (at < depth)
        sanitize_some(row, balance, at, depth - at, out);
}

static inline float round_channel(const float *weights, size_t count, int32_t limit,
                                  int16_t *rounded) {
    int32_t extremes[2];
    find_extremes(weights, count, extremes);
    const float largest =
        g8_bits_float((uint32_t)(extremes[0] > extremes[1] ? extremes[0] : extremes[1]));
    if (!g8_is_finite(largest))
        return G8_NAN;
    const float exact = largest / (float)limit;
    const float scale = exact > G8_SCALE_FLOOR ? exact : G8_SCALE_FLOOR;
    for (size_t at = 0; at < count; at += G8_LANES) {
        const size_t some = g8_min(count - at, G8_LANES);
        int32_t lanes[G8_LANES];
        vi_store(lanes, vf_to_int(vf_div(vf_load_some(weights + at, some), vf_set(scale))));
        if (some == G8_LANES)
            for (size_t i = 0; i < G8_LANES; i++)
                rounded[at + i] = (int16_t)lanes[i];
        else
            for (size_t i = 0; i < some; i++)
                rounded[at + i] = (int16_t)lanes[i];
    }
    return scale;
}

/* A sum of one pair of planes, as high * 2^16 + low. */
typedef struct split_sum {
    vi high, low;
} split_sum;

G8_INLINE split_sum load_split(const int32_t *sums, size_t at, size_t count) {
    vi sum = vi_set(0);
    if (sums)
        sum = count == G8_LANES ? vi_load(sums + at)
                                : vf_bits(vf_load_part((const float *)sums + at, count));
    return (split_sum){vi_shift_right(sum, 16), vi_and(sum, vi_set(0xffff))};
}

/* The total is 256 * (255 * s11 + s10 + s01) + (s00 - s01), and stays below 2^47. It is summed as
 * two integers that floats hold exactly, so it is rounded once, where those are added. */
G8_INLINE vf join_sums(const g8_planes *planes, size_t at, size_t count) {
    const split_sum s00 = load_split(planes->sums[0][0], at, count),
                    s01 = load_split(planes->sums[0][1], at, count),
                    s10 = load_split(planes->sums[1][0], at, count),
                    s11 = load_split(planes->sums[1][1], at, count);
    const vi upper_high =
        vi_add(vi_sub(vi_shift_left(s11.high, 8), s11.high), vi_add(s10.high, s01.high));
    const vi upper_low =
        vi_add(vi_sub(vi_shift_left(s11.low, 8), s11.low), vi_add(s10.low, s01.low));
    const vi high = vi_add(vi_add(vi_shift_left(upper_high, 8), vi_shift_right(upper_low, 8)),
                           vi_sub(s00.high, s01.high));
    const vi low =
        vi_add(vi_shift_left(vi_and(upper_low, vi_set(255)), 8), vi_sub(s00.low, s01.low));
    const vi rest = vi_add(vi_shift_left(vi_and(high, vi_set(127)), 16), low);
    return vf_add(vf_mul(vf_from_int(vi_shift_right(high, 7)), vf_set(0x1p23f)), vf_from_int(rest));
}

G8_INLINE void join_some(const g8_planes *planes, size_t row, size_t at, size_t count, float *out) {
    const size_t plane = row * planes->row_planes;
    const vf scaled = vf_mul(join_sums(planes, plane * planes->outputs + at, count),
                             vf_set(planes->row_scale[plane]));
    const vf weighted = vf_mul(scaled, vf_load(planes->weight_scale + at));
    vf_store_some(out + row * planes->out_stride + at, vf_add(weighted, vf_load(planes->bias + at)),
                  count);
}

static inline void join_planes(const g8_planes *shared, float *out) {
    const g8_planes planes = *shared;
    for (size_t row = 0; row < planes.rows; row++) {
        size_t at = 0;
        for (; at + G8_LANES <= planes.outputs; at += G8_LANES)
            join_some(&planes, row, at, G8_LANES, out);
        if (at < planes.outputs)
            join_some(&planes, row, at, planes.outputs - at, out);
    }
}

#endif
