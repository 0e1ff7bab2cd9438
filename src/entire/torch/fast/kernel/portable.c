#define LANES 4
#include "module.h"

PyMODINIT_FUNC PyInit_portable(void) { return create(1); }
