/* AVX2, which has no exact product of bytes. A few rows move the activations' signs onto the
 * weights, so that `pmaddubsw` cannot saturate. Many rows widen both sides to 16 bits and use
 * Winograd's identity for inner products, which trades half of the multiplications for additions:
 *     a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1
 * The last two terms are summed once for each row, and once for each output. */
#include "kernels/x86/vector256.h"

#define G8_BYTE_FLIP 0
#define G8_TILE_ROWS 4
#define G8_TILE_PANELS 1
#define G8_ROW_PANELS 6

typedef struct vq {
    vi signs, sizes;
} vq;

G8_INLINE vq vq_from(vi quads) {
    return (vq){quads, _mm256_abs_epi8(quads)};
}

/* A pair sums to at most 2 * 128 * 127, which fits in 16 bits. */
G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const vi pairs =
        _mm256_maddubs_epi16(activations.sizes, _mm256_sign_epi8(weights, activations.signs));
    sums = vi_add(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    G8_KEEP_IN_REGISTER(sums);
    return sums;
}

#include "kernels/body/columns.h"
#include "kernels/body/panels.h"

#include "kernels/body/all.h"

enum { LEAST_WIDENED_ROWS = 8, WIDE_TILE_ROWS = 4, CACHED_LINES = 2048 };

G8_INLINE vi even_bytes(vi bytes) {
    return _mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8);
}

G8_INLINE vi odd_bytes(vi bytes) {
    return _mm256_srai_epi16(bytes, 8);
}

/* `spare` holds minus each output's sum of w0 w1. */
static void pack(const int8_t *weights, size_t outputs, size_t inputs, void *packed) {
    pack_panels(weights, outputs, inputs, packed);
    for (size_t first = 0; first < outputs; first += G8_PANEL) {
        panel *to = (panel *)((char *)packed + first / G8_PANEL * panel_size(inputs));
        for (size_t at = 0; at < G8_PANEL; at += G8_LANES) {
            vi sums = vi_set(0);
            for (size_t quad = 0; quad < quads_in(inputs); quad++) {
                const vi bytes = vi_load(&to->lines[quad][4 * at]);
                sums = vi_sub(sums, _mm256_madd_epi16(even_bytes(bytes), odd_bytes(bytes)));
            }
            vi_store(to->spare + at, sums);
        }
    }
}

/* The workspace: one panel, then the rows, both widened; then each row's sum of a0 a1. */
typedef struct widened {
    vi *lines;     /* for each quad: the even and the odd weights of 8 outputs, twice */
    int32_t *rows; /* for each quad: the even pair, then the odd pair, less the zero point */
    size_t stride; /* of `rows` */
    int32_t *terms;
} widened;

static size_t workspace_size(size_t rows, size_t inputs) {
    if (rows < LEAST_WIDENED_ROWS)
        return 0;
    const size_t row_size = 2 * g8_round_up(inputs, G8_ROW_UNIT) + LINE + sizeof(int32_t);
    return g8_add(quads_in(inputs) * 2 * LINE, g8_mul(rows, row_size));
}

G8_INLINE void widen_row(const g8_rows *rows, size_t row, const widened *wide) {
    const vi zero_point = _mm256_set1_epi16((int16_t)rows->zero_point[row]);
    int32_t *to = wide->rows + row * wide->stride;
    vi terms = vi_set(0);
    for (size_t at = 0; at < rows->stride; at += G8_ROW_UNIT, to += 2 * G8_LANES) {
        const vi bytes =
            _mm256_permute4x64_epi64(vi_load(rows->data + row * rows->stride + at), 0xd8);
        const vi even = _mm256_sub_epi16(even_bytes(bytes), zero_point);
        const vi odd = _mm256_sub_epi16(odd_bytes(bytes), zero_point);
        terms = vi_add(terms, _mm256_madd_epi16(even, odd));
        vi_store(to, _mm256_unpacklo_epi32(even, odd));
        vi_store(to + G8_LANES, _mm256_unpackhi_epi32(even, odd));
    }
    __m128i total =
        _mm_add_epi32(_mm256_castsi256_si128(terms), _mm256_extracti128_si256(terms, 1));
    total = _mm_add_epi32(total, _mm_unpackhi_epi64(total, total));
    wide->terms[row] = _mm_cvtsi128_si32(_mm_add_epi32(total, _mm_shuffle_epi32(total, 1)));
}

G8_INLINE void widen_panel(const panel *from, size_t quads, vi *lines) {
    for (size_t half = 0; half < 2 * quads; half++) {
        const vi bytes = vi_load((const int8_t *)from->lines + half * sizeof(vi));
        lines[2 * half] = even_bytes(bytes);
        lines[2 * half + 1] = odd_bytes(bytes);
    }
}

G8_INLINE void wide_tile(const g8_gemm *gemm, const widened *wide, size_t row, size_t index,
                         size_t height) {
    const panel *from = panel_at(&gemm->matrix, index);
    vi sums[2 * WIDE_TILE_ROWS];
    G8_UNROLL
    for (size_t i = 0; i < 2 * height; i++)
        sums[i] = vi_sub(vi_load(from->spare + i % 2 * G8_LANES), vi_set(wide->terms[row + i / 2]));
    const int32_t *pairs = wide->rows + row * wide->stride;
    const vi *line = wide->lines, *end = line + 4 * quads_in(gemm->matrix.inputs);
#pragma GCC unroll 2
    do {
        const vi weights[4] = {line[0], line[1], line[2], line[3]};
        G8_UNROLL
        for (size_t r = 0; r < height; r++) {
            const vi even = vi_load_quad(pairs + r * wide->stride);
            const vi odd = vi_load_quad(pairs + r * wide->stride + 1);
            G8_UNROLL
            for (size_t v = 0; v < 2; v++) {
                const vi product = _mm256_madd_epi16(_mm256_add_epi16(even, weights[2 * v + 1]),
                                                     _mm256_add_epi16(odd, weights[2 * v]));
                sums[2 * r + v] = vi_add(sums[2 * r + v], product);
                G8_KEEP_IN_REGISTER(sums[2 * r + v]);
            }
        }
        pairs += 2;
        line += 4;
    } while (line < end);
    store_tile(gemm, sums, row, index * G8_PANEL, height, 2);
}

static void wide_rows(const g8_gemm *shared) {
    const g8_gemm gemm = *shared;
    const size_t quads = quads_in(gemm.matrix.inputs), count = gemm.rows.count;
    /* A line more between rows keeps them out of each other's cache sets. */
    widened wide = {.lines = gemm.workspace, .stride = (2 * gemm.rows.stride + LINE) / 4};
    wide.rows = (int32_t *)(wide.lines + 4 * quads);
    wide.terms = wide.rows + count * wide.stride;
    for (size_t row = 0; row < count; row++)
        widen_row(&gemm.rows, row, &wide);
    const size_t panels = g8_divide_up(gemm.matrix.outputs, G8_PANEL);
    /* Each tile of a large matrix fetches its share of the next panel. */
    const size_t size = panels * quads > CACHED_LINES ? panel_size(gemm.matrix.inputs) : 0;
    const size_t share = size / (count / WIDE_TILE_ROWS - 1);
    for (size_t index = 0; index < panels; index++) {
        widen_panel(panel_at(&gemm.matrix, index), quads, wide.lines);
        const char *next = (const char *)panel_at(&gemm.matrix, index + 1);
        size_t row = 0, fetched = index + 1 < panels ? 0 : size;
        for (; row + WIDE_TILE_ROWS <= count; row += WIDE_TILE_ROWS) {
            for (const size_t end = g8_min(fetched + share, size); fetched < end; fetched += LINE)
                __builtin_prefetch(next + fetched, 0, 2);
            wide_tile(&gemm, &wide, row, index, WIDE_TILE_ROWS);
        }
        for (; row < count; row++)
            wide_tile(&gemm, &wide, row, index, 1);
    }
}

static void multiply(const g8_gemm *gemm) {
    if (gemm->rows.count < LEAST_WIDENED_ROWS)
        dot_rows(gemm, 0);
    else
        wide_rows(gemm);
}

const g8_kernels g8_avx2_kernels = {
    .name = "avx2",
    .packed_size = panels_size,
    .pack = pack,
    .workspace_size = workspace_size,
    .multiply = multiply,
    .multiply_columns = multiply_columns,
    G8_COMMON_KERNELS,
};
