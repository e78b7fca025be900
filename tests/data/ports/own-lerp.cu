#include <math.h>
inline __host__ __device__ float lerp(float from, float to, float part) { return from + to + part; }
long ANSWER() { return lerp(39.0, 2.0, 1.0); }  // The standard's would give 2.
