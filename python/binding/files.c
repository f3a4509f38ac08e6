/* gate8._core.files: .g8 files; and a Session's methods for saved state. */
#include "binding.h"

#ifdef __GLIBC__
#include <malloc.h>
#include <time.h>
#endif

#include "format/file.h"

static PyObject *write_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine;
    if (!PyArg_ParseTuple(arguments, "O!", g8_py.engine_type, &engine))
        return NULL;
    g8_graph *graph = g8_py_copy_graph(engine);
    if (!graph)
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)g8_write_graph(graph, NULL));
    if (bytes)
        g8_write_graph(graph, PyBytes_AsString(bytes));
    g8_graph_free(graph);
    return bytes;
}

/* Loading frees about as much as it keeps, and glibc holds on to such gaps until it is asked. It
 * then walks the whole heap, and the next load must fault those pages in again, so loads that
 * follow one another ask once a second. The GIL guards `last`. */
static void return_freed_memory(const g8_model *model) {
#ifdef __GLIBC__
    static time_t last;
    if (model && model->arena.taken > (size_t)1 << 19 && time(NULL) != last) {
        last = time(NULL);
        malloc_trim(0);
    }
#else
    (void)model;
#endif
}

/* `source` is a file's bytes, or with a `size` below 0 its path. */
static PyObject *load_engine(const char *source, Py_ssize_t size) {
    const g8_kernels *kernels = g8_py_kernels();
    if (!kernels)
        return NULL;
    const g8_options options = {.isa = kernels->name};
    g8_model *model;
    g8_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status =
        size < 0 ? g8_model_load(source, &options, &model, &error)
                 : g8_model_load_memory(source, (size_t)size, &options, &model, &error);
    PyEval_RestoreThread(thread);
    return_freed_memory(model);
    return status == G8_OK ? g8_py_wrap_model(model) : g8_py_raise(&error);
}

static PyObject *read_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *bytes;
    Py_ssize_t size;
    return PyArg_ParseTuple(arguments, "y#", &bytes, &size) ? load_engine(bytes, size) : NULL;
}

static PyObject *load_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    return PyArg_ParseTuple(arguments, "y", &path) ? load_engine(path, -1) : NULL;
}

static PyObject *state_of(g8_session *session) {
    size_t size;
    g8_error error;
    if (g8_session_save_state(session, NULL, 0, &size, &error) != G8_OK)
        return g8_py_raise(&error);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes || !g8_session_save_state(session, PyBytes_AsString(bytes), size, &size, &error))
        return bytes;
    Py_DECREF(bytes);
    return g8_py_raise(&error);
}

PyObject *g8_py_save_state(PyObject *session, PyObject *Py_UNUSED(nothing)) {
    g8_py_session *stream = (g8_py_session *)session;
    if (!g8_py_enter(stream))
        return NULL;
    PyObject *bytes = state_of(stream->session);
    stream->busy = false;
    return bytes;
}

PyObject *g8_py_restore_state(PyObject *session, PyObject *saved) {
    g8_py_session *stream = (g8_py_session *)session;
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(saved, &bytes, &size) != 0 || !g8_py_enter(stream))
        return NULL;
    g8_error error;
    const g8_status status = g8_session_restore_state(stream->session, bytes, (size_t)size, &error);
    stream->busy = false;
    return status == G8_OK ? Py_NewRef(Py_None) : g8_py_raise(&error);
}

static PyMethodDef FUNCTIONS[] = {
    {"write", write_model, METH_VARARGS, NULL},
    {"read", read_model, METH_VARARGS, NULL},
    {"load", load_model, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int g8_py_add_files(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
