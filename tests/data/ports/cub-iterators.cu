#include <cub/iterator/counting_input_iterator.cuh>
#include <cub/iterator/transform_input_iterator.cuh>
struct Twice {
  __host__ __device__ long operator()(long x) const { return 2 * x; }
};
long ANSWER() {
  cub::CountingInputIterator<long> numbers(10);
  cub::TransformInputIterator<long, Twice, cub::CountingInputIterator<long>> doubled(numbers, Twice());
  return doubled[10] + cub::ConstantInputIterator<long>(2)[5];
}
