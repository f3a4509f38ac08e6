/* The Engine and Session types. */
#include "binding.h"

#include "borrowed_buffers.h"

static PyObject *tuple_of(PyObject *(*item)(g8_tensor *), g8_tensor *tensors, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *made = item(&tensors[i]);
        if (made)
            PyTuple_SetItem(tuple, (Py_ssize_t)i, made);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *copy_of(g8_tensor *tensor) {
    return g8_py_copy_array(tensor);
}

static PyObject *type_and_shape(g8_tensor *tensor) {
    return Py_BuildValue("sN", g8_dtype_name(tensor->dtype), g8_py_shape(tensor));
}

typedef enum purpose { RUN, ASK_SHAPES, FLUSH, RUN_CLIP } purpose;

static PyObject *end_signal(const g8_model *model, g8_session *session, purpose what,
                            PyObject *const *arguments, Py_ssize_t count) {
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    PyObject *results = NULL;
    g8_error error;
    borrowed_buffers all;
    if (init_buffers(&all, (size_t)count + outputs) &&
        ((what == FLUSH && !count) || borrow_all(&all, model, G8_INPUT, arguments, count))) {
        g8_tensor *tails = all.tensors + count;
        g8_session_set_pool(session, g8_py_pool());
        PyThreadState *thread = PyEval_SaveThread();
        const g8_status status =
            what == FLUSH
                ? g8_session_flush(session, all.tensors, (size_t)count, tails, outputs, &error)
                : g8_session_run_clip(session, all.tensors, tails, &error);
        PyEval_RestoreThread(thread);
        results = status == G8_OK ? tuple_of(copy_of, tails, outputs) : g8_py_raise(&error);
    }
    release_buffers(&all);
    return results;
}

static PyObject *call(const g8_model *model, g8_session *session, purpose what,
                      PyObject *const *arguments, Py_ssize_t count) {
    if (what == FLUSH || what == RUN_CLIP)
        return end_signal(model, session, what, arguments, count);
    const size_t inputs = g8_model_count(model, G8_INPUT);
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    PyObject *results = NULL;
    g8_error error;
    borrowed_buffers all;
    if (init_buffers(&all, inputs + outputs) &&
        borrow_all(&all, model, G8_INPUT, arguments, count)) {
        g8_tensor *shapes = all.tensors + inputs;
        g8_session_set_pool(session, g8_py_pool());
        g8_status status = g8_session_shapes(session, all.tensors, inputs, shapes, outputs, &error);
        if (status == G8_OK)
            results = tuple_of(what == RUN ? g8_py_new_array : type_and_shape, shapes, outputs);
        if (results && what == RUN) {
            PyThreadState *thread = PyEval_SaveThread();
            status = g8_session_run_into(session, all.tensors, inputs, shapes, outputs, &error);
            PyEval_RestoreThread(thread);
        }
        if (status != G8_OK) {
            Py_CLEAR(results);
            g8_py_raise(&error);
        }
    }
    release_buffers(&all);
    return results;
}

PyObject *g8_py_run(g8_session *session, PyObject *inputs) {
    const Py_ssize_t count = PyTuple_Size(inputs);
    PyObject **arguments = PyMem_Calloc((size_t)count + 1, sizeof *arguments);
    if (!arguments)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        arguments[i] = PyTuple_GetItem(inputs, i);
    PyObject *results = call(g8_session_model(session), session, RUN, arguments, count);
    PyMem_Free((void *)arguments);
    return results;
}

static g8_session *new_session(const g8_model *model) {
    g8_session *session;
    g8_error error;
    if (g8_session_create(model, &session, &error) != G8_OK)
        g8_py_raise(&error);
    return session;
}

g8_session *g8_py_take_idle(g8_py_engine *engine) {
    return engine->idle_count ? engine->idle[--engine->idle_count] : new_session(engine->model);
}

void g8_py_return_idle(g8_py_engine *engine, g8_session *session) {
    g8_session_reset(session);
    if (engine->idle_count < G8_IDLE_SESSIONS)
        engine->idle[engine->idle_count++] = session;
    else
        g8_session_free(session);
}

static PyObject *call_idle(PyObject *self, purpose what, PyObject *const *arguments,
                           Py_ssize_t count) {
    g8_py_engine *engine = (g8_py_engine *)self;
    g8_session *session = g8_py_take_idle(engine);
    if (!session)
        return NULL;
    PyObject *results = call(engine->model, session, what, arguments, count);
    g8_py_return_idle(engine, session);
    return results;
}

static PyObject *engine_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    const bool has_end = ((g8_py_engine *)self)->model->timing.has_end;
    return call_idle(self, has_end ? RUN_CLIP : RUN, arguments, count);
}

static PyObject *engine_shapes(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return call_idle(self, ASK_SHAPES, arguments, count);
}

static PyObject *engine_session(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return g8_py_new_session((g8_py_engine *)self, NULL, NULL);
}

bool g8_py_enter(g8_py_session *session) {
    if (session->busy) {
        PyErr_SetString(g8_py.error, "this stream is in use already: it is given twice, or another "
                                     "thread is running it. Give each thread its own stream.");
        return false;
    }
    session->busy = true;
    return true;
}

/* A stream holds only its state, and borrows plans and working memory for the call. */
static PyObject *run_on_loan(const g8_py_session *stream, purpose what, PyObject *const *arguments,
                             Py_ssize_t count) {
    g8_session *lender = g8_py_take_idle(stream->engine);
    if (!lender)
        return NULL;
    g8_session_swap_executors(stream->session, lender);
    PyObject *results = call(stream->engine->model, stream->session, what, arguments, count);
    g8_session_swap_executors(stream->session, lender);
    g8_py_return_idle(stream->engine, lender);
    return results;
}

static PyObject *call_stream(PyObject *self, purpose what, PyObject *const *arguments,
                             Py_ssize_t count) {
    g8_py_session *stream = (g8_py_session *)self;
    if (!g8_py_enter(stream))
        return NULL;
    PyObject *results = stream->observer_owner
                            ? call(stream->engine->model, stream->session, what, arguments, count)
                            : run_on_loan(stream, what, arguments, count);
    stream->busy = false;
    return results;
}

static PyObject *session_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return call_stream(self, RUN, arguments, count);
}

static PyObject *session_flush(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return call_stream(self, FLUSH, arguments, count);
}

static PyObject *session_reset(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    g8_py_session *stream = (g8_py_session *)self;
    if (!g8_py_enter(stream))
        return NULL;
    g8_session_reset(stream->session);
    stream->busy = false;
    Py_RETURN_NONE;
}

static PyObject *state_at(const void *stream, size_t index) {
    g8_tensor state;
    g8_error error;
    if (g8_session_get_state(((const g8_py_session *)stream)->session, index, &state, &error))
        return g8_py_raise(&error);
    return g8_py_copy_array(&state);
}

static PyObject *session_get_state(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    g8_py_session *stream = (g8_py_session *)self;
    if (!g8_py_enter(stream))
        return NULL;
    PyObject *list = g8_py_list(g8_model_count(stream->engine->model, G8_STATE), state_at, stream);
    stream->busy = false;
    PyObject *states = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return states;
}

static PyObject *session_set_state(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    g8_py_session *stream = (g8_py_session *)self;
    if (!g8_py_enter(stream))
        return NULL;
    PyObject *result = NULL;
    g8_error error;
    borrowed_buffers all;
    if (init_buffers(&all, (size_t)count) &&
        borrow_all(&all, stream->engine->model, G8_STATE, arguments, count))
        result = g8_session_set_state(stream->session, all.tensors, all.count, &error) == G8_OK
                     ? Py_NewRef(Py_None)
                     : g8_py_raise(&error);
    release_buffers(&all);
    stream->busy = false;
    return result;
}

PyObject *g8_py_wrap_model(g8_model *model) {
    g8_py_engine *engine = (g8_py_engine *)PyType_GenericAlloc(g8_py.engine_type, 0);
    if (engine)
        engine->model = model;
    else
        g8_model_free(model);
    return (PyObject *)engine;
}

PyObject *g8_py_wrap_graph(g8_graph *graph) {
    const g8_kernels *kernels = g8_py_kernels();
    if (!kernels) {
        g8_graph_free(graph);
        return NULL;
    }
    g8_model *model;
    g8_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status = g8_model_create(graph, kernels, &model, &error);
    PyEval_RestoreThread(thread);
    return status == G8_OK ? g8_py_wrap_model(model) : g8_py_raise(&error);
}

PyObject *g8_py_new_session(g8_py_engine *engine, g8_row_observer *row_observer, PyObject *owner) {
    g8_py_session *stream = (g8_py_session *)PyType_GenericAlloc(g8_py.session_type, 0);
    if (!stream)
        return NULL;
    stream->engine = (g8_py_engine *)Py_NewRef((PyObject *)engine);
    stream->observer_owner = Py_XNewRef(owner);
    stream->session = new_session(engine->model);
    if (!stream->session) {
        Py_DECREF(stream);
        return NULL;
    }
    g8_session_observe(stream->session, row_observer);
    return (PyObject *)stream;
}

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static void free_engine(PyObject *self) {
    g8_py_engine *engine = (g8_py_engine *)self;
    while (engine->idle_count)
        g8_session_free(engine->idle[--engine->idle_count]);
    g8_model_free(engine->model);
    free_object(self);
}

static void free_session(PyObject *self) {
    g8_py_session *stream = (g8_py_session *)self;
    g8_session_free(stream->session);
    Py_XDECREF(stream->observer_owner);
    Py_DECREF(stream->engine);
    free_object(self);
}

#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static PyMethodDef ENGINE_METHODS[] = {
    {"run", FAST(engine_run), NULL},
    {"shapes", FAST(engine_shapes), NULL},
    {"session", engine_session, METH_NOARGS, NULL},
    {"run_streams", g8_py_run_streams, METH_VARARGS, NULL},
    {"batch", g8_py_batch, METH_NOARGS, NULL},
    {"carry", g8_py_carry, METH_NOARGS, NULL},
    {"state_pairs", g8_py_state_pairs, METH_NOARGS, NULL},
    {"timing", g8_py_timing, METH_NOARGS, NULL},
    {"describe", g8_py_describe, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMethodDef SESSION_METHODS[] = {
    {"run", FAST(session_run), NULL},
    {"flush", FAST(session_flush), NULL},
    {"reset", session_reset, METH_NOARGS, NULL},
    {"get_state", session_get_state, METH_NOARGS, NULL},
    {"set_state", FAST(session_set_state), NULL},
    {"save_state", g8_py_save_state, METH_NOARGS, NULL},
    {"restore_state", g8_py_restore_state, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot ENGINE_SLOTS[] = {
    {Py_tp_dealloc, (void *)free_engine}, {Py_tp_methods, ENGINE_METHODS}, {0, NULL}};
static PyType_Slot SESSION_SLOTS[] = {
    {Py_tp_dealloc, (void *)free_session}, {Py_tp_methods, SESSION_METHODS}, {0, NULL}};

#define FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)
PyType_Spec g8_py_engine_spec = {"gate8._core.Engine", sizeof(g8_py_engine), 0, FLAGS,
                                 ENGINE_SLOTS};
PyType_Spec g8_py_session_spec = {"gate8._core.Session", sizeof(g8_py_session), 0, FLAGS,
                                  SESSION_SLOTS};
