#include <THC/THC.h>
#include <THC/THCAtomics.cuh>
THCState *own = at::globalContext().lazyInitCUDA();
extern THCState *state;
__global__ void add(float *total) { atomicAdd(total, 1); }
void launch_with_thc() {
  float *total = (float *)THCudaMalloc(own, sizeof(float));
  add<<<1, 1, 0, THCState_getCurrentStream(state)>>>(total);
  THCudaCheck(cudaGetLastError());
  THCudaFree(state, total);
}
long ANSWER() { return 42; }
