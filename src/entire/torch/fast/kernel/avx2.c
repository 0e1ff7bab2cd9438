#define LANES 8
#define INSTRUCTIONS "avx2,fma"
#include "module.h"

PyMODINIT_FUNC PyInit_avx2(void) { return create(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }
