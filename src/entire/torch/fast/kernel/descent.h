/* One client's SGD on a chain of pooled convolutions, linear layers and ReLUs.
 *
 * It does what a BLAS cannot: it skips the gradients that a ReLU or a pooling has set to zero, adds the correction
 * while a weight is in a register, and fetches the next batch during this one's product.
 */
#include <math.h>
#include <stdlib.h>

#include "layer.h"
#include "convolution.h"
#include "linear.h"

enum { DEEPEST = 32 };

/* `rows`, `labels` and `pulls` have `batch` places for each step. `nudge` and `shift` may be NULL.
 * `result` gets the trained parameters less `origin`, and may be `start`. */
typedef struct {
    Layer layers[DEEPEST + 1]; /* The inputs of the one after the last are the network's outputs. */
    int64_t depth, steps, batch;
    int regression;
    const int64_t *rows;
    const float *start, *origin, *nudge, *examples, *labels, *pulls, *shift;
    float *result;
    Term *terms;
} Descent;

static int64_t inputs_of(Form form) { return form.window ? form.features * form.height * form.width : form.features; }

static int64_t weights_of(Form form) { return form.features * (form.window ? form.window * form.window : 1); }

static Layer layer_of(Form form) {
    const int64_t row = padded(form.features + 1, BLOCK);
    if (!form.window) return (Layer){form, row, row, form.features};
    const Extent x = extent_of(form);
    const int64_t bias = padded(x.strips, STRIPS) * STRIP;
    /* An odd number of lines, so that examples do not compete for the same places in the cache. */
    return (Layer){form, padded(x.pixels + STRIP, 2 * LINE) + LINE, bias + LINE, bias};
}

/* Copy a layer's part of a model's `vector` into its padded `rows`; or, if there is a `change`, write there how far
 * the rows are from the vector. */
VECTORISED void exchange(const Layer *layer, float *rows, const float *vector, float *change) {
    const Form form = layer->form;
    const int64_t length = form.window ? form.window : form.features, runs = weights_of(form) / length;
    EACH(unit, form.units) EACH(run, runs + (form.biases_at >= 0)) {
        const int is_bias = run == runs;
        const int64_t at = is_bias ? form.biases_at + unit : form.weights_at + (unit * runs + run) * length;
        float *own = rows + unit * layer->span + (is_bias ? layer->bias : run * STRIP);
        if (change) EACH(k, is_bias ? 1 : length) change[at + k] = own[k] - vector[at + k];
        else EACH(k, is_bias ? 1 : length) own[k] = vector[at + k];
    }
}

VECTORISED void rectify(float *values, int64_t batch, int64_t stride, int64_t length) {
    EACH(e, batch) for (int64_t at = e * stride; at < e * stride + length; at++)
        values[at] = values[at] < 0 ? 0 : values[at];
}

VECTORISED void rectify_errors(float *errors, const float *values, int64_t batch, int64_t stride, int64_t length) {
    EACH(e, batch) for (int64_t at = e * stride; at < e * stride + length; at++)
        errors[at] = values[at] <= 0 ? 0 : errors[at];
}

static int64_t filled(const Layer *layer) {
    return padded(layer->form.window ? extent_of(layer->form).pixels : layer->form.features, LINE);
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

static void read_example(Form form, const float *example, float *inputs) {
    if (!form.padding) memcpy(inputs, example, inputs_of(form) * sizeof(float));
    else EACH(channel, form.features) EACH(row, form.height)
        memcpy(inputs + row_start(channel, row, form.height, form.width, form.padding),
               example + (channel * form.height + row) * form.width, form.width * sizeof(float));
}

static void take_step(const Descent *work, int64_t step) {
    const int64_t batch = work->batch, *rows = work->rows + step * batch;
    const Layer *first = work->layers, *end = first + work->depth;
    EACH(e, batch)
        read_example(first->form, work->examples + rows[e] * inputs_of(first->form), first->inputs + e * first->stride);
    for (const Layer *layer = first; layer < end; layer++) {
        if (layer->form.window) convolve(layer, batch);
        else multiply(layer, batch, work->examples, layer == first && step + 1 < work->steps ? rows + batch : NULL);
        if (layer->form.has_relu) rectify(layer[1].inputs, batch, layer[1].stride, filled(layer + 1));
    }
    EACH(e, batch) {
        const int64_t at = e * end->stride, place = step * batch + e;
        set_errors(work, end->inputs + at, work->labels[place], work->pulls[place], end->errors + at);
    }
    for (const Layer *after = end; after > first; after--) {
        const Layer *layer = after - 1;
        if (layer->form.has_relu) rectify_errors(after->errors, after->inputs, batch, after->stride, filled(after));
        (layer->form.window ? correct_convolution : correct_linear)(layer, batch, layer == first, work->terms);
    }
}

/* Give the layers their parts of `memory`, and return how many floats they take. With NULL it only counts. */
static int64_t share_out(Descent *work, float *memory) {
    const int64_t height = padded(padded(work->batch, LANES), EXAMPLES);
    int64_t used = 0, terms = 0;
#define TAKE(floats) (used += padded(floats, LINE), memory ? memory + used - padded(floats, LINE) : NULL)
    for (Layer *layer = work->layers; layer <= work->layers + work->depth; layer++) {
        const Form form = layer->form;
        const int64_t weights = padded(form.units, UNITS) * layer->span;
        const int64_t most = form.window ? extent_of(form).plane + 1 : (form.units + 1) * (work->batch + 1);
        layer->weights = TAKE(weights);
        layer->nudges = work->nudge ? TAKE(weights) : NULL;
        layer->inputs = TAKE(height * layer->stride);
        layer->errors = layer > work->layers ? TAKE(height * layer->stride) : NULL;
        layer->spare = form.window ? TAKE(spare_floats(layer, work->batch)) : NULL;
        terms = most > terms ? most : terms;
    }
    work->terms = (Term *)TAKE(2 * terms);
    return used;
}

/* Returns 0 if memory is short. */
static int run(Descent *work) {
    float *memory = calloc(share_out(work, NULL) + LINE, sizeof(float));
    if (!memory) return 0;
    share_out(work, (float *)padded((int64_t)memory, LINE * sizeof(float)));
    EACH(d, work->depth) {
        exchange(work->layers + d, work->layers[d].weights, work->start, NULL);
        if (work->nudge) exchange(work->layers + d, work->layers[d].nudges, work->nudge, NULL);
    }
    EACH(step, work->steps) take_step(work, step);
    EACH(d, work->depth) exchange(work->layers + d, work->layers[d].weights, work->origin, work->result);
    free(memory);
    return 1;
}
