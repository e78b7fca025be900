#include <ATen/CUDAGeneratorImpl.h>
long ANSWER() { return sizeof(at::CUDAGeneratorImpl) ? 42 : 0; }
