/* gate8._core: the module, and its settings for the whole process. */
#include "binding.h"

#include "constants.h"
#include "kernels/dispatch.h"

g8_py_globals g8_py;

static const g8_kernels *capped_kernels;
static size_t thread_count = 1;
/* By their number of threads. A pool is never freed, since another thread may be running on it. */
static g8_pool pools[G8_MAX_THREADS + 1];

PyObject *g8_py_raise(const g8_error *error) {
    PyObject *message = g8_py_text(error->message);
    if (message)
        PyErr_SetObject(g8_py.error, message);
    Py_XDECREF(message);
    return NULL;
}

static const g8_kernels *choose_kernels(const char *cap) {
    const g8_kernels *kernels;
    g8_error error;
    if (g8_choose_kernels(cap, &kernels, &error) == G8_OK)
        return kernels;
    g8_py_raise(&error);
    return NULL;
}

const g8_kernels *g8_py_kernels(void) {
    return capped_kernels ? capped_kernels : choose_kernels(NULL);
}

const g8_pool *g8_py_pool(void) {
    return thread_count > 1 ? &pools[thread_count] : NULL;
}

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const g8_kernels *kernels = g8_py_kernels();
    return kernels ? PyUnicode_FromString(kernels->name) : NULL;
}

static PyObject *cap_isa(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *cap;
    if (!PyArg_ParseTuple(arguments, "z", &cap))
        return NULL;
    const g8_kernels *kernels = cap ? choose_kernels(cap) : NULL;
    if (cap && !kernels)
        return NULL;
    capped_kernels = kernels;
    Py_RETURN_NONE;
}

PyObject *g8_py_list(size_t count, PyObject *(*item)(const void *context, size_t index),
                     const void *context) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *made = item(context, i);
        if (made)
            PyList_SetItem(list, (Py_ssize_t)i, made);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *kernel_set_at(const void *Py_UNUSED(context), size_t index) {
    return PyUnicode_FromString(g8_available_kernels(index)->name);
}

static PyObject *kernel_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    while (g8_available_kernels(count))
        count++;
    return g8_py_list(count, kernel_set_at, NULL);
}

static PyObject *operator_at(const void *Py_UNUSED(context), size_t index) {
    const g8_op *op = g8_op_at(index);
    return Py_BuildValue("siiiisii", op->name, (int)op->inputs, (int)op->optional_inputs,
                         (int)op->outputs, (int)op->optional_outputs,
                         op->attributes ? op->attributes : "", (int)op->products.first,
                         (int)op->products.count);
}

static PyObject *operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    while (g8_op_at(count))
        count++;
    return g8_py_list(count, operator_at, NULL);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *argument) {
    const size_t threads = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    if (threads < 1 || threads > G8_MAX_THREADS)
        return PyErr_Format(g8_py.error, "gate8 takes 1 to %d threads", G8_MAX_THREADS);
    g8_error error;
    if (!pools[threads].run && g8_pool_create(threads, &pools[threads], &error) != G8_OK)
        return g8_py_raise(&error);
    thread_count = threads;
    Py_RETURN_NONE;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(thread_count);
}

static PyMethodDef FUNCTIONS[] = {
    {"build", g8_py_build, METH_VARARGS, NULL},
    {"operators", operators, METH_NOARGS, NULL},
    {"isa", isa, METH_NOARGS, NULL},
    {"kernel_sets", kernel_sets, METH_NOARGS, NULL},
    {"cap_isa", cap_isa, METH_VARARGS, NULL},
    {"set_num_threads", set_num_threads, METH_O, NULL},
    {"get_num_threads", get_num_threads, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static const struct {
    const char *name;
    int (*fill)(PyObject *submodule);
} SUBMODULES[] = {
    {"quantizing", g8_py_add_quantizing}, {"files", g8_py_add_files},
    {"training", g8_py_add_training},     {"contraction", g8_py_add_contraction},
    {"firmware", g8_py_add_firmware},     {"tensors", g8_py_add_tensors},
    {"fourier", g8_py_add_fourier},       {"sparsity", g8_py_add_sparsity},
    {"profiling", g8_py_add_profiling},
};

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

static bool import_globals(void) {
    g8_py.error = import_from("gate8.errors", "Error");
    g8_py.coerce = g8_py.error ? import_from("gate8.arrays", "coerce") : NULL;
    g8_py.empty = g8_py.coerce ? import_from("numpy", "empty") : NULL;
    PyObject *make_dtype = g8_py.empty ? import_from("numpy", "dtype") : NULL;
    bool made = make_dtype != NULL;
    for (g8_dtype dtype = G8_FLOAT32; made && dtype <= G8_INT4; dtype++) {
        const char *name = g8_dtype_name(dtype == G8_INT4 ? G8_UINT8 : dtype);
        g8_py.dtypes[dtype] = PyObject_CallFunction(make_dtype, "s", name);
        made = g8_py.dtypes[dtype] != NULL;
    }
    Py_XDECREF(make_dtype);
    g8_py.session_attribute = made ? PyUnicode_InternFromString("_session") : NULL;
    return g8_py.session_attribute != NULL;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module) {
    bool filled = import_globals() && add_type(module, &g8_py_engine_spec, &g8_py.engine_type) &&
                  add_type(module, &g8_py_session_spec, &g8_py.session_type) &&
                  PyModule_AddStringConstant(module, "version", g8_version()) == 0 &&
                  g8_py_add_constants(module);
    for (size_t i = 0; filled && i < G8_COUNT(SUBMODULES); i++) {
        PyObject *submodule = PyModule_New(SUBMODULES[i].name);
        filled = submodule && SUBMODULES[i].fill(submodule) == 0 &&
                 PyModule_AddObjectRef(module, SUBMODULES[i].name, submodule) == 0;
        Py_XDECREF(submodule);
    }
    return filled;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gate8._core", .m_size = -1,
                                     .m_methods = FUNCTIONS};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
