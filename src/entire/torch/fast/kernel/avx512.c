#define LANES 16
#define INSTRUCTIONS "avx512f,avx512dq,avx512vl,fma"
#include "module.h"

PyMODINIT_FUNC PyInit_avx512(void) {
    return create(__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
}
