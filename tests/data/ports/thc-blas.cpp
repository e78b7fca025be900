void multiply(float *x) { THCudaBlas_Sgemm(0, 'n', 'n', 1, 1, 1, 1.0f, x, 1, x, 1, 0.0f, x, 1); }
