/* gate8._core.tensors: calls an engine with PyTorch's tensors, several microseconds sooner than
 * Python can. It reads them through DLPack's table of C functions, and so links to nothing. */
#include "binding.h"

/* The parts of DLPack 1.x that are used here. */
enum { DLPACK_MAJOR = 1, DLPACK_CPU = 1, DLPACK_INT = 0, DLPACK_FLOAT = 2 };

typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_exchange {
    uint32_t major, minor;
    const void *previous;
    void (*unused[3])(void);
    int (*describe)(void *object, dlpack_tensor *tensor);
} dlpack_exchange;

static const char EXCHANGE[] = "dlpack_exchange_api";

/* The items of the tuple that `caller` takes, and that its result keeps. */
enum {
    RUN,          /* an Engine's `run` */
    FORMATS,      /* bytes: for each input, 'f' for float32 or 'q' for int64 */
    NODES,        /* an int: see "Stacked states" below */
    TENSOR_TYPE,  /* no subclass of it is taken */
    TABLE,        /* the capsule of its dlpack_exchange */
    IS_NEGATED,   /* a function: whether a tensor stands for minus what its memory holds */
    TO_TENSOR,    /* a function of an array */
    VERSION_NAME, /* the attribute that counts a tensor's changes */
    WATCHED,      /* a tuple of tensors */
    VERSIONS,     /* a tuple of what that attribute must be for each */
    SETTINGS
};

/* Stacked states. A recurrent layer of several nodes takes x, lengths and then one node's states
 * after another, and gives y and then the same. PyTorch stacks the nodes' states on their first
 * axis, and so do the callers of this file. With one node, that changes nothing. */
enum { FIRST_STATE_IN = 2, FIRST_STATE_OUT = 1 };

static bool versions_stand(PyObject *settings) {
    PyObject *watched = PyTuple_GetItem(settings, WATCHED);
    for (Py_ssize_t i = PyTuple_Size(watched); i-- > 0;) {
        PyObject *version =
            PyObject_GetAttr(PyTuple_GetItem(watched, i), PyTuple_GetItem(settings, VERSION_NAME));
        PyObject *wanted = PyTuple_GetItem(PyTuple_GetItem(settings, VERSIONS), i);
        const bool stands = version && PyObject_RichCompareBool(version, wanted, Py_EQ) == 1;
        Py_XDECREF(version);
        if (!stands)
            return false;
    }
    return true;
}

static bool is_plain(PyObject *settings, PyObject *object, dlpack_tensor *tensor) {
    if ((PyObject *)Py_TYPE(object) != PyTuple_GetItem(settings, TENSOR_TYPE))
        return false;
    PyObject *is_negated = PyTuple_GetItem(settings, IS_NEGATED);
    PyObject *negated = PyObject_CallFunctionObjArgs(is_negated, object, NULL);
    const bool is_as_stored = negated == Py_False;
    Py_XDECREF(negated);
    if (!is_as_stored)
        return false;
    const dlpack_exchange *table = PyCapsule_GetPointer(PyTuple_GetItem(settings, TABLE), EXCHANGE);
    return table->describe(object, tensor) == 0 && tensor->device_type == DLPACK_CPU &&
           tensor->data && tensor->rank <= G8_MAX_RANK && tensor->type_lanes == 1;
}

/* A memoryview of one of the equal `parts` of a dense tensor of that format, good while the tensor
 * is; else NULL. */
static PyObject *view_of(PyObject *settings, PyObject *object, char format, Py_ssize_t part,
                         Py_ssize_t parts) {
    dlpack_tensor tensor;
    const bool is_float = format == 'f';
    if (!is_plain(settings, object, &tensor) || tensor.type_bits != (is_float ? 32 : 64) ||
        tensor.type_code != (is_float ? DLPACK_FLOAT : DLPACK_INT))
        return NULL;
    Py_ssize_t shape[G8_MAX_RANK], count = 1;
    for (int32_t axis = tensor.rank; axis-- > 0;) {
        shape[axis] = (Py_ssize_t)tensor.shape[axis];
        if (shape[axis] > 1 && tensor.strides && tensor.strides[axis] != count)
            return NULL;
        count *= shape[axis];
    }
    if (parts > 1) {
        if (tensor.rank < 1 || shape[0] % parts)
            return NULL;
        shape[0] /= parts;
    }
    const Py_ssize_t bytes = count / parts * tensor.type_bits / 8;
    const Py_buffer buffer = {.buf = tensor.data + tensor.byte_offset + part * bytes,
                              .len = bytes,
                              .itemsize = tensor.type_bits / 8,
                              .readonly = 1,
                              .ndim = tensor.rank,
                              .format = is_float ? "f" : "q",
                              .shape = shape};
    return PyMemoryView_FromBuffer(&buffer);
}

static PyObject *views_of(PyObject *settings, PyObject *inputs, Py_ssize_t nodes) {
    PyObject *formats = PyTuple_GetItem(settings, FORMATS);
    const Py_ssize_t count = PyBytes_Size(formats), states = PyTuple_Size(inputs) - FIRST_STATE_IN;
    PyObject *views = FIRST_STATE_IN + states * nodes == count ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; views && i < count; i++) {
        const bool is_part = i >= FIRST_STATE_IN && states > 0;
        const Py_ssize_t node = is_part ? (i - FIRST_STATE_IN) / states : 0;
        PyObject *input = PyTuple_GetItem(inputs, i - node * states);
        const char format = PyBytes_AsString(formats)[i];
        PyObject *view = input == Py_None
                             ? Py_NewRef(Py_None)
                             : view_of(settings, input, format, node, is_part ? nodes : 1);
        if (view)
            PyTuple_SetItem(views, i, view);
        else
            Py_CLEAR(views);
    }
    return views;
}

/* One array of the `count` equally shaped ones that lie `step` apart from `first`. */
static PyObject *stack(PyObject *arrays, Py_ssize_t first, Py_ssize_t step, Py_ssize_t count) {
    PyObject *stacked = NULL;
    g8_tensor whole = {0};
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_buffer view;
        g8_tensor part;
        PyObject *array = PyTuple_GetItem(arrays, first + i * step);
        if (!array || !g8_py_borrow(array, G8_FLOAT32, "state", &view, &part)) {
            Py_XDECREF(stacked);
            return NULL;
        }
        const size_t bytes = g8_bytes(&part);
        if (i == 0) {
            whole = part;
            whole.shape[0] *= (size_t)count;
            stacked = g8_py_new_array(&whole);
        }
        if (stacked && bytes * (size_t)count == g8_bytes(&whole))
            memcpy((char *)whole.data + (size_t)i * bytes, part.data, bytes);
        else
            Py_CLEAR(stacked);
        PyBuffer_Release(&view);
        if (!stacked)
            break;
    }
    return stacked;
}

static PyObject *tensors_of(PyObject *settings, PyObject *arrays, Py_ssize_t nodes) {
    PyObject *to_tensor = PyTuple_GetItem(settings, TO_TENSOR);
    const Py_ssize_t states = (PyTuple_Size(arrays) - FIRST_STATE_OUT) / nodes;
    PyObject *tensors = PyTuple_New(FIRST_STATE_OUT + states);
    for (Py_ssize_t i = 0; tensors && i < FIRST_STATE_OUT + states; i++) {
        PyObject *array = i >= FIRST_STATE_OUT && nodes > 1
                              ? stack(arrays, i, states, nodes)
                              : Py_XNewRef(PyTuple_GetItem(arrays, i));
        PyObject *tensor = array ? PyObject_CallFunctionObjArgs(to_tensor, array, NULL) : NULL;
        Py_XDECREF(array);
        if (tensor)
            PyTuple_SetItem(tensors, i, tensor);
        else
            Py_CLEAR(tensors);
    }
    return tensors;
}

/* The outputs for a tuple of inputs. It gives None for all that is out of the ordinary, a failure
 * included, and Python then takes the long way, on which it is put right or put into words. */
static PyObject *call(PyObject *settings, PyObject *inputs) {
    const Py_ssize_t nodes = PyLong_AsSsize_t(PyTuple_GetItem(settings, NODES));
    const bool is_ready = nodes > 0 && versions_stand(settings);
    PyObject *views = is_ready ? views_of(settings, inputs, nodes) : NULL;
    PyObject *arrays = views ? PyObject_Call(PyTuple_GetItem(settings, RUN), views, NULL) : NULL;
    PyObject *tensors = arrays ? tensors_of(settings, arrays, nodes) : NULL;
    Py_XDECREF(views);
    Py_XDECREF(arrays);
    if (tensors || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return tensors;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* caller(*settings) -> `call` with these settings; None if the table is of another DLPack. */
static PyObject *caller(PyObject *module, PyObject *settings) {
    static PyMethodDef definition = {"call", call, METH_O, NULL};
    (void)module;
    if (PyTuple_Size(settings) != SETTINGS || !PyBytes_Check(PyTuple_GetItem(settings, FORMATS)) ||
        !PyTuple_Check(PyTuple_GetItem(settings, WATCHED)) ||
        PyTuple_Size(PyTuple_GetItem(settings, WATCHED)) !=
            PyTuple_Size(PyTuple_GetItem(settings, VERSIONS)))
        return PyErr_Format(PyExc_TypeError, "see python/binding/tensors.c for the arguments");
    if (!PyCapsule_IsValid(PyTuple_GetItem(settings, TABLE), EXCHANGE))
        Py_RETURN_NONE;
    const dlpack_exchange *table = PyCapsule_GetPointer(PyTuple_GetItem(settings, TABLE), EXCHANGE);
    if (table->major != DLPACK_MAJOR || !table->describe)
        Py_RETURN_NONE;
    return PyCFunction_NewEx(&definition, settings, NULL);
}

static PyMethodDef FUNCTIONS[] = {{"caller", caller, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

int g8_py_add_tensors(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
