template <int N> __global__ void defined_elsewhere(int *out);
void launch_template(int *out) { defined_elsewhere<1><<<1, 1>>>(out); }
long ANSWER() { return 42; }
