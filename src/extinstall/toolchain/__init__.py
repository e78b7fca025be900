"""Find, choose and fetch the CUDA toolkit and the host compiler. The `choose_` modules are pure."""
