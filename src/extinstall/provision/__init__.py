"""What a build needs and the target lacks: a CUDA_HOME, a pip, build requirements."""
