void wait_for_the_gpu() { cudaThreadSynchronize(); }
long ANSWER() { return 42; }
