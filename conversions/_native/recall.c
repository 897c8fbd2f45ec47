/* Shortcuts for calls that repeat. Checking options and planning take Python several times as long
 * as converting a small array, so a call that went well leaves a function here, which does the same
 * for any array of that type and shape.
 *
 * Options are compared by identity. That is quicker than hashing them, and never takes 1 for True. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <string.h>

#define SLOT_BITS 8
#define MAX_OPTIONS 20

typedef struct {
    Py_ssize_t count;
    PyObject *options[MAX_OPTIONS], *dtype, *shape;
} key;

/* A slot keeps the tuple of options alive, so that no other objects can get their addresses. */
typedef struct {
    key key;
    PyObject *options, *shortcut;
} slot;

static slot slots[1 << SLOT_BITS];
static PyObject *array_type, *dtype_name, *shape_name; /* set by the first `remember` */

static void release(key *k) {
    Py_XDECREF(k->dtype);
    Py_XDECREF(k->shape);
}

/* Fills in the key of an array and a tuple of options, and gives its slot. */
static slot *find(PyObject *array, PyObject *options, key *k) {
    k->count = PyTuple_Size(options);
    if (k->count > MAX_OPTIONS) PyErr_SetString(PyExc_SystemError, "too many options");
    if ((size_t)k->count > MAX_OPTIONS || !(k->dtype = PyObject_GetAttr(array, dtype_name))) return NULL;
    if (!(k->shape = PyObject_GetAttr(array, shape_name))) return release(k), NULL;
    uint64_t hash = (uint64_t)PyObject_Hash(k->shape) + (uintptr_t)k->dtype;
    for (Py_ssize_t i = 0; i < k->count; i++)
        hash = hash * 31 + (uintptr_t)(k->options[i] = PyTuple_GetItem(options, i));
    return &slots[hash * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS)];
}

PyObject *recall(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || (PyObject *)Py_TYPE(args[0]) != array_type) Py_RETURN_NONE;
    key k;
    slot *s = find(args[0], args[1], &k);
    if (!s) return NULL;
    int is_known = s->key.dtype == k.dtype && s->key.count == k.count &&
                   !memcmp(s->key.options, k.options, (size_t)k.count * sizeof *k.options) &&
                   PyObject_RichCompareBool(s->key.shape, k.shape, Py_EQ) == 1;
    PyObject *shortcut = is_known ? Py_NewRef(s->shortcut) : NULL;
    release(&k);
    if (!shortcut) Py_RETURN_NONE;
    PyObject *result = PyObject_CallFunctionObjArgs(shortcut, args[0], NULL);
    Py_DECREF(shortcut);
    return result;
}

PyObject *remember(PyObject *module, PyObject *args) {
    slot new, *s;
    PyObject *array;
    if (!PyArg_ParseTuple(args, "OOO", &new.shortcut, &array, &new.options)) return NULL;
    if (!array_type) {
        dtype_name = PyUnicode_InternFromString("dtype"), shape_name = PyUnicode_InternFromString("shape");
        if (!dtype_name || !shape_name) return NULL;
        array_type = Py_NewRef((PyObject *)Py_TYPE(array));
    }
    if (!(s = find(array, new.options, &new.key))) return NULL;
    Py_INCREF(new.shortcut);
    Py_INCREF(new.options);
    slot old = *s;
    *s = new;
    release(&old.key); /* last, since a finalizer may call back */
    Py_XDECREF(old.options);
    Py_XDECREF(old.shortcut);
    Py_RETURN_NONE;
}
