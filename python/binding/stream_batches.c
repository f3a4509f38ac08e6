/* Engine.run_streams. For a small model, a stream's objects cost a tenth of its step, so they are
 * taken apart and made here. */
#include "borrowed_buffers.h"

/* A tuple has a value for each input. Anything else is the only one. */
static bool borrow_inputs(const g8_model *model, PyObject *inputs, borrowed_buffers *all) {
    if (!PyTuple_Check(inputs))
        return borrow_all(all, model, G8_INPUT, &inputs, 1);
    bool borrowed = check_count(model, G8_INPUT, PyTuple_Size(inputs));
    for (size_t i = 0; borrowed && i < g8_model_count(model, G8_INPUT); i++)
        borrowed = borrow_one(all, g8_model_port(model, G8_INPUT, i),
                              PyTuple_GetItem(inputs, (Py_ssize_t)i));
    return borrowed;
}

/* A new reference to the Session of a gate8.Stream of this engine, entered. */
static g8_py_session *enter_stream(const g8_py_engine *engine, PyObject *streams,
                                   Py_ssize_t index) {
    PyObject *found = PyObject_GetAttr(PyTuple_GetItem(streams, index), g8_py.session_attribute);
    g8_py_session *session = (g8_py_session *)found;
    if (!found || Py_TYPE(found) != g8_py.session_type || session->engine != engine)
        PyErr_Format(g8_py.error, "streams[%zd] did not come from this model's stream()", index);
    else if (g8_py_enter(session))
        return session;
    Py_XDECREF(found);
    return NULL;
}

typedef struct stream_results {
    g8_tensor *tensors;
    size_t each;
    PyObject *stacks; /* by output: an array that holds it for all streams, or None */
    size_t streams;
    PyObject *names; /* a tuple, by output */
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
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < results->each; i++) {
        PyObject *stack = PyList_GetItem(results->stacks, (Py_ssize_t)i);
        PyObject *made = stack == Py_None
                             ? g8_py_copy_array(&results->tensors[stream * results->each + i])
                             : PySequence_GetItem(stack, (Py_ssize_t)stream);
        if (!made || PyDict_SetItem(dict, PyTuple_GetItem(results->names, (Py_ssize_t)i), made) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(made);
    }
    return dict;
}

static PyObject *list_results(stream_results results) {
    results.stacks = g8_py_list(results.each, stack_at, &results);
    PyObject *list = results.stacks ? g8_py_list(results.streams, results_at, &results) : NULL;
    Py_XDECREF(results.stacks);
    return list;
}

static PyObject *run_entered(g8_py_engine *engine, g8_session **sessions, size_t count,
                             const borrowed_buffers *all, PyObject *names) {
    g8_session *batch = g8_py_take_idle(engine);
    if (!batch)
        return NULL;
    const stream_results results = {all->tensors + all->count,
                                    g8_model_count(engine->model, G8_OUTPUT), NULL, count, names};
    g8_error error;
    g8_session_set_pool(batch, g8_py_pool());
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status =
        g8_run_streams(batch, sessions, count, all->tensors, results.tensors, &error);
    PyEval_RestoreThread(thread);
    g8_py_return_idle(engine, batch);
    return status == G8_OK ? list_results(results) : g8_py_raise(&error);
}

/* The arguments are tuples, so that no other thread can change them meanwhile. */
PyObject *g8_py_run_streams(PyObject *self, PyObject *arguments) {
    g8_py_engine *engine = (g8_py_engine *)self;
    const g8_model *model = engine->model;
    PyObject *streams, *inputs, *names;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyTuple_Type, &streams, &PyTuple_Type, &inputs,
                          &PyTuple_Type, &names))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(streams);
    const size_t outputs = g8_model_count(model, G8_OUTPUT);
    if (count != PyTuple_Size(inputs) || (size_t)PyTuple_Size(names) != outputs)
        return PyErr_Format(PyExc_ValueError, "each stream needs inputs, and each output a name");
    g8_session **sessions = PyMem_Calloc(2 * (size_t)count + 1, sizeof *sessions);
    if (!sessions)
        return PyErr_NoMemory();
    g8_py_session **entered = (g8_py_session **)(sessions + count);
    borrowed_buffers all;
    bool ready = init_buffers(&all, (size_t)count * (g8_model_count(model, G8_INPUT) + outputs));
    for (Py_ssize_t i = 0; ready && i < count; i++) {
        entered[i] = enter_stream(engine, streams, i);
        ready = entered[i] && borrow_inputs(model, PyTuple_GetItem(inputs, i), &all);
        sessions[i] = ready ? entered[i]->session : NULL;
    }
    PyObject *results = ready ? run_entered(engine, sessions, (size_t)count, &all, names) : NULL;
    for (Py_ssize_t i = 0; i < count && entered[i]; i++) {
        entered[i]->busy = false;
        Py_DECREF(entered[i]);
    }
    release_buffers(&all);
    PyMem_Free((void *)sessions);
    return results;
}
