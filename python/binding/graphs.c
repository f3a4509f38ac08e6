/* Between graphs and the nested lists of gate8/graph/__init__.py. */
#include "binding.h"

#include "graph/simplify/simplify.h"
#include "runtime/weight_copies.h"

typedef struct builder {
    g8_graph *graph;
    g8_arena arena; /* for what the graph copies */
    g8_error error;
    g8_port_kind kind;
} builder;

static bool succeeded(builder *build, g8_status status) {
    if (status != G8_OK)
        g8_py_raise(&build->error);
    return status == G8_OK;
}

static void *take(builder *build, PyObject *list, size_t size) {
    void *items = g8_arena_take(&build->arena, (size_t)PyList_Size(list), size, &build->error);
    return items ? items : g8_py_raise(&build->error);
}

static bool read_dtype(const char *name, const char *owner, g8_dtype *dtype) {
    for (*dtype = G8_FLOAT32; g8_dtype_name(*dtype); ++*dtype)
        if (!strcmp(g8_dtype_name(*dtype), name))
            return true;
    PyErr_Format(g8_py.error, "%s: gate8 does not support the dtype %s", owner, name);
    return false;
}

static bool read_rank(PyObject *shape, const char *owner, size_t *rank) {
    const Py_ssize_t count = PySequence_Size(shape);
    if (count > G8_MAX_RANK)
        PyErr_Format(g8_py.error, "%s: rank %zd is past the limit of %d", owner, count,
                     G8_MAX_RANK);
    *rank = (size_t)count;
    return !PyErr_Occurred();
}

static bool read_sizes(PyObject *shape, const char *owner, size_t *rank, size_t *sizes) {
    if (!read_rank(shape, owner, rank))
        return false;
    for (size_t axis = 0; axis < *rank && !PyErr_Occurred(); axis++) {
        PyObject *size = PySequence_GetItem(shape, (Py_ssize_t)axis);
        sizes[axis] = size ? (size_t)PyNumber_AsSsize_t(size, PyExc_OverflowError) : 0;
        Py_XDECREF(size);
    }
    return !PyErr_Occurred();
}

static bool add_value(builder *build, PyObject *value) {
    const char *name, *dtype;
    PyObject *constant, *shape, *data;
    g8_id id;
    if (!PyArg_ParseTuple(value, "sO", &name, &constant))
        return false;
    if (constant == Py_None)
        return succeeded(build, g8_graph_add_value(build->graph, name, &id, &build->error));
    g8_tensor tensor = {0};
    Py_buffer view;
    if (!PyArg_ParseTuple(constant, "sOO", &dtype, &shape, &data) ||
        !read_dtype(dtype, name, &tensor.dtype) ||
        !read_sizes(shape, name, &tensor.rank, tensor.shape) ||
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) != 0)
        return false;
    tensor.data = view.buf;
    const g8_status status =
        (size_t)view.len == g8_bytes(&tensor)
            ? g8_graph_add_constant(build->graph, name, &tensor, &id, &build->error)
            : g8_fail(&build->error, G8_ERROR_MODEL, "%s: %zd bytes do not fill the shape %s", name,
                      view.len, g8_shape_text(&tensor).text);
    PyBuffer_Release(&view);
    return succeeded(build, status);
}

static bool read_ids(builder *build, PyObject *list, g8_id **ids, size_t *count) {
    *ids = take(build, list, sizeof **ids);
    *count = (size_t)PyList_Size(list);
    for (size_t i = 0; *ids && i < *count; i++)
        (*ids)[i] = (g8_id)PyLong_AsLong(PyList_GetItem(list, (Py_ssize_t)i));
    return *ids && !PyErr_Occurred();
}

/* The attribute points into `pair`, or into the builder's arena. */
static bool read_attribute(builder *build, PyObject *pair, g8_attribute *attribute) {
    PyObject *value;
    if (!PyArg_ParseTuple(pair, "sO", &attribute->name, &value))
        return false;
    if (PyUnicode_Check(value)) {
        Py_ssize_t length = 0;
        attribute->data = PyUnicode_AsUTF8AndSize(value, &length);
        attribute->type = G8_TEXT;
        attribute->count = (size_t)length;
        return attribute->data != NULL;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_C_CONTIGUOUS) != 0)
        return false;
    attribute->type = view.itemsize == sizeof(float) ? G8_FLOATS : G8_INTS;
    attribute->count = (size_t)view.len / (attribute->type == G8_INTS ? 8 : 4);
    attribute->data = g8_arena_copy(&build->arena, view.buf, (size_t)view.len, 1, &build->error);
    PyBuffer_Release(&view);
    return succeeded(build, attribute->data ? G8_OK : G8_ERROR_MEMORY);
}

static bool add_node(builder *build, PyObject *description) {
    const char *op;
    PyObject *inputs, *outputs, *pairs;
    g8_node node = {0};
    if (!PyArg_ParseTuple(description, "ssO!O!O!I", &op, &node.name, &PyList_Type, &inputs,
                          &PyList_Type, &outputs, &PyList_Type, &pairs, &node.guard) ||
        !read_ids(build, inputs, &node.inputs, &node.input_count) ||
        !read_ids(build, outputs, &node.outputs, &node.output_count))
        return false;
    node.op = g8_find_op(op);
    if (!node.op) {
        PyErr_Format(g8_py.error, "%s: gate8 has no operator %s", node.name, op);
        return false;
    }
    g8_attribute *attributes = take(build, pairs, sizeof *attributes);
    node.attributes = (g8_attributes){attributes, (size_t)PyList_Size(pairs)};
    for (size_t i = 0; attributes && i < node.attributes.count; i++)
        if (!read_attribute(build, PyList_GetItem(pairs, (Py_ssize_t)i), &attributes[i]))
            return false;
    g8_graph *graph = build->graph;
    return attributes &&
           succeeded(build, g8_graph_insert_node(graph, graph->node_count, &node, &build->error));
}

/* Axis names point into `shape`, which must be a tuple or a list. */
static bool read_declared_shape(PyObject *shape, g8_port *port) {
    port->rank = G8_ANY_RANK;
    if (shape == Py_None)
        return true;
    if (!read_rank(shape, port->name, &port->rank))
        return false;
    for (size_t axis = 0; axis < port->rank && !PyErr_Occurred(); axis++) {
        PyObject *size = PyList_Check(shape) ? PyList_GetItem(shape, (Py_ssize_t)axis)
                                             : PyTuple_GetItem(shape, (Py_ssize_t)axis);
        port->shape[axis] = G8_FREE;
        if (size && PyUnicode_Check(size))
            port->axis_names[axis] = PyUnicode_AsUTF8AndSize(size, NULL);
        else if (size && size != Py_None)
            port->shape[axis] = PyNumber_AsSsize_t(size, PyExc_OverflowError);
    }
    return !PyErr_Occurred();
}

static bool add_port(builder *build, PyObject *description) {
    g8_binding binding = {0};
    g8_port *port = &binding.port;
    const char *dtype;
    PyObject *shape, *example;
    int optional;
    size_t rank;
    if (!PyArg_ParseTuple(description, "ssOpOIII", &port->name, &dtype, &shape, &optional, &example,
                          &binding.value, &binding.next, &binding.initial) ||
        !read_dtype(dtype, port->name, &port->dtype) || !read_declared_shape(shape, port) ||
        (example != Py_None && !read_sizes(example, port->name, &rank, binding.example)))
        return false;
    port->optional = optional;
    return succeeded(build, g8_graph_add_port(build->graph, build->kind, &binding, &build->error));
}

static bool add_each(builder *build, PyObject *list, bool (*add)(builder *, PyObject *)) {
    const Py_ssize_t count = PyList_Size(list);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!add(build, PyList_GetItem(list, i)))
            return false;
    return count >= 0;
}

static bool simplify(builder *build) {
    PyThreadState *thread = PyEval_SaveThread();
    g8_status status = g8_graph_validate(build->graph, &build->error);
    if (status == G8_OK)
        status = g8_simplify(build->graph, &build->error);
    PyEval_RestoreThread(thread);
    return succeeded(build, status);
}

PyObject *g8_py_build(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *values, *nodes, *ports[3];
    int simplifies;
    if (!PyArg_ParseTuple(arguments, "OO(OOO)p", &values, &nodes, &ports[0], &ports[1], &ports[2],
                          &simplifies))
        return NULL;
    builder build = {.arena = {.memory = g8_memory_from(NULL)}};
    bool built =
        succeeded(&build, g8_graph_create(&build.arena.memory, &build.graph, &build.error)) &&
        add_each(&build, values, add_value) &&
        PyList_SetSlice(values, 0, PY_SSIZE_T_MAX, NULL) == 0 && add_each(&build, nodes, add_node);
    for (build.kind = G8_INPUT; built && build.kind <= G8_STATE; build.kind++)
        built = add_each(&build, ports[build.kind], add_port);
    built = built && (!simplifies || simplify(&build));
    g8_arena_free(&build.arena);
    if (built)
        return g8_py_wrap_graph(build.graph);
    g8_graph_free(build.graph);
    return NULL;
}

static PyObject *id_at(const void *ids, size_t index) {
    return PyLong_FromLong((int32_t)((const g8_id *)ids)[index]);
}

static PyObject *name_at(const void *values, size_t index) {
    return Py_BuildValue("NO", g8_py_text(((const g8_value *)values)[index].name), Py_None);
}

static PyObject *value_at(const void *values, size_t index) {
    const g8_value *value = (const g8_value *)values + index;
    if (!value->constant.data)
        return name_at(values, index);
    return Py_BuildValue("N(sNN)", g8_py_text(value->name), g8_dtype_name(value->constant.dtype),
                         g8_py_shape(&value->constant), g8_py_copy_array(&value->constant));
}

static PyObject *name_or_metadata_at(const void *values, size_t index) {
    const bool is_metadata = !strcmp(((const g8_value *)values)[index].name, G8_METADATA_NAME);
    return is_metadata ? value_at(values, index) : name_at(values, index);
}

static PyObject *attribute_at(const void *attributes, size_t index) {
    const g8_attribute *attribute = (const g8_attribute *)attributes + index;
    const g8_tensor list = {attribute->type == G8_INTS ? G8_INT64 : G8_FLOAT32,
                            1,
                            {attribute->count},
                            (void *)attribute->data};
    return Py_BuildValue("sN", attribute->name,
                         attribute->type == G8_TEXT ? g8_py_text(attribute->data)
                                                    : g8_py_copy_array(&list));
}

static PyObject *node_at(const void *nodes, size_t index) {
    const g8_node *node = (const g8_node *)nodes + index;
    return Py_BuildValue("sNNNNi", node->op->name, g8_py_text(node->name),
                         g8_py_list(node->input_count, id_at, node->inputs),
                         g8_py_list(node->output_count, id_at, node->outputs),
                         g8_py_list(node->attributes.count, attribute_at, node->attributes.items),
                         (int32_t)node->guard);
}

static PyObject *size_at(const void *context, size_t axis) {
    const g8_port *port = context;
    if (port->shape[axis] != G8_FREE)
        return PyLong_FromLongLong(port->shape[axis]);
    return *port->axis_names[axis] ? g8_py_text(port->axis_names[axis]) : Py_NewRef(Py_None);
}

static PyObject *declared_shape(const g8_port *port) {
    if (port->rank == G8_ANY_RANK)
        Py_RETURN_NONE;
    PyObject *sizes = g8_py_list(port->rank, size_at, port);
    PyObject *shape = sizes ? PyList_AsTuple(sizes) : NULL;
    Py_XDECREF(sizes);
    return shape;
}

static PyObject *example_shape(const g8_binding *binding) {
    if (binding->port.rank == G8_ANY_RANK || !binding->example[0])
        Py_RETURN_NONE;
    g8_tensor example = {.rank = binding->port.rank};
    memcpy(example.shape, binding->example, sizeof example.shape);
    return g8_py_shape(&example);
}

static PyObject *port_at(const void *bindings, size_t index) {
    const g8_binding *binding = (const g8_binding *)bindings + index;
    const g8_port *port = &binding->port;
    return Py_BuildValue("NsNNNiii", g8_py_text(port->name), g8_dtype_name(port->dtype),
                         declared_shape(port), PyBool_FromLong(port->optional),
                         example_shape(binding), (int32_t)binding->value, (int32_t)binding->next,
                         (int32_t)binding->initial);
}

static PyObject *ports_at(const void *context, size_t kind) {
    const g8_graph *graph = context;
    return g8_py_list(graph->port_count[kind], port_at, graph->ports[kind]);
}

g8_graph *g8_py_copy_graph(PyObject *engine) {
    g8_graph *graph;
    g8_error error;
    if (g8_model_copy_graph(((g8_py_engine *)engine)->model, &graph, &error) != G8_OK)
        g8_py_raise(&error);
    return graph;
}

static PyObject *describe(const g8_graph *graph, PyObject *(*value)(const void *, size_t)) {
    return Py_BuildValue("NNN", g8_py_list(graph->value_count, value, graph->values),
                         g8_py_list(graph->node_count, node_at, graph->nodes),
                         g8_py_list(3, ports_at, graph));
}

PyObject *g8_py_describe(PyObject *engine, PyObject *with_constants) {
    if (with_constants != Py_True)
        return describe(((g8_py_engine *)engine)->model->graph, name_or_metadata_at);
    g8_graph *graph = g8_py_copy_graph(engine);
    PyObject *description = graph ? describe(graph, value_at) : NULL;
    g8_graph_free(graph);
    return description;
}
