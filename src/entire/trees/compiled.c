/* The two loops over rows that NumPy is too slow for. kernel.py checks the arrays, and has the same in NumPy. */

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef float Four __attribute__((vector_size(16), aligned(4)));

enum { BLOCK = 256, AHEAD = 8 };

static PyObject *released(Py_buffer *buffers, int count) {
    for (int place = 0; place < count; place++) PyBuffer_Release(&buffers[place]);
    Py_RETURN_NONE;
}

/* A block of rows goes down a level at a time, so that no step waits for the one before it. A leaf leads to itself. */
static PyObject *walk(PyObject *self, PyObject *args) {
    Py_buffer given[7];
    Py_ssize_t width, words;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*nn", given, given + 1, given + 2, given + 3, given + 4, given + 5,
                          given + 6, &width, &words))
        return NULL;
    const uint16_t *codes = given[0].buf;
    const int32_t *lefts = given[1].buf, *columns = given[2].buf, *roots = given[4].buf, *depths = given[5].buf;
    const uint32_t *masks = given[3].buf;
    int32_t *out = given[6].buf;
    Py_ssize_t rows = given[0].len / 2 / width, trees = given[4].len / 4;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t start = 0; start < rows; start += BLOCK) {
        Py_ssize_t end = start + BLOCK < rows ? start + BLOCK : rows;
        for (Py_ssize_t tree = 0; tree < trees; tree++) {
            int32_t *at = out + tree * rows;
            for (Py_ssize_t row = start; row < end; row++) at[row] = roots[tree];
            for (int level = 0; level < depths[tree]; level++)
                for (Py_ssize_t row = start; row < end; row++) {
                    int32_t node = at[row];
                    unsigned code = codes[row * width + columns[node]];
                    at[row] = lefts[node] + (masks[node * words + (code >> 5)] >> (code & 31) & 1);
                }
        }
    }
    Py_END_ALLOW_THREADS
    return released(given, 7);
}

static inline void add_row(Four *restrict cells, const uint16_t *restrict codes, const int32_t *restrict offsets,
                           Py_ssize_t width, const Four *terms, int fours) {
    const Four first = terms[0], second = terms[fours - 1];
#pragma GCC unroll 4
    for (Py_ssize_t column = 0; column < width; column++) {
        Four *cell = cells + (size_t)(offsets[column] + codes[column]) * fours;
        cell[0] += first;
        if (fours == 2) cell[1] += second;
    }
}

/* The rows are taken slot by slot, so that one histogram at a time is in the cache. A slot of -1 is left out. */
static PyObject *accumulate(PyObject *self, PyObject *args) {
    Py_buffer given[5];
    Py_ssize_t count, cells, fours;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*nnn", given, given + 1, given + 2, given + 3, given + 4, &count, &cells,
                          &fours))
        return NULL;
    const uint16_t *codes = given[0].buf;
    const int32_t *offsets = given[1].buf, *slots = given[2].buf;
    const Four *terms = given[3].buf;
    Four *out = given[4].buf;
    Py_ssize_t width = given[1].len / 4, rows = given[2].len / 4;
    int32_t *order = malloc((rows + 1) * sizeof *order), *starts = calloc(count + 2, sizeof *starts);
    int has_room = order && starts;
    Py_BEGIN_ALLOW_THREADS
    if (has_room) {
        for (Py_ssize_t row = 0; row < rows; row++) starts[slots[row] + 2]++;
        for (Py_ssize_t slot = 1; slot <= count; slot++) starts[slot] += starts[slot - 1];
        for (Py_ssize_t row = 0; row < rows; row++) order[starts[slots[row] + 1]++] = row;
        for (Py_ssize_t place = starts[0]; place < rows; place++) {
            Py_ssize_t row = order[place], later = order[place + AHEAD < rows ? place + AHEAD : place];
            for (Py_ssize_t column = 0; column < width + 31; column += 32)
                __builtin_prefetch(codes + later * width + column);
            __builtin_prefetch(terms + later * fours);
            Four *own = out + slots[row] * cells * fours;
            if (fours == 1)
                add_row(own, codes + row * width, offsets, width, terms + row, 1);
            else
                add_row(own, codes + row * width, offsets, width, terms + 2 * row, 2);
        }
    }
    Py_END_ALLOW_THREADS
    free(order);
    free(starts);
    PyObject *none = released(given, 5);
    if (has_room) return none;
    Py_DECREF(none);
    return PyErr_NoMemory();
}

static PyMethodDef methods[] = {{"walk", walk, METH_VARARGS}, {"accumulate", accumulate, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "compiled", NULL, -1, methods};

PyMODINIT_FUNC PyInit_compiled(void) { return PyModule_Create(&module); }
