/* The tensors of one call, and the buffers of Python's that they lie in. */
#ifndef G8_BINDING_BORROWED_BUFFERS_H
#define G8_BINDING_BORROWED_BUFFERS_H

#include "binding.h"

enum { FEW = 8 };

/* A few need no allocation. */
typedef struct borrowed_buffers {
    g8_tensor *tensors;
    Py_buffer *views;
    size_t count; /* that are borrowed so far */
    g8_tensor few_tensors[FEW];
    Py_buffer few_views[FEW];
} borrowed_buffers;

static inline bool init_buffers(borrowed_buffers *all, size_t capacity) {
    all->count = 0;
    all->tensors = all->few_tensors;
    all->views = all->few_views;
    if (capacity <= FEW)
        return true;
    g8_tensor *tensors = PyMem_Calloc(capacity, sizeof(g8_tensor) + sizeof(Py_buffer));
    if (!tensors) {
        PyErr_NoMemory();
        return false;
    }
    all->tensors = tensors;
    all->views = (Py_buffer *)(tensors + capacity);
    return true;
}

static inline void release_buffers(borrowed_buffers *all) {
    for (size_t i = 0; i < all->count; i++)
        if (all->views[i].obj)
            PyBuffer_Release(&all->views[i]);
    if (all->tensors != all->few_tensors)
        PyMem_Free(all->tensors);
}

static inline bool borrow_one(borrowed_buffers *all, const g8_port *port, PyObject *object) {
    all->views[all->count].obj = NULL;
    all->tensors[all->count] = (g8_tensor){0};
    if (object != Py_None && !g8_py_borrow(object, port->dtype, port->name, &all->views[all->count],
                                           &all->tensors[all->count]))
        return false;
    all->count++;
    return true;
}

static inline bool check_count(const g8_model *model, g8_port_kind kind, Py_ssize_t count) {
    if (count >= 0 && (size_t)count != g8_model_count(model, kind))
        PyErr_Format(g8_py.error, "the model has %zu %s, not %zd", g8_model_count(model, kind),
                     kind == G8_INPUT ? "inputs" : "pieces of state", count);
    return (size_t)count == g8_model_count(model, kind);
}

static inline bool borrow_all(borrowed_buffers *all, const g8_model *model, g8_port_kind kind,
                              PyObject *const *objects, Py_ssize_t count) {
    if (!check_count(model, kind, count))
        return false;
    for (size_t i = 0; i < (size_t)count; i++)
        if (!borrow_one(all, g8_model_port(model, kind, i), objects[i]))
            return false;
    return true;
}

#endif
