/* One loop, taken apart so that a rewrite can move work out of it. New nodes go in front of the
 * loop, through `emitter`. Nodes that a rewrite leaves unused stay until the graph is pruned. */
#ifndef G8_GRAPH_SIMPLIFY_LOOPS_EDITOR_H
#define G8_GRAPH_SIMPLIFY_LOOPS_EDITOR_H

#include "graph/loops.h"
#include "graph/rewrite/emitter.h"
#include "graph/rewrite/pass.h"

typedef struct g8_carried {
    g8_id initial, current, next, final;
} g8_carried;

/* A sequence and its slice, or a stack and its item. */
typedef struct g8_scanned {
    g8_id whole, part;
    g8_scan_direction direction;
} g8_scanned;

/* What a value changes with, from step to step. */
typedef enum g8_dependence {
    G8_INVARIANT,
    G8_MAPPED, /* with the slices alone, through nodes that can take all steps at once */
    G8_SERIAL
} g8_dependence;

typedef struct g8_loop_value {
    const g8_node *producer; /* among the editor's `nodes` */
    g8_dependence dependence;
    g8_id all_steps; /* from g8_all_steps, or G8_NONE */
    size_t uses;
} g8_loop_value;

typedef struct g8_loop_editor {
    g8_emitter emitter; /* its position is the LoopBegin's; its status is that of all edits */
    g8_arena *arena;
    const g8_tensor *shapes; /* from a probe, for the first `probed` values */
    size_t probed;
    g8_node *nodes; /* the graph's, as they were; they share their operands with it */
    size_t begin, end;
    g8_loop_value *values; /* those that there were */
    size_t value_count;
    g8_carried *carried;
    g8_scanned *sequences, *stacks;
    size_t carried_count, sequence_count, stack_count;
    bool reversed; /* the direction of the mapped values */
    bool may_stop; /* before the last step */
    bool changed;
} g8_loop_editor;

/* The caller has set `arena`, `shapes` and `probed`. */
g8_status g8_open_loop(g8_loop_editor *loop, g8_graph *graph, size_t begin, g8_error *error);

/* Writes the carried values, sequences and stacks back into the loop's two ends. */
g8_status g8_close_loop(g8_loop_editor *loop);

/* Zeroed, or NULL with the emitter's status set. */
void *g8_loop_take(g8_loop_editor *loop, size_t count, size_t size);

/* Its rank and dtype hold for any input, but its sizes may not. NULL if it is not known. */
const g8_tensor *g8_probed_shape(const g8_loop_editor *loop, g8_id id);

/* The node that makes a value, if it is this operator and runs whenever the loop does; or NULL. */
const g8_node *g8_made_by(const g8_loop_editor *loop, g8_id id, const char *op);

/* The sequence of which a value is the slice, or NULL. */
const g8_scanned *g8_sequence_of(const g8_loop_editor *loop, g8_id slice);

/* By value: whether the LoopEnd needs it other than through `cut` (or G8_NONE), for any result but
 * the carried values in `ignored` (by index; or NULL). NULL for a lack of memory. */
const bool *g8_find_needed(g8_loop_editor *loop, g8_id cut, const bool *ignored);

/* Emits a node like `node`, but with these inputs, and fills `outputs` with its new values. */
void g8_emit_like(g8_loop_editor *loop, const g8_node *node, const g8_id *inputs, g8_id *outputs);

/* Emits a Transpose that moves an axis, which may count from the end; or nothing, if it stays. */
g8_id g8_emit_moved_axis(g8_loop_editor *loop, g8_id value, size_t rank, int64_t from, int64_t to);

/* From now on, a value of the body is the slice of `all_steps`, as g8_all_steps lays that out. */
void g8_scan_in(g8_loop_editor *loop, g8_id value, g8_id all_steps);

/* From now on, an output of the LoopEnd is `value`. The loop gets a new output in its place. */
void g8_take_over(g8_loop_editor *loop, g8_id *output, g8_id value);

/* Emits what computes a mapped value for all steps at once, along a new first axis, in the order of
 * the sequences. */
g8_id g8_all_steps(g8_loop_editor *loop, g8_id value);

/* Whether g8_all_steps can do the node, given the dependence of its inputs. */
bool g8_can_map(const g8_loop_editor *loop, const g8_node *node);

/* The rewrites. Each sets `changed` if it does anything. */

/* Splits a product of slices joined with other values into two, so that one can be hoisted. */
void g8_split_joined_product(g8_loop_editor *loop);
/* Turns carried values that make a plain GRU, LSTM or RNN into that layer. */
void g8_extract_recurrent_layer(g8_loop_editor *loop);
/* Computes mapped stacks, and the mapped values that gain by it, in front of the loop. */
void g8_hoist_mapped(g8_loop_editor *loop);
/* Computes a product that is only stacked after the loop. */
void g8_sink_product(g8_loop_editor *loop);

#endif
