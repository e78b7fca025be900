#include <thrust/functional.h>
struct Next : thrust::unary_function<int, long> {
  result_type operator()(argument_type x) const { return x + 1; }
};
long ANSWER() { return Next()(41); }
