/* gate8._core.fourier: the plan of a DFT, which the exact ONNX form follows step by step. */
#include "binding.h"

#include "ops/spectral/fft_plan.h"

static PyObject *copy_factors(const g8_fft_plan *plan, uint32_t offset, size_t count) {
    return g8_py_copy_array(
        &(g8_tensor){G8_FLOAT32, 2, {2, count}, (void *)g8_fft_table(plan, offset)});
}

/* A pass's twiddle factors, whose shape gives its groups and its radix. */
static PyObject *describe_pass(const void *context, size_t index) {
    const g8_fft_plan *plan = context;
    const g8_fft_pass *pass = &plan->passes[index];
    return g8_py_copy_array(&(g8_tensor){G8_FLOAT32,
                                         3,
                                         {pass->groups, pass->radix - 1, 2},
                                         (void *)g8_fft_table(plan, pass->twiddles_at)});
}

static PyObject *describe(const g8_fft_plan *plan) {
    const size_t points = plan->points, size = (size_t)plan->rows * plan->columns;
    return Py_BuildValue(
        "IIIINNNNN", plan->points, plan->rows, plan->columns, plan->passes_before,
        g8_py_list(plan->pass_count, describe_pass, plan),
        copy_factors(plan, plan->twiddles_at, size),
        copy_factors(plan, plan->untangle_at, points < plan->length ? points - 1 : 0),
        copy_factors(plan, plan->chirp_at, points < size ? points : 0),
        copy_factors(plan, plan->filter_at, points < size ? size : 0));
}

static PyObject *make_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t length;
    int is_real;
    if (!PyArg_ParseTuple(arguments, "np", &length, &is_real))
        return NULL;
    if (length < 1 || (size_t)length > G8_LONGEST_DFT)
        return PyErr_Format(g8_py.error, "a DFT cannot have %zd samples", length);
    const g8_memory memory = g8_memory_from(NULL);
    g8_error error;
    g8_fft_plan header;
    g8_fft_plan *plan =
        g8_allocate_zeros(&memory, g8_lay_out_fft((size_t)length, is_real, &header), 1, &error);
    if (!plan)
        return g8_py_raise(&error);
    *plan = header;
    PyObject *described = g8_fill_fft_tables(plan, g8_py_kernels(), &memory, &error) == G8_OK
                              ? describe(plan)
                              : g8_py_raise(&error);
    g8_release(&memory, plan);
    return described;
}

static PyMethodDef FUNCTIONS[] = {
    {"plan", make_plan, METH_VARARGS,
     "plan(length, is_real): the fields of gate8.onnx.writer.exact_fft.Plan, in order."},
    {NULL, NULL, 0, NULL}};

int g8_py_add_fourier(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
