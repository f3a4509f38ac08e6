/* The Engine and Session types. */
#include "binding.h"

enum { FEW = 8 };

/* Tensors and the buffers that they borrow. A few need no allocation. */
typedef struct borrowed_buffers {
    g8_tensor *tensors;
    Py_buffer *views;
    size_t count; /* that are borrowed so far */
    g8_tensor few_tensors[FEW];
    Py_buffer few_views[FEW];
} borrowed_buffers;

static bool init_buffers(borrowed_buffers *all, size_t capacity) {
    all->count = 0;
    all->tensors = all->few_tensors;
    all->views = all->few_views;
    if (capacity <= FEW)
        return true;
    g8_tensor *tensors = PyMem_Calloc(capacity, sizeof(g8_tensor) + sizeof(Py_buffer));
    if (!tensors) {
        PyErr_NoMemory();
        return false;
    }
    all->tensors = tensors;
    all->views = (Py_buffer *)(tensors + capacity);
    return true;
}

static void release_buffers(borrowed_buffers *all) {
    for (size_t i = 0; i < all->count; i++)
        if (all->views[i].obj)
            PyBuffer_Release(&all->views[i]);
    if (all->tensors != all->few_tensors)
        PyMem_Free(all->tensors);
}

static bool borrow_one(borrowed_buffers *all, const g8_port *port, PyObject *object) {
    all->views[all->count].obj = NULL;
    all->tensors[all->count] = (g8_tensor){0};
    if (object != Py_None && !g8_py_borrow(object, port->dtype, port->name, &all->views[all->count],
                                           &all->tensors[all->count]))
        return false;
    all->count++;
    return true;
}

static bool check_count(const g8_model *model, g8_port_kind kind, Py_ssize_t count) {
    if (count >= 0 && (size_t)count != g8_model_count(model, kind))
        PyErr_Format(g8_py.error, "the model has %zu %s, not %zd", g8_model_count(model, kind),
                     kind == G8_INPUT ? "inputs" : "pieces of state", count);
    return (size_t)count == g8_model_count(model, kind);
}

static bool borrow_all(borrowed_buffers *all, const g8_model *model, g8_port_kind kind,
                       PyObject *const *objects, Py_ssize_t count) {
    if (!check_count(model, kind, count))
        return false;
    for (size_t i = 0; i < (size_t)count; i++)
        if (!borrow_one(all, g8_model_port(model, kind, i), objects[i]))
            return false;
    return true;
}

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

static g8_session *take_idle(g8_py_engine *engine) {
    return engine->idle_count ? engine->idle[--engine->idle_count] : new_session(engine->model);
}

static void return_idle(g8_py_engine *engine, g8_session *session) {
    g8_session_reset(session);
    if (engine->idle_count < G8_IDLE_SESSIONS)
        engine->idle[engine->idle_count++] = session;
    else
        g8_session_free(session);
}

static PyObject *call_idle(PyObject *self, purpose what, PyObject *const *arguments,
                           Py_ssize_t count) {
    g8_py_engine *engine = (g8_py_engine *)self;
    g8_session *session = take_idle(engine);
    if (!session)
        return NULL;
    PyObject *results = call(engine->model, session, what, arguments, count);
    return_idle(engine, session);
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

/* Enters a stream and borrows its inputs. The stream stays entered only on success. */
static bool enter_and_borrow(const g8_model *model, PyObject *stream, PyObject *inputs,
                             borrowed_buffers *all) {
    if (!PyObject_TypeCheck(stream, g8_py.session_type)) {
        PyErr_SetString(g8_py.error, "run_streams takes streams that this model made");
        return false;
    }
    bool borrowed = check_count(model, G8_INPUT, PySequence_Size(inputs));
    for (size_t i = 0; borrowed && i < g8_model_count(model, G8_INPUT); i++) {
        PyObject *object = PySequence_GetItem(inputs, (Py_ssize_t)i);
        borrowed = object && borrow_one(all, g8_model_port(model, G8_INPUT, i), object);
        Py_XDECREF(object);
    }
    return borrowed && g8_py_enter((g8_py_session *)stream);
}

typedef struct stream_results {
    g8_tensor *tensors;
    size_t each;
    PyObject *stacks; /* by output: an array that holds it for all streams, or None */
    size_t streams;
} stream_results;

/* A view costs a fraction of an array of its own. It keeps its whole stack alive, so that is small.
 */
static PyObject *stack_at(const void *context, size_t output) {
    enum { MOST_BYTES = 256 << 10 };
    const stream_results *results = context;
    const g8_tensor *first = &results->tensors[output];
    if (results->streams < 4 || !first->rank || first->rank == G8_MAX_RANK ||
        first->dtype == G8_INT4 || !g8_elements(first) ||
        g8_mul(g8_bytes(first), results->streams) > MOST_BYTES)
        Py_RETURN_NONE;
    for (size_t stream = 1; stream < results->streams; stream++) {
        const g8_tensor *other = first + stream * results->each;
        if (other->dtype != first->dtype || !g8_same_shape(other, first))
            Py_RETURN_NONE;
    }
    g8_tensor stack = {.dtype = first->dtype, .rank = first->rank + 1, .shape = {results->streams}};
    memcpy(stack.shape + 1, first->shape, first->rank * sizeof *first->shape);
    PyObject *array = g8_py_new_array(&stack);
    const size_t bytes = g8_bytes(first);
    for (size_t stream = 0; array && stream < results->streams; stream++)
        memcpy((char *)stack.data + stream * bytes, first[stream * results->each].data, bytes);
    return array;
}

static PyObject *results_at(const void *context, size_t stream) {
    const stream_results *results = context;
    PyObject *tuple = PyTuple_New((Py_ssize_t)results->each);
    for (size_t i = 0; tuple && i < results->each; i++) {
        PyObject *stack = PyList_GetItem(results->stacks, (Py_ssize_t)i);
        PyObject *made = stack == Py_None
                             ? g8_py_copy_array(&results->tensors[stream * results->each + i])
                             : PySequence_GetItem(stack, (Py_ssize_t)stream);
        if (!made || PyTuple_SetItem(tuple, (Py_ssize_t)i, made) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *list_results(stream_results results) {
    results.stacks = g8_py_list(results.each, stack_at, &results);
    PyObject *list = results.stacks ? g8_py_list(results.streams, results_at, &results) : NULL;
    Py_XDECREF(results.stacks);
    return list;
}

static PyObject *run_entered(g8_py_engine *engine, g8_session **sessions, size_t count,
                             const borrowed_buffers *all) {
    g8_session *batch = take_idle(engine);
    if (!batch)
        return NULL;
    const stream_results results = {all->tensors + all->count,
                                    g8_model_count(engine->model, G8_OUTPUT), NULL, count};
    g8_error error;
    g8_session_set_pool(batch, g8_py_pool());
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status =
        g8_run_streams(batch, sessions, count, all->tensors, results.tensors, &error);
    PyEval_RestoreThread(thread);
    return_idle(engine, batch);
    return status == G8_OK ? list_results(results) : g8_py_raise(&error);
}

/* Both arguments are tuples, so that no other thread can change them meanwhile. */
static PyObject *run_streams(g8_py_engine *engine, PyObject *streams, PyObject *inputs) {
    const g8_model *model = engine->model;
    const Py_ssize_t count = PyTuple_Size(streams);
    if (count != PyTuple_Size(inputs))
        return PyErr_Format(g8_py.error, "run_streams got %zd streams but inputs for %zd", count,
                            PyTuple_Size(inputs));
    g8_session **sessions = PyMem_Calloc((size_t)count + 1, sizeof *sessions);
    if (!sessions)
        return PyErr_NoMemory();
    const size_t ports = g8_model_count(model, G8_INPUT) + g8_model_count(model, G8_OUTPUT);
    borrowed_buffers all;
    const bool started = init_buffers(&all, (size_t)count * ports);
    Py_ssize_t entered = 0;
    for (; started && entered < count; entered++) {
        PyObject *stream = PyTuple_GetItem(streams, entered);
        if (!enter_and_borrow(model, stream, PyTuple_GetItem(inputs, entered), &all))
            break;
        sessions[entered] = ((g8_py_session *)stream)->session;
    }
    PyObject *results =
        started && entered == count ? run_entered(engine, sessions, (size_t)count, &all) : NULL;
    while (entered > 0)
        ((g8_py_session *)PyTuple_GetItem(streams, --entered))->busy = false;
    release_buffers(&all);
    PyMem_Free(sessions);
    return results;
}

static PyObject *engine_run_streams(PyObject *self, PyObject *arguments) {
    PyObject *streams, *inputs;
    if (!PyArg_ParseTuple(arguments, "OO", &streams, &inputs))
        return NULL;
    streams = PySequence_Tuple(streams);
    inputs = streams ? PySequence_Tuple(inputs) : NULL;
    PyObject *results = inputs ? run_streams((g8_py_engine *)self, streams, inputs) : NULL;
    Py_XDECREF(streams);
    Py_XDECREF(inputs);
    return results;
}

/* A stream holds only its state, and borrows plans and working memory for the call. */
static PyObject *run_on_loan(const g8_py_session *stream, purpose what, PyObject *const *arguments,
                             Py_ssize_t count) {
    g8_session *lender = take_idle(stream->engine);
    if (!lender)
        return NULL;
    g8_session_swap_executors(stream->session, lender);
    PyObject *results = call(stream->engine->model, stream->session, what, arguments, count);
    g8_session_swap_executors(stream->session, lender);
    return_idle(stream->engine, lender);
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
    {"run_streams", engine_run_streams, METH_VARARGS, NULL},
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
