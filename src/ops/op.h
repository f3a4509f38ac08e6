/* What an operator is, and what its `pack` and `prepare` work with. Both must check everything:
 * a node may come from a hostile file, and `run` trusts them. Their messages say what is wrong;
 * the caller adds the node's name.
 *
 * An operator has two halves: `prepare` checks a node and plans it for given shapes, and its run
 * half (ops/run.h) computes. Each lies in its own file: NAME.c and NAME_run.c. */
#ifndef G8_OPS_OP_H
#define G8_OPS_OP_H

#include "ops/run.h"

#include "base/memory.h"
#include "base/tensor.h"
#include "ops/attributes.h"

#define G8_MANY ((size_t)4096) /* the most inputs or outputs of a node */
#define G8_MOST_UPDATES 4
#define G8_BIT(index) ((uint64_t)1 << (index))

/* An output that is a contiguous part of an input, and so costs nothing. */
typedef struct g8_view {
    size_t input;
    size_t offset; /* in bytes */
} g8_view;

/* A run half, and the names by which exported C refers to it. Its parameters hold only 32-bit
 * fields (uint32_t, int32_t, float) and no pointer, so they are the same words on every target. */
typedef struct g8_runner {
    g8_run_fn *run;
    const char *name;
    const char *source; /* its file under src/, without ".c"; the header has the same name */
    const char *params; /* the type of its parameters */
} g8_runner;

#define G8_RUNNER(function, params_type, file)                                                     \
    { function, #function, file, #params_type }

/* Multiply-adds, for the profiler. */
typedef struct g8_work {
    uint64_t integer, floats;
} g8_work;

typedef struct g8_prepare {
    const struct g8_op *op;
    g8_attributes attributes;
    /* NULL where an optional input is absent. `data` is set for the operator's `value_inputs`, and
     * for any other input that happens to be known; otherwise it is NULL. */
    const g8_tensor *const *inputs;
    size_t input_count;
    size_t output_count;
    const g8_kernels *kernels;
    const void *weights; /* what `pack` wrote */
    size_t weights_size; /* in bytes */
    size_t threads;      /* how many tasks could run at once; `prepare` may lower it */
    g8_arena *arena;
    g8_error *error;
    size_t *allowance; /* the bytes that g8_known_output may still hand out; NULL for no limit */
    bool declined;     /* it has refused some: the caller then keeps the outputs' shapes alone */

    /* What `prepare` yields. The caller checks the outputs against the limits. */
    g8_tensor *outputs; /* dtype, rank and shape; with `data` from g8_known_output, the value too */
    const void *params; /* from g8_params */
    const g8_runner *runner; /* the operator's, unless set to another that is static */
    size_t params_size;      /* in bytes */
    size_t scratch;          /* bytes for each task; never less for larger inputs */
    size_t tasks;            /* 1 unless set */
    g8_work work;
    g8_view *views; /* from g8_views: then every output is a view, and `run` is not called */
    /* Inputs whose memory output 0 may take over if nothing needs them later. Set it only for
     * inputs of the output's size, and let `run` allow both. */
    uint64_t overwrites;
    /* For each of the first outputs, an input past input 0 in whose very place `run` can write it;
     * else 0. Firmware updates state in place by this. */
    uint8_t updates[G8_MOST_UPDATES];
} g8_prepare;

/* Where an operator keeps weights that can be quantized: `count` products (see
 * ops/layers/product.h) whose slots follow one another from input `first`. */
typedef struct g8_products {
    size_t first;
    size_t count;
    enum { G8_SUMS_ALL_AXES, G8_SUMS_LAST_AXIS, G8_SUMS_NOTHING } sums; /* of a weight's channel */
} g8_products;

/* What a node does to one axis of one input: see ops/axes.h. */
struct g8_axis_query;
typedef struct g8_axis_use g8_axes_fn(const struct g8_axis_query *query);

typedef struct g8_op {
    const char *name;
    size_t inputs; /* those that must be there; if one is absent, so are the outputs */
    size_t optional_inputs;
    size_t outputs;
    size_t optional_outputs;
    uint64_t value_inputs;  /* those whose values `pack` or `prepare` reads, as G8_BIT(i) */
    uint64_t shape_inputs;  /* those of them that give the output's shape, and no more */
    const char *attributes; /* the names that it takes, with spaces between; others are refused */
    int variant;            /* for operators that share their functions */
    bool reads_shapes_only; /* the outputs depend on no input's value */
    bool is_requirement;    /* it only checks that input 0 is true, and is kept though unread */
    bool changes_dtype; /* an output may have another dtype than input 0; a layer need not say */
    g8_products products;

    /* Optional. Lays weights out for the kernels, once for each model: calls g8_packed and fills
     * the block, with no pointers. Sees only `value_inputs` (the rest are NULL) and no outputs;
     * `run` then reads none of those inputs. */
    g8_status (*pack)(g8_prepare *prepare);
    g8_status (*prepare)(g8_prepare *prepare);
    g8_axes_fn *axes; /* optional: without it, every axis counts as mixed */
    g8_runner runner;
} g8_op;

static inline bool g8_is_value_input(const g8_op *op, size_t index) {
    return index < 64 && (op->value_inputs & G8_BIT(index));
}

/* Whether `word` is among `words`, which have spaces between and may be NULL. */
bool g8_lists_word(const char *words, const char *word);

/* The operators of one source file. */
typedef struct g8_op_family {
    const g8_op *ops;
    size_t count;
} g8_op_family;

/* NULL if there is none of that name, or past the last. */
const g8_op *g8_find_op(const char *name);
const g8_op *g8_op_at(size_t index);

/* Input `index`, or NULL if it is absent or past the node's last. */
static inline const g8_tensor *g8_input(const g8_prepare *prepare, size_t index) {
    return index < prepare->input_count ? prepare->inputs[index] : NULL;
}

/* Each of these returns zeroed memory, or NULL with the error written: return G8_ERROR_MEMORY. */
void *g8_params(g8_prepare *prepare, size_t bytes);
g8_view *g8_views(g8_prepare *prepare);
/* Sets `prepare->weights`, and `weights_size`. */
void *g8_packed(g8_prepare *prepare, size_t bytes);
/* Room for an output whose shape is set and whose value `prepare` writes itself. Do it for all of a
 * node's outputs or for none. */
void *g8_known_output(g8_prepare *prepare, size_t index);

/* Fails unless the input is absent or has this dtype. `role` names it in the message. */
g8_status g8_expect_dtype(const g8_prepare *prepare, size_t index, g8_dtype dtype,
                          const char *role);

/* How many tasks to ask for, given `pieces` independent pieces and `work` multiply-adds in all. */
size_t g8_worthwhile_tasks(const g8_prepare *prepare, size_t pieces, size_t work);

#endif
