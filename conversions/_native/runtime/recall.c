/* Shortcuts for calls of `encode` and `decode` that repeat. Checking options and planning take
 * Python several times as long as converting a small array, so a call that went well leaves a
 * function here, which does the same for any contiguous array of that type and shape.
 *
 * A call's key is made of its whole argument tuple and keyword dict, so no option can be left out.
 * Arguments are compared by identity: that is quicker than hashing, and never takes 1 for True. */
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
#define MAX_WORDS 48

/* The addresses of a call's arguments, with the dtype and shape in place of the array. */
typedef struct {
    size_t count, words[MAX_WORDS];
} key;

/* `arguments` keeps alive all that the key points to, so that no other object gets those addresses. */
typedef struct {
    key key;
    PyObject *arguments, *shortcut;
} slot;

static slot slots[1 << SLOT_BITS];

/* What `recall` and `remember` are given. The first positional argument is the array. */
enum { FUNCTION, INSTRUCTION_SET, POSITIONAL, KEYWORDS, SHORTCUT };

/* Fills in the key of a call and gives its slot, or NULL if it can have no shortcut. */
static slot *find(PyObject *const *call, key *k) {
    Py_ssize_t positional = PyTuple_Size(call[POSITIONAL]), keywords = PyDict_Size(call[KEYWORDS]);
    const ndarray *a = positional > 0 ? (ndarray *)PyTuple_GetItem(call[POSITIONAL], 0) : NULL;
    if (!a || Py_TYPE((PyObject *)a) != array_type || (a->flags & DENSE) != DENSE ||
        4 + positional + 2 * keywords + a->rank > MAX_WORDS)
        return NULL;
    size_t *word = k->words, hash = 0;
    *word++ = (size_t)call[FUNCTION], *word++ = (size_t)call[INSTRUCTION_SET];
    *word++ = (size_t)a->dtype, *word++ = (size_t)a->rank, *word++ = (size_t)positional;
    for (int axis = 0; axis < a->rank; axis++) *word++ = (size_t)a->shape[axis];
    for (Py_ssize_t i = 1; i < positional; i++) *word++ = (size_t)PyTuple_GetItem(call[POSITIONAL], i);
    PyObject *name, *value;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(call[KEYWORDS], &at, &name, &value);)
        *word++ = (size_t)name, *word++ = (size_t)value;
    k->count = (size_t)(word - k->words);
    while (word > k->words) hash = hash * 33 + *--word;
    return &slots[(uint64_t)hash * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS)];
}

/* The result of a call that has a shortcut, or None. */
PyObject *recall(PyObject *module, PyObject *const *call, Py_ssize_t count) {
    key k;
    slot *s = count == SHORTCUT ? find(call, &k) : NULL;
    if (!s || memcmp(&s->key, &k, (1 + k.count) * sizeof k.count)) Py_RETURN_NONE;
    PyObject *shortcut = Py_NewRef(s->shortcut); /* another thread may take the slot meanwhile */
    PyObject *result = PyObject_CallFunctionObjArgs(shortcut, PyTuple_GetItem(call[POSITIONAL], 0), NULL);
    Py_DECREF(shortcut);
    return result;
}

PyObject *remember(PyObject *module, PyObject *const *call, Py_ssize_t count) {
    key k;
    slot *s = count == SHORTCUT + 1 ? find(call, &k) : NULL;
    if (!s) Py_RETURN_NONE;
    PyObject *arguments = Py_BuildValue("OOONN", call[FUNCTION], call[INSTRUCTION_SET],
                                        ((ndarray *)PyTuple_GetItem(call[POSITIONAL], 0))->dtype,
                                        PyTuple_GetSlice(call[POSITIONAL], 1, MAX_WORDS),
                                        PyDict_Copy(call[KEYWORDS]));
    if (!arguments) return NULL;
    slot old = *s;
    *s = (slot){k, arguments, Py_NewRef(call[SHORTCUT])};
    Py_XDECREF(old.arguments); /* last, since a finalizer may call back */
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

/* Gives None if a value is refused. Python then makes the call again, to say which and why. */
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
