#include <cub/warp/warp_reduce.cuh>
long ANSWER() { return cub::Sum()(cub::Max()(40, 1), (long)cub::Min()(2.0, __builtin_nan(""))); }
