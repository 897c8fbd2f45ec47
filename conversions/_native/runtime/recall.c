/* Shortcuts for calls that repeat. Checking options and planning take Python several times as long
 * as converting a small array, so a call that went well leaves a function here, which does the same
 * for any contiguous array of that type and shape.
 *
 * Options are compared by identity. That is quicker than hashing them, and never takes 1 for True. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "jobs.h"
#include "threads.h"

/* ---- The little that is needed of NumPy's binary interface. Going by Python's buffers and
 * attributes would double a small call's time, and NumPy's headers would be needed to build. ---- */

#define NEWEST_ABI 0x02000000
#define DENSE 0x101 /* the flags of an array that is C-contiguous and aligned */

typedef struct {
    PyObject_HEAD
    uint8_t *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} ndarray;

static PyTypeObject *array_type; /* NULL under a newer NumPy, where no call has a shortcut */
static ndarray *(*new_array)(PyTypeObject *, PyObject *dtype, int rank, const Py_ssize_t *shape,
                             void *strides, void *data, int flags, void *owner);

PyObject *use_numpy(PyObject *module, PyObject *capsule) {
    void **table = PyCapsule_GetPointer(capsule, NULL);
    if (!table) return NULL;
    if (((unsigned (*)(void))table[0])() <= NEWEST_ABI) array_type = table[2], new_array = table[94];
    Py_RETURN_NONE;
}

/* ---- The table ---- */

#define SLOT_BITS 8
#define MAX_WORDS 32

/* The addresses of an array's dtype and of the options, then the array's shape. */
typedef struct {
    size_t count, words[MAX_WORDS];
} key;

/* A slot keeps its dtype and options alive, so that no other objects can get their addresses. */
typedef struct {
    key key;
    PyObject *dtype, *options, *shortcut;
} slot;

static slot slots[1 << SLOT_BITS];

/* Fills in the key of a call and gives its slot, or NULL if it can have no shortcut. */
static slot *find(PyObject *values, PyObject *options, key *k) {
    const ndarray *a = (ndarray *)values;
    if (Py_TYPE(values) != array_type || (a->flags & DENSE) != DENSE || !PyTuple_CheckExact(options) ||
        1 + Py_SIZE(options) + a->rank > MAX_WORDS)
        return NULL;
    size_t count = 0, hash = 0;
    k->words[count++] = (size_t)a->dtype;
    for (Py_ssize_t i = 0; i < Py_SIZE(options); i++) k->words[count++] = (size_t)PyTuple_GetItem(options, i);
    for (int axis = 0; axis < a->rank; axis++) k->words[count++] = (size_t)a->shape[axis];
    for (k->count = count; count; count--) hash = hash * 33 + k->words[count - 1];
    return &slots[(uint64_t)hash * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS)];
}

PyObject *recall(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    key k;
    slot *s = count == 2 ? find(args[0], args[1], &k) : NULL;
    if (!s || memcmp(&s->key, &k, (1 + k.count) * sizeof k.count)) Py_RETURN_NONE;
    PyObject *shortcut = Py_NewRef(s->shortcut); /* another thread may take the slot meanwhile */
    PyObject *result = PyObject_CallFunctionObjArgs(shortcut, args[0], NULL);
    Py_DECREF(shortcut);
    return result;
}

PyObject *remember(PyObject *module, PyObject *args) {
    key k;
    PyObject *shortcut, *values, *options;
    if (!PyArg_ParseTuple(args, "OOO", &shortcut, &values, &options)) return NULL;
    slot *s = find(values, options, &k);
    if (!s) Py_RETURN_NONE;
    slot old = *s;
    *s = (slot){k, Py_NewRef(((ndarray *)values)->dtype), Py_NewRef(options), Py_NewRef(shortcut)};
    Py_XDECREF(old.dtype); /* last, since a finalizer may call back */
    Py_XDECREF(old.options);
    Py_XDECREF(old.shortcut);
    Py_RETURN_NONE;
}

/* ---- The shortcut of a conversion ---- */

typedef struct {
    job job;
    worker work;
    size_t tasks;
    int rank; /* and shape, of the result */
    Py_ssize_t shape[MAX_WORDS];
} conversion;

/* Gives None at a fault, which the whole way then explains. */
static PyObject *convert_again(PyObject *saved, PyObject *values) {
    const conversion *c = (conversion *)PyBytes_AsString(PyTuple_GetItem(saved, 0));
    PyObject *dtype = PyTuple_GetItem(saved, 1), *team = PyTuple_GetItem(saved, 2);
    size_t threads = 1, fault;
    if (team != Py_None) {
        PyObject *count = PyObject_CallNoArgs(team);
        if (!count) return NULL;
        threads = PyLong_AsSize_t(count);
        Py_DECREF(count);
    }
    ndarray *result = new_array(array_type, Py_NewRef(dtype), c->rank, c->shape, NULL, NULL, 0, NULL);
    if (!result) return NULL;
    job j = c->job;
    j.source.data = ((ndarray *)values)->data, j.target.data = result->data;
    PyThreadState *thread = j.rows * j.columns > TILE ? PyEval_SaveThread() : NULL;
    fault = run_job(c->work, &j, c->tasks, threads);
    if (thread) PyEval_RestoreThread(thread);
    if (fault == NO_FAULT) return (PyObject *)result;
    Py_DECREF(result);
    Py_RETURN_NONE;
}

/* A function that runs a job on other values, into a new array like `result`. Or None. */
PyObject *shortcut_for(const job *j, worker work, size_t tasks, PyObject *team, PyObject *result) {
    static PyMethodDef definition = {"convert_again", convert_again, METH_O, NULL};
    const ndarray *a = (ndarray *)result;
    if (Py_TYPE(result) != array_type || a->rank > MAX_WORDS) Py_RETURN_NONE;
    conversion c = {*j, work, tasks, a->rank};
    for (int axis = 0; axis < a->rank; axis++) c.shape[axis] = a->shape[axis];
    PyObject *saved = Py_BuildValue("NOO", PyBytes_FromStringAndSize((char *)&c, sizeof c), a->dtype, team);
    PyObject *shortcut = saved ? PyCFunction_New(&definition, saved) : NULL;
    Py_XDECREF(saved);
    return shortcut;
}
