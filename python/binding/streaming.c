/* An Engine's methods that make it a stream's model, and that say how it then lies in time. */
#include "binding.h"

#include "graph/batch_axis.h"
#include "graph/state_pairs.h"
#include "graph/stream/stream.h"

static PyObject *with_graph(PyObject *engine, PyObject *(*method)(const g8_graph *graph)) {
    g8_graph *graph = g8_py_copy_graph(engine);
    PyObject *result = graph ? method(graph) : NULL;
    g8_graph_free(graph);
    return result;
}

static PyObject *batch_name(const g8_graph *graph) {
    const char *name;
    g8_error error;
    if (g8_find_batch(graph, &name, &error) != G8_OK)
        return g8_py_raise(&error);
    if (!name)
        Py_RETURN_NONE;
    return g8_py_text(name);
}

PyObject *g8_py_batch(PyObject *engine, PyObject *Py_UNUSED(nothing)) {
    return with_graph(engine, batch_name);
}

static PyObject *carry(const g8_graph *graph) {
    g8_graph *streaming;
    size_t refused;
    g8_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status = g8_make_streaming(graph, &streaming, &refused, &error);
    PyEval_RestoreThread(thread);
    if (status == G8_OK)
        return g8_py_wrap_graph(streaming);
    if (refused == SIZE_MAX)
        return g8_py_raise(&error);
    const g8_node *node = &graph->nodes[refused];
    return Py_BuildValue("NNN", g8_py_text(node->name),
                         g8_py_text(graph->values[node->outputs[0]].name),
                         g8_py_text(error.message));
}

PyObject *g8_py_carry(PyObject *engine, PyObject *Py_UNUSED(nothing)) {
    return with_graph(engine, carry);
}

static PyObject *port_timing_at(const void *ports, size_t index) {
    const g8_port_timing *port = (const g8_port_timing *)ports + index;
    if (port->axis == G8_NO_AXIS)
        Py_RETURN_NONE;
    return Py_BuildValue("nii", (Py_ssize_t)port->axis, (int)port->frames.rate,
                         (int)port->frames.lag);
}

PyObject *g8_py_timing(PyObject *engine, PyObject *Py_UNUSED(nothing)) {
    const g8_model *model = ((g8_py_engine *)engine)->model;
    const g8_timing *timing = &model->timing;
    return Py_BuildValue(
        "LNNNN", (long long)timing->chunk, PyBool_FromLong(timing->has_end),
        PyBool_FromLong(timing->any_length),
        g8_py_list(g8_model_count(model, G8_INPUT), port_timing_at, timing->ports[G8_INPUT]),
        g8_py_list(g8_model_count(model, G8_OUTPUT), port_timing_at, timing->ports[G8_OUTPUT]));
}

static PyObject *state_pair_at(const void *pairs, size_t index) {
    const g8_state_pair *pair = (const g8_state_pair *)pairs + index;
    if (pair->output == SIZE_MAX)
        Py_RETURN_NONE;
    return Py_BuildValue("nN", (Py_ssize_t)pair->output, PyBool_FromLong(pair->is_certain));
}

static PyObject *state_pairs(const g8_graph *graph) {
    g8_state_pair pairs[G8_MAX_PORTS];
    g8_error error;
    if (g8_find_state_pairs(graph, pairs, &error) != G8_OK)
        return g8_py_raise(&error);
    return g8_py_list(graph->port_count[G8_INPUT], state_pair_at, pairs);
}

PyObject *g8_py_state_pairs(PyObject *engine, PyObject *Py_UNUSED(nothing)) {
    return with_graph(engine, state_pairs);
}
