/* Einsum equations: parsing, fitting to shapes, and printing. */
#ifndef G8_OPS_CONTRACTION_EQUATION_H
#define G8_OPS_CONTRACTION_EQUATION_H

#include "base/status.h"
#include "base/tensor.h"

/* A label is a letter (A to Z, then a to z), one of the axes that an ellipsis turns out to stand
 * for, or the ellipsis itself. */
enum {
    G8_LETTERS = 52,
    G8_ELLIPSIS = G8_LETTERS + G8_MAX_RANK,
    G8_LABELS,
    G8_MAX_OPERANDS = 32,
};

typedef uint64_t g8_labels; /* a set, one bit for each */

typedef struct g8_term {
    uint8_t count;
    uint8_t labels[G8_MAX_RANK + 1]; /* one more than the axes, for an ellipsis */
} g8_term;

typedef struct g8_equation {
    size_t count;
    g8_term operands[G8_MAX_OPERANDS];
    g8_term output;
} g8_equation;

static inline g8_labels g8_label(size_t label) {
    return (g8_labels)1 << label;
}

static inline bool g8_has_label(g8_labels labels, size_t label) {
    return (labels & g8_label(label)) != 0;
}

g8_labels g8_term_labels(const g8_term *term);

/* Appends, once each and in order, the labels of `from` that are in `wanted` and not yet in `term`.
 * Returns false if `term` would then have too many axes. */
bool g8_term_extend(g8_term *term, const g8_term *from, g8_labels wanted);

/* An implicit output is made explicit. `text` must have a term for each of `count` operands. */
g8_status g8_parse_equation(const char *text, size_t count, g8_equation *equation, g8_error *error);

/* What MatMul does with operands of these ranks; any rank past 2 counts as 2. */
g8_equation g8_matmul_equation(size_t left_rank, size_t right_rank);

/* Checks the operands' shapes, gives the axes of each ellipsis labels of their own, and writes the
 * size of each label in use to `sizes`. An axis of size 1 is broadcast to its label's size. */
g8_status g8_fit_equation(g8_equation *equation, const g8_tensor *const *operands,
                          size_t sizes[G8_LABELS], g8_error *error);

/* An operand for g8_fit_equation of which only the rank is known: it fits any sizes. */
g8_tensor g8_ones_shape(size_t rank);

/* Finds a letter that is not `taken`, and adds it there. False if there is none. */
bool g8_take_letter(g8_labels *taken, uint8_t *letter);

/* Renames a fitted equation's labels to the letters a, b, c, ... in order of appearance, except
 * that the label `open` becomes the ellipsis. False if there are too many. */
bool g8_use_letters(g8_equation *equation, size_t open);

typedef struct g8_equation_text {
    char text[(G8_MAX_OPERANDS + 1) * (G8_MAX_RANK + 5)];
} g8_equation_text;

/* For an equation of letters and ellipses only. */
g8_equation_text g8_print_equation(const g8_equation *equation);

#endif
