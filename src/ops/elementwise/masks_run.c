#include "ops/elementwise/masks_run.h"

#include <string.h>

#include "gate8.h"

enum { OPERANDS = 3, BLOCK = 16 };

/* Over `count` dense elements. `out` may be an operand. */
typedef void loop_fn(const void *const *operands, void *out, size_t count);

/* `expression` may use a[i], b[i] and c[i]. A block's fixed length is what gets it vectorised. */
#define LOOP(name, first_type, other_type, result_type, expression)                                \
    static void name(const void *const *operands, void *out, size_t count) {                       \
        const first_type *a = operands[0];                                                         \
        const other_type *b = operands[1], *c = operands[2];                                       \
        result_type *results = out, block[BLOCK]; /* NOLINT(bugprone-macro-parentheses) */         \
        for (; count >= BLOCK;                                                                     \
             count -= BLOCK, a += BLOCK, b += BLOCK, c += BLOCK, results += BLOCK) {               \
            for (size_t i = 0; i < BLOCK; i++)                                                     \
                block[i] = (result_type)(expression);                                              \
            memcpy(results, block, sizeof block);                                                  \
        }                                                                                          \
        for (size_t i = 0; i < count; i++)                                                         \
            results[i] = (result_type)(expression);                                                \
    }

LOOP(equal_floats, float, float, uint8_t, a[i] == b[i])
LOOP(less_floats, float, float, uint8_t, a[i] < b[i])
LOOP(at_most_floats, float, float, uint8_t, a[i] <= b[i])
LOOP(equal_32, int32_t, int32_t, uint8_t, a[i] == b[i])
LOOP(less_32, int32_t, int32_t, uint8_t, a[i] < b[i])
LOOP(at_most_32, int32_t, int32_t, uint8_t, a[i] <= b[i])
LOOP(equal_64, int64_t, int64_t, uint8_t, a[i] == b[i])
LOOP(less_64, int64_t, int64_t, uint8_t, a[i] < b[i])
LOOP(at_most_64, int64_t, int64_t, uint8_t, a[i] <= b[i])
LOOP(both, uint8_t, uint8_t, uint8_t, (a[i] != 0) & (b[i] != 0))
LOOP(either, uint8_t, uint8_t, uint8_t, (a[i] | b[i]) != 0)
LOOP(negate, uint8_t, uint8_t, uint8_t, a[i] == 0)
LOOP(float_of_byte, uint8_t, uint8_t, float, a[i])
LOOP(float_of_32, int32_t, int32_t, float, a[i])
LOOP(float_of_64, int64_t, int64_t, float, a[i])

/* With both choices read first, this needs no branch. */
G8_INLINE float choose(uint8_t condition, float yes, float no) {
    const uint32_t mask = 0U - (condition != 0);
    return g8_bits_float((g8_float_bits(yes) & mask) | (g8_float_bits(no) & ~mask));
}

LOOP(choose_floats, uint8_t, float, float, choose(a[i], b[i], c[i]))

/* A loop, and the input that each of its operands is. */
typedef struct mask_loop {
    loop_fn *run;
    uint32_t inputs[OPERANDS];
    size_t count; /* of operands that it reads */
} mask_loop;

static mask_loop find_loop(const g8_formula_params *formula) {
    static const struct {
        uint32_t function, dtype;
        loop_fn *run;
    } LOOPS[] = {
        {G8_FLOAT_EQUAL, G8_FLOAT32, equal_floats},
        {G8_FLOAT_LESS, G8_FLOAT32, less_floats},
        {G8_FLOAT_LESS_OR_EQUAL, G8_FLOAT32, at_most_floats},
        {G8_EQUAL, G8_INT32, equal_32},
        {G8_LESS, G8_INT32, less_32},
        {G8_LESS_OR_EQUAL, G8_INT32, at_most_32},
        {G8_EQUAL, G8_INT64, equal_64},
        {G8_LESS, G8_INT64, less_64},
        {G8_LESS_OR_EQUAL, G8_INT64, at_most_64},
        {G8_MINIMUM, G8_BOOL, both},
        {G8_MAXIMUM, G8_BOOL, either},
        {G8_TO_FLOAT, G8_BOOL, float_of_byte},
        {G8_TO_FLOAT, G8_UINT8, float_of_byte},
        {G8_TO_FLOAT, G8_INT32, float_of_32},
        {G8_TO_FLOAT, G8_INT64, float_of_64},
    };
    const g8_formula_step *step = g8_formula_steps(formula);
    const uint32_t a = step->a.place, b = step->b.place;
    if (step->function == G8_KEEP_IF && formula->dtype == G8_FLOAT32) /* only Where starts so */
        return (mask_loop){choose_floats, {0, 1, 2}, 3};
    if (formula->steps > 1 || a >= G8_IN_REGISTER)
        return (mask_loop){0};
    const uint32_t dtype = g8_formula_inputs(formula)[a].dtype;
    if (b == G8_IN_NUMBER) /* Not compares a bool with zero */
        return (mask_loop){step->function == G8_EQUAL && dtype == G8_BOOL ? negate : NULL, {a}, 1};
    for (size_t i = 0; i < sizeof LOOPS / sizeof *LOOPS; i++)
        if (LOOPS[i].function == step->function && LOOPS[i].dtype == dtype)
            return (mask_loop){LOOPS[i].run, {a, b}, step->function == G8_TO_FLOAT ? 1 : 2};
    return (mask_loop){0};
}

bool g8_has_mask_loop(const g8_formula_params *formula) {
    return find_loop(formula).run != NULL;
}

static size_t size_of(uint32_t dtype) {
    return dtype == G8_INT64 ? 8 : dtype == G8_FLOAT32 || dtype == G8_INT32 ? 4 : 1;
}

/* Repeats the `filled` bytes at the start of `room`, up to `bytes`. */
static void repeat(char *room, size_t filled, size_t bytes) {
    for (; filled < bytes; filled *= 2)
        memcpy(room + filled, room, filled < bytes - filled ? filled : bytes - filled);
}

/* An input's part of the tile, dense: where it lies, or else broadcast into `room`. */
static const void *dense_operand(const g8_formula_params *formula, const g8_call *call,
                                 const g8_formula_tile *tile, size_t input, char *room) {
    const g8_formula_input described = g8_formula_inputs(formula)[input];
    const size_t size = size_of(described.dtype), row_size = tile->columns * size;
    const char *data =
        (const char *)call->inputs[input] + g8_tile_start(formula, tile, input) * size;
    const bool along_columns = described.varies & G8_ALONG_COLUMNS;
    const bool along_rows = described.varies & G8_ALONG_ROWS;
    if (along_columns && (along_rows || tile->rows == 1))
        return data;
    for (size_t row = 0; row < (along_rows ? tile->rows : 1); row++) {
        const size_t given = along_columns ? row_size : size;
        memcpy(room + row * row_size, data + row * size, given);
        repeat(room + row * row_size, given, along_rows ? row_size : tile->rows * row_size);
    }
    return room;
}

bool g8_run_masks(const void *params, const g8_call *call) {
    const g8_formula_params *formula = params;
    const mask_loop loop = find_loop(formula);
    if (!loop.run)
        return false;
    const size_t room = (size_t)formula->tile_rows * formula->tile_columns * sizeof(int64_t);
    const void *operands[OPERANDS] = {NULL};
    g8_formula_tile tile = g8_first_tile(formula);
    do {
        for (size_t i = 0; i < OPERANDS; i++) {
            /* One number stays where the first tile, which is the largest, has put it. */
            const bool stays = i < loop.count && tile.offset && formula->planes == 1 &&
                               !g8_formula_inputs(formula)[loop.inputs[i]].varies;
            if (i >= loop.count)
                operands[i] = operands[i ? i - 1 : 0];
            else if (!stays)
                operands[i] = dense_operand(formula, call, &tile, loop.inputs[i],
                                            (char *)call->scratch + i * room);
        }
        loop.run(operands, (char *)call->outputs[0] + tile.offset * size_of(formula->dtype),
                 tile.rows * tile.columns);
    } while (g8_next_tile(formula, &tile));
    return true;
}
