#include <c10/cuda/CUDAStream.h>
void on_device(int device) { c10::cuda::CUDAGuard guard(device); }
long ANSWER() { return 42; }
