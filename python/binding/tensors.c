/* gate8._core.tensors: runs a layer on PyTorch's tensors, several microseconds sooner than Python
 * can. It reads and makes them through DLPack's table of C functions, and so links to nothing.
 *
 * A recurrent layer of several nodes takes x, lengths and then one node's states after another, and
 * gives y and then the same. PyTorch stacks the nodes' states on their first axis, and so does the
 * caller of this file. With one node, that changes nothing. */
#include "binding.h"

#include "dlpack.h"

enum { FIRST_STATE_IN = 2, FIRST_STATE_OUT = 1, MOST_PORTS = 34 };

/* The layer is unchanged while, for each of these, `table.get(name) is held`, and `alias` is None
 * or at its version. */
typedef struct watch {
    PyObject *table, *name, *held, *alias, *version;
} watch;

/* The arguments of `caller`. Its result keeps their tuple, which owns the objects, and this in the
 * buffer of a bytearray. */
typedef struct settings {
    g8_py_session *stream; /* of an engine that has no state, and float32 outputs */
    size_t nodes;
    PyObject *tensor_type; /* no subclass of it is taken */
    const dlpack_exchange *exchange;
    PyObject *version_name; /* the attribute that counts a tensor's changes */
    size_t watch_count;
    watch watches[];
} settings;

typedef struct job {
    const settings *given;
    const g8_model *model;
    size_t input_count, output_count;
    g8_tensor *inputs, *outputs; /* MOST_PORTS of each */
    float *dense_copy; /* a dense copy of the first input, if that came transposed; or NULL */
} job;

static bool is_unchanged(const watch *one, PyObject *version_name) {
    const PyObject *held = PyDict_GetItemWithError(one->table, one->name);
    if ((held ? held : Py_None) != one->held)
        return false;
    if (one->alias == Py_None)
        return true;
    PyObject *version = PyObject_GetAttr(one->alias, version_name);
    const bool unchanged = version && (version == one->version ||
                                       PyObject_RichCompareBool(version, one->version, Py_EQ) == 1);
    Py_XDECREF(version);
    return unchanged;
}

static bool versions_unchanged(const settings *given) {
    for (size_t i = 0; i < given->watch_count; i++)
        if (!is_unchanged(&given->watches[i], given->version_name))
            return false;
    return true;
}

static bool is_plain(const job *work, PyObject *object, dlpack_tensor *found) {
    return (PyObject *)Py_TYPE(object) == work->given->tensor_type &&
           work->given->exchange->describe(object, found) == 0 && found->data &&
           found->device_type == DLPACK_CPU && found->rank <= G8_MAX_RANK && found->type_lanes == 1;
}

static bool may_be_negated(PyObject *object) {
    PyObject *answer = PyObject_CallMethod(object, "is_neg", NULL);
    const bool is_as_stored = answer == Py_False;
    Py_XDECREF(answer);
    return !is_as_stored;
}

/* Whether it is x.transpose(1, 2) of a dense x, as between a convolution and a recurrent layer. */
static bool is_transposed(const dlpack_tensor *found) {
    return found->rank == 3 && found->strides && found->shape[1] > 1 && found->shape[2] > 1 &&
           found->strides[1] == 1 && found->strides[2] == found->shape[1];
}

/* Copies such a first input, several times as fast as `contiguous` would. */
static bool copy_dense(job *work, const dlpack_tensor *found) {
    g8_tensor *x = &work->inputs[0];
    for (size_t axis = 0; axis < x->rank; axis++)
        x->shape[axis] = (size_t)found->shape[axis];
    const g8_memory memory = g8_memory_from(NULL);
    work->dense_copy = g8_allocate(&memory, g8_bytes(x), NULL);
    const size_t rows = x->shape[1], columns = x->shape[2];
    for (size_t i = 0; work->dense_copy && i < x->shape[0]; i++)
        work->model->kernels->transpose((const float *)x->data + (int64_t)i * found->strides[0],
                                        rows, columns, rows, work->dense_copy + i * rows * columns,
                                        columns);
    x->data = work->dense_copy;
    return work->dense_copy != NULL;
}

/* Fills in input `index` if `object` is None, or dense and of the right type. */
static bool borrow(job *work, size_t index, PyObject *object) {
    g8_tensor *tensor = &work->inputs[index];
    *tensor = (g8_tensor){0};
    if (object == Py_None)
        return true;
    dlpack_tensor found;
    tensor->dtype = g8_model_port(work->model, G8_INPUT, index)->dtype;
    if (!is_plain(work, object, &found) || found.type_bits != g8_dtype_bits(tensor->dtype) ||
        found.type_code != (tensor->dtype == G8_FLOAT32 ? DLPACK_FLOAT : DLPACK_INT))
        return false;
    int64_t count = 1;
    tensor->rank = (size_t)found.rank;
    tensor->data = found.data + found.byte_offset;
    if ((uintptr_t)tensor->data % (found.type_bits / 8U))
        return false;
    if (index == 0 && tensor->dtype == G8_FLOAT32 && is_transposed(&found))
        return copy_dense(work, &found);
    for (size_t axis = tensor->rank; axis-- > 0;) {
        if (found.shape[axis] > 1 && found.strides && found.strides[axis] != count)
            return false;
        tensor->shape[axis] = (size_t)found.shape[axis];
        count *= found.shape[axis];
    }
    /* DLPack omits the sign of z.conj().imag, which is dense only if it has one element. */
    return count > 1 || !may_be_negated(object);
}

/* `first` is the first node's part of a stacked state; the others' lie `step` ports apart. */
static void split_stacked_state(g8_tensor *first, size_t step, size_t nodes) {
    for (size_t node = 1; node < nodes; node++) {
        first[node * step] = *first;
        if (first->data)
            first[node * step].data = (char *)first->data + node * g8_bytes(first);
    }
}

static bool borrow_inputs(job *work, PyObject *objects) {
    const size_t count = (size_t)PyTuple_Size(objects);
    const size_t states = count > FIRST_STATE_IN ? count - FIRST_STATE_IN : 0;
    if (count > MOST_PORTS || count + states * (work->given->nodes - 1) != work->input_count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!borrow(work, i, PyTuple_GetItem(objects, (Py_ssize_t)i)))
            return false;
        if (i < FIRST_STATE_IN)
            continue;
        if (work->inputs[i].shape[0] % work->given->nodes)
            return false;
        work->inputs[i].shape[0] /= work->given->nodes;
        split_stacked_state(&work->inputs[i], states, work->given->nodes);
    }
    return true;
}

/* The head of the block that holds an output. */
typedef struct output_block {
    dlpack_owner owner;
    int64_t shape[G8_MAX_RANK], strides[G8_MAX_RANK];
} output_block;

static void release_output(dlpack_owner *owner) {
    const g8_memory memory = g8_memory_from(NULL);
    g8_release(&memory, owner);
}

/* A tensor of `parts` like `part`, stacked. Points `part->data` at the first. */
static PyObject *new_output(const job *work, g8_tensor *part, size_t parts) {
    const g8_memory memory = g8_memory_from(NULL);
    size_t total = sizeof(output_block);
    const size_t data_at = g8_append(&total, g8_mul(g8_bytes(part), parts));
    output_block *block = g8_allocate(&memory, total, NULL);
    if (!block)
        return NULL;
    int64_t count = 1;
    for (size_t axis = part->rank; axis-- > 0;) {
        block->shape[axis] = (int64_t)(part->shape[axis] * (axis ? 1 : parts));
        block->strides[axis] = count;
        count *= block->shape[axis];
    }
    part->data = (char *)block + data_at;
    block->owner = (dlpack_owner){.major = DLPACK_MAJOR, .release = release_output};
    block->owner.tensor = (dlpack_tensor){.data = part->data,
                                          .device_type = DLPACK_CPU,
                                          .rank = (int32_t)part->rank,
                                          .type_code = DLPACK_FLOAT,
                                          .type_bits = 32,
                                          .type_lanes = 1,
                                          .shape = block->shape,
                                          .strides = block->strides};
    void *object = NULL;
    return work->given->exchange->adopt(&block->owner, &object) == 0 ? object : NULL;
}

static PyObject *new_outputs(job *work) {
    const size_t states = (work->output_count - FIRST_STATE_OUT) / work->given->nodes;
    PyObject *tensors = PyTuple_New((Py_ssize_t)(FIRST_STATE_OUT + states));
    for (size_t i = 0; tensors && i < FIRST_STATE_OUT + states; i++) {
        const size_t parts = i < FIRST_STATE_OUT ? 1 : work->given->nodes;
        PyObject *tensor = new_output(work, &work->outputs[i], parts);
        split_stacked_state(&work->outputs[i], states, parts);
        if (tensor)
            PyTuple_SetItem(tensors, (Py_ssize_t)i, tensor);
        else
            Py_CLEAR(tensors);
    }
    return tensors;
}

static PyObject *run(job *work, g8_session *session, PyObject *inputs) {
    if (work->input_count > MOST_PORTS || work->output_count > MOST_PORTS || !work->output_count ||
        !versions_unchanged(work->given) || !borrow_inputs(work, inputs))
        return NULL;
    g8_session_set_pool(session, g8_py_pool());
    if (g8_session_shapes(session, work->inputs, work->input_count, work->outputs,
                          work->output_count, NULL) != G8_OK)
        return NULL;
    PyObject *tensors = new_outputs(work);
    if (!tensors)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const g8_status status = g8_session_run_into(session, work->inputs, work->input_count,
                                                 work->outputs, work->output_count, NULL);
    PyEval_RestoreThread(thread);
    if (status != G8_OK)
        Py_CLEAR(tensors);
    return tensors;
}

/* The outputs for a tuple of inputs. It gives None for any unusual input or failure. Python
 * then takes its general path, which converts the input or raises the error. */
static PyObject *call(PyObject *kept, PyObject *inputs) {
    const settings *given = (const settings *)PyByteArray_AsString(PyTuple_GetItem(kept, 0));
    g8_py_session *stream = given->stream;
    if (stream->busy)
        Py_RETURN_NONE;
    g8_tensor input_tensors[MOST_PORTS], output_tensors[MOST_PORTS];
    const g8_model *model = stream->engine->model;
    job work = {given,
                model,
                g8_model_count(model, G8_INPUT),
                g8_model_count(model, G8_OUTPUT),
                input_tensors,
                output_tensors,
                NULL};
    stream->busy = true;
    PyObject *tensors = run(&work, stream->session, inputs);
    stream->busy = false;
    const g8_memory memory = g8_memory_from(NULL);
    g8_release(&memory, work.dense_copy);
    if (tensors || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return tensors;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* A bytearray of `head`, followed by its watches. */
static PyObject *store_settings(const settings *head, PyObject *watched, PyObject *versions) {
    const size_t bytes = sizeof *head + head->watch_count * sizeof(watch);
    PyObject *buffer = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (!buffer)
        return NULL;
    settings *stored = memcpy(PyByteArray_AsString(buffer), head, sizeof *head);
    for (Py_ssize_t i = 0; buffer && i < (Py_ssize_t)head->watch_count; i++) {
        watch *one = &stored->watches[i];
        one->version = PyTuple_GetItem(versions, i);
        if (!PyArg_ParseTuple(PyTuple_GetItem(watched, i), "O!UOO", &PyDict_Type, &one->table,
                              &one->name, &one->held, &one->alias))
            Py_CLEAR(buffer);
    }
    return buffer;
}

/* caller(session, nodes, tensor_type, exchange, version_name, watched, versions) -> `call` with
 * these settings; None if PyTorch has another version of DLPack. `exchange` is a capsule, `watched`
 * a tuple of (table, name, held, alias), and `versions` a tuple with the version of each. */
static PyObject *caller(PyObject *module, PyObject *arguments) {
    static PyMethodDef definition = {"call", call, METH_O, NULL};
    (void)module;
    PyObject *session, *tensor_type, *capsule, *version_name, *watched, *versions;
    int nodes = 0;
    if (!PyArg_ParseTuple(arguments, "O!iOOUO!O!", g8_py.session_type, &session, &nodes,
                          &tensor_type, &capsule, &version_name, &PyTuple_Type, &watched,
                          &PyTuple_Type, &versions))
        return NULL;
    if (nodes < 1 || PyTuple_Size(watched) != PyTuple_Size(versions))
        return PyErr_Format(PyExc_ValueError,
                            "a caller needs a node, and a version for each tensor");
    if (!PyCapsule_IsValid(capsule, DLPACK_EXCHANGE))
        Py_RETURN_NONE;
    const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, DLPACK_EXCHANGE);
    if (exchange->major != DLPACK_MAJOR || !exchange->describe || !exchange->adopt)
        Py_RETURN_NONE;
    const settings head = {
        (g8_py_session *)session,     (size_t)nodes, tensor_type, exchange, version_name,
        (size_t)PyTuple_Size(watched)};
    PyObject *kept = Py_BuildValue("NO", store_settings(&head, watched, versions), arguments);
    PyObject *function = kept ? PyCFunction_NewEx(&definition, kept, NULL) : NULL;
    Py_XDECREF(kept);
    return function;
}

static PyMethodDef FUNCTIONS[] = {{"caller", caller, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

int g8_py_add_tensors(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
