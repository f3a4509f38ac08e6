#include "binding.h"

static PyMethodDef FUNCTIONS[] = {{NULL, NULL, 0, NULL}};

int g8_py_add_firmware(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
