/* gate8._core.contraction: the C core's parser of einsum equations. */
#include "binding.h"

#include "ops/contraction/equation.h"

static g8_status expand(const char *text, const g8_tensor *tensors, size_t count,
                        g8_equation *equation, g8_error *error) {
    const g8_tensor *operands[G8_MAX_OPERANDS];
    for (size_t i = 0; i < count; i++)
        operands[i] = &tensors[i];
    size_t sizes[G8_LABELS];
    G8_TRY(g8_parse_equation(text, count, equation, error));
    G8_TRY(g8_fit_equation(equation, operands, sizes, error));
    if (!g8_use_letters(equation, G8_ELLIPSIS))
        return g8_fail(error, G8_ERROR_LIMIT, "the equation has too many indices");
    return G8_OK;
}

static PyObject *explicit_form(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text = NULL;
    const unsigned char *ranks = NULL;
    Py_ssize_t count = 0;
    if (!PyArg_ParseTuple(arguments, "sy#", &text, &ranks, &count))
        return NULL;
    g8_error error;
    g8_tensor tensors[G8_MAX_OPERANDS];
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i == G8_MAX_OPERANDS || ranks[i] > G8_MAX_RANK) {
            g8_error_set(&error, "an einsum may have %d operands of %d axes at most",
                         G8_MAX_OPERANDS, G8_MAX_RANK);
            return g8_py_raise(&error);
        }
        tensors[i] = g8_ones_shape(ranks[i]);
    }
    g8_equation equation;
    if (expand(text, tensors, (size_t)count, &equation, &error) != G8_OK)
        return g8_py_raise(&error);
    return PyUnicode_FromString(g8_print_equation(&equation).text);
}

static PyMethodDef FUNCTIONS[] = {{"explicit_form", explicit_form, METH_VARARGS,
                                   "explicit_form(equation, ranks: bytes): the equation with an "
                                   "output, and letters for ellipses."},
                                  {NULL, NULL, 0, NULL}};

int g8_py_add_contraction(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
