/* gate8._core.profiling: the two uses of a node hook, which are timing and reading inner values. */
#include "binding.h"

#include "runtime/weight_copies.h"

#include <time.h>

/* Runs the session with the hook. The arguments are a Session and a tuple. */
static PyObject *run_hooked(PyObject *session, PyObject *inputs, g8_node_hook hook) {
    g8_py_session *stream = (g8_py_session *)session;
    if (!g8_py_enter(stream))
        return NULL;
    g8_session_set_hook(stream->session, &hook);
    PyObject *outputs = g8_py_run(stream->session, inputs);
    g8_session_set_hook(stream->session, NULL);
    stream->busy = false;
    return outputs;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* What one run did in a node. A node in a loop runs several times. */
typedef struct node_record {
    size_t runs;
    double seconds;
    uint64_t integer, floats;
    g8_tensor input, output; /* the first of each, without data */
} node_record;

typedef struct timing {
    const g8_graph *graph;
    node_record *records; /* by node */
    double started;
} timing;

static void start_node(void *context, const g8_node_event *Py_UNUSED(event)) {
    ((timing *)context)->started = now();
}

static void end_node(void *context, const g8_node_event *event) {
    if (!event->computes)
        return;
    const timing *clock = context;
    node_record *record = &clock->records[event->index];
    record->seconds += now() - clock->started;
    record->integer += event->integer_multiply_adds;
    record->floats += event->float_multiply_adds;
    if (!record->runs++) {
        g8_node_value(event, G8_INPUT, 0, &record->input);
        g8_node_value(event, G8_OUTPUT, 0, &record->output);
    }
}

static PyObject *record_at(const void *context, size_t index) {
    const timing *clock = context;
    const node_record *record = &clock->records[index];
    const g8_node *node = &clock->graph->nodes[index];
    if (!record->runs)
        Py_RETURN_NONE;
    return Py_BuildValue("NsNNKKd", g8_py_text(node->name), node->op->name,
                         g8_py_shape(&record->input), g8_py_shape(&record->output),
                         (unsigned long long)record->integer, (unsigned long long)record->floats,
                         record->seconds);
}

static PyObject *time_nodes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *session, *inputs;
    if (!PyArg_ParseTuple(arguments, "O!O!", g8_py.session_type, &session, &PyTuple_Type, &inputs))
        return NULL;
    const g8_graph *graph = ((g8_py_session *)session)->engine->model->fused;
    timing clock = {graph, PyMem_Calloc(graph->node_count + 1, sizeof(node_record)), 0};
    if (!clock.records)
        return PyErr_NoMemory();
    PyObject *outputs = run_hooked(session, inputs, (g8_node_hook){start_node, end_node, &clock});
    PyObject *records = outputs ? g8_py_list(graph->node_count, record_at, &clock) : NULL;
    Py_XDECREF(outputs);
    PyMem_Free(clock.records);
    return records;
}

typedef struct collection {
    PyObject *wanted; /* a set of names, or None for all */
    PyObject *values; /* a list of (name, array) */
    bool failed;
} collection;

static bool collect_value(const collection *found, const char *text, const g8_tensor *tensor) {
    PyObject *name = g8_py_text(text);
    if (!name)
        return false;
    const int wanted = found->wanted == Py_None ? 1 : PySequence_Contains(found->wanted, name);
    PyObject *pair = wanted > 0 ? Py_BuildValue("ON", name, g8_py_copy_array(tensor)) : NULL;
    const bool done = !wanted || (pair && PyList_Append(found->values, pair) == 0);
    Py_XDECREF(pair);
    Py_DECREF(name);
    return done;
}

static void collect_outputs(void *context, const g8_node_event *event) {
    collection *found = context;
    const PyGILState_STATE lock = PyGILState_Ensure();
    for (size_t i = 0; i < event->output_count && !found->failed; i++) {
        g8_tensor tensor;
        const char *name = g8_node_value(event, G8_OUTPUT, i, &tensor);
        found->failed = name && !collect_value(found, name, &tensor);
    }
    PyGILState_Release(lock);
}

static PyObject *inner_values(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *session, *inputs;
    collection found = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O", g8_py.session_type, &session, &PyTuple_Type, &inputs,
                          &found.wanted))
        return NULL;
    found.values = PyList_New(0);
    if (!found.values)
        return NULL;
    PyObject *outputs = run_hooked(session, inputs, (g8_node_hook){NULL, collect_outputs, &found});
    PyObject *both = outputs && !found.failed ? PyTuple_Pack(2, outputs, found.values) : NULL;
    Py_XDECREF(outputs);
    Py_DECREF(found.values);
    return both;
}

static PyObject *unfused(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine;
    if (!PyArg_ParseTuple(arguments, "O!", g8_py.engine_type, &engine))
        return NULL;
    const g8_model *source = ((g8_py_engine *)engine)->model;
    g8_graph *graph;
    g8_model *model;
    g8_error error;
    if (g8_model_copy_graph(source, &graph, &error) != G8_OK ||
        g8_model_create_unfused(graph, source->kernels, &model, &error) != G8_OK)
        return g8_py_raise(&error);
    return g8_py_wrap_model(model);
}

int g8_py_add_profiling(PyObject *submodule) {
    static PyMethodDef functions[] = {
        {"time_nodes", time_nodes, METH_VARARGS, NULL},
        {"inner_values", inner_values, METH_VARARGS, NULL},
        {"unfused", unfused, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(submodule, functions);
}
