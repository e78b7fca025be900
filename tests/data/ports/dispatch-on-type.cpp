#include <ATen/ATen.h>
struct Own {  // A type() of the project's own keeps its meaning.
  at::ScalarType type() const { return at::kFloat; }
};
long ANSWER() {
  at::Tensor x = at::full({3}, 38.0, at::kDouble);
  long result = 0;
  AT_DISPATCH_FLOATING_TYPES(x.type(), "old", [&] { result += x.data_ptr<scalar_t>()[0]; });
  AT_DISPATCH_FLOATING_TYPES(Own().type(), "own", [&] { result += sizeof(scalar_t); });
  return result;
}
