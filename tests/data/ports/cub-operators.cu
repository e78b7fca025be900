#include <cub/warp/warp_reduce.cuh>
long ANSWER() { return cub::Sum()(cub::Max()(40, 3), cub::Min()(2, 9)); }
