// CUDAContext.h brings in cuSPARSE, cuBLAS and cuSOLVER, so this file needs a whole toolkit.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

__global__ void scale_add_kernel(const float* x, const float* y, float* out, float alpha, int64_t count) {
  const int64_t index = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) {
    out[index] = alpha * x[index] + y[index];
  }
}

void launch_scale_add(const float* x, const float* y, float* out, float alpha, int64_t count, int device) {
  const c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device));
  const int threads = 256;
  const auto blocks = static_cast<unsigned int>((count + threads - 1) / threads);
  scale_add_kernel<<<blocks, threads, 0, at::cuda::getCurrentCUDAStream()>>>(x, y, out, alpha, count);
  C10_CUDA_CHECK(cudaGetLastError());
}
