/* The C core's limits and rules that Python needs too, as attributes of gate8._core. */
#ifndef G8_BINDING_CONSTANTS_H
#define G8_BINDING_CONSTANTS_H

#include "binding.h"

/* False, with an exception set, on failure. */
bool g8_py_add_constants(PyObject *module);

#endif
