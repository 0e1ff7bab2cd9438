/* A linear layer. A unit's bias is the weight after its last feature, and meets an input of 1. */

/* The tiles fill the registers. Rows are padded with zeros to whole BLOCKs, and units to whole UNITS. */
enum { UNITS = 4, EXAMPLES = 3 * LANES / 8, BLOCK = 80, VECTORS = BLOCK / LANES };

VECTORISED inline __m256 narrowed(Vector sums) {
    union { Vector whole; __m256 parts[LANES / 8]; } both = {sums};
    if (LANES > 8) both.parts[0] += both.parts[LANES / 8 - 1];
    return both.parts[0];
}

/* The layer's product, into the inputs of the next. `coming` holds rows of `examples` to fetch meanwhile. */
VECTORISED void multiply(const Layer *layer, int64_t batch, const float *examples, const int64_t *coming) {
    const int64_t stride = layer->stride, features = layer->form.features;
    const int64_t share = padded(features / ((layer->form.units + UNITS - 1) / UNITS) + 1, LINE);
    EACH(e, batch) layer->inputs[e * stride + features] = layer->form.biases_at >= 0;
    for (int64_t unit = 0; unit < layer->form.units; unit += UNITS)
        for (int64_t example = 0; example < batch; example += EXAMPLES) {
            for (int64_t e = example; coming && e < example + EXAMPLES && e < batch; e++)
                for (int64_t k = unit / UNITS * share; k < (unit / UNITS + 1) * share && k < features; k += LINE)
                    _mm_prefetch((const char *)(examples + coming[e] * features + k), _MM_HINT_T1);
            const float *weights = layer->weights + unit * stride, *inputs = layer->inputs + example * stride;
            Vector sums[EXAMPLES][UNITS] = {0};
            for (int64_t k = 0; k <= features; k += LANES) {
                Vector values[EXAMPLES];
                EACH(e, EXAMPLES) values[e] = AT(inputs + e * stride + k);
                EACH(u, UNITS) {
                    Vector weight = AT(weights + u * stride + k);
                    __asm__("" : "+v"(weight)); /* Or the compiler loads it once for each example. */
                    EACH(e, EXAMPLES) sums[e][u] += weight * values[e];
                }
            }
            EACH(e, EXAMPLES) {
                __m256 own[UNITS];
                EACH(u, UNITS) own[u] = narrowed(sums[e][u]);
                __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(own[0], own[1]), _mm256_hadd_ps(own[2], own[3]));
                __m128 totals = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
                _mm_storeu_ps(layer[1].inputs + (example + e) * layer[1].stride + unit, totals);
            }
        }
}

/* The terms of `count` sums. A sum has `each` factors, `step` apart, and starts `apart` from the sum before. */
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
VECTORISED void add_sums(float *rows, int64_t count, int64_t stride, const Term *terms, const float *sources,
                         const float *nudges) {
    for (int64_t block = 0; block < stride; block += BLOCK) {
        const Term *term = terms;
        for (int64_t at = block; at < count * stride; at += stride, term++) {
            Vector sums[VECTORS] = {0};
            for (; term->place >= 0; term++) {
                const float *source = sources + term->place * stride + block;
                EACH(v, VECTORS) sums[v] += term->factor * AT(source + v * LANES);
            }
            EACH(v, VECTORS) sums[v] += AT(rows + at + v * LANES);
            if (nudges) EACH(v, VECTORS) sums[v] += AT(nudges + at + v * LANES);
            EACH(v, VECTORS) AT(rows + at + v * LANES) = sums[v];
        }
    }
}

/* From the next layer's errors: this one's, unless it is the first, and then its step. */
static void correct_linear(const Layer *layer, int64_t batch, int is_first, Term *terms) {
    const Layer *after = layer + 1;
    if (!is_first) {
        memset(layer->errors, 0, batch * layer->stride * sizeof(float));
        list_terms(terms, after->errors, batch, after->stride, layer->form.units, 1);
        add_sums(layer->errors, batch, layer->stride, terms, layer->weights, NULL);
    }
    list_terms(terms, after->errors, layer->form.units, 1, batch, after->stride);
    add_sums(layer->weights, layer->form.units, layer->stride, terms, layer->inputs, layer->nudges);
}
