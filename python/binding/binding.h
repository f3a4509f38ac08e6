/* What the files of the extension module share. It uses CPython's limited API, and NumPy only
 * through the buffer protocol and calls to `numpy.empty`. */
#ifndef G8_BINDING_H
#define G8_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "runtime/model.h"

/* From Python 3.12 on, these take no reference, and a wheel built there would crash 3.11. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)

enum { G8_IDLE_SESSIONS = 64 };

typedef struct g8_py_engine {
    PyObject base;
    g8_model *model;
    g8_session *idle[G8_IDLE_SESSIONS]; /* lend plans and memory to a call; guarded by the GIL */
    size_t idle_count;
} g8_py_engine;

typedef struct g8_py_session {
    PyObject base;
    g8_py_engine *engine;
    g8_session *session;
    PyObject *observer_owner; /* keeps the session's row observer alive; or NULL */
    bool busy;
} g8_py_session;

/* Set once, when the module loads. */
typedef struct g8_py_globals {
    PyObject *error; /* gate8.Error */
    PyTypeObject *engine_type;
    PyTypeObject *session_type;
    PyObject *empty;             /* numpy.empty */
    PyObject *coerce;            /* gate8.arrays.coerce */
    PyObject *session_attribute; /* the name under which a gate8.Stream keeps its Session */
    PyObject *dtypes[G8_INT4 + 1];
} g8_py_globals;

extern g8_py_globals g8_py;

/* Functions that return a pointer or a bool give NULL or false with an exception set. */

/* Raises gate8.Error with the message. */
PyObject *g8_py_raise(const g8_error *error);

/* The kernel set for new engines. */
const g8_kernels *g8_py_kernels(void);
/* The pool for runs, or NULL for one thread. It lives as long as the process. */
const g8_pool *g8_py_pool(void);

/* An Engine that takes `model` over, even if this fails. */
PyObject *g8_py_wrap_model(g8_model *model);
/* An Engine from a graph, which it takes over likewise. Releases the GIL. */
PyObject *g8_py_wrap_graph(g8_graph *graph);
/* A Session of an Engine. `owner` holds `row_observer`; both may be NULL. */
PyObject *g8_py_new_session(g8_py_engine *engine, g8_row_observer *row_observer, PyObject *owner);

/* Runs a session once on a tuple of inputs, and returns a tuple of arrays. It releases the GIL. */
PyObject *g8_py_run(g8_session *session, PyObject *inputs);

/* An idle session of the engine's, or a new one, to lend plans and memory to one call. */
g8_session *g8_py_take_idle(g8_py_engine *engine);
void g8_py_return_idle(g8_py_engine *engine, g8_session *session);

/* Claims a Session for this thread, until the caller clears `busy`. */
bool g8_py_enter(g8_py_session *session);

/* Borrows `object` as a dense tensor of `dtype`, converting it if it must; `name` is for messages.
 * The caller releases `view` with PyBuffer_Release. */
bool g8_py_borrow(PyObject *object, g8_dtype dtype, const char *name, Py_buffer *view,
                  g8_tensor *tensor);
/* A new NumPy array of the tensor's type and shape (int4: flat bytes). Points `data` at it. */
PyObject *g8_py_new_array(g8_tensor *tensor);
/* A new NumPy array with a copy of the tensor. */
PyObject *g8_py_copy_array(const g8_tensor *tensor);
PyObject *g8_py_shape(const g8_tensor *tensor);
/* A str, also from bytes that are not UTF-8: names may come from any file. */
PyObject *g8_py_text(const char *text);
/* A list of what `item` makes of each index. */
PyObject *g8_py_list(size_t count, PyObject *(*item)(const void *context, size_t index),
                     const void *context);

/* An engine's stored graph with all of its weights, which the caller frees; NULL once it has
 * raised. */
g8_graph *g8_py_copy_graph(PyObject *engine);

PyObject *g8_py_build(PyObject *module, PyObject *arguments);
PyObject *g8_py_describe(PyObject *engine, PyObject *with_constants);
PyObject *g8_py_run_streams(PyObject *self, PyObject *arguments);
PyObject *g8_py_batch(PyObject *engine, PyObject *nothing);
PyObject *g8_py_carry(PyObject *engine, PyObject *nothing);
PyObject *g8_py_state_pairs(PyObject *engine, PyObject *nothing);
PyObject *g8_py_timing(PyObject *engine, PyObject *nothing);
PyObject *g8_py_save_state(PyObject *session, PyObject *nothing);
PyObject *g8_py_restore_state(PyObject *session, PyObject *saved);
extern PyType_Spec g8_py_engine_spec, g8_py_session_spec;

/* Each fills the submodule of its name, `gate8._core.<name>`, and returns 0, or -1 on failure. */
int g8_py_add_quantizing(PyObject *submodule);
int g8_py_add_files(PyObject *submodule);
int g8_py_add_training(PyObject *submodule);
int g8_py_add_contraction(PyObject *submodule);
int g8_py_add_fourier(PyObject *submodule);
int g8_py_add_sparsity(PyObject *submodule);
int g8_py_add_firmware(PyObject *submodule);
int g8_py_add_tensors(PyObject *submodule);
int g8_py_add_profiling(PyObject *submodule);

#endif
