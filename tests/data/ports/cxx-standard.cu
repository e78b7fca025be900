#include <cuda/std/limits>
long ANSWER() { return cuda::std::numeric_limits<int>::digits + 11; }
