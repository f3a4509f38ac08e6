/* The backward pass through time of one direction of a recurrent layer.
 *
 * It yields the gradients of the gates' sums at every step. Those of the weights and of the input
 * are large matrix products of these, and are left to the caller. Rounding counts as the identity,
 * and a value that a static quantizer clipped passes no gradient through its product. */
#ifndef G8_TRAIN_BACKWARD_H
#define G8_TRAIN_BACKWARD_H

#include "base/memory.h"
#include "kernels/kernels.h"

typedef enum g8_recurrence {
    G8_RECURRENCE_GRU, /* resets after the product */
    G8_RECURRENCE_LSTM,
    G8_RECURRENCE_TANH,
    G8_RECURRENCE_RELU,
    G8_RECURRENCES
} g8_recurrence;

/* A product's weight, packed to take gradients from its outputs back to its inputs. */
typedef struct g8_transposed {
    const g8_kernels *kernels;
    g8_matrix matrix;
} g8_transposed;

/* Packs a dense `weight` [outputs, inputs] into one block, which g8_release ends. */
g8_transposed *g8_transpose_weight(const g8_memory *memory, const g8_kernels *kernels,
                                   const float *weight, size_t outputs, size_t inputs,
                                   g8_error *error);

typedef struct g8_backward_product {
    const g8_transposed *weight;
    const float *balance; /* [depth], or NULL for ones */
    float low, high;      /* inputs beyond these, times their balance, were clipped */
    float *inputs;        /* result: [rows, depth], what the product took at each step */
    float *d_sums;        /* result: [rows, outputs] */
} g8_backward_product;

/* "Rows" are the steps of all sequences, [T, B] or with `batch_first` [B, T]. H is `width`, and P
 * is the projection's size, or else H. Results are zero past a sequence's length. */
typedef struct g8_backward {
    g8_recurrence kind;
    size_t steps, batch, width;
    size_t directions, direction; /* the second direction runs in reverse */
    bool batch_first;
    const int64_t *lengths; /* [B], each in [0, T] */

    const float *tape;           /* G8_TAPE of ops/layers/layers.h, of all directions */
    const float *output;         /* [rows, directions * P] */
    const float *d_output;       /* the same; NULL for zeros */
    const float *initial_hidden; /* [B, P] */
    const float *initial_cell;   /* [B, H]; an LSTM's only */

    float *d_hidden;     /* [B, P]: of the final state on entry, and of the initial on return */
    float *d_cell;       /* [B, H] likewise; an LSTM's only */
    float *d_input_sums; /* result: [rows, 3H]; a GRU's only, as others' equal `hidden.d_sums` */
    g8_backward_product hidden;
    g8_backward_product projection; /* its weight is NULL unless an LSTM has one */
} g8_backward;

/* Floats in a row of one direction: of the gates' sums, and of the tape. */
size_t g8_gates_width(g8_recurrence kind, size_t width);
size_t g8_tape_width(g8_recurrence kind, size_t width);

/* The threads of `pool`, which may be NULL, share the sequences out; no result depends on them. */
g8_status g8_run_backward(const g8_backward *pass, const g8_pool *pool, const g8_memory *memory,
                          g8_error *error);

#endif
