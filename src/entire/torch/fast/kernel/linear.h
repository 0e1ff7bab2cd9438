/* A linear layer. A unit's bias is the weight after its last feature, and meets an input of 1. */

/* The tiles fill the registers. Rows are padded with zeros to whole BLOCKs, and units to whole UNITS. */
enum { UNITS = 4, EXAMPLES = LANES == 16 ? 6 : 3, BLOCK = 80, VECTORS = BLOCK / LANES };

/* Write the total of each unit's lanes. */
VECTORISED inline __attribute__((always_inline)) void add_lanes(const Vector *sums, float *totals) {
#ifdef INSTRUCTIONS
    __m256 own[UNITS];
    EACH(u, UNITS) {
        union { Vector whole; __m256 parts[LANES / 8]; } both = {sums[u]};
        if (LANES > 8) both.parts[0] += both.parts[LANES / 8 - 1];
        own[u] = both.parts[0];
    }
    const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(own[0], own[1]), _mm256_hadd_ps(own[2], own[3]));
    _mm_storeu_ps(totals, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
#else
    EACH(u, UNITS) totals[u] = (sums[u][0] + sums[u][1]) + (sums[u][2] + sums[u][3]);
#endif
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
                    __builtin_prefetch(examples + coming[e] * features + k, 0, 2);
            const float *weights = layer->weights + unit * stride, *inputs = layer->inputs + example * stride;
            Vector sums[EXAMPLES][UNITS] = {0};
            for (int64_t k = 0; k <= features; k += LANES) {
                Vector values[EXAMPLES];
                EACH(e, EXAMPLES) values[e] = AT(inputs + e * stride + k);
                EACH(u, UNITS) {
                    Vector weight = AT(weights + u * stride + k);
                    KEEP_IN_REGISTER(weight); /* Or the compiler loads it once for each example. */
                    EACH(e, EXAMPLES) sums[e][u] += weight * values[e];
                }
            }
            EACH(e, EXAMPLES) add_lanes(sums[e], layer[1].inputs + (example + e) * layer[1].stride + unit);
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
