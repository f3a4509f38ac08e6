/* Between Python's buffers and tensors. */
#include "binding.h"

/* The struct module's codes for each dtype; the item size decides between those of C's integers. */
static const char *const FORMATS[] = {
    [G8_FLOAT32] = "f", [G8_INT64] = "lq", [G8_INT32] = "il", [G8_BOOL] = "?",
    [G8_INT8] = "b",    [G8_UINT8] = "B",  [G8_INT16] = "h",
};

static bool borrow_as_it_is(PyObject *object, g8_dtype dtype, Py_buffer *view) {
    if (!PyObject_CheckBuffer(object))
        return false;
    if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
        PyErr_Clear();
        return false;
    }
    const size_t size = g8_dtype_bits(dtype) / 8;
    const char *format = view->format ? view->format : "B";
    format += *format == '=' || *format == '@' || *format == (PY_BIG_ENDIAN ? '>' : '<');
    if ((size_t)view->itemsize == size && format[0] && !format[1] &&
        strchr(FORMATS[dtype], format[0]) && (!view->len || (uintptr_t)view->buf % size == 0))
        return true;
    PyBuffer_Release(view);
    return false;
}

bool g8_py_borrow(PyObject *object, g8_dtype dtype, const char *name, Py_buffer *view,
                  g8_tensor *tensor) {
    if (!borrow_as_it_is(object, dtype, view)) {
        PyObject *converted = PyObject_CallFunction(g8_py.coerce, "ONO", object, g8_py_text(name),
                                                    g8_py.dtypes[dtype]);
        if (!converted)
            return false;
        const bool borrowed = borrow_as_it_is(converted, dtype, view);
        Py_DECREF(converted);
        if (!borrowed) {
            PyErr_Format(g8_py.error, "%s cannot be read as %s", name, g8_dtype_name(dtype));
            return false;
        }
    }
    if (view->ndim > G8_MAX_RANK) {
        PyErr_Format(g8_py.error, "%s: rank %d is past the limit of %d", name, view->ndim,
                     G8_MAX_RANK);
        PyBuffer_Release(view);
        return false;
    }
    *tensor = (g8_tensor){.dtype = dtype, .rank = (size_t)view->ndim, .data = view->buf};
    for (size_t axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = (size_t)view->shape[axis];
    return true;
}

PyObject *g8_py_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *g8_py_shape(const g8_tensor *tensor) {
    PyObject *shape = PyTuple_New((Py_ssize_t)tensor->rank);
    for (size_t axis = 0; shape && axis < tensor->rank; axis++) {
        PyObject *size = PyLong_FromSize_t(tensor->shape[axis]);
        if (size)
            PyTuple_SetItem(shape, (Py_ssize_t)axis, size);
        else
            Py_CLEAR(shape);
    }
    return shape;
}

PyObject *g8_py_new_array(g8_tensor *tensor) {
    PyObject *shape =
        tensor->dtype == G8_INT4 ? PyLong_FromSize_t(g8_bytes(tensor)) : g8_py_shape(tensor);
    if (!shape)
        return NULL;
    PyObject *array =
        PyObject_CallFunctionObjArgs(g8_py.empty, shape, g8_py.dtypes[tensor->dtype], NULL);
    Py_DECREF(shape);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) != 0) {
        Py_XDECREF(array);
        return NULL;
    }
    tensor->data = view.buf; /* it stays where it is: nobody else has the array yet */
    PyBuffer_Release(&view);
    return array;
}

PyObject *g8_py_copy_array(const g8_tensor *tensor) {
    g8_tensor copy = *tensor;
    PyObject *array = g8_py_new_array(&copy);
    if (array && g8_bytes(tensor))
        memcpy(copy.data, tensor->data, g8_bytes(tensor));
    return array;
}
