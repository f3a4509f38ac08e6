/* Block-sparse weights and their product, over what panels.h asks of a set.
 *
 * The weights start with a directory of their panels, and then the quad of each block that is kept.
 * Lines follow: for each panel, the sum of each output's weights, and then its blocks, which a
 * block of zeros brings to an even count. With 4 bits, a pair of blocks shares a line, the first in
 * the low halves of its bytes. Panels are sorted by their count of blocks, so that the CPU can
 * predict where each loop ends. */
#ifndef G8_KERNELS_BODY_SPARSE_H
#define G8_KERNELS_BODY_SPARSE_H

#include "base/int4.h"
#include "kernels/body/kept_blocks.h"
#include "kernels/body/nibbles.h"

_Static_assert(LINE == G8_BLOCK_OUTPUTS * G8_BLOCK_INPUTS, "a block is a line of a panel");

/* The value is the count of lines for a pair of blocks. */
typedef enum block_lines { SHARED_LINE = 1, OWN_LINES = 2 } block_lines;

typedef struct sparse_panel {
    uint32_t first; /* output */
    uint32_t pairs; /* of blocks */
} sparse_panel;

typedef struct sparse_directory {
    size_t lines_at;
    sparse_panel panels[];
} sparse_directory;

/* A place in the walk over the panels. */
typedef struct sparse_cursor {
    const sparse_panel *panel, *end;
    const uint16_t *quads;
    const int8_t *line;
} sparse_cursor;

G8_INLINE sparse_cursor first_sparse_panel(const void *packed, size_t outputs) {
    const sparse_directory *directory = packed;
    const sparse_panel *end = directory->panels + g8_divide_up(outputs, G8_PANEL);
    return (sparse_cursor){directory->panels, end, (const uint16_t *)end,
                           (const int8_t *)packed + directory->lines_at};
}

G8_INLINE void next_sparse_panel(sparse_cursor *at, block_lines lines) {
    at->quads += 2 * (size_t)at->panel->pairs;
    at->line += (1 + (size_t)at->panel->pairs * lines) * LINE;
    at->panel++;
}

G8_INLINE size_t directory_size(size_t panels, size_t pairs) {
    return g8_round_up(sizeof(sparse_directory) + panels * sizeof(sparse_panel) +
                           2 * pairs * sizeof(uint16_t),
                       LINE);
}

G8_INLINE size_t sparse_size(size_t outputs, size_t blocks, block_lines lines) {
    const size_t panels = g8_divide_up(outputs, G8_PANEL), pairs = (blocks + panels) / 2;
    return g8_add(directory_size(panels, pairs), g8_mul(panels + pairs * lines, LINE));
}

/* A Shell sort by the number of blocks: qsort may allocate, and orders equals as it likes. */
static inline void sort_sparse_panels(sparse_panel *panels, size_t count) {
    for (size_t gap = count / 2; gap; gap /= 2)
        for (size_t next = gap; next < count; next++) {
            const sparse_panel moved = panels[next];
            size_t place = next;
            for (; place >= gap && panels[place - gap].pairs > moved.pairs; place -= gap)
                panels[place] = panels[place - gap];
            panels[place] = moved;
        }
}

static inline void write_directory(plain_weights all, sparse_directory *directory) {
    const size_t panels = g8_divide_up(all.outputs, G8_PANEL);
    size_t pairs = 0;
    for (size_t i = 0; i < panels; i++) {
        const size_t blocks = list_kept_blocks(block_row(all, i * G8_PANEL), NULL);
        directory->panels[i] = (sparse_panel){(uint32_t)(i * G8_PANEL), (uint32_t)(blocks + 1) / 2};
        pairs += directory->panels[i].pairs;
    }
    directory->lines_at = directory_size(panels, pairs);
    sort_sparse_panels(directory->panels, panels);
}

/* The byte that holds a weight of a panel's block. */
G8_INLINE int8_t *block_byte(sparse_cursor at, block_lines lines, size_t block, size_t output,
                             size_t input) {
    return (int8_t *)at.line + (1 + block * lines / 2) * LINE + 4 * output + input;
}

static inline void pack_sparse(plain_weights all, block_lines lines, void *packed) {
    write_directory(all, packed);
    for (sparse_cursor at = first_sparse_panel(packed, all.outputs); at.panel < at.end;
         next_sparse_panel(&at, lines)) {
        const plain_weights rows = block_row(all, at.panel->first);
        memset((void *)at.quads, 0, 2 * (size_t)at.panel->pairs * sizeof *at.quads);
        memset((void *)at.line, 0, (1 + (size_t)at.panel->pairs * lines) * LINE);
        const size_t blocks = list_kept_blocks(rows, (uint16_t *)at.quads);
        for (size_t output = 0; output < rows.outputs; output++) {
            int32_t total = 0;
            for (size_t block = 0; block < blocks; block++) {
                const int8_t *quad =
                    rows.weights + output * rows.inputs + 4 * (size_t)at.quads[block];
                for (size_t i = 0; i < quad_length(rows.inputs, at.quads[block]); i++) {
                    int8_t *byte = block_byte(at, lines, block, output, i);
                    const int half = (quad[i] & 15) << (block % 2 * 4);
                    *byte = (int8_t)(lines == OWN_LINES ? quad[i] : *byte | half);
                    total += quad[i];
                }
            }
            ((int32_t *)at.line)[output] = total;
        }
    }
}

static inline void unpack_sparse(const void *packed, size_t outputs, size_t inputs,
                                 block_lines lines, int8_t *weights) {
    memset(weights, 0, outputs * inputs);
    for (sparse_cursor at = first_sparse_panel(packed, outputs); at.panel < at.end;
         next_sparse_panel(&at, lines))
        for (size_t output = 0; output < g8_min(outputs - at.panel->first, G8_PANEL); output++)
            for (size_t block = 0; block < 2 * (size_t)at.panel->pairs; block++) {
                int8_t *quad =
                    weights + (at.panel->first + output) * inputs + 4 * (size_t)at.quads[block];
                /* Adding leaves the first quad alone where a block of zeros stands for it. */
                for (size_t i = 0; i < quad_length(inputs, at.quads[block]); i++) {
                    const int8_t *byte = block_byte(at, lines, block, output, i);
                    quad[i] = (int8_t)(quad[i] +
                                       (lines == OWN_LINES ? *byte : g8_int4_at(byte, block % 2)));
                }
            }
}

/* Half of the registers hold a tile's sums. */
enum { SPARSE_ROWS = G8_LANES == 16 ? 8 : G8_REGISTERS / 2 / G8_PANEL_VECTORS };

/* Where a tile reads each of its rows. */
typedef struct sparse_rows {
    const uint8_t *starts[SPARSE_ROWS];
    size_t first, height;
} sparse_rows;

/* A set with G8_RECODES_ROWS defines these three itself. The last gives what vi_dot falls short by
 * on one quad. */
G8_INLINE sparse_rows start_sparse_rows(const g8_gemm *gemm, size_t first, size_t height);
G8_INLINE vq sparse_quad(const sparse_rows *rows, size_t r, size_t quad);
G8_INLINE int32_t sparse_shortfall(const sparse_rows *rows, size_t r, size_t quad);

#ifndef G8_RECODES_ROWS
G8_INLINE sparse_rows start_sparse_rows(const g8_gemm *gemm, size_t first, size_t height) {
    sparse_rows rows = {.first = first, .height = height};
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        const uint8_t *start = gemm->rows.data + (first + r) * gemm->rows.stride;
        __asm__("" : "+r"(start)); /* or gcc adds up its parts again for each block */
        rows.starts[r] = start;
    }
    return rows;
}

G8_INLINE vq sparse_quad(const sparse_rows *rows, size_t r, size_t quad) {
    return vq_from(vi_load_quad(rows->starts[r] + 4 * quad));
}

G8_INLINE int32_t sparse_shortfall(const sparse_rows *rows, size_t r, size_t quad) {
    (void)rows, (void)r, (void)quad;
    return 0;
}
#endif

/* Vector `v` of the first or second block of a pair. A 4-bit weight is read as the high half of a
 * byte, 16 times too large, which spares the shift back. */
G8_INLINE vi block_vector(const int8_t *pair, block_lines lines, size_t block, size_t v) {
    if (lines == OWN_LINES)
        return vi_load(pair + block * LINE + v * sizeof(vi));
    const vi both = vi_load(pair + v * sizeof(vi));
    return vi_and(block ? both : vi_shift_left(both, 4), G8_HIGH_HALVES);
}

/* One panel for a tile's rows. Sums too few to hide vi_dot's latency are kept twice. */
G8_INLINE void sparse_tile(const g8_gemm *gemm, const sparse_rows *rows, sparse_cursor at,
                           block_lines lines) {
    const size_t count = rows->height * G8_PANEL_VECTORS, sets = count <= 2 ? 2 : 1;
    vi sums[16];
    int32_t shortfalls[SPARSE_ROWS] = {0};
    G8_UNROLL
    for (size_t i = 0; i < sets * count; i++)
        sums[i] = vi_set(0);
    const int8_t *pair = at.line + LINE;
    for (const uint16_t *end = at.quads + 2 * (size_t)at.panel->pairs; at.quads != end;
         at.quads += 2, pair += (size_t)lines * LINE) {
        G8_UNROLL
        for (size_t block = 0; block < 2; block++) {
            const size_t quad = at.quads[block];
            vi weights[G8_PANEL_VECTORS], *set = sums + block % sets * count;
            G8_UNROLL
            for (size_t v = 0; v < G8_PANEL_VECTORS; v++)
                weights[v] = block_vector(pair, lines, block, v);
            G8_UNROLL
            for (size_t r = 0; r < rows->height; r++, set += G8_PANEL_VECTORS) {
                const vq activations = sparse_quad(rows, r, quad);
                shortfalls[r] += sparse_shortfall(rows, r, quad);
                G8_UNROLL
                for (size_t v = 0; v < G8_PANEL_VECTORS; v++)
                    set[v] = vi_dot(set[v], activations, weights[v]);
            }
        }
    }
    G8_UNROLL
    for (size_t i = 0; i < count; i++) {
        const size_t r = i / G8_PANEL_VECTORS;
        vi sum =
            vi_add(sets == 2 ? vi_add(sums[i], sums[count + i]) : sums[i], vi_set(shortfalls[r]));
        if (lines == SHARED_LINE)
            sum = vi_shift_right(sum, 4);
        sums[i] = vi_sub(sum, vi_mul(vi_set(gemm->rows.zero_point[rows->first + r]),
                                     vi_load(at.line + i % G8_PANEL_VECTORS * sizeof(vi))));
    }
    store_tile(gemm, sums, rows->first, at.panel->first, rows->height, G8_PANEL_VECTORS);
}

/* Covers the rows from `row` on, as far as whole tiles do, and returns the first that is left. A
 * tile's rows stay in the first-level cache while all the weights pass. */
G8_INLINE size_t sparse_tiles(const g8_gemm *gemm, size_t row, size_t height, block_lines lines) {
    for (; row + height <= gemm->rows.count; row += height) {
        const sparse_rows rows = start_sparse_rows(gemm, row, height);
        for (sparse_cursor at = first_sparse_panel(gemm->matrix.weights, gemm->matrix.outputs);
             at.panel < at.end; next_sparse_panel(&at, lines))
            sparse_tile(gemm, &rows, at, lines);
    }
    return row;
}

G8_INLINE void multiply_sparse(const g8_gemm *shared, block_lines lines) {
    const g8_gemm gemm = *shared;
    size_t row = sparse_tiles(&gemm, 0, SPARSE_ROWS, lines);
    if (SPARSE_ROWS > 4)
        row = sparse_tiles(&gemm, row, 4, lines);
    sparse_tiles(&gemm, row, 1, lines);
}

#define G8_DEFINE_SPARSE(name, lines)                                                              \
    static inline size_t name##_size(size_t outputs, size_t inputs, size_t blocks) {               \
        (void)inputs;                                                                              \
        return sparse_size(outputs, blocks, lines);                                                \
    }                                                                                              \
    static inline void pack_##name(const int8_t *weights, size_t outputs, size_t inputs,           \
                                   void *packed) {                                                 \
        pack_sparse((plain_weights){weights, outputs, inputs}, lines, packed);                     \
    }                                                                                              \
    static inline void unpack_##name(const void *packed, size_t outputs, size_t inputs,            \
                                     int8_t *weights) {                                            \
        unpack_sparse(packed, outputs, inputs, lines, weights);                                    \
    }                                                                                              \
    static inline void multiply_##name(const g8_gemm *gemm) {                                      \
        multiply_sparse(gemm, lines);                                                              \
    }

G8_DEFINE_SPARSE(sparse_bytes, OWN_LINES)
G8_DEFINE_SPARSE(sparse_nibbles, SHARED_LINE)

#endif
