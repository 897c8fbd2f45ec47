/* The Python face of the native engine. Its only caller is __init__.py; see _loops.pyi. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "jobs.h"
#include "threads.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the native engine needs a little-endian processor"
#endif

static struct {
    const char *name;
    const workers *workers;
} available[3]; /* best first */
static size_t available_count;

static void offer(const char *name, const workers *w) {
    available[available_count].name = name;
    available[available_count++].workers = w;
}

static void find_instruction_sets(void) {
    available_count = 0;
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    if (HAS("avx2") && HAS("bmi2")) {
        if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl"))
            offer("avx512", &avx512_workers);
        offer("avx2", &avx2_workers);
    }
#endif
    offer("portable", &portable_workers);
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New((Py_ssize_t)available_count);
    for (size_t i = 0; names && i < available_count; i++)
        PyTuple_SetItem(names, (Py_ssize_t)i, PyUnicode_FromString(available[i].name));
    return names;
}

/* ---- Jobs are prepared once and kept by Python as bytes ---- */

static int parse_format(PyObject *fields, void *out) {
    dt_format *f = out;
    unsigned long long codes[3];
    if (!PyArg_ParseTuple(fields, "iiiiiiiKKK", &f->family, &f->bits, &f->mantissa_bits, &f->bias,
                          &f->is_signed, &f->has_negative_zero, &f->keeps_payload, &codes[0],
                          &codes[1], &codes[2]))
        return 0;
    f->max_code = codes[0], f->inf_code = codes[1], f->nan_code = codes[2];
    return 1;
}

static PyObject *prepare(PyObject *module, PyObject *args) {
    job j = {0};
    plan *p = &j.plan;
    PyObject *steps;
    if (!PyArg_ParseTuple(args, "O&iiO!", parse_format, &p->source, &j.source.width,
                          &j.target.width, &PyTuple_Type, &steps))
        return NULL;
    for (; p->step_count < 2 && p->step_count < PyTuple_Size(steps); p->step_count++) {
        step *s = &p->steps[p->step_count];
        dt_format to;
        int rounding, saturate, on_nan;
        if (!PyArg_ParseTuple(PyTuple_GetItem(steps, p->step_count), "O&ipip", parse_format, &to,
                              &rounding, &saturate, &on_nan, &s->decodes))
            return NULL;
        s->rule = dt_make_rule(to, rounding, saturate, on_nan);
    }
    return PyBytes_FromStringAndSize((char *)&j, sizeof j);
}

/* ---- Running ---- */

typedef struct {
    job job;
    const workers *workers;
    size_t threads;
    Py_buffer views[4];
    int view_count;
} call;

static int fail(const char *message) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, message);
    return 0;
}

/* Borrows an array as `rows` rows, and checks that each holds `lanes` aligned lanes. */
static int borrow(call *c, PyObject *array, int flags, stream *s, size_t rows, size_t lanes) {
    Py_buffer *view = &c->views[c->view_count];
    if (PyObject_GetBuffer(array, view, flags) < 0) return 0;
    c->view_count++;
    s->data = view->buf;
    s->row_bytes = rows ? (size_t)view->len / rows : 0;
    size_t alignment = s->width >= 16 && !(s->width & (s->width - 1)) ? (size_t)s->width / 8 : 1;
    if (rows && lanes && (s->row_bytes < pieces(lanes * (size_t)s->width, 8) ||
                          ((uintptr_t)s->data | s->row_bytes) % alignment))
        return fail("an array is too short or misaligned");
    return 1;
}

/* The arguments that all jobs start with: job, set, threads, source, target, rows, columns, seed,
 * first index and random bits. */
#define COMMON_ARGUMENTS 10
static int begin(call *c, PyObject *const *args) {
    job *j = &c->job;
    c->view_count = 0;
    if (PyBytes_Size(args[0]) != sizeof *j) return fail("not a prepared job");
    memcpy(j, PyBytes_AsString(args[0]), sizeof *j);
    c->workers = available[least(PyLong_AsSize_t(args[1]), available_count - 1)].workers;
    c->threads = PyLong_AsSize_t(args[2]);
    j->rows = PyLong_AsSize_t(args[5]);
    j->columns = PyLong_AsSize_t(args[6]);
    j->key = dt_key(PyLong_AsUnsignedLongLongMask(args[7]));
    j->first_index = PyLong_AsUnsignedLongLongMask(args[8]);
    if (PyErr_Occurred() || !borrow(c, args[3], PyBUF_SIMPLE, &j->source, j->rows, j->columns))
        return 0;
    if (args[4] != Py_None && !borrow(c, args[4], PyBUF_WRITABLE, &j->target, j->rows, j->columns))
        return 0;
    if (args[9] != Py_None) {
        stream random = {NULL, 0, 32};
        if (!borrow(c, args[9], PyBUF_SIMPLE, &random, j->rows, j->columns)) return 0;
        j->random = (const dt_u32 *)random.data;
    }
    return 1;
}

/* Runs the job unless `work` is NULL, and gives the workers' result, with -1 for NO_FAULT. */
static PyObject *finish(call *c, worker work, size_t tasks) {
    size_t result = NO_FAULT;
    if (work && c->job.rows * c->job.columns <= TILE) {
        result = run_job(work, &c->job, tasks, 1);
    } else if (work) {
        Py_BEGIN_ALLOW_THREADS
        result = run_job(work, &c->job, tasks, c->threads);
        Py_END_ALLOW_THREADS
    }
    while (c->view_count) PyBuffer_Release(&c->views[--c->view_count]);
    return work ? PyLong_FromSsize_t((Py_ssize_t)result) : NULL;
}

static PyObject *convert(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    call c;
    if (count != COMMON_ARGUMENTS) return fail("wrong number of arguments"), NULL;
    if (!begin(&c, args)) return finish(&c, NULL, 0);
    worker work = args[4] == Py_None ? c.workers->largest : c.workers->convert;
    return finish(&c, work, c.job.rows * pieces(c.job.columns, TILE));
}

static PyObject *scale(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    call c;
    job *j = &c.job;
    dt_format element, scale_format;
    int quantizes, method, rounding;
    unsigned global_scale;
    Py_ssize_t batch_rows, block_rows, block_columns;
    PyObject *scales;
    if (count != COMMON_ARGUMENTS + 1) return fail("wrong number of arguments"), NULL;
    if (!begin(&c, args) ||
        !PyArg_ParseTuple(args[COMMON_ARGUMENTS], "pOiO&O&iIinnn", &quantizes, &scales,
                          &j->scales.width, parse_format, &element, parse_format, &scale_format,
                          &method, &global_scale, &rounding, &batch_rows, &block_rows, &block_columns))
        return finish(&c, NULL, 0);
    dt_fill_blocks(&j->blocks, element, scale_format, method, rounding, global_scale);
    if (!quantizes) j->plan.source = j->blocks.element.format;
    j->batch_rows = (size_t)batch_rows, j->block_rows = (size_t)block_rows;
    j->span = j->block_columns = (size_t)block_columns;
    while (j->span % 8) j->span *= 2;
    if (j->span < TILE) j->span *= TILE / j->span;
    size_t bands = j->rows / j->batch_rows * pieces(j->batch_rows, j->block_rows);
    if (!borrow(&c, scales, quantizes ? PyBUF_WRITABLE : PyBUF_SIMPLE, &j->scales, bands,
                pieces(j->columns, j->block_columns)))
        return finish(&c, NULL, 0);
    return finish(&c, quantizes ? c.workers->quantize : c.workers->dequantize,
                  bands * pieces(j->columns, j->span));
}

PyObject *multiply(PyObject *module, PyObject *args); /* in product.c */

static PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"convert", (PyCFunction)(void (*)(void))convert, METH_FASTCALL, NULL},
    {"scale", (PyCFunction)(void (*)(void))scale, METH_FASTCALL, NULL},
    {"multiply", multiply, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_methods = methods};

PyMODINIT_FUNC PyInit__loops(void) {
    find_instruction_sets();
    return PyModule_Create(&definition);
}
