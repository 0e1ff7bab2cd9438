/* The Python module around descent.h. It checks its arrays, and then works without Python's lock. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "descent.h"

enum { FORMS, START, NUDGE, INPUTS, ROWS, LABELS, PULLS, SHIFT, ORIGIN, RESULT, ARRAYS };
enum { LARGEST = 1 << 24, LONGEST_SIDE = 1 << 12 };

static int within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

static int is_sound(Form form, int64_t parameters) {
    if (!within(form.units, 1, LARGEST) || !within(form.features, 1, LARGEST)) return 0;
    if (!within(form.window, 0, STRIP) || !within(form.padding, 0, form.window)) return 0;
    if (form.window) {
        if (!within(form.height, 1, LONGEST_SIDE) || !within(form.width, 1, LONGEST_SIDE)) return 0;
        const Extent x = extent_of(form);
        if (x.rows < 1 || x.columns < 1 || x.pixels > LARGEST) return 0;
    }
    return within(form.weights_at, 0, parameters - form.units * weights_of(form))
        && (form.biases_at == -1 || within(form.biases_at, 0, parameters - form.units));
}

static int follows(Form form, Form before) {
    if (!before.window) return !form.window && form.features == before.units;
    const Extent x = extent_of(before);
    if (!form.window) return form.features == before.units * x.rows * x.columns;
    return form.features == before.units && form.height == x.rows && form.width == x.columns;
}

/* Returns 0 unless the arrays fit each other, so that no index can point outside one. */
static int lay_out(Descent *work, const Py_buffer *arrays) {
    const Form *forms = arrays[FORMS].buf;
    const int64_t places = arrays[ROWS].len / sizeof(int64_t), bytes = sizeof(float), model = arrays[START].len;
    work->depth = arrays[FORMS].len / sizeof(Form);
    if (!within(work->depth, 1, DEEPEST) || !within(work->batch, 1, places) || forms[work->depth - 1].window) return 0;
    EACH(d, work->depth) {
        if (!is_sound(forms[d], model / bytes) || (d && !follows(forms[d], forms[d - 1]))) return 0;
        work->layers[d] = layer_of(forms[d]);
    }
    const int64_t outputs = forms[work->depth - 1].units, examples = arrays[INPUTS].len / bytes / inputs_of(*forms);
    work->layers[work->depth] = (Layer){{.features = outputs}, padded(outputs, LINE)};
    work->steps = places / work->batch;
    work->start = arrays[START].buf, work->nudge = arrays[NUDGE].buf, work->origin = arrays[ORIGIN].buf;
    work->result = arrays[RESULT].buf;
    work->examples = arrays[INPUTS].buf, work->rows = arrays[ROWS].buf, work->shift = arrays[SHIFT].buf;
    work->labels = arrays[LABELS].buf, work->pulls = arrays[PULLS].buf;
    EACH(place, places) if (!within(work->rows[place], 0, examples - 1)) return 0;
    return arrays[ORIGIN].len == model && arrays[RESULT].len == model && (!work->nudge || arrays[NUDGE].len == model)
        && arrays[LABELS].len == places * bytes && arrays[PULLS].len == places * bytes
        && (!work->shift || arrays[SHIFT].len == outputs * bytes);
}

static PyObject *descend(PyObject *module, PyObject *arguments) {
    Py_buffer a[ARRAYS];
    Descent work;
    long long batch;
    int has_memory = 1;
    if (!PyArg_ParseTuple(arguments, "y*y*z*y*y*y*y*z*y*w*Lp", &a[FORMS], &a[START], &a[NUDGE], &a[INPUTS], &a[ROWS],
                          &a[LABELS], &a[PULLS], &a[SHIFT], &a[ORIGIN], &a[RESULT], &batch, &work.regression))
        return NULL;
    work.batch = batch;
    const int fits = lay_out(&work, a);
    Py_BEGIN_ALLOW_THREADS
    if (fits) has_memory = run(&work);
    Py_END_ALLOW_THREADS
    EACH(array, ARRAYS) PyBuffer_Release(&a[array]);
    if (!fits) return PyErr_Format(PyExc_ValueError, "The arrays do not fit the layers.");
    return has_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyMethodDef functions[] = {{"descend", descend, METH_VARARGS, "Take a client's steps."}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "descent", NULL, 0, functions};

static PyObject *create(int is_supported) {
    if (!is_supported) return PyErr_Format(PyExc_ImportError, "This processor lacks the instructions of this build.");
    return PyModule_Create(&definition);
}
