#include <THC/THCNumerics.cuh>
