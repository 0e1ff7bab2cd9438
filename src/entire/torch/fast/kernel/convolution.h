/* A convolution with the 2 by 2 max pooling after it.
 *
 * Forward, a vector holds one pixel of several examples, so few channels leave no lane empty. Backward, only the
 * winners of the pooling count, and a vector holds one row of a window: a strip. Inputs are kept with their padding.
 */
enum { STRIP = 8, STRIPS = 8, FILTERS = LANES == 16 ? 6 : 3, CORNERS = 4 };

typedef float Strip __attribute__((vector_size(4 * STRIP), aligned(4), may_alias));
typedef int32_t Marks __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

typedef struct { int64_t width, plane, pixels, strips, rows, columns; } Extent; /* The last two after pooling. */

static Extent extent_of(Form form) {
    const int64_t height = form.height + 2 * form.padding, width = form.width + 2 * form.padding;
    return (Extent){width, height * width, form.features * height * width, form.features * form.window,
                    (height - form.window + 1) / 2, (width - form.window + 1) / 2};
}

/* Where a row of a channel of `rows` by `columns` starts among an example's padded inputs. */
static int64_t row_start(int64_t channel, int64_t row, int64_t rows, int64_t columns, int64_t padding) {
    return (channel * (rows + 2 * padding) + row + padding) * (columns + 2 * padding) + padding;
}

/* What `spare` is used for: the inputs by lane, the sum of the steps, and the pooling's winners. */
typedef struct { Vector *pixels; float *steps; Marks *winners; } Spare;

static int64_t spare_floats(const Layer *layer, int64_t batch) {
    const Extent x = extent_of(layer->form);
    return x.pixels * LANES + layer->form.units * (layer->span + padded(batch, LANES) * x.rows * x.columns);
}

static Spare spare_of(const Layer *layer) {
    float *steps = layer->spare + extent_of(layer->form).pixels * LANES;
    return (Spare){(Vector *)layer->spare, steps, (Marks *)(steps + layer->form.units * layer->span)};
}

/* The four sums under one pooled pixel, for `count` filters. It is inlined, so that they stay in registers. */
VECTORISED inline __attribute__((always_inline)) void
filter(const Layer *layer, Extent x, const Vector *corner, int64_t unit, int64_t count, Vector *best, Marks *winners) {
    const int64_t window = layer->form.window, span = layer->span, offsets[] = {0, 1, x.width, x.width + 1};
    const float *weights = layer->weights + unit * span;
    Vector sums[FILTERS][CORNERS] = {0};
    EACH(channel, layer->form.features) EACH(y, window) {
        const Vector *pixels = corner + channel * x.plane + y * x.width;
        const float *strip = weights + (channel * window + y) * STRIP;
        EACH(k, window) {
            Vector factors[FILTERS];
            EACH(f, count) factors[f] = strip[f * span + k] - (Vector){0};
            EACH(c, CORNERS) {
                Vector pixel = pixels[k + offsets[c]];
                KEEP_IN_REGISTER(pixel); /* Or the compiler loads it once for each filter. */
                EACH(f, count) sums[f][c] += factors[f] * pixel;
            }
        }
    }
    EACH(f, count) {
        Vector most = sums[f][0];
        Marks winner = {0};
        for (int c = 1; c < CORNERS; c++) {
            const Marks wins = (sums[f][c] > most) | (sums[f][c] != sums[f][c]); /* NaN wins, as in PyTorch. */
            most = (Vector)((wins & (Marks)sums[f][c]) | (~wins & (Marks)most));
            winner = (wins & (int32_t)offsets[c]) | (~wins & winner);
        }
        best[f] = most + weights[f * span + layer->bias];
        winners[f * x.rows * x.columns] = winner;
    }
}

VECTORISED void convolve(const Layer *layer, int64_t batch) {
    const Extent x = extent_of(layer->form);
    const Spare spare = spare_of(layer);
    const Layer *after = layer + 1;
    const int64_t units = layer->form.units, pooled = x.rows * x.columns;
    for (int64_t first = 0; first < batch; first += LANES) {
        const int64_t lanes = batch - first < LANES ? batch - first : LANES;
        const float *inputs = layer->inputs + first * layer->stride;
        EACH(p, x.pixels) EACH(e, LANES) spare.pixels[p][e] = inputs[e * layer->stride + p];
        EACH(row, x.rows) for (int64_t unit = 0, count; unit < units; unit += count) {
            count = units - unit >= FILTERS ? FILTERS : 2;
            count = units - unit == 1 ? 1 : count;
            EACH(column, x.columns) {
                const Vector *corner = spare.pixels + 2 * (row * x.width + column);
                Marks *winners = spare.winners + (first / LANES * units + unit) * pooled + row * x.columns + column;
                Vector best[FILTERS];
                if (count == FILTERS) filter(layer, x, corner, unit, FILTERS, best, winners);
                else if (count == 2) filter(layer, x, corner, unit, 2, best, winners);
                else filter(layer, x, corner, unit, 1, best, winners);
                EACH(f, count) {
                    const int64_t at = row_start(unit + f, row, x.rows, x.columns, after->form.padding) + column;
                    EACH(e, lanes) after->inputs[(first + e) * after->stride + at] = best[f][e];
                }
            }
        }
    }
}

/* Each of one example's errors in one unit that is not zero, with the corner of the window that won. */
static void list_winners(Term *terms, const Layer *layer, Extent x, int64_t example, int64_t unit) {
    const Layer *after = layer + 1;
    const Marks *winners = spare_of(layer).winners + (example / LANES * layer->form.units + unit) * x.rows * x.columns;
    EACH(row, x.rows) {
        const int64_t start = row_start(unit, row, x.rows, x.columns, after->form.padding);
        EACH(column, x.columns) {
            const float factor = after->errors[example * after->stride + start + column];
            const int32_t winner = winners[row * x.columns + column][example % LANES];
            *terms = (Term){factor, (int32_t)(2 * (row * x.width + column)) + winner};
            terms += factor != 0;
        }
    }
    *terms = (Term){0, -1};
}

/* One example's share of a unit's step, and of the `errors` if there are any, for STRIPS strips from `first`.
 * Lanes beyond the window's width collect what lies beside it. They are never added to a weight, which stays 0. */
VECTORISED void add_strips(const Layer *layer, Extent x, const Term *terms, int64_t first, const float *inputs,
                           float *errors, const Strip *weights, Strip *steps) {
    const int64_t window = layer->form.window, count = x.strips - first < STRIPS ? x.strips - first : STRIPS;
    int64_t starts[STRIPS] = {0};
    for (int64_t s = 0, channel = first / window, y = first % window; s < count; s++) {
        starts[s] = channel * x.plane + y * x.width;
        if (++y == window) channel++, y = 0;
    }
    Strip sums[STRIPS] = {0};
    for (const Term *term = terms; term->place >= 0; term++)
        EACH(s, STRIPS) sums[s] += term->factor * *(const Strip *)(inputs + term->place + starts[s]);
    EACH(s, STRIPS) steps[first + s] += sums[s];
    for (const Term *term = terms; errors && term->place >= 0; term++)
        EACH(s, count) *(Strip *)(errors + term->place + starts[s]) += term->factor * weights[first + s];
}

/* From the next layer's errors: this one's, unless it is the first, and then its step. */
VECTORISED void correct_convolution(const Layer *layer, int64_t batch, int is_first, Term *terms) {
    const Extent x = extent_of(layer->form);
    const int64_t units = layer->form.units, span = layer->span;
    float *steps = spare_of(layer).steps;
    memset(steps, 0, units * span * sizeof(float));
    if (!is_first) memset(layer->errors, 0, batch * layer->stride * sizeof(float));
    EACH(e, batch) EACH(unit, units) {
        list_winners(terms, layer, x, e, unit);
        float total = 0, *errors = is_first ? NULL : layer->errors + e * layer->stride;
        for (const Term *term = terms; term->place >= 0; term++) total += term->factor;
        if (layer->form.biases_at >= 0) steps[unit * span + layer->bias] += total;
        for (int64_t first = 0; first < x.strips && terms->place >= 0; first += STRIPS)
            add_strips(layer, x, terms, first, layer->inputs + e * layer->stride, errors,
                       (Strip *)(layer->weights + unit * span), (Strip *)(steps + unit * span));
    }
    EACH(unit, units) {
        float *weights = layer->weights + unit * span;
        EACH(s, x.strips) EACH(k, layer->form.window) weights[s * STRIP + k] += steps[unit * span + s * STRIP + k];
        weights[layer->bias] += steps[unit * span + layer->bias];
    }
    if (layer->nudges) EACH(at, units * span) layer->weights[at] += layer->nudges[at];
}
