/* gate8._core.quantizing: the observer and the quantizer. gate8/calibration/quantizer.py wraps it.
 */
#include "binding.h"

#include "graph/fixed_tables.h"
#include "ops/layers/sparsity.h"
#include "quantize/quantize.h"
#include "quantize/ranges.h"
#include "runtime/weight_copies.h"

static const char OBSERVER[] = "gate8.observer", SESSION_OBSERVER[] = "gate8.session_observer",
                  TUNER[] = "gate8.tuner";

/* Sessions run without the GIL, perhaps in several threads, so the observer has its own lock. */
typedef struct shared_observer {
    PyObject *engine;
    g8_graph *graph; /* a copy of the engine's */
    g8_observer *observer;
    PyThread_type_lock lock;
} shared_observer;

/* One session's row observer. */
typedef struct session_observer {
    g8_row_observer row_observer;
    shared_observer *shared;
    PyObject *handle; /* holds `shared` */
} session_observer;

/* A tuner works under its observer's lock. */
typedef struct shared_tuner {
    g8_tuner *tuner;
    const shared_observer *shared;
    PyObject *handle; /* holds `shared` */
} shared_tuner;

static void free_shared(shared_observer *shared) {
    g8_observer_free(shared->observer);
    g8_graph_free(shared->graph);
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
    *shared = (shared_observer){Py_NewRef(engine), NULL, NULL, PyThread_allocate_lock()};
    g8_error error;
    if (!shared->lock)
        PyErr_NoMemory();
    else if (g8_model_copy_graph(((g8_py_engine *)engine)->model, &shared->graph, &error) !=
                 G8_OK ||
             g8_observer_create(shared->graph, options, &shared->observer, &error) != G8_OK)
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
    ((g8_range *)table)[site] = g8_logged_range(g8_site_log(observer, site), &(g8_hold_back){0});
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

static PyObject *describe_constant(g8_id id, const g8_value *value) {
    const g8_sparsity sparsity = g8_sparsity_of(&value->constant);
    return Py_BuildValue("INnnd", id, g8_py_text(value->name),
                         (Py_ssize_t)g8_stored_bytes(&value->constant, sparsity),
                         (Py_ssize_t)g8_elements(&value->constant),
                         sparsity.blocks ? (double)sparsity.kept / (double)sparsity.blocks : 1.0);
}

static PyObject *describe_slots(const g8_sites *sites, const g8_site *site) {
    PyObject *slots = PyTuple_New(G8_SLOTS);
    for (size_t slot = 0; slots && slot < G8_SLOTS; slot++) {
        const g8_id id = g8_slot_value(sites, site, slot);
        const g8_tensor *constant = g8_constant(sites->graph, id);
        PyObject *item =
            constant ? describe_constant(id, &sites->graph->values[id]) : Py_NewRef(Py_None);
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
    const char *fixed_table = g8_fixed_table_reason(sites->graph, node);
    return Py_BuildValue("nsnNNNnInNs", (Py_ssize_t)site->node, node->op->name,
                         (Py_ssize_t)site->product, g8_py_text(node->name),
                         g8_py_text(g8_text_attribute(node->attributes, "kind", node->op->name)),
                         g8_py_text(g8_text_attribute(node->attributes, "reason", "")),
                         (Py_ssize_t)(weight ? g8_dtype_bits(weight->dtype) : 32),
                         weight ? g8_product_activations(node->op, node->attributes, weight) : 32U,
                         (Py_ssize_t)site->depth, describe_slots(sites, site),
                         fixed_table ? fixed_table : "");
}

static PyObject *products(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *engine;
    if (!PyArg_ParseTuple(arguments, "O!", g8_py.engine_type, &engine))
        return NULL;
    g8_graph *graph = g8_py_copy_graph(engine);
    if (!graph)
        return NULL;
    g8_arena arena = {.memory = g8_memory_from(NULL)};
    g8_sites sites;
    g8_error error;
    PyObject *list = g8_find_sites(graph, &arena, &sites, &error) == G8_OK
                         ? g8_py_list(sites.count, site_at, &sites)
                         : g8_py_raise(&error);
    g8_arena_free(&arena);
    g8_graph_free(graph);
    return list;
}

static bool check_bits(unsigned weights, unsigned activations) {
    if ((weights == 4 || weights == 8 || weights == 16) && (activations == 8 || activations == 16))
        return true;
    PyErr_SetString(g8_py.error, "weights take 4, 8 or 16 bits, and activations 8 or 16");
    return false;
}

static void release_tuner(shared_tuner *held) {
    g8_tuner_free(held->tuner);
    Py_DECREF(held->handle);
    PyMem_Free(held);
}

static void free_tuner(PyObject *capsule) {
    release_tuner(PyCapsule_GetPointer(capsule, TUNER));
}

static PyObject *wrap_tuner(PyObject *handle, unsigned methods, g8_hold_back hold_back) {
    const shared_observer *shared = PyCapsule_GetPointer(handle, OBSERVER);
    if (!shared)
        return NULL;
    shared_tuner *held = PyMem_Malloc(sizeof *held);
    if (!held)
        return PyErr_NoMemory();
    *held = (shared_tuner){NULL, shared, Py_NewRef(handle)};
    g8_error error;
    PyObject *capsule =
        g8_tuner_create(shared->observer, methods, hold_back, &held->tuner, &error) == G8_OK
            ? PyCapsule_New(held, TUNER, free_tuner)
            : g8_py_raise(&error);
    if (!capsule)
        release_tuner(held);
    return capsule;
}

/* (observer, methods, float32 [spans, 2], whether the loudest rows are held back too) */
static PyObject *new_tuner(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *handle, *table;
    unsigned methods;
    int loudest;
    Py_buffer view;
    g8_tensor spans;
    if (!PyArg_ParseTuple(arguments, "OIOp", &handle, &methods, &table, &loudest) ||
        !g8_py_borrow(table, G8_FLOAT32, "the spans", &view, &spans))
        return NULL;
    PyObject *capsule =
        wrap_tuner(handle, methods, (g8_hold_back){spans.data, g8_elements(&spans) / 2, loudest});
    PyBuffer_Release(&view);
    return capsule;
}

/* The arguments of `quantize` and `noise`. */
typedef struct parsed_job {
    g8_quantization job;
    g8_graph *graph; /* the job's */
    g8_sites sites;
    PyThread_type_lock lock; /* NULL without a tuner */
    g8_arena arena;
} parsed_job;

/* The weights' bits, the activations', whether it is static, and a reason. */
static bool read_request(PyObject *item, g8_arena *arena, g8_request *request) {
    int is_static;
    const char *reason;
    g8_error error;
    if (!PyArg_Parse(item, "(IIps)", &request->weights, &request->activations, &is_static, &reason))
        return false;
    if (request->weights != 32 && !check_bits(request->weights, request->activations))
        return false;
    request->is_static = is_static;
    request->reason = g8_arena_text(arena, reason, &error);
    return request->reason || g8_py_raise(&error);
}

/* (engine, a list with a request for each product, tuner or None). The caller frees the arena and
 * the graph. */
static bool parse_job(PyObject *arguments, parsed_job *parsed) {
    PyObject *engine, *requests, *capsule;
    int keeps_grids = 0;
    *parsed = (parsed_job){.arena = {.memory = g8_memory_from(NULL)}};
    if (!PyArg_ParseTuple(arguments, "O!O!O|p", g8_py.engine_type, &engine, &PyList_Type, &requests,
                          &capsule, &keeps_grids))
        return false;
    g8_quantization *job = &parsed->job;
    job->keeps_grids = keeps_grids;
    if (capsule != Py_None) {
        const shared_tuner *held = PyCapsule_GetPointer(capsule, TUNER);
        if (!held || held->shared->engine != engine) {
            PyErr_SetString(g8_py.error, "the tuner must be one of this engine");
            return false;
        }
        job->tuner = held->tuner;
        parsed->lock = held->shared->lock;
    }
    job->graph = parsed->graph = g8_py_copy_graph(engine);
    if (!job->graph)
        return false;
    job->kernels = ((g8_py_engine *)engine)->model->kernels;
    g8_error error;
    if (g8_find_sites(job->graph, &parsed->arena, &parsed->sites, &error) == G8_OK)
        job->requests =
            g8_arena_take(&parsed->arena, parsed->sites.count, sizeof(g8_request), &error);
    if (!job->requests) {
        g8_py_raise(&error);
        return false;
    }
    for (size_t site = 0; site < parsed->sites.count; site++) {
        PyObject *item = PyList_GetItem(requests, (Py_ssize_t)site);
        if (!item || !read_request(item, &parsed->arena, &job->requests[site]))
            return false;
    }
    return true;
}

static PyThreadState *enter_job(const parsed_job *parsed) {
    PyThreadState *saved = PyEval_SaveThread();
    if (parsed->lock)
        PyThread_acquire_lock(parsed->lock, WAIT_LOCK);
    return saved;
}

static void leave_job(const parsed_job *parsed, PyThreadState *saved) {
    if (parsed->lock)
        PyThread_release_lock(parsed->lock);
    PyEval_RestoreThread(saved);
}

static PyObject *list_warnings(const parsed_job *parsed) {
    PyObject *list = PyList_New(0);
    for (size_t site = 0; list && site < parsed->sites.count; site++) {
        const g8_request *request = &parsed->job.requests[site];
        if (!request->warning)
            continue;
        const g8_node *node = &parsed->job.graph->nodes[parsed->sites.items[site].node];
        PyObject *item = Py_BuildValue("NsO", g8_py_text(node->name), request->warning,
                                       request->stays_float ? Py_True : Py_False);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *run_quantization(const parsed_job *parsed) {
    g8_graph *graph;
    g8_error error;
    PyThreadState *saved = enter_job(parsed);
    const g8_status status = g8_quantize(&parsed->job, &graph, &error);
    leave_job(parsed, saved);
    PyObject *engine = status == G8_OK ? g8_py_wrap_graph(graph) : g8_py_raise(&error);
    return engine ? Py_BuildValue("NN", engine, list_warnings(parsed)) : NULL;
}

static PyObject *run_estimate(const parsed_job *parsed) {
    g8_tensor shares = {G8_FLOAT32, 1, {parsed->sites.count}, NULL};
    PyObject *array = g8_py_new_array(&shares);
    if (!array)
        return NULL;
    g8_error error;
    PyThreadState *saved = enter_job(parsed);
    const g8_status status = g8_estimate_quantization(&parsed->job, shares.data, &error);
    leave_job(parsed, saved);
    if (status == G8_OK)
        return array;
    Py_DECREF(array);
    return g8_py_raise(&error);
}

static PyObject *with_job(PyObject *arguments, PyObject *(*run)(const parsed_job *parsed)) {
    parsed_job parsed;
    PyObject *result = parse_job(arguments, &parsed) ? run(&parsed) : NULL;
    g8_arena_free(&parsed.arena);
    g8_graph_free(parsed.graph);
    return result;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_job(arguments, run_quantization);
}

static PyObject *noise(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return with_job(arguments, run_estimate);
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
    {"tuner", new_tuner, METH_VARARGS, NULL},
    {"quantize", quantize, METH_VARARGS, NULL},
    {"noise", noise, METH_VARARGS, NULL},
    {"round_weights", round_weights, METH_VARARGS, NULL},
    {"static_quantizer", static_quantizer, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int g8_py_add_quantizing(PyObject *submodule) {
    return PyModule_AddFunctions(submodule, FUNCTIONS);
}
