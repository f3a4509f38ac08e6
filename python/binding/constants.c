#include "constants.h"

#include "base/exact.h"
#include "ops/control/loop.h"
#include "ops/layers/product.h"
#include "quantize/rounding.h"
#include "train/backward.h"

/* (op, the shape of an integer weight, the node's `group` and `activations`) -> bits */
static PyObject *product_activations(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *shape;
    long long group, asked;
    if (!PyArg_ParseTuple(arguments, "sO!LL", &name, &PyTuple_Type, &shape, &group, &asked))
        return NULL;
    const g8_op *op = g8_find_op(name);
    g8_tensor weight = {.dtype = G8_INT8, .rank = (size_t)PyTuple_Size(shape)};
    if (!op || weight.rank > G8_MAX_RANK)
        return PyErr_Format(g8_py.error, "no operator %s takes such a weight", name);
    for (size_t axis = 0; axis < weight.rank && !PyErr_Occurred(); axis++)
        weight.shape[axis] = PyLong_AsSize_t(PyTuple_GetItem(shape, (Py_ssize_t)axis));
    if (PyErr_Occurred())
        return NULL;
    const int64_t values[] = {group, asked};
    const g8_attribute items[] = {
        {.name = "group", .type = G8_INTS, .count = 1, .data = &values[0]},
        {.name = "activations", .type = G8_INTS, .count = 1, .data = &values[1]}};
    const g8_attributes attributes = {.items = items, .count = G8_COUNT(items)};
    return PyLong_FromUnsignedLong(g8_product_activations(op, attributes, &weight));
}

static PyMethodDef FUNCTIONS[] = {
    {"product_activations", product_activations, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Takes `value` over. It may be NULL, after a failure. */
static bool add(PyObject *module, const char *name, PyObject *value) {
    const bool added = value && PyModule_AddObjectRef(module, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

bool g8_py_add_constants(PyObject *module) {
    return add(module, "MAX_RANK", PyLong_FromLong(G8_MAX_RANK)) &&
           add(module, "MAX_THREADS", PyLong_FromLong(G8_MAX_THREADS)) &&
           add(module, "MAX_NODES", PyLong_FromSize_t(G8_MAX_NODES)) &&
           add(module, "MAX_PORTS", PyLong_FromSize_t(G8_MAX_PORTS)) &&
           add(module, "MAX_STEPS", PyLong_FromSize_t(G8_MAX_STEPS)) &&
           add(module, "METADATA_NAME", PyUnicode_FromString(G8_METADATA_NAME)) &&
           add(module, "LEAST_DEPTH", PyLong_FromLong(G8_LEAST_DEPTH)) &&
           add(module, "ACTIVATION16_MAX", PyLong_FromLong(G8_ACTIVATION16_MAX)) &&
           add(module, "TINY", PyFloat_FromDouble((double)G8_TINY)) &&
           add(module, "SCALE_FLOOR", PyFloat_FromDouble((double)G8_SCALE_FLOOR)) &&
           add(module, "WEIGHT_LIMITS",
               Py_BuildValue("{iiiiii}", 4, (int)g8_weight_limit(G8_INT4), 8,
                             (int)g8_weight_limit(G8_INT8), 16, (int)g8_weight_limit(G8_INT16))) &&
           add(module, "RECURRENCES",
               Py_BuildValue("{sisisisi}", "GRU", G8_RECURRENCE_GRU, "LSTM", G8_RECURRENCE_LSTM,
                             "tanh", G8_RECURRENCE_TANH, "relu", G8_RECURRENCE_RELU)) &&
           PyModule_AddFunctions(module, FUNCTIONS) == 0;
}
