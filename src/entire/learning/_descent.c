/* One client's SGD on a chain of linear layers and ReLUs, for x86-64 with AVX2. compiled.py lays out the arrays.
 *
 * It does three things that a BLAS cannot: it skips the gradients that a ReLU has set to zero, adds the
 * correction while a weight is in a register, and fetches the next batch during this one's product.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <immintrin.h>
#include <math.h>
#include <string.h>

#define VECTORISED __attribute__((target("avx2,fma")))
#define EACH(index, count) for (int64_t index = 0; index < (count); index++)

/* The tiles fill the 16 registers. Rows are padded with zeros to whole BLOCKs, and units to whole UNITS. */
enum { LANES = 8, UNITS = 4, EXAMPLES = 3, VECTORS = 10, BLOCK = VECTORS * LANES, LINE = 16, DEEPEST = 32 };

/* A unit's bias is the weight after its last feature, and meets an input of 1. */
typedef struct { int64_t features, units, has_bias, has_relu; } Form;

/* `inputs` and `errors`, the gradient of the inputs times minus the rate, have a row for each example. */
typedef struct { Form form; int64_t stride; float *weights, *inputs, *errors; const float *nudges; } Layer;

typedef struct { float factor; int32_t place; } Term;

typedef struct {
    Layer layers[DEEPEST + 1]; /* The inputs of the one after the last are the network's outputs. */
    int64_t depth, steps, width;
    int regression;
    const int64_t *rows;
    const float *examples, *labels, *pulls, *shift;
    Term *terms;
} Descent;

static int64_t padded(int64_t count, int64_t whole) { return (count + whole - 1) / whole * whole; }

/* The layer's product, into the inputs of the next. `coming` holds rows of `examples` to fetch meanwhile. */
VECTORISED static void multiply(const Layer *layer, int64_t width, const float *examples, const int64_t *coming) {
    const int64_t stride = layer->stride, features = layer->form.features, length = features + 1;
    const int64_t share = padded(features / ((layer->form.units + UNITS - 1) / UNITS) + 1, LINE);
    for (int64_t unit = 0; unit < layer->form.units; unit += UNITS)
        for (int64_t example = 0; example < width; example += EXAMPLES) {
            for (int64_t e = example; coming && e < example + EXAMPLES && e < width; e++)
                for (int64_t k = unit / UNITS * share; k < (unit / UNITS + 1) * share && k < features; k += LINE)
                    _mm_prefetch((const char *)(examples + coming[e] * features + k), _MM_HINT_T1);
            const float *weights = layer->weights + unit * stride, *inputs = layer->inputs + example * stride;
            __m256 sums[EXAMPLES][UNITS] = {0};
            for (int64_t k = 0; k < length; k += LANES) {
                __m256 values[EXAMPLES];
                EACH(e, EXAMPLES) values[e] = _mm256_loadu_ps(inputs + e * stride + k);
                EACH(u, UNITS) {
                    __m256 weight = _mm256_loadu_ps(weights + u * stride + k);
                    __asm__("" : "+x"(weight)); /* Or the compiler loads it once for each example. */
                    EACH(e, EXAMPLES) sums[e][u] = _mm256_fmadd_ps(weight, values[e], sums[e][u]);
                }
            }
            EACH(e, EXAMPLES) {
                const __m256 *own = sums[e];
                __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(own[0], own[1]), _mm256_hadd_ps(own[2], own[3]));
                __m128 totals = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
                _mm_storeu_ps(layer[1].inputs + (example + e) * layer[1].stride + unit, totals);
            }
        }
}

/* For each of `count` sums, the terms whose factor is not zero, and then one with the place -1.
 * A sum has `each` factors, `step` apart, and starts `apart` from the sum before. */
static void list_terms(Term *terms, const float *factors, int64_t count, int64_t apart, int64_t each, int64_t step) {
    EACH(sum, count) {
        EACH(place, each) {
            const float factor = factors[sum * apart + place * step];
            *terms = (Term){factor, (int32_t)place};
            terms += factor != 0;
        }
        *terms++ = (Term){0, -1};
    }
}

/* Add to each of `count` rows its sum of `sources`, and then its row of `nudges`, if there are any. */
VECTORISED static void add_sums(float *rows, int64_t count, int64_t stride, const Term *terms, const float *sources,
                                const float *nudges) {
    for (int64_t block = 0; block < stride; block += BLOCK) {
        const Term *term = terms;
        for (int64_t at = block; at < count * stride; at += stride, term++) {
            __m256 sums[VECTORS] = {0};
            for (; term->place >= 0; term++) {
                const float *source = sources + term->place * stride + block;
                const __m256 factor = _mm256_set1_ps(term->factor);
                EACH(v, VECTORS) sums[v] = _mm256_fmadd_ps(factor, _mm256_loadu_ps(source + v * LANES), sums[v]);
            }
            EACH(v, VECTORS) sums[v] = _mm256_add_ps(sums[v], _mm256_loadu_ps(rows + at + v * LANES));
            if (nudges) EACH(v, VECTORS) sums[v] = _mm256_add_ps(sums[v], _mm256_loadu_ps(nudges + at + v * LANES));
            EACH(v, VECTORS) _mm256_storeu_ps(rows + at + v * LANES, sums[v]);
        }
    }
}

VECTORISED static void rectify(float *values, int64_t count) {
    EACH(at, count) values[at] = values[at] < 0 ? 0 : values[at];
}

VECTORISED static void rectify_errors(float *errors, const float *values, int64_t count) {
    EACH(at, count) errors[at] = values[at] <= 0 ? 0 : errors[at];
}

static void set_errors(const Descent *work, float *outputs, float label, float pull, float *errors) {
    const int64_t count = work->layers[work->depth].form.features;
    float most = -INFINITY, total = 0;
    if (work->shift) EACH(u, count) outputs[u] += work->shift[u];
    if (work->regression) {
        EACH(u, count) errors[u] = 2 * pull * (label - outputs[u]);
        return;
    }
    EACH(u, count) most = outputs[u] > most ? outputs[u] : most;
    EACH(u, count) total += errors[u] = expf(outputs[u] - most);
    EACH(u, count) errors[u] = pull * ((u == label) - errors[u] / total);
}

static void take_step(const Descent *work, int64_t step) {
    const int64_t width = work->width, *rows = work->rows + step * width, features = work->layers[0].form.features;
    const Layer *first = work->layers, *end = first + work->depth;
    EACH(e, width)
        memcpy(first->inputs + e * first->stride, work->examples + rows[e] * features, features * sizeof(float));
    for (const Layer *layer = first; layer < end; layer++) {
        EACH(e, width) layer->inputs[e * layer->stride + layer->form.features] = layer->form.has_bias;
        multiply(layer, width, work->examples, layer == first && step + 1 < work->steps ? rows + width : NULL);
        if (layer->form.has_relu) rectify(layer[1].inputs, width * layer[1].stride);
    }
    EACH(e, width) {
        const int64_t at = e * end->stride, place = step * width + e;
        set_errors(work, end->inputs + at, work->labels[place], work->pulls[place], end->errors + at);
    }
    for (const Layer *after = end; after > first; after--) {
        const Layer *layer = after - 1;
        if (layer->form.has_relu) rectify_errors(after->errors, after->inputs, width * after->stride);
        if (layer > first) {
            memset(layer->errors, 0, width * layer->stride * sizeof(float));
            list_terms(work->terms, after->errors, width, after->stride, layer->form.units, 1);
            add_sums(layer->errors, width, layer->stride, work->terms, layer->weights, NULL);
        }
        list_terms(work->terms, after->errors, layer->form.units, 1, width, after->stride);
        add_sums(layer->weights, layer->form.units, layer->stride, work->terms, layer->inputs, layer->nudges);
    }
}

/* Returns 0 if memory is short. */
static int run(Descent *work) {
    const int64_t height = padded(work->width, EXAMPLES);
    int64_t floats = LINE, widest = 0;
    EACH(d, work->depth + 1) floats += 2 * height * work->layers[d].stride;
    EACH(d, work->depth) widest = Py_MAX(widest, work->layers[d].form.units);
    float *memory = calloc(floats, sizeof(float));
    work->terms = malloc((widest + 1) * (work->width + 1) * sizeof(Term));
    const int has_memory = memory && work->terms;
    if (has_memory) {
        float *next = (float *)padded((int64_t)memory, LINE * sizeof(float));
        for (Layer *layer = work->layers; layer <= work->layers + work->depth; layer++) {
            layer->inputs = next;
            layer->errors = next + height * layer->stride;
            next += 2 * height * layer->stride;
        }
        EACH(step, work->steps) take_step(work, step);
    }
    free(memory);
    free(work->terms);
    return has_memory;
}

enum { FORMS, WEIGHTS, NUDGES, INPUTS, ROWS, LABELS, PULLS, SHIFT, ARRAYS };

/* Returns 0 unless the arrays fit each other, so that no index can point outside one. */
static int lay_out(Descent *work, const Py_buffer *arrays) {
    const Form *forms = arrays[FORMS].buf;
    const int64_t places = arrays[ROWS].len / sizeof(int64_t), bytes = sizeof(float), largest = 1 << 24;
    int64_t start = 0;
    work->depth = arrays[FORMS].len / sizeof(Form);
    if (work->depth < 1 || work->depth > DEEPEST || work->width < 1 || work->width > places) return 0;
    EACH(d, work->depth) {
        const Form form = forms[d];
        if (Py_MIN(form.features, form.units) < 1 || Py_MAX(form.features, form.units) > largest) return 0;
        if (d && form.features != forms[d - 1].units) return 0;
        const int64_t stride = padded(form.features + 1, BLOCK);
        const float *nudges = arrays[NUDGES].buf ? (float *)arrays[NUDGES].buf + start : NULL;
        work->layers[d] = (Layer){form, stride, (float *)arrays[WEIGHTS].buf + start, .nudges = nudges};
        start += stride * padded(form.units, UNITS);
    }
    const int64_t outputs = forms[work->depth - 1].units, examples = arrays[INPUTS].len / bytes / forms->features;
    work->layers[work->depth] = (Layer){{outputs}, padded(outputs, BLOCK)};
    work->steps = places / work->width;
    work->examples = arrays[INPUTS].buf, work->rows = arrays[ROWS].buf, work->shift = arrays[SHIFT].buf;
    work->labels = arrays[LABELS].buf, work->pulls = arrays[PULLS].buf;
    EACH(place, places) if (work->rows[place] < 0 || work->rows[place] >= examples) return 0;
    return arrays[WEIGHTS].len == start * bytes && (!arrays[NUDGES].buf || arrays[NUDGES].len == start * bytes)
        && arrays[LABELS].len == places * bytes && arrays[PULLS].len == places * bytes
        && (!work->shift || arrays[SHIFT].len == outputs * bytes);
}

static PyObject *descend(PyObject *module, PyObject *arguments) {
    Py_buffer a[ARRAYS];
    Descent work;
    long long width;
    int has_memory = 1;
    if (!PyArg_ParseTuple(arguments, "y*w*z*y*y*y*y*z*Lp", &a[FORMS], &a[WEIGHTS], &a[NUDGES], &a[INPUTS], &a[ROWS],
                          &a[LABELS], &a[PULLS], &a[SHIFT], &width, &work.regression))
        return NULL;
    work.width = width;
    const int fits = lay_out(&work, a);
    Py_BEGIN_ALLOW_THREADS
    if (fits) has_memory = run(&work);
    Py_END_ALLOW_THREADS
    EACH(array, ARRAYS) PyBuffer_Release(&a[array]);
    if (!fits) return PyErr_Format(PyExc_ValueError, "The arrays do not fit the layers.");
    return has_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyMethodDef functions[] = {{"descend", descend, METH_VARARGS, "Take a client's steps, in place."}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_descent", NULL, 0, functions};

PyMODINIT_FUNC PyInit__descent(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return PyErr_Format(PyExc_ImportError, "This processor lacks AVX2.");
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddIntMacro(module, BLOCK) || PyModule_AddIntMacro(module, UNITS)
                   || PyModule_AddIntMacro(module, DEEPEST)))
        Py_CLEAR(module);
    return module;
}
