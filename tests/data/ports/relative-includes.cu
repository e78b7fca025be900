#include "cuda_helpers.h"
long ANSWER() { return FROM_OWN_HEADER; }
