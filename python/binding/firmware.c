/* gate8._core.firmware: the C export. */
#include "binding.h"

#include "firmware/export.h"

/* From cmake/firmware.cmake. */
extern const g8_source g8_firmware_sources[];

/* `shape` is a tuple of sizes, or None to leave the input out. */
static bool read_shape(const g8_port *port, PyObject *shape, g8_tensor *tensor) {
    if (shape == Py_None)
        return true;
    const Py_ssize_t rank = shape ? PyTuple_Size(shape) : -1;
    if (rank > G8_MAX_RANK)
        PyErr_Format(g8_py.error, "input '%s': rank %zd is past the limit of %d", port->name, rank,
                     G8_MAX_RANK);
    *tensor = (g8_tensor){.dtype = port->dtype, .rank = (size_t)rank};
    for (Py_ssize_t axis = 0; !PyErr_Occurred() && axis < rank; axis++)
        tensor->shape[axis] = PyLong_AsSize_t(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

static PyObject *file_at(const void *files, size_t index) {
    const g8_source *file = (const g8_source *)files + index;
    return Py_BuildValue("ss", file->path, file->text);
}

static PyObject *part_at(const void *parts, size_t index) {
    return PyUnicode_FromString(((const char *const *)parts)[index]);
}

static PyObject *export_into(g8_arena *arena, const g8_model *model, const char *name,
                             PyObject *shapes) {
    g8_error error;
    const size_t count = g8_model_count(model, G8_INPUT);
    g8_tensor *inputs = g8_arena_take(arena, count, sizeof *inputs, &error);
    if (!inputs)
        return g8_py_raise(&error);
    for (size_t i = 0; i < count; i++)
        if (!read_shape(g8_model_port(model, G8_INPUT, i), PyTuple_GetItem(shapes, (Py_ssize_t)i),
                        &inputs[i]))
            return NULL;
    const g8_export_request request = {model, name, inputs, g8_firmware_sources};
    g8_export result;
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status = g8_export_c(&request, arena, &result, &error);
    PyEval_RestoreThread(thread);
    if (status != G8_OK)
        return g8_py_raise(&error);
    return Py_BuildValue("NNnnnK", g8_py_list(result.file_count, file_at, result.files),
                         g8_py_list(result.part_count, part_at, result.parts),
                         (Py_ssize_t)result.constant_bytes, (Py_ssize_t)result.state_bytes,
                         (Py_ssize_t)result.arena_bytes, (unsigned long long)result.multiply_adds);
}

/* (engine, name, shapes) -> (files, parts, constant bytes, state bytes, arena bytes, multiply-adds)
 */
static PyObject *export_c(PyObject *Py_UNUSED(module), PyObject *arguments) {
    g8_py_engine *engine;
    const char *name;
    PyObject *shapes;
    if (!PyArg_ParseTuple(arguments, "O!yO!", g8_py.engine_type, &engine, &name, &PyTuple_Type,
                          &shapes))
        return NULL;
    g8_arena arena = {.memory = engine->model->arena.memory};
    PyObject *result = export_into(&arena, engine->model, name, shapes);
    g8_arena_free(&arena);
    return result;
}

static PyMethodDef FUNCTIONS[] = {{"export_c", export_c, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

int g8_py_add_firmware(PyObject *submodule) {
    if (PyModule_AddStringConstant(submodule, "mark", G8_EXPORT_MARK) != 0)
        return -1;
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
