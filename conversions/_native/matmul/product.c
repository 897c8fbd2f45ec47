/* The Python face of matrix products. Its only caller is arithmetic/_native_engine.py. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "product.h"
#include "../runtime/threads.h"

/* The buffers that a call has borrowed: the sums, three for each factor, and the stop flag. */
typedef struct {
    Py_buffer views[8];
    int count;
} loans;

static Py_buffer *borrow(loans *l, PyObject *object, int flags) {
    return PyObject_GetBuffer(object, &l->views[l->count], flags) < 0 ? NULL
                                                                      : &l->views[l->count++];
}

static void describe(const Py_buffer *view, array *x) {
    x->data = view->buf;
    for (int axis = 0; axis < view->ndim; axis++) x->strides[axis] = view->strides[axis];
}

/* Reads (array, block), and checks that the array has a word for each of `rows` rows and every k.
 */
static int parse_blocked(loans *l, const job *j, PyObject *pair, size_t rows, blocked *x) {
    PyObject *object;
    Py_buffer *view;
    if (!PyArg_ParseTuple(pair, "On", &object, &x->block) ||
        !(view = borrow(l, object, PyBUF_STRIDES)))
        return 0;
    int fits = view->ndim == j->batch_axes + 2 && view->itemsize == 4 && x->block > 0 &&
               !memcmp(view->shape, j->batch_shape, (size_t)j->batch_axes * sizeof(size_t)) &&
               (size_t)view->shape[j->batch_axes] == rows &&
               (size_t)view->shape[j->batch_axes + 1] >= pieces(j->k, x->block);
    if (fits) describe(view, &x->array);
    else PyErr_SetString(PyExc_SystemError, "a factor's array does not fit the product");
    return fits;
}

static int parse_factor(loans *l, const job *j, PyObject *fields, size_t rows, factor *f) {
    PyObject *values, *extras, *chain_scales;
    return PyArg_ParseTuple(fields, "OOOii", &values, &extras, &chain_scales, &f->lowest,
                            &f->scale_lowest) &&
           parse_blocked(l, j, values, rows, &f->values) &&
           parse_blocked(l, j, extras, rows, &f->extras) &&
           parse_blocked(l, j, chain_scales, rows, &f->chain_scales);
}

static int parse_sums(loans *l, job *j, PyObject *sums) {
    Py_buffer *view = borrow(l, sums, PyBUF_STRIDES | PyBUF_WRITABLE);
    if (!view) return 0;
    if (view->ndim < 2 || view->itemsize != (j->unit.kind == DT_DOUBLE_FMA ? 8 : 4)) {
        PyErr_SetString(PyExc_SystemError, "the sums do not fit the unit");
        return 0;
    }
    j->batch_axes = view->ndim - 2;
    memcpy(j->batch_shape, view->shape, (size_t)j->batch_axes * sizeof(size_t));
    j->m = (size_t)view->shape[j->batch_axes], j->n = (size_t)view->shape[j->batch_axes + 1];
    describe(view, &j->sums);
    return 1;
}

static worker worker_for(const char *instruction_set) {
#ifdef __x86_64__
    if (!strcmp(instruction_set, "avx512")) return avx512_product;
    if (!strcmp(instruction_set, "avx2") && __builtin_cpu_supports("fma")) return avx2_product;
#endif
    return portable_product;
}

PyObject *multiply(PyObject *module, PyObject *args) {
    job j;
    loans l = {.count = 0};
    dt_unit *u = &j.unit;
    dt_schedule *s = &j.schedule;
    const char *instruction_set;
    size_t threads, result = NO_FAULT;
    PyObject *a, *b, *sums, *stop;
    Py_buffer *flag = NULL;
    if (PyArg_ParseTuple(args, "sn(iiiiiiiiiiiii)(KKKi)nOOO(nn)O", &instruction_set, &threads,
                         &u->kind, &u->terms, &u->group, &u->bits, &u->floor, &u->rounding,
                         &u->result_bits, &u->start, &u->flushes, &u->exponent_bits,
                         &u->mantissa_bits, &u->has_float_products, &u->is_quick, &s->depth,
                         &s->promote_every, &s->k_slice, &s->scale_order, &j.k, &a, &b, &sums,
                         &j.tile_m, &j.tile_n, &stop) &&
        parse_sums(&l, &j, sums) && parse_factor(&l, &j, a, j.m, &j.a) &&
        parse_factor(&l, &j, b, j.n, &j.b))
        flag = borrow(&l, stop, PyBUF_SIMPLE);
    if (flag) {
        size_t tasks = pieces(j.m, j.tile_m) * pieces(j.n, j.tile_n);
        for (int axis = 0; axis < j.batch_axes; axis++) tasks *= j.batch_shape[axis];
        j.stop = flag->buf;
        Py_BEGIN_ALLOW_THREADS result = run_job(worker_for(instruction_set), &j, tasks, threads);
        Py_END_ALLOW_THREADS
    }
    while (l.count) PyBuffer_Release(&l.views[--l.count]);
    if (!flag) return NULL;
    return result == NO_FAULT ? Py_NewRef(Py_None) : PyErr_NoMemory();
}
