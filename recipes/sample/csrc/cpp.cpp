#include <torch/csrc/utils/pybind.h>

static at::Tensor scale_add(const at::Tensor& x, const at::Tensor& y, double alpha) {
  return x.mul(alpha).add(y);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale_add", &scale_add, "alpha * x + y");
}
