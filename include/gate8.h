/* gate8: runs quantized recurrent networks, with the same bits on every CPU.
 *
 * A model is immutable, and any number of threads may share it. A session holds one stream's state
 * and scratch memory, and belongs to one thread at a time. Every call that can fail returns a
 * status and, if `error` is not NULL, writes a message there. The library never prints, aborts or
 * exits, and expects the default rounding mode. */
#ifndef GATE8_H
#define GATE8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(G8_BUILD_SHARED)
#define G8_API __declspec(dllexport)
#elif defined(G8_BUILD_SHARED)
#define G8_API __attribute__((visibility("default")))
#else
#define G8_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define G8_VERSION "0.2.0"
#define G8_MAX_RANK 8
#define G8_MAX_THREADS 256
#define G8_ANY_RANK ((size_t)-1)
#define G8_FREE (-1)

typedef enum g8_status {
    G8_OK = 0,
    G8_ERROR_ARGUMENT = 1,    /* the call itself is wrong: a NULL, an index, an option */
    G8_ERROR_MEMORY = 2,      /* the allocator refused */
    G8_ERROR_FILE = 3,        /* a file cannot be opened, read or written */
    G8_ERROR_FORMAT = 4,      /* the bytes are truncated, corrupt, foreign or of a newer version */
    G8_ERROR_MODEL = 5,       /* the graph is malformed */
    G8_ERROR_INPUT = 6,       /* a type, shape or value that the model cannot take */
    G8_ERROR_UNSUPPORTED = 7, /* well formed, but gate8 does not do it */
    G8_ERROR_LIMIT = 8        /* past a limit on rank, nodes, elements or memory */
} g8_status;

typedef struct g8_error {
    char message[512];
} g8_error;

/* These numbers stand in files. */
typedef enum g8_dtype {
    G8_FLOAT32 = 1,
    G8_INT64 = 2,
    G8_INT32 = 3,
    G8_BOOL = 4, /* one byte, 0 or 1 */
    G8_INT8 = 5,
    G8_UINT8 = 6,
    G8_INT16 = 7,
    G8_INT4 = 8 /* weights only: two to a byte, the low half first */
} g8_dtype;

/* Dense, in row-major order, aligned for its element type. It never owns `data`. */
typedef struct g8_tensor {
    g8_dtype dtype;
    size_t rank;
    size_t shape[G8_MAX_RANK];
    void *data;
} g8_tensor;

/* What a model declares about an input, an output or a piece of state. */
typedef struct g8_port {
    const char *name;
    g8_dtype dtype;
    size_t rank;                         /* or G8_ANY_RANK */
    int64_t shape[G8_MAX_RANK];          /* G8_FREE where a size may vary */
    const char *axis_names[G8_MAX_RANK]; /* of free sizes, or ""; one name is one size */
    bool optional;                       /* an input that may be left out, with a dtype of 0 */
} g8_port;

typedef enum g8_port_kind { G8_INPUT = 0, G8_OUTPUT = 1, G8_STATE = 2 } g8_port_kind;

/* `allocate` returns NULL to refuse; its blocks need no alignment. Both functions are called from
 * whichever thread uses the model or one of its sessions. */
typedef struct g8_allocator {
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *block);
    void *context;
} g8_allocator;

/* All zeros, or a NULL pointer to it, gives the defaults. */
typedef struct g8_options {
    g8_allocator allocator; /* default: malloc and free */
    size_t memory_limit;    /* the most bytes in one allocation; default 16 GiB */
    const char *isa;        /* caps the kernel set; default: the GATE8_ISA environment variable */
} g8_options;

/* Threads that share a session's work. `run` calls `work(argument, worker)` once for each worker
 * below `count` (which is at most `threads`), in any order and on any threads, and returns when all
 * have. Fill one in to lend gate8 the host's own threads. */
typedef struct g8_pool {
    size_t threads;
    void (*run)(void *context, size_t count, void (*work)(void *argument, size_t worker),
                void *argument);
    void *context;
} g8_pool;

/* One node of a run, as a hook sees it. These are the nodes that really run: neighbours may have
 * been fused into one. It holds only during the hook's call. */
typedef struct g8_node_event {
    size_t index;     /* the same for a node in every run */
    const char *name; /* of its layer; owned by the model, as `op` is */
    const char *op;
    bool computes; /* false for a view, and for what was worked out from shapes and constants */
    uint64_t integer_multiply_adds, float_multiply_adds;
    size_t input_count, output_count;
    const void *run; /* for g8_node_value */
} g8_node_event;

/* For profiling, and for looking at inner values. Both are called on the session's thread, and must
 * not use the session. `before` may be NULL, and is called only for a node that computes. */
typedef struct g8_node_hook {
    void (*before)(void *context, const g8_node_event *event);
    void (*after)(void *context, const g8_node_event *event);
    void *context;
} g8_node_hook;

typedef struct g8_model g8_model;
typedef struct g8_session g8_session;

/* The library's version, such as "0.2.0". Any thread. */
G8_API const char *g8_version(void);

/* Sets `*name` to the best kernel set that this CPU has, no higher than `cap` (NULL: GATE8_ISA).
 * The string is static. Fails on an unknown name. Any thread. */
G8_API g8_status g8_isa(const char *cap, const char **name, g8_error *error);

/* Reads a .g8 file and checks all of it. The caller frees `*model`, which is NULL after a failure:
 * G8_ERROR_FILE if it cannot be read, G8_ERROR_FORMAT if it is damaged, foreign or newer, or a
 * status for what is wrong with its graph. `options` is copied; an allocator's context must outlive
 * the model. Any thread. */
G8_API g8_status g8_model_load(const char *path, const g8_options *options, g8_model **model,
                               g8_error *error);

/* The same from memory, which needs no alignment and is not used after the call. Any thread. */
G8_API g8_status g8_model_load_memory(const void *bytes, size_t size, const g8_options *options,
                                      g8_model **model, g8_error *error);

/* Frees a model, after all of its sessions and once no thread uses it. NULL is allowed. */
G8_API void g8_model_free(g8_model *model);

/* How many inputs, outputs or pieces of state the model has. Any thread. */
G8_API size_t g8_model_count(const g8_model *model, g8_port_kind kind);

/* One of them, owned by the model; NULL past the last. Any thread. */
G8_API const g8_port *g8_model_port(const g8_model *model, g8_port_kind kind, size_t index);

/* A call takes a multiple of this many frames along its time axis. It is 1 unless the model was
 * made with carry=True and has strides. Any thread. */
G8_API size_t g8_model_chunk(const g8_model *model);

/* The frames, along its time axis, by which an output of a stream lags. They come first, and are
 * zeros. 0 if the model needs no look-ahead, or if the output has no time axis. Any thread. */
G8_API size_t g8_model_delay(const g8_model *model, size_t output);

/* Starts a stream at the model's initial state. The caller frees `*session`, which is NULL after a
 * failure. The model must outlive it. Any thread. */
G8_API g8_status g8_session_create(const g8_model *model, g8_session **session, g8_error *error);

/* Frees a session, and with it all tensors that point into it. NULL is allowed. The session's
 * thread, as for every function below that takes a session: any thread, but one at a time. */
G8_API void g8_session_free(g8_session *session);

/* Takes all the memory that inputs of these shapes, or smaller ones, can need. After it, run and
 * reset neither allocate, lock nor call the system (unless the session has a pool), so both are
 * safe in an audio callback. `data` is read only of inputs that decide a shape, and may be NULL in
 * the others. A branch (ONNX's If) that these inputs do not take is not provided for. Fails as a
 * run does, and keeps the state. */
G8_API g8_status g8_session_reserve(g8_session *session, const g8_tensor *inputs,
                                    size_t input_count, g8_error *error);

/* Fills in the type and shape that each output will have for these inputs, and sets its `data` to
 * NULL. Use it to size your own output buffers. Reads `data` and fails as g8_session_reserve
 * does. */
G8_API g8_status g8_session_shapes(g8_session *session, const g8_tensor *inputs, size_t input_count,
                                   g8_tensor *outputs, size_t output_count, g8_error *error);

/* Runs the model once and carries its state on. Inputs are only read. Every field of `outputs` is
 * overwritten: `data` then points into the session, and holds until its next run, reserve or free.
 * It may be an input of that next run. A failed call leaves the state as it was: G8_ERROR_INPUT for
 * a type, shape or value that the model cannot take, G8_ERROR_ARGUMENT for a wrong count or
 * unaligned data, G8_ERROR_MEMORY or G8_ERROR_LIMIT if memory is refused. */
G8_API g8_status g8_session_run(g8_session *session, const g8_tensor *inputs, size_t input_count,
                                g8_tensor *outputs, size_t output_count, g8_error *error);

/* The same, into the caller's buffers. Each output must have the type and shape that
 * g8_session_shapes gives, and overlap no input and no other output. After a failure their contents
 * are undefined. */
G8_API g8_status g8_session_run_into(g8_session *session, const g8_tensor *inputs,
                                     size_t input_count, const g8_tensor *outputs,
                                     size_t output_count, g8_error *error);

/* Steps `count` different sessions of one model, each with the bits that it would give alone: as
 * one batch where the model treats the rows of a free batch axis apart, else in a loop. `inputs`
 * holds the first session's inputs, then the second's, and so on; `outputs` is filled likewise, as
 * by g8_session_run. `batch` is one more session of that model, whose memory and pool do the work
 * and whose own state is lost. A failed call leaves every stream's state as it was. */
G8_API g8_status g8_run_streams(g8_session *batch, g8_session *const *sessions, size_t count,
                                const g8_tensor *inputs, g8_tensor *outputs, g8_error *error);

/* Ends the signal, gives the frames that are still to come, and resets the stream. `inputs` are the
 * signal's last frames, which need not be a multiple of the chunk if the model looks ahead; with an
 * `input_count` of 0 there are none. An output with no time axis gets its final value. Without
 * inputs, a model that needs no look-ahead gives empty outputs. `outputs` is filled as by
 * g8_session_run, and holds until the next flush too. This call allocates, and fails as a run does,
 * or if the signal is too short for the model. */
G8_API g8_status g8_session_flush(g8_session *session, const g8_tensor *inputs, size_t input_count,
                                  g8_tensor *outputs, size_t output_count, g8_error *error);

/* Returns the stream to its initial state. Never fails or allocates. */
G8_API void g8_session_reset(g8_session *session);

/* Points `*state` at one piece of the stream's state, which the session owns and its next call may
 * change. Before the first run, a free size is 1. Fails past the last piece. */
G8_API g8_status g8_session_get_state(g8_session *session, size_t index, g8_tensor *state,
                                      g8_error *error);

/* Replaces the whole state with copies of `states`, in the order of the model's G8_STATE ports.
 * Fails, and changes nothing, if a type or shape is not its port's (G8_ERROR_INPUT). */
G8_API g8_status g8_session_set_state(g8_session *session, const g8_tensor *states, size_t count,
                                      g8_error *error);

/* Writes the stream's state to the caller's `bytes`, in a versioned and checksummed form that holds
 * on any machine, and sets `*size` to its length. With `bytes` NULL it only sets `*size`. Fails if
 * `capacity` is less than that. Never allocates. */
G8_API g8_status g8_session_save_state(g8_session *session, void *bytes, size_t capacity,
                                       size_t *size, g8_error *error);

/* Continues from a saved state, which needs no alignment and is not used after the call. Fails, and
 * changes nothing, if the bytes are damaged (G8_ERROR_FORMAT) or if their names, types or shapes
 * are not those of this model's state (G8_ERROR_INPUT). */
G8_API g8_status g8_session_restore_state(g8_session *session, const void *bytes, size_t size,
                                          g8_error *error);

/* Lets the session split its work over `pool`, which is copied and whose threads must outlive their
 * use here. NULL returns to the calling thread alone. Results do not change. */
G8_API void g8_session_set_pool(g8_session *session, const g8_pool *pool);

/* Shows each node of the session's runs to `hook`, which is copied. NULL, or a hook without
 * `after`, ends that. Without a hook a run pays nothing, and with one its results do not change. */
G8_API void g8_session_set_hook(g8_session *session, const g8_node_hook *hook);

/* In a hook: fills `*tensor` with one of the node's inputs (G8_INPUT) or outputs (G8_OUTPUT), and
 * returns its name; NULL if it is absent. Read an input's data in `before`, and an output's in
 * `after`. `data` is NULL for a layer's weights, and for the inputs of a node that does not
 * compute. */
G8_API const char *g8_node_value(const g8_node_event *event, g8_port_kind kind, size_t index,
                                 g8_tensor *tensor);

/* Fills `*pool` with gate8's own pool of 1 to G8_MAX_THREADS threads, the caller's included. Idle
 * workers sleep. Sessions may share it: one that finds it busy works alone. It stays usable in the
 * child of a fork. Release it with g8_pool_free. Any thread. */
G8_API g8_status g8_pool_create(size_t threads, g8_pool *pool, g8_error *error);

/* Stops the workers of a pool made by g8_pool_create, once no session is running on it. */
G8_API void g8_pool_free(g8_pool *pool);

#ifdef __cplusplus
}
#endif
#endif
