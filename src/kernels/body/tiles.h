/* The product of rows and the panels of panels.h, a tile of sums in registers at a time. */
#ifndef G8_KERNELS_BODY_TILES_H
#define G8_KERNELS_BODY_TILES_H

#include "kernels/body/panels.h"

#ifndef G8_RECODES_ROWS
G8_INLINE vq row_quad(const uint8_t *row, size_t stride, size_t quad) {
    (void)stride;
    return vq_from(vi_load_quad(row + 4 * quad));
}

G8_INLINE vi row_start(const uint8_t *row, vi sums) {
    (void)row;
    return sums;
}
#endif

G8_INLINE vf scale_sums(const g8_gemm *gemm, vi sums, size_t row, size_t column) {
    const vf scaled = vf_mul(vf_from_int(sums), vf_set(gemm->rows.scale[row]));
    return vf_add(vf_mul(scaled, vf_load(gemm->matrix.scale + column)),
                  vf_load(gemm->matrix.bias + column));
}

G8_INLINE float *result_at(const g8_gemm *gemm, size_t row, size_t column) {
    return (float *)gemm->out + row * gemm->out_stride + column;
}

/* Stores the finished sums of one row, for `count` outputs from `column` on. */
G8_INLINE void store_sums(const g8_gemm *gemm, bool raw, vi sums, size_t row, size_t column,
                          size_t count) {
    vf_store_some(result_at(gemm, row, column),
                  raw ? vf_from_bits(sums) : scale_sums(gemm, sums, row, column), count);
}

/* Stores `height` rows of `width` vectors. Raw sums, and a tile that reaches a whole vector past
 * the edge of the matrix, take the slow way. */
G8_INLINE void store_tile(const g8_gemm *gemm, const vi *sums, size_t row, size_t column,
                          size_t height, size_t width) {
    const size_t left = gemm->matrix.outputs - column;
    if (!gemm->raw && left > (width - 1) * G8_LANES) {
        const size_t at = column + (width - 1) * G8_LANES;
        vf last[8];
        G8_UNROLL
        for (size_t r = 0; r < height; r++) {
            G8_UNROLL
            for (size_t v = 0; v + 1 < width; v++)
                store_sums(gemm, false, sums[r * width + v], row + r, column + v * G8_LANES,
                           G8_LANES);
            last[r] = scale_sums(gemm, sums[(r + 1) * width - 1], row + r, at);
        }
        if (left >= width * G8_LANES) {
            G8_UNROLL
            for (size_t r = 0; r < height; r++)
                vf_store(result_at(gemm, row + r, at), last[r]);
        } else {
            G8_UNROLL
            for (size_t r = 0; r < height; r++)
                vf_store_part(result_at(gemm, row + r, at), last[r], gemm->matrix.outputs - at);
        }
        return;
    }
    int32_t spilled[32][G8_LANES];
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            vi_store(spilled[r * width + v], sums[r * width + v]);
    }
    for (size_t v = 0; v < width && v * G8_LANES < left; v++)
        for (size_t r = 0; r < height; r++)
            store_sums(gemm, gemm->raw, vi_load(spilled[r * width + v]), row + r,
                       column + v * G8_LANES, g8_min(left - v * G8_LANES, G8_LANES));
}

/* `height` rows from `row` on, against `panels` panels from `first` on. */
typedef struct tile {
    size_t row, height, first, panels;
} tile;

/* The panel of a tile's vector `v`, as if it began at that vector. */
G8_INLINE panel tile_panel(const g8_gemm *gemm, tile at, size_t v) {
    const size_t strip = g8_min(at.panels, G8_TILE_PANELS), vectors = strip * G8_PANEL_VECTORS;
    const panel start = strip_panel(&gemm->matrix, at.first + v / vectors * strip, strip, 0);
    return (panel){start.sums + v % vectors * G8_LANES, start.step};
}

G8_INLINE const uint8_t *tile_row(const g8_gemm *gemm, tile at, size_t r) {
    return gemm->rows.data + (at.row + r) * gemm->rows.stride;
}

/* What the zero point of the tile's row `r` adds to the sums of its vector `v`. */
G8_INLINE vi tile_offset(const g8_gemm *gemm, tile at, size_t r, size_t v) {
    return row_start(tile_row(gemm, at, r), vi_mul(vi_set(-gemm->rows.zero_point[at.row + r]),
                                                   vi_load(tile_panel(gemm, at, v).sums)));
}

/* Adds one quad's products to the sums of a tile's first `width` vectors. */
G8_INLINE void dot_quad(const g8_gemm *gemm, tile at, size_t width, size_t quad, vi *sums) {
    G8_UNROLL
    for (size_t r = 0; r < at.height; r++) {
        const vq activations = row_quad(tile_row(gemm, at, r), gemm->rows.stride, quad);
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            sums[r * width + v] = vi_dot(sums[r * width + v], activations,
                                         vi_load(line_at(tile_panel(gemm, at, v), quad, 0)));
    }
}

/* A panel's worth of the next strip, for a tile to prefetch as it goes: another one for each of the
 * first tiles on a strip. */
G8_INLINE const char *weights_ahead(const g8_gemm *gemm, tile at) {
    const size_t next = gemm->backward ? at.first - G8_TILE_PANELS : at.first + G8_TILE_PANELS;
    const size_t turn = at.row / at.height;
    const bool wanted = turn < G8_TILE_PANELS && next + turn < panels_in(&gemm->matrix);
    return (const char *)gemm->matrix.weights +
           (wanted ? next + turn : at.first) * panel_size(gemm->matrix.inputs);
}

G8_INLINE void sum_rows(const g8_gemm *gemm, tile at, size_t width, vi *sums) {
    G8_UNROLL
    for (size_t r = 0; r < at.height; r++) {
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            sums[r * width + v] = tile_offset(gemm, at, r, v);
    }
    const char *ahead = weights_ahead(gemm, at);
    size_t quad = 0;
    do {
        if (at.height == G8_TILE_ROWS && width == G8_TILE_PANELS * G8_PANEL_VECTORS)
            __builtin_prefetch(ahead + quad * LINE, 0, 2);
        dot_quad(gemm, at, width, quad, sums);
    } while (++quad < quads_in(gemm->matrix.inputs));
}

/* One row is bound by the cache that holds the weights, so going backward it takes even the lines
 * from the end. If its sums are too few to hide vi_dot's latency, it keeps two of each. */
G8_INLINE void sum_one_row(const g8_gemm *gemm, tile at, vi *sums) {
    const size_t width = at.panels * G8_PANEL_VECTORS;
    const size_t sets = G8_QUAD_UNIT % 2 == 0 && width <= 4 ? 2 : 1;
    const size_t turn = gemm->backward ? SIZE_MAX : 1;
    size_t rounds = (quads_in(gemm->matrix.inputs) + sets - 1) / sets;
    size_t quad = gemm->backward ? rounds * sets - 1 : 0;
    G8_UNROLL
    for (size_t v = 0; v < sets * width; v++)
        sums[v] = vi_set(0);
    do {
        G8_UNROLL
        for (size_t set = 0; set < sets; set++, quad += turn)
            dot_quad(gemm, at, width, quad, sums + set * width);
    } while (--rounds);
    G8_UNROLL
    for (size_t v = 0; v < width; v++)
        sums[v] = vi_add(sets == 2 ? vi_add(sums[v], sums[width + v]) : sums[v],
                         tile_offset(gemm, at, 0, v));
}

G8_INLINE void dot_tile(const g8_gemm *gemm, tile at, size_t width) {
    vi sums[32];
    if (at.height == 1)
        sum_one_row(gemm, at, sums);
    else
        sum_rows(gemm, at, width, sums);
    store_tile(gemm, sums, at.row, at.first * G8_PANEL, at.height, width);
}

/* The rows from `at.row` to `last`. Where a tile has only two rows, a narrow one takes four. */
G8_INLINE void dot_strip(const g8_gemm *gemm, tile at, size_t width, size_t last) {
    if (G8_TILE_ROWS == 2 && at.height == 2 && 2 * width <= G8_TILE_PANELS * G8_PANEL_VECTORS)
        for (; at.row + 4 <= last; at.row += 4)
            dot_tile(gemm, (tile){at.row, 4, at.first, at.panels}, width);
    for (; at.row < last; at.row += at.height)
        dot_tile(gemm, at, width);
}

/* Covers the panels from `at.first` to `end`, as far as whole tiles do, for the rows from `at.row`
 * to `last`. Returns the first panel that is left. */
G8_INLINE size_t dot_tiles(const g8_gemm *gemm, tile at, size_t last, size_t end) {
    const size_t width = at.panels * G8_PANEL_VECTORS, half = G8_PANEL_VECTORS / 2;
    for (; at.first + at.panels <= end; at.first += at.panels) {
        const bool ends_early =
            half && gemm->matrix.outputs + G8_PANEL / 2 <= (at.first + at.panels) * G8_PANEL;
        if (ends_early && at.height == G8_TILE_ROWS) /* half of the last panel is empty */
            dot_strip(gemm, at, width - half, last);
        else
            dot_strip(gemm, at, width, last);
    }
    return at.first;
}

/* A block is G8_ROW_PANELS panels, or the few that are left. They meet all rows in turn, and stay
 * in the first-level cache meanwhile. This runs block `turn` for the rows [first, last), in tiles
 * of `height`: `wide` panels at a time while there are that many, and then fewer. */
G8_INLINE void dot_block(const g8_gemm *gemm, size_t turn, size_t first, size_t last, size_t height,
                         size_t wide) {
    const size_t total = panels_in(&gemm->matrix);
    size_t next = (gemm->backward ? (total - 1) / G8_ROW_PANELS - turn : turn) * G8_ROW_PANELS;
    const size_t end = g8_min(next + G8_ROW_PANELS, total);
    next = dot_tiles(gemm, (tile){first, height, next, wide}, last, end);
    if (wide / 2 > 2)
        next = dot_tiles(gemm, (tile){first, height, next, wide / 2}, last, end);
    if (wide > 2)
        next = dot_tiles(gemm, (tile){first, height, next, 2}, last, end);
    if (wide > 1)
        dot_tiles(gemm, (tile){first, height, next, 1}, last, end);
}

/* Kept apart, so that a lone row does not pay for setting up the others. */
static __attribute__((noinline)) void dot_last_row(const g8_gemm *shared, size_t turn, size_t end) {
    const g8_gemm gemm = *shared;
    const size_t row = gemm.rows.count - 1;
    for (; turn < end; turn++)
        dot_block(&gemm, turn, row, row + 1, 1, G8_ROW_PANELS);
}

static __attribute__((noinline)) void dot_many_rows(const g8_gemm *shared, size_t row,
                                                    size_t blocks) {
    const g8_gemm gemm = *shared;
    const size_t count = gemm.rows.count, rest = (count - row) % G8_TILE_ROWS;
    for (size_t turn = 0; turn < blocks; turn++) {
        if (row < count - rest)
            dot_block(&gemm, turn, row, count - rest, G8_TILE_ROWS, G8_TILE_PANELS);
        if (G8_TILE_ROWS > 4 && rest & 4)
            dot_block(&gemm, turn, count - rest, count - rest + 4, 4, G8_TILE_PANELS);
        if (G8_TILE_ROWS > 2 && rest & 2)
            dot_block(&gemm, turn, count - rest % 4, count - rest % 4 + 2, 2,
                      g8_max(G8_TILE_PANELS, G8_ROW_PANELS / 2));
        if (rest & 1)
            dot_last_row(shared, turn, turn + 1);
    }
}

/* The rows from `row` on, in the tallest tiles that fit. */
G8_INLINE void dot_rows(const g8_gemm *gemm, size_t row) {
    const size_t blocks = g8_divide_up(panels_in(&gemm->matrix), G8_ROW_PANELS);
    if (gemm->rows.count - row == 1)
        dot_last_row(gemm, 0, blocks);
    else if (row < gemm->rows.count)
        dot_many_rows(gemm, row, blocks);
}

static inline void multiply_by_dots(const g8_gemm *gemm) {
    dot_rows(gemm, 0);
}

#endif
