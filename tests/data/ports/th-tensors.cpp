void first(THCudaTensor *tensor) {}
