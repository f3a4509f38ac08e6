/* Quantizes a convolution's windows where they lie, with the bits of quantize_rows. Neighbouring
 * windows share most of their columns, so each column's extremes are found once. */
#ifndef G8_KERNELS_BODY_QUANTIZE_WINDOWS_H
#define G8_KERNELS_BODY_QUANTIZE_WINDOWS_H

#include "base/prefetch.h"
#include "kernels/body/quantize_rows.h"

enum { MOST_KEPT_COLUMNS = 16 };

/* For a length of at least one vector. The last two vectors may overlap earlier ones. */
G8_INLINE lane_extremes widened_by_tap(lane_extremes so_far, const float *tap, size_t length) {
    const size_t last = length - G8_LANES, last_but_one = last - g8_min(last, G8_LANES);
    for (size_t at = 0; at < last_but_one; at += 2 * G8_LANES)
        so_far = widened_by_two(so_far, tap + at, tap + at + G8_LANES);
    return widened_by_two(so_far, tap + last_but_one, tap + last);
}

G8_INLINE lane_extremes extremes_of(const float *window, g8_taps taps) {
    lane_extremes found = no_extremes();
    for (size_t y = 0; y < taps.height; y++)
        for (size_t x = 0; x < taps.width; x++) {
            const float *tap = window + y * taps.row_step + x * taps.column_step;
            found = taps.length >= G8_LANES ? widened_by_tap(found, tap, taps.length)
                                            : widened_by_row(found, tap, taps.length);
        }
    return found;
}

/* The extremes of the last window's columns, in a ring. */
typedef struct sliding_window {
    lane_extremes columns[MOST_KEPT_COLUMNS];
    const float *start;
    size_t oldest;
} sliding_window;

G8_INLINE lane_extremes slide_to(sliding_window *ring, const float *window, g8_taps taps) {
    const g8_taps column = {taps.height, 1, taps.row_step, 0, taps.length};
    const bool follows = ring->start && ring->start + taps.column_step == window;
    ring->start = window;
    for (size_t x = follows ? taps.width - 1 : 0; x < taps.width; x++) {
        ring->columns[ring->oldest] = extremes_of(window + x * taps.column_step, column);
        ring->oldest = ring->oldest + 1 == taps.width ? 0 : ring->oldest + 1;
    }
    lane_extremes found = ring->columns[0];
    for (size_t x = 1; x < taps.width; x++)
        found = widened(found, ring->columns[x].high, ring->columns[x].low);
    return found;
}

/* A unit of bytes from up to three whole vectors. The last stands in for those that are missing. */
G8_INLINE void vectors_to_bytes(const float *tap, size_t length, vf inverse, vi zero_point,
                                float limit, uint8_t *out) {
    vi steps[4];
    G8_UNROLL
    for (size_t i = 0; i < 3; i++) {
        const vf x = vf_load(tap + g8_min(i * G8_LANES, length - G8_LANES));
        steps[i] = vi_add(to_steps(x, inverse, limit), zero_point);
    }
    steps[3] = steps[2];
    vi_store_bytes(out, steps, G8_BYTE_FLIP);
}

/* A short tap's bytes run on to the end of a unit, where the next tap's overwrite them. */
G8_INLINE void tap_to_bytes(const float *tap, size_t length, vf inverse, vi zero_point, float limit,
                            uint8_t *out) {
    if (length >= G8_ROW_UNIT) {
        const size_t last = length - G8_ROW_UNIT;
        for (size_t at = 0; at < last; at += G8_ROW_UNIT)
            unit_to_bytes(tap + at, G8_ROW_UNIT, inverse, zero_point, limit, out + at);
        unit_to_bytes(tap + last, G8_ROW_UNIT, inverse, zero_point, limit, out + last);
    } else if (length % G8_LANES == 0) {
        vectors_to_bytes(tap, length, inverse, zero_point, limit, out);
    } else {
        unit_to_bytes(tap, length, inverse, zero_point, limit, out);
    }
}

G8_INLINE void window_to_bytes(const float *window, g8_taps taps, vf inverse, vi zero_point,
                               float limit, uint8_t *out) {
    for (size_t y = 0; y < taps.height; y++)
        for (size_t x = 0; x < taps.width; x++, out += taps.length)
            tap_to_bytes(window + y * taps.row_step + x * taps.column_step, taps.length, inverse,
                         zero_point, limit, out);
}

/* The extremes of some windows, as reduce_extremes gives them. */
typedef struct window_extremes {
    int32_t high[G8_ROWS_AT_ONCE], low[G8_ROWS_AT_ONCE];
} window_extremes;

G8_INLINE void note_extremes(window_extremes *all, size_t index, lane_extremes found) {
    int32_t extremes[2];
    reduce_extremes(found, extremes);
    all->high[index] = extremes[0];
    all->low[index] = extremes[1];
}

/* Each of these is a function of its own, or the loops would run out of registers. */
static __attribute__((noinline, unused)) void slide_over(const float *const *windows, size_t count,
                                                         const g8_taps *shared,
                                                         sliding_window *ring,
                                                         window_extremes *all) {
    const g8_taps taps = *shared;
    if (taps.length < G8_LANES)
        __builtin_unreachable();
    for (size_t i = 0; i < count; i++)
        note_extremes(all, i, slide_to(ring, windows[i], taps));
}

static __attribute__((noinline, unused)) void
scan_each(const float *const *windows, size_t count, const g8_taps *shared, window_extremes *all) {
    const g8_taps taps = *shared, line = {1, taps.width, 0, taps.column_step, taps.length};
    if (taps.height == 1 && taps.length >= G8_LANES)
        for (size_t i = 0; i < count; i++)
            note_extremes(all, i, extremes_of(windows[i], line));
    else
        for (size_t i = 0; i < count; i++)
            note_extremes(all, i, extremes_of(windows[i], taps));
}

G8_INLINE void windows_to_bytes(const float *const *windows, g8_taps taps, g8_quantizer quantizer,
                                const row_scales *scales, g8_rows out) {
    for (size_t i = 0; i < out.count; i++, out.data += out.stride) {
        const vf inverse = vf_set(scales->inverse[i]);
        const vi zero_point = vi_set(scales->zero_point[i]);
        if (needs_no_limit(quantizer, scales->inverse[i]))
            window_to_bytes(windows[i], taps, inverse, zero_point, 0.0f, out.data);
        else
            window_to_bytes(windows[i], taps, inverse, zero_point, 256.0f, out.data);
        out.scale[i] = scales->scale[i];
        out.zero_point[i] = scales->zero_point[i] + G8_BYTE_FLIP;
    }
}

static __attribute__((noinline, unused)) void
round_each(const float *const *windows, const g8_taps *shared, g8_quantizer quantizer,
           const row_scales *scales, const g8_rows *out) {
    const g8_taps taps = *shared, line = {1, taps.width, 0, taps.column_step, taps.length};
    if (taps.height == 1 && taps.length >= G8_ROW_UNIT)
        windows_to_bytes(windows, line, quantizer, scales, *out);
    else
        windows_to_bytes(windows, taps, quantizer, scales, *out);
}

static inline void quantize_windows(const g8_taps *taps, const float *const *windows,
                                    g8_quantizer quantizer, const g8_rows *out) {
    const g8_taps joined = g8_join_taps(*taps);
    const float *const *middle = windows + out->count / 2;
    const bool slides = taps->width > 1 && taps->width <= MOST_KEPT_COLUMNS &&
                        taps->length >= G8_LANES && taps->height * taps->length >= 4 * G8_LANES &&
                        out->count > 1 && middle[-1] + taps->column_step == middle[0];
    sliding_window ring;
    ring.start = NULL;
    ring.oldest = 0;
    for (size_t first = 0; first < out->count; first += G8_ROWS_AT_ONCE) {
        const size_t count = g8_min(out->count - first, G8_ROWS_AT_ONCE);
        window_extremes all = {{0}, {0}};
        if (slides)
            slide_over(windows + first, count, taps, &ring, &all);
        else
            scan_each(windows + first, count, &joined, &all);
        if (slides && taps->height > 1) /* the row below, which the next line of windows reads */
            g8_prefetch(windows[first + count / 2],
                        taps->height * taps->row_step - count / 2 * taps->column_step,
                        count * taps->column_step);
        row_scales scales;
        for (size_t at = 0; at < count; at += G8_LANES)
            compute_scales(vf_from_bits(vi_load(all.high + at)),
                           vf_from_bits(vi_load(all.low + at)), quantizer, 8, at, &scales);
        round_each(windows + first, &joined, quantizer, &scales,
                   &(g8_rows){out->data + first * out->stride, out->stride, count,
                              out->scale + first, out->zero_point + first});
    }
}

#endif
