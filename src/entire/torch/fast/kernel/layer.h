/* What the kinds of layer share. The file that includes it has chosen LANES, and on x86 may name INSTRUCTIONS. */
#include <stdint.h>
#include <string.h>

#ifdef INSTRUCTIONS
#include <immintrin.h>
#define VECTORISED __attribute__((target(INSTRUCTIONS))) static
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define VECTORISED static
#define KEEP_IN_REGISTER(vector)
#endif

#define EACH(index, count) for (int64_t index = 0; index < (count); index++)
#define AT(address) (*(Vector *)(address))

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

enum { LINE = 16 }; /* Floats in a cache line. */

/* As compiled.py lays it out. `weights_at` and `biases_at` are places in the model's vector, or -1.
 * A linear layer has `features` as its only extent. A convolution's are its channels, of `height` by `width`. */
typedef struct { int64_t units, weights_at, biases_at, has_relu, features, height, width, window, padding; } Form;

/* `inputs`, and `errors`, their gradient times minus the rate, have a row of `stride` for each example.
 * `weights` and `nudges` have a row of `span` for each unit, with its bias at `bias`. */
typedef struct {
    Form form;
    int64_t stride, span, bias;
    float *weights, *nudges, *inputs, *errors, *spare;
} Layer;

/* One part of a sum that leaves out the zeros. A list of them ends with the place -1. */
typedef struct { float factor; int32_t place; } Term;

static int64_t padded(int64_t count, int64_t whole) { return (count + whole - 1) / whole * whole; }
