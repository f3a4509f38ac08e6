/* gate8._core.training: the backward pass through time. gate8/torch/training/through_time.py is its
 * one caller, and names the arguments. */
#include "binding.h"

#include "train/backward.h"

static const char TRANSPOSED[] = "gate8.transposed";

static void free_transposed(PyObject *capsule) {
    const g8_memory memory = g8_memory_from(NULL);
    g8_release(&memory, PyCapsule_GetPointer(capsule, TRANSPOSED));
}

/* transpose(weight) -> what `backward` takes for a product's weight [outputs, inputs]. */
static PyObject *transpose(PyObject *Py_UNUSED(module), PyObject *weight) {
    const g8_kernels *kernels = g8_py_kernels();
    Py_buffer view;
    g8_tensor tensor;
    if (!kernels || !g8_py_borrow(weight, G8_FLOAT32, "weight", &view, &tensor))
        return NULL;
    const g8_memory memory = g8_memory_from(NULL);
    g8_error error;
    g8_transposed *packed = NULL;
    if (tensor.rank == 2)
        packed = g8_transpose_weight(&memory, kernels, tensor.data, tensor.shape[0],
                                     tensor.shape[1], &error);
    else
        g8_error_set(&error, "weight must have two axes");
    PyBuffer_Release(&view);
    if (!packed)
        return g8_py_raise(&error);
    PyObject *capsule = PyCapsule_New(packed, TRANSPOSED, free_transposed);
    if (!capsule)
        g8_release(&memory, packed);
    return capsule;
}

enum { MOST_BUFFERS = 16 };

/* The buffers borrowed from a dict of arrays. After a failure, `borrow` does nothing. */
typedef struct borrowed_buffers {
    PyObject *arrays;
    Py_buffer views[MOST_BUFFERS];
    size_t count;
    bool failed;
} borrowed_buffers;

/* The dense array called `name`, which must have `bytes`; NULL if that is 0. */
static void *borrow(borrowed_buffers *all, const char *name, size_t bytes, int flags) {
    if (all->failed || !bytes)
        return NULL;
    PyObject *array = PyDict_GetItemString(all->arrays, name);
    Py_buffer *view = &all->views[all->count];
    all->failed = true;
    if (array && PyObject_GetBuffer(array, view, flags) < 0)
        return NULL;
    all->count += array != NULL;
    if (!array || (size_t)view->len != bytes) {
        PyErr_Format(PyExc_ValueError, "%s must be an array of %zu bytes", name, bytes);
        return NULL;
    }
    all->failed = false;
    return view->buf;
}

static const float *source(borrowed_buffers *all, const char *name, size_t rows, size_t width) {
    return borrow(all, name, g8_mul(g8_mul(rows, width), sizeof(float)), PyBUF_SIMPLE);
}

static const float *optional_source(borrowed_buffers *all, const char *name, size_t rows,
                                    size_t width) {
    return PyDict_GetItemString(all->arrays, name) ? source(all, name, rows, width) : NULL;
}

static float *target(borrowed_buffers *all, const char *name, size_t rows, size_t width) {
    return borrow(all, name, g8_mul(g8_mul(rows, width), sizeof(float)), PyBUF_WRITABLE);
}

static void borrow_arrays(borrowed_buffers *all, g8_backward *pass) {
    const size_t rows = g8_mul(pass->steps, pass->batch), both = g8_mul(rows, pass->directions);
    const size_t output_width = pass->hidden.weight->matrix.outputs;
    const size_t gates_width = g8_gates_width(pass->kind, pass->width);
    const size_t cells = pass->kind == G8_RECURRENCE_LSTM ? pass->batch : 0;
    const size_t projected = pass->projection.weight ? rows : 0;
    pass->lengths = borrow(all, "lengths", g8_mul(pass->batch, sizeof(int64_t)), PyBUF_SIMPLE);
    pass->tape = source(all, "tape", both, g8_tape_width(pass->kind, pass->width));
    pass->output = source(all, "output", both, output_width);
    pass->d_output = optional_source(all, "d_output", both, output_width);
    pass->hidden.balance = optional_source(all, "hidden_balance", 1, output_width);
    pass->projection.balance = optional_source(all, "projection_balance", 1, pass->width);
    pass->initial_hidden = source(all, "initial_hidden", pass->batch, output_width);
    pass->initial_cell = source(all, "initial_cell", cells, pass->width);
    pass->d_hidden = target(all, "d_hidden", pass->batch, output_width);
    pass->d_cell = target(all, "d_cell", cells, pass->width);
    if (pass->kind == G8_RECURRENCE_GRU)
        pass->d_input_sums = target(all, "d_input_sums", rows, gates_width);
    pass->hidden.inputs = target(all, "hidden_inputs", rows, output_width);
    pass->hidden.d_sums = target(all, "d_hidden_sums", rows, gates_width);
    pass->projection.inputs = target(all, "projection_inputs", projected, pass->width);
    pass->projection.d_sums = target(all, "d_projection_sums", projected, output_width);
}

static bool shapes_agree(const g8_backward *pass) {
    const g8_matrix *hidden = &pass->hidden.weight->matrix;
    if (pass->directions > 2 || pass->direction >= pass->directions || !pass->width ||
        !hidden->outputs || hidden->inputs != g8_gates_width(pass->kind, pass->width))
        return false;
    if (!pass->projection.weight)
        return hidden->outputs == pass->width;
    const g8_matrix *projection = &pass->projection.weight->matrix;
    return pass->kind == G8_RECURRENCE_LSTM && projection->inputs == hidden->outputs &&
           projection->outputs == pass->width;
}

static bool lengths_fit(const g8_backward *pass) {
    for (size_t i = 0; i < pass->batch; i++)
        if (!pass->lengths || pass->lengths[i] < 0 || (uint64_t)pass->lengths[i] > pass->steps)
            return false;
    return true;
}

static PyObject *run(const g8_backward *pass) {
    if (!lengths_fit(pass))
        return PyErr_Format(PyExc_ValueError, "a length lies outside the steps");
    const g8_memory memory = g8_memory_from(NULL);
    g8_error error;
    const g8_pool *pool = g8_py_pool();
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status = g8_run_backward(pass, pool, &memory, &error);
    PyEval_RestoreThread(thread);
    return status == G8_OK ? Py_NewRef(Py_None) : g8_py_raise(&error);
}

/* backward(kind, (steps, batch, width), (directions, direction), batch_first,
 *          (weight, low, high) of the hidden product, the same of the projection, arrays) */
static PyObject *backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    g8_backward pass = {0};
    borrowed_buffers all = {0};
    unsigned char kind = 0, directions = 0, direction = 0;
    Py_ssize_t steps = 0, batch = 0, width = 0;
    int batch_first = 0;
    PyObject *hidden = NULL, *projection = NULL;
    if (!PyArg_ParseTuple(arguments, "b(nnn)(bb)p(Off)(Off)O!", &kind, &steps, &batch, &width,
                          &directions, &direction, &batch_first, &hidden, &pass.hidden.low,
                          &pass.hidden.high, &projection, &pass.projection.low,
                          &pass.projection.high, &PyDict_Type, &all.arrays))
        return NULL;
    pass.hidden.weight = PyCapsule_GetPointer(hidden, TRANSPOSED);
    if (projection != Py_None)
        pass.projection.weight = PyCapsule_GetPointer(projection, TRANSPOSED);
    if (!pass.hidden.weight || PyErr_Occurred())
        return NULL;
    pass.kind = (g8_recurrence)kind;
    pass.steps = (size_t)steps;
    pass.batch = (size_t)batch;
    pass.width = (size_t)width;
    pass.directions = directions;
    pass.direction = direction;
    pass.batch_first = batch_first;
    if (kind >= G8_RECURRENCES || steps < 0 || batch < 0 || width < 0 || !shapes_agree(&pass))
        return PyErr_Format(PyExc_ValueError, "the sizes are not those of a recurrent layer");

    borrow_arrays(&all, &pass);
    PyObject *result = all.failed ? NULL : run(&pass);
    for (size_t i = 0; i < all.count; i++)
        PyBuffer_Release(&all.views[i]);
    return result;
}

static PyMethodDef FUNCTIONS[] = {{"transpose", transpose, METH_O, NULL},
                                  {"backward", backward, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

int g8_py_add_training(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
