/* AMX for rows in sixteens, and AVX-512 VNNI for the rest. Sixteen lines of a panel are one tile of
 * weights where they lie. Tiles 0 to 3 hold sums, 4 and 5 activations, 6 and 7 weights. */
#include "kernels/x86/dot512.h"

#define G8_QUAD_UNIT 16

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"
#include "kernels/x86/tile_permission.h"

#define TILE ((size_t)16)

#if defined(__AMX_TILE__) && !defined(__clang__)
/* gcc 12's own versions pass a stride of 32 bits on Windows, and do not say that they read memory.
 */
#undef _tile_loadd
#undef _tile_stored
#define _tile_loadd(tile, base, stride)                                                            \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(base), "r"((size_t)(stride))         \
                     : "memory")
#define _tile_stored(tile, base, stride)                                                           \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(base), "r"((size_t)(stride))     \
                     : "memory")
#endif

/* Shallower products are over before a tile has been stored. */
enum { LEAST_TILED_DEPTH = 48 };

/* Loaded in every call, since other libraries on the thread load their own. */
static const struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t bytes[16];
    uint8_t rows[16];
} TILE_SHAPES = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

static void store_square(const g8_gemm *shared, const int32_t *sums, size_t row, size_t index) {
    const g8_gemm gemm = *shared;
    const vi weight_sums = vi_load(panel_at(&gemm.matrix, index).sums);
    for (size_t first = 0; first < TILE; first += 8) {
        vi rows[8];
        G8_UNROLL
        for (size_t r = 0; r < 8; r++)
            rows[r] = vi_sub(vi_load(sums + (first + r) * TILE),
                             vi_mul(weight_sums, vi_set(gemm.rows.zero_point[row + first + r])));
        store_tile(&gemm, rows, row + first, index * G8_PANEL, 8, 1);
    }
}

/* One or two tiles of rows against one or two panels. */
static void tile_block(const g8_gemm *gemm, size_t row, size_t index, bool tall, bool wide) {
    const size_t stride = gemm->rows.stride;
    const uint8_t *top = gemm->rows.data + row * stride;
    const panel left = panel_at(&gemm->matrix, index),
                right = panel_at(&gemm->matrix, index + wide);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (size_t at = 0; at < stride; at += LINE) {
        _tile_loadd(4, top + at, stride);
        _tile_loadd(6, line_at(left, at / 4, 0), left.step);
        _tile_dpbusd(0, 4, 6);
        if (wide) {
            _tile_loadd(7, line_at(right, at / 4, 0), right.step);
            _tile_dpbusd(1, 4, 7);
        }
        if (tall) {
            _tile_loadd(5, top + TILE * stride + at, stride);
            _tile_dpbusd(2, 5, 6);
        }
        if (tall && wide)
            _tile_dpbusd(3, 5, 7);
    }
    _Alignas(64) int32_t sums[4][TILE * TILE];
    _tile_stored(0, sums[0], LINE);
    _tile_stored(1, sums[1], LINE);
    _tile_stored(2, sums[2], LINE);
    _tile_stored(3, sums[3], LINE);
    for (size_t down = 0; down <= tall; down++)
        for (size_t across = 0; across <= wide; across++)
            store_square(gemm, sums[2 * down + across], row + down * TILE, index + across);
}

static bool suits_tiles(size_t rows, size_t inputs) {
    return rows >= TILE && inputs >= LEAST_TILED_DEPTH;
}

static bool takes_tiles(const g8_gemm *gemm) {
    return suits_tiles(gemm->rows.count, gemm->matrix.inputs) && g8_tiles_are_granted();
}

/* Every product is planned through one of these two. */
static size_t reserve(size_t rows, size_t inputs) {
    if (suits_tiles(rows, inputs))
        g8_request_tiles();
    return 0;
}

static size_t reserve_4_bits(size_t rows, size_t inputs) {
    return reserve(rows, inputs) + widening_workspace(rows, inputs);
}

static void multiply(const g8_gemm *gemm) {
    const size_t tiled = takes_tiles(gemm) ? gemm->rows.count / TILE * TILE : 0;
    if (tiled) {
        const size_t panels = g8_divide_up(gemm->matrix.outputs, G8_PANEL),
                     pairs = (panels + 1) / 2;
        _tile_loadconfig(&TILE_SHAPES);
        for (size_t i = 0; i < pairs; i++) {
            const size_t index = 2 * (gemm->backward ? pairs - 1 - i : i);
            for (size_t row = 0; row < tiled; row += 2 * TILE)
                tile_block(gemm, row, index, row + TILE < tiled, index + 1 < panels);
        }
        _tile_release();
    }
    dot_rows(gemm, tiled);
}

static void multiply_4_bits(const g8_gemm *gemm) {
    if (!takes_tiles(gemm))
        multiply_nibbles(gemm);
    else
        multiply_widened(gemm, multiply);
}

/* The sparse forms multiply by dot products, so they must leave out more to be ahead. The
 * base is avx512vnni. */
const g8_kernels g8_amx_kernels = {
    .name = "amx",
    .block_costs = {100, 99, 250, 280},
    G8_THIN_KERNELS,
    G8_DENSE_8_BY(reserve, multiply),
    G8_DENSE_4_BY(reserve_4_bits, multiply_4_bits),
    G8_SPARSE_KERNELS,
    G8_OWN_KERNELS,
};
