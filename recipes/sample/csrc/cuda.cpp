#include <torch/csrc/utils/pybind.h>

void launch_scale_add(const float* x, const float* y, float* out, float alpha, int64_t count, int device);

static at::Tensor scale_add(const at::Tensor& x, const at::Tensor& y, double alpha) {
  TORCH_CHECK(x.is_cuda() && x.device() == y.device(), "x and y must be on one GPU");
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y must have one shape");
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_y = y.contiguous();
  at::Tensor out = dense_x.new_empty(x.sizes());
  if (out.numel() > 0) {
    launch_scale_add(dense_x.data_ptr<float>(), dense_y.data_ptr<float>(), out.data_ptr<float>(),
                     static_cast<float>(alpha), out.numel(), x.get_device());
  }
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale_add", &scale_add, "alpha * x + y");
}
