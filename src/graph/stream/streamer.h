/* What the files of the streaming pass share. It walks the source graph once, notes what each value
 * is to a stream, and emits the nodes that make it in a call. After a failure, every function that
 * emits does nothing, so a rule reads as a formula. */
#ifndef G8_GRAPH_STREAM_STREAMER_H
#define G8_GRAPH_STREAM_STREAMER_H

#include "graph/probe.h"
#include "graph/rewrite/emitter.h"
#include "graph/rewrite/pass.h"
#include "graph/stream/sizes.h"

/* Padding along time that has not been applied yet. */
typedef struct g8_time_padding {
    int64_t before;
    g8_size after; /* never negative, and with no slope */
    g8_padding mode;
    double fill;
} g8_time_padding;

/* A value with a time axis, as a call sees it. After P chunks, a call of N more holds the clip's
 * frames from P * rate - lag on, N * rate + extra of them. Frames outside the clip hold garbage.
 * The last frame of a call is one that the clip has, even if it ends with this call. */
typedef struct g8_frames {
    g8_id value; /* in the streaming graph */
    g8_id like;  /* a value of the source graph that has its shape, but for time */
    size_t axis;
    int64_t rate, lag, extra;
    g8_size length;      /* in the whole clip, without the padding below */
    size_t outer, inner; /* the probed sizes of axes that a reshape has merged round time; else 1 */
    bool starts_blank;   /* the frames before the clip are zeros */
    g8_time_padding padding;
} g8_frames;

typedef enum g8_role {
    G8_STATIC,  /* does not depend on the signal */
    G8_SIZES,   /* a few numbers, of which some follow the clip's length */
    G8_LATEST,  /* has no time axis: in each call, it is what the clip so far gives */
    G8_UNIFORM, /* the same in every frame: `frames.value` has one, and only its axis and length
                   count */
    G8_FRAMES   /* `frames` */
} g8_role;

typedef struct g8_note {
    g8_role role;
    g8_frames frames;      /* `value` is set for every role */
    const g8_size *sizes;  /* by element, if it is computed from shapes; else NULL */
    const char *input;     /* the name of an input without time on whose contents it depends */
    bool from_other_sizes; /* it depends on a free size other than time */
    bool from_state;       /* it depends on state that the source graph has already */
    bool from_lengths; /* it depends on an input that gives the frames of each sequence in a call */
    bool counts_in_call; /* positions that start again in each call, to compare with those */
    bool is_read;        /* some result needs its elements, and not only its shape */
} g8_note;

/* What an attempt assumes. A rule that needs more changes it, and the pass starts again. */
typedef struct g8_stream_plan {
    int64_t chunk;
    int64_t longest;           /* signal, if a table of positions limits it; else 0 */
    const g8_node *limited_by; /* the requirement that says so */
    bool has_end; /* the results depend on where the signal ends, so the stream must be flushed */
} g8_stream_plan;

typedef struct g8_streamer {
    const g8_graph *source;
    g8_probe *probe;
    const g8_free_size *time; /* NULL if the length is fixed; the chunk is then that length */
    g8_stream_plan plan;
    bool must_restart, must_probe_again;

    g8_emitter out; /* its status is that of the attempt */
    g8_size_algebra algebra;
    g8_note *notes;                 /* by value of the source */
    g8_fact *spare_facts;           /* for inferring one node on other inputs */
    const g8_node *node;            /* the one at hand, or NULL */
    size_t loop_depth;              /* of that node */
    struct g8_time_loop *time_loop; /* the last loop along time that has begun; or NULL */
    const char *time_name;          /* of the inputs' time axis, in the streaming graph */
    g8_id chunks;                   /* int64 [1]: how many this call has */
    g8_id clock;        /* see ops/stream/stream_ops.h; G8_NONE until something needs it */
    bool takes_lengths; /* some note is `from_lengths` */
    bool any_length;    /* all holds for clips that end within a chunk too */
    int64_t shortest;   /* clip that the source graph takes, and for which all holds */
    int64_t
        tail[2]; /* chunks after the last whole one, if the clip ends there or within the next */
} g8_streamer;

static inline bool g8_has_failed(const g8_streamer *s) {
    return s->out.status != G8_OK;
}

static inline g8_note *g8_note_of(const g8_streamer *s, g8_id id) {
    return &s->notes[id];
}

/* `id` may be G8_NONE. */
static inline bool g8_has_time_axis(const g8_streamer *s, g8_id id) {
    return g8_probed(s->probe, id) && g8_note_of(s, id)->role >= G8_UNIFORM;
}

static inline int64_t g8_larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t g8_common_divisor(int64_t a, int64_t b) {
    return b ? g8_common_divisor(b, a % b) : a;
}

/* emitting.c */

/* Fails the attempt, unless it has failed already. The text completes "cannot stream this Conv: ".
 */
void g8_refuse_stream(g8_streamer *s, const char *format, ...) G8_PRINTF(2);
/* Ends the attempt, for another with the plan as it is now. */
void g8_restart(g8_streamer *s);
/* Restarts unless `rate` is a multiple of `unit`. Returns whether it is. */
bool g8_require_multiple(g8_streamer *s, int64_t rate, int64_t unit);
/* From here on, results hold only for clips for which `size` does. */
void g8_rely_on(g8_streamer *s, g8_size size);
/* Zeroed; NULL fails the attempt. */
void *g8_stream_take(g8_streamer *s, size_t count, size_t size);

#define G8_INT_ATTRIBUTE(name, number)                                                             \
    ((g8_attribute){name, G8_INTS, 1, &(int64_t){(int64_t)(number)}})
#define G8_EMIT(s, op, ...)                                                                        \
    g8_emit_node(&(s)->out, op, (g8_id[]){__VA_ARGS__}, G8_COUNT(((g8_id[]){__VA_ARGS__})),        \
                 (g8_attributes){0})
/* Gives the last node one more attribute, and returns its output `made`. */
g8_id g8_with(g8_streamer *s, g8_id made, g8_attribute attribute);

g8_id g8_emit_integer(g8_streamer *s, int64_t number); /* a list of one */
g8_id g8_emit_scalar(g8_streamer *s, g8_dtype dtype, double number);
g8_id g8_emit_axis_size(g8_streamer *s, g8_id value, size_t axis); /* a list of one */
g8_id g8_emit_concat(g8_streamer *s, g8_id first, g8_id second, size_t axis);
/* `value` without its first `front` and its last `back` positions along an axis. */
g8_id g8_emit_crop(g8_streamer *s, g8_id value, size_t axis, int64_t front, int64_t back);
/* The `count` positions in front of the last `back`. */
g8_id g8_emit_last(g8_streamer *s, g8_id value, size_t axis, int64_t count, int64_t back);
/* Repeats a value of size 1 along `axis`, to the size that the list of one `size` gives. */
g8_id g8_emit_repeated(g8_streamer *s, g8_id value, size_t rank, size_t axis, g8_id size);
/* int64: 0 up to the list of one `count`. */
g8_id g8_emit_range(g8_streamer *s, g8_id count);

/* Emits the node at hand, on the values in its inputs' notes. The result is for the caller to
 * change before it emits more; NULL after a failure. */
g8_node *g8_emit_as_is(g8_streamer *s);
/* The same with another first input. */
g8_node *g8_emit_on(g8_streamer *s, g8_id first_input);
/* These allow `node` to be NULL. */
void g8_set_stream_input(g8_streamer *s, g8_node *node, size_t index, g8_id value);
void g8_set_stream_attribute(g8_streamer *s, g8_node *node, g8_attribute attribute);

/* state.c */

typedef struct g8_state_request {
    const char *kind; /* ends its name: "hidden", "history" */
    g8_id like;       /* a value of the source graph that has its shape, */
    size_t axis;      /* but for this axis, unless that is G8_NO_AXIS, */
    int64_t size;     /* where it has this size */
    g8_id initial;    /* a value of the source graph that the probe knows; or G8_NONE, for `fill` */
    double fill;
} g8_state_request;

typedef struct g8_new_state {
    size_t port;
    g8_id value;
    bool is_reshaped; /* a size such as batch x bands is two axes of its port */
} g8_new_state;

g8_new_state g8_add_state(g8_streamer *s, const g8_state_request *request);
void g8_set_next_state(g8_streamer *s, g8_new_state state, g8_id next);
/* Adds it if it must. */
g8_id g8_stream_clock(g8_streamer *s);
/* Ends the graph: gives the clock, if there is one, its next value. */
void g8_advance_clock(g8_streamer *s);
/* Whether an axis of a source value follows a free size other than time. */
bool g8_axis_varies(const g8_streamer *s, g8_id id, size_t axis);

/* frames.c */

/* Of a source value that is G8_FRAMES or G8_UNIFORM, with its padding pending. */
g8_frames g8_frames_of(g8_streamer *s, g8_id id);

static inline g8_frames g8_input_frames(g8_streamer *s, size_t index) {
    return g8_frames_of(s, s->node->inputs[index]);
}

/* With its padding. */
g8_size g8_padded_length(g8_streamer *s, const g8_frames *frames);
bool g8_has_padding(const g8_frames *frames);
/* Refuses frames whose time axis is merged with another. */
bool g8_require_plain_axis(g8_streamer *s, const g8_frames *frames);

/* Adds padding, or crops where an amount is negative. */
g8_frames g8_pad_frames(g8_streamer *s, g8_frames frames, g8_time_padding padding);
/* Applies the padding and keeps enough of the past, so that an unpadded window over the result
 * gives whole frames at a lag of `lag / stride`. */
g8_frames g8_window_frames(g8_streamer *s, g8_frames frames, int64_t span, int64_t stride);
/* What such a window makes of them, but for its value and axis. */
g8_frames g8_frames_of_windows(g8_streamer *s, g8_frames frames, int64_t span, int64_t stride);
/* Applies the padding. */
g8_frames g8_plain_frames(g8_streamer *s, g8_frames frames);
/* The same frames at another lag and extra, whose last frame must be no later. */
g8_frames g8_reframe(g8_streamer *s, g8_frames frames, int64_t lag, int64_t extra);
/* The frames of each of these source values, without padding, delayed until they meet. Good only if
 * the attempt has not failed. */
g8_frames *g8_aligned(g8_streamer *s, const g8_id *ids, size_t count, bool without_extra);
/* A list of one: the place in the clip of the call's first frame. */
g8_id g8_emit_first_frame(g8_streamer *s, const g8_frames *frames);
/* A StreamPad or a StreamOutput of `frames.value`. */
g8_id g8_emit_stream_pad(g8_streamer *s, const char *op, const g8_frames *frames, g8_padding mode,
                         double fill);
/* Notes an output of the node at hand. Holds back any frames that the clip may turn out to lack. */
void g8_yield_frames(g8_streamer *s, size_t output, g8_frames frames);
void g8_yield_uniform(g8_streamer *s, size_t output, g8_frames frames);
/* Some result needs these frames to the end of the clip. */
void g8_need_to_the_end(g8_streamer *s, const g8_frames *frames);

/* size_nodes.c */

/* Element `index` of a value of the source graph. */
g8_size g8_size_at(const g8_streamer *s, g8_id id, size_t index);
/* Emits a node that reads a shape, or that has no frames among its inputs, and follows its sizes.
 */
void g8_stream_sizes(g8_streamer *s);
/* A condition on the whole clip's sizes. One on its length must hold for every long clip, or up
 * to the end of a table of positions. */
void g8_stream_requirement(g8_streamer *s);
/* g8_rely_on, for all the sizes that the node at hand reads. */
void g8_rely_on_inputs(g8_streamer *s);
/* A bit for each element of a list of sizes that follows the length. */
uint32_t g8_timed_elements(const g8_streamer *s, g8_id list);
/* That list, with the next of `replacements` (lists of one) for each element that has a bit in
 * `replaced`. No other may follow the length. */
g8_id g8_emit_list(g8_streamer *s, g8_id list, uint32_t replaced, const g8_id *replacements);
/* These two take tensors with data. */
double g8_number_at(const g8_tensor *tensor, size_t index);
bool g8_is_one_value(const g8_tensor *tensor);

/* The rules. Each emits the node at hand and notes its outputs, or refuses it. */

/* rules.c: by what the operator says of its axes. */
void g8_stream_by_axes(g8_streamer *s);
void g8_stream_latest(g8_streamer *s); /* for a node that has no frames among its inputs */
/* movement.c: operators whose arguments are sizes. Returns false if it has no rule for this node.
 */
bool g8_stream_movement(g8_streamer *s);
/* reshapes.c */
void g8_stream_reshape(g8_streamer *s);
bool g8_stream_broadcast(g8_streamer *s); /* as g8_stream_movement */
/* loops.c: either end of a loop. */
void g8_stream_loop(g8_streamer *s);
/* Whether the node begins a loop that runs along this axis of this input. */
bool g8_loop_scans(const g8_probe *probe, const g8_node *node, size_t input, size_t axis);

/* scans.c */

/* The clip's frames are a stretch within those of a call. A scan can stop early but not start late,
 * so that stretch is rotated to the front, and the results back. */
typedef struct g8_stretch_in_call {
    g8_id count;         /* a list of one; G8_NONE if the scan may take the whole call */
    g8_id forward, back; /* indices for g8_emit_rotated; G8_NONE if nothing needs to move */
} g8_stretch_in_call;

/* `final_is_read` says that the scan's final state is a result, so it must stop where the clip
 * does. */
g8_stretch_in_call g8_emit_stretch(g8_streamer *s, g8_frames frames, bool final_is_read);
g8_id g8_emit_rotated(g8_streamer *s, g8_id value, size_t axis, g8_id order);
/* State of the shape of `like`, in place of the source value `first`, which may be G8_NONE for
 * zeros. Its `value` is G8_NONE if the model carries this state itself. */
g8_new_state g8_add_carried_state(g8_streamer *s, const char *kind, g8_id like, g8_id first);
void g8_stream_scan(g8_streamer *s);
/* Emits a recurrent layer on `x`, with state in place of its first values. */
void g8_emit_carried_layer(g8_streamer *s, g8_id x, g8_id lengths);

/* time_axis.c */

typedef struct g8_time_axis {
    enum { G8_NO_TIME, G8_FREE_TIME, G8_FIXED_TIME, G8_ONE_STEP } kind;
    g8_free_size *size; /* if it is free */
    size_t axis;        /* if it is fixed: of every input that has `length` there */
    size_t length;
} g8_time_axis;

g8_status g8_find_time_axis(g8_probe *probe, g8_time_axis *time, g8_error *error);
/* The input's time axis, or G8_NO_AXIS. */
size_t g8_time_axis_of(const g8_time_axis *time, const g8_port *input);
/* Whether the node is a recurrent layer that runs forward, for one step. */
bool g8_takes_one_step(const g8_probe *probe, const g8_node *node);
bool g8_is_recurrent_layer(const g8_node *node);

#endif
