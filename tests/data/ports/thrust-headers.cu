#include <thrust/version.h>
#include <thrust/functional.h>
long ANSWER() {
  long values[3];
  thrust::sequence(values, values + 3, 40);
  return values[2];
}
