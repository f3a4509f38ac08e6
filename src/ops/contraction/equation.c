#include "ops/contraction/equation.h"

#include <string.h>

static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

g8_labels g8_term_labels(const g8_term *term) {
    g8_labels labels = 0;
    for (size_t i = 0; i < term->count; i++)
        labels |= g8_label(term->labels[i]);
    return labels;
}

static size_t named_axes(const g8_term *term) {
    return (size_t)term->count - g8_has_label(g8_term_labels(term), G8_ELLIPSIS);
}

static bool append(g8_term *term, size_t label) {
    if (label != G8_ELLIPSIS && named_axes(term) == G8_MAX_RANK)
        return false;
    term->labels[term->count++] = (uint8_t)label;
    return true;
}

bool g8_term_extend(g8_term *term, const g8_term *from, g8_labels wanted) {
    for (size_t i = 0; i < from->count; i++)
        if (g8_has_label(wanted & ~g8_term_labels(term), from->labels[i]) &&
            !append(term, from->labels[i]))
            return false;
    return true;
}

static g8_status fail_with_rank(g8_error *error) {
    return g8_fail(error, G8_ERROR_LIMIT, "a term is past the limit of %d axes", G8_MAX_RANK);
}

/* Reads up to the next comma, arrow or end. */
static g8_status parse_term(const char **cursor, g8_term *term, g8_error *error) {
    const char *at = *cursor;
    for (; *at && *at != ',' && strncmp(at, "->", 2) != 0; at++) {
        const char *letter = strchr(LETTERS, *at);
        if (letter) {
            if (!append(term, (size_t)(letter - LETTERS)))
                return fail_with_rank(error);
        } else if (!strncmp(at, "...", 3)) {
            if (g8_has_label(g8_term_labels(term), G8_ELLIPSIS))
                return g8_fail(error, G8_ERROR_MODEL, "a term may have only one ellipsis");
            append(term, G8_ELLIPSIS);
            at += 2;
        } else if (*at != ' ') {
            return g8_fail(error, G8_ERROR_MODEL,
                           "an equation may hold only letters, commas, \"...\" and \"->\"");
        }
    }
    *cursor = at;
    return G8_OK;
}

/* The ellipsis, then the letters that stand once, in alphabetical order. */
static g8_status imply_output(g8_equation *equation, g8_error *error) {
    size_t uses[G8_LABELS] = {0};
    for (size_t i = 0; i < equation->count; i++)
        for (size_t axis = 0; axis < equation->operands[i].count; axis++)
            uses[equation->operands[i].labels[axis]]++;
    if (uses[G8_ELLIPSIS])
        append(&equation->output, G8_ELLIPSIS);
    for (size_t label = 0; label < G8_LETTERS; label++)
        if (uses[label] == 1 && !append(&equation->output, label))
            return fail_with_rank(error);
    return G8_OK;
}

static g8_status check_output(const g8_equation *equation, g8_error *error) {
    g8_labels available = 0;
    for (size_t i = 0; i < equation->count; i++)
        available |= g8_term_labels(&equation->operands[i]);
    for (size_t axis = 0; axis < equation->output.count; axis++) {
        const size_t label = equation->output.labels[axis];
        if (label < G8_LETTERS && !g8_has_label(available, label))
            return g8_fail(error, G8_ERROR_MODEL,
                           "the output's index %c must stand there once, and in an operand",
                           LETTERS[label]);
        available &= ~g8_label(label);
    }
    return G8_OK;
}

g8_status g8_parse_equation(const char *text, size_t count, g8_equation *equation,
                            g8_error *error) {
    *equation = (g8_equation){0};
    for (;; text++) {
        if (equation->count == G8_MAX_OPERANDS)
            return g8_fail(error, G8_ERROR_LIMIT, "the equation is past the limit of %d operands",
                           G8_MAX_OPERANDS);
        G8_TRY(parse_term(&text, &equation->operands[equation->count++], error));
        if (*text != ',')
            break;
    }
    if (equation->count != count)
        return g8_fail(error, G8_ERROR_MODEL, "the equation is for %zu operands, not %zu",
                       equation->count, count);
    if (!*text)
        return imply_output(equation, error);
    text += 2;
    G8_TRY(parse_term(&text, &equation->output, error));
    if (*text)
        return g8_fail(error, G8_ERROR_MODEL, "an equation may have only one output");
    return check_output(equation, error);
}

g8_equation g8_matmul_equation(size_t left_rank, size_t right_rank) {
    static const char *const TEXTS[2][2] = {{"k,k->", "k,...kj->...j"},
                                            {"...ik,k->...i", "...ik,...kj->...ij"}};
    g8_equation equation;
    g8_parse_equation(TEXTS[left_rank > 1][right_rank > 1], 2, &equation, NULL);
    return equation;
}

/* Puts `axes` labels in the ellipsis' place. They end alike in all terms, as broadcasting wants. */
static bool expand_ellipsis(g8_term *term, size_t axes) {
    const g8_term written = *term;
    term->count = 0;
    for (size_t i = 0; i < written.count; i++) {
        const size_t label = written.labels[i];
        if (label != G8_ELLIPSIS && !append(term, label))
            return false;
        for (size_t left = label == G8_ELLIPSIS ? axes : 0; left; left--)
            if (!append(term, G8_ELLIPSIS - left))
                return false;
    }
    return true;
}

static g8_status fit_sizes(const g8_term *term, const g8_tensor *operand, size_t *sizes,
                           g8_error *error) {
    for (size_t axis = 0; axis < term->count; axis++) {
        const size_t label = term->labels[axis], size = operand->shape[axis];
        size_t expected = size == 1 || sizes[label] == 1 ? size : sizes[label];
        for (size_t earlier = 0; earlier < axis; earlier++)
            if (term->labels[earlier] == label)
                expected = operand->shape[earlier];
        if (size != expected && label < G8_LETTERS)
            return g8_fail(error, G8_ERROR_INPUT, "index %c has size %zu here and %zu elsewhere",
                           LETTERS[label], size, expected);
        if (size != expected)
            return g8_fail(error, G8_ERROR_INPUT, "size %zu cannot be broadcast with %zu", size,
                           expected);
        if (size != 1)
            sizes[label] = size;
    }
    return G8_OK;
}

g8_status g8_fit_equation(g8_equation *equation, const g8_tensor *const *operands,
                          size_t sizes[G8_LABELS], g8_error *error) {
    for (size_t label = 0; label < G8_LABELS; label++)
        sizes[label] = 1;
    size_t most_unnamed = 0;
    for (size_t i = 0; i < equation->count; i++) {
        g8_term *term = &equation->operands[i];
        const size_t named = named_axes(term), rank = operands[i]->rank;
        if (rank < named || (rank > named && named == term->count))
            return g8_fail(error, G8_ERROR_INPUT,
                           "operand %zu has %zu axes, and the equation gives it %zu", i, rank,
                           named);
        most_unnamed = g8_max(most_unnamed, rank - named);
        expand_ellipsis(term, rank - named);
        const g8_status status = fit_sizes(term, operands[i], sizes, error);
        if (status != G8_OK) {
            g8_error_locate(error, "operand %zu has shape %s", i, g8_shape_text(operands[i]).text);
            return status;
        }
    }
    return expand_ellipsis(&equation->output, most_unnamed) ? G8_OK : fail_with_rank(error);
}

g8_tensor g8_ones_shape(size_t rank) {
    g8_tensor ones = {.dtype = G8_FLOAT32, .rank = rank};
    for (size_t axis = 0; axis < rank; axis++)
        ones.shape[axis] = 1;
    return ones;
}

bool g8_take_letter(g8_labels *taken, uint8_t *letter) {
    /* Lower case first: some ONNX runtimes take nothing else. */
    for (size_t i = 0; i < G8_LETTERS; i++) {
        *letter = (uint8_t)((i + G8_LETTERS / 2) % G8_LETTERS);
        if (!g8_has_label(*taken, *letter)) {
            *taken |= g8_label(*letter);
            return true;
        }
    }
    return false;
}

bool g8_use_letters(g8_equation *equation, size_t open) {
    uint8_t renamed[G8_LABELS] = {0};
    renamed[open] = G8_ELLIPSIS;
    g8_labels seen = g8_label(open), taken = 0;
    for (size_t i = 0; i <= equation->count; i++) {
        g8_term *term = i < equation->count ? &equation->operands[i] : &equation->output;
        for (size_t axis = 0; axis < term->count; axis++) {
            const size_t label = term->labels[axis];
            if (!g8_has_label(seen, label) && !g8_take_letter(&taken, &renamed[label]))
                return false;
            seen |= g8_label(label);
            term->labels[axis] = renamed[label];
        }
    }
    return true;
}

static char *print_term(char *at, const g8_term *term) {
    for (size_t i = 0; i < term->count; i++)
        if (term->labels[i] < G8_LETTERS)
            *at++ = LETTERS[term->labels[i]];
        else
            at = (char *)memset(at, '.', 3) + 3;
    return at;
}

g8_equation_text g8_print_equation(const g8_equation *equation) {
    g8_equation_text printed = {{0}};
    char *at = printed.text;
    for (size_t i = 0; i < equation->count; i++) {
        at = print_term(at, &equation->operands[i]);
        *at++ = i + 1 < equation->count ? ',' : '-';
    }
    *at++ = '>';
    print_term(at, &equation->output);
    return printed;
}
