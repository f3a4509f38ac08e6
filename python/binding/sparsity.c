/* gate8._core.sparsity: the sparse form of ops/layers/sparsity.h, for checkpoints. */
#include "binding.h"

#include "ops/layers/sparsity.h"

/* Takes (bytes, bits, outputs, inputs), and gives the matrix that the last three describe. */
static bool parse(PyObject *arguments, const char **bytes, size_t *size, g8_tensor *weight) {
    Py_ssize_t length, outputs, inputs;
    int bits;
    if (!PyArg_ParseTuple(arguments, "y#inn", bytes, &length, &bits, &outputs, &inputs))
        return false;
    const g8_dtype dtype = bits == 4 ? G8_INT4 : bits == 8 ? G8_INT8 : G8_INT16;
    *size = (size_t)length;
    *weight = (g8_tensor){dtype, 2, {(size_t)outputs, (size_t)inputs}, NULL};
    g8_error error;
    return g8_check_tensor(weight, &error) == G8_OK || g8_py_raise(&error);
}

static PyObject *compress(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *dense;
    size_t size;
    g8_tensor weight;
    if (!parse(arguments, &dense, &size, &weight))
        return NULL;
    if (size != g8_bytes(&weight))
        return PyErr_Format(g8_py.error, "%zu bytes are not a weight of this shape", size);
    weight.data = (void *)dense;
    const g8_sparsity sparsity = g8_sparsity_of(&weight);
    if (!g8_is_stored_sparse(&weight, sparsity))
        Py_RETURN_NONE;
    PyObject *sparse =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(sparsity.mask_bytes + sparsity.kept_bytes));
    if (sparse) {
        uint8_t *mask = (uint8_t *)PyBytes_AsString(sparse);
        g8_compress_blocks(&weight, mask, mask + sparsity.mask_bytes);
    }
    return sparse;
}

static PyObject *expand(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *sparse;
    size_t size;
    g8_tensor weight;
    if (!parse(arguments, &sparse, &size, &weight))
        return NULL;
    const uint8_t *mask = (const uint8_t *)sparse;
    const g8_sparsity all = g8_sparsity_with(&weight, 0);
    if (!all.blocks || size < all.mask_bytes ||
        size - all.mask_bytes !=
            g8_sparsity_with(&weight, g8_count_mask(mask, all.blocks)).kept_bytes)
        Py_RETURN_NONE;
    PyObject *dense = g8_py_new_array(&weight);
    if (dense) {
        memset(weight.data, 0, g8_bytes(&weight));
        g8_expand_blocks(mask, mask + all.mask_bytes, &weight);
    }
    return dense;
}

static PyMethodDef FUNCTIONS[] = {
    {"compress", compress, METH_VARARGS, NULL},
    {"expand", expand, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int g8_py_add_sparsity(PyObject *submodule) {
    if (PyModule_AddIntConstant(submodule, "BLOCK_OUTPUTS", G8_BLOCK_OUTPUTS) != 0 ||
        PyModule_AddIntConstant(submodule, "BLOCK_INPUTS", G8_BLOCK_INPUTS) != 0)
        return -1;
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
