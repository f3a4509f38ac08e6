/* Quantizes a convolution's windows where they lie, with the bits of quantize_rows. Neighbouring
 * windows share most of their columns, so each column's extremes are found once. */
#ifndef G8_KERNELS_BODY_QUANTIZE_WINDOWS_H
#define G8_KERNELS_BODY_QUANTIZE_WINDOWS_H

#include "base/prefetch.h"
#include "kernels/body/quantize_rows.h"

enum { MOST_KEPT_COLUMNS = 16, MOST_LISTED_VECTORS = 128 };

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

/* A short tap's bytes run on to the end of a unit, where the next tap's overwrite them. */
G8_INLINE void tap_to_bytes(const float *tap, size_t length, vf inverse, vi zero_point, float limit,
                            uint8_t *out) {
    if (length >= G8_ROW_UNIT) {
        const size_t last = length - G8_ROW_UNIT;
        for (size_t at = 0; at < last; at += G8_ROW_UNIT)
            unit_to_bytes(tap + at, G8_ROW_UNIT, inverse, zero_point, limit, out + at);
        unit_to_bytes(tap + last, G8_ROW_UNIT, inverse, zero_point, limit, out + last);
    } else {
        unit_to_bytes(tap, length, inverse, zero_point, limit, out);
    }
}

/* Where each vector of a window lies, if its taps are whole vectors but not whole units. A unit
 * then takes them from several taps. The last one stands in for those that are missing. */
typedef struct vector_list {
    size_t count; /* a multiple of 4; 0 for no list */
    uint32_t offsets[MOST_LISTED_VECTORS];
} vector_list;

G8_INLINE void list_vectors(g8_taps taps, vector_list *list) {
    if (taps.length % G8_LANES ||
        taps.height * taps.width * taps.length > MOST_LISTED_VECTORS * G8_LANES)
        return;
    for (size_t y = 0; y < taps.height; y++)
        for (size_t x = 0; x < taps.width; x++)
            for (size_t at = 0; at < taps.length; at += G8_LANES)
                list->offsets[list->count++] =
                    (uint32_t)(y * taps.row_step + x * taps.column_step + at);
    for (; list->count % 4; list->count++)
        list->offsets[list->count] = list->offsets[list->count - 1];
}

G8_INLINE void window_to_bytes(const float *window, g8_taps taps, const vector_list *list,
                               vf inverse, vi zero_point, float limit, uint8_t *out) {
    if (list) {
        for (size_t first = 0, count = list->count; first < count; first += 4) {
            vi steps[4];
            G8_UNROLL
            for (size_t i = 0; i < 4; i++)
                steps[i] = to_steps(vf_load(window + list->offsets[first + i]), inverse, limit);
            vi_store_bytes(out + first * G8_LANES, steps, zero_point, G8_BYTE_FLIP);
        }
        return;
    }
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

/* The usual width, whose ring stays in registers. */
G8_INLINE void slide_three_columns(const float *const *windows, size_t count, g8_taps taps,
                                   sliding_window *ring, window_extremes *all) {
    const g8_taps column = {taps.height, 1, taps.row_step, 0, taps.length};
    lane_extremes left = ring->columns[0], middle = ring->columns[1];
    const float *start = ring->start;
    for (size_t i = 0; i < count; i++) {
        for (size_t x = start && start + taps.column_step == windows[i] ? 2 : 0; x < 3; x++) {
            const lane_extremes right = extremes_of(windows[i] + x * taps.column_step, column);
            if (x == 2)
                note_extremes(
                    all, i, widened(widened(left, middle.high, middle.low), right.high, right.low));
            left = middle;
            middle = right;
        }
        start = windows[i];
    }
    ring->columns[0] = left;
    ring->columns[1] = middle;
    ring->start = start;
}

/* Each of these is a function of its own, or the loops would run out of registers. */
static __attribute__((noinline, unused)) void slide_over(const float *const *windows, size_t count,
                                                         const g8_taps *shared,
                                                         sliding_window *ring,
                                                         window_extremes *all) {
    const g8_taps taps = *shared;
    if (taps.length < G8_LANES)
        __builtin_unreachable();
    if (taps.width == 3)
        slide_three_columns(windows, count, taps, ring, all);
    else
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

G8_INLINE void windows_to_bytes(const float *const *windows, g8_taps taps, const vector_list *list,
                                g8_quantizer quantizer, const row_scales *scales, g8_rows out) {
    for (size_t i = 0; i < out.count; i++, out.data += out.stride) {
        const vf inverse = vf_set(scales->inverse[i]);
        const vi zero_point = vi_set(scales->zero_point[i]);
        if (needs_no_limit(quantizer, scales->inverse[i]))
            window_to_bytes(windows[i], taps, list, inverse, zero_point, 0.0f, out.data);
        else
            window_to_bytes(windows[i], taps, list, inverse, zero_point, 256.0f, out.data);
        out.scale[i] = scales->scale[i];
        out.zero_point[i] = scales->zero_point[i] + G8_BYTE_FLIP;
    }
}

static __attribute__((noinline, unused)) void
round_each(const float *const *windows, const g8_taps *shared, const vector_list *list,
           g8_quantizer quantizer, const row_scales *scales, const g8_rows *out) {
    const g8_taps taps = *shared, line = {1, taps.width, 0, taps.column_step, taps.length};
    if (list->count)
        windows_to_bytes(windows, taps, list, quantizer, scales, *out);
    else if (taps.height == 1 && taps.length >= G8_ROW_UNIT)
        windows_to_bytes(windows, line, NULL, quantizer, scales, *out);
    else
        windows_to_bytes(windows, taps, NULL, quantizer, scales, *out);
}

static inline bool quantize_band(const float *band, size_t count, g8_quantizer quantizer,
                                 uint8_t *out) {
    const vf inverse = vf_set(1.0f / quantizer.scale);
    const vi zero_point = vi_set(quantizer.zero_point);
    vi largest = vi_set(0);
    size_t at = 0;
    for (; at + G8_ROW_UNIT <= count; at += G8_ROW_UNIT) {
        G8_UNROLL
        for (size_t v = 0; v < G8_ROW_UNIT; v += G8_LANES)
            largest = vi_max(largest, vf_bits(vf_abs(vf_load(band + at + v))));
        unit_to_bytes(band + at, G8_ROW_UNIT, inverse, zero_point, 256.0f, out + at);
    }
    unit_to_bytes(band + at, count - at, inverse, zero_point, 256.0f, out + at);
    for (; at < count; at += G8_LANES)
        largest =
            vi_max(largest, vf_bits(vf_abs(vf_load_some(band + at, g8_min(count - at, G8_LANES)))));
    return g8_is_finite(g8_bits_float((uint32_t)vi_largest(largest)));
}

/* Copies whole units, so a tap's last one runs on into the next tap's place. */
static __attribute__((noinline, unused)) void
gather_bytes(const g8_windows *shared, g8_quantizer quantizer, const g8_rows *shared_out) {
    const g8_windows windows = *shared;
    const g8_rows out = *shared_out;
    const g8_taps taps = g8_join_taps(*windows.taps);
    uint8_t *row = out.data;
    for (size_t i = 0; i < out.count; i++, row += out.stride) {
        const uint8_t *window = windows.bytes + (windows.starts[i] - windows.band);
        uint8_t *to = row;
        for (size_t y = 0; y < taps.height; y++, window += taps.row_step)
            for (size_t x = 0; x < taps.width; x++, to += taps.length)
                for (size_t at = 0; at < taps.length; at += G8_ROW_UNIT)
                    __builtin_memcpy(to + at, window + x * taps.column_step + at, G8_ROW_UNIT);
        out.scale[i] = quantizer.scale;
        out.zero_point[i] = quantizer.zero_point + G8_BYTE_FLIP;
    }
}

/* Whether windows follow one another, going by two in the middle, where a line may also end. */
G8_INLINE bool some_follow(const float *const *windows, size_t count, size_t step) {
    const float *const *middle = windows + count / 2;
    return count > 2 && (middle[-1] + step == middle[0] || middle[0] + step == middle[1]);
}

static inline void quantize_windows(const g8_windows *given, g8_quantizer quantizer,
                                    const g8_rows *out) {
    if (given->bytes) {
        gather_bytes(given, quantizer, out);
        return;
    }
    const g8_taps *taps = given->taps, joined = g8_join_taps(*taps);
    const float *const *windows = given->starts;
    const bool slides = taps->width > 1 && taps->width <= MOST_KEPT_COLUMNS &&
                        taps->length >= G8_LANES && taps->height * taps->length >= 4 * G8_LANES &&
                        some_follow(windows, out->count, taps->column_step);
    vector_list list;
    list.count = 0;
    if (out->count >= 8) /* else the list costs more than it saves */
        list_vectors(joined, &list);
    sliding_window ring;
    ring.start = NULL;
    ring.oldest = 0;
    ring.columns[0] = ring.columns[1] = no_extremes();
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
        round_each(windows + first, &joined, &list, quantizer, &scales,
                   &(g8_rows){out->data + first * out->stride, out->stride, count,
                              out->scale + first, out->zero_point + first});
    }
}

#endif
