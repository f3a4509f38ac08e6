/* gate8._core.quantizing: the observer and the quantizer. gate8/quantizer.py wraps it. */
#include "binding.h"

#include "quantize/quantize.h"
#include "quantize/ranges.h"

static const char OBSERVER[] = "gate8.observer", SESSION_OBSERVER[] = "gate8.session_observer";

/* Sessions run without the GIL, perhaps in several threads, so the observer has its own lock. */
typedef struct shared_observer {
    PyObject *engine;
    g8_observer *observer;
    PyThread_type_lock lock;
} shared_observer;

/* One session's row observer. */
typedef struct session_observer {
    g8_row_observer row_observer;
    shared_observer *shared;
    PyObject *handle; /* holds `shared` */
} session_observer;

static const g8_graph *graph_of(PyObject *engine) {
    return ((g8_py_engine *)engine)->model->graph;
}

static void free_shared(shared_observer *shared) {
    g8_observer_free(shared->observer);
    if (shared->lock)
        PyThread_free_lock(shared->lock);
    Py_DECREF(shared->engine);
    PyMem_Free(shared);
}

static void free_observer(PyObject *handle) {
    free_shared(PyCapsule_GetPointer(handle, OBSERVER));
}

static PyObject *new_observer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine, *handle = NULL;
    int samples, counts_clipping;
    if (!PyArg_ParseTuple(arguments, "O!pp", g8_py.engine_type, &engine, &samples,
                          &counts_clipping))
        return NULL;
    const g8_observer_options options = {samples, counts_clipping};
    shared_observer *shared = PyMem_Malloc(sizeof *shared);
    if (!shared)
        return PyErr_NoMemory();
    *shared = (shared_observer){Py_NewRef(engine), NULL, PyThread_allocate_lock()};
    g8_error error;
    if (!shared->lock)
        PyErr_NoMemory();
    else if (g8_observer_create(graph_of(engine), options, &shared->observer, &error) != G8_OK)
        g8_py_raise(&error);
    else
        handle = PyCapsule_New(shared, OBSERVER, free_observer);
    if (!handle)
        free_shared(shared);
    return handle;
}

static void observe(g8_row_observer *row_observer, const g8_observed_rows *observed) {
    const shared_observer *shared = ((session_observer *)row_observer)->shared;
    PyThread_acquire_lock(shared->lock, WAIT_LOCK);
    g8_observer_record(shared->observer, row_observer->node, observed);
    PyThread_release_lock(shared->lock);
}

static void free_session_observer(PyObject *owner) {
    session_observer *row_observer = PyCapsule_GetPointer(owner, SESSION_OBSERVER);
    Py_DECREF(row_observer->handle);
    PyMem_Free(row_observer);
}

static PyObject *new_session(PyObject *Py_UNUSED(module), PyObject *handle) {
    shared_observer *shared = PyCapsule_GetPointer(handle, OBSERVER);
    if (!shared)
        return NULL;
    session_observer *row_observer = PyMem_Malloc(sizeof *row_observer);
    if (!row_observer)
        return PyErr_NoMemory();
    PyObject *owner = PyCapsule_New(row_observer, SESSION_OBSERVER, free_session_observer);
    if (!owner) {
        PyMem_Free(row_observer);
        return NULL;
    }
    *row_observer = (session_observer){{.observe = observe}, shared, Py_NewRef(handle)};
    PyObject *session =
        g8_py_new_session((g8_py_engine *)shared->engine, &row_observer->row_observer, owner);
    Py_DECREF(owner);
    return session;
}

/* Writes a site's row of a table. */
typedef void row_fn(g8_observer *observer, size_t site, void *table);

static PyObject *tabulate(PyObject *handle, g8_dtype dtype, size_t columns, row_fn *write) {
    const shared_observer *shared = PyCapsule_GetPointer(handle, OBSERVER);
    if (!shared)
        return NULL;
    g8_tensor table = {dtype, 2, {shared->observer->sites.count, columns}, NULL};
    PyObject *array = g8_py_new_array(&table);
    PyThread_acquire_lock(shared->lock, WAIT_LOCK);
    for (size_t site = 0; array && site < table.shape[0]; site++)
        write(shared->observer, site, table.data);
    PyThread_release_lock(shared->lock);
    return array;
}

static void write_range(g8_observer *observer, size_t site, void *table) {
    ((g8_range *)table)[site] = g8_observed_range(observer, site);
}

static void write_counts(g8_observer *observer, size_t site, void *table) {
    uint64_t *row = (uint64_t *)table + 3 * site;
    row[0] = observer->counters[site].inputs;
    row[1] = observer->counters[site].clipped;
    row[2] = g8_observed_work(observer, site);
}

static PyObject *ranges(PyObject *Py_UNUSED(module), PyObject *handle) {
    return tabulate(handle, G8_FLOAT32, 2, write_range);
}

static PyObject *counts(PyObject *Py_UNUSED(module), PyObject *handle) {
    return tabulate(handle, G8_INT64, 3, write_counts);
}

/* The first site that has met a NaN or an infinity since it was last returned, or None. */
static PyObject *take_fault(PyObject *Py_UNUSED(module), PyObject *handle) {
    const shared_observer *shared = PyCapsule_GetPointer(handle, OBSERVER);
    if (!shared)
        return NULL;
    const g8_observer *observer = shared->observer;
    size_t site = 0;
    PyThread_acquire_lock(shared->lock, WAIT_LOCK);
    while (site < observer->sites.count && !observer->counters[site].had_non_finite)
        site++;
    if (site < observer->sites.count)
        observer->counters[site].had_non_finite = false;
    PyThread_release_lock(shared->lock);
    return site < observer->sites.count ? PyLong_FromSize_t(site) : Py_NewRef(Py_None);
}

static PyObject *describe_slots(const g8_sites *sites, const g8_site *site) {
    PyObject *slots = PyTuple_New(G8_SLOTS);
    for (size_t slot = 0; slots && slot < G8_SLOTS; slot++) {
        const g8_id id = g8_slot_value(sites, site, slot);
        const g8_tensor *constant = g8_constant(sites->graph, id);
        PyObject *item =
            constant
                ? Py_BuildValue("INnn", id, g8_py_text(sites->graph->values[id].name),
                                (Py_ssize_t)g8_bytes(constant), (Py_ssize_t)g8_elements(constant))
                : Py_NewRef(Py_None);
        if (!item || PyTuple_SetItem(slots, (Py_ssize_t)slot, item) < 0)
            Py_CLEAR(slots);
    }
    return slots;
}

static PyObject *site_at(const void *context, size_t index) {
    const g8_sites *sites = context;
    const g8_site *site = &sites->items[index];
    const g8_node *node = &sites->graph->nodes[site->node];
    const g8_tensor *weight = site->weight;
    return Py_BuildValue("nNNNnInN", (Py_ssize_t)site->node, g8_py_text(node->name),
                         g8_py_text(g8_text_attribute(node->attributes, "kind", node->op->name)),
                         g8_py_text(g8_text_attribute(node->attributes, "reason", "")),
                         (Py_ssize_t)(weight ? g8_dtype_bits(weight->dtype) : 32),
                         weight ? g8_product_activations(node->op, node->attributes, weight) : 32U,
                         (Py_ssize_t)site->depth, describe_slots(sites, site));
}

static PyObject *products(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine;
    if (!PyArg_ParseTuple(arguments, "O!", g8_py.engine_type, &engine))
        return NULL;
    g8_arena arena = {.memory = g8_memory_from(NULL)};
    g8_sites sites;
    g8_error error;
    PyObject *list = g8_find_sites(graph_of(engine), &arena, &sites, &error) == G8_OK
                         ? g8_py_list(sites.count, site_at, &sites)
                         : g8_py_raise(&error);
    g8_arena_free(&arena);
    return list;
}

static bool check_bits(unsigned weights, unsigned activations) {
    if ((weights == 4 || weights == 8 || weights == 16) && (activations == 8 || activations == 16))
        return true;
    PyErr_SetString(g8_py.error, "weights take 4, 8 or 16 bits, and activations 8 or 16");
    return false;
}

/* `request_for(name)` gives the weights' bits, the activations', whether it is static, and a
 * reason. */
static bool read_request(PyObject *request_for, const g8_node *node, g8_arena *arena,
                         g8_request *request) {
    PyObject *answer = PyObject_CallFunction(request_for, "N", g8_py_text(node->name));
    int is_static = 0;
    const char *reason = "";
    g8_error error;
    bool ok = answer &&
              PyArg_ParseTuple(answer, "IIps", &request->weights, &request->activations, &is_static,
                               &reason) &&
              (request->weights == 32 || check_bits(request->weights, request->activations));
    request->is_static = is_static;
    if (ok) {
        request->reason = g8_arena_text(arena, reason, &error);
        ok = request->reason || g8_py_raise(&error);
    }
    Py_XDECREF(answer);
    return ok;
}

static bool read_ranges(PyObject *object, size_t count, g8_arena *arena, g8_quantization *job) {
    Py_buffer view;
    g8_tensor table;
    if (!g8_py_borrow(object, G8_FLOAT32, "ranges", &view, &table))
        return false;
    g8_error error;
    if (g8_elements(&table) == 2 * count)
        job->ranges = g8_arena_copy(arena, table.data, count, sizeof(g8_range), &error);
    else
        g8_error_set(&error, "ranges must have the shape (%zu, 2)", count);
    PyBuffer_Release(&view);
    return job->ranges || g8_py_raise(&error);
}

static bool read_job(PyObject *request_for, PyObject *table, g8_arena *arena,
                     g8_quantization *job) {
    const g8_graph *graph = job->graph;
    g8_sites sites;
    g8_error error;
    job->requests = g8_arena_take(arena, graph->node_count, sizeof(g8_request), &error);
    if (!job->requests || g8_find_sites(graph, arena, &sites, &error) != G8_OK)
        return g8_py_raise(&error) != NULL;
    for (size_t node = 0; node < graph->node_count; node++)
        if (sites.first[node] < sites.first[node + 1] &&
            !read_request(request_for, &graph->nodes[node], arena, &job->requests[node]))
            return false;
    return table == Py_None || !sites.count || read_ranges(table, sites.count, arena, job);
}

static PyObject *list_warnings(const g8_quantization *job) {
    PyObject *list = PyList_New(0);
    for (size_t node = 0; list && node < job->graph->node_count; node++) {
        const g8_request *request = &job->requests[node];
        if (!request->warning)
            continue;
        PyObject *item = Py_BuildValue("NsO", g8_py_text(job->graph->nodes[node].name),
                                       request->warning, request->stays_float ? Py_True : Py_False);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *run_job(const g8_quantization *job, PyThread_type_lock lock) {
    g8_graph *graph;
    g8_error error;
    PyThreadState *saved = PyEval_SaveThread();
    if (lock)
        PyThread_acquire_lock(lock, WAIT_LOCK);
    const g8_status status = g8_quantize(job, &graph, &error);
    if (lock)
        PyThread_release_lock(lock);
    PyEval_RestoreThread(saved);
    PyObject *engine = status == G8_OK ? g8_py_wrap_graph(graph) : g8_py_raise(&error);
    return engine ? Py_BuildValue("NN", engine, list_warnings(job)) : NULL;
}

/* (engine, request_for, observer or None, methods, ranges or None) -> (engine, warnings) */
static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine, *request_for, *handle, *table;
    g8_quantization job = {0};
    if (!PyArg_ParseTuple(arguments, "O!OOIO", g8_py.engine_type, &engine, &request_for, &handle,
                          &job.methods, &table))
        return NULL;
    const shared_observer *shared =
        handle == Py_None ? NULL : PyCapsule_GetPointer(handle, OBSERVER);
    if (handle != Py_None && (!shared || shared->engine != engine))
        return PyErr_Format(g8_py.error, "the observer must be one of this engine");
    job.graph = graph_of(engine);
    job.kernels = ((g8_py_engine *)engine)->model->kernels;
    job.observer = shared ? shared->observer : NULL;
    g8_arena arena = {.memory = g8_memory_from(NULL)};
    PyObject *result = read_job(request_for, table, &arena, &job)
                           ? run_job(&job, shared ? shared->lock : NULL)
                           : NULL;
    g8_arena_free(&arena);
    return result;
}

static PyObject *round_tensor(const g8_tensor *weight, unsigned bits) {
    const g8_kernels *kernels = g8_py_kernels();
    if (!kernels)
        return NULL;
    if (weight->rank < 1)
        return PyErr_Format(g8_py.error, "a weight needs an axis of output channels");
    const size_t channels = weight->shape[0];
    g8_tensor integers = *weight, scales = {G8_FLOAT32, 1, {channels}, NULL};
    integers.dtype = g8_weight_dtype(bits);
    PyObject *first = g8_py_new_array(&integers);
    PyObject *pair = first ? Py_BuildValue("NN", first, g8_py_new_array(&scales)) : NULL;
    if (!pair)
        return NULL;
    memset(integers.data, 0, g8_bytes(&integers));
    const g8_float_weights floats = {weight->data, channels, channels,
                                     g8_extent(weight, 1, weight->rank)};
    const g8_integer_weights out = {integers.dtype, integers.data, scales.data};
    g8_arena arena = {.memory = g8_memory_from(NULL)};
    g8_error error;
    if (g8_round_nearest(kernels, &floats, &out, &arena, &error) != G8_OK) {
        Py_CLEAR(pair);
        g8_py_raise(&error);
    }
    g8_arena_free(&arena);
    return pair;
}

static PyObject *round_weights(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    unsigned bits;
    Py_buffer view;
    g8_tensor weight;
    if (!PyArg_ParseTuple(arguments, "OI", &object, &bits) || !check_bits(bits, 8) ||
        !g8_py_borrow(object, G8_FLOAT32, "the weight", &view, &weight))
        return NULL;
    PyObject *pair = round_tensor(&weight, bits);
    PyBuffer_Release(&view);
    return pair;
}

static PyObject *static_quantizer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    g8_range range;
    unsigned bits;
    if (!PyArg_ParseTuple(arguments, "ffI", &range.low, &range.high, &bits) || !check_bits(8, bits))
        return NULL;
    if (!g8_is_finite(range.low) || !g8_is_finite(range.high))
        return PyErr_Format(g8_py.error, "a static scale needs a finite range");
    const g8_quantizer quantizer = g8_static_quantizer(range, bits);
    return Py_BuildValue("di", (double)quantizer.scale, (int)quantizer.zero_point);
}

static PyMethodDef FUNCTIONS[] = {
    {"observer", new_observer, METH_VARARGS, NULL},
    {"session", new_session, METH_O, NULL},
    {"ranges", ranges, METH_O, NULL},
    {"counts", counts, METH_O, NULL},
    {"take_fault", take_fault, METH_O, NULL},
    {"products", products, METH_VARARGS, NULL},
    {"quantize", quantize, METH_VARARGS, NULL},
    {"round_weights", round_weights, METH_VARARGS, NULL},
    {"static_quantizer", static_quantizer, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int g8_py_add_quantizing(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
