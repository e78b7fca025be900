__global__ void next(int *x) { *x = __shfl_down(*x, 1); }
